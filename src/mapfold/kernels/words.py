"""Split text into words, as Java's `StringTokenizer` does."""

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import pack_binary, unpack_binary
from mapfold.native.intrinsics import (
    VECTOR_BYTES,
    copy_array,
    count_set_bits,
    count_trailing_zeros,
    match_byte,
    match_range,
)
from mapfold.native.language import Array, inline_kernel, int32, kernel, uint8, uint32

_VECTOR_MASK = (1 << VECTOR_BYTES) - 1
_PADDING = np.full(2 * VECTOR_BYTES, ord(" "), np.uint8)


@inline_kernel
def _match_word_bytes(vector: Array[uint8]) -> int:
    separator_mask = match_range(vector, 0, ord("\t"), ord("\r")) & ~match_byte(vector, 0, ord("\v"))
    return ~(separator_mask | match_byte(vector, 0, ord(" "))) & _VECTOR_MASK


@kernel
def _copy_words(
    offsets: Array[int32], data: Array[uint8], row_masks: Array[uint32], word_offsets: Array[int32], text: Array[uint8]
) -> int:
    """Copy the words of the rows in `offsets` and `data` to `word_offsets` and `text`, and return their count.

    `data` ends with `_PADDING`, so every copy can have a constant length. `row_masks` has a zero bit for each byte.
    """
    for offset in offsets:
        row_masks[offset // VECTOR_BYTES] |= 1 << offset % VECTOR_BYTES
    word_count = 0
    text_bytes = 0
    carry_bit = 0  # Whether the previous vector ended in a word.
    for vector_start in range(0, offsets[len(offsets) - 1], VECTOR_BYTES):
        vector = data[vector_start : vector_start + VECTOR_BYTES]
        word_mask = _match_word_bytes(vector)
        start_mask = word_mask & (~(word_mask << 1 | carry_bit) | row_masks[vector_start // VECTOR_BYTES])
        # Each copy takes a whole vector, so no word length is needed. The next copy overwrites the excess.
        copy_array(text, text_bytes, vector)
        while start_mask:
            index = count_trailing_zeros(start_mask)
            word_offset = text_bytes + count_set_bits(word_mask & ~(-1 << index))
            copy_array(text, word_offset, data[vector_start + index :][:VECTOR_BYTES])
            word_offsets[word_count] = word_offset
            word_count += 1
            start_mask &= start_mask - 1
        text_bytes += count_set_bits(word_mask)
        carry_bit = word_mask >> (VECTOR_BYTES - 1)
    word_offsets[word_count] = text_bytes
    return word_count


def split_words(lines: pa.StringArray) -> pa.StringArray:
    r"""Return the words of `lines`, which a space, tab, line break or form feed separates.

    >>> split_words(pa.array(["to be", "or\t not "])).to_pylist()
    ['to', 'be', 'or', 'not']
    """
    offsets, data = unpack_binary(lines)
    data = np.concatenate([data, _PADDING])
    word_offsets = np.empty((len(data) + len(lines)) // 2 + 1, np.int32)
    text = np.empty(len(data), np.uint8)
    row_masks = np.zeros(len(data) // VECTOR_BYTES + 1, np.uint32)
    word_count = _copy_words(offsets, data, row_masks, word_offsets, text)
    word_offsets.resize(word_count + 1, refcheck=False)  # The memory budget does not count unused capacity.
    return pack_binary(word_offsets, text).view(pa.string())
