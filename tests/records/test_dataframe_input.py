"""A table, reader or series in memory is one record for each row."""

import io
import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from mapfold import Input, Job
from mapfold.records.dataframes import iter_pairs, iter_values

COLUMNS = {"city": ["Oslo", "Bern", None], "amount": [1, 2**62 + 1, 3]}
ROWS = [{"city": "Oslo", "amount": 1}, {"city": "Bern", "amount": 2**62 + 1}, {"city": None, "amount": 3}]
CSV_TEXT = pd.DataFrame(COLUMNS).to_csv(index=False)
TABLES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas-nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas-arrow": lambda: pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "pandas-categorical": lambda: pd.DataFrame(COLUMNS).astype("category"),
    "pandas-named-index": lambda: pd.DataFrame(COLUMNS).set_index("city"),
    "pandas-index-copy": lambda: pd.DataFrame(COLUMNS).set_index("city", drop=False),
    "pandas-filtered": lambda: pd.DataFrame(COLUMNS, index=[7, 3, 3]),
    "pandas-reader": lambda: pd.read_csv(io.StringIO(CSV_TEXT), dtype={"city": "str"}, chunksize=2),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars-categorical": lambda: pl.DataFrame(COLUMNS).cast({"city": pl.Categorical, "amount": pl.Int128}),
    "polars-lazy": lambda: pl.LazyFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow-batch": lambda: pa.record_batch(COLUMNS),
    "arrow-reader": lambda: pa.table(COLUMNS).to_reader(2),
    "arrow-dataset": lambda: ds.dataset(pa.table(COLUMNS)),
}


@pytest.mark.parametrize("name", TABLES)
def test_table_has_one_record_for_each_row(name):
    assert list(iter_values(TABLES[name]())) == ROWS
    assert list(iter_pairs(TABLES[name]())) == [tuple(row.values()) for row in ROWS]


@pytest.mark.parametrize("create_series", [pd.Series, pl.Series, pa.array, lambda items: pa.chunked_array([items])])
@pytest.mark.parametrize(
    "items",
    [
        list(range(9000)),
        [b"\0\xff", None],
        [Decimal("1.50"), None],
        [[1], [2, 3]],
        [datetime(2024, 1, 1, 0, 0, 0, 5), None],
        [timedelta(microseconds=1), None],
    ],
)
def test_series_elements_are_python_objects(create_series, items):
    assert repr(list(iter_values(create_series(items)))) == repr(items)


def test_pandas_series_pairs_are_index_and_value_unless_its_elements_are_tuples():
    assert list(iter_pairs(pd.Series({"a": 1, "b": 2}))) == [("a", 1), ("b", 2)]
    assert list(iter_pairs(pd.Series([("a", 1), ("b", 2)]))) == [("a", 1), ("b", 2)]


def test_pandas_index_labels_and_mixed_objects_are_preserved():
    frame = pd.DataFrame({0: pd.array([1, "x"], object), 1: [0.5, math.nan]}, pd.to_datetime([0, 0], utc=True))
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    expected = [{"index": epoch, 0: 1, 1: 0.5}, {"index": epoch, 0: "x", 1: math.nan}]
    assert repr(list(iter_values(frame))) == repr(expected)


@pytest.mark.parametrize("create_series", [pd.Series, pl.Series, pa.array])
def test_nanoseconds_are_preserved(create_series):
    times = np.array(["2024-01-01T00:00:00.000000001", "2024-01-01", "NaT"], "datetime64[ns]")
    nanosecond_time, midnight_time, null_time = iter_values(create_series(times))
    assert pd.Timestamp(nanosecond_time) == pd.Timestamp(times[0])
    assert repr([midnight_time, null_time]) == repr([datetime(2024, 1, 1), None])


def test_table_that_cannot_be_converted_without_loss_is_rejected():
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        list(iter_values(pa.table([[1], [2]], ["a", "a"])))
    with pytest.raises(ValueError, match="requires a table of two columns"):
        list(iter_pairs(pl.DataFrame({"a": [1], "b": [2], "c": [3]})))
    with pytest.raises(ValueError, match=r"column 'at' .* nanoseconds"):
        list(iter_values(pa.table({"at": pa.array([1], pa.time64("ns"))})))


@pytest.mark.parametrize("name", ["pandas", "polars", "arrow-reader"])
def test_job_reads_the_rows_of_a_table(inline_backend, name):
    assert list(Job().run(Input(values=TABLES[name]())).read()) == list(enumerate(ROWS))
    assert dict(Job().run(Input(pairs=TABLES[name]())).read()) == dict(zip(*COLUMNS.values(), strict=True))
