import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold.jit.runtime import text, text_case, text_search, text_split
from mapfold.jit.runtime.arena import create_arena
from mapfold.jit.runtime.text import Text
from mapfold.native.language import GuardError

ARENA = create_arena(1 << 16)
WHITESPACE = [character for character in map(chr, range(0x3001)) if character.isspace()]
FRAGMENTS = st.sampled_from(["a", "ab", "Z", ",", "@[`{", "\0", "é", "Σ", "İß", "\u200b", "👍", "x" * 29])
STRINGS = st.lists(FRAGMENTS | st.sampled_from(WHITESPACE), max_size=12).map("".join)
PATTERNS = st.lists(FRAGMENTS, min_size=1, max_size=2).map("".join)
BOUNDS = st.integers(-40, 40) | st.sampled_from([-(2**63), 2**63 - 1])


def encode_text(string):
    ARENA.used_bytes = 0
    return Text(string.encode(), string.isascii())


def decode_text(result):
    string = bytes(result.data).decode()
    assert string.isascii() or not result.is_ascii
    return string


@given(STRINGS, BOUNDS, BOUNDS)
def test_slices_count_code_points(string, start, stop):
    assert decode_text(text.slice_text(encode_text(string), start, stop)) == string[start:stop]


@given(STRINGS, st.integers(-1, 3))
def test_words_are_split_at_unicode_whitespace(string, max_splits):
    words = text_split.split_words(ARENA, encode_text(string), max_splits)
    assert list(map(decode_text, words)) == string.split(None, max_splits)


@given(STRINGS, PATTERNS, st.integers(-1, 3))
def test_fields_are_split_from_either_end(string, separator, max_splits):
    arguments = ARENA, encode_text(string), encode_text(separator), max_splits
    assert list(map(decode_text, text_split.split_at_separator(*arguments))) == string.split(separator, max_splits)
    assert list(map(decode_text, text_split.split_from_right(*arguments))) == string.rsplit(separator, max_splits)


@given(STRINGS, PATTERNS, st.sampled_from([(text_split.LEFT, "lstrip"), (text_split.RIGHT, "rstrip")]))
def test_stripping_removes_whole_characters(string, characters, variant):
    ends, method_name = variant
    strip_string = getattr(string, method_name)
    assert decode_text(text_split.strip_whitespace(encode_text(string), ends)) == strip_string()
    stripped_text = text_split.strip_characters(encode_text(string), encode_text(characters), ends)
    assert decode_text(stripped_text) == strip_string(characters)


@given(STRINGS, PATTERNS, STRINGS, st.integers(-1, 2))
def test_search_and_replacement_match_str(string, old_text, new_text, max_count):
    assert text_search.find_text(encode_text(string), encode_text(old_text)) == string.find(old_text)
    result = text_search.replace_text(ARENA, *map(encode_text, (string, old_text, new_text)), max_count)
    assert decode_text(result) == string.replace(old_text, new_text, max_count)


@given(STRINGS | st.text(st.characters(codec="ascii")))
def test_case_conversion_matches_str(string):
    assert decode_text(text_case.convert_to_lower_case(ARENA, encode_text(string))) == string.lower()
    assert decode_text(text_case.convert_to_upper_case(ARENA, encode_text(string))) == string.upper()


def test_whitespace_is_that_of_the_unicode_database():
    whitespace = "".join(WHITESPACE)
    other_characters = "".join(
        chr(code) for code in range(0x10000) if chr(code) not in whitespace and not 0xD800 <= code < 0xE000
    )
    words = text_split.split_words(create_arena(1 << 23), encode_text(whitespace + other_characters + whitespace), -1)
    assert list(map(decode_text, words)) == [other_characters]


def test_a_result_that_exceeds_the_arena_deoptimizes():
    with pytest.raises(GuardError):
        text_search.replace_text(create_arena(64), *map(encode_text, ("a" * 40, "a", "bb")), -1)
