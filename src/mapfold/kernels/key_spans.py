"""Select, encode and hash the fields of text keys, as Hadoop's key-field comparator and partitioner do."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import ByteArray, IntArray, pack_binary, unpack_binary, wrap_numbers
from mapfold.kernels.fields import find_field_stop
from mapfold.kernels.utf8 import is_utf8
from mapfold.native.intrinsics import as_array, count_leading_zeros
from mapfold.native.language import Array, int32, int64, kernel, uint8, uint32

type HashArray = npt.NDArray[np.uint32]


class FieldSpan(NamedTuple):
    """Fields and bytes, counted from 1. A `last_field` or `last_byte` of 0 is the end of the key or of the field."""

    first_field: int
    first_byte: int
    last_field: int
    last_byte: int


@kernel
def _write_span_ranges(
    offsets: Array[int32],
    data: Array[uint8],
    separator: Array[uint8],
    span: FieldSpan,
    starts: Array[int32],
    stops: Array[int32],
) -> None:
    for row in range(len(starts)):
        key_start = offsets[row]
        key_stop = offsets[row + 1]
        field_start = find_field_stop(data, key_start, key_stop, separator, span.first_field - 1) + len(separator)
        start = min(field_start + span.first_byte - 1, key_stop)
        stop = key_stop
        if span.last_field and span.last_byte:
            field_start = find_field_stop(data, key_start, key_stop, separator, span.last_field - 1) + len(separator)
            stop = min(field_start + span.last_byte, key_stop)
        elif span.last_field:
            stop = find_field_stop(data, key_start, key_stop, separator, span.last_field)
        starts[row] = start
        stops[row] = max(stop, start)


def find_span_ranges(
    offsets: IntArray, data: ByteArray, separator: bytes, span: FieldSpan
) -> tuple[IntArray, IntArray]:
    """Return the start and stop offsets of `span` in each key. In a shorter key, both are the key's end."""
    starts, stops = np.empty((2, len(offsets) - 1), np.int32)
    _write_span_ranges(offsets, data, as_array(separator), span, starts, stops)
    return starts, stops


@kernel
def _skip_digits(text: Array[uint8], offset: int, max_digit: int) -> int:
    while offset < len(text) and ord("0") <= text[offset] <= ord("0") + max_digit:
        offset += 1
    return offset


@kernel
def _parse_decimal(text: Array[uint8]) -> tuple[bool, int, Array[uint8]]:
    """Return whether the number that starts `text` is negative, its integer digit count, and its significant part."""
    has_minus = len(text) > 0 and text[0] == ord("-")
    start = _skip_digits(text, int(has_minus), 0)
    point_offset = _skip_digits(text, start, 9)
    stop = point_offset
    if point_offset < len(text) and text[point_offset] == ord("."):
        stop = _skip_digits(text, point_offset + 1, 9)
        while stop > point_offset and text[stop - 1] in (ord("0"), ord(".")):
            stop -= 1
    return has_minus and stop > start, point_offset - start, text[start:stop]


@kernel
def _write_decimals(
    data: Array[uint8],
    starts: Array[int32],
    stops: Array[int32],
    magnitudes: Array[int64],
    digit_offsets: Array[int32],
    digit_data: Array[uint8],
) -> None:
    end = 0
    digit_offsets[0] = 0
    for row in range(len(starts)):
        is_negative, integer_digit_count, digits = _parse_decimal(data[starts[row] : stops[row]])
        inversion_mask = -int(is_negative)
        magnitudes[row] = integer_digit_count ^ inversion_mask
        for digit in digits:
            digit_data[end] = digit ^ inversion_mask
            end += 1
        if is_negative:  # Replaces the minus sign, and sorts -1.5 after -1.55.
            digit_data[end] = 0xFF
            end += 1
        digit_offsets[row + 1] = end


def encode_decimals(data: ByteArray, starts: IntArray, stops: IntArray) -> list[pa.Array]:
    """Encode the decimal number that starts each `data[start:stop]` as two order-preserving columns. No number is 0.

    The first has the length of the integer part, and the second the significant digits. Both are inverted if the
    number is negative.
    """
    magnitudes = np.empty(len(starts), np.int64)
    digit_offsets = np.empty(len(starts) + 1, np.int32)
    digit_data = np.empty(len(data), np.uint8)
    _write_decimals(data, starts, stops, magnitudes, digit_offsets, digit_data)
    return [wrap_numbers(magnitudes), pack_binary(digit_offsets, digit_data)]


@kernel
def _hash_string(text: Array[uint8]) -> int:
    """Return Java's `String.hashCode`, which is defined on UTF-16 code units, of the valid UTF-8 `text`."""
    hash_code = 0
    offset = 0
    while offset < len(text):
        leading_one_count = count_leading_zeros(~(text[offset] << 56))
        code_point = text[offset] & (0x7F >> leading_one_count)
        for index in range(1, leading_one_count):
            code_point = code_point << 6 | text[offset + index] & 0x3F
        offset += max(leading_one_count, 1)
        if code_point > 0xFFFF:
            hash_code = 31 * hash_code + 0xD800 + (code_point - 0x10000 >> 10)
            code_point = 0xDC00 + (code_point & 0x3FF)
        hash_code = 31 * hash_code + code_point
    return hash_code


@kernel
def _write_string_hashes(offsets: Array[int32], data: Array[uint8], hashes: Array[uint32]) -> None:
    for row in range(len(hashes)):
        hashes[row] = _hash_string(data[offsets[row] : offsets[row + 1]])


def compute_string_hashes(keys: pa.BinaryArray) -> HashArray:
    """Return Java's `String.hashCode` of each of `keys`. As in Java, invalid UTF-8 decodes as U+FFFD."""
    if not is_utf8(keys):
        keys = pa.array([key.decode(errors="replace") for key in keys.to_pylist()], pa.string())
    hashes = np.empty(len(keys), np.uint32)
    _write_string_hashes(*unpack_binary(keys), hashes)
    return hashes
