"""Rules for `dict`, `Counter` and `defaultdict`. A dict from which keys are deleted becomes a real one."""

import heapq
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call, has_signature, infer_container_type
from mapfold.jit.library.key_index import (
    add_key,
    create_table,
    find_key,
    format_key_count,
    get_parallel_list,
    is_compatible_key,
)
from mapfold.jit.library.lists import format_items, get_item_type, require_items
from mapfold.jit.library.sets import is_plain_sequence
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runtime import lists
from mapfold.jit.types import INT, NEVER, NONE, ConstantType, DictType, Type
from mapfold.jit.values import NONE_VALUE, Consumer, Value, create_tuple

_KEYS = 0
_VALUES = 1
_DEFAULT_FACTORIES = (int, float, list, set, dict, Counter)
_VIEW_CLASSES: dict[object, type] = {method: type(method({})) for method in (dict.keys, dict.values, dict.items)}


@dataclass(frozen=True)
class CounterType(DictType):
    """A `Counter`."""

    @property
    def python_type(self) -> type:
        return Counter


@dataclass(frozen=True)
class DefaultDictType(DictType):
    """A `defaultdict`. Each `factory` has a subclass, since containers of one class may share a variable."""

    factory: ClassVar[type]

    @property
    def python_type(self) -> type:
        return defaultdict


@cache
def _define_default_dict_type(factory: type) -> type[DefaultDictType]:
    return type(DefaultDictType.__name__, (DefaultDictType,), {"factory": factory})


@dataclass(frozen=True)
class DictViewType(Type):
    """The result of `method`, which is `keys`, `values` or `items`. It is represented by the dict itself."""

    dict_type: DictType
    method: object

    is_storable = False

    @property
    def python_type(self) -> type:
        return _VIEW_CLASSES[self.method]

    @property
    def annotation(self) -> str:
        return self.dict_type.annotation

    @property
    def zero(self) -> str:
        return self.dict_type.zero


def _store_pairs(table: dict[Any, Any], pairs: Iterable[tuple[Any, Any]]) -> None:
    for key, value in pairs:
        table[key] = value


def _count_items(counter: Counter[Any], iterable: Iterable[Any]) -> None:
    for item in iterable:
        counter[item] += 1


@add_rule(dict, Counter)
def translate_constructor(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call):
        type_class = DictType if call.function is dict else CounterType
        return create_table(emitter, infer_container_type(emitter, type_class(NEVER, NEVER)))
    if not has_signature(call, Type) or not is_plain_sequence(call.types[0]):
        return None
    table = emitter.call(call.function, [])
    emitter.call(_store_pairs if call.function is dict else _count_items, [table, call.arguments[0]])
    return table


@add_rule(defaultdict)
def translate_default_dict(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ConstantType) or not any(
        call.arguments[0].constant is item for item in _DEFAULT_FACTORIES
    ):
        return None
    type_class = _define_default_dict_type(call.arguments[0].constant)
    return create_table(emitter, infer_container_type(emitter, type_class(NEVER, NEVER)))


def _read_entry(emitter: Emitter, table: Value, list_index: int, index: str) -> Value:
    """Return the key or the value at `index` of `table`."""
    items = get_parallel_list(table, list_index)
    return emitter.assign(f"{format_items(items)}[{index}]", require_items(emitter, get_item_type(items)))


def _get_value_or_default(emitter: Emitter, table: Value, key: Value, default: Value) -> Value:
    index = find_key(emitter, table, key)
    if index.is_constant:
        return default
    return emitter.select(
        f"{index.code} >= 0", lambda: _read_entry(emitter, table, _VALUES, index.code), lambda: default
    )


def _get_or_insert_value(emitter: Emitter, table: Value, key: Value, create_default: Callable[[], Value]) -> Value:
    index = add_key(emitter, table, key)
    values = get_parallel_list(table, _VALUES)
    with emitter.open_block(f"if {index.code} == len({format_items(values)}):"):
        emitter.call_kernel(lists.append_item, [values, emitter.store_item(table, create_default(), _VALUES)], NONE)
    return _read_entry(emitter, table, _VALUES, index.code)


def _has_compatible_key(call: Call, *argument_counts: int) -> bool:
    """Return whether `call` has one of `argument_counts`, and starts with a native dict and a key for that dict."""
    if call.keywords or len(call.arguments) not in argument_counts:
        return False
    return isinstance(call.types[0], DictType) and is_compatible_key(*call.arguments[:2])


