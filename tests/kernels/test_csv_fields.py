"""The CSV field kernel agrees with a regular expression, for any dialect and any row."""

import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.csv_fields import make_field_syntax, split_rows

NULL_VALUES = ["N", "\\N", '"N"']
CHARACTERS_BY_ESCAPE = {'"': '"', "\\": "\\", "0": "\0"}
TOKENS = [*'N0,|§©"\\', "x" * 29, '""', '"N"']
ROWS = st.lists(st.lists(st.sampled_from(TOKENS), max_size=12).map("".join), max_size=6)


def split_row(row, delimiter):
    """Return the fields of `row`, in which a backslash is the escape character."""

    def decode_sequence(match):
        return (CHARACTERS_BY_ESCAPE | {delimiter[0]: delimiter[0]}).get(match[1], match[0])

    separator = re.escape(delimiter)
    fields = []
    for match in re.finditer(rf'{separator}(?:"((?:\\.|""|[^"])*+)")?((?:\\.|(?!{separator}).)*+)', delimiter + row):
        quoted_text, unquoted_text = match.groups()
        text = re.sub(r'[\\"](.)', decode_sequence, quoted_text or "") + re.sub(
            r"\\(.)", decode_sequence, unquoted_text
        )
        fields.append(None if not row or (quoted_text is None and unquoted_text in NULL_VALUES) else text)
    return fields


@given(ROWS, st.sampled_from([",", "||", "§"]), st.integers(1, 4))
def test_fields_match_the_regular_expression(rows, delimiter, column_count):
    syntax = make_field_syntax(delimiter, '"', "\\", CHARACTERS_BY_ESCAPE, NULL_VALUES)
    offsets = np.cumsum([0, *(len(row.encode()) for row in rows)])
    cells, field_counts = split_rows(syntax, "".join(rows).encode(), offsets[:-1], offsets[1:], column_count)
    cells.validate(full=True)
    for row_index, row in enumerate(rows):
        expected_fields = split_row(row, delimiter)
        assert field_counts[row_index] == min(len(expected_fields), column_count + 1)
        assert cells.to_pylist()[row_index :: len(rows)] == (expected_fields + [None] * column_count)[:column_count]
