"""Substring search, and the methods of `str` that are built on it.

A match of valid UTF-8 in valid UTF-8 starts and ends at character boundaries, so these kernels search bytes.
"""

from mapfold.jit.runtime.arena import Arena, reserve_bytes
from mapfold.jit.runtime.text import Text, commit_text, get_text_length, slice_text, view_text
from mapfold.kernels import fields
from mapfold.native.intrinsics import append_bytes, are_bytes_equal
from mapfold.native.language import Array, GuardError, kernel, linked_kernel, uint8

NOT_FOUND = -1


@linked_kernel
def find_sequence(data: Array[uint8], pattern: Array[uint8], start: int) -> int:
    """Return the offset of the first `pattern` in `data` from `start`, or `NOT_FOUND`."""
    if len(pattern) == 0:
        return start
    offset = fields.find_bytes(data, start, len(data), pattern)
    return NOT_FOUND if offset == len(data) else offset


@linked_kernel
def find_last_sequence(data: Array[uint8], pattern: Array[uint8]) -> int:
    """Return the offset of the last `pattern` in `data`, or `NOT_FOUND`."""
    if len(pattern) == 0:
        return len(data)
    for offset in range(len(data) - len(pattern), -1, -1):
        if data[offset] == pattern[0] and has_prefix(data[offset:], pattern):
            return offset
    return NOT_FOUND


@kernel
def has_prefix(data: Array[uint8], prefix: Array[uint8]) -> bool:
    """Return whether `data` starts with `prefix`."""
    return len(data) >= len(prefix) and are_bytes_equal(data[: len(prefix)], prefix)


@kernel
def has_suffix(data: Array[uint8], suffix: Array[uint8]) -> bool:
    """Return whether `data` ends with `suffix`."""
    return len(data) >= len(suffix) and are_bytes_equal(data[len(data) - len(suffix) :], suffix)


@kernel
def remove_prefix(text: Text, prefix: Text) -> Text:
    """Return `text.removeprefix(prefix)`."""
    return view_text(text, len(prefix.data) if has_prefix(text.data, prefix.data) else 0, len(text.data))


@kernel
def remove_suffix(text: Text, suffix: Text) -> Text:
    """Return `text.removesuffix(suffix)`."""
    return view_text(text, 0, len(text.data) - (len(suffix.data) if has_suffix(text.data, suffix.data) else 0))


@kernel
def convert_offset_to_index(text: Text, offset: int) -> int:
    """Return the index of the character at the byte `offset` of `text`. `NOT_FOUND` is returned unchanged."""
    return NOT_FOUND if offset == NOT_FOUND else get_text_length(view_text(text, 0, offset))


@kernel
def find_text(text: Text, pattern: Text) -> int:
    """Return `text.find(pattern)`."""
    return convert_offset_to_index(text, find_sequence(text.data, pattern.data, 0))


@kernel
def find_text_from(text: Text, pattern: Text, start: int) -> int:
    """Return `text.find(pattern, start)`."""
    if start > get_text_length(text):
        return NOT_FOUND
    start_offset = len(slice_text(text, 0, start).data)
    return convert_offset_to_index(text, find_sequence(text.data, pattern.data, start_offset))


@kernel
def find_last_text(text: Text, pattern: Text) -> int:
    """Return `text.rfind(pattern)`."""
    return convert_offset_to_index(text, find_last_sequence(text.data, pattern.data))


@linked_kernel
def count_occurrences(text: Text, pattern: Text) -> int:
    """Return `text.count(pattern)`."""
    if len(pattern.data) == 0:
        return get_text_length(text) + 1
    occurrence_count = 0
    offset = find_sequence(text.data, pattern.data, 0)
    while offset != NOT_FOUND:
        occurrence_count += 1
        offset = find_sequence(text.data, pattern.data, offset + len(pattern.data))
    return occurrence_count


@kernel
def cut_text(text: Text, start: int, stop: int) -> tuple[Text, Text, Text]:
    """Return the parts of `text` before, between and after the byte offsets `start` and `stop`."""
    return view_text(text, 0, start), view_text(text, start, stop), view_text(text, stop, len(text.data))


@kernel
def partition_at_first(text: Text, separator: Text) -> tuple[Text, Text, Text]:
    """Return `text.partition(separator)`."""
    if len(separator.data) == 0:
        raise GuardError
    offset = find_sequence(text.data, separator.data, 0)
    if offset == NOT_FOUND:
        return cut_text(text, len(text.data), len(text.data))
    return cut_text(text, offset, offset + len(separator.data))


@kernel
def partition_at_last(text: Text, separator: Text) -> tuple[Text, Text, Text]:
    """Return `text.rpartition(separator)`."""
    if len(separator.data) == 0:
        raise GuardError
    offset = find_last_sequence(text.data, separator.data)
    if offset == NOT_FOUND:
        return cut_text(text, 0, 0)
    return cut_text(text, offset, offset + len(separator.data))


@linked_kernel
def replace_text(arena: Arena, text: Text, old_text: Text, new_text: Text, max_count: int) -> Text:
    """Return `text.replace(old_text, new_text, max_count)`, unless `old_text` is empty."""
    if len(old_text.data) == 0:
        raise GuardError
    output = reserve_bytes(arena, len(text.data))
    size_bytes = 0
    start = 0
    while max_count != 0:
        offset = find_sequence(text.data, old_text.data, start)
        if offset == NOT_FOUND:
            break
        if size_bytes + len(new_text.data) + len(text.data) - start > len(output):
            raise GuardError
        size_bytes = append_bytes(output, size_bytes, text.data[start:offset])
        size_bytes = append_bytes(output, size_bytes, new_text.data)
        start = offset + len(old_text.data)
        max_count = max(max_count, -1) - 1
    if start == 0:
        return text
    return commit_text(arena, append_bytes(output, size_bytes, text.data[start:]), text.is_ascii and new_text.is_ascii)
