"""Find the maximal runs of a class of characters, such as words, from a bit mask for each block of bytes.

The masks replace a branch for each byte, which mispredicts at the end of each run.
"""

from collections.abc import Callable, Iterator

from mapfold.jit.runtime.text import Text, decode_character, find_previous_character, get_character_size
from mapfold.native.intrinsics import VECTOR_BYTES, count_trailing_zeros, match_range
from mapfold.native.language import Array, kernel, uint8

BLOCK_MASK = (1 << VECTOR_BYTES) - 1


@kernel
def match_non_ascii_characters[C](
    data: Array[uint8], block_start: int, is_member: Callable[[int, C], bool], context: C
) -> int:
    """Return a bit for each byte of a block of `data` that is part of a non-ASCII member of a class.

    The block starts at `block_start`, and `is_member(code_point, context)` defines the class.
    """
    member_mask = 0
    remaining_mask = match_range(data, block_start, 0x80, 0xFF)
    while remaining_mask:
        start = find_previous_character(data, block_start + count_trailing_zeros(remaining_mask) + 1)
        character_mask = remaining_mask & ((1 << start + get_character_size(data[start]) - block_start) - 1)
        if is_member(decode_character(data, start), context):
            member_mask |= character_mask
        remaining_mask ^= character_mask
    return member_mask


@kernel
def iterate_runs[C](text: Text, match_block: Callable[[Text, int, C], int], context: C) -> Iterator[tuple[int, int]]:
    """Yield the start and stop offsets of each run of the bytes that `match_block(text, offset, context)` selects."""
    carry_bit = 0  # 1 if a run extends to the end of the previous block.
    start = 0
    for block_start in range(0, len(text.data) + 1, VECTOR_BYTES):
        member_mask = match_block(text, block_start, context)
        shifted_mask = member_mask << 1 | carry_bit
        start_mask = member_mask & ~shifted_mask
        stop_mask = shifted_mask & ~member_mask & BLOCK_MASK
        while stop_mask:
            if carry_bit == 0:
                start = block_start + count_trailing_zeros(start_mask)
                start_mask &= start_mask - 1
            carry_bit = 0
            stop = block_start + count_trailing_zeros(stop_mask)
            stop_mask &= stop_mask - 1
            yield start, stop
        if start_mask:
            start = block_start + count_trailing_zeros(start_mask)
            carry_bit = 1
