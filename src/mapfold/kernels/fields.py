"""Split rows of text at a separator. Separators match from left to right, without overlap."""

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import ByteArray, IntArray, unpack_binary
from mapfold.kernels.ranges import copy_ranges
from mapfold.native.intrinsics import VECTOR_BYTES, are_bytes_equal, as_array, count_trailing_zeros, match_byte
from mapfold.native.language import Array, inline_kernel, int32, kernel, uint8


@inline_kernel
def find_bytes(data: Array[uint8], start: int, stop: int, pattern: Array[uint8]) -> int:
    """Return the offset of the first `pattern`, which is not empty, within `data[start:stop]`, or else `stop`."""
    for vector_start in range(start, stop, VECTOR_BYTES):
        match_mask = match_byte(data, vector_start, pattern[0])
        if len(pattern) > 1:  # The first byte alone, often a space, would match too often.
            match_mask &= match_byte(data, vector_start + len(pattern) - 1, pattern[len(pattern) - 1])
        while match_mask:
            offset = vector_start + count_trailing_zeros(match_mask)
            if offset + len(pattern) > stop:
                return stop
            if len(pattern) <= 2 or are_bytes_equal(data[offset : offset + len(pattern)], pattern):
                return offset
            match_mask &= match_mask - 1
    return stop


@kernel
def find_field_stop(data: Array[uint8], start: int, stop: int, separator: Array[uint8], field_count: int) -> int:
    """Return the offset of the separator after `field_count` fields of `data[start:stop]`, or else `stop`."""
    field_stop = start - len(separator)
    while field_count > 0 and field_stop < stop:
        field_stop = find_bytes(data, field_stop + len(separator), stop, separator)
        field_count -= 1
    return field_stop


@kernel
def _write_key_stops(
    data: Array[uint8],
    starts: Array[int32],
    stops: Array[int32],
    separator: Array[uint8],
    field_count: int,
    key_stops: Array[int32],
) -> None:
    for row in range(len(starts)):
        key_stops[row] = find_field_stop(data, starts[row], stops[row], separator, field_count)


def find_key_stops(
    data: ByteArray | bytes, starts: IntArray, stops: IntArray, separator: bytes, field_count: int
) -> IntArray:
    """Return the offset after the first `field_count` fields of each row `data[start:stop]`.

    A row with fewer separators is entirely key, and so is every row if `separator` is empty.
    """
    if not separator:
        return stops
    key_stops = np.empty(len(starts), np.int32)
    _write_key_stops(as_array(data), starts, stops, as_array(separator), field_count, key_stops)
    return key_stops


def split_pairs(
    lines: pa.Array, separator: bytes, field_count: int = 1, keeps_separator: bool = False
) -> tuple[pa.BinaryArray, pa.BinaryArray]:
    """Split each of `lines` into a key of `field_count` fields and a value, which may keep the leading separator.

    >>> [column.to_pylist() for column in split_pairs(pa.array(["a,b,c", "d"]), b",")]
    [[b'a', b'd'], [b'b,c', b'']]
    """
    offsets, data = unpack_binary(lines)
    starts = offsets[:-1]
    stops = offsets[1:]
    key_stops = find_key_stops(data, starts, stops, separator, field_count)
    value_starts = key_stops if keeps_separator else np.minimum(key_stops + len(separator), stops)
    return copy_ranges(data, starts, key_stops), copy_ranges(data, value_starts, stops)


def extract_first_fields(lines: pa.Array, separator: bytes) -> pa.Array:
    """Return the text before the first `separator` of each of `lines`. If none has one, return `lines` itself."""
    offsets, data = unpack_binary(lines)
    key_stops = find_key_stops(data, offsets[:-1], offsets[1:], separator, 1)
    if np.array_equal(key_stops, offsets[1:]):
        return lines
    return copy_ranges(data, offsets[:-1], key_stops).view(lines.type)
