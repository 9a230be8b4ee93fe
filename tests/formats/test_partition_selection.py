"""Selecting the partitions of an input."""

import os
from datetime import date

import pytest

from mapfold import Configuration, Input, Job
from mapfold.conf.partition_conditions import format_conditions
from mapfold.fs.listing import list_inputs
from mapfold.fs.local import LocalFileSystem

PARTITIONS = [
    "day=2026-01-01/city=New York",
    "day=2026-01-02/city=007",
    "day=2026-01-02/city=7",
    "day=2026-01-03/city=O%27Neil%2C%20and",
    "day=__HIVE_DEFAULT_PARTITION__/city=null",
]


@pytest.fixture
def table(write_file, tmp_path):
    for index, partition in enumerate(PARTITIONS):
        write_file(f'{{"id": {index}}}\n', f"table/{partition}/{index}.jsonl")
    return tmp_path / "table"


def list_selected_ids(location, selection):
    files = list_inputs([location], Configuration({"mapfold.input.partitions": format_conditions(selection)}))
    return [int(os.path.basename(path)[0]) for path, _ in files]


def test_conditions_select_directories(table):
    for selection, expected_ids in [
        ({"day": date(2026, 1, 2)}, [1, 2]),
        ({"city": ["New York", "O'Neil, and", "null"]}, [0, 3, 4]),
        ({"city": "007"}, [1]),
        ({"city": range(8)}, [1, 2]),
        ({"day": None}, [4]),
        ({"day": []}, []),
        ("day>2026-01-01 AND day <= '2026-01-03' and city != '7'", [1, 3]),
        ("day not in (2026-01-02, null)", [0, 3]),
    ]:
        assert list_selected_ids(table, selection) == expected_ids, selection


@pytest.mark.parametrize("pattern", ["", "/*", "/*/*/*.jsonl", "/**/*.jsonl"])
def test_other_partitions_are_not_listed(table, monkeypatch, pattern):
    listed_directories = []
    list_directory = LocalFileSystem.list_directory

    def record_listing(file_system, directory):
        listed_directories.append(directory)
        return list_directory(file_system, directory)

    monkeypatch.setattr(LocalFileSystem, "list_directory", record_listing)
    assert list_selected_ids(f"{table}{pattern}", "day = 2026-01-01") == [0]
    assert set(listed_directories) == {str(table), f"{table}/day=2026-01-01", f"{table}/{PARTITIONS[0]}"}


def test_invalid_selection_is_rejected(table):
    for selection, message in [
        ({"dya": 1}, "selected by 'dya'"),
        ("city > 5", "cannot be compared"),
        ("day = 1 or day = 2", "expected conditions"),
        ("day = 1 and ", "expected conditions"),
        ("day < null", "needs a number or text"),
        ({"day": bool}, "takes no function"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            list_selected_ids(table, selection)
    with pytest.raises(TypeError, match="partitions="):
        Input(values=[1], partitions={"day": 1})


@pytest.mark.usefixtures("inline_backend")
def test_input_overrides_the_setting(table):
    job = Job(input_format="jsonl", reducers=0, conf={"mapfold.input.partitions": "day = 2026-01-01"})
    result = job.run([table, Input(table, partitions={"day": "2026-01-03"})])
    assert [row for _, row in result.read()] == [
        {"id": 0, "day": date(2026, 1, 1), "city": "New York"},
        {"id": 3, "day": date(2026, 1, 3), "city": "O'Neil, and"},
    ]
