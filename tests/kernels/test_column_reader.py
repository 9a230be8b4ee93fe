"""The native readers return what Arrow's own conversion returns, for nulls, slices and nested structs."""

from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapfold.native.language import KernelError
from mapfold.records.column_readers import create_row_iterator_factory
from mapfold.records.column_types import OBJECT_TYPE
from mapfold.records.columns import arrow_to_list, to_list

STRATEGIES_BY_TYPE = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.string(): st.text(max_size=3),
    pa.large_string(): st.text(max_size=3),
    pa.binary(): st.binary(max_size=3),
    pa.large_binary(): st.binary(max_size=3),
    pa.date32(): st.dates(),
    pa.decimal128(5, 1): st.just(Decimal("1.5")),
    pa.list_(pa.int8()): st.lists(st.integers(0, 9), max_size=2),
}
DATA_TYPES = st.recursive(
    st.sampled_from(list(STRATEGIES_BY_TYPE)),
    lambda field_types: st.dictionaries(st.sampled_from("01a"), field_types, min_size=1).map(pa.struct),
    max_leaves=4,
)


def create_row_strategy(data_type):
    if pa.types.is_struct(data_type):
        return st.none() | st.fixed_dictionaries({field.name: create_row_strategy(field.type) for field in data_type})
    return st.none() | STRATEGIES_BY_TYPE[data_type]


@settings(max_examples=100)
@given(DATA_TYPES, st.data())
def test_rows_equal_those_of_arrow(data_type, data):
    rows = data.draw(st.lists(create_row_strategy(data_type), max_size=4)) * 3
    column = pa.array(rows, data_type)[data.draw(st.integers(0, len(rows))) :]
    assert repr(arrow_to_list(column)) == repr(column.to_pylist())


def test_invalid_utf8_in_a_field_is_kept_as_surrogates():
    texts = pa.array([b"a\xff"]).view(pa.string())
    assert to_list(pa.StructArray.from_arrays([texts], ["text"])) == [{"text": "a\udcff"}]


def test_a_list_in_a_table_row_is_a_new_object_on_each_pass():
    iter_rows = create_row_iterator_factory(pa.array([{"tags": [1]}, {"tags": [2]}]), [iter(())])
    for row in iter_rows(0, 2):
        row["tags"].clear()
    assert list(iter_rows(0, 2)) == [{"tags": [1]}, {"tags": [2]}]


@pytest.mark.parametrize("cell", [b"", b"\xff", b"\x09\xff\xff", b"\x0f\xff\xff\xff\xff"])
def test_a_malformed_cell_raises(cell):
    with pytest.raises(KernelError, match="failed"):
        to_list(pa.array([cell], OBJECT_TYPE))
