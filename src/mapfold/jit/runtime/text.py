"""The representation of `str`, and its length, indexing and concatenation."""

from collections.abc import Iterator
from typing import NamedTuple

from mapfold.jit.runtime.arena import Arena, allocate_array, reserve_bytes
from mapfold.jit.runtime.lists import clamp_bound, view_slice
from mapfold.native.intrinsics import VECTOR_BYTES, append_bytes, count_set_bits, count_trailing_zeros, match_range
from mapfold.native.language import Array, GuardError, kernel, linked_kernel, uint8

MAX_ASCII = 0x7F
# Indexing non-ASCII text scans it. Beyond these indices, a loop over the indices is faster in the interpreter.
MIN_SCANNED_INDEX = -256
MAX_SCANNED_INDEX = 4096


class Text(NamedTuple):
    """A string, as a view of valid UTF-8, so without lone surrogates."""

    data: Array[uint8]
    is_ascii: bool  # False means unknown: a slice of non-ASCII text is not scanned again.


@kernel
def is_ascii_data(data: Array[uint8]) -> bool:
    """Return whether each byte of `data` is ASCII."""
    non_ascii_mask = 0
    for block_start in range(0, len(data), VECTOR_BYTES):
        non_ascii_mask |= match_range(data, block_start, 0x80, 0xFF)
    return non_ascii_mask == 0


@kernel
def create_text(data: Array[uint8]) -> Text:
    """Return the string that the valid UTF-8 `data` encodes."""
    return Text(data, is_ascii_data(data))


@kernel
def view_text(text: Text, start: int, stop: int) -> Text:
    """Return the part of `text` between the byte offsets `start` and `stop`."""
    return Text(text.data[start:stop], text.is_ascii)


@kernel
def commit_text(arena: Arena, size_bytes: int, is_ascii: bool) -> Text:
    """Allocate the `size_bytes` that were written to the result of `reserve_bytes`, and return them as a string."""
    return Text(allocate_array(arena, uint8, size_bytes), is_ascii)


@kernel
def get_character_size(lead_byte: int) -> int:
    """Return the size in bytes of the UTF-8 sequence that starts with `lead_byte`."""
    return 1 + int(lead_byte >= 0xC0) + int(lead_byte >= 0xE0) + int(lead_byte >= 0xF0)


@kernel
def find_previous_character(data: Array[uint8], offset: int) -> int:
    """Return the offset of the character of `data` that ends at `offset`."""
    offset -= 1
    while data[offset] & 0xC0 == 0x80:
        offset -= 1
    return offset


@kernel
def decode_character(data: Array[uint8], offset: int) -> int:
    """Return the code point at `offset` of `data`."""
    lead_byte = data[offset]
    if lead_byte <= MAX_ASCII:
        return lead_byte
    size_bytes = get_character_size(lead_byte)
    code_point = lead_byte & (0x7F >> size_bytes)
    for byte in data[offset + 1 : offset + size_bytes]:
        code_point = code_point << 6 | byte & 0x3F
    return code_point


@kernel
def encode_character(output: Array[uint8], offset: int, code_point: int) -> int:
    """Write `code_point` as UTF-8 at `offset` of `output`, and return the end offset."""
    if 0 <= code_point <= MAX_ASCII:
        output[offset] = code_point
        return offset + 1
    if code_point < 0 or code_point > 0x10FFFF or 0xD800 <= code_point <= 0xDFFF:
        raise GuardError
    size_bytes = 2 + int(code_point >= 0x800) + int(code_point >= 0x10000)
    for index in range(size_bytes - 1, 0, -1):
        output[offset + index] = 0x80 | code_point & 0x3F
        code_point >>= 6
    output[offset] = (0xF00 >> size_bytes) & 0xFF | code_point
    return offset + size_bytes


