"""Ordinary tables, and those that Mapfold wrote, are read unchanged with no option."""

from datetime import datetime
from uuid import UUID

import pytest

from mapfold import ByKeyOutputFormat, CsvInputFormat, CsvOutputFormat, Input, Job
from mapfold.errors import InputError
from table_reading import read_rows


@pytest.mark.parametrize(
    "content",
    [
        "country,2020\nNO,1.5\nSE,3\n",
        "country,1960,2019,2020\nNO,,1950,2\nSE,,3,4\n",
        "city,2024-01-01,2024-01-02\nOslo,1,2\nRome,3,4\n",
        "name,25%,50%\na,1,2\nb,3,4\n",
        "sex,False,True\nf,1,2\nm,3,4\n",
        ",0,1\n0,1.5,2\n1,3.0,4\n",
        "0,1,2\n0.5,1.5,2.0\n3.0,4.0,1.0\n",
        "city,1,2,3,4,5\nOslo,9,2,5,1,1\nRome,3,4,8,1,1\n",
        "time (hh:mm)\n10:30\n11:45\n",
    ],
)
def test_the_header_of_a_pivot_table_needs_no_option(write_file, content):
    header, *lines = (line.split(",") for line in content.splitlines())
    assert read_rows(CsvInputFormat(), write_file(content)) == [dict(zip(header, line, strict=True)) for line in lines]


@pytest.mark.parametrize(
    "content",
    ["Oslo,2020,2021\nRome,2019,2020\n", "Oslo,1950\nRome,4200\n", "1,2,3\n4,5,7\n", "1,2,3,4,5\n6,7,8,9,10\n"],
)
def test_first_row_that_resembles_the_data_is_rejected_as_a_header(write_file, content):
    with pytest.raises(InputError, match="looks like data"):
        read_rows(CsvInputFormat(), write_file(content))


@pytest.mark.parametrize(
    ("column", "cells", "delimiter"),
    [("word", ["a;b", "word", "c;d"], None), ("7", ["8", "9"], None), ("note", ["x\ny"], "tab")],
)
def test_a_csv_output_is_an_input_with_no_option(inline_backend, tmp_path, column, cells, delimiter):
    rows = [{column: cell} for cell in cells]
    job = Job(output_format=CsvOutputFormat(delimiter=delimiter))
    job.run(Input(pairs=[(None, row) for row in rows]), tmp_path / "output")
    [path] = (tmp_path / "output").glob("part-*")
    assert read_rows(CsvInputFormat(delimiter), path) == rows


@pytest.mark.slow
def test_partition_columns_keep_the_types_that_were_written(inline_backend, tmp_path):
    columns = ["zip", "day", "flag", "rate", "time", "id", "raw", "year"]
    keys = [(code, "2025-01-31", True, 1.0, datetime(2025, 1, 2, 3), UUID(int=7), b"5", 2025) for code in ("1", "2")]
    job = Job(output_format=ByKeyOutputFormat("parquet", columns), reducers=2)
    result = job.run(Input(pairs=[(key, {"n": 1}) for key in keys]), tmp_path / "table")
    expected = [{"n": 1, **dict(zip(columns, key, strict=True))} for key in keys]
    assert repr([row for _, row in result.read()]) == repr(expected)
    for path, expected_rows in ("table", expected), ("table/zip=2", expected[1:]):
        rows = [row for _, row in Job(input_format="parquet", reducers=0).run(tmp_path / path).read()]
        assert repr(rows) == repr(expected_rows)


@pytest.mark.slow
def test_parent_directory_of_a_named_file_is_a_partition_only_in_a_table(inline_backend, tmp_path):
    paths = [tmp_path / f"run={number}" / "scores.csv" for number in (7, 8)]
    for path in paths:
        path.parent.mkdir()
        path.write_text("name\nAnn\n")
    job = Job(input_format="csv", reducers=0)
    assert [row for _, row in job.run(paths[0]).read()] == [{"name": "Ann"}]
    assert [row["run"] for _, row in job.run(paths).read()] == [7, 8]
    (tmp_path / "_SUCCESS").touch()
    assert [row["run"] for _, row in job.run(paths[0]).read()] == [7]
