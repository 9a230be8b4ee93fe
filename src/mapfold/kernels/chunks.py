"""Address the rows of many arrays, the chunks, without concatenating them.

A row id has the index of its chunk in the high 32 bits, and the index of the row in that chunk in the low 32 bits.
Ids therefore compare as the rows' positions in the concatenation would.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import view_offsets
from mapfold.native.intrinsics import (
    count_trailing_zeros,
    load_word,
    prefetch,
    shift_right_unsigned,
    swap_bytes,
    view_array,
)
from mapfold.native.language import Array, NativeStruct, inline_kernel, int32, int64, linked_kernel, uint8

type RowIds = npt.NDArray[np.int64]
type Offsets = npt.NDArray[np.int64]

CHUNK_SHIFT = 32
ROW_MASK = (1 << CHUNK_SHIFT) - 1
# The number of bytes of a string in one sort word.
SORT_WORD_BYTES = 7
# The bit that is set in a sort word if its string continues after those bytes.
TRUNCATED_BIT = 8
_FIRST_WINDOW_BYTES = 64


class ChunkBuffers(NativeStruct):
    """The buffers of each chunk of a column without nulls.

    Attributes:
        items: The fixed-width values, or the offsets of strings, from the chunk's first row.
        data: The bytes of strings.
    """

    items: Array[Array[uint8]]
    data: Array[Array[uint8]]


def pack_item_chunks(chunks: Sequence[pa.Array]) -> ChunkBuffers:
    """Return a kernel's view of `chunks`, whose type has a fixed width in bytes."""
    return ChunkBuffers(items=[chunk.buffers()[1].slice(chunk.offset * chunk.type.byte_width) for chunk in chunks])


def pack_string_chunks(chunks: Sequence[pa.Array]) -> ChunkBuffers:
    """Return a kernel's view of the text or binary `chunks`."""
    return ChunkBuffers(
        items=[view_offsets(chunk).view(np.uint8) for chunk in chunks],
        data=[chunk.buffers()[2] or b"" for chunk in chunks],
    )


def enumerate_row_ids(row_counts: Sequence[int]) -> RowIds:
    """Return the ids of all rows of chunks that have `row_counts` rows, in ascending order."""
    first_ids = range(0, len(row_counts) << CHUNK_SHIFT, 1 << CHUNK_SHIFT)
    id_ranges = zip(first_ids, row_counts, strict=True)
    return np.concatenate([np.arange(first_id, first_id + row_count) for first_id, row_count in id_ranges])


@inline_kernel
def get_string[T: (int32, int64)](strings: ChunkBuffers, row_id: int, offset_type: type[T]) -> Array[uint8]:
    """Return the bytes of the row `row_id` of `strings`, whose offsets have `offset_type`."""
    offsets = view_array(strings.items[row_id >> CHUNK_SHIFT], offset_type)
    row = row_id & ROW_MASK
    return strings.data[row_id >> CHUNK_SHIFT][offsets[row] : offsets[row + 1]]


@inline_kernel
def prefetch_item(chunks: ChunkBuffers, row_id: int, item_bytes: int) -> None:
    """Start to load the item of `item_bytes` for the row `row_id` of `chunks` into the CPU cache."""
    prefetch(chunks.items[row_id >> CHUNK_SHIFT], (row_id & ROW_MASK) * item_bytes)


@inline_kernel
def load_sort_word(strings: ChunkBuffers, row_id: int, depth: int) -> int:
    """Return a 60-bit integer that orders the row `row_id` of `strings` by its bytes from the offset `depth`.

    The integer has 7 bytes, padded with zeros, and then 4 bits for the remaining length, up to 8. Strings with equal
    prefixes and equal words are therefore equal, unless `TRUNCATED_BIT` is set.
    """
    offsets = view_array(strings.items[row_id >> CHUNK_SHIFT], int32)
    row = row_id & ROW_MASK
    start = offsets[row] + depth
    length = offsets[row + 1] - start
    word = swap_bytes(load_word(strings.data[row_id >> CHUNK_SHIFT], start))
    word &= ~shift_right_unsigned(-1, 8 * min(length, SORT_WORD_BYTES))
    return shift_right_unsigned(word, 4) | min(length, TRUNCATED_BIT)


@linked_kernel
def measure_common_prefix(strings: ChunkBuffers, row_ids: Array[int64], depth: int) -> int:
    """Return the length of the prefix that the `row_ids` of `strings` share, given that they share `depth` bytes.

    The rows are compared in windows that double. Otherwise a late row that differs early would waste the comparison
    of all previous rows in full, at each level of a sort.
    """
    window_bytes = _FIRST_WINDOW_BYTES
    while True:
        prefix_length = _measure_bounded_prefix(strings, row_ids, depth, depth + window_bytes)
        if prefix_length < depth + window_bytes:
            return prefix_length
        depth = prefix_length
        window_bytes *= 2


@inline_kernel
def _measure_bounded_prefix(strings: ChunkBuffers, row_ids: Array[int64], depth: int, max_length: int) -> int:
    """Return the result of `measure_common_prefix`, or `max_length` if that is less."""
    first_string = get_string(strings, row_ids[0], int32)
    prefix_length = min(len(first_string), max_length)
    for row_id in row_ids[1:]:
        if prefix_length == depth:
            break
        string = get_string(strings, row_id, int32)
        prefix_length = min(prefix_length, len(string))
        for offset in range(depth, prefix_length, 8):
            differing_bits = load_word(string, offset) ^ load_word(first_string, offset)
            if differing_bits:
                prefix_length = min(prefix_length, offset + (count_trailing_zeros(differing_bits) >> 3))
                break
    return prefix_length
