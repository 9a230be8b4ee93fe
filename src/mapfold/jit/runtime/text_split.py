"""Splitting and stripping of strings."""

from collections.abc import Iterator

from mapfold.jit.runtime.arena import Arena, allocate_array, view_free_items
from mapfold.jit.runtime.character_runs import iterate_runs, match_non_ascii_characters
from mapfold.jit.runtime.lists import reverse_items
from mapfold.jit.runtime.text import (
    MAX_ASCII,
    Text,
    decode_character,
    find_previous_character,
    get_character_size,
    view_text,
)
from mapfold.jit.runtime.text_search import NOT_FOUND, find_last_sequence, find_sequence
from mapfold.native.intrinsics import VECTOR_BYTES, count_trailing_zeros, match_byte, match_range
from mapfold.native.language import Array, GuardError, kernel, linked_kernel, uint8

ASCII_WHITESPACE_BITS = sum(1 << code for code in range(MAX_ASCII + 1) if chr(code).isspace())
# The ends of a string to strip.
LEFT = 1
RIGHT = 2


@kernel
def is_whitespace(code_point: int) -> bool:
    """Return `chr(code_point).isspace()`."""
    if code_point <= ord(" "):
        return (ASCII_WHITESPACE_BITS >> code_point) & 1 == 1
    return 0x2000 <= code_point <= 0x200A or code_point in (0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)


@kernel
def is_word_character(code_point: int, context: None) -> bool:
    """Return whether `code_point` is not whitespace. `context` is unused."""
    return not is_whitespace(code_point)


@linked_kernel
def match_non_ascii_words(data: Array[uint8], block_start: int) -> int:
    """Return a bit for each non-ASCII byte of the block of `data` at `block_start` that is not part of whitespace."""
    return match_non_ascii_characters(data, block_start, is_word_character, None)


@kernel
def match_word_bytes(text: Text, block_start: int, context: None) -> int:
    """Return a bit for each byte of the block of `text` at `block_start` that is not part of whitespace."""
    data = text.data
    whitespace_mask = match_range(data, block_start, 0x09, 0x0D) | match_range(data, block_start, 0x1C, 0x20)
    word_mask = match_range(data, block_start, 0x00, MAX_ASCII) & ~whitespace_mask
    return word_mask if text.is_ascii else word_mask | match_non_ascii_words(data, block_start)


@kernel
def iterate_words(text: Text) -> Iterator[Text]:
    """Yield each item of `text.split()`."""
    for start, stop in iterate_runs(text, match_word_bytes, None):
        yield view_text(text, start, stop)


@kernel
def view_free_fields(arena: Arena, text: Text, max_split_count: int) -> Array[Text]:
    """Return free space of `arena` for the fields of `text`, of which there are at most `max_split_count` + 1.

    A negative `max_split_count` means no limit.
    """
    fields = view_free_items(arena, Text)
    if max_split_count < 0 or max_split_count > len(text.data):
        max_split_count = len(text.data)
    if max_split_count >= len(fields):
        raise GuardError
    return fields


@linked_kernel
def split_words(arena: Arena, text: Text, max_split_count: int) -> Array[Text]:
    """Return `text.split(None, max_split_count)`."""
    words = view_free_fields(arena, text, max_split_count)
    word_count = 0
    for start, stop in iterate_runs(text, match_word_bytes, None):
        if word_count == max_split_count:
            words[word_count] = view_text(text, start, len(text.data))
            return allocate_array(arena, Text, word_count + 1)
        words[word_count] = view_text(text, start, stop)
        word_count += 1
    return allocate_array(arena, Text, word_count)


@kernel
def split_at_byte(arena: Arena, text: Text, separator: int, max_split_count: int) -> Array[Text]:
    """Return `text.split(chr(separator), max_split_count)` for an ASCII `separator`."""
    fields = view_free_fields(arena, text, max_split_count)
    split_count = 0
    start = 0
    block_start = 0
    while block_start < len(text.data) and split_count != max_split_count:
        separator_mask = match_byte(text.data, block_start, separator)
        while separator_mask != 0 and split_count != max_split_count:
            stop = block_start + count_trailing_zeros(separator_mask)
            separator_mask &= separator_mask - 1
            fields[split_count] = view_text(text, start, stop)
            split_count += 1
            start = stop + 1
        block_start += VECTOR_BYTES
    fields[split_count] = view_text(text, start, len(text.data))
    return allocate_array(arena, Text, split_count + 1)


