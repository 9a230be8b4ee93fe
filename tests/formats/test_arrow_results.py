"""Arrow streams as the input and the result of a job."""

import sys
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapfold import (
    ByKeyOutputFormat,
    CsvOutputFormat,
    Input,
    InputError,
    Job,
    JsonLinesOutputFormat,
    ParquetOutputFormat,
    reducers,
)

pytestmark = pytest.mark.usefixtures("inline_backend")

COLUMNS = {"city": ["Oslo", "Bern", None], "amount": [1, 2, 3]}
ROWS = pa.table(COLUMNS).to_pylist()


class BareStream:
    """Has only the stream protocol."""

    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(COLUMNS).__arrow_c_stream__(requested_schema)


@pytest.mark.slow
def test_each_kind_of_table_yields_index_and_row(write_file):
    table = pa.table(COLUMNS)
    tables = [pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS), duckdb.from_arrow(table), table.to_reader(2), BareStream()]
    assert list(Job(reducers=0).run(tables).read()) == list(enumerate(ROWS)) * len(tables)
    assert list(Job(reducers=0).run(pd.DataFrame(COLUMNS)).read()) == list(enumerate(ROWS))

    path = write_file("line\n")
    inputs = [Input([table, path], mapper=lambda key, value: [(key, type(value).__name__)]), path]
    assert [value for _, value in Job(reducers=0).run(inputs).read()] == ["dict", "dict", "dict", "str", "line"]
    assert list(Job().run(pd.Series([str(path)])).read()) == [(0, "line")]


def test_table_survives_a_job_without_a_mapper():
    table = pa.table(
        {
            "day": [date(2026, 1, 1), None],
            "time": [datetime(2026, 1, 1, 3), None],
            "price": [None, Decimal("1.50")],
            "data": [b"\xff", b""],
        }
    )
    assert Job().run(table).to_arrow() == table
    nested_table = pa.table({"tags": [["a"], []], "point": [{"x": 1}, None]})
    assert Job().run(nested_table).to_arrow() == nested_table


def test_long_stream_has_consecutive_indices_and_several_splits():
    batches = (pa.record_batch({"number": range(start, start + 5000)}) for start in range(0, 20_000, 5000))
    stream = pa.RecordBatchReader.from_batches(pa.schema({"number": pa.int64()}), batches)
    result = Job(mapper=lambda index, row: [(index == row["number"], 1)], reducer=reducers.sum).run(stream)
    assert list(result.read()) == [(True, 20_000)]
    assert result.steps[0].maps >= 4


def test_columns_are_those_of_parquet_output(tmp_path):
    pairs = [(("a", 1), {"total": None, "tags": []}), (("b", 2), {"total": 2**60 + 1, "tags": ["x"]})]
    job = Job(output_format="parquet", reducers=0)
    parquet_result = job.run(Input(pairs=pairs), tmp_path / "out")
    expected_table = pq.read_table(tmp_path / "out").sort_by("key_0")
    for result in parquet_result, job.run(Input(pairs=pairs)):
        assert result.to_arrow() == pa.table(result) == expected_table
        assert result.to_polars().to_dicts() == pl.DataFrame(result).to_dicts() == expected_table.to_pylist()
        assert result.to_pandas()["total"].tolist() == [pd.NA, 2**60 + 1]
        assert duckdb.sql("select key_0, total from result").fetchall() == [("a", None), ("b", 2**60 + 1)]


class UppercaseFormat(ParquetOutputFormat):
    def reader(self, path, conf):
        return ((key.upper(), value) for key, value in super().reader(path, conf))


@pytest.mark.parametrize(
    ("output_format", "expected_columns"),
    [
        ("text", {"key": ["a", "b"], "value": ["1", "2"]}),
        ("csv", {"key": ["a", "b"], "value": ["1", "2"]}),
        (CsvOutputFormat(["word", "count"], dialect="spreadsheet"), {"word": ["a", "b"], "count": ["1", "2"]}),
        ("jsonl", {"key": ["a", "b"], "value": [1, 2]}),
        ("mapfile", {"key": ["a", "b"], "value": [1, 2]}),
        (ByKeyOutputFormat(ParquetOutputFormat(["count"]), "word"), {"count": [1, 2], "word": ["a", "b"]}),
        (UppercaseFormat(), {"key": ["A", "B"], "value": [1, 2]}),
        ("null", {}),
    ],
)
def test_each_format_is_read_as_a_table(tmp_path, output_format, expected_columns):
    result = Job(output_format=output_format).run(Input(pairs=[("a", 1), ("b", 2)]), tmp_path / "out")
    assert result.to_arrow() == pa.table(result) == pa.table(expected_columns)


def test_database_output_is_read_as_a_table(tmp_path):
    (tmp_path / "cities.db").touch()
    job = Job(output_format="sql", conf={"mapreduce.jdbc.output.table.name": "cities"})
    assert job.run(pa.table(COLUMNS), f"sqlite:///{tmp_path}/cities.db").to_arrow().to_pylist() == ROWS


def test_errors_name_their_cause(tmp_path, monkeypatch):
    with pytest.raises(Exception, match="in the column 'value'"):
        Job().run(Input(pairs=[("a", 1), ("b", "x")])).to_arrow()
    result = Job(output_format="parquet").run(pa.table(COLUMNS), tmp_path / "out")
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(ImportError, match="pip install polars"):
        result.to_polars()
    next((tmp_path / "out").glob("part-*")).unlink()
    with pytest.raises(InputError, match="was deleted"):
        result.to_arrow()


def test_duckdb_interval_reaches_the_mapper():
    table = duckdb.sql("select interval 14 month + interval 2 day as period")
    job = Job(mapper=lambda index, row: [(row["period"].months, row["period"])])
    assert list(job.run(table).read()) == [(14, pa.MonthDayNano([14, 2, 0]))]


def test_json_lines_result_has_the_declared_columns(tmp_path):
    scores_type = pa.map_(pa.string(), pa.int64())
    job = Job(output_format=JsonLinesOutputFormat({"total": float, "scores": scores_type, "day": date}))
    rows = [{"total": 1, "scores": {"a": 1}, "day": date(2026, 1, 2)}, {"total": 2.5, "scores": {"b": 2}}]
    assert job.run(Input(pairs=[(None, row) for row in rows]), tmp_path / "rows").to_arrow().to_pydict() == {
        "total": [1.0, 2.5],
        "scores": [[("a", 1)], [("b", 2)]],
        "day": ["2026-01-02", None],
    }
    assert job.run(Input(pairs=[]), tmp_path / "empty").to_arrow().column_names == ["total", "scores", "day"]
