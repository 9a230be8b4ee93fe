"""Stable sorting and binary heaps. `is_less` is a kernel that orders two items, or raises `GuardError`."""

from collections.abc import Callable

from mapfold.jit.runtime.arena import Arena, view_free_items
from mapfold.jit.runtime.lists import ITEMS, append_item, pop_item
from mapfold.native.intrinsics import copy_array, count_leading_zeros, fill_array, shift_right_unsigned, stack_array
from mapfold.native.language import Array, GuardError, int64, kernel, linked_kernel

MAX_INSERTION_SORT_ITEMS = 8
MAX_BRANCHLESS_SORT_ITEMS = 32
MAX_DIGIT_BITS = 11


@kernel
def view_scratch[T](arena: Arena, items: Array[T]) -> Array[T]:
    """Return free space of `arena` as long as `items`, which is valid until the next allocation."""
    scratch = view_free_items(arena, T)  # type: ignore[misc]
    if len(scratch) < len(items):
        raise GuardError
    return scratch[: len(items)]


@kernel
def insert_last_item[T](items: Array[T], is_less: Callable[[T, T], bool]) -> None:
    """Move the last of `items` to its position among the others, which are sorted."""
    index = len(items) - 1
    item = items[index]
    while index > 0 and is_less(item, items[index - 1]):
        items[index] = items[index - 1]
        index -= 1
    items[index] = item


@kernel
def merge_sort[T](items: Array[T], scratch: Array[T], is_less: Callable[[T, T], bool]) -> None:
    """Sort `items` in place, overwriting `scratch`."""
    if len(items) <= MAX_INSERTION_SORT_ITEMS:
        for stop in range(2, len(items) + 1):
            insert_last_item(items[:stop], is_less)
        return
    middle_index = len(items) >> 1
    merge_sort(items[:middle_index], scratch, is_less)
    merge_sort(items[middle_index:], scratch, is_less)
    copy_array(scratch, 0, items[:middle_index])
    left_index = 0
    right_index = middle_index
    while left_index < middle_index and right_index < len(items):
        left_item = scratch[left_index]
        right_item = items[right_index]
        is_right_first = is_less(right_item, left_item)
        items[left_index + right_index - middle_index] = right_item if is_right_first else left_item
        left_index += 1 - int(is_right_first)
        right_index += int(is_right_first)
    copy_array(items, left_index + right_index - middle_index, scratch[left_index:middle_index])


@kernel
def sort_items[T](arena: Arena, items: Array[T], is_less: Callable[[T, T], bool]) -> None:
    """Sort `items` in place."""
    merge_sort(items, view_scratch(arena, items), is_less)


@kernel
def radix_sort(values: Array[int], scratch: Array[int]) -> None:
    """Sort `values` in place, with a pass for each digit of their distance from the minimum."""
    minimum = values[0]
    maximum = values[0]
    for value in values:
        minimum = min(minimum, value)
        maximum = max(maximum, value)
    range_bits = 64 - count_leading_zeros((maximum - minimum) | 1)
    # A pass costs about as much for a bucket as for a value, so there are no more buckets than twice the values.
    max_digit_bits = min(64 - count_leading_zeros(len(values)), MAX_DIGIT_BITS)
    pass_count = (range_bits + max_digit_bits - 1) // max_digit_bits
    digit_bits = (range_bits + pass_count - 1) // pass_count
    digit_mask = (1 << digit_bits) - 1
    offsets = stack_array(int64, 1 << MAX_DIGIT_BITS)[: digit_mask + 1]
    for pass_index in range(pass_count):
        source = scratch if pass_index & 1 else values
        target = values if pass_index & 1 else scratch
        shift = pass_index * digit_bits
        fill_array(offsets, 0)
        for value in source:
            offsets[shift_right_unsigned(value - minimum, shift) & digit_mask] += 1
        offset = 0
        for digit, value_count in enumerate(offsets):
            offsets[digit] = offset
            offset += value_count
        for value in source:
            digit = shift_right_unsigned(value - minimum, shift) & digit_mask
            offset = offsets[digit]
            offsets[digit] = offset + 1
            target[offset] = value
    if pass_count & 1:
        copy_array(values, 0, scratch)


@linked_kernel
def sort_integers(arena: Arena, values: Array[int]) -> None:
    """Sort `values` in place. No branch depends on a comparison, since random input makes those unpredictable."""
    if len(values) > MAX_BRANCHLESS_SORT_ITEMS:
        radix_sort(values, view_scratch(arena, values))
        return
    for stop in range(1, len(values)):
        carried_value = values[stop]
        for index in range(stop):
            value = values[index]
            values[index] = min(value, carried_value)
            carried_value = max(value, carried_value)
        values[stop] = carried_value


@kernel
def retain_smallest[T](
    arena: Arena, header: Array[Array[T]], item: T, max_count: int, is_less: Callable[[T, T], bool]
) -> None:
    """Insert `item` in the sorted list `header`, and keep the first `max_count` items, which must be positive."""
    if len(header[ITEMS]) < max_count:
        append_item(arena, header, item)
    elif is_less(item, header[ITEMS][max_count - 1]):
        header[ITEMS][max_count - 1] = item
    else:
        return
    insert_last_item(header[ITEMS], is_less)


# A heap is a visible list, so the next kernels leave each item exactly where `heapq` does.


@kernel
def sift_toward_root[T](heap: Array[T], root_index: int, index: int, is_less: Callable[[T, T], bool]) -> None:
    """Move the item at `index` of `heap` toward `root_index` while it is less than its parent."""
    item = heap[index]
    while index > root_index and is_less(item, heap[(index - 1) >> 1]):
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index] = item


@kernel
def restore_heap[T](heap: Array[T], root_index: int, is_less: Callable[[T, T], bool]) -> None:
    """Make the subtree of `heap` at `root_index` a heap, given that the subtrees of its children are heaps."""
    item = heap[root_index]
    index = root_index
    while 2 * index + 1 < len(heap):
        child_index = 2 * index + 1
        if child_index + 1 < len(heap) and not is_less(heap[child_index], heap[child_index + 1]):
            child_index += 1
        heap[index] = heap[child_index]
        index = child_index
    heap[index] = item
    sift_toward_root(heap, root_index, index, is_less)


@kernel
def push_heap_item[T](arena: Arena, header: Array[Array[T]], item: T, is_less: Callable[[T, T], bool]) -> None:
    """Perform `heapq.heappush(header, item)`."""
    append_item(arena, header, item)
    sift_toward_root(header[ITEMS], 0, len(header[ITEMS]) - 1, is_less)


@kernel
def replace_heap_root[T](header: Array[Array[T]], item: T, is_less: Callable[[T, T], bool]) -> T:
    """Return `heapq.heapreplace(header, item)`."""
    heap = header[ITEMS]
    if len(heap) == 0:
        raise GuardError
    root = heap[0]
    heap[0] = item
    restore_heap(heap, 0, is_less)
    return root


@kernel
def push_and_pop_heap[T](header: Array[Array[T]], item: T, is_less: Callable[[T, T], bool]) -> T:
    """Return `heapq.heappushpop(header, item)`."""
    if len(header[ITEMS]) > 0 and is_less(header[ITEMS][0], item):
        return replace_heap_root(header, item, is_less)
    return item


@kernel
def pop_heap_root[T](header: Array[Array[T]], is_less: Callable[[T, T], bool]) -> T:
    """Return `heapq.heappop(header)`."""
    last_item = pop_item(header, -1)
    return replace_heap_root(header, last_item, is_less) if len(header[ITEMS]) > 0 else last_item
