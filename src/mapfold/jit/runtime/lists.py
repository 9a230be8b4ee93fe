"""Lists in the arena.

A list is a header of two views: its items, and the storage that the items are a prefix of. Variables share the header,
so each sees the others' mutations. Kernels that only read a list take the view of its items.
"""

from mapfold.jit.runtime.arena import Arena, allocate_array
from mapfold.native.intrinsics import copy_array
from mapfold.native.language import Array, GuardError, kernel

ITEMS = 0
STORAGE = 1
MINIMUM_CAPACITY = 16


@kernel
def wrap_array[T](arena: Arena, items: Array[T]) -> Array[Array[T]]:
    """Return a list of `items`, without copying them."""
    header = allocate_array(arena, Array[T], 2)  # type: ignore[type-abstract]
    header[ITEMS] = items
    header[STORAGE] = items
    return header


@kernel
def create_list[T](arena: Arena, item_type: type[T], capacity: int) -> Array[Array[T]]:
    """Return an empty list with storage for `capacity` items of `item_type`."""
    header = wrap_array(arena, allocate_array(arena, item_type, capacity))
    header[ITEMS] = header[STORAGE][:0]
    return header


@kernel
def copy_items[T](arena: Arena, items: Array[T]) -> Array[T]:
    """Return a copy of `items`."""
    storage = allocate_array(arena, T, len(items))  # type: ignore[misc]
    copy_array(storage, 0, items)
    return storage


@kernel
def grow_list[T](arena: Arena, header: Array[Array[T]], item_count: int) -> None:
    """Move the items of the list `header` to new storage for at least `item_count` items."""
    capacity = max(item_count, 2 * len(header[STORAGE]), MINIMUM_CAPACITY)
    header[STORAGE] = allocate_array(arena, T, capacity)  # type: ignore[misc]
    copy_array(header[STORAGE], 0, header[ITEMS])


@kernel
def resize_list[T](arena: Arena, header: Array[Array[T]], item_count: int) -> Array[T]:
    """Set the length of the list `header` to `item_count`, and return its items. New ones are not initialized."""
    if item_count > len(header[STORAGE]):
        grow_list(arena, header, item_count)
    items = header[STORAGE][:item_count]
    header[ITEMS] = items
    return items


@kernel
def append_item[T](arena: Arena, header: Array[Array[T]], item: T) -> None:
    """Append `item` to the list `header`."""
    index = len(header[ITEMS])
    items = resize_list(arena, header, index + 1)
    items[index] = item


@kernel
def normalize_index(index: int, length: int) -> int:
    """Return the offset that `index`, which may be negative, denotes in a sequence of `length` items."""
    if index < 0:
        index += length
    if index < 0 or index >= length:
        raise GuardError
    return index


@kernel
def clamp_bound(bound: int, length: int) -> int:
    """Return the offset that the slice bound `bound` denotes in a sequence of `length` items."""
    return max(bound + length, 0) if bound < 0 else min(bound, length)


@kernel
def view_slice[T](items: Array[T], start: int, stop: int) -> Array[T]:
    """Return a view of `items[start:stop]`, with Python's meaning of negative and excessive bounds."""
    start = clamp_bound(start, len(items))
    return items[start : max(start, clamp_bound(stop, len(items)))]


@kernel
def insert_item[T](arena: Arena, header: Array[Array[T]], index: int, item: T) -> None:
    """Insert `item` before `index` in the list `header`."""
    item_count = len(header[ITEMS])
    index = clamp_bound(index, item_count)
    items = resize_list(arena, header, item_count + 1)
    copy_array(items, index + 1, items[index:item_count])
    items[index] = item


@kernel
def pop_item[T](header: Array[Array[T]], index: int) -> T:
    """Remove the item at `index` from the list `header`, and return that item."""
    items = header[ITEMS]
    index = normalize_index(index, len(items))
    item = items[index]
    copy_array(items, index, items[index + 1 :])
    header[ITEMS] = items[: len(items) - 1]
    return item


@kernel
def reverse_items[T](items: Array[T]) -> None:
    """Reverse `items` in place."""
    for index in range(len(items) >> 1):
        mirror_index = len(items) - 1 - index
        item = items[index]
        items[index] = items[mirror_index]
        items[mirror_index] = item


@kernel
def repeat_items[T](arena: Arena, items: Array[T], repeat_count: int) -> Array[T]:
    """Return a new array that holds `items` `repeat_count` times."""
    if repeat_count > len(arena.data):  # The product below must not overflow.
        raise GuardError
    repeated_items = allocate_array(arena, T, len(items) * max(repeat_count, 0))  # type: ignore[misc]
    for index in range(repeat_count):
        copy_array(repeated_items, index * len(items), items)
    return repeated_items
