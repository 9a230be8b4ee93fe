"""Rules for the operators and methods of `list`, and for tuples that are used as sequences."""

import operator
from collections.abc import Callable
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call, has_signature, infer_container_type
from mapfold.jit.library.comparisons import is_native_key
from mapfold.jit.rules import Call, add_rule, get_slice
from mapfold.jit.runtime import lists
from mapfold.jit.runtime.arithmetic import MAX_INTEGER, reject_nan
from mapfold.jit.types import BOOL, FLOAT, INT, NEVER, NONE, ListType, TupleType, Type
from mapfold.jit.values import NONE_VALUE, Consumer, Value, create_tuple, create_value

_INITIAL_CAPACITY = 8


def format_items(items: Value) -> str:
    """Return the source of the array of the items of the list `items`."""
    return f"{items.code}[{lists.ITEMS}]"


def get_item_type(items: Value) -> Type:
    """Return the item type of the list `items`."""
    assert isinstance(items.type, ListType)
    return items.type.item


def wrap_items(emitter: Emitter, item_type: Type, kernel: Callable[..., Any], *argument_codes: object) -> Value:
    """Return a new list of the array of `item_type` that `kernel` allocates."""
    array = format_call(emitter, kernel, "arena", *argument_codes)
    return emitter.call_kernel(lists.wrap_array, [array], ListType(item_type))


def iterate_kernel(emitter: Emitter, iterable_code: str, item_type: Type) -> Value:
    """Return an iterator over the kernel iterable `iterable_code`, whose items have `item_type`."""

    def produce_items(consume: Consumer) -> None:
        name = emitter.create_name("item")
        with emitter.open_loop(f"for {name} in {iterable_code}:"):
            consume(create_value(name, item_type))

    return emitter.create_iterator(produce_items)


def format_slice_bounds(start: Value, stop: Value) -> tuple[str, str] | None:
    """Return the source of the slice bounds `start` and `stop` as integers, or None if they have other types."""
    if start.type not in (INT, NONE) or stop.type not in (INT, NONE):
        return None
    return (start.code if start.type == INT else "0"), (stop.code if stop.type == INT else str(MAX_INTEGER))


def require_items(emitter: Emitter, item_type: Type) -> Type:
    """Return `item_type`, for an operation that fails on an empty container, unless the container is always empty."""
    if item_type == NEVER:
        emitter.deoptimize("an item is read from a container that is always empty")
    return item_type


def _format_element(emitter: Emitter, items: Value, index: Value) -> str:
    """Return the source of the element `index` of the list `items`, under a guard on the index."""
    offset = emitter.call_kernel(lists.normalize_index, [index, f"len({format_items(items)})"], INT)
    return f"{format_items(items)}[{offset.code}]"


@add_rule(list)
def translate_constructor(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call):
        list_type = infer_container_type(emitter, ListType(NEVER))
        return emitter.call_kernel(lists.create_list, [list_type.item, str(_INITIAL_CAPACITY)], list_type)
    if has_signature(call, ListType):
        return emitter.call(list.copy, call.arguments)
    return emitter.collect_list(call.arguments[0]) if has_signature(call, Type) else None


@add_rule(list.copy)
def translate_copy(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType):
        return None
    items = call.arguments[0]
    return wrap_items(emitter, get_item_type(items), lists.copy_items, format_items(items))


@add_rule(len, operator.truth)
def translate_length(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType):
        return None
    length = f"len({format_items(call.arguments[0])})"
    return emitter.assign(length, INT) if call.function is len else emitter.assign(f"{length} > 0", BOOL)


@add_rule(operator.getitem)
def translate_subscript(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call, TupleType, INT) and not call.arguments[1].is_constant:
        return emitter.call(operator.getitem, [emitter.collect_list(call.arguments[0]), call.arguments[1]])
    if not has_signature(call, ListType, INT):
        return None
    items, index = call.arguments
    item_type = require_items(emitter, get_item_type(items))
    return emitter.assign(_format_element(emitter, items, index), item_type)


