"""Avro input and output, and ORC input."""

import io
import subprocess
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from uuid import UUID

import fastavro
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import orc

from helpers import SPLIT_SIZE
from mapfold import (
    AvroInputFormat,
    AvroOutputFormat,
    Batch,
    ByKeyOutputFormat,
    Configuration,
    Input,
    InputError,
    Job,
    OrcInputFormat,
)
from mapfold.errors import RowError, ValidationError
from mapfold.formats.registry import resolve_input_format, resolve_output_format
from repository_paths import ROOT_DIRECTORY
from table_reading import read_rows

ROWS = [{"id": index, "text": f"row {index}" if index % 3 else None} for index in range(30)]
TYPED_ROW = {
    "flag": True,
    "price": Decimal("-1.50"),
    "day": date(2026, 1, 2),
    "local": datetime(2026, 1, 2, 3, 4, 5, 6),
    "instant": datetime(1969, 1, 2, 3, 4, 5, 6, UTC),
    "data": b"\xff",
    "items": [1.5, None],
    "point": {"x": 1, "inner": {"y": "z"}},
}


def serialize_avro(rows, codec="null"):
    fields = [{"name": "id", "type": "long"}, {"name": "text", "type": ["null", "string"]}]
    file = io.BytesIO()
    schema = {"type": "record", "name": "Row", "fields": fields}
    fastavro.writer(file, schema, rows, codec, sync_interval=40, sync_marker=bytes(range(16)))
    return file.getvalue()


def serialize_orc(rows):
    file = io.BytesIO()
    orc.write_table(pa.Table.from_pylist(rows), file, batch_size=7, stripe_size=1)
    return file.getvalue()


def write_avro_part(directory, batches, **options):
    writer = AvroOutputFormat(**options).writer(directory / "part-r-00000", Configuration())
    with closing(writer):
        for rows in batches:
            writer.write_batch(Batch.from_columns(None, rows))
    return directory / "part-r-00000.avro"


FORMATS = pytest.mark.parametrize(
    ("format_class", "serialize_rows"), [(AvroInputFormat, serialize_avro), (OrcInputFormat, serialize_orc)]
)


@FORMATS
def test_each_row_has_one_split_and_its_index_as_key(write_file, format_class, serialize_rows):
    path = write_file(serialize_rows(ROWS), "in")
    for split_bytes, min_split_count in (23, 5), (200, 2), (1 << 20, 1):
        conf = Configuration({SPLIT_SIZE: split_bytes})
        records_by_split = []
        for split in format_class().splits([str(path)], conf):
            with closing(format_class().reader(split, conf)) as reader:
                records_by_split.append(list(reader))
        assert [record for records in records_by_split for record in records] == list(enumerate(ROWS))
        assert sum(map(bool, records_by_split)) >= min_split_count


@FORMATS
def test_columns_and_partitions_are_selected(write_file, tmp_path, format_class, serialize_rows):
    write_file(serialize_rows(ROWS), "table/day=3/in")
    table = tmp_path / "table"
    assert read_rows(format_class(), table, 200) == [row | {"day": 3} for row in ROWS]
    assert read_rows(format_class(["day", "id"], {"day": str}), table) == [{"day": "3", "id": n} for n in range(30)]
    assert read_rows(format_class(), table, conf={format_class.columns_setting.name: "day"}) == [{"day": 3}] * 30
    with pytest.raises(InputError, match="no columns named 'txet'"):
        read_rows(format_class(["txet"]), table)


@FORMATS
@pytest.mark.slow
def test_truncation_is_an_error_except_between_avro_blocks(write_file, format_class, serialize_rows):
    data = serialize_rows(ROWS[:9])
    for length in range(len(data)):
        if format_class is AvroInputFormat and data[:length].endswith(bytes(range(16))):
            continue
        path = write_file(data[:length], "in")
        with pytest.raises(InputError, match="truncated") as error_info:
            read_rows(format_class(), path, 150)
        assert error_info.value.file == str(path)
        assert error_info.value.offset is not None


