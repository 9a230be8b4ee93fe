"""Compile a regular expression to a program for `runtime.regex_matcher`.

Lookarounds, backreferences, atomic groups and repetitions of a possibly empty body are left to `re`.
"""

import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mapfold.jit.runtime import regex_matcher as matcher
from mapfold.jit.runtime.regex_matcher import TABLE_BYTES, RegexProgram
from mapfold.jit.runtime.text import MAX_ASCII
from mapfold.native.intrinsics import as_array
from mapfold.udf.private_apis import parse_regular_expression

type Node = tuple[str, Any]

_UNBOUNDED = 2**31 - 1
_MAX_CODE_LENGTH = 4096
_SINGLE_CHARACTER_OPCODES = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_LEAD_BYTES = range(0xC0, TABLE_BYTES)
# The escape and the matcher's flag of each category.
_CATEGORIES = {
    "CATEGORY_DIGIT": (r"\d", matcher.DIGIT),
    "CATEGORY_NOT_DIGIT": (r"\D", matcher.DIGIT << 1),
    "CATEGORY_SPACE": (r"\s", matcher.SPACE),
    "CATEGORY_NOT_SPACE": (r"\S", matcher.SPACE << 1),
    "CATEGORY_WORD": (r"\w", matcher.WORD),
    "CATEGORY_NOT_WORD": (r"\W", matcher.WORD << 1),
}
# The condition of each anchor, without and with `re.MULTILINE`.
_CONDITIONS = {
    "AT_BEGINNING": (matcher.TEXT_START, matcher.LINE_START),
    "AT_BEGINNING_STRING": (matcher.TEXT_START, matcher.TEXT_START),
    "AT_END": (matcher.LAST_LINE_END, matcher.LINE_END),
    "AT_END_STRING": (matcher.TEXT_END, matcher.TEXT_END),
    "AT_BOUNDARY": (matcher.WORD_BOUNDARY, matcher.WORD_BOUNDARY),
    "AT_NON_BOUNDARY": (matcher.NOT_WORD_BOUNDARY, matcher.NOT_WORD_BOUNDARY),
}


class CompiledPattern(NamedTuple):
    """A program, the groups that a match may lack, and whether the pattern is only a class followed by `+`."""

    program: RegexProgram
    optional_groups: frozenset[int]
    is_run: bool


class _UnsupportedPatternError(Exception):
    """The pattern has a construct that the matcher lacks."""


class _MatchPrefix(NamedTuple):
    """The possible first bytes of a subpattern's matches, and whether a match may be empty."""

    first_bytes: frozenset[int]
    may_be_empty: bool


_EMPTY_PREFIX = _MatchPrefix(frozenset(), True)


@lru_cache(maxsize=256)
def compile_pattern(pattern: re.Pattern[str]) -> CompiledPattern | None:
    """Return the program of `pattern`, or None if `pattern` is not supported."""
    writer = _ProgramWriter()
    try:
        prefix = writer.write_sequence(parse_regular_expression(pattern), pattern.flags, is_optional=False)
    except _UnsupportedPatternError:
        return None
    first_bytes = [*range(MAX_ASCII + 1), *_LEAD_BYTES] if prefix.may_be_empty else prefix.first_bytes
    code, tables = writer.finish_program(first_bytes)
    program = RegexProgram(np.array(code, np.int32), as_array(tables), 2 * (pattern.groups + 1))
    is_run = code[0] == matcher.REPEAT and code[2:5] == [1, _UNBOUNDED, matcher.ACCEPT]
    return CompiledPattern(program, frozenset(writer.optional_groups), is_run)


def _create_table(members: Iterable[int]) -> bytes:
    table = bytearray(TABLE_BYTES)
    for byte in members:
        table[byte] = 1
    return bytes(table)