@add_rule(operator.setitem)
def translate_item_assignment(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType, INT, Type):
        return None
    items, index, item = call.arguments
    stored_item = emitter.store_item(items, item)
    emitter.emit(f"{_format_element(emitter, items, index)} = {stored_item.code}")
    return NONE_VALUE


@add_rule(get_slice)
def translate_list_slice(emitter: Emitter, call: Call) -> Value | None:
    items, start, stop, step = call.arguments
    if has_signature(call, ListType, NONE, NONE, INT) and step.is_constant and step.constant == -1:
        reversed_items = emitter.call(list.copy, [items])
        emitter.call(list.reverse, [reversed_items])
        return reversed_items
    bounds = format_slice_bounds(start, stop)
    if not isinstance(items.type, ListType) or bounds is None or step.type != NONE:
        return None
    view = format_call(emitter, lists.view_slice, format_items(items), *bounds)
    return wrap_items(emitter, items.type.item, lists.copy_items, view)


@add_rule(list.append)
def translate_append(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType, Type):
        return None
    items, item = call.arguments
    return emitter.call_kernel(lists.append_item, [items, emitter.store_item(items, item)], NONE)


@add_rule(list.insert)
def translate_insert(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType, INT, Type):
        return None
    items, index, item = call.arguments
    return emitter.call_kernel(lists.insert_item, [items, index, emitter.store_item(items, item)], NONE)


@add_rule(list.pop)
def translate_pop(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType) and not has_signature(call, ListType, INT):
        return None
    items = call.arguments[0]
    index = call.arguments[1].code if len(call.arguments) == 2 else "-1"
    return emitter.call_kernel(lists.pop_item, [items, index], require_items(emitter, get_item_type(items)))


@add_rule(list.reverse, list.clear)
def translate_rearrangement(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType):
        return None
    array = format_items(call.arguments[0])
    emitter.emit(
        f"{array} = {array}[:0]" if call.function is list.clear else format_call(emitter, lists.reverse_items, array)
    )
    return NONE_VALUE


@add_rule(list.extend, operator.iadd)
def translate_extend(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType, Type):
        return None
    items, new_items = call.arguments
    if isinstance(new_items.type, ListType):
        new_items = emitter.call(list.copy, [new_items])  # The two lists may be the same.
    emitter.iterate(new_items, lambda item: emitter.call(list.append, [items, item]))
    return items if call.function is operator.iadd else NONE_VALUE


@add_rule(operator.add)
def translate_sequence_addition(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call, TupleType, TupleType):
        return create_tuple([item for operand in call.arguments for item in operand.items])
    if not has_signature(call, ListType, ListType):
        return None
    return emitter.call(operator.iadd, [emitter.call(list.copy, call.arguments[:1]), call.arguments[1]])


@add_rule(operator.mul)
def translate_list_repetition(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType, INT):
        return None
    items, repeat_count = call.arguments
    return wrap_items(emitter, get_item_type(items), lists.repeat_items, format_items(items), repeat_count.code)


def _contains_item(items: list[Any], target: Any) -> bool:
    return _find_item(items, target) >= 0


def _find_item(items: list[Any], target: Any) -> int:
    for index, item in enumerate(items):
        if item == target:
            return index
    return -1


def _get_item_index(items: list[Any], target: Any) -> int:
    index = _find_item(items, target)
    if index < 0:
        raise ValueError(target)
    return index


def _count_item(items: list[Any], target: Any) -> int:
    return sum(item == target for item in items)


_SEARCH_FUNCTIONS = {operator.contains: _contains_item, list.index: _get_item_index, list.count: _count_item}


@add_rule(*_SEARCH_FUNCTIONS)
def translate_search(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType, Type) or not is_native_key(call.types[1]):
        return None
    if call.types[1] == FLOAT:
        emitter.call_kernel(reject_nan, call.arguments[1:], FLOAT)
    elif isinstance(call.types[1], TupleType) and get_item_type(call.arguments[0]) not in (call.types[1], NEVER):
        return None  # Boxing the tuples would lose the identity of a NaN in them.
    return emitter.call(_SEARCH_FUNCTIONS[call.function], call.arguments)