@pytest.mark.slow
def test_changed_byte_in_a_snappy_block_is_an_error(write_file):
    data = serialize_avro(ROWS[:9], "snappy")
    for index in range(data.index(bytes(range(16))), len(data)):
        with pytest.raises(InputError):
            read_rows(AvroInputFormat(), write_file(data[:index] + bytes([data[index] ^ 2]) + data[index + 1 :], "in"))


def test_avro_values_that_are_not_records_and_invalid_text(write_file):
    file = io.BytesIO()
    fastavro.writer(file, "string", ["caf?"])
    path = write_file(file.getvalue().replace(b"caf?", b"caf\xe9"), "in.avro")
    assert read_rows(AvroInputFormat(), path, conf={"mapfold.input.errors": "replace"}) == ["caf\ufffd"]
    with pytest.raises(InputError, match=r"mapfold\.input\.errors"):
        read_rows(AvroInputFormat(), path)


def test_orc_types(write_file):
    assert read_rows(OrcInputFormat(), write_file(serialize_orc([TYPED_ROW]), "in.orc")) == [TYPED_ROW]
    path = write_file(b"", "times.orc")
    orc.write_table(pa.table({"time": pa.array([1], pa.timestamp("ns"))}), path)
    rows = read_rows(OrcInputFormat(), path, conf={"mapfold.orc.input.times.as.text": True})
    assert rows == [{"time": "1970-01-01 00:00:00.000000001"}]


@pytest.mark.parametrize("compression", [None, "none", "gzip", "bzip2", "zstd"])
def test_avro_types_round_trip_after_the_schema_widens(tmp_path, compression):
    row = TYPED_ROW | {"id": UUID(int=7), "clock": time(1, 2, 3, 4)}
    path = write_avro_part(tmp_path, [[dict.fromkeys(row)], [row]], compression=compression)
    assert read_rows(AvroInputFormat(), path) == [dict.fromkeys(row), row]
    assert list(tmp_path.iterdir()) == [path]


def test_avro_is_exchanged_with_polars(tmp_path):
    row = {name: TYPED_ROW[name] for name in ("flag", "price", "day", "local", "data", "items")}
    assert pl.read_avro(write_avro_part(tmp_path, [[row]])).to_dicts() == [row]
    pl.DataFrame([row]).write_avro(tmp_path / "polars.avro", "deflate")
    assert read_rows(AvroInputFormat(), tmp_path / "polars.avro") == [row]


def test_avro_maps_are_declared(tmp_path):
    rows = [{"counts": {"a b": 1}}, {"counts": {}}]
    path = write_avro_part(tmp_path, [rows], columns={"counts": pa.map_(pa.string(), pa.int64())})
    assert read_rows(AvroInputFormat(), path) == rows


@pytest.mark.parametrize(
    ("row", "message"),
    [({"a b": 1}, "cannot name"), ({"a": timedelta(1)}, "no type"), ({"a": {1: 2}}, "no type"), ({"a": 2**63}, "64")],
)
def test_values_that_avro_cannot_store_are_errors(tmp_path, row, message):
    with pytest.raises(RowError, match=message):
        write_avro_part(tmp_path, [[row]])


def test_partitioned_avro_files_share_one_schema(tmp_path, inline_backend):
    output_format = ByKeyOutputFormat("avro", "remainder", max_file_size=700)
    rows = [{"id": index, "text": "x" if index == 298 else None} for index in range(300)]
    pairs = [(row["id"] % 2, row) for row in rows]
    result = Job(reducers=0, output_format=output_format).run(Input(pairs=pairs), tmp_path / "out")
    expected_rows = [row | {"remainder": row["id"] % 2} for row in rows[::2] + rows[1::2]]
    assert [row for _, row in result.read()] == read_rows(AvroInputFormat(), tmp_path / "out") == expected_rows
    assert result.to_arrow().to_pylist() == expected_rows
    paths = list(tmp_path.glob("out/*/*.avro"))
    assert len(paths) > 2
    assert {pl.read_avro(path).schema["text"] for path in paths} == {pl.String}
    with pytest.raises(ValidationError, match="Avro has no lz4"):
        Job(output_format=AvroOutputFormat(compression="lz4")).run(Input(pairs=pairs), tmp_path / "lz4")