@add_rule(operator.getitem)
def translate_subscript(emitter: Emitter, call: Call) -> Value | None:
    if not _has_compatible_key(call, 2):
        return None
    table, key = call.arguments
    if isinstance(table.type, CounterType):
        return _get_value_or_default(emitter, table, key, emitter.load_constant(0))
    if isinstance(table.type, DefaultDictType):
        factory = table.type.factory
        is_number = factory in (int, float)
        return _get_or_insert_value(
            emitter, table, key, lambda: emitter.load_constant(factory()) if is_number else emitter.call(factory, [])
        )
    index = find_key(emitter, table, key)
    emitter.guard(f"{index.code} >= 0")
    return _read_entry(emitter, table, _VALUES, index.code)


@add_rule(dict.get, dict.setdefault)
def translate_lookup_with_default(emitter: Emitter, call: Call) -> Value | None:
    if not _has_compatible_key(call, 2, 3):
        return None
    arguments = [*call.arguments, NONE_VALUE]
    table, key, default, *_ = arguments
    if call.function is dict.get:
        return _get_value_or_default(emitter, table, key, default)
    return _get_or_insert_value(emitter, table, key, lambda: default)


@add_rule(operator.setitem)
def translate_item_assignment(emitter: Emitter, call: Call) -> Value | None:
    if not _has_compatible_key(call, 3):
        return None
    table, key, value = call.arguments
    value = emitter.store_item(table, value, _VALUES)
    index = add_key(emitter, table, key)
    values = format_call(
        emitter, lists.resize_list, "arena", get_parallel_list(table, _VALUES).code, format_key_count(table)
    )
    emitter.emit(f"{values}[{index.code}] = {value.code}")
    return NONE_VALUE


@add_rule(*_VIEW_CLASSES)
def translate_view(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, DictType):
        return None
    table = call.arguments[0]
    assert isinstance(table.type, DictType)
    return Value(table.code, DictViewType(table.type, call.function))


@add_rule(len, operator.truth, operator.contains)
def translate_view_query(emitter: Emitter, call: Call) -> Value | None:
    if call.keywords or not call.arguments or not isinstance(call.types[0], DictViewType):
        return None
    if call.function is operator.contains and call.types[0].method is not dict.keys:
        return None
    return emitter.call(call.function, [Value(call.arguments[0].code, call.types[0].dict_type), *call.arguments[1:]])


@add_rule(iter)
def translate_iteration(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call, DictType):
        return emitter.call(iter, [emitter.call(dict.keys, call.arguments)])
    view_type = call.types[0] if has_signature(call, DictViewType) else None
    if not isinstance(view_type, DictViewType):
        return None
    table = Value(call.arguments[0].code, view_type.dict_type)
    key_count = emitter.assign(format_key_count(table), INT)

    def produce_entries(consume: Consumer) -> None:
        is_size_unchanged = f"{format_key_count(table)} == {key_count.code}"  # Otherwise CPython raises an error.
        if view_type.dict_type.key != NEVER:
            index = emitter.create_name("index")
            with emitter.open_loop(f"for {index} in range({key_count.code}):"):
                emitter.guard(is_size_unchanged)
                key, value = (_read_entry(emitter, table, list_index, index) for list_index in (_KEYS, _VALUES))
                is_pair = view_type.method is dict.items
                consume(create_tuple([key, value]) if is_pair else key if view_type.method is dict.keys else value)
        emitter.guard(is_size_unchanged)

    return emitter.create_iterator(produce_entries)


@add_rule(Counter.update)
def translate_counter_update(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, CounterType, Type) or not is_plain_sequence(call.types[1]):
        return None
    return emitter.call(_count_items, call.arguments)


def _get_count(entry: tuple[Any, int]) -> int:
    return entry[1]


@add_rule(Counter.most_common)
def translate_most_common(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, CounterType) and not has_signature(call, CounterType, INT):
        return None
    counter, *max_count = call.arguments
    entries = emitter.call(dict.items, [counter])
    key = emitter.load_constant(_get_count)
    if max_count:
        return emitter.call(heapq.nlargest, [*max_count, entries], {"key": key})
    return emitter.call(sorted, [entries], {"key": key, "reverse": emitter.load_constant(True)})
