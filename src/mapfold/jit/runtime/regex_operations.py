"""The operations of `re` that repeat a search, and access to the groups of a match."""

from collections.abc import Iterator

from mapfold.jit.runtime.arena import Arena
from mapfold.jit.runtime.character_runs import iterate_runs, match_non_ascii_characters
from mapfold.jit.runtime.regex_matcher import UNSET, RegexProgram, allocate_bounds, find_match, is_class_member
from mapfold.jit.runtime.text import Text, view_text
from mapfold.native.intrinsics import VECTOR_BYTES
from mapfold.native.language import Array, kernel, linked_kernel


@kernel
def iterate_matches(arena: Arena, program: RegexProgram, text: Text) -> Iterator[Array[int]]:
    """Yield the group bounds of each match of `program` in `text`. The next match overwrites them."""
    bounds = allocate_bounds(arena, program)
    start = 0
    min_stop = 0
    while find_match(arena, program, text.data, start, min_stop, False, bounds):
        start = bounds[1]
        min_stop = start + int(bounds[0] == start)  # An empty match must not be found again.
        yield bounds


@linked_kernel
def match_class_bytes(text: Text, block_start: int, program: RegexProgram) -> int:
    """Return a bit for each byte of the block of `text` at `block_start` that is in the first class of `program`."""
    character_class = program.code[program.code[1] :]
    table = program.tables[character_class[0] :]
    member_mask = 0
    for index, byte in enumerate(text.data[block_start : min(block_start + VECTOR_BYTES, len(text.data))]):
        member_mask |= table[byte] << index
    if not text.is_ascii:
        member_mask |= match_non_ascii_characters(text.data, block_start, is_class_member, character_class)
    return member_mask


@kernel
def iterate_run_matches(arena: Arena, program: RegexProgram, text: Text) -> Iterator[Array[int]]:
    r"""Yield what `iterate_matches` does, for a `program` that only repeats one class, such as `\w+`."""
    bounds = allocate_bounds(arena, program)
    for start, stop in iterate_runs(text, match_class_bytes, program):
        bounds[0] = start
        bounds[1] = stop
        yield bounds


@kernel
def get_group(text: Text, bounds: Array[int], group_index: int) -> Text:
    """Return the part of `text` that a group matched, or an empty string if the group did not participate."""
    if bounds[2 * group_index] == UNSET:
        return view_text(text, 0, 0)
    return view_text(text, bounds[2 * group_index], bounds[2 * group_index + 1])