@linked_kernel
def split_at_separator(arena: Arena, text: Text, separator: Text, max_split_count: int) -> Array[Text]:
    """Return `text.split(separator, max_split_count)`."""
    if len(separator.data) == 0:
        raise GuardError
    if len(separator.data) == 1:
        return split_at_byte(arena, text, separator.data[0], max_split_count)
    fields = view_free_fields(arena, text, max_split_count)
    split_count = 0
    start = 0
    while split_count != max_split_count:
        stop = find_sequence(text.data, separator.data, start)
        if stop == NOT_FOUND:
            break
        fields[split_count] = view_text(text, start, stop)
        split_count += 1
        start = stop + len(separator.data)
    fields[split_count] = view_text(text, start, len(text.data))
    return allocate_array(arena, Text, split_count + 1)


@linked_kernel
def split_from_right(arena: Arena, text: Text, separator: Text, max_split_count: int) -> Array[Text]:
    """Return `text.rsplit(separator, max_split_count)`."""
    if len(separator.data) == 0:
        raise GuardError
    fields = view_free_fields(arena, text, max_split_count)
    split_count = 0
    stop = len(text.data)
    while split_count != max_split_count:
        offset = find_last_sequence(text.data[:stop], separator.data)
        if offset == NOT_FOUND:
            break
        fields[split_count] = view_text(text, offset + len(separator.data), stop)
        split_count += 1
        stop = offset
    fields[split_count] = view_text(text, 0, stop)
    reverse_items(fields[: split_count + 1])
    return allocate_array(arena, Text, split_count + 1)


@kernel
def strip_bytes(text: Text, is_stripped: Array[uint8], side_mask: int) -> Text:
    """Strip the bytes that the 256-entry table `is_stripped` flags from the sides of `text` in `side_mask`."""
    start = 0
    stop = len(text.data)
    while side_mask & LEFT != 0 and start < stop and is_stripped[text.data[start]] != 0:
        start += 1
    while side_mask & RIGHT != 0 and start < stop and is_stripped[text.data[stop - 1]] != 0:
        stop -= 1
    return view_text(text, start, stop)


@linked_kernel
def strip_characters(text: Text, characters: Text, side_mask: int) -> Text:
    """Remove `characters` from the sides of `text` in `side_mask`."""
    start = 0
    stop = len(text.data)
    while side_mask & LEFT != 0 and start < stop:
        next_start = start + get_character_size(text.data[start])
        if find_sequence(characters.data, text.data[start:next_start], 0) == NOT_FOUND:
            break
        start = next_start
    while side_mask & RIGHT != 0 and start < stop:
        next_stop = find_previous_character(text.data, stop)
        if find_sequence(characters.data, text.data[next_stop:stop], 0) == NOT_FOUND:
            break
        stop = next_stop
    return view_text(text, start, stop)


@linked_kernel
def scan_whitespace(data: Array[uint8], side_mask: int) -> Array[uint8]:
    """Return `data` without the whitespace at the sides in `side_mask`."""
    start = 0
    stop = len(data)
    while side_mask & LEFT != 0 and start < stop and is_whitespace(decode_character(data, start)):
        start += get_character_size(data[start])
    while side_mask & RIGHT != 0 and start < stop:
        next_stop = find_previous_character(data, stop)
        if not is_whitespace(decode_character(data, next_stop)):
            break
        stop = next_stop
    return data[start:stop]


@kernel
def strip_whitespace(text: Text, side_mask: int) -> Text:
    """Strip whitespace from the sides of `text` in `side_mask`. Most strings need only two comparisons."""
    data = text.data
    if len(data) > 0 and ord(" ") < data[0] <= MAX_ASCII and ord(" ") < data[len(data) - 1] <= MAX_ASCII:
        return text
    return Text(scan_whitespace(data, side_mask), text.is_ascii)
