"""Rules for looking up strings and integers in a small global container, which is compiled into the code."""

import operator
import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runtime import frozen_tables
from mapfold.jit.runtime.arithmetic import MAX_INTEGER, MIN_INTEGER
from mapfold.jit.runtime.frozen_tables import PackedStrings
from mapfold.jit.types import BOOL, FLOAT, INT, STR, Type
from mapfold.jit.values import NONE_VALUE, Value
from mapfold.native.intrinsics import as_array

_MIN_SLOTS_PER_KEY = 4  # Most lookups in a list of stop words fail, and should find an empty slot at once.


def _are_instances(items: Collection[Any], item_type: Type) -> bool:
    """Return whether each of `items` has exactly `item_type`, and has a native representation."""
    if any(type(item) is not item_type.python_type for item in items):
        return False
    if item_type == STR:
        return all(item.encode(errors="replace").decode() == item for item in items)
    return item_type != INT or all(MIN_INTEGER <= item <= MAX_INTEGER for item in items)


def _pack_strings(items: Collection[str | int]) -> PackedStrings:
    strings = [
        item.encode() if isinstance(item, str) else item.to_bytes(8, sys.byteorder, signed=True) for item in items
    ]
    return PackedStrings(as_array(b"".join(strings)), np.cumsum([0, *map(len, strings)], dtype=np.int64))


def _format_packed_strings(emitter: Emitter, strings: PackedStrings) -> str:
    return format_call(emitter, PackedStrings, *map(emitter.add_global, strings))


def _freeze_keys(emitter: Emitter, table: Value, key_type: Type) -> list[Any] | None:
    """Return the distinct keys of `table`, or None unless the code can contain them as values of `key_type`."""
    if type(table.constant) not in (dict, frozenset, list, set, tuple) or key_type not in (STR, INT):
        return None
    if not emitter.freeze_table(table) or not _are_instances(table.constant, key_type):
        return None
    return sorted(set(table.constant))  # The order of a set differs between processes, which share the code.


def _find_key(emitter: Emitter, keys: list[Any], key: Value) -> Value:
    """Return the index of `key` in `keys`, which is negative if `key` is absent."""
    packed_keys = _pack_strings(keys)
    slots = np.zeros(1 << (_MIN_SLOTS_PER_KEY * len(keys)).bit_length(), np.int64)
    frozen_tables.index_keys(packed_keys, slots)
    index = [_format_packed_strings(emitter, packed_keys), emitter.add_global(slots)]
    if key.type == INT:
        return emitter.call_kernel(frozen_tables.find_frozen_integer, [*index, key], INT)
    return emitter.call_kernel(frozen_tables.find_frozen_key, [*index, f"{key.code}.data"], INT)


@add_rule(operator.contains)
def translate_membership_test(emitter: Emitter, call: Call) -> Value | None:
    keys = _freeze_keys(emitter, call.arguments[0], call.types[1]) if len(call.arguments) == 2 else None
    if keys is None:
        return None
    return emitter.assign(f"{_find_key(emitter, keys, call.arguments[1]).code} >= 0", BOOL)


@add_rule(operator.getitem, dict.get)
def translate_lookup(emitter: Emitter, call: Call) -> Value | None:
    if call.keywords or len(call.arguments) not in (2, 3) or type(call.arguments[0].constant) is not dict:
        return None
    arguments = [*call.arguments, NONE_VALUE]
    table, key, default, *_ = arguments
    keys = _freeze_keys(emitter, table, key.type)
    if not keys:
        return None
    values = [table.constant[table_key] for table_key in keys]
    value_type = next((scalar for scalar in (STR, INT, FLOAT, BOOL) if _are_instances(values, scalar)), None)
    if value_type is None:
        return None
    index = _find_key(emitter, keys, key)

    def read_value() -> Value:
        if value_type == STR:
            packed_values = _format_packed_strings(emitter, _pack_strings(values))
            return emitter.call_kernel(frozen_tables.get_packed_text, [packed_values, index], STR)
        return emitter.assign(f"{emitter.add_global(np.array(values))}[{index.code}]", value_type)

    if call.function is dict.get:
        return emitter.select(f"{index.code} >= 0", read_value, lambda: default)
    emitter.guard(f"{index.code} >= 0")
    return read_value()
