"""Pairs map to rows by one rule, and JSON Lines, CSV and Parquet outputs neither drop nor coerce values."""

import csv
import gc
import math
import os
import uuid
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SINGLE_ATTEMPT, ListInputFormat
from mapfold import Batch, Configuration, Job, JobFailed, open_file
from mapfold.errors import RowError
from mapfold.formats.registry import resolve_output_format
from mapfold.formats.tables.csv_output import CsvOutputFormat
from mapfold.formats.tables.parquet import ParquetOutputFormat
from mapfold.formats.tables.row_mapping import batch_to_columns, pair_to_row, row_to_pair
from mapfold.records.columns import to_list

FORMATS = ["jsonl", "csv", "parquet"]
COMPRESS = "mapreduce.output.fileoutputformat.compress"
COLUMNS = "mapfold.output.columns"
Interval = namedtuple("Interval", "low high")


@dataclass
class PointRecord:
    x: int


@pytest.fixture
def write_pairs(inline_backend, tmp_path):
    """Return a function that runs a map-only job into `tmp_path / "out"`, with `pairs_per_part` in each part file."""

    def run_job(output_format, pairs, pairs_per_part=100, conf=None):
        job = Job(
            input_format=ListInputFormat(pairs, pairs_per_part),
            output_format=output_format,
            reducers=0,
            conf=SINGLE_ATTEMPT | (conf or {}),
        )
        return job.run("input", tmp_path / "out", overwrite=True)

    return run_job


def write_part(output_format, directory, *batches, conf=None):
    writer = resolve_output_format(output_format).writer(directory / "part", Configuration(conf))
    for pairs in batches:
        writer.write_batch(Batch.from_columns(*map(list, zip(*pairs, strict=True))))
    writer.close()
    [path] = directory.iterdir()
    return path


@pytest.mark.parametrize(
    ("pair", "names", "row"),
    [
        (("a", 1), None, {"key": "a", "value": 1}),
        ((None, 1), None, {"key": None, "value": 1}),
        ((None, {"n": 1}), None, {"n": 1}),
        (("a", {"n": 1}), None, {"key": "a", "n": 1}),
        (("a", {1: 2}), None, {"key": "a", "value": {1: 2}}),
        ((("a", 1), Interval(2, 3)), None, {"key_0": "a", "key_1": 1, "low": 2, "high": 3}),
        ((None, (1, 2)), None, {"value_0": 1, "value_1": 2}),
        ((PointRecord(1), None), None, {"x": 1}),
        (("a", 1), ["word", "n"], {"word": "a", "n": 1}),
        ((5, {"id": 5, "n": 1}), ["id", "n"], {"id": 5, "n": 1}),
        (("a", None), ["word"], {"word": "a"}),
        (("a", {"n": 1}), ["word", "m", "n"], {"word": "a", "m": None, "n": 1}),
    ],
)
def test_pair_maps_to_the_expected_row(pair, names, row):
    columns = batch_to_columns(Batch.from_columns([pair[0]], [pair[1]]), names)
    assert [(name, *to_list(column)) for name, column in columns.items()] == list(row.items())
    assert pair_to_row(*pair, names) == pair_to_row(*row_to_pair(dict(row))) == row


