"""Rules for the operators and methods of `str` and `bytes`."""

import operator
from functools import cache

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import add_partial_kernel, bind_arguments, format_call, has_signature
from mapfold.jit.library.lists import format_items, format_slice_bounds, iterate_kernel, wrap_items
from mapfold.jit.rules import Call, add_kernel, add_rule, add_template, concatenate, get_slice
from mapfold.jit.runtime import lists, text, text_case, text_search, text_split
from mapfold.jit.runtime.arena import reserve_bytes
from mapfold.jit.types import BOOL, BYTES, INT, NEVER, NONE, OBJECT, STR, ListType, TupleType
from mapfold.jit.values import Value
from mapfold.kernels.utf8 import is_valid_utf8
from mapfold.native.intrinsics import append_bytes

_NO_LIMIT = -1
_STRIPPED_ENDS: dict[object, int] = {
    str.strip: text_split.LEFT | text_split.RIGHT,
    str.lstrip: text_split.LEFT,
    str.rstrip: text_split.RIGHT,
}
_PREDICATES = (
    str.isalnum,
    str.isalpha,
    str.isdecimal,
    str.isdigit,
    str.islower,
    str.isnumeric,
    str.isspace,
    str.isupper,
)


def _format_data(string: Value) -> str:
    """Return the source of the bytes of `string`, which is a str or a bytes."""
    return f"{string.code}.data" if string.type == STR else string.code


def _is_ascii_constant(string: Value) -> bool:
    return string.type == STR and string.is_constant and string.constant.isascii()


@add_rule(operator.add)
def translate_addition(emitter: Emitter, call: Call) -> Value | None:
    return emitter.call(concatenate, call.arguments) if has_signature(call, STR, STR) else None


@add_rule(concatenate)
def translate_concatenation(emitter: Emitter, call: Call) -> Value | None:
    if any(part_type != STR for part_type in call.types):
        return None
    parts = [part for part in call.arguments if not part.is_constant or part.constant]
    if len(parts) < 2:
        return parts[0] if parts else emitter.load_constant("")
    output = emitter.call_kernel(reserve_bytes, [" + ".join(f"len({part.code}.data)" for part in parts)], BYTES)
    stop = "0"
    for part in parts:
        stop = emitter.assign(format_call(emitter, append_bytes, output.code, stop, f"{part.code}.data"), INT).code
    is_ascii = " and ".join(f"{part.code}.is_ascii" for part in parts if not _is_ascii_constant(part))
    return emitter.call_kernel(text.commit_text, [stop, is_ascii or "True"], STR)


@add_rule(operator.mul)
def translate_repetition(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call, INT, STR):
        return emitter.call(operator.mul, call.arguments[::-1])
    if not has_signature(call, STR, INT):
        return None
    string, repeat_count = call.arguments
    data = emitter.call_kernel(lists.repeat_items, [_format_data(string), repeat_count], BYTES)
    return emitter.assign(f"Text({data.code}, {string.code}.is_ascii)", STR)


@add_rule(str.join)
def translate_join(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) != 2 or call.keywords or call.types[0] != STR:
        return None
    separator, strings = call.arguments
    if isinstance(strings.type, TupleType) and all(item_type == STR for item_type in strings.type.items):
        return emitter.call(concatenate, [part for item in strings.items for part in (separator, item)][1:])
    if not isinstance(strings.type, ListType | TupleType) and strings.type != OBJECT:
        return emitter.call(str.join, [separator, emitter.collect_list(strings)])
    if strings.type == ListType(NEVER):
        return emitter.load_constant("")
    if strings.type != ListType(STR):
        return None
    return emitter.call_kernel(text.join_texts, [separator, format_items(strings)], STR)


@add_rule(get_slice)
def translate_slice(emitter: Emitter, call: Call) -> Value | None:
    string, start, stop, step = call.arguments
    if has_signature(call, STR, NONE, NONE, INT) and step.is_constant and step.constant == -1:
        return emitter.call_kernel(text.reverse_text, [string], STR)
    bounds = format_slice_bounds(start, stop)
    if string.type not in (STR, BYTES) or bounds is None or step.type != NONE:
        return None
    return emitter.call_kernel(
        text.slice_text if string.type == STR else lists.view_slice, [string, *bounds], string.type
    )


@add_rule(iter)
def translate_iteration(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, STR):
        return None
    return iterate_kernel(emitter, format_call(emitter, text.iterate_characters, call.arguments[0].code), STR)


@add_rule(operator.contains)
def translate_substring_test(emitter: Emitter, call: Call) -> Value | None:
    if call.types not in ((STR, STR), (BYTES, BYTES)):
        return None
    offset = format_call(emitter, text_search.find_sequence, *map(_format_data, call.arguments), 0)
    return emitter.assign(f"{offset} >= 0", BOOL)


@add_rule(str.index, str.rindex)
def translate_index(emitter: Emitter, call: Call) -> Value | None:
    if call.keywords:
        return None
    index = emitter.call(str.find if call.function is str.index else str.rfind, call.arguments)
    index = index if index.type == INT else emitter.unbox(index, INT)
    emitter.guard(f"{index.code} >= 0")
    return index


@add_rule(str.startswith, str.endswith, bytes.startswith, bytes.endswith)
def translate_affix_test(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) != 2 or call.keywords or call.types[0].python_type is not call.function.__objclass__:
        return None
    string, argument = call.arguments
    affixes = argument.items if isinstance(argument.type, TupleType) else [argument]
    if string.type not in (STR, BYTES) or any(affix.type != string.type for affix in affixes):
        return None
    has_affix = text_search.has_prefix if call.function.__name__ == "startswith" else text_search.has_suffix
    conditions = [format_call(emitter, has_affix, _format_data(string), _format_data(affix)) for affix in affixes]
    return emitter.assign(" or ".join(conditions) or "False", BOOL)


