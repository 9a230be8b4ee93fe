"""The bounded memory of a compiled function's temporaries, which the record loop resets for each record."""

import numpy as np

from mapfold.native.intrinsics import get_item_size, view_array
from mapfold.native.language import Array, GuardError, NativeStruct, kernel, uint8

ALIGNMENT_BYTES = 8


class Arena(NativeStruct):
    """A bump allocator. The first `used_bytes` of `data` are allocated."""

    data: Array[uint8]
    used_bytes: int


def create_arena(size_bytes: int) -> Arena:
    """Return an empty arena of `size_bytes`. Its pages count as resident memory only once they are used."""
    return Arena(data=np.empty(size_bytes - size_bytes % ALIGNMENT_BYTES, np.uint8), used_bytes=0)


@kernel
def view_free_items[T](arena: Arena, item_type: type[T]) -> Array[T]:
    """Return the free space of `arena` as an array of `item_type`, for a result whose length is not known yet.

    Fill a prefix of the array, then call `allocate_array` with its length before any other allocation.
    """
    return view_array(arena.data[arena.used_bytes :], item_type)


@kernel
def allocate_array[T](arena: Arena, item_type: type[T], item_count: int) -> Array[T]:
    """Allocate the first `item_count` items of the free space of `arena`, without initializing them."""
    free_items = view_free_items(arena, item_type)
    if item_count > len(free_items):
        raise GuardError
    arena.used_bytes += (item_count * get_item_size(item_type) + ALIGNMENT_BYTES - 1) & -ALIGNMENT_BYTES
    return free_items[:item_count]


@kernel
def reserve_bytes(arena: Arena, size_bytes: int) -> Array[uint8]:
    """Return the free space of `arena`, which must have at least `size_bytes`. See `view_free_items`."""
    free_bytes = arena.data[arena.used_bytes :]
    if size_bytes > len(free_bytes):
        raise GuardError
    return free_bytes