@pytest.mark.parametrize(
    ("pairs", "names", "error_pattern"),
    [
        ([("a", {"n": 1}), ("a", {"key": 1})], None, "both fill the column 'key'"),
        ([(None, {"n": 1}), (None, {"m": 1})], None, "one row has the columns"),
        ([(None, (1, 2)), ("a", (1, 2))], None, "one row has the columns"),
        ([(None, {"n": 1}), (7, {"n": 1})], ["n"], "both fill"),
        ([(None, {"n": 1}), (None, {"m": 1})], ["n"], "'m' is not among"),
        ([(None, (1, 2, 3)), (None, (1, 2))], ["a", "b", "c"], r"fills 2 column.*\(None,\) fills one"),
    ],
)
def test_mismatched_pair_raises_with_its_row_index(pairs, names, error_pattern):
    with pytest.raises(RowError, match=error_pattern) as exc_info:
        batch_to_columns(Batch.from_columns(*map(list, zip(*pairs, strict=True))), names)
    assert exc_info.value.row == 1


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("codec", [None, "zstd"])
def test_output_round_trips(write_pairs, tmp_path, format_name, codec):
    pairs = [("a\r\nb", {"x;y": 'é,"', "z": ""}), (" ", {"z": "007", "x;y": "\ufeff"})]
    result = write_pairs(format_name, pairs, 1, codec and {COMPRESS: True, f"{COMPRESS}.codec": codec})
    assert list(result.read()) == pairs
    reread_records = Job(input_format=format_name, reducers=0).run(tmp_path / "out").read()
    assert [row for _, row in reread_records] == [pair_to_row(*pair) for pair in pairs]
    part = min((tmp_path / "out").glob("part-*"))
    if format_name == "parquet":
        assert pq.read_metadata(part).row_group(0).column(0).compression == (codec or "snappy").upper()
    else:
        assert part.name == f"part-m-00000.{format_name}" + (".zst" if codec else "")


@pytest.mark.slow
def test_json_lines_preserve_values_that_msgspec_would_change(write_pairs, tmp_path_factory):
    pairs = [(1.0, 0.5), (2**70, 1e16), (1, date(2024, 1, 2)), (np.int8(1), {3, 1, 2})]
    lines = [
        '{"key":1.0,"value":0.5}',
        '{"key":1180591620717411303424,"value":1e16}',
        '{"key":1,"value":"2024-01-02"}',
        '{"key":1,"value":[1,2,3]}',
    ]
    for batches in [pairs], [[pair] for pair in pairs]:
        assert write_part("jsonl", tmp_path_factory.mktemp("part"), *batches).read_text().splitlines() == lines
    with pytest.raises(JobFailed, match="no representation for bytes"):
        write_pairs("jsonl", [("a", b"x")])
    with pytest.raises(JobFailed, match="the same as text"):
        write_pairs("jsonl", [("a", {"x": {1: "a", "1": "b"}})])


@settings(max_examples=60)
@given(st.lists(st.tuples(st.text('a,"\r\n é'), st.none() | st.floats() | st.floats(-1e10, 1e10)), min_size=1))
def test_csv_fields_match_python_string_formatting(tmp_path_factory, pairs):
    with open(write_part("csv", tmp_path_factory.mktemp("part"), pairs), newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [
            ["key", "value"],
            *([key, "" if value is None else str(value)] for key, value in pairs),
        ]


def test_csv_accepts_a_delimiter_and_preserves_a_single_null_field(write_pairs, tmp_path):
    result = write_pairs(CsvOutputFormat(["word"], "tab", header=False), [("a\tb", None), (None, None)])
    assert (tmp_path / "out" / "part-m-00000.csv").read_text() == '"a\tb"\n""\n'
    assert list(result.read()) == [(None, {"word": "a\tb"}), (None, {"word": ""})]


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["csv", "parquet"])
@pytest.mark.parametrize("pairs_per_part", [1, 2])
def test_rows_with_different_fields_fail_unless_columns_are_declared(
    write_pairs, tmp_path, format_name, pairs_per_part
):
    pairs = [(None, {"a": "1"}), (None, {"b": "2"})]
    with pytest.raises(JobFailed, match="one row has the columns"):
        write_pairs(format_name, pairs, pairs_per_part)
    assert not list(tmp_path.glob("[!.]*"))
    missing_value = "" if format_name == "csv" else None
    assert [row for _, row in write_pairs(format_name, pairs, pairs_per_part, {COLUMNS: "a,b"}).read()] == [
        {"a": "1", "b": missing_value},
        {"a": missing_value, "b": "2"},
    ]


@pytest.mark.slow
def test_csv_parts_have_the_same_column_order(write_pairs, tmp_path):
    pairs = [(None, {"x": 1, "y": 2, "z": 3}), (None, {"z": None, "y": "", "x": 'a,"\n'})]
    write_pairs("csv", pairs, 1)
    assert (tmp_path / "out" / "part-m-00001.csv").read_text() == 'x,y,z\n"a,""\n","",\n'
    compressed_result = write_pairs(CsvOutputFormat(delimiter="||"), pairs, 1, {COMPRESS: True})
    assert list(list(compressed_result.read())[1][1].items()) == [("x", 'a,"\n'), ("y", ""), ("z", "")]