@kernel
def create_character(arena: Arena, code_point: int) -> Text:
    """Return `chr(code_point)`."""
    return commit_text(arena, encode_character(reserve_bytes(arena, 4), 0, code_point), code_point <= MAX_ASCII)


@kernel
def get_code_point(text: Text) -> int:
    """Return `ord(text)`."""
    if len(text.data) == 0 or len(text.data) != get_character_size(text.data[0]):
        raise GuardError
    return decode_character(text.data, 0)


@linked_kernel
def count_characters(data: Array[uint8]) -> int:
    """Return the number of code points in `data`."""
    character_count = len(data)
    for block_start in range(0, len(data), VECTOR_BYTES):
        character_count -= count_set_bits(match_range(data, block_start, 0x80, 0xBF))
    return character_count


@kernel
def get_text_length(text: Text) -> int:
    """Return `len(text)`."""
    return len(text.data) if text.is_ascii else count_characters(text.data)


@kernel
def skip_characters(data: Array[uint8], character_count: int) -> int:
    """Return the offset after the first `character_count` code points of `data`, or else the end of `data`."""
    for block_start in range(0, len(data), VECTOR_BYTES):
        start_mask = match_range(data, block_start, 0x00, 0xFF) & ~match_range(data, block_start, 0x80, 0xBF)
        if character_count < count_set_bits(start_mask):
            for _ in range(character_count):
                start_mask &= start_mask - 1
            return block_start + count_trailing_zeros(start_mask)
        character_count -= count_set_bits(start_mask)
    return len(data)


@linked_kernel
def locate_bound(data: Array[uint8], bound: int) -> int:
    """Return the offset in `data` of the slice bound `bound`, which counts code points."""
    if bound >= len(data) or bound <= -len(data):
        return clamp_bound(bound, len(data))
    if not MIN_SCANNED_INDEX <= bound <= MAX_SCANNED_INDEX:
        raise GuardError
    if bound >= 0:
        return skip_characters(data, bound)
    offset = len(data)
    while bound < 0 < offset:
        offset = find_previous_character(data, offset)
        bound += 1
    return offset


@kernel
def slice_text(text: Text, start: int, stop: int) -> Text:
    """Return `text[start:stop]`."""
    if text.is_ascii:
        return Text(view_slice(text.data, start, stop), True)
    start_offset = locate_bound(text.data, start)
    return view_text(text, start_offset, max(start_offset, locate_bound(text.data, stop)))


@kernel
def get_character(text: Text, index: int) -> Text:
    """Return `text[index]`."""
    character = slice_text(text, index, len(text.data) if index == -1 else index + 1)
    if len(character.data) == 0:
        raise GuardError
    return character


@kernel
def iterate_characters(text: Text) -> Iterator[Text]:
    """Yield each character of `text`."""
    stop = 0
    while stop < len(text.data):
        start = stop
        stop += 1 if text.is_ascii else get_character_size(text.data[start])
        yield Text(text.data[start:stop], stop - start == 1)


@linked_kernel
def reverse_text(arena: Arena, text: Text) -> Text:
    """Return `text[::-1]`."""
    output = allocate_array(arena, uint8, len(text.data))
    offset = len(output)
    for character in iterate_characters(text):
        offset -= len(character.data)
        for index, byte in enumerate(character.data):
            output[offset + index] = byte
    return Text(output, text.is_ascii)


@linked_kernel
def join_texts(arena: Arena, separator: Text, texts: Array[Text]) -> Text:
    """Return `separator.join(texts)`."""
    output = reserve_bytes(arena, 0)
    size_bytes = 0
    is_ascii = separator.is_ascii
    for index, text in enumerate(texts):
        if size_bytes + len(separator.data) + len(text.data) > len(output):
            raise GuardError
        if index > 0:
            size_bytes = append_bytes(output, size_bytes, separator.data)
        size_bytes = append_bytes(output, size_bytes, text.data)
        is_ascii = is_ascii and text.is_ascii
    return commit_text(arena, size_bytes, is_ascii)
