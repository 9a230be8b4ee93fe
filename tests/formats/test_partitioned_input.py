"""Hive's `name=value` directories are columns, and `**` matches any depth."""

import json
from datetime import date

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapfold import (
    ByKeyOutputFormat,
    CsvInputFormat,
    Input,
    Job,
    JsonLinesInputFormat,
    ParquetInputFormat,
    ParquetOutputFormat,
    batch,
)
from mapfold.fs.listing import list_inputs

FORMATS = "parquet", "csv", "jsonl"
pytestmark = pytest.mark.usefixtures("inline_backend")


def write_files(root, format_name, rows_by_directory):
    for directory, row in rows_by_directory.items():
        path = root / directory / f"data.{format_name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if format_name == "parquet":
            pq.write_table(pa.Table.from_pylist([row]), path)
        else:
            path.write_text(json.dumps(row) if format_name == "jsonl" else f"{','.join(row)}\n{','.join(row.values())}")


def read_rows(input_format, location, conf=None):
    return [row for _, row in Job(input_format=input_format, reducers=0, conf=conf).run(location).read()]


@pytest.mark.parametrize("format_name", FORMATS)
def test_partition_columns_have_one_lossless_type_in_all_files(tmp_path, format_name):
    directories = [
        "year=-5/_code=007/day=2024-02-29/city=A%2FB%3D+%C3%A9",
        "year=2025/_code=8/day=__HIVE_DEFAULT_PARTITION__/city=",
        "year=__HIVE_DEFAULT_PARTITION__/_code=9",
        "_temporary/year=1",
    ]
    root = tmp_path / "run=1" / "table"
    write_files(root, format_name, {directory: {"v": "a"} for directory in directories})
    assert read_rows(format_name, root) == [
        {"v": "a", "year": -5, "_code": "007", "day": date(2024, 2, 29), "city": "A/B=+é"},
        {"v": "a", "year": 2025, "_code": "8", "day": None, "city": ""},
        {"v": "a", "year": None, "_code": "9", "day": None, "city": None},
    ]


@pytest.mark.parametrize("pattern", ["a=1", "a=1/b=x/data.csv", "*/*/*.csv", "a=[12]", "{a=1,a=2}/b=x", "**/*.csv"])
def test_globs_subdirectories_and_files_keep_their_partition_columns(tmp_path, pattern):
    write_files(tmp_path, "csv", {"a=1/b=x": {"v": "a"}})
    (tmp_path / "_SUCCESS").touch()
    assert read_rows("csv", f"{tmp_path}/{pattern}") == [{"v": "a", "a": 1, "b": "x"}]


def test_other_subdirectories_still_need_a_setting(tmp_path):
    write_files(tmp_path, "csv", {"a=1/union": {"v": "a"}})
    with pytest.raises(IsADirectoryError, match="union"):
        read_rows("csv", tmp_path)
    assert read_rows("csv", f"{tmp_path}/**") == [{"v": "a", "a": 1}]
    assert read_rows("csv", f"{tmp_path}/**", {"mapfold.input.partition.columns": False}) == [{"v": "a"}]


@pytest.mark.slow
def test_partition_columns_can_be_selected_and_declared(tmp_path):
    for format_name in FORMATS:
        write_files(tmp_path / format_name, format_name, {"zip=10001/month=01": {"v": "a"}})
    types = {"zip": str, "month": int}
    expected = {"v": "a", "zip": "10001", "month": 1}
    assert read_rows(CsvInputFormat(types=types), tmp_path / "csv") == [expected]
    assert read_rows(JsonLinesInputFormat(types), tmp_path / "jsonl") == [{"zip": "10001", "month": 1}]
    assert read_rows(ParquetInputFormat(["month"], types), tmp_path / "parquet") == [{"month": 1}]
    [row] = read_rows(ParquetInputFormat(["zip", "v"]), tmp_path / "parquet")
    assert list(row.items()) == [("zip", 10001), ("v", "a")]
    with pytest.raises(ValueError, match="zip=10001 is not of the declared type"):
        read_rows("parquet", tmp_path / "parquet", {"mapfold.input.types": "zip:date"})


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_a_partitioned_output_is_an_input_for_batch_mappers(tmp_path, format_name):
    cities = ["007", "A/B=C%20", "NULL", "__HIVE_DEFAULT_PARTITION__", None]
    pairs = [((2025, city), {"v": "a"}) for city in cities]
    job = Job(output_format=ByKeyOutputFormat(format_name, ["year", "city"]))
    result = job.run(Input(pairs=pairs), tmp_path / "out")
    assert {row["city"]: (row["year"], row["v"]) for _, row in result.read()} == dict.fromkeys(cities, (2025, "a"))
    mapper = batch(lambda offsets, rows: (rows.field("city"), rows.field("year")))
    result = Job(mapper=mapper, input_format=format_name).run(tmp_path / "out")
    assert dict(result.read()) == dict.fromkeys(cities, 2025)


@pytest.mark.slow
def test_tables_that_other_engines_partitioned_have_their_rows(tmp_path):
    expected = [{"n": 1, "city": "São Paulo/SP", "year": 2024}, {"n": 2, "city": None, "year": 2025}]
    table = pa.Table.from_pylist(expected)
    pq.write_to_dataset(table, tmp_path / "arrow", ["year", "city"])
    pl.from_arrow(table).write_parquet(tmp_path / "polars", partition_by=["year", "city"])
    duckdb.from_arrow(table).write_parquet(str(tmp_path / "duckdb"), partition_by=["year", "city"])
    assert read_rows("parquet", [tmp_path / name for name in ("arrow", "polars", "duckdb")]) == expected * 3


def test_partitions_of_a_parquet_output_share_one_schema_and_keep_their_codec(tmp_path):
    lz4_format = ParquetOutputFormat(compression="lz4")
    job = Job(output_format=ByKeyOutputFormat(lz4_format, "year"), reducers=0)
    job.run([Input(pairs=[(1, {"n": None})]), Input(pairs=[(2, {"n": 5})])], tmp_path / "out")
    assert pq.read_table(tmp_path / "out").to_pylist() == [{"n": None, "year": 1}, {"n": 5, "year": 2}]
    assert {pq.read_metadata(part).row_group(0).column(0).compression for part in tmp_path.glob("out/*/*")} == {"LZ4"}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("**/*.txt", ["a.txt", "d/b.txt", "d/e/f/c.txt", "d/spark.txt/part.txt"]),
        ("d/**", ["d/b.txt", "d/e/f/c.txt", "d/e/g.csv", "d/spark.txt/part.txt"]),
        ("**/**/e/**/*", ["d/e/f/c.txt", "d/e/g.csv"]),
        ("{x,d/**}/c.txt", ["d/e/f/c.txt"]),
        ("d**/b.txt", ["d/b.txt"]),
        ("d/*/*.txt", ["d/spark.txt/part.txt"]),
        ("d/_*/*.txt", ["d/_bad/h.txt"]),
    ],
)
def test_a_recursive_wildcard_matches_each_visible_file_once(write_file, tmp_path, pattern, expected):
    for name in "a.txt", "d/b.txt", "d/e/f/c.txt", "d/e/g.csv", "d/spark.txt/part.txt", "d/_bad/h.txt", "d/.x/i.txt":
        write_file("", name)
    assert list_inputs([f"{tmp_path}/{pattern}"], {}) == [(str(tmp_path / name), 0) for name in expected]