@pytest.mark.parametrize("first_value", ["sep=;", "\ufeffx"])
def test_headerless_csv_round_trips_for_any_first_row(write_pairs, first_value):
    pairs = [(None, {"x": first_value}), (None, {"x": "b"})]
    assert list(write_pairs(CsvOutputFormat(["x"], header=False), pairs).read()) == pairs


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_the_key_can_be_dropped(write_pairs, format_name):
    drop_key_setting = "mapfold.output.drop.key"
    with pytest.raises(JobFailed, match=drop_key_setting):
        write_pairs(format_name, [(0, {"key": "a"})])
    assert list(write_pairs(format_name, [(0, {"key": "a", "n": "b"})], conf={drop_key_setting: True}).read()) == [
        ("a", {"n": "b"})
    ]
    assert list(write_pairs(format_name, [(0, "a"), ((1, 2), "b")], conf={drop_key_setting: True}).read()) == [
        (None, {"value": value}) for value in "ab"
    ]


@pytest.mark.parametrize("reducer_count", [0, 1])
def test_parquet_is_copied_with_its_types(inline_backend, tmp_path, reducer_count):
    schema = pa.schema({"i": pa.int32(), "f": pa.float32(), "u": pa.uint64(), "id": pa.uuid()})
    table = pa.table([[1], [0.3], [2**64 - 1], [bytes(16)]], schema=schema)
    pq.write_table(table, tmp_path / "in")
    job = Job(
        input_format="parquet", output_format="parquet", reducers=reducer_count, conf={"mapfold.output.drop.key": True}
    )
    job.run(tmp_path / "in", tmp_path / "out")
    assert pq.read_table(tmp_path / "out") == table


@pytest.mark.slow
def test_parquet_round_trips_uuids(write_pairs):
    pairs = [("a", uuid.UUID(int=0)), ("b", None)]
    assert list(write_pairs("parquet", pairs, 1).read()) == list(write_pairs("parquet", pairs).read()) == pairs


NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
SPARSE_ROWS = [
    {"n": None, "tags": [], "at": None, "deep": {"a": None, "b": 1}, "price": Decimal("1.5"), "by": None},
    {"n": 2**53 + 1, "tags": None, "at": None, "deep": None, "price": Decimal("100.25"), "by": {1: "a"}},
    {"tags": ["x"], "n": 1, "at": NOON, "deep": {"b": 2, "a": [1]}, "price": None, "by": None},
]


def test_parquet_parts_share_a_schema_though_some_have_only_none(write_pairs, tmp_path):
    assert [row for _, row in write_pairs("parquet", [(None, row) for row in SPARSE_ROWS], 1).read()] == SPARSE_ROWS
    assert pyarrow.dataset.dataset(tmp_path / "out").to_table().to_pylist(maps_as_pydicts="strict") == SPARSE_ROWS
    actual_rows = duckdb.execute(
        "select n, tags from read_parquet(?)", [str(tmp_path / "out" / "*.parquet")]
    ).fetchall()
    assert actual_rows == [(row["n"], row["tags"]) for row in SPARSE_ROWS]


def test_a_parquet_column_type_may_be_inferred_after_row_groups_are_written(tmp_path):
    path = write_part("parquet", tmp_path, *([(None, row)] for row in SPARSE_ROWS), conf={"parquet.block.size": 1})
    assert pq.read_table(path).to_pylist(maps_as_pydicts="strict") == SPARSE_ROWS
    assert pq.read_metadata(path).num_row_groups == 3


@pytest.mark.slow
def test_open_parquet_writers_share_the_row_group_budget(tmp_path):
    gc.collect()  # Unclosed writers from other tests would count as open.
    row_batch = Batch.from_columns(np.arange(100), np.arange(100))  # 1,600 bytes.
    conf = Configuration({"parquet.block.size": 3000})
    row_group_counts = []
    for writer_count in 1, 2:
        paths = [tmp_path / f"part-{writer_count}-{index}" for index in range(writer_count)]
        writers = [ParquetOutputFormat().writer(path, conf) for path in paths]
        for _ in range(4):
            writers[0].write_batch(row_batch)
        for writer in writers:
            writer.close()
        row_group_counts.append(pq.read_metadata(f"{paths[0]}.parquet").num_row_groups)
    assert row_group_counts == [2, 4]


