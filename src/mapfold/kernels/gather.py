"""Copy the rows with given ids from many chunks to one array.

Random rows miss the CPU cache, so each loop prefetches the row that it will need a few iterations later.
"""

from mapfold.kernels.chunks import CHUNK_SHIFT, ROW_MASK, ChunkBuffers, get_string, prefetch_item
from mapfold.native.intrinsics import append_bytes, prefetch, view_array
from mapfold.native.language import Array, inline_kernel, int32, int64, kernel, uint8

_PREFETCH_DISTANCE = 24


@kernel
def gather_words(chunks: ChunkBuffers, row_ids: Array[int64], words: Array[int64]) -> None:
    """Copy the 8-byte item of `chunks` for each of `row_ids` to `words`."""
    for index, row_id in enumerate(row_ids):
        prefetch_item(chunks, _get_upcoming_item(row_ids, index), 8)
        words[index] = view_array(chunks.items[row_id >> CHUNK_SHIFT], int64)[row_id & ROW_MASK]


@kernel
def locate_strings(strings: ChunkBuffers, has_large_offsets: bool, row_ids: Array[int64], views: Array[int64]) -> int:
    """Write a view of each of the `row_ids` of `strings` to two words of `views`, and return their total length."""
    located_strings = view_array(views, Array[uint8])
    total_bytes = 0
    for index, row_id in enumerate(row_ids):
        prefetch_item(strings, _get_upcoming_item(row_ids, index), 8 if has_large_offsets else 4)
        string = get_string(strings, row_id, int64) if has_large_offsets else get_string(strings, row_id, int32)
        located_strings[index] = string
        total_bytes += len(string)
    return total_bytes


@kernel
def find_common_length(strings: ChunkBuffers) -> int:
    """Return the length that all `strings` have, such as encoded numbers, or 0 if they differ. Offsets are 32-bit."""
    common_length = -1
    for items in strings.items:
        offsets = view_array(items, int32)
        if common_length < 0 and len(offsets) > 1:
            common_length = offsets[1] - offsets[0]
        differing_bits = 0
        for row in range(len(offsets) - 1):
            differing_bits |= (offsets[row + 1] - offsets[row]) ^ common_length
        if differing_bits:
            return 0
    return max(common_length, 0)


@kernel
def locate_uniform_strings(strings: ChunkBuffers, length: int, row_ids: Array[int64], views: Array[int64]) -> int:
    """Write `views` as `locate_strings` does, for `strings` of one `length`, without loading each row's offset."""
    located_strings = view_array(views, Array[uint8])
    for index, row_id in enumerate(row_ids):
        chunk_index = row_id >> CHUNK_SHIFT
        start = view_array(strings.items[chunk_index], int32)[0] + (row_id & ROW_MASK) * length
        located_strings[index] = strings.data[chunk_index][start : start + length]
    return len(row_ids) * length


@kernel
def copy_strings(views: Array[int64], offsets: Array[int32], data: Array[uint8]) -> None:
    """Concatenate the strings of `views`, a result of `locate_strings`, in `data`, and write their `offsets`."""
    strings = view_array(views, Array[uint8])
    end_offset = 0
    for index, string in enumerate(strings):
        upcoming_string = _get_upcoming_item(strings, index)
        prefetch(upcoming_string, 0)
        prefetch(upcoming_string, len(upcoming_string) >> 1)
        prefetch(upcoming_string, len(upcoming_string))
        offsets[index] = end_offset
        end_offset = append_bytes(data, end_offset, string)
    offsets[len(strings)] = end_offset


@inline_kernel
def _get_upcoming_item[T](items: Array[T], index: int) -> T:
    """Return the element of `items` to prefetch while the one at `index` is copied."""
    return items[min(index + _PREFETCH_DISTANCE, len(items) - 1)]
