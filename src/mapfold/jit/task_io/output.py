"""Append the pairs of a compiled function to the collector's builders."""

from collections.abc import Callable, Iterator
from functools import partial

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects import api
from mapfold.jit.objects.boxing import compare_class, create_object_array, get_tuple_items
from mapfold.jit.records import RecordType, box_record
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.sequences import unpack_sequence
from mapfold.jit.task_io.columns import GroupType, RowType
from mapfold.jit.task_io.encoded_cells import load_header
from mapfold.jit.types import (
    BOOL,
    BYTES,
    FLOAT,
    INT,
    NEVER,
    NONE,
    OBJECT,
    SCALAR_TYPES,
    STR,
    DictType,
    ListType,
    TableType,
    TupleType,
    Type,
    UnionType,
    VariableTupleType,
)
from mapfold.jit.values import NONE_VALUE, IteratorType, Value
from mapfold.kernels import column_builder as builder
from mapfold.kernels.object_writer import put_scalar
from mapfold.native.intrinsics import get_type
from mapfold.native.language import Borrowed, kernel

_SCALAR_WRITERS: dict[Type, Callable[..., int]] = {
    BOOL: builder.put_bool,
    INT: builder.put_int,
    FLOAT: builder.put_float,
    BYTES: builder.put_bytes,
    OBJECT: put_scalar,
}


def require_scalars[T](value: T) -> T:
    """Return `value`. Compiled code deoptimizes unless it consists of scalars and tuples."""
    return value


@add_rule(require_scalars)
def _translate_scalar_check(emitter: Emitter, call: Call) -> Value:
    if not _is_scalar_tree(call.types[0]):
        emitter.deoptimize("an element that is not a scalar or a tuple of scalars")
    return call.arguments[0]


def write_result(emitter: Emitter, result: Value) -> Value:
    """Write the result of a record function, which is None or an iterable of pairs."""
    if isinstance(result.type, UnionType):
        return emitter.split_union(result, partial(write_result, emitter))
    if result.type == OBJECT:
        emitter.guard(compare_class(emitter, result, list))
    elif result.type != NONE and not isinstance(result.type, IteratorType | ListType | TupleType):
        emitter.deoptimize(f"a result of the class {result.type.python_type.__name__}")
    if result.type != NONE:
        emitter.iterate(result, lambda pair: emitter.split_union(pair, partial(_write_tuple, emitter)))
    return NONE_VALUE


def write_pair(emitter: Emitter, key: Value, value: Value) -> Value:
    """Append one pair."""
    if isinstance(key.type, UnionType) and not _is_scalar_tree(key.type):
        return emitter.split_union(key, lambda member: write_pair(emitter, member, value))
    if isinstance(value.type, UnionType) and not _is_native_value(value.type):
        return emitter.split_union(value, partial(write_pair, emitter, key))
    objects = [*_iter_objects(key), *_iter_objects(value)]
    if not (
        _is_scalar_tree(key.type, OBJECT) and (_is_scalar_tree(value.type, OBJECT) or _is_native_value(value.type))
    ):
        return _write_objects(emitter, key, value)
    if not objects:
        return _write_natively(emitter, key, value)
    condition = " and ".join(f"{emitter.add_global(_is_common_scalar)}({item.code})" for item in objects)
    return emitter.select(
        condition, partial(_write_natively, emitter, key, value), partial(_write_objects, emitter, key, value)
    )


@kernel
def _is_common_scalar(value: Borrowed) -> bool:
    return get_type(value) is str or get_type(value) is int or get_type(value) is float


def _write_tuple(emitter: Emitter, pair: Value) -> Value:
    if pair.type == OBJECT:
        return write_pair(emitter, *get_tuple_items(emitter, pair, 2))
    if isinstance(pair.type, VariableTupleType):
        return write_pair(emitter, *unpack_sequence(emitter, pair, 2, None))
    if not isinstance(pair.type, TupleType) or len(pair.items) != 2:
        emitter.deoptimize("an output that is not a (key, value) tuple")
    return write_pair(emitter, *pair.items)


def _is_scalar_tree(value_type: Type, *other_leaf_types: Type) -> bool:
    """Return whether `value_type` consists of tuples and unions of scalars, or of tuples of `other_leaf_types`."""
    if isinstance(value_type, TupleType):
        return all(_is_scalar_tree(item, *other_leaf_types) for item in value_type.items)
    if isinstance(value_type, UnionType):
        return all(map(_is_scalar_tree, value_type.members))
    return isinstance(value_type, VariableTupleType) or value_type in (*SCALAR_TYPES.values(), NEVER, *other_leaf_types)


