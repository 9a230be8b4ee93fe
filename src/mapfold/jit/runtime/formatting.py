"""Conversion of numbers to strings, and padding."""

from mapfold.jit.runtime.arena import Arena, allocate_array, reserve_bytes
from mapfold.jit.runtime.arithmetic import can_scale, scale_and_round
from mapfold.jit.runtime.interpreter_calls import copy_string, get_method
from mapfold.jit.runtime.text import Text, commit_text, get_text_length
from mapfold.kernels.number_format import MAX_NUMBER_BYTES, write_float, write_integer
from mapfold.kernels.object_api import PyFloat_FromDouble, create_str
from mapfold.native.intrinsics import as_array, call_object, copy_array, fill_array, float_to_bits
from mapfold.native.language import kernel, linked_kernel, uint8


@linked_kernel
def format_integer(arena: Arena, value: int) -> Text:
    """Return `str(value)`."""
    return commit_text(arena, write_integer(reserve_bytes(arena, MAX_NUMBER_BYTES), 0, value), True)


@linked_kernel
def format_float(arena: Arena, value: float) -> Text:
    """Return `repr(value)`."""
    return commit_text(arena, write_float(reserve_bytes(arena, MAX_NUMBER_BYTES), 0, value, False), True)


@kernel
def format_bool(value: bool) -> Text:
    """Return `str(value)`."""
    return Text(as_array(b"True" if value else b"False"), True)


@linked_kernel
def format_fixed(arena: Arena, value: float, digit_count: int) -> Text:
    """Return `format(value, f".{digit_count}f")`."""
    output = reserve_bytes(arena, 2 * MAX_NUMBER_BYTES)
    if not can_scale(value, digit_count):
        output[0] = ord(".")
        stop = write_integer(output, 1, digit_count)
        output[stop] = ord("f")
        method = get_method(PyFloat_FromDouble(value), as_array(b"__format__"))
        return copy_string(arena, call_object(method, create_str(output[: stop + 1])))
    scaled_value = int(abs(scale_and_round(value, digit_count)))
    fraction = output[MAX_NUMBER_BYTES : MAX_NUMBER_BYTES + digit_count + 1]
    fraction[0] = ord(".")
    for index in range(digit_count, 0, -1):
        fraction[index] = ord("0") + scaled_value % 10
        scaled_value //= 10
    output[0] = ord("-")
    stop = write_integer(output[:MAX_NUMBER_BYTES], int(float_to_bits(value) < 0), scaled_value)
    copy_array(output, stop, fraction)
    return commit_text(arena, stop + len(fraction) if digit_count > 0 else stop, True)


@linked_kernel
def pad_text(arena: Arena, text: Text, width: int, fill_byte: int, alignment: int) -> Text:
    """Pad `text` to `width` characters with the ASCII `fill_byte`. `alignment` is one of `<>^=`, as in `format`."""
    length = get_text_length(text)
    if width <= length:
        return text
    fill_count = min(width - length, len(arena.data))  # A larger count fails to allocate, too.
    output = allocate_array(arena, uint8, len(text.data) + fill_count)
    fill_array(output, fill_byte)
    start = 0 if alignment == ord("<") else fill_count >> 1 if alignment == ord("^") else fill_count
    copy_array(output, start, text.data)
    if alignment == ord("=") and length > 0 and text.data[0] in (ord("+"), ord("-")):
        output[0] = text.data[0]
        output[start] = fill_byte
    return Text(output, text.is_ascii)
