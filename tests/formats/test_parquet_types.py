"""Parquet input keeps exact values, in batches of bounded size."""

from contextlib import closing
from datetime import date, datetime

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapfold import Configuration, Job, ParquetInputFormat
from mapfold.errors import InputError
from mapfold.formats.tables.parquet_pages import measure_pages

AS_TEXT = {"mapfold.parquet.input.times.as.text": True}
NANOSECONDS = {"mapfold.parquet.input.int96.nanoseconds": True}
FAR_DATES = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), None, datetime(1969, 12, 31, 0, 0, 0, 1)]


def iter_batches(path, settings=None, size_bytes=200, columns=None):
    conf = Configuration(settings or {})
    input_format = ParquetInputFormat(columns)
    for split in input_format.splits([path], conf):
        with closing(input_format.reader(split, conf)) as reader:
            yield from reader.batches(size_bytes)


def read_rows(path, settings=None, columns=None):
    return [row for batch in iter_batches(path, settings, columns=columns) for _, row in batch]


def write_int96(table, path, **options):
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, **options)
    return path


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_keeps_every_year_at_any_depth(tmp_path, store_schema):
    timestamp_type = pa.timestamp("us")
    struct_type = pa.struct({"name": pa.large_string(), "history": pa.large_list(pa.struct({"at": timestamp_type}))})
    schema = pa.schema({"top": timestamp_type, "nested": struct_type, "by_name": pa.map_(pa.string(), timestamp_type)})
    expected = [
        {
            "top": time,
            "nested": time and {"name": "a", "history": [{"at": time}, None]},
            "by_name": time and {"k": time},
        }
        for time in FAR_DATES * 10
    ]
    path = write_int96(
        pa.Table.from_pylist(expected, schema), tmp_path / "in", row_group_size=7, store_schema=store_schema
    )
    assert read_rows(path) == expected
    assert read_rows(path, columns=["by_name", "top"])[1] == {"by_name": {"k": FAR_DATES[1]}, "top": FAR_DATES[1]}
    first_row = read_rows(path, AS_TEXT)[0]
    text = "9999-12-31 23:59:59.999999000"
    assert first_row == {"top": text, "nested": {"name": "a", "history": [{"at": text}, None]}, "by_name": {"k": text}}


