"""`int(str)` and `float(str)`. Plain decimals are parsed natively, and every other spelling by CPython."""

from mapfold.jit.runtime.arithmetic import MAX_EXACT_INTEGER, POWERS_OF_TEN
from mapfold.jit.runtime.interpreter_calls import unbox_integer
from mapfold.jit.runtime.text import Text
from mapfold.kernels.object_api import PyFloat_AsDouble, create_str
from mapfold.native.intrinsics import WORD_BYTES, call_object, load_word
from mapfold.native.language import Array, kernel, linked_kernel, uint8

INVALID = -1
MAX_DIGIT_COUNT = 18  # Any number with this many digits fits in 64 bits.
EACH_BYTE = 0x0101_0101_0101_0101


@kernel
def parse_word(digits: Array[uint8]) -> int:
    """Return the value of 1 to 8 `digits`, which are converted in parallel, or `INVALID` if one is not a digit."""
    word = (load_word(digits, 0) ^ ord("0") * EACH_BYTE) << 8 * (WORD_BYTES - len(digits))
    if (word | word + 6 * EACH_BYTE) & 0xF0 * EACH_BYTE:  # A byte exceeds 9.
        return INVALID
    word = (word * 10 + (word >> 8)) & 0x00FF_00FF_00FF_00FF
    word = (word * 100 + (word >> 16)) & 0x0000_FFFF_0000_FFFF
    return (word * 10_000 + (word >> 32)) & 0xFFFF_FFFF


@kernel
def parse_digits(digits: Array[uint8]) -> int:
    """Return the value of `digits`, or `INVALID` unless they are 1 to `MAX_DIGIT_COUNT` ASCII digits."""
    if not 0 < len(digits) <= MAX_DIGIT_COUNT:
        return INVALID
    value = 0
    start = 0
    for stop in range((len(digits) - 1) % WORD_BYTES + 1, len(digits) + 1, WORD_BYTES):
        word_value = parse_word(digits[start:stop])
        if word_value == INVALID:
            return INVALID
        value = value * 100_000_000 + word_value
        start = stop
    return value


@kernel
def split_sign(data: Array[uint8]) -> tuple[bool, Array[uint8]]:
    """Return whether `data` has a minus sign after any leading spaces, and the bytes that follow those."""
    start = 0
    while start < len(data) and data[start] == ord(" "):
        start += 1
    is_negative = start < len(data) and data[start] == ord("-")
    return is_negative, data[start + int(is_negative) :]


@linked_kernel
def parse_integer(text: Text) -> int:
    """Return `int(text)`."""
    is_negative, digits = split_sign(text.data)
    value = parse_digits(digits)
    if value == INVALID:
        return unbox_integer(call_object(int, create_str(text.data)))
    return -value if is_negative else value


@linked_kernel
def parse_float(text: Text) -> float:
    """Return `float(text)`."""
    is_negative, characters = split_sign(text.data)
    significand = 0
    digit_count = 0
    point_index = INVALID
    for character in characters:
        if ord("0") <= character <= ord("9"):
            significand = significand * 10 + character - ord("0")
            digit_count += 1
        elif character == ord(".") and point_index == INVALID:
            point_index = digit_count
        else:
            digit_count = 0
            break
    if not 0 < digit_count <= MAX_DIGIT_COUNT or significand > MAX_EXACT_INTEGER:
        return PyFloat_AsDouble(call_object(float, create_str(text.data)))
    # Both operands are exact, so the division rounds correctly (Clinger, 1990).
    value = significand / POWERS_OF_TEN[0 if point_index == INVALID else digit_count - point_index]
    return -value if is_negative else value
