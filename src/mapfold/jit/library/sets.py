"""Rules for `set`. None iterates over a set, since the order is visible: a set that is iterated becomes a real one."""

import operator
from collections.abc import Iterable
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import has_signature, infer_container_type
from mapfold.jit.library.key_index import (
    add_key,
    create_table,
    find_key,
    format_key_count,
    get_parallel_list,
    is_compatible_key,
)
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.types import BOOL, INT, NEVER, STR, DictType, ListType, SetType, TupleType, Type, VariableTupleType
from mapfold.jit.values import NONE_VALUE, IteratorType, Value


def is_plain_sequence(value_type: Type) -> bool:
    """Return whether constructors consume `value_type` item by item. They treat mappings and sets specially."""
    is_sequence = isinstance(value_type, ListType | TupleType | VariableTupleType | IteratorType)
    return is_sequence or value_type == STR or value_type.is_only_iterable


def view_unordered_items(iterable: Value) -> Value:
    """Return `iterable`, or the list of its items if it is a set, for a reader that does not depend on their order."""
    return get_parallel_list(iterable, 0) if isinstance(iterable.type, SetType) else iterable


def _add_items(items: set[Any], iterable: Iterable[Any]) -> None:
    for item in iterable:
        items.add(item)


@add_rule(set)
def translate_constructor(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call):
        return create_table(emitter, infer_container_type(emitter, SetType(NEVER)))
    if not has_signature(call, Type) or not is_plain_sequence(call.types[0]):
        return None
    items = emitter.call(set, [])
    emitter.call(_add_items, [items, call.arguments[0]])
    return items


@add_rule(set.update)
def translate_update(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, SetType, Type) or not is_plain_sequence(call.types[1]):
        return None
    return emitter.call(_add_items, call.arguments)


@add_rule(set.add)
def translate_add(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, SetType, Type) or not is_compatible_key(*call.arguments):
        return None
    add_key(emitter, *call.arguments)
    return NONE_VALUE


@add_rule(operator.contains)
def translate_membership_test(emitter: Emitter, call: Call) -> Value | None:
    if (
        len(call.arguments) != 2
        or not isinstance(call.types[0], SetType | DictType)
        or not is_compatible_key(*call.arguments)
    ):
        return None
    return emitter.assign(f"{find_key(emitter, *call.arguments).code} >= 0", BOOL)


@add_rule(len, operator.truth)
def translate_length(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, SetType) and not has_signature(call, DictType):
        return None
    key_count = format_key_count(call.arguments[0])
    return emitter.assign(key_count, INT) if call.function is len else emitter.assign(f"{key_count} > 0", BOOL)
