"""The CSV row kernels agree with a regular expression for RFC 4180 rows."""

import re

from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels import csv_rows

FIELD = rb'(?:"(?:[^"]|"")*+"|(?!")[^,\r\n]*+)'
ROW = re.compile(rb"%s(?:,%s)*+(?=[\r\n])" % (FIELD, FIELD))
TOKENS = [b"a", b"x" * 29, b",", b'"', b'""', b',"', b'",', b"\n", b"\r", b"\r\n"]
CSV_TEXT = st.lists(st.sampled_from(TOKENS), max_size=25).map(b"".join)


def find_rows(data, start_range=range(10_000), max_multiline_bytes=10_000, keep_blank_lines=False):
    syntax = csv_rows.RowSyntax(
        delimiter=b",", max_multiline_bytes=max_multiline_bytes, keep_blank_lines=keep_blank_lines
    )
    return csv_rows.find_rows(syntax, data, start_range, False)


@given(CSV_TEXT, st.integers(0, 40), st.integers(1, 300), st.integers(1, 80), st.booleans())
def test_rows_match_the_regular_expression(data, min_start, start_limit, max_multiline_bytes, keep_blank_lines):
    expected_spans = []
    position = 0
    while position < start_limit:
        match = ROW.match(data, position)
        if not match or (len(match[0]) > max_multiline_bytes and re.search(rb"[\r\n]", match[0])):
            break
        is_inside_crlf = position > 0 and data.startswith(b"\r\n", position - 1)
        if position >= min_start and (match[0] or (keep_blank_lines and not is_inside_crlf)):
            expected_spans.append(match.span())
        position = match.end() + 1
    scan = find_rows(data, range(min_start, start_limit), max_multiline_bytes, keep_blank_lines)
    assert list(zip(scan.starts, scan.stops, strict=True)) == expected_spans
    assert scan.consumed_bytes == position


@given(CSV_TEXT)
def test_flips_since_the_last_reset_give_the_quoting_state(data):
    scan = find_rows(data)
    is_valid_prefix = re.fullmatch(rb'(?:%s[,\r\n])*+(?:%s|"(?:[^"]|"")*+)' % (FIELD, FIELD), data) is not None
    assert scan.error_code == (csv_rows.NO_ERROR if is_valid_prefix else csv_rows.TEXT_AFTER_QUOTE)
    if is_valid_prefix:
        flip_count, _ = csv_rows.count_final_flips(data, 0, b",")
        assert flip_count % 2 == scan.ends_in_quotes
