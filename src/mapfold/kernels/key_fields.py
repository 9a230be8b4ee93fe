"""Encode columns of numbers and strings as keys, in the format that `mapfold.records.key_encoding` describes."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import allocate_column_data, pack_binary, unpack_binary
from mapfold.native.intrinsics import (
    VECTOR_BYTES,
    WORD_BYTES,
    append_bytes,
    as_array,
    copy_array,
    float_to_bits,
    match_byte,
    store_word,
    swap_bytes,
)
from mapfold.native.language import Array, float64, int32, int64, kernel, uint8

# A part of each encoded key: a constant, a column of byte strings, or a column of integers.
type Segment = bytes | pa.BinaryArray | npt.NDArray[np.int64]

_SIGN_BIT = -(2**63)
_MAGNITUDE_BITS = 2**63 - 1
_NAN_BITS = 0x7FF8 << 48
_SHORT_STRING_BYTES = 16


def concat_segments(segments: Sequence[Segment], row_count: int) -> pa.BinaryArray:
    """Concatenate `segments` in each of `row_count` rows. An integer is 8 big-endian bytes with the sign bit flipped.

    The segments are written one after another, each with exact stores. For fields as short as those of keys, that is
    over twice as fast as appending vectors row by row.

    >>> concat_segments([b"\\3", np.array([-1, 2]), pa.array([b"", b"A"])], 2)[1].as_py().hex()
    '03800000000000000241'
    """
    if len(segments) == 1 and isinstance(segments[0], pa.Array):
        return segments[0]
    fixed_bytes = sum(map(_get_fixed_width, segments))
    # Each row's offset is the sum of its offsets in the segments.
    offsets = np.arange(row_count + 1) * fixed_bytes
    for segment in segments:
        if isinstance(segment, pa.Array):
            offsets += unpack_binary(segment)[0]
    data = allocate_column_data(int(offsets[-1]))
    keys = pack_binary(offsets.astype(np.int32), data)
    cursors = offsets[:-1]
    fixed_offset = 0  # The total width of the previous fixed-width segments, which do not advance `cursors`.
    for segment in segments:
        if isinstance(segment, bytes):
            _write_constant(as_array(segment), cursors, data[fixed_offset:])
        elif isinstance(segment, np.ndarray):
            _write_integers(segment, cursors, data[fixed_offset:])
        else:
            _write_strings(*unpack_binary(segment), cursors, data[fixed_offset:])
        fixed_offset += _get_fixed_width(segment)
    return keys


def _get_fixed_width(segment: Segment) -> int:
    """Return the number of bytes that `segment` has in each row, or 0 for a column of strings."""
    if isinstance(segment, bytes):
        return len(segment)
    return WORD_BYTES if isinstance(segment, np.ndarray) else 0


def to_ordered_bits(floats: npt.NDArray[np.float64]) -> npt.NDArray[np.int64]:
    """Return integers that sort as `floats` do, with -0.0 before 0.0 and NaN last. The shape is preserved."""
    bits = np.empty(floats.size, np.int64)
    _write_ordered_bits(floats.ravel(), bits)
    return bits.reshape(floats.shape)


def from_ordered_bits(bits: npt.NDArray[np.int64]) -> npt.NDArray[np.float64]:
    """Return the floats for which `to_ordered_bits` returns `bits`."""
    float_bits = bits.copy()
    _restore_float_bits(float_bits)
    return float_bits.view(np.float64)


def escape_leading_zeros(strings: pa.BinaryArray) -> pa.BinaryArray:
    """Prefix with 00 each of `strings` that is empty or starts with 00. If there is none, return `strings` itself."""
    offsets, data = unpack_binary(strings)
    escape_count = _count_leading_escapes(offsets, data)
    if not escape_count:
        return strings
    escaped_offsets = np.zeros(len(offsets), np.int32)
    escaped_data = np.empty(len(data) + escape_count + VECTOR_BYTES, np.uint8)
    _write_leading_escapes(offsets, data, escaped_offsets, escaped_data)
    return pack_binary(escaped_offsets, escaped_data)


@kernel
def _write_constant(constant: Array[uint8], cursors: Array[int64], data: Array[uint8]) -> None:
    """Write `constant` to `data` at each of `cursors`."""
    for index, byte in enumerate(constant):
        for cursor in cursors:
            data[cursor + index] = byte


@kernel
def _write_integers(numbers: Array[int64], cursors: Array[int64], data: Array[uint8]) -> None:
    """Write the order-preserving bytes of each of `numbers` to `data` at its element of `cursors`."""
    for row, number in enumerate(numbers):
        store_word(data, cursors[row], swap_bytes(number ^ _SIGN_BIT))


@kernel
def _write_strings(offsets: Array[int32], strings: Array[uint8], cursors: Array[int64], data: Array[uint8]) -> None:
    """Copy each string in `offsets` and `strings` to `data` at its element of `cursors`, and advance that cursor."""
    for row, cursor in enumerate(cursors):
        string = strings[offsets[row] : offsets[row + 1]]
        copy_array(data, cursor, string)
        cursors[row] = cursor + len(string)


@kernel
def _flip_negative_bits(bits: int) -> int:
    """Convert the `bits` of a float to their ordered form, or back: the function is its own inverse."""
    return bits ^ (bits >> 63 & _MAGNITUDE_BITS)


@kernel
def _write_ordered_bits(floats: Array[float64], bits: Array[int64]) -> None:
    """Write the ordered form of each of `floats` to `bits`. All NaNs have one form."""
    for row, number in enumerate(floats):
        bits[row] = _flip_negative_bits(float_to_bits(number)) if number == number else _NAN_BITS


@kernel
def _restore_float_bits(bits: Array[int64]) -> None:
    """Convert `bits` from their ordered form, in place."""
    for row, word in enumerate(bits):
        bits[row] = _flip_negative_bits(word)


@kernel
def _needs_leading_escape(string: Array[uint8]) -> bool:
    """Return whether `string` is empty or starts with 00."""
    return len(string) == 0 or string[0] == 0


@kernel
def _count_leading_escapes(offsets: Array[int32], data: Array[uint8]) -> int:
    """Return how many of the strings in `offsets` and `data` need a leading 00."""
    # For short strings, two vectorized scans that find neither a 00 nor an empty string are faster than the last loop.
    if len(data) < _SHORT_STRING_BYTES * len(offsets):
        zero_mask = 0
        for offset in range(0, len(data), VECTOR_BYTES):
            zero_mask |= match_byte(data, offset, 0)
        for row in range(len(offsets) - 1):
            zero_mask |= int(offsets[row] == offsets[row + 1])
        if zero_mask == 0:
            return 0
    escape_count = 0
    for row in range(len(offsets) - 1):
        escape_count += int(_needs_leading_escape(data[offsets[row] : offsets[row + 1]]))
    return escape_count


@kernel
def _write_leading_escapes(
    offsets: Array[int32], data: Array[uint8], escaped_offsets: Array[int32], escaped_data: Array[uint8]
) -> None:
    """Copy the strings in `offsets` and `data` to `escaped_offsets` and `escaped_data`, with a leading 00 if needed."""
    end = 0
    for row in range(len(offsets) - 1):
        string = data[offsets[row] : offsets[row + 1]]
        escaped_data[end] = 0
        end = append_bytes(escaped_data, end + int(_needs_leading_escape(string)), string)
        escaped_offsets[row + 1] = end
