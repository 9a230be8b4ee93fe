"""The key-value, N-line, fixed-length, combined and whole-file formats, and the formatting of columns as text."""

import gzip
import io
import json
import os
import sys
from contextlib import closing

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_text_input import BOM, list_records, parse_lines

import mapfold
from helpers import SPLIT_SIZE, read_parts
from mapfold import Configuration, Job, JobFailed, TextInputFormat
from mapfold.errors import InputError
from mapfold.formats.text import compressed_splits, line_scanner, nline_input, whole_file_input
from mapfold.formats.text.combine_input import CombineTextInputFormat
from mapfold.formats.text.fixed_length_input import FixedLengthInputFormat
from mapfold.formats.text.key_value_input import KeyValueTextInputFormat
from mapfold.formats.text.nline_input import NLineInputFormat
from mapfold.formats.text.value_formatting import format_as_java, format_as_python, render_column
from mapfold.records.columns import to_column

DELIMITER = "textinputformat.record.delimiter"
texts = st.lists(st.sampled_from([b"a", b"a", b"b", b"\r", b"\n", b"\n", BOM]), max_size=16).map(b"".join)
delimiters = st.sampled_from([None, None, b"a", b"aa", b"\n\n"])


def read_split(input_format, split, conf):
    with closing(input_format.reader(split, conf)) as reader:
        return list(reader)


def read_splits(input_format, input_path, conf=None):
    conf = Configuration(conf)
    return [read_split(input_format, split, conf) for split in input_format.splits([input_path], conf)]


def read_records(*args):
    return [record for split in read_splits(*args) for record in split]


def parse_text_lines(data, delimiter=None):
    return [(offset, line.decode()) for offset, line in parse_lines(data, delimiter)]


class UnseekableFile(io.BytesIO):
    """An in-memory file that, like a decompressed stream, cannot seek."""

    def seekable(self):
        return False


@pytest.mark.slow
@settings(max_examples=300)
@given(texts, delimiters, st.integers(1, 6), st.integers(1, 5), st.none() | st.integers(1, 6), st.booleans())
def test_ranges_yield_each_line_once_and_omit_long_lines(
    data, delimiter, block_bytes, split_bytes, max_line_bytes, is_seekable
):
    expected = parse_lines(data, delimiter)
    bom_bytes = len(BOM) if data.startswith(BOM) else 0
    boundaries = [bom_bytes, *(offset for offset, _ in expected[1:]), len(data)]
    if max_line_bytes:
        expected = [
            record
            for index, record in enumerate(expected)
            if boundaries[index + 1] - boundaries[index] < max_line_bytes
        ]
    actual = []
    for start in range(0, len(data) + split_bytes, split_bytes):
        file = (io.BytesIO if is_seekable else UnseekableFile)(data)
        start_range = range(start, start + split_bytes)
        for batch in line_scanner.scan_lines(file, start_range, delimiter, block_bytes, BOM, max_line_bytes):
            actual += list_records(batch)
    assert actual == expected


def test_omitted_line_may_be_oversized_and_undecodable(write_file, monkeypatch):
    monkeypatch.setattr(line_scanner, "MAX_RECORD_BYTES", 1000)
    input_path = write_file(b"a\n" + b"\xff" * 3_000_000 + b"\nb")
    conf = {"mapreduce.input.linerecordreader.line.maxlength": 100}
    assert read_records(TextInputFormat(), input_path, conf) == [(0, "a"), (3_000_003, "b")]


