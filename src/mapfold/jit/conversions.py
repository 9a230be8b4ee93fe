"""Convert a value to the representation of a wider type."""

from functools import partial

from mapfold.jit.emitter import Emitter
from mapfold.jit.inference import find_member_index
from mapfold.jit.runtime.lists import append_item, create_list
from mapfold.jit.types import (
    NEVER,
    NONE,
    OBJECT,
    ContainerType,
    ListType,
    TupleType,
    Type,
    UnionType,
    VariableTupleType,
    format_tuple,
)
from mapfold.jit.values import Value, create_tuple


def convert_value(emitter: Emitter, value: Value, target_type: Type) -> Value:
    """Return `value` as `target_type`, which is the result of joining its type with others."""
    if not value.type.is_storable:
        emitter.deoptimize("a variable that holds one of several iterators or functions")
    if value.type == target_type:
        return value
    if isinstance(value.type, UnionType):
        return _convert_union(emitter, value, target_type)
    if isinstance(target_type, UnionType):
        index = find_member_index(target_type, value.type)
        if index is not None:
            codes = [member.zero for member in target_type.members]
            codes[index] = convert_value(emitter, value, target_type.members[index]).code
            return emitter.assign(format_tuple([str(index), *codes]), target_type)
    elif isinstance(target_type, TupleType) and isinstance(value.type, TupleType):
        return create_tuple(list(map(partial(convert_value, emitter), value.items, target_type.items, strict=True)))
    elif isinstance(target_type, VariableTupleType) and isinstance(value.type, TupleType):
        items = emitter.call_kernel(create_list, [target_type.item, str(len(value.items))], ListType(target_type.item))
        for item in value.items:
            emitter.call_kernel(append_item, [items, convert_value(emitter, item, target_type.item)], NONE)
        return Value(items.code, target_type)
    elif target_type == OBJECT:
        return emitter.box(value)
    if not emitter.inference.has_changed:
        emitter.deoptimize(f"a variable that holds a {value.type.python_type.__name__} among other types")
    return Value(value.code, target_type)  # This pass is discarded, and continues only to find further types.


def convert_new_container(emitter: Emitter, container: Value, target_type: Type) -> Value:
    """Return `container`, which has no alias yet, with the wider item types of `target_type`."""
    container_type = container.type
    assert isinstance(container_type, ContainerType)
    if container_type == target_type:
        return Value(container.code, target_type)
    if isinstance(container_type, ListType) and isinstance(target_type, ListType):
        return emitter.assign(
            _convert_list(emitter, container.code, container_type.item, target_type.item), target_type
        )
    if isinstance(target_type, ContainerType) and container_type.parameters[0] in (NEVER, target_type.parameters[0]):
        # A dict or a set is a list for each parameter, and then the slots, which depend only on the keys.
        item_types = enumerate(zip(container_type.parameters, target_type.parameters, strict=True))
        lists = [_convert_list(emitter, f"{container.code}[{index}]", *types) for index, types in item_types]
        return emitter.assign(format_tuple([*lists, f"{container.code}[{len(lists)}]"]), target_type)
    emitter.inference.require_object(target_type)
    return Value(OBJECT.zero, OBJECT)


def _convert_union(emitter: Emitter, value: Value, target_type: Type) -> Value:
    result = emitter.assign(target_type.zero, target_type)
    for index, member in enumerate(value.members):
        with emitter.open_block(f"if {value.code}[0] == {index}:"):
            code = convert_value(emitter, member, target_type).code
            if result.code != target_type.zero:
                emitter.emit(f"{result.code} = {code}")
    return result


def _convert_list(emitter: Emitter, code: str, item_type: Type, target_item_type: Type) -> str:
    if item_type == target_item_type:
        return code
    result = emitter.call_kernel(create_list, [target_item_type, f"len({code}[0])"], ListType(target_item_type))

    def append_converted_item(item: Value) -> None:
        emitter.call_kernel(append_item, [result, convert_value(emitter, item, target_item_type)], NONE)

    emitter.iterate(Value(code, ListType(item_type)), append_converted_item)
    return result.code
