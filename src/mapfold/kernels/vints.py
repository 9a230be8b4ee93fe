"""Encode and decode Hadoop's integers, and the length prefixes of Text and BytesWritable.

A variable-length integer (vint) from -112 to 127 is one byte. Any other is a byte that encodes its sign and length,
followed by the big-endian bytes of the number, or of its complement if it is negative.

The decoders accept any bytes, but the caller must pass ranges that are inside `data`.
"""

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import ByteArray, IntArray, check_column_size, pack_binary, unpack_binary
from mapfold.native.intrinsics import (
    VECTOR_BYTES,
    append_bytes,
    as_array,
    count_leading_zeros,
    load_word,
    shift_right_unsigned,
    store_word,
    swap_bytes,
)
from mapfold.native.language import Array, int32, int64, kernel, uint8

_MAX_VINT_BYTES = 9
_MIN_SINGLE_BYTE = -112  # The first byte of a longer positive number is this minus the number of bytes that follow.
_NEGATIVE_BASE = -120  # The same for a negative number.
_INT_BYTES = 4
_WORD_BYTES = 8


def read_vints(data: ByteArray, starts: IntArray) -> tuple[IntArray, IntArray]:
    """Return the vint at each of `starts`, and its end offset, which is past `len(data)` if the vint is truncated."""
    numbers = np.empty(len(starts), np.int64)
    stops = np.empty(len(starts), np.int64)
    _read_vints(data, starts, numbers, stops)
    return numbers, stops


def read_lengths(data: bytes) -> IntArray:
    """Decode `data` as consecutive vints. One that is truncated, or is not a 32-bit length, is returned as -1.

    >>> read_lengths(bytes.fromhex("05 8f8f 00 8e0100 8f")).tolist()
    [5, 143, 0, 256, -1]
    """
    lengths = np.empty(len(data), np.int64)
    return lengths[: _read_lengths(as_array(data), lengths)]


def gather_fixed_width(data: ByteArray, starts: IntArray, width: int) -> ByteArray:
    """Return the concatenation of the `width` bytes, at most 8, at each of `starts` in `data`."""
    target = np.empty(len(starts) * width + _WORD_BYTES, np.uint8)
    _gather_fixed_width(data, starts, width, target)
    return target[:-_WORD_BYTES]


def write_vints(numbers: IntArray) -> pa.BinaryArray:
    """Return the variable-length encoding of each of `numbers`.

    >>> write_vints(np.array([5, 128, -113])).to_pylist()
    [b'\\x05', b'\\x8f\\x80', b'\\x87p']
    """
    offsets = np.zeros(len(numbers) + 1, np.int32)
    target = np.empty(len(numbers) * _MAX_VINT_BYTES, np.uint8)
    _write_vints(numbers.astype(np.int64, copy=False), offsets, target)
    return pack_binary(offsets, target[: offsets[-1]])


def prepend_lengths(column: pa.Array, as_vint: bool) -> pa.BinaryArray:
    """Return each value of the binary `column` after its length, which is a vint if `as_vint`, or else 4 bytes."""
    source_offsets, source = unpack_binary(column)
    offsets = np.zeros(len(column) + 1, np.int32)
    target = np.empty(len(source) + len(column) * (_INT_BYTES + 1) + VECTOR_BYTES, np.uint8)
    target_bytes = _prepend_lengths(source_offsets, source, as_vint, offsets, target)
    check_column_size(target_bytes)
    return pack_binary(offsets, target[:target_bytes])


@kernel
def load_big_endian(data: Array[uint8], offset: int, width: int) -> int:
    """Return the unsigned integer of `width` bytes, from 1 to 8, at `offset`. Bytes past the end of `data` are 0."""
    return shift_right_unsigned(swap_bytes(load_word(data, min(offset, len(data)))), 64 - 8 * width)


@kernel
def store_big_endian(target: Array[uint8], offset: int, width: int, number: int) -> int:
    """Write the low `width` bytes of `number` at `offset`, and return their end. `target` needs 8 bytes there."""
    store_word(target, offset, swap_bytes(number << (64 - 8 * width)))
    return offset + width


@kernel
def _read_vint(data: Array[uint8], offset: int) -> tuple[int, int]:
    """Return the vint at `offset`, and its end offset."""
    first_byte = data[offset] if offset < len(data) else 0
    first_byte -= (first_byte & 0x80) << 1
    if first_byte >= _MIN_SINGLE_BYTE:
        return first_byte, offset + 1
    is_negative = first_byte < _NEGATIVE_BASE
    width = (_NEGATIVE_BASE if is_negative else _MIN_SINGLE_BYTE) - first_byte
    magnitude = load_big_endian(data, offset + 1, width)
    return (~magnitude if is_negative else magnitude), offset + 1 + width


@kernel
def _write_vint(target: Array[uint8], offset: int, number: int) -> int:
    """Write `number` as a vint at `offset`, and return its end offset. `target` needs 9 bytes there."""
    if _MIN_SINGLE_BYTE <= number <= 127:
        target[offset] = number & 0xFF
        return offset + 1
    magnitude = ~number if number < 0 else number
    width = _WORD_BYTES - (count_leading_zeros(magnitude) >> 3)
    target[offset] = ((_NEGATIVE_BASE if number < 0 else _MIN_SINGLE_BYTE) - width) & 0xFF
    return store_big_endian(target, offset + 1, width, magnitude)


@kernel
def _read_vints(data: Array[uint8], starts: Array[int64], numbers: Array[int64], stops: Array[int64]) -> None:
    for index, start in enumerate(starts):
        number, stop = _read_vint(data, start)
        numbers[index] = number
        stops[index] = stop


@kernel
def _read_lengths(data: Array[uint8], lengths: Array[int64]) -> int:
    length_count = 0
    offset = 0
    while offset < len(data):
        length, offset = _read_vint(data, offset)
        lengths[length_count] = length if 0 <= length < 1 << 32 and offset <= len(data) else -1
        length_count += 1
    return length_count


@kernel
def _gather_fixed_width(data: Array[uint8], starts: Array[int64], width: int, target: Array[uint8]) -> None:
    for index, start in enumerate(starts):
        store_word(target, index * width, load_word(data, start))


@kernel
def _write_vints(numbers: Array[int64], offsets: Array[int32], target: Array[uint8]) -> None:
    target_bytes = 0
    for index, number in enumerate(numbers):
        target_bytes = _write_vint(target, target_bytes, number)
        offsets[index + 1] = target_bytes


@kernel
def _prepend_lengths(
    source_offsets: Array[int32], source: Array[uint8], as_vint: bool, offsets: Array[int32], target: Array[uint8]
) -> int:
    target_bytes = 0
    for index in range(len(source_offsets) - 1):
        value = source[source_offsets[index] : source_offsets[index + 1]]
        if as_vint:
            target_bytes = _write_vint(target, target_bytes, len(value))
        else:
            target_bytes = store_big_endian(target, target_bytes, _INT_BYTES, len(value))
        target_bytes = append_bytes(target, target_bytes, value)
        offsets[index + 1] = target_bytes
    return target_bytes
