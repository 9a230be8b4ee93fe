"""Quote the fields of a CSV column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.kernels.buffers import check_column_size, pack_binary, unpack_binary
from mapfold.kernels.csv_fields import find_either_byte
from mapfold.native.intrinsics import VECTOR_BYTES, append_bytes, as_array, count_trailing_zeros, match_byte
from mapfold.native.language import Array, int32, kernel, uint8

_QUOTE = ord('"')


def quote_fields(fields: pa.BinaryArray, delimiter: bytes) -> pa.BinaryArray:
    """Quote each of `fields` that is empty, or has a quote, a line break or a byte of `delimiter`. Nulls stay null.

    >>> quote_fields(pa.array([b"a", b"", None, b'5" disk']), b",").to_pylist()
    [b'a', b'""', None, b'"5"" disk"']
    """
    field_offsets, data = unpack_binary(fields)
    offsets = np.zeros(len(fields) + 1, np.int32)
    text = np.empty(2 * (len(data) + len(fields)) + VECTOR_BYTES, np.uint8)
    text_bytes = _quote_fields(field_offsets, data, as_array(b'"\r\n' + delimiter), offsets, text)
    if text_bytes == len(data):
        return fields
    check_column_size(text_bytes)
    quoted_fields = pack_binary(offsets, text[:text_bytes])
    return pc.if_else(fields.is_valid(), quoted_fields, fields) if fields.null_count else quoted_fields


@kernel
def _quote_fields(
    field_offsets: Array[int32],
    data: Array[uint8],
    special_bytes: Array[uint8],
    offsets: Array[int32],
    text: Array[uint8],
) -> int:
    """Write the fields to `text` and their ends to `offsets`, and return the number of bytes written."""
    text_bytes = 0
    special_offset = -1  # One search covers all the fields before the next special byte.
    for index in range(len(field_offsets) - 1):
        start = field_offsets[index]
        stop = field_offsets[index + 1]
        if special_offset < start:
            special_offset = _find_any_byte(data, start, special_bytes)
        if start < stop <= special_offset:
            text_bytes = append_bytes(text, text_bytes, data[start:stop])
        else:
            text_bytes = _append_quoted_field(text, text_bytes, data, start, stop)
        offsets[index + 1] = text_bytes
    return text_bytes


@kernel
def _find_any_byte(data: Array[uint8], start: int, candidate_bytes: Array[uint8]) -> int:
    """Return the first offset from `start` at which `data` has one of `candidate_bytes`, or else `len(data)`."""
    for block_start in range(start, len(data), VECTOR_BYTES):
        match_mask = 0
        for byte in candidate_bytes:
            match_mask |= match_byte(data, block_start, byte)
        if match_mask:
            return block_start + count_trailing_zeros(match_mask)
    return len(data)


@kernel
def _append_quoted_field(text: Array[uint8], offset: int, data: Array[uint8], start: int, stop: int) -> int:
    """Write `data[start:stop]` in quotes, with its own quotes doubled, at `offset` in `text`. Return the end offset."""
    segment_start = start  # The text between quotes is quoted segment by segment, which doubles each quote.
    while segment_start <= stop:
        segment_stop = find_either_byte(data, segment_start, stop, _QUOTE, _QUOTE)
        text[offset] = _QUOTE
        offset = append_bytes(text, offset + 1, data[segment_start:segment_stop])
        text[offset] = _QUOTE
        offset += 1
        segment_start = segment_stop + 1
    return offset
