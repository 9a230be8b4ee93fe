"""A backtracking matcher for the programs that `library.regex_compiler` makes from regular expressions.

Interpreting a program costs a few nanoseconds for each instruction, and saves compiling machine code for each pattern.
"""

from typing import NamedTuple

from mapfold.jit.runtime.arena import Arena, allocate_array, view_free_items
from mapfold.jit.runtime.text import (
    MAX_ASCII,
    decode_character,
    find_previous_character,
    get_character_size,
    locate_bound,
)
from mapfold.jit.runtime.text_split import is_whitespace
from mapfold.jit.runtime.unicode_properties import is_alphanumeric, is_decimal
from mapfold.native.intrinsics import fill_array
from mapfold.native.language import Array, GuardError, int32, kernel, linked_kernel, uint8

# The opcodes. The operands follow each one in `RegexProgram.code`.
BYTE = 0  # The byte to consume.
REPEAT = 1  # A character class, then the minimum and maximum number of its characters to consume, greedily.
SAVE = 2  # The index of the group bound that is set to the current offset.
BRANCH = 3  # The address to try first, and the address to backtrack to.
JUMP = 4  # An address.
ASSERT = 5  # A condition on the current offset.
ACCEPT = 6

# The conditions.
TEXT_START = 0
TEXT_END = 1
LAST_LINE_END = 2
LINE_START = 3
LINE_END = 4
WORD_BOUNDARY = 5
NOT_WORD_BOUNDARY = 6

# A character class is the address of: the offset of its table in `RegexProgram.tables`, its flags, the number of its
# non-ASCII ranges, and the first and last code point of each range. Shifting a category's flag left negates it.
DIGIT = 1
SPACE = 4
WORD = 16
NEGATED = 64
IGNORES_CASE = 128
TABLE_BYTES = 256

UNSET = -1
MAX_BACKTRACK_COUNT = 1 << 22  # Beyond this the interpreter takes over, since only there can a signal stop the match.


class RegexProgram(NamedTuple):
    """A compiled pattern."""

    code: Array[int32]
    tables: Array[uint8]  # First the bytes that can start a match, then the ASCII members of each class.
    bound_count: int  # Two for each group, including group 0.


class BacktrackEntry(NamedTuple):
    """An entry of the backtracking stack: resume at `address`, at each offset from `offset` down to `min_offset`.

    If `address` is negative, restore the group bound `~address` to `offset` instead.
    """

    address: int
    offset: int
    min_offset: int


@linked_kernel
def is_class_member(code_point: int, character_class: Array[int32]) -> bool:
    """Return whether the non-ASCII `code_point` belongs to `character_class`."""
    flags = character_class[1]
    if flags & IGNORES_CASE != 0 and code_point in (0x130, 0x131, 0x17F, 0x212A):  # Case variants of i, s and k.
        raise GuardError
    categories = DIGIT if is_decimal(code_point) else DIGIT << 1
    categories |= SPACE if is_whitespace(code_point) else SPACE << 1
    categories |= WORD if is_alphanumeric(code_point) else WORD << 1
    is_listed = flags & categories != 0
    for index in range(3, 3 + 2 * character_class[2], 2):
        is_listed = is_listed or character_class[index] <= code_point <= character_class[index + 1]
    return is_listed != (flags & NEGATED != 0)


@kernel
def consume_class(
    program: RegexProgram, class_address: int, data: Array[uint8], offset: int, max_count: int
) -> tuple[int, int]:
    """Consume at most `max_count` characters of a class at `offset`, and return the end offset and their count."""
    table = program.tables[program.code[class_address] :]
    character_count = 0
    while True:
        start = offset
        stop = min(len(data), offset + max_count - character_count)
        while offset < stop and table[data[offset]] != 0:
            offset += 1
        character_count += offset - start
        if offset == stop or data[offset] <= MAX_ASCII:
            return offset, character_count
        if not is_class_member(decode_character(data, offset), program.code[class_address:]):
            return offset, character_count
        offset += get_character_size(data[offset])
        character_count += 1


@kernel
def is_word_character(data: Array[uint8], offset: int) -> bool:
    r"""Return whether `\w` matches at `offset` of `data`."""
    return offset < len(data) and (data[offset] == ord("_") or is_alphanumeric(decode_character(data, offset)))


