"""Rules for `re`, with constant patterns."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call, has_signature
from mapfold.jit.library.regex_compiler import compile_pattern
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runtime import lists, regex_matcher, regex_operations, text, text_search
from mapfold.jit.types import BOOL, INT, NONE, STR, ListType, Type
from mapfold.jit.values import NONE_VALUE, Consumer, Value, create_tuple

# The method of each module-level function, and the number of its arguments after the pattern.
_PATTERN_METHODS: dict[object, tuple[Callable[..., Any], int]] = {
    getattr(re, name): (getattr(re.Pattern, name), 2 if name == "sub" else 1)
    for name in ("match", "fullmatch", "search", "findall", "finditer", "split", "sub")
}


@dataclass(frozen=True)
class MatchType(Type):
    """A match of `pattern`, represented by the string and the byte offsets of the bounds of each group."""

    pattern: re.Pattern[str]

    python_type = re.Match
    annotation = f"tuple[{STR.annotation}, Array[int]]"
    zero = f"({STR.zero}, view_array(EMPTY_BYTES, int))"


@add_rule(re.compile, *_PATTERN_METHODS)
def translate_module_function(emitter: Emitter, call: Call) -> Value | None:
    method, argument_count = _PATTERN_METHODS.get(call.function, (None, 0))
    if len(call.arguments) <= argument_count or call.keywords.keys() - {"flags"}:
        return None
    source, *arguments = call.arguments
    flags = [*arguments[argument_count:], *call.keywords.values()]
    if call.function in (re.sub, re.split) and len(arguments) > argument_count:  # The next argument is a count.
        return None
    if not all(value.is_constant for value in (source, *flags)):
        return None
    try:
        pattern = emitter.load_constant(re.compile(source.constant, *(flag.constant for flag in flags)))
    except re.PatternError, TypeError, ValueError, OverflowError:
        return None
    return emitter.call(method, [pattern, *arguments[:argument_count]]) if method else pattern


def _format_program(emitter: Emitter, call: Call, string_count: int) -> str | None:
    """Return the source of the program that `call` applies to `string_count` strings, or None if there is none."""
    if not has_signature(call, Type, *[STR] * string_count):
        return None
    pattern = call.arguments[0].constant
    if not isinstance(pattern, re.Pattern) or not isinstance(pattern.pattern, str):
        return None
    compiled_pattern = compile_pattern(pattern)
    if compiled_pattern is None:
        return None
    code, tables, bound_count = compiled_pattern.program
    return format_call(
        emitter, regex_matcher.RegexProgram, emitter.add_global(code), emitter.add_global(tables), bound_count
    )


@add_rule(re.Pattern.match, re.Pattern.fullmatch, re.Pattern.search)
def translate_single_match(emitter: Emitter, call: Call) -> Value | None:
    program = _format_program(emitter, call, 1)
    if program is None:
        return None
    pattern, string = call.arguments
    bounds = format_call(emitter, regex_matcher.allocate_bounds, "arena", program)
    match = emitter.assign(f"({string.code}, {bounds})", MatchType(pattern.constant))
    min_stop = f"len({string.code}.data)" if call.function is re.Pattern.fullmatch else "0"
    is_anchored = str(call.function is not re.Pattern.search)
    arguments = [program, f"{string.code}.data", "0", min_stop, is_anchored, f"{match.code}[1]"]
    is_found = emitter.call_kernel(regex_matcher.find_match, arguments, BOOL)
    return emitter.select(is_found.code, lambda: match, lambda: NONE_VALUE)


def _format_matches(emitter: Emitter, pattern: Value, program: str, string: Value) -> str:
    """Return the source of a generator of the bounds of each match of `pattern`, compiled to `program`."""
    compiled_pattern = compile_pattern(pattern.constant)
    assert compiled_pattern is not None
    generator = regex_operations.iterate_run_matches if compiled_pattern.is_run else regex_operations.iterate_matches
    return format_call(emitter, generator, "arena", program, string.code)


def _split_at_matches(emitter: Emitter, pattern: Value, program: str, string: Value) -> Value:
    """Return a new list of the parts of `string` around the matches of `pattern`, compiled to `program`."""
    parts = emitter.call_kernel(lists.create_list, [STR, str(lists.MINIMUM_CAPACITY)], ListType(STR))
    start = emitter.assign("0", INT).code

    def append_part(stop: str) -> None:
        emitter.call_kernel(
            lists.append_item, [parts, format_call(emitter, text.view_text, string.code, start, stop)], NONE
        )

    bounds = emitter.create_name("bounds")
    with emitter.open_loop(f"for {bounds} in {_format_matches(emitter, pattern, program, string)}:"):
        append_part(f"{bounds}[0]")
        emitter.emit(f"{start} = {bounds}[1]")
    append_part(f"len({string.code}.data)")
    return parts


@add_rule(re.Pattern.findall, re.Pattern.finditer)
def translate_repeated_search(emitter: Emitter, call: Call) -> Value | None:
    program = _format_program(emitter, call, 1)
    if program is None:
        return None
    pattern, string = call.arguments

    def create_item(bounds: str) -> Value:
        if call.function is re.Pattern.finditer:
            retained_bounds = format_call(emitter, lists.copy_items, "arena", bounds)
            return emitter.assign(f"({string.code}, {retained_bounds})", MatchType(pattern.constant))
        group_indices = range(1, pattern.constant.groups + 1) or [0]
        groups = [
            emitter.call_kernel(regex_operations.get_group, [string, bounds, str(index)], STR)
            for index in group_indices
        ]
        return groups[0] if len(groups) == 1 else create_tuple(groups)

    def produce_items(consume: Consumer) -> None:
        bounds = emitter.create_name("bounds")
        with emitter.open_loop(f"for {bounds} in {_format_matches(emitter, pattern, program, string)}:"):
            consume(create_item(bounds))

    items = emitter.create_iterator(produce_items)
    return items if call.is_iterated or call.function is re.Pattern.finditer else emitter.collect_list(items)


@add_rule(re.Pattern.split)
def translate_split(emitter: Emitter, call: Call) -> Value | None:
    program = _format_program(emitter, call, 1)
    if program is None or call.arguments[0].constant.groups:
        return None
    return _split_at_matches(emitter, call.arguments[0], program, call.arguments[1])


@add_rule(re.Pattern.sub)
def translate_substitution(emitter: Emitter, call: Call) -> Value | None:
    program = _format_program(emitter, call, 2)
    if program is None:
        return None
    pattern, replacement, string = call.arguments
    if not replacement.is_constant or "\\" in replacement.constant:
        return None
    return emitter.call(str.join, [replacement, _split_at_matches(emitter, pattern, program, string)])


def _find_group_indices(call: Call) -> list[int] | None:
    """Return the indices of the groups that follow the match in `call`, or None unless all are valid constants."""
    match_type = call.types[0] if call.arguments else None
    if call.keywords or not isinstance(match_type, MatchType):
        return None
    pattern = match_type.pattern
    indices: dict[object, int] = {index: index for index in range(pattern.groups + 1)}
    indices.update(pattern.groupindex)
    groups = call.arguments[1:]
    if not all(group.type in (INT, STR) and group.constant in indices for group in groups):
        return None
    return [indices[group.constant] for group in groups] or [0]


def _read_group(emitter: Emitter, match: Value, group_index: int) -> Value:
    """Return `match.group(group_index)`."""
    assert isinstance(match.type, MatchType)
    compiled_pattern = compile_pattern(match.type.pattern)
    assert compiled_pattern is not None
    group = emitter.call_kernel(
        regex_operations.get_group, [f"{match.code}[0]", f"{match.code}[1]", str(group_index)], STR
    )
    if group_index not in compiled_pattern.optional_groups:
        return group
    return emitter.select(
        f"{match.code}[1][{2 * group_index}] != {regex_matcher.UNSET}", lambda: group, lambda: NONE_VALUE
    )


@add_rule(re.Match.group, operator.getitem)
def translate_group(emitter: Emitter, call: Call) -> Value | None:
    group_indices = _find_group_indices(call)
    if group_indices is None:
        return None
    groups = [_read_group(emitter, call.arguments[0], index) for index in group_indices]
    return groups[0] if len(groups) == 1 else create_tuple(groups)


@add_rule(re.Match.groups)
def translate_groups(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, MatchType):
        return None
    match = call.arguments[0]
    assert isinstance(match.type, MatchType)
    return create_tuple([_read_group(emitter, match, index) for index in range(1, match.type.pattern.groups + 1)])


@add_rule(re.Match.groupdict)
def translate_group_dict(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, MatchType):
        return None
    match = call.arguments[0]
    assert isinstance(match.type, MatchType)
    groups = emitter.call(dict, [])
    for name, index in match.type.pattern.groupindex.items():
        emitter.call(operator.setitem, [groups, emitter.load_constant(name), _read_group(emitter, match, index)])
    return groups


@add_rule(re.Match.start, re.Match.end)
def translate_bound(emitter: Emitter, call: Call) -> Value | None:
    group_indices = _find_group_indices(call)
    if group_indices is None or len(group_indices) != 1:
        return None
    match = call.arguments[0]
    offset = f"{match.code}[1][{2 * group_indices[0] + (call.function is re.Match.end)}]"
    return emitter.call_kernel(text_search.convert_offset_to_index, [f"{match.code}[0]", offset], INT)


@add_rule(operator.truth)
def translate_truth(emitter: Emitter, call: Call) -> Value | None:
    return emitter.load_constant(True) if has_signature(call, MatchType) else None