def test_hadoop_class_names():
    for name in "avro.mapreduce.AvroKeyInputFormat", "avro.mapred.AvroInputFormat":
        assert type(resolve_input_format(f"org.apache.{name}")) is AvroInputFormat
    for name in "orc.mapreduce.OrcInputFormat", "hadoop.hive.ql.io.orc.OrcInputFormat":
        assert type(resolve_input_format(f"org.apache.{name}")) is OrcInputFormat
    assert type(resolve_output_format("org.apache.avro.mapreduce.AvroKeyOutputFormat")) is AvroOutputFormat


@pytest.mark.hadoop
def test_files_are_exchanged_with_the_java_libraries(tmp_path):
    rows = [TYPED_ROW | {"id": UUID(int=7), "empty": None}] * 3
    paths = [
        write_avro_part(tmp_path, [rows], compression=compression).rename(tmp_path / f"{compression}.avro")
        for compression in ("none", "snappy", "deflate", "zstd", "bzip2")
    ]
    jar_pattern = Path(find_spec("pyspark").origin).with_name("jars") / "*"
    source_path = ROOT_DIRECTORY / "tests/support/ExchangeTables.java"
    subprocess.run(["java", "-XX:TieredStopAtLevel=1", "-cp", jar_pattern, source_path, tmp_path], check=True)
    for path in paths:
        assert read_rows(AvroInputFormat(), f"{path}.copy") == rows
    for name in "julian.orc", "proleptic.orc":
        assert read_rows(OrcInputFormat(), tmp_path / name) == [{"day": date(year, 1, 1)} for year in (1, 1500, 2026)]


@pytest.mark.parametrize("version", ["2.4.8", "3.5.0"])
def test_julian_times_of_spark_2_are_rebased(write_file, version):
    day_type = {"type": "int", "logicalType": "date"}
    instant_type = {"type": "long", "logicalType": "timestamp-micros"}
    period_type = {"type": "record", "name": "Period", "fields": [{"name": "start", "type": ["null", instant_type]}]}
    fields = {"days": {"type": "array", "items": day_type}, "first": period_type, "second": "Period"}
    schema = {"type": "record", "name": "Row", "fields": [{"name": name, "type": fields[name]} for name in fields]}
    period = {"start": datetime(1000, 1, 1, 12, tzinfo=UTC)}
    expected_row = {"days": [date(1, 1, 1), date(2026, 1, 2)], "first": period, "second": period}
    julian_period = {"start": period["start"] + timedelta(days=5)}
    julian_row = {"days": [-719_164, date(2026, 1, 2)], "first": julian_period, "second": julian_period}
    file = io.BytesIO()
    row = julian_row if version < "3" else expected_row
    fastavro.writer(file, schema, [row], metadata={"org.apache.spark.version": version})
    assert read_rows(AvroInputFormat(), write_file(file.getvalue(), "in.avro")) == [expected_row]


def test_avro_result_has_the_types_of_its_schema(tmp_path, inline_backend):
    schema = pa.schema({"count": pa.int32(), "scores": pa.map_(pa.string(), pa.int64())})
    job = Job(output_format=AvroOutputFormat(schema))
    rows = [{"count": 1, "scores": {"a": 1}}, {"count": 2, "scores": {"b": 2}}]
    assert job.run(Input(values=rows[:0]), tmp_path / "empty").to_arrow() == schema.empty_table()
    table = job.run(Input(pairs=[(None, row) for row in rows]), tmp_path / "rows").to_arrow()
    assert table == pa.Table.from_pylist(rows, schema)
    row = TYPED_ROW | {"id": UUID(int=7), "clock": time(1, 2, 3, 4), "missing": None}
    assert Job(output_format="avro").run(Input(pairs=[(None, row)]), tmp_path / "typed").to_arrow().to_pylist() == [row]


def test_avro_file_stays_within_its_limit_when_a_null_column_gets_a_type(tmp_path, inline_backend):
    pairs = [(None, {"id": 1, "note": None if index < 9999 else "x"}) for index in range(10_000)]
    job = Job(output_format=AvroOutputFormat(compression="none", max_file_size="8k"))
    assert job.run(Input(pairs=pairs), tmp_path / "rows").to_arrow().num_rows == len(pairs)
    assert max(path.stat().st_size for path in (tmp_path / "rows").iterdir()) <= 8192