@linked_kernel
def is_condition_true(condition: int, data: Array[uint8], offset: int) -> bool:
    """Return whether `condition` holds at `offset` of `data`."""
    if condition in (TEXT_START, LINE_START):
        return offset == 0 or (condition == LINE_START and data[offset - 1] == ord("\n"))
    if condition in (WORD_BOUNDARY, NOT_WORD_BOUNDARY):
        follows_word = offset > 0 and is_word_character(data, find_previous_character(data, offset))
        return (follows_word != is_word_character(data, offset)) == (condition == WORD_BOUNDARY)
    if offset == len(data):
        return True
    return data[offset] == ord("\n") and (
        condition == LINE_END or (condition == LAST_LINE_END and offset + 1 == len(data))
    )


@kernel
def run_program(
    program: RegexProgram,
    data: Array[uint8],
    offset: int,
    min_stop: int,
    bounds: Array[int],
    stack: Array[BacktrackEntry],
) -> int:
    """Return the end of the match at `offset` of `data`, which must be at least `min_stop`.

    A match sets the `bounds` of its groups other than group 0. A failure leaves `bounds` unchanged, and returns the
    bitwise complement of its number of backtracks.
    """
    code = program.code
    address = 0
    depth = 0
    backtrack_count = 0
    while depth < len(stack) and backtrack_count < MAX_BACKTRACK_COUNT:
        opcode = code[address]
        operand = code[address + 1]
        if opcode == BYTE:
            if offset < len(data) and data[offset] == operand:
                offset += 1
                address += 2
                continue
        elif opcode == REPEAT:
            start = offset
            min_count = code[address + 2]
            offset, character_count = consume_class(program, operand, data, offset, code[address + 3])
            if character_count >= min_count:
                address += 4
                if character_count > min_count:
                    min_offset = start + min_count
                    if offset - start != character_count:
                        min_offset = start + locate_bound(data[start:], min_count)
                    stack[depth] = BacktrackEntry(address, find_previous_character(data, offset), min_offset)
                    depth += 1
                continue
        elif opcode == SAVE:
            stack[depth] = BacktrackEntry(~operand, bounds[operand], bounds[operand])
            depth += 1
            bounds[operand] = offset
            address += 2
            continue
        elif opcode == BRANCH:
            stack[depth] = BacktrackEntry(code[address + 2], offset, offset)
            depth += 1
            address = operand
            continue
        elif opcode == JUMP:
            address = operand
            continue
        elif opcode == ASSERT:
            if is_condition_true(operand, data, offset):
                address += 2
                continue
        elif offset >= min_stop:
            return offset

        while depth > 0 and stack[depth - 1].address < 0:
            depth -= 1
            bounds[~stack[depth].address] = stack[depth].offset
        if depth == 0:
            return ~backtrack_count
        address, offset, min_offset = stack[depth - 1]
        if offset > min_offset:
            stack[depth - 1] = BacktrackEntry(address, find_previous_character(data, offset), min_offset)
        else:
            depth -= 1
        backtrack_count += 1
    raise GuardError


@kernel
def allocate_bounds(arena: Arena, program: RegexProgram) -> Array[int]:
    """Return an array for the start and stop offsets of each group of `program`."""
    return allocate_array(arena, int, program.bound_count)


@linked_kernel
def find_match(
    arena: Arena,
    program: RegexProgram,
    data: Array[uint8],
    start: int,
    min_stop: int,
    is_anchored: bool,
    bounds: Array[int],
) -> bool:
    """Store in `bounds` the first match from `start` of `data` that ends at or after `min_stop`, if there is one.

    If `is_anchored`, the match must begin at `start`.
    """
    stack = view_free_items(arena, BacktrackEntry)
    fill_array(bounds, UNSET)
    backtrack_count = 0
    while True:
        while not is_anchored and start < len(data) and program.tables[data[start]] == 0:
            start += 1
        stop = run_program(program, data, start, min_stop, bounds, stack)
        if stop >= 0:
            bounds[0] = start
            bounds[1] = stop
            return True
        if is_anchored or start == len(data):
            return False
        backtrack_count += ~stop
        if backtrack_count > MAX_BACKTRACK_COUNT:
            raise GuardError
        start += 1
