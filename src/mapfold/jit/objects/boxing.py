"""Convert values between their native representations and Python objects."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from types import NoneType
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects import api
from mapfold.jit.objects.allow_list import find_result_type, is_immutable
from mapfold.jit.rules import Call, box_value, get_rules
from mapfold.jit.types import (
    BOOL,
    BYTES,
    FLOAT,
    INT,
    NONE,
    OBJECT,
    STR,
    ContainerType,
    ListType,
    TableType,
    TupleType,
    Type,
    UnionType,
)
from mapfold.jit.values import NONE_VALUE, IteratorType, Value, create_tuple

_BOXING_KERNELS: dict[Type, Callable[..., Any]] = {
    BOOL: api.box_bool,
    INT: api.box_int,
    FLOAT: api.box_float,
    STR: api.box_text,
    BYTES: api.box_bytes,
}
_UNBOXING_KERNELS: dict[Type, Callable[..., Any]] = {
    BOOL: api.unbox_bool,
    INT: api.unbox_int,
    FLOAT: api.unbox_float,
    STR: api.unbox_text,
    BYTES: api.unbox_bytes,
}


def box(emitter: Emitter, value: Value) -> Value:
    """Return `value` as an opaque object, which may be kept or mutated."""
    value_type = value.type
    if value_type == OBJECT:
        return value
    if value.is_constant and is_shareable(value.constant):
        return emitter.load_object(value.constant)
    if value_type in _BOXING_KERNELS:
        return emitter.call_kernel(_BOXING_KERNELS[value_type], [value], OBJECT)
    if isinstance(value_type, UnionType):
        return emitter.split_union(value, partial(box, emitter))
    if isinstance(value_type, TupleType):
        items = create_object_array(emitter, [box(emitter, item) for item in value.items])
        return emitter.call_kernel(api.box_tuple, [items], OBJECT)
    if not isinstance(value_type, ContainerType):
        boxed_value = _apply_boxing_rules(emitter, value)
        if boxed_value is not None:
            return boxed_value
    # A copy would not share mutations with the original, so the next pass creates an object in the first place.
    emitter.inference.require_object(value_type)
    if not emitter.inference.has_changed:
        emitter.deoptimize(f"{_describe_value(value)}, where a plain object is needed")
    return Value(OBJECT.zero, OBJECT)


def box_copy(emitter: Emitter, value: Value) -> Value:
    """Return `value` as an object for a call that reads all of its items at once, and neither keeps nor mutates it."""
    if isinstance(value.type, ListType | IteratorType):
        items = emitter.call_kernel(api.create_object_list, [], OBJECT)
        emitter.iterate(value, lambda item: emitter.call_kernel(api.append_object, [items, box(emitter, item)], NONE))
        return items if isinstance(value.type, ListType) else emitter.call(iter, [items])
    return _apply_boxing_rules(emitter, value) or box(emitter, value)


def unbox(emitter: Emitter, value: Value, target_type: Type) -> Value:
    """Return the object `value` as `target_type`, under a guard on its exact class."""
    if value.type == target_type:
        return value
    if target_type == OBJECT or not (value.type == OBJECT or isinstance(value.type, TableType)):
        return unbox(emitter, box(emitter, value), target_type)
    if target_type in _UNBOXING_KERNELS:
        return emitter.call_kernel(_UNBOXING_KERNELS[target_type], [value], target_type)
    match target_type:
        case TupleType(item_types) if item_types:
            items = get_tuple_items(emitter, value, len(item_types))
            return create_tuple([unbox(emitter, *typed_item) for typed_item in zip(items, item_types, strict=True)])
        case UnionType(members):
            conditions = [compare_class(emitter, value, member.python_type) for member in members[:-1]]
            alternatives = [partial(unbox, emitter, value, member) for member in members]
            return emitter.convert(emitter.select_first(conditions, alternatives), target_type)
        case ListType(item_type):
            emitter.guard(compare_class(emitter, value, list))
            items_iterator = emitter.create_iterator(
                lambda consume: emitter.iterate(value, lambda item: consume(unbox(emitter, item, item_type)))
            )
            return emitter.collect_list(items_iterator)
    if target_type != NONE:
        emitter.deoptimize(f"an object of the class {target_type.python_type.__name__}")
    emitter.guard(compare_class(emitter, value, NoneType))
    return NONE_VALUE


def compare_class(emitter: Emitter, value: Value, value_class: type) -> str:
    """Return the kernel expression that tests whether the class of the object `value` is exactly `value_class`."""
    return f"{emitter.add_global(api.has_class)}({value.code}, {emitter.load_object(value_class).code})"


def get_tuple_items(emitter: Emitter, value: Value, length: int) -> list[Value]:
    """Return the items of the object `value`, under a guard that it is a tuple of the positive `length`."""
    return [
        emitter.call_kernel(api.get_tuple_item, [value, str(index), str(length)], OBJECT) for index in range(length)
    ]


def create_object_array(emitter: Emitter, objects: Sequence[Value]) -> str:
    """Return the source of an array on the stack that holds `objects`."""
    name = emitter.create_name("arguments")
    emitter.emit(f"{name} = stack_array(Borrowed, {len(objects)})")
    for index, value in enumerate(objects):
        emitter.emit(f"{name}[{index}] = {value.code}")
    return name


def _apply_boxing_rules(emitter: Emitter, value: Value) -> Value | None:
    results = (rule(emitter, Call(box_value, [value])) for rule in get_rules(box_value))
    return next(filter(None, results), None)


def is_shareable(constant: object) -> bool:
    """Return whether library code can do nothing with `constant` that is visible outside the record."""
    if type(constant) is itemgetter:
        return is_immutable(constant.__reduce__()[1])
    return is_immutable(constant) or (callable(constant) and find_result_type(constant) is not None)


def _describe_value(value: Value) -> str:
    name = getattr(value.constant, "__qualname__", None) if callable(value.constant) else None
    if name:
        return f"`{name}`"
    class_name = value.type.python_type.__name__
    return f"a {class_name} that outlives the record" if isinstance(value.type, TableType) else f"a {class_name}"