@pytest.mark.parametrize("columns", [None, {"word": str, "n": int}])
def test_empty_parts_leave_parquet_readable(inline_backend, tmp_path, columns):
    job = Job(input_format=ListInputFormat([("b", 1)], 1), output_format=ParquetOutputFormat(columns), reducers=3)
    job.run("input", tmp_path / "out")
    assert duckdb.execute("from read_parquet(?)", [str(tmp_path / "out" / "*.parquet")]).fetchall() == [("b", 1)]


@pytest.mark.slow
@pytest.mark.parametrize("pairs_per_part", [1, 2])
@pytest.mark.parametrize(
    "values",
    [
        (1, 1.5),
        (1, True),
        ("a", b"b"),
        ([1], [1.5]),
        ([{"a": 1}], [{"b": 1}]),
        (1, 2**64),
        (datetime(2024, 1, 1), date(2024, 1, 1)),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)),
    ],
)
def test_parquet_rejects_values_that_arrow_would_coerce(write_pairs, values, pairs_per_part):
    with pytest.raises(JobFailed, match=r"in the column 'value'.*declare"):
        write_pairs("parquet", [("k", value) for value in values], pairs_per_part)


@pytest.mark.slow
def test_declared_parquet_type_accepts_only_representable_values(write_pairs):
    assert repr(list(write_pairs("parquet", [("a", 1), ("b", 1.5)], 2, {COLUMNS: "key,value:float"}).read())) == repr(
        [("a", 1.0), ("b", 1.5)]
    )
    counts = [("a", {"by": {"x": 1}}), ("b", {"by": {}})]
    assert (
        list(write_pairs(ParquetOutputFormat({"key": str, "by": pa.map_(pa.string(), pa.int8())}), counts).read())
        == counts
    )
    for data_type, valid_value, invalid_value in (
        (float, 0.5, 2**53 + 1),
        (int, 1, 1.5),
        (int, 1, "1"),
        (pa.int8(), 1, 300),
        (pa.float32(), math.inf, 1e300),
    ):
        with pytest.raises(JobFailed, match="in the column 'n'") as exc_info:
            write_pairs(
                ParquetOutputFormat({"k": str, "n": data_type}),
                [("a", valid_value), ("b", invalid_value), ("c", valid_value)],
            )
        assert exc_info.value.failure.record == repr(("b", invalid_value))


@pytest.mark.servers
@pytest.mark.parametrize("format_name", FORMATS)
def test_tables_round_trip_through_s3(inline_backend, format_name):
    assert os.environ["AWS_ENDPOINT_URL"] == os.environ["MAPFOLD_TEST_S3"]
    output = f"s3://mapfold/{uuid.uuid4().hex}"
    pairs = [("a", "" if format_name == "csv" else None), ("b", "x")]
    assert (
        list(
            Job(input_format=ListInputFormat(pairs, 1), output_format=format_name, reducers=0)
            .run("input", output)
            .read()
        )
        == pairs
    )
    reread_records = Job(input_format=format_name, reducers=0).run(output).read()
    assert [row for _, row in reread_records] == [pair_to_row(*pair) for pair in pairs]
    if format_name == "parquet":
        with open_file(f"{output}/part-m-00000.parquet", {}) as file:
            assert pq.read_schema(file).field("value").type == pa.string()


def test_converting_a_table_puts_no_offset_into_a_column(inline_backend, write_file, tmp_path):
    job = Job(input_format="jsonl", output_format="csv", conf={COLUMNS: "city,amount"})
    result = job.run(write_file('{"amount": 1}\n{"amount": 2}\n'), tmp_path / "out")
    assert [row for _, row in result.read()] == [{"city": "", "amount": "1"}, {"city": "", "amount": "2"}]
