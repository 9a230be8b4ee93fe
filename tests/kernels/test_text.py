"""The text kernels agree with Python's string methods."""

import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.fields import extract_first_fields, split_pairs
from mapfold.kernels.key_spans import compute_string_hashes
from mapfold.kernels.lines import find_line_offsets, split_lines
from mapfold.kernels.ranges import copy_ranges
from mapfold.kernels.text_join import find_line_break_row, join_fields, join_lines, needs_json_escapes
from mapfold.kernels.utf8 import is_utf8
from mapfold.kernels.words import split_words
from mapfold.native.errors import KernelError

TOKENS = [b"a", b"x" * 15, b"y" * 31, b",", b":", b"::", b" ", b"\t", b"\r", b"\n", b"\f", b"\v", b"\0", "é😀".encode()]
texts = st.lists(st.sampled_from(TOKENS), max_size=12).map(b"".join)
text_lists = st.lists(texts, max_size=8)


def make_column(values, data_type=None):
    """Return `values` as a slice of a longer column, as the engine passes them."""
    return pa.array([b"first\n", *values, b",last"], data_type or pa.binary())[1:-1]


def is_decodable(data):
    return data.decode(errors="ignore").encode() == data


@given(texts, st.sampled_from([b"", b"\n", b"::", b"x" * 20, b"\xa9"]))
def test_lines_match_split(data, delimiter):
    *expected, remainder = re.split(re.escape(delimiter) or rb"\r\n|\r|\n", data)
    lines = split_lines(data, delimiter, is_last=False)
    assert lines.records.view(pa.binary()).to_pylist() == expected
    assert lines.consumed_bytes == len(data) - len(remainder)
    assert lines.is_utf8 == (data.isascii() or is_decodable(delimiter))
    assert find_line_offsets(data).tolist() == [0, *(match.end() for match in re.finditer(b"\n", data))]


def test_utf8_validation_matches_the_codec_across_vectors():
    second_bytes = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    for first_byte in [0x7F, 0x80, 0xBF, 0xC0, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xED, 0xEF, 0xF0, 0xF1, 0xF4, 0xF5, 0xFF]:
        sequences = [bytes([first_byte, byte, 0x80, 0xBF])[:length] for byte in second_bytes for length in range(1, 5)]
        for data in (
            b"a" * padding_length + text + tail
            for text in sequences
            for padding_length in (0, 29, 31)
            for tail in (b"", b"z")
        ):
            assert is_utf8(pa.array([data])) == is_decodable(data), data


@given(st.text(max_size=40), st.integers(0, 40))
def test_a_character_must_not_straddle_rows(text, split_offset):
    rows = [text.encode()[:split_offset], text.encode()[split_offset:]]
    assert is_utf8(make_column(rows)) == all(map(is_decodable, rows))


@given(text_lists, st.sampled_from([b",", b"::", b"xxy", b":a:"]), st.integers(1, 3))
def test_pairs_match_split(lines, separator, field_count):
    column = make_column(lines)
    keys, values = split_pairs(column, separator, field_count)
    assert keys.to_pylist() == [separator.join(line.split(separator)[:field_count]) for line in lines]
    assert values.to_pylist() == [separator.join(line.split(separator)[field_count:]) for line in lines]
    keys, values = split_pairs(column, separator, field_count, keeps_separator=True)
    assert [key + value for key, value in zip(keys.to_pylist(), values.to_pylist(), strict=True)] == lines
    assert extract_first_fields(column, separator).to_pylist() == [line.split(separator)[0] for line in lines]


@given(text_lists)
def test_words_match_a_regular_expression(lines):
    expected = [word for line in lines for word in re.findall("[^ \t\n\r\f]+", line.decode())]
    assert split_words(make_column(lines, pa.string())).to_pylist() == expected


@given(st.lists(st.tuples(st.none() | texts, st.none() | texts), max_size=8), st.sampled_from([b"", b"\t", b"::"]))
def test_joined_lines_omit_nulls(pairs, separator):
    keys, values = (make_column([pair[index] for pair in pairs]) for index in (0, 1))
    rows = [[text for text in pair if text is not None] for pair in pairs]
    expected = [separator.join(row) + b"\n" if row else b"" for row in rows]
    assert join_lines(keys, separator, values).to_pylist() == expected
    break_rows = [row for row, (key, _) in enumerate(pairs) if re.search(b"[\r\n]", key or b"")]
    assert find_line_break_row(keys) == min(break_rows, default=None)


@given(st.lists(st.tuples(texts, texts, texts), max_size=8))
def test_joined_fields_match_a_template(rows):
    fields = [make_column([row[index] for row in rows]) for index in range(3)]
    assert join_fields(fields, [b"[", b"", b", ", b"]"]).to_pylist() == [b"[%s%s, %s]" % row for row in rows]


@given(st.text('a é"\\\x1f\0', max_size=2), st.integers(0, 70))
def test_json_escapes_are_detected_at_any_offset(text, padding_length):
    assert needs_json_escapes(("x" * padding_length + text).encode()) == bool(re.search(r'["\\\x00-\x1f]', text))


@given(st.lists(st.text().map(str.encode) | st.binary(), max_size=8))
def test_string_hashes_match_java(keys):
    unit_lists = [memoryview(key.decode(errors="replace").encode("utf-16-le")).cast("H")[::-1] for key in keys]
    expected = [sum(unit * 31**power for power, unit in enumerate(units)) % 2**32 for units in unit_lists]
    assert compute_string_hashes(make_column(keys)).tolist() == expected


@pytest.mark.parametrize(("starts", "stops"), [([-1], [1]), ([1], [5]), ([0, 3], [4, 1]), ([2, 0], [1, 4])])
def test_invalid_ranges_fail_an_assertion_instead_of_a_bounds_check(starts, stops):
    with pytest.raises(KernelError, match="` failed at ranges"):
        copy_ranges(b"abcd", np.array(starts), np.array(stops))


def test_ranges_beyond_32_bit_offsets_are_rejected():
    with pytest.raises(pa.ArrowCapacityError, match="2 GiB"):
        copy_ranges(bytes(1 << 20), np.zeros(2048, np.int64), np.full(2048, 1 << 20))
