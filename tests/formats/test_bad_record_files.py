"""Other engines read an output that has bad records, and get only its rows."""

import os
import uuid

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from mapfold import ByKeyOutputFormat, Input, Job
from mapfold.fs.listing import list_directory
from mapfold.fs.paths import get_base_name

pytestmark = pytest.mark.usefixtures("inline_backend")


def parse_number(index, text):
    number = int(text)
    yield 2025, {"n": number or None}


def run_job(output_format, output_directory, *inputs):
    job = Job(mapper=parse_number, output_format=output_format, reducers=0, conf={"mapfold.bad.records.max": 9})
    paths = [output_directory.with_name(f"input-{index}") for index in range(len(inputs))]
    for path, lines in zip(paths, inputs, strict=True):
        path.write_text("\n".join(lines), "utf-8", "surrogateescape")
    return job.run(paths, output_directory)


def read_bad_records(result):
    return [entry["record"] for entry in result.bad_records()]


@pytest.mark.slow
@pytest.mark.parametrize("output_format", ["parquet", ByKeyOutputFormat("parquet", "key")], ids=["flat", "hive"])
def test_every_engine_reads_a_parquet_output_with_bad_records(tmp_path, output_format):
    output_path = tmp_path / "out"
    result = run_job(output_format, output_path, ["0", "two", "\udcff"], ["1"])
    expected = [{"key": 2025, "n": None}, {"key": 2025, "n": 1}]
    assert pl.read_parquet(output_path).to_dicts() == expected
    assert pq.read_table(output_path).to_pylist() == expected
    assert pd.read_parquet(output_path, dtype_backend="pyarrow").to_dict("records") == expected
    for location in output_path, output_path / "**" / "*.parquet":
        assert duckdb.sql(f"from read_parquet('{location}')").to_arrow_table().to_pylist() == expected
    assert read_bad_records(result) == ["\udcff", "two"]
    footers = f"parquet_kv_metadata('{output_path}/_bad_records/**/part-m-00000.*')"
    [(lines,)] = duckdb.sql(f"select decode(value) from {footers} where key = 'mapfold.bad_records.v1'").fetchall()
    assert '"record": "two"' in lines


def test_bad_records_that_exceed_one_footer_are_complete(tmp_path, monkeypatch):
    monkeypatch.setattr("mapfold.formats.bad_record_files._CHUNK_BYTES", 200)
    records = ["a", "b" * 1000, "c"]
    result = run_job("parquet", tmp_path / "out", ["1", *records])
    assert len(list(tmp_path.glob("out/_bad_records/*.parquet"))) > 2
    assert read_bad_records(result) == records


@pytest.mark.parametrize("extension", ["jsonl", "csv"])
def test_a_recursive_glob_for_the_parts_does_not_match_bad_records(tmp_path, extension):
    result = run_job(extension, tmp_path / "out", ["1", "two"])
    assert duckdb.sql(f"from '{tmp_path}/out/**/*.{extension}'").fetchall() == [(2025, 1)]
    assert read_bad_records(result) == ["two"]


@pytest.mark.servers
def test_a_partitioned_output_with_bad_records_round_trips_through_s3():
    assert os.environ["AWS_ENDPOINT_URL"] == os.environ["MAPFOLD_TEST_S3"]
    output_path = f"s3://mapfold/{uuid.uuid4().hex}/out"
    by_key_format = ByKeyOutputFormat("parquet", "key")
    job = Job(mapper=parse_number, output_format=by_key_format, conf={"mapfold.bad.records.max": 1})
    result = job.run(Input(values=["1", "two"]), output_path)
    assert read_bad_records(result) == ["(1, 'two')"]
    assert [get_base_name(entry.path) for entry in list_directory(output_path, {})] == [
        "_SUCCESS",
        "_bad_records",
        "key=2025",
    ]
    for location in output_path, f"{output_path}/**/*.parquet":
        assert list(Job(input_format="parquet").run(location).read()) == [(0, {"n": 1, "key": 2025})]
