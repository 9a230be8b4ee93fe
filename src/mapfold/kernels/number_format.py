"""Format integers and floats as decimal text.

A float gets the fewest digits that parse back to the same value. They come from Schubfach, the algorithm of Raffaello
Giulietti's "The Schubfach way to render doubles".
"""

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import ByteArray, IntArray, view_numbers
from mapfold.native.intrinsics import (
    as_array,
    copy_array,
    count_leading_zeros,
    divide_unsigned,
    float_to_bits,
    is_below_unsigned,
    multiply_high,
    shift_right_unsigned,
)
from mapfold.native.language import Array, float64, int32, int64, kernel, linked_kernel, uint8

MAX_NUMBER_BYTES = 32

_FRACTION_BITS = 52
_FRACTION_MASK = (1 << _FRACTION_BITS) - 1
_MAGNITUDE_MASK = (1 << 63) - 1
_INFINITY_BITS = 0x7FF << _FRACTION_BITS
_EXPONENT_BIAS = 1075  # For an integer significand.
_MIN_POWER = -292
_MAX_POWER = 324
_MIN_INTEGER = -(1 << 63)


def _normalize_power_of_ten(exponent: int) -> tuple[int, int]:
    """Return the high and low words of the leading 128 bits of `10**exponent`, rounded up."""
    power: int = 10 ** abs(exponent)
    if exponent < 0:
        return divmod(-(-(1 << (127 + power.bit_length())) // power), 1 << 64)
    return divmod(-((-power << 128) >> power.bit_length()), 1 << 64)


_NORMALIZED_POWERS = np.array(list(map(_normalize_power_of_ten, range(_MIN_POWER, _MAX_POWER + 1))), np.uint64).ravel()
_POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.int64)
_DIGIT_PAIRS = b"".join(b"%02d" % number for number in range(100))


@kernel
def _write_text(target: Array[uint8], offset: int, text: Array[uint8]) -> int:
    copy_array(target, offset, text)
    return offset + len(text)


@kernel
def count_digits(value: int) -> int:
    """Return the number of decimal digits of `value`, which is not negative."""
    estimated_count = (64 - count_leading_zeros(value | 1)) * 1233 >> 12  # 1233 / 4096 approximates log10(2).
    return estimated_count + int((value | 1) >= _POWERS_OF_TEN[estimated_count])


@linked_kernel
def write_digits(target: Array[uint8], offset: int, value: int, digit_count: int) -> int:
    """Write `value`, which is not negative, padded with zeros to `digit_count` digits. Return the end offset."""
    cursor = offset + digit_count
    while cursor - offset >= 2:
        quotient = divide_unsigned(value, 100)
        pair_offset = 2 * (value - 100 * quotient)
        value = quotient
        cursor -= 2
        target[cursor] = _DIGIT_PAIRS[pair_offset]
        target[cursor + 1] = _DIGIT_PAIRS[pair_offset + 1]
    if cursor > offset:
        target[offset] = ord("0") + value
    return offset + digit_count


@kernel
def write_integer(target: Array[uint8], offset: int, value: int) -> int:
    """Write `str(value)` to `target` at `offset`, and return the end offset."""
    if value == _MIN_INTEGER:  # Its magnitude does not fit 64 bits.
        return _write_text(target, offset, as_array(b"-9223372036854775808"))
    target[offset] = ord("-")
    return write_digits(target, offset + int(value < 0), abs(value), count_digits(abs(value)))


@kernel
def _scale_by_power_of_ten(value: int, exponent: int) -> int:
    """Return the top word of `value` times the normalized `10**exponent`, with bit 0 set if that is inexact."""
    high_word = int(_NORMALIZED_POWERS[2 * (exponent - _MIN_POWER)])
    low_word = int(_NORMALIZED_POWERS[2 * (exponent - _MIN_POWER) + 1])
    partial_product = multiply_high(low_word, value)
    middle_word = high_word * value + partial_product
    top_word = multiply_high(high_word, value) + int(is_below_unsigned(middle_word, partial_product))
    return top_word | int(shift_right_unsigned(middle_word, 1) != 0)


@kernel
def _round_to_decimal(bits: int) -> tuple[int, int]:
    """Return the shortest (digits, exponent) for the positive float `bits`. The digits may end in zeros."""
    biased_exponent = bits >> _FRACTION_BITS
    fraction = bits & _FRACTION_MASK
    significand = fraction + (int(biased_exponent > 0) << _FRACTION_BITS)
    binary_exponent = max(biased_exponent, 1) - _EXPONENT_BIAS
    has_closer_predecessor = int(fraction == 0 and biased_exponent > 1)
    # The constants are log10(2), log10(4/3) and log2(10) in fixed point.
    exponent = (binary_exponent * 1262611 - has_closer_predecessor * 524031) >> 22
    shift = binary_exponent + (-exponent * 1741647 >> 19) + 1

    # The value and the interval that rounds to it, in quarters of 10**exponent. Ties round to an even significand.
    is_odd = significand & 1
    scaled_value = _scale_by_power_of_ten(4 * significand << shift, -exponent)
    lower_bound = _scale_by_power_of_ten((4 * significand - 2 + has_closer_predecessor) << shift, -exponent) + is_odd
    upper_bound = _scale_by_power_of_ten((4 * significand + 2) << shift, -exponent) - is_odd

    digits = scaled_value >> 2
    truncated_digits = digits // 10
    contains_floor = lower_bound <= 40 * truncated_digits
    contains_ceiling = 40 * truncated_digits + 40 <= upper_bound
    if digits >= 10 and contains_floor != contains_ceiling:
        return truncated_digits + int(contains_ceiling), exponent + 1
    contains_floor = lower_bound <= 4 * digits
    contains_ceiling = 4 * digits + 4 <= upper_bound
    if contains_floor != contains_ceiling:
        return digits + int(contains_ceiling), exponent
    return digits + int(scaled_value + (digits & 1) > 4 * digits + 2), exponent


@kernel
def find_shortest_decimal(value: float) -> tuple[int, int]:
    """Return the fewest digits, and the exponent, for which `digits * 10**exponent` parses as finite `abs(value)`."""
    if value == 0.0:
        return 0, 0
    digits, exponent = _round_to_decimal(float_to_bits(value) & _MAGNITUDE_MASK)
    while digits % 10_000 == 0:
        digits //= 10_000
        exponent += 4
    while digits % 10 == 0:
        digits //= 10
        exponent += 1
    return digits, exponent


@kernel
def _write_fixed_point(target: Array[uint8], offset: int, digits: int, exponent: int) -> int:
    """Write `digits * 10**exponent` with at least one digit on each side of the point. Return the end offset."""
    if exponent >= 0:
        digits *= int(_POWERS_OF_TEN[exponent + 1])
    fraction_digit_count = max(-exponent, 1)
    integer_digit_count = max(count_digits(digits) - fraction_digit_count, 1)
    end = write_digits(target, offset + 1, digits, integer_digit_count + fraction_digit_count)
    for index in range(offset, offset + integer_digit_count):
        target[index] = target[index + 1]
    target[offset + integer_digit_count] = ord(".")
    return end


@linked_kernel
def write_float(target: Array[uint8], offset: int, value: float, is_java: bool) -> int:
    """Write `repr(value)`, or with `is_java` its `Double.toString`, at `offset`. Return the end offset."""
    bits = float_to_bits(value)
    if bits & _MAGNITUDE_MASK > _INFINITY_BITS:
        return _write_text(target, offset, as_array(b"NaN" if is_java else b"nan"))
    target[offset] = ord("-")
    offset += int(bits < 0)
    if bits & _MAGNITUDE_MASK == _INFINITY_BITS:
        return _write_text(target, offset, as_array(b"Infinity" if is_java else b"inf"))

    digits, exponent = find_shortest_decimal(value)
    scientific_exponent = exponent + count_digits(digits) - 1
    if (-3 <= scientific_exponent < 7) if is_java else (-4 <= scientific_exponent < 16):
        return _write_fixed_point(target, offset, digits, exponent)
    offset = _write_fixed_point(target, offset, digits, exponent - scientific_exponent)
    if is_java:
        target[offset] = ord("E")
        return write_integer(target, offset + 1, scientific_exponent)
    if digits < 10:
        offset -= len(b".0")
    offset = _write_text(target, offset, as_array(b"e-" if scientific_exponent < 0 else b"e+"))
    return write_digits(target, offset, abs(scientific_exponent), max(count_digits(abs(scientific_exponent)), 2))


@kernel
def _write_integers(values: Array[int64], offsets: Array[int32], data: Array[uint8]) -> None:
    end = 0
    for row, value in enumerate(values):
        end = write_integer(data, end, value)
        offsets[row + 1] = end


@kernel
def _write_floats(values: Array[float64], is_java: bool, offsets: Array[int32], data: Array[uint8]) -> None:
    end = 0
    for row, value in enumerate(values):
        end = write_float(data, end, value, is_java)
        offsets[row + 1] = end


def format_integers(column: pa.Int64Array) -> pa.BinaryArray:
    """Return `str` of each integer of `column`, and keep its nulls.

    >>> format_integers(pa.array([-12, None, 0])).to_pylist()
    [b'-12', None, b'0']
    """
    offsets, data = _allocate_text(len(column))
    _write_integers(view_numbers(column), offsets, data)
    return _pack_text(offsets, data, column)


def format_floats(column: pa.DoubleArray, is_java: bool) -> pa.BinaryArray:
    """Return each float of `column` as Python's `repr`, or with `is_java` in Java's format, and keep its nulls.

    >>> format_floats(pa.array([0.1, 1e7]), False).to_pylist(), format_floats(pa.array([0.1, 1e7]), True).to_pylist()
    ([b'0.1', b'10000000.0'], [b'0.1', b'1.0E7'])
    """
    offsets, data = _allocate_text(len(column))
    _write_floats(view_numbers(column), is_java, offsets, data)
    return _pack_text(offsets, data, column)


def _allocate_text(row_count: int) -> tuple[IntArray, ByteArray]:
    return np.zeros(row_count + 1, np.int32), np.empty(row_count * MAX_NUMBER_BYTES, np.uint8)


def _pack_text(offsets: IntArray, data: ByteArray, numbers: pa.Array) -> pa.BinaryArray:
    """Return the strings in `offsets` and `data`, with the nulls of `numbers`, and release the unused capacity."""
    data.resize(offsets[-1], refcheck=False)
    validity = numbers.is_valid().buffers()[1] if numbers.null_count else None
    return pa.Array.from_buffers(pa.binary(), len(numbers), [validity, pa.py_buffer(offsets), pa.py_buffer(data)])