@add_rule(str.split, str.rsplit)
def translate_split(emitter: Emitter, call: Call) -> Value | None:
    arguments = bind_arguments(call, "self", "sep", "maxsplit", required_count=1, keywords=("sep", "maxsplit"))
    if arguments is None:
        return None
    string = arguments["self"]
    separator = arguments.get("sep", emitter.load_constant(None))
    max_splits = arguments.get("maxsplit", emitter.load_constant(_NO_LIMIT))
    if string.type != STR or separator.type not in (STR, NONE) or max_splits.type != INT:
        return None
    if call.function is str.rsplit:
        if separator.type == NONE:
            return None
        return wrap_items(emitter, STR, text_split.split_from_right, string.code, separator.code, max_splits.code)
    limit = max_splits.code
    if "maxsplit" not in arguments:
        if call.is_iterated and separator.type == NONE:
            return iterate_kernel(emitter, format_call(emitter, text_split.iterate_words, string.code), STR)
        if call.item_limit is not None:
            limit = str(call.item_limit)
    if separator.type == NONE:
        return wrap_items(emitter, STR, text_split.split_words, string.code, limit)
    if _is_ascii_constant(separator) and len(separator.constant) == 1:
        return wrap_items(emitter, STR, text_split.split_at_byte, string.code, ord(separator.constant), limit)
    return wrap_items(emitter, STR, text_split.split_at_separator, string.code, separator.code, limit)


@add_rule(*_STRIPPED_ENDS)
def translate_strip(emitter: Emitter, call: Call) -> Value | None:
    ends = str(_STRIPPED_ENDS[call.function])
    if has_signature(call, STR) or has_signature(call, STR, NONE):
        return emitter.call_kernel(text_split.strip_whitespace, [call.arguments[0], ends], STR)
    if not has_signature(call, STR, STR):
        return None
    string, characters = call.arguments
    if not _is_ascii_constant(characters):
        return emitter.call_kernel(text_split.strip_characters, [string, characters, ends], STR)
    is_stripped = bytes(chr(byte) in characters.constant for byte in range(256))
    return emitter.call_kernel(text_split.strip_bytes, [string, emitter.add_global(is_stripped), ends], STR)


@cache
def _classify_bytes(predicate_name: str) -> bytes:
    """Return the table that `text_case.check_characters` needs for the method `predicate_name` of `str`."""
    predicate = getattr(str, predicate_name)
    characters = list(map(chr, range(text.MAX_ASCII + 1)))
    example = next(filter(predicate, characters))
    ascii_classes = bytes(
        text_case.SATISFIES if predicate(character) else 0 if predicate(example + character) else text_case.VIOLATES
        for character in characters
    )
    return ascii_classes.ljust(256, bytes([text_case.NON_ASCII]))


@add_rule(*_PREDICATES)
def translate_predicate(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, STR):
        return None
    name = call.function.__name__
    constants = [emitter.add_global(_classify_bytes(name)), emitter.add_global(name.encode())]
    return emitter.call_kernel(text_case.check_characters, [call.arguments[0], *constants], BOOL)


def _names_utf8(encoding: Value) -> bool:
    return _is_ascii_constant(encoding) and encoding.constant.lower() in ("utf-8", "utf8", "utf_8")


@add_rule(str.encode, bytes.decode)
def translate_utf8_conversion(emitter: Emitter, call: Call) -> Value | None:
    arguments = bind_arguments(call, "self", "encoding", required_count=1, keywords=("encoding",))
    if arguments is None or ("encoding" in arguments and not _names_utf8(arguments["encoding"])):
        return None
    string = arguments["self"]
    if call.function is str.encode:
        return emitter.assign(_format_data(string), BYTES) if string.type == STR else None
    if string.type != BYTES:
        return None
    decoded_text = emitter.call_kernel(text.create_text, [string], STR)
    emitter.guard(f"{decoded_text.code}.is_ascii or {format_call(emitter, is_valid_utf8, string.code)}")
    return decoded_text


_PARTITION = TupleType((STR, STR, STR))

add_template(operator.truth, (STR,), BOOL, "len({0}.data) > 0")
add_template(operator.truth, (BYTES,), BOOL, "len({0}) > 0")
add_template(len, (BYTES,), INT, "len({0})")
add_kernel(len, (STR,), INT, text.get_text_length)
add_kernel(ord, (STR,), INT, text.get_code_point)
add_kernel(chr, (INT,), STR, text.create_character)
add_kernel(operator.getitem, (STR, INT), STR, text.get_character)
add_kernel(str.lower, (STR,), STR, text_case.convert_to_lower_case)
add_kernel(str.upper, (STR,), STR, text_case.convert_to_upper_case)
add_kernel(str.find, (STR, STR), INT, text_search.find_text)
add_kernel(str.find, (STR, STR, INT), INT, text_search.find_text_from)
add_kernel(str.rfind, (STR, STR), INT, text_search.find_last_text)
add_kernel(str.count, (STR, STR), INT, text_search.count_occurrences)
add_kernel(str.removeprefix, (STR, STR), STR, text_search.remove_prefix)
add_kernel(str.removesuffix, (STR, STR), STR, text_search.remove_suffix)
add_kernel(str.partition, (STR, STR), _PARTITION, text_search.partition_at_first)
add_kernel(str.rpartition, (STR, STR), _PARTITION, text_search.partition_at_last)
add_kernel(str.replace, (STR, STR, STR, INT), STR, text_search.replace_text)
add_partial_kernel(str.replace, (STR, STR, STR), STR, text_search.replace_text, _NO_LIMIT)