def _list_class_items(node: Node, flags: int) -> list[Node]:
    """Return the items of the bracketed class that is equivalent to the single-character `node`."""
    match node:
        case "IN", items:
            return list(items)
        case "NOT_LITERAL", code_point:
            return [("NEGATE", None), ("LITERAL", code_point)]
        case "ANY", _:
            return [("NEGATE", None)] if flags & re.DOTALL else [("NEGATE", None), ("LITERAL", ord("\n"))]
    return [node]


def _describe_class(node: Node, flags: int) -> tuple[set[int], list[int]]:
    """Return the ASCII members of the single-character `node`, and its descriptor for other characters."""
    members: set[int] = set()
    class_flags = matcher.IGNORES_CASE if flags & re.IGNORECASE else 0
    range_bounds: list[int] = []
    for item in _list_class_items(node, flags):
        match item:
            case "NEGATE", _:
                class_flags |= matcher.NEGATED
            case "CATEGORY", name if name in _CATEGORIES:
                escape, category_flag = _CATEGORIES[name]
                members.update(map(ord, re.findall(escape, bytes(range(MAX_ASCII + 1)).decode(), flags & re.ASCII)))
                if not flags & re.ASCII:
                    class_flags |= category_flag
                elif escape.isupper():
                    range_bounds += MAX_ASCII + 1, sys.maxunicode
            case ("LITERAL", first as last) | ("RANGE", (first, last)):
                members.update(range(first, min(last, MAX_ASCII) + 1))
                if last > MAX_ASCII:
                    if flags & re.IGNORECASE:
                        raise _UnsupportedPatternError
                    range_bounds += first, last
            case _:
                raise _UnsupportedPatternError
    if flags & re.IGNORECASE:
        members.update([ord(chr(member).swapcase()) for member in members])
    if class_flags & matcher.NEGATED:
        members = set(range(MAX_ASCII + 1)) - members
    return members, [class_flags, len(range_bounds) // 2, *range_bounds]


class _ProgramWriter:
    """Writes the instructions of a pattern. Each method returns the prefix of the part that it has written."""

    def __init__(self) -> None:
        self.optional_groups: set[int] = set()
        self._code: list[int] = []
        self._classes: list[tuple[int, bytes, list[int]]] = []  # The operand's address, the table and the descriptor.

    def finish_program(self, first_bytes: Iterable[int]) -> tuple[list[int], bytes]:
        """Return the code, which the character classes follow, and the tables."""
        code = [*self._code, matcher.ACCEPT, 0]
        tables = [_create_table(first_bytes)]
        for operand_address, table, descriptor in self._classes:
            if table not in tables:
                tables.append(table)
            code[operand_address] = len(code)
            code += tables.index(table) * TABLE_BYTES, *descriptor
        return code, b"".join(tables)

    def write_sequence(self, nodes: list[Node], flags: int, *, is_optional: bool) -> _MatchPrefix:
        """Write `nodes`. `is_optional` says whether a match of the whole pattern can skip them."""
        prefix = _EMPTY_PREFIX
        for node in nodes:
            node_prefix = self._write_node(node, flags, is_optional=is_optional)
            if prefix.may_be_empty:
                prefix = _MatchPrefix(prefix.first_bytes | node_prefix.first_bytes, node_prefix.may_be_empty)
        if len(self._code) > _MAX_CODE_LENGTH:
            raise _UnsupportedPatternError
        return prefix

    def _write_node(self, node: Node, flags: int, *, is_optional: bool) -> _MatchPrefix:
        match node:
            case "LITERAL", code_point if code_point <= MAX_ASCII and not flags & re.IGNORECASE:
                self._code += matcher.BYTE, code_point
                return _MatchPrefix(frozenset([code_point]), False)
            case opcode, _ if opcode in _SINGLE_CHARACTER_OPCODES:
                return self._write_class(node, flags, 1, 1)
            case "AT", anchor if anchor in _CONDITIONS and not (flags & re.ASCII and "BOUNDARY" in anchor):
                self._code += matcher.ASSERT, _CONDITIONS[anchor][bool(flags & re.MULTILINE)]
                return _EMPTY_PREFIX
            case "SUBPATTERN", (None, added_flags, removed_flags, body) if not added_flags & (re.ASCII | re.UNICODE):
                return self.write_sequence(body, (flags | added_flags) & ~removed_flags, is_optional=is_optional)
            case "SUBPATTERN", (int(group_index), _, _, body):
                if is_optional:
                    self.optional_groups.add(group_index)
                self._code += matcher.SAVE, 2 * group_index
                prefix = self.write_sequence(body, flags, is_optional=is_optional)
                self._code += matcher.SAVE, 2 * group_index + 1
                return prefix
            case "BRANCH", (_, alternatives):
                return self._write_alternatives(alternatives, flags)
            case "MAX_REPEAT" | "MIN_REPEAT" as opcode, (min_count, max_count, body):
                max_count = _UNBOUNDED if max_count == "MAXREPEAT" else min(max_count, _UNBOUNDED)
                if min_count > _MAX_CODE_LENGTH:
                    raise _UnsupportedPatternError
                is_greedy = opcode == "MAX_REPEAT"
                if is_greedy and len(body) == 1 and body[0][0] in _SINGLE_CHARACTER_OPCODES:
                    return self._write_class(body[0], flags, min_count, max_count)
                return self._write_repetition(
                    body, flags, (min_count, max_count), is_greedy=is_greedy, is_optional=is_optional
                )
        raise _UnsupportedPatternError

    def _write_class(self, node: Node, flags: int, min_count: int, max_count: int) -> _MatchPrefix:
        members, descriptor = _describe_class(node, flags)
        self._classes.append((len(self._code) + 1, _create_table(members), descriptor))
        self._code += matcher.REPEAT, 0, min_count, max_count
        return _MatchPrefix(frozenset([*members, *(_LEAD_BYTES if any(descriptor) else ())]), min_count == 0)

    def _write_branch(self) -> int:
        """Write a branch that prefers the next instruction, and return its address. The caller sets the other."""
        address = len(self._code)
        self._code += matcher.BRANCH, address + 3, 0
        return address

    def _write_alternatives(self, alternatives: list[list[Node]], flags: int) -> _MatchPrefix:
        prefixes = []
        jump_addresses = []
        for alternative in alternatives[:-1]:
            branch_address = self._write_branch()
            prefixes.append(self.write_sequence(alternative, flags, is_optional=True))
            jump_addresses.append(len(self._code))
            self._code += matcher.JUMP, 0
            self._code[branch_address + 2] = len(self._code)
        prefixes.append(self.write_sequence(alternatives[-1], flags, is_optional=True))
        for address in jump_addresses:
            self._code[address + 1] = len(self._code)
        first_bytes = frozenset(byte for prefix in prefixes for byte in prefix.first_bytes)
        return _MatchPrefix(first_bytes, any(prefix.may_be_empty for prefix in prefixes))

    def _write_repetition(
        self, body: list[Node], flags: int, count_bounds: tuple[int, int], *, is_greedy: bool, is_optional: bool
    ) -> _MatchPrefix:
        """Write `body` once for each repetition that `count_bounds` allows, or in a loop without a maximum."""
        min_count, max_count = count_bounds
        if max_count == 0:
            raise _UnsupportedPatternError
        for _ in range(min_count):
            prefix = self.write_sequence(body, flags, is_optional=is_optional)
        branch_addresses = []
        for _ in range(1 if max_count == _UNBOUNDED else max_count - min_count):
            branch_addresses.append(self._write_branch())
            prefix = self.write_sequence(body, flags, is_optional=is_optional or min_count == 0)
        if prefix.may_be_empty and max_count > 1:
            raise _UnsupportedPatternError
        if max_count == _UNBOUNDED:
            self._code += matcher.JUMP, branch_addresses[0]
        for address in branch_addresses:
            targets = [address + 3, len(self._code)]
            self._code[address + 1 : address + 3] = targets if is_greedy else targets[::-1]
        return _MatchPrefix(prefix.first_bytes, prefix.may_be_empty or min_count == 0)