def _is_native_value(value_type: Type) -> bool:
    """Return whether `value_type` has at most one container, of scalars. Two could be the same object."""
    match value_type:
        case UnionType(members):
            return all(map(_is_native_value, members))
        case TupleType(items):
            containers = [item for item in items if not _is_scalar_tree(item)]
            return len(containers) <= 1 and all(map(_is_native_value, containers))
        case ListType() | DictType() if value_type.python_type in (list, dict):
            return all(map(_is_scalar_tree, value_type.parameters))
        case RecordType(fields=fields, header=bytes()):
            return _is_native_value(fields)
        case RowType() | GroupType():
            return True  # Each object in them is a new one, and `_put_payload` deoptimizes unless it is a scalar.
    return _is_scalar_tree(value_type)


def _iter_objects(value: Value) -> Iterator[Value]:
    if isinstance(value.type, TupleType):
        for item in value.items:
            yield from _iter_objects(item)
    elif value.type == OBJECT:
        yield value


def _write_natively(emitter: Emitter, key: Value, value: Value) -> Value:
    emitter.call_kernel(builder.begin_pair, ["pairs"], NONE)
    tags = [_put_payload(emitter, "pairs.keys", key), _put_payload(emitter, "pairs.values", value)]
    return emitter.call_kernel(builder.end_pair, ["pairs", *tags], NONE)


def _put_payload(emitter: Emitter, column: str, value: Value) -> Value:
    """Append `value` to the builder `column`, and return its tag."""
    put_field = partial(_put_field, emitter, column)
    value_type = value.type
    if value_type in _SCALAR_WRITERS:
        return emitter.call_kernel(_SCALAR_WRITERS[value_type], [column, value], INT)
    if value_type == STR:
        return emitter.call_kernel(builder.put_text, [column, f"{value.code}.data"], INT)
    match value_type:
        case UnionType():
            return emitter.split_union(value, partial(_put_payload, emitter, column))
        case TupleType():
            for item in value.items:
                put_field(item)
            tag = builder.TUPLE_TAG
        case VariableTupleType():
            emitter.iterate(value, put_field)
            tag = builder.TUPLE_TAG
        case ListType() | GroupType():
            emitter.iterate(value, put_field)
            tag = builder.LIST_TAG
        case DictType():
            emitter.iterate(emitter.call_method(value, "items", []), lambda entry: list(map(put_field, entry.items)))
            tag = builder.DICT_TAG
        case RecordType(record_class, header=bytes(header)):
            for item in (load_header(emitter, header), *value_type.get_fields(value)):
                put_field(item)
            tag = builder.NAMED_TUPLE_TAG if issubclass(record_class, tuple) else builder.INSTANCE_TAG
        case RowType():
            for name, item in value_type.read_fields(emitter, value).items():
                put_field(emitter.load_constant(name))
                put_field(item)
            tag = builder.DICT_TAG
        case _:
            if value_type != NONE:
                emitter.deoptimize(f"writing a nested {value_type.python_type.__name__}")
            tag = builder.NONE_TAG
    return emitter.load_constant(tag)


def _put_field(emitter: Emitter, column: str, value: Value) -> None:
    start = emitter.call_kernel(builder.begin_field, [column], INT)
    emitter.call_kernel(builder.end_field, [column, start, _put_payload(emitter, column, value)], NONE)


def _write_objects(emitter: Emitter, key: Value, value: Value) -> Value:
    """Append a pair through the collector's own encoder, which copies the pair immediately."""
    instance_classes = list(_iter_instance_classes(value.type))
    if len(set(instance_classes)) < len(instance_classes):
        emitter.deoptimize("writing two instances of one class in a value, which may be the same object")
    arguments = create_object_array(emitter, [_box_output(emitter, key), _box_output(emitter, value)])
    is_appended = emitter.call_kernel(
        api.call_function, ["state.append_pair", arguments, emitter.load_object(())], OBJECT
    )
    emitter.guard(emitter.unbox(is_appended, BOOL).code)
    return NONE_VALUE


def _iter_instance_classes(value_type: Type) -> Iterator[type]:
    """Yield the class of each mutable instance that boxing a value of `value_type` can create."""
    match value_type:
        case TupleType(item_types) | UnionType(item_types):
            for item_type in item_types:
                yield from _iter_instance_classes(item_type)
        case RecordType(record_class) if not issubclass(record_class, tuple):
            yield record_class


def _box_output(emitter: Emitter, value: Value) -> Value:
    """Return `value` as an object that is only read, so it may be a table or an instance of the user's class."""
    match value.type:
        case TableType():
            return Value(value.code, OBJECT)
        case RecordType():
            return box_record(emitter, value)
        case UnionType():
            return emitter.split_union(value, partial(_box_output, emitter))
        case TupleType():
            items = create_object_array(emitter, [_box_output(emitter, item) for item in value.items])
            return emitter.call_kernel(api.box_tuple, [items], OBJECT)
    return emitter.box(value)