class TestLargeCompressedFileSplitting:
    """A large compressed file is divided among several map tasks."""

    DATA = b"".join(b"%d\r\n" % number**3 for number in range(3000))

    @pytest.fixture(autouse=True)
    def lower_split_threshold(self, monkeypatch):
        monkeypatch.setattr(compressed_splits, "MIN_COMPRESSED_SPLIT_BYTES", 1000)

    @pytest.mark.parametrize("sample_bytes", [1, 1000, 1 << 20])
    def test_splits_cover_the_file_for_any_length_estimate(self, write_file, monkeypatch, sample_bytes):
        monkeypatch.setattr(compressed_splits, "_SAMPLE_BYTES", sample_bytes)
        splits = read_splits(TextInputFormat(), write_file(gzip.compress(self.DATA), "in.gz"), {"mapfold.workers": 3})
        assert len(splits) == 3
        assert [record for split in splits for record in split] == parse_text_lines(self.DATA)

    def test_split_size_or_subclass_disables_splitting(self, write_file):
        class UnsplittableInputFormat(TextInputFormat):
            """A text format that never splits a file."""

            def splittable(self, path, conf):
                return False

        input_path = write_file(gzip.compress(self.DATA), "in.gz")
        assert len(read_splits(UnsplittableInputFormat(), input_path, {"mapfold.workers": 3})) == 1
        assert len(read_splits(TextInputFormat(), input_path, {"mapfold.workers": 3, SPLIT_SIZE: 100})) == 1

    def test_checksum_is_verified(self, inline_backend, write_file, monkeypatch):
        monkeypatch.setattr(compressed_splits, "_SAMPLE_BYTES", 1000)
        input_path = write_file(gzip.compress(self.DATA) + gzip.compress(self.DATA)[:-8] + bytes(8), "in.gz")
        assert len(TextInputFormat().splits([input_path], Configuration({"mapfold.workers": 3}))) == 3
        with pytest.raises(JobFailed, match="corrupt"):
            Job(conf={"mapfold.workers": 3}).run(input_path)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.text("a:§\t", max_size=6)), st.sampled_from(["\t", "::", "§", "a:a"]))
def test_key_ends_at_first_complete_separator(write_file, rows, separator):
    input_path = write_file("".join(f"{row}\n" for row in rows))
    expected_records = [row.partition(separator)[::2] for row in rows]
    assert read_records(KeyValueTextInputFormat(separator), input_path) == expected_records


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_keys_preserve_undecodable_bytes(write_file, encoding):
    conf = {"mapfold.input.encoding": encoding, "mapfold.input.errors": "surrogateescape"}
    assert read_records(KeyValueTextInputFormat(), write_file(b"\xff\tv\tw\nk"), conf) == [
        ("\udcff", "v\tw"),
        ("k", ""),
    ]


@pytest.mark.slow
@settings(max_examples=80)
@given(texts, delimiters, st.integers(1, 3), st.sampled_from(["uncompressed", "gzip", "utf-16"]))
def test_nline_splits_have_the_configured_line_count(write_file, data, delimiter, lines_per_map, storage_type):
    conf = {DELIMITER: delimiter.decode()} if delimiter else {}
    if storage_type == "utf-16":
        input_path = write_file(data.decode().encode(storage_type))
        conf |= {"mapfold.input.encoding": storage_type}
    else:
        input_path = write_file(gzip.compress(data), "in.gz") if storage_type == "gzip" else write_file(data)
    expected = parse_text_lines(data, delimiter)
    expected_splits = [expected[index : index + lines_per_map] for index in range(0, len(expected), lines_per_map)]
    assert read_splits(NLineInputFormat(lines_per_map), input_path, conf) == expected_splits


def test_nline_rejects_too_many_splits_and_reports_invalid_input(write_file, monkeypatch):
    monkeypatch.setattr(nline_input, "MAX_SPLITS", 3)
    with pytest.raises(ValueError, match="linespermap"):
        Job(input_format="nline").run(write_file("a\n" * 4))
    with pytest.raises(ValueError, match=r"in\.txt: at offset 0.*gzip"):
        Job(input_format="nline").run(write_file(gzip.compress(b"a\n")))


@pytest.mark.slow
@settings(max_examples=60)
@given(st.binary(max_size=30), st.integers(1, 7), st.integers(1, 9), st.booleans())
def test_fixed_length_records_are_complete_and_read_once(write_file, data, record_bytes, split_bytes, is_compressed):
    input_path = write_file(gzip.compress(data), "in.gz") if is_compressed else write_file(data)
    read_args = FixedLengthInputFormat(record_bytes), input_path, {SPLIT_SIZE: split_bytes}
    if len(data) % record_bytes:
        with pytest.raises(InputError, match="last record") as exc_info:
            read_records(*read_args)
        assert (exc_info.value.file, exc_info.value.offset) == (
            str(input_path),
            len(data) // record_bytes * record_bytes,
        )
    else:
        assert read_records(*read_args) == [
            (start, data[start : start + record_bytes]) for start in range(0, len(data), record_bytes)
        ]


@pytest.mark.parametrize("length", [None, 0, sys.maxsize])
def test_missing_or_out_of_range_record_length_is_rejected(write_file, length):
    with pytest.raises(ValueError, match=r"fixedlengthinputformat\.record\.length"):
        Job(input_format=FixedLengthInputFormat(length)).run(write_file("abc"))


