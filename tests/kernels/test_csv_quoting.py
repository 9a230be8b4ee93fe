"""The CSV quoting kernel agrees with plain Python."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.csv_quoting import quote_fields

FIELDS = st.lists(st.sampled_from([b"a", b"x" * 29, b'"', b"\r", b"\n", b",", b">"]), max_size=4).map(b"".join)


@given(st.lists(FIELDS | st.none(), max_size=8), st.sampled_from([b",", b"<>"]))
def test_only_empty_fields_and_fields_with_special_bytes_are_quoted(fields, delimiter):
    def quote_field(field):
        if field is None or (field and set(field).isdisjoint(b'"\r\n' + delimiter)):
            return field
        return b'"' + field.replace(b'"', b'""') + b'"'

    column = pa.array([b"sliced off", *fields])[1:]
    assert quote_fields(column, delimiter).to_pylist() == list(map(quote_field, fields))
