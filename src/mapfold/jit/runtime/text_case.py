"""Case conversion, translation and the character tests of `str`. CPython handles non-ASCII text."""

from mapfold.jit.runtime.arena import Arena, reserve_bytes
from mapfold.jit.runtime.interpreter_calls import copy_string, get_method
from mapfold.jit.runtime.text import Text, commit_text
from mapfold.kernels.object_api import create_str
from mapfold.native.intrinsics import WORD_BYTES, as_array, call_object, load_word, store_word
from mapfold.native.language import Array, kernel, linked_kernel, uint8

EACH_BYTE = 0x0101_0101_0101_0101
HIGH_BITS = 0x8080_8080_8080_8080
LETTER_COUNT = 26
DELETED = 0xFF  # UTF-8 never contains this byte.

# How a byte affects a test such as `islower`. A byte with none of these flags is neutral.
SATISFIES = 1
VIOLATES = 2
NON_ASCII = 4


@linked_kernel
def convert_case(arena: Arena, text: Text, first_letter: int, method_name: Array[uint8]) -> Text:
    """Call the method `method_name` of `text`, which toggles the case of the ASCII letters from `first_letter` on."""
    output = reserve_bytes(arena, len(text.data) + WORD_BYTES)
    combined_bits = 0
    for offset in range(0, len(text.data), WORD_BYTES):
        word = load_word(text.data, offset)
        combined_bits |= word
        # Each sum has a byte's high bit set if that byte is at least the bound.
        from_first_letter = word + (0x80 - first_letter) * EACH_BYTE
        after_last_letter = word + (0x80 - first_letter - LETTER_COUNT) * EACH_BYTE
        store_word(output, offset, word ^ ((from_first_letter ^ after_last_letter) >> 2) & 0x20 * EACH_BYTE)
    if combined_bits & HIGH_BITS:
        return copy_string(arena, call_object(get_method(create_str(text.data), method_name)))
    return commit_text(arena, len(text.data), True)


@kernel
def convert_to_lower_case(arena: Arena, text: Text) -> Text:
    """Return `text.lower()`."""
    return convert_case(arena, text, ord("A"), as_array(b"lower"))


@kernel
def convert_to_upper_case(arena: Arena, text: Text) -> Text:
    """Return `text.upper()`."""
    return convert_case(arena, text, ord("a"), as_array(b"upper"))


@linked_kernel
def check_characters(text: Text, byte_flags: Array[uint8], method_name: Array[uint8]) -> bool:
    """Call the method `method_name` of `text`, such as `isdigit`. `byte_flags` gives the effect of each byte."""
    flags = 0
    for byte in text.data:
        flags |= byte_flags[byte]
    if flags & NON_ASCII:
        return call_object(get_method(create_str(text.data), method_name)) is True
    return flags == SATISFIES


@linked_kernel
def translate_bytes(arena: Arena, text: Text, byte_map: Array[uint8]) -> Text:
    """Replace each byte of `text` by its entry in `byte_map`, or omit the byte if that entry is `DELETED`."""
    output = reserve_bytes(arena, len(text.data))
    size_bytes = 0
    for byte in text.data:
        replacement = byte_map[byte]
        output[size_bytes] = replacement
        size_bytes += int(replacement != DELETED)
    return commit_text(arena, size_bytes, text.is_ascii)