@pytest.mark.parametrize("split_bytes", [1, 2, 5, 1000])
def test_combined_splits_preserve_order_paths_and_offsets(inline_backend, write_file, tmp_path, split_bytes):
    text_path = write_file("one\ntwo", "in/a")
    write_file("", "in/b")
    gzip_path = write_file(gzip.compress(b"three\n"), "in/c.gz")
    job = Job(
        mapper=lambda offset, line: [(0, (mapfold.context().input_file, offset, line))],
        input_format="combined",
        conf={SPLIT_SIZE: split_bytes},
    )
    actual = [value for _, value in job.run(tmp_path / "in").read()]
    assert actual == [(str(text_path), 0, "one"), (str(text_path), 4, "two"), (str(gzip_path), 0, "three")]


def test_all_files_of_combined_split_are_protected_from_overwrite(inline_backend, write_file, tmp_path):
    first_path = write_file("a", "in/a")
    output_directory = tmp_path / "out"
    write_file("b", "in/b")
    assert read_splits(CombineTextInputFormat(), first_path.parent) == [[(0, "a"), (0, "b")]]
    Job().run(first_path, output_directory)
    with pytest.raises(FileExistsError, match="contains the input"):
        Job(input_format="combined").run([first_path, output_directory], output_directory, overwrite=True)
    assert read_parts(output_directory) == {"part-r-00000": b"0\ta\n"}


@pytest.mark.slow
def test_wholefile_format_reads_any_content_as_one_record(inline_backend, write_file, tmp_path):
    contents = {"a.zip": b"PK\x03\x04\xff\r\n", "empty": b"", "c.gz": b"x\ny"}
    expected = {
        str(write_file(gzip.compress(data) if name == "c.gz" else data, f"in/{name}")): data
        for name, data in contents.items()
    }
    assert dict(Job(input_format="wholefile", conf={SPLIT_SIZE: 2}).run(tmp_path / "in").read()) == expected


def test_wholefile_format_rejects_oversized_file(inline_backend, write_file, monkeypatch):
    monkeypatch.setattr(whole_file_input, "MAX_RECORD_BYTES", 100)
    with pytest.raises(ValueError, match=r"in\.txt is over the limit"):
        Job(input_format="wholefile").run(write_file(bytes(101)))
    with pytest.raises(JobFailed, match="over the limit"):
        Job(input_format="wholefile").run(write_file(gzip.compress(bytes(101)), "in.gz"))


@pytest.mark.parametrize(
    "input_format",
    [FixedLengthInputFormat(2), NLineInputFormat(3), CombineTextInputFormat(), whole_file_input.WholeFileInputFormat()],
    ids=lambda input_format: type(input_format).__name__,
)
def test_file_truncated_after_splitting_is_rejected(write_file, input_format):
    input_path = write_file("a\nb\nc\n")
    [split] = input_format.splits([input_path], Configuration())
    os.truncate(input_path, 2)
    with pytest.raises(InputError, match="was truncated"):
        read_split(input_format, split, Configuration())


three_decimal_floats = st.integers(-(10**13), 10**13).map(lambda count: count / 1000)


@pytest.mark.slow
@given(
    st.lists(three_decimal_floats | st.just(-0.0))
    | st.lists(st.none() | three_decimal_floats | st.floats() | st.floats(-1e10, 1e10))
)
def test_float_column_formatting_matches_scalar_formatting(numbers):
    for format_value in format_as_python, format_as_java:
        expected = [None if number is None else format_value(number).encode() for number in numbers]
        assert render_column(pa.array(numbers, pa.float64()), format_value).to_pylist() == expected


def test_boolean_column_is_formatted_as_in_each_language():
    column = pa.array([True, None, False])
    assert render_column(column, format_as_python).to_pylist() == [b"True", None, b"False"]
    assert render_column(column, format_as_java).to_pylist() == [b"true", None, b"false"]


field_strategies = st.sampled_from(
    [
        st.tuples(st.booleans(), st.text("aé")),
        st.integers(),
        st.floats(),
        st.text("a_é\udcff"),
        st.text('a"\\\n'),
        st.none() | st.booleans(),
    ]
)


@pytest.mark.slow
@given(
    st.lists(field_strategies, max_size=3).flatmap(lambda fields: st.lists(st.tuples(*fields))),
    st.sampled_from([tuple, list]),
)
def test_container_column_formatting_matches_json_dumps(rows, container_type):
    rows = list(map(container_type, rows))
    expected = [json.dumps(row, ensure_ascii=False).encode(errors="surrogateescape") for row in rows]
    assert render_column(to_column(rows), format_as_java).to_pylist() == expected
