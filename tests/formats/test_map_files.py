"""MapFiles are sorted, are listed as directories, and return the same lookup results as in Hadoop."""

import pytest

from helpers import SINGLE_ATTEMPT, ListInputFormat
from mapfold import InputError, Job, JobFailed
from mapfold.errors import RowError
from mapfold.formats.hadoop.map_file import MapFileOutputFormat, MapFileReader
from sequence_file_helpers import (
    COMPRESSION_TYPES,
    GOLDEN_FILES,
    GOLDEN_LISTING,
    make_compression_conf,
    read_sequence_file,
    write_sequence_file,
)

INTERVAL = "io.map.index.interval"


def test_lookups_match_hadoop():
    reader = MapFileReader(GOLDEN_FILES / "mapfile")
    for lookup in GOLDEN_LISTING["mapfile/data"]["lookups"]:
        assert reader.get(lookup["key"]) == lookup["get"]
        assert (reader.closest(lookup["key"]) or [None])[0] == lookup["getClosest"]


@pytest.mark.parametrize("batch_row_count", [1, 3, 100])
def test_index_matches_hadoop(batch_row_count, tmp_path):
    pairs = read_sequence_file(GOLDEN_FILES / "mapfile/data")
    output_format = MapFileOutputFormat(value_class="IntWritable")
    write_sequence_file(tmp_path / "m", pairs, {INTERVAL: 5}, output_format, batch_row_count)
    assert read_sequence_file(tmp_path / "m/index") == read_sequence_file(GOLDEN_FILES / "mapfile/index")


@pytest.mark.parametrize("compression_type", COMPRESSION_TYPES)
def test_lookups_match_linear_scan(compression_type, tmp_path, monkeypatch):
    monkeypatch.setattr("mapfold.formats.hadoop.map_file._LOOKUP_BYTES", 50)
    pairs = [(number // 5 * 2 - 6, number) for number in range(40)]
    conf = {INTERVAL: 3, **make_compression_conf(compression_type, block_bytes=60)}
    reader = MapFileReader(write_sequence_file(tmp_path / "m", pairs, conf, MapFileOutputFormat(), batch_rows=7))
    for key in range(-8, 11):
        assert reader.get(key, "none") == next((value for record_key, value in pairs if record_key == key), "none")
        assert reader.closest(key) == next((pair for pair in pairs if pair[0] >= key), None)
        assert reader.closest(key, before=True) == next((pair for pair in pairs[::-1] if pair[0] <= key), None)
    with pytest.raises(ValueError, match="expected int, not str"):
        reader.get("1")


def test_truncation_between_records_is_detected(inline_backend, tmp_path):
    path = write_sequence_file(tmp_path / "m", [(1, 1), (2, 2)], {INTERVAL: 1}, MapFileOutputFormat())
    (path / "data").write_bytes((path / "data").read_bytes()[:-24])
    with pytest.raises(InputError, match="truncated"):
        MapFileReader(path).get(2)
    for name in "mapfile", "sequencefile":
        with pytest.raises(InputError, match="truncated"):
            Job(input_format=name).run(path)


@pytest.mark.parametrize(("batch_row_count", "expected_row_index"), [(1, 0), (2, 0), (3, 2)])
def test_unsorted_keys_are_rejected(batch_row_count, expected_row_index, tmp_path):
    with pytest.raises(RowError, match="'b' comes after 'c'") as exc_info:
        write_sequence_file(
            tmp_path / "m", [("c", 1), ("c", 2), ("b", 3)], None, MapFileOutputFormat(), batch_row_count
        )
    assert exc_info.value.row == expected_row_index


@pytest.mark.slow
def test_output_of_multiple_map_files_supports_scan_and_lookup(inline_backend, tmp_path):
    pairs = [("a", 1), ("b", 2), ("d", 3)]
    output_directory = tmp_path / "out"
    result = Job(input_format=ListInputFormat(pairs, 2), output_format="mapfile", reducers=5).run(
        "memory", output_directory
    )
    assert sorted(result.read()) == pairs
    for name, inputs in [
        ("mapfile", output_directory),
        ("sequencefile", output_directory),
        ("mapfile", output_directory / "part-*"),
    ]:
        assert list(Job(input_format=name).run(inputs).read()) == pairs
    reader = MapFileReader(output_directory)
    assert [reader.get(key) for key in "abcd"] == [1, 2, None, 3]
    assert (reader.closest("c"), reader.closest("c", before=True)) == (("d", 3), ("b", 2))


@pytest.mark.slow
def test_other_directories_and_files_are_not_read_as_map_files(inline_backend, tmp_path, write_file):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    write_sequence_file(input_directory / "map", [("a", 1)], None, MapFileOutputFormat())
    write_sequence_file(input_directory / "plain", [("b", 2)])
    assert list(Job(input_format="sequencefile").run(input_directory).read()) == [("a", 1), ("b", 2)]
    with pytest.raises(ValueError, match="plain is not a MapFile"):
        Job(input_format="mapfile").run(input_directory)
    (input_directory / "map/data").unlink()
    with pytest.raises(IsADirectoryError):
        Job(input_format="sequencefile").run(input_directory)
    with pytest.raises(JobFailed, match="not a SequenceFile"):
        Job(input_format="mapfile", conf=SINGLE_ATTEMPT).run(write_file("words\n", "other/data").parent)
