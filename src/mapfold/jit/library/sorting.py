"""Rules for `sorted`, `list.sort` and `heapq`."""

import heapq
import operator
from collections.abc import Callable
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import bind_arguments, has_signature
from mapfold.jit.library.comparisons import define_order, is_native_key
from mapfold.jit.library.lists import format_items, get_item_type, require_items
from mapfold.jit.library.sets import view_unordered_items
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runtime import sorting
from mapfold.jit.types import BOOL, INT, NEVER, NONE, ListType, TupleType, Type
from mapfold.jit.values import NONE_VALUE, Value, create_tuple

_SORT_KEYWORDS = ("key", "reverse")
_GET_SORT_KEY = operator.itemgetter(0)
# `nsmallest` inserts each item in a sorted list, which takes time in proportion to that list's length.
_MAX_RETAINED_COUNT = 256


def _is_sortable(item_type: Type, *, is_keyed: bool) -> bool:
    """Return whether items of `item_type`, or their keys if they are (key, item) pairs, have a native order."""
    return is_native_key(item_type.items[0] if is_keyed and isinstance(item_type, TupleType) else item_type)


def _sort_by_key(items: list[Any], key: Callable[[Any], Any], is_reversed: bool) -> None:
    """Sort `items`. As with `list.sort`, `key` sees an empty list, and must leave that list empty."""
    original_items = items.copy()
    items.clear()
    pairs = [(key(item), item) for item in original_items]
    if items:
        raise ValueError("list modified during sort")
    pairs.sort(key=_GET_SORT_KEY, reverse=is_reversed)
    items.extend(item for _, item in pairs)


@add_rule(list.sort)
def translate_sort(emitter: Emitter, call: Call) -> Value | None:
    arguments = bind_arguments(call, "self", required_count=1, keywords=_SORT_KEYWORDS)
    if arguments is None or not isinstance(call.types[0], ListType):
        return None
    items = arguments["self"]
    key = arguments.get("key", NONE_VALUE)
    reverse = arguments.get("reverse", emitter.load_constant(False))
    if reverse.type != BOOL or not reverse.is_constant:
        return None
    is_keyed = key.constant is _GET_SORT_KEY
    if key.type != NONE and not is_keyed:
        return emitter.call(_sort_by_key, [items, key, reverse])
    item_type = get_item_type(items)
    if item_type == NEVER:
        return NONE_VALUE
    if not _is_sortable(item_type, is_keyed=is_keyed):
        return None
    if item_type == INT:
        emitter.call_kernel(sorting.sort_integers, [format_items(items)], NONE)
        return emitter.call(list.reverse, [items]) if reverse.constant else NONE_VALUE
    is_less = define_order(emitter, item_type, is_reversed=reverse.constant, is_keyed=is_keyed)
    return emitter.call_kernel(sorting.sort_items, [format_items(items), is_less], NONE)


@add_rule(sorted)
def translate_sorted(emitter: Emitter, call: Call) -> Value | None:
    if bind_arguments(call, "iterable", required_count=1, keywords=_SORT_KEYWORDS) is None:
        return None
    iterable = call.arguments[0]
    items = emitter.call(list, [iterable if "key" in call.keywords else view_unordered_items(iterable)])
    emitter.call(list.sort, [items], call.keywords)
    return items


def _remove_keys(pairs: list[tuple[Any, Any]]) -> list[Any]:
    return [item for _, item in pairs]


@add_rule(heapq.nsmallest, heapq.nlargest)
def translate_selection(emitter: Emitter, call: Call) -> Value | None:
    arguments = bind_arguments(call, "n", "iterable", "key", required_count=2, keywords=("key",))
    if arguments is None:
        return None
    max_count = arguments["n"]
    if max_count.type != INT or not max_count.is_constant or not 0 < max_count.constant <= _MAX_RETAINED_COUNT:
        return None
    key = arguments.get("key", NONE_VALUE)
    is_keyed = key.type != NONE
    selection = emitter.call(list, [])
    selection_type = selection.type
    if not isinstance(selection_type, ListType):  # An earlier pass found the items unsortable.
        return None

    def retain_item(item: Value) -> None:
        entry = create_tuple([emitter.call(key, [item]), item]) if is_keyed else item
        if not _is_sortable(emitter.join_types(selection_type.item, entry.type), is_keyed=is_keyed):
            emitter.inference.require_object(selection_type)  # The next pass calls `heapq` itself.
            emitter.deoptimize("a selection of items without a native order")
        entry = emitter.store_item(selection, entry)
        is_less = define_order(emitter, entry.type, is_reversed=call.function is heapq.nlargest, is_keyed=is_keyed)
        emitter.call_kernel(sorting.retain_smallest, [selection, entry, max_count, is_less], NONE)

    emitter.iterate(arguments["iterable"], retain_item)
    return emitter.call(_remove_keys, [selection]) if is_keyed else selection


_HEAP_UPDATES: dict[object, Callable[..., Any]] = {
    heapq.heappush: sorting.push_heap_item,
    heapq.heapreplace: sorting.replace_heap_root,
    heapq.heappushpop: sorting.push_and_pop_heap,
}


@add_rule(*_HEAP_UPDATES)
def translate_heap_update(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType, Type):
        return None
    heap, item = call.arguments
    if not is_native_key(emitter.join_types(get_item_type(heap), item.type)):
        return None
    item = emitter.store_item(heap, item)
    result_type = NONE if call.function is heapq.heappush else item.type
    return emitter.call_kernel(
        _HEAP_UPDATES[call.function], [heap, item, define_order(emitter, item.type)], result_type
    )


@add_rule(heapq.heappop)
def translate_heap_pop(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, ListType) or not is_native_key(get_item_type(call.arguments[0])):
        return None
    item_type = require_items(emitter, get_item_type(call.arguments[0]))
    return emitter.call_kernel(sorting.pop_heap_root, [call.arguments[0], define_order(emitter, item_type)], item_type)