def test_a_copy_of_int96_keeps_far_dates(inline_backend, tmp_path):
    path = write_int96(pa.table({"at": FAR_DATES}), tmp_path / "in")
    Job(input_format="parquet", output_format="parquet").run(path, tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["at"].to_pylist() == FAR_DATES


def test_int96_nanoseconds_are_kept_or_rejected(tmp_path):
    counts = [0] * 40 + [None, -1, 1_700_000_000_123_456_789]
    times = pa.array(counts, pa.timestamp("ns"))
    path = write_int96(pa.table({"at": times, "in_list": pa.ListArray.from_arrays(range(44), times)}), tmp_path / "in")
    for name in "at", "in_list":
        with pytest.raises(InputError, match=rf"'{name}.* has nanoseconds.*int96\.nanoseconds"):
            read_rows(path, columns=[name])
    rows = pa.concat_arrays([batch.values for batch in iter_batches(path, NANOSECONDS)])
    assert rows.field("at") == rows.field("in_list").flatten() == times
    expected_text = [None, "1969-12-31 23:59:59.999999999", "2023-11-14 22:13:20.123456789"]
    assert [row["at"] for row in read_rows(path, AS_TEXT)[40:]] == expected_text
    with pytest.raises(InputError, match="outside 1678 to 2261"):
        read_rows(write_int96(pa.table({"at": FAR_DATES}), tmp_path / "far"), NANOSECONDS)


@pytest.mark.parametrize(
    ("version", "markers", "is_julian"),
    [("2.4.8", [], True), ("3.5.1", ["legacyDateTime", "legacyINT96"], True), ("3.5.1", [], False)],
)
def test_dates_in_sparks_legacy_calendar_keep_their_labels(tmp_path, version, markers, is_julian):
    labels = [date(1, 1, 1), date(1000, 3, 1), date(1582, 10, 4), date(1582, 10, 15), date(2024, 2, 29)]
    days = np.array(labels, "datetime64[D]") + np.array([-2, 6, 10, 0, 0] if is_julian else 0, "timedelta64[D]")
    metadata = {f"org.apache.spark.{name}": version for name in ["version", *markers]}
    path = write_int96(pa.table({"day": days, "at": days.astype("datetime64[us]")}, metadata=metadata), tmp_path / "in")
    assert read_rows(path) == [{"day": label, "at": datetime(label.year, label.month, label.day)} for label in labels]


def test_intervals_are_months_days_and_milliseconds(tmp_path):
    path = tmp_path / "in.parquet"
    intervals = "values (interval '14 months 3 days 1.5 seconds'), (null)"
    duckdb.sql(f"select i, [i] as list, map {{1: i}} as by_id from ({intervals}) t(i)").write_parquet(str(path))
    interval = {"months": 14, "days": 3, "milliseconds": 1500}
    assert read_rows(path) == [{"i": value, "list": [value], "by_id": {1: value}} for value in (interval, None)]
    assert [row["list"] for row in read_rows(path, AS_TEXT)] == [["P14M3DT1.500S"], [None]]


@pytest.mark.parametrize("compression", ["none", "snappy", "lz4", "zstd"])
def test_page_bounds_count_every_row_and_cover_every_byte(tmp_path, compression):
    lengths = [0, 1, 3, 1, 1, 40, 2] * 30 + [1] * 100
    entries_by_column = {"text": "x" * 300, "zeros": "\0\0a" * 100}
    columns = {name: [[[entry, "b"]] * length for length in lengths] for name, entry in entries_by_column.items()}
    pq.write_table(pa.table(columns), tmp_path / "in", compression=compression, data_page_size=100, write_batch_size=64)
    parquet_file = pq.ParquetFile(tmp_path / "in")
    with open(tmp_path / "in", "rb") as file:
        for leaf_index in 0, 1:
            pages = measure_pages(
                file, parquet_file.metadata.row_group(0).column(leaf_index), parquet_file.schema.column(leaf_index)
            )
            assert len(pages) > 1
            assert sum(page.row_count for page in pages) == len(lengths)
            assert 600 * sum(lengths) <= sum(page.decoded_bytes for page in pages) < 700 * sum(lengths)


LARGE_ROW_BYTES = 20_000
LAYOUTS = {
    "dictionary": {},
    "plain": {"use_dictionary": False},
    "v2_pages": {"use_dictionary": False, "data_page_version": "2.0"},
    "prefixes": {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
    "row_groups": {"row_group_size": 3000},
    "categories": {"store_schema": True},
    "struct": {},
    "list": {},
    "numbers": {},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_batches_stay_bounded_when_large_rows_follow_small_ones(tmp_path, layout):
    indices = pa.array([None] * 100 + [0] * 2900 + [1] * 400, pa.int32())
    column = pa.array(["a", "x" * LARGE_ROW_BYTES]).take(indices)
    if layout == "categories":
        column = column.dictionary_encode()
    elif layout == "struct":
        column = pa.StructArray.from_arrays([indices, column], ["index", "text"])
    elif layout == "list":
        column = pa.ListArray.from_arrays(range(len(column) + 1), column)
    elif layout == "numbers":
        column = pa.array([[], [0] * (LARGE_ROW_BYTES // 8)]).take(indices)
    options = {"store_schema": False, "write_batch_size": 8, "data_page_size": 100_000} | LAYOUTS[layout]
    pq.write_table(pa.table({"value": column}), tmp_path / "in", **options)
    batches = list(iter_batches(tmp_path / "in", size_bytes=65_536))
    assert max(batch.size_bytes for batch in batches) < 1_300_000  # The large rows total 8 MB.
    assert len(batches) < 130
    assert pa.concat_arrays([batch.values.field("value") for batch in batches]).is_null() == column.is_null()
