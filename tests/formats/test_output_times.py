"""NumPy and pandas times are written as their values, `NaT` as null, or the job fails."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapfold import Input, Job, JobFailed, ParquetOutputFormat

pytestmark = pytest.mark.usefixtures("inline_backend")

TEXT = "2024-01-02T03:04:05.123456789"
NANOSECONDS = 1_704_164_645_123_456_789
ROW = {
    "no_fraction": np.datetime64("2024-01-02T03:04:05", "ns"),
    "numpy": np.datetime64(TEXT),
    "pandas": pd.Timestamp(TEXT),
    "missing": pd.NaT,
    "numpy_missing": np.datetime64("NaT", "ns"),
    "nested": [np.array([TEXT, "NaT"], "datetime64[ns]"), [pd.NaT, pd.NA]],
}


def write_rows(output_format, output_directory, *inputs):
    """Write one part for each list of rows in `inputs`."""
    job = Job(mapper=lambda index, rows: [(None, row) for row in rows], output_format=output_format, reducers=0)
    return job.run([Input(values=[rows]) for rows in inputs], output_directory)


@pytest.mark.parametrize("format_name", ["jsonl", "text"])
def test_json_has_iso_text_and_null(tmp_path, format_name):
    write_rows(format_name, tmp_path / "out", [ROW])
    [part] = tmp_path.glob("out/part-*")
    expected = ["2024-01-02T03:04:05", TEXT, TEXT, None, None, [[TEXT, None], [None, None]]]
    assert list(json.loads(part.read_text()).values()) == expected


def test_csv_has_nanoseconds_and_empty_fields(tmp_path):
    write_rows("csv", tmp_path / "out", [ROW])
    fields = (tmp_path / "out/part-m-00000.csv").read_text().splitlines()[1].split(",")
    assert [pd.Timestamp(field) for field in fields[:3]] == [ROW["no_fraction"], ROW["pandas"], ROW["pandas"]]
    assert fields[3:5] == ["", ""]


def test_parquet_has_timestamps_with_nanoseconds_and_nulls(tmp_path):
    write_rows("parquet", tmp_path / "out", [ROW])
    table = pq.read_table(tmp_path / "out")
    assert table["no_fraction"].to_pylist() == [datetime(2024, 1, 2, 3, 4, 5)]
    assert table["numpy"] == table["pandas"] == pa.chunked_array([[NANOSECONDS]], pa.timestamp("ns"))
    assert table["missing"].null_count == table["numpy_missing"].null_count == 1
    assert table["nested"].cast(pa.list_(pa.list_(pa.int64()))).to_pylist() == [[[NANOSECONDS, None], [None, None]]]


def test_parquet_parts_are_unified_to_nanoseconds(tmp_path):
    microsecond_row = {"at": datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), "took": timedelta(microseconds=2)}
    nanosecond_row = {"at": pd.Timestamp(TEXT, tz="Etc/GMT-1"), "took": pd.Timedelta(1500, "ns")}
    write_rows("parquet", tmp_path / "out", [microsecond_row], [nanosecond_row, microsecond_row])
    table = pq.read_table(tmp_path / "out").sort_by("took")
    assert table["at"] == pa.chunked_array([[NANOSECONDS - 3600 * 10**9, 10**9, 10**9]], pa.timestamp("ns", "UTC"))
    assert table["took"] == pa.chunked_array([[1500, 2000, 2000]], pa.duration("ns"))


@pytest.mark.parametrize(
    ("output_format", "inputs", "message"),
    [
        (ParquetOutputFormat({"at": datetime}), [[ROW["pandas"]]], "would lose data"),
        ("parquet", [[ROW["numpy"], datetime.max]], "64-bit nanoseconds"),
        ("parquet", [[ROW["numpy"]], [datetime.max]], "does not fit"),
        ("jsonl", [[np.timedelta64(1500, "ns")]], "no representation for timedelta64"),
    ],
)
def test_time_that_the_output_cannot_represent_fails_the_job(tmp_path, output_format, inputs, message):
    with pytest.raises(JobFailed, match=message):
        write_rows(output_format, tmp_path / "out", *[[{"at": time} for time in times] for times in inputs])
