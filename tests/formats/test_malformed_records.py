"""A record that cannot be parsed is skipped exactly once. Corruption that may hide records fails the job."""

import gzip
import json
import zlib
from contextlib import closing

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SPLIT_SIZE
from mapfold import Configuration, Job
from mapfold.codecs.registry import get_codec
from mapfold.errors import InputError
from mapfold.formats.registry import resolve_input_format
from mapfold.formats.tables.json_parsing import MAX_DEPTH
from mapfold.formats.tables.row_errors import convert_rows
from mapfold.formats.text import compressed_splits
from sequence_file_helpers import COMPRESSION_TYPES, make_compression_conf, write_sequence_file

TYPES = {"mapfold.input.types": "a:int,b:int"}
OPTIONAL_FIELDS = {"mapfold.jsonl.input.optional.fields": "a,b"}
UNDECODABLE = [b"\xff", b"caf\xe9\tx"]
NOT_JSON = [*UNDECODABLE, b"{", b"1 2", b"1e999", b"[NaN," + b"1" * 5000 + b"]"]
ROW = {"a": 1, "b": 2}
# (format name, settings, header, a valid line, its value, invalid lines)
LINE_CASES = [
    ("text", {}, b"", "é".encode(), "é", UNDECODABLE),
    ("text", {"mapfold.input.encoding": "cp1252"}, b"", b"\xe9", "é", [b"\x81"]),
    ("keyvalue", {}, b"", b"k\tv", "v", UNDECODABLE),
    ("nline", {}, b"", b"a", "a", UNDECODABLE),
    ("combined", {}, b"", b"a", "a", UNDECODABLE),
    ("jsonl", {}, b"", b"[1]", [1], NOT_JSON[:-1]),
    (
        "jsonl",
        TYPES | OPTIONAL_FIELDS,
        b"",
        b'{"a":1,"b":2}',
        ROW,
        [*UNDECODABLE, b"{", b"7", b'{"a":"x","b":1.5}', b'{"b":true}'],
    ),
    ("csv", TYPES, b"a,b\n", b'1,"2"', ROW, [b"1,\xff", b"1", b'1,2,"x\ny"', b"x,y", b"1,2.5"]),
]


def read_with_skipping(format_name, path, conf=None, batch_bytes=1 << 20):
    """Return the (offset, value) of each valid record in `path`, and the (file, offset, record) of each skipped one."""
    conf = Configuration(conf)
    input_format = resolve_input_format(format_name)
    records = []
    skipped_records = []
    for split in input_format.splits([str(path)], conf):
        with closing(input_format.reader(split, conf)) as reader:
            reader.on_bad_record = lambda error, record: skipped_records.append((error.file, error.offset, record))
            for batch in reader.batches(batch_bytes):
                records += zip(batch.offsets.tolist(), (value for _, value in batch), strict=True)
    return records, sorted(skipped_records, key=lambda entry: entry[:2])


@pytest.mark.parametrize(("format_name", "conf", "header", "valid_line", "value", "invalid_lines"), LINE_CASES)
@settings(max_examples=15)
@given(selectors=st.lists(st.integers(-5, 5), max_size=8), split_bytes=st.sampled_from([3, 11, 1000]))
def test_each_line_is_read_or_skipped_once(
    write_file, format_name, conf, header, valid_line, value, invalid_lines, selectors, split_bytes
):
    expected_records = []
    expected_skipped_lines = []
    content = header
    for selector in selectors:
        if selector < 0:
            line = valid_line
            expected_records.append((len(content), value))
        else:
            line = invalid_lines[selector % len(invalid_lines)]
            expected_skipped_lines.append((len(content), line))
        content += line + b"\r\n"
    records, skipped_records = read_with_skipping(
        format_name, write_file(content), {**conf, SPLIT_SIZE: split_bytes}, 4 * split_bytes
    )
    assert records == expected_records
    skipped_lines = [
        (offset, record if type(record) is bytes else record.encode()) for _, offset, record in skipped_records
    ]
    assert skipped_lines == expected_skipped_lines


def test_combined_split_reports_the_file_of_each_bad_record(inline_backend, write_file, tmp_path):
    write_file(b"a\n", "in/1")
    second_path = write_file(b"b\n\xff\n", "in/2")
    result = Job(input_format="combined", conf={"mapfold.bad.records.max": 1}).run(second_path.parent, tmp_path / "out")
    assert [line for _, line in result.read()] == ["a", "b"]
    [entry] = [json.loads(path.read_text()) for path in (tmp_path / "out" / "_bad_records").iterdir()]
    assert (entry["file"], entry["offset"], entry["record"]) == (str(second_path), 2, "\udcff")


@pytest.mark.parametrize("compression_type", COMPRESSION_TYPES)
def test_record_with_invalid_utf8_text_is_skipped_once(tmp_path, compression_type):
    pairs = [("a", "1"), ("\udcff", "\udcfe"), ("b", "2"), ("c", "\udcff")]
    records, skipped_records = read_with_skipping(
        "sequencefile", write_sequence_file(tmp_path / "in", pairs, make_compression_conf(compression_type))
    )
    assert [value for _, value in records] == ["1", "2"]
    assert [record for *_, record in skipped_records] == pairs[1::2]


@pytest.mark.parametrize(
    ("format_name", "file_name", "content", "error_pattern"),
    [
        ("text", "in.gz", gzip.compress(b"a\n\xff\n" * 50)[:-6], "truncated"),
        ("text", "in", "a\nb\n".encode("utf-16"), "encoding"),
        ("jsonl", "in", b'[{"a": 1}, {"a": 2}]', "one JSON array"),
        ("csv", "in", b'a,b\n1,"x\n2,3\n', "never closed"),
        ("csv", "in", b"a,\xff\n1,2\n", "encoding"),
        ("csv", "in", b"Sales\n\na,b\n1,2\n", "title"),
    ],
)
def test_corruption_that_may_hide_records_is_not_skipped(write_file, format_name, file_name, content, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        read_with_skipping(format_name, write_file(content, file_name))


@pytest.mark.parametrize("split_scale", [4, 1000])
@pytest.mark.parametrize("invalid_line", [NOT_JSON[0], NOT_JSON[-1]], ids=["undecodable", "long"])
def test_json_array_before_invalid_line_is_a_record(write_file, invalid_line, split_scale):
    records, skipped_records = read_with_skipping(
        "jsonl", write_file(b'[{"a":1}]\n' + invalid_line), {SPLIT_SIZE: split_scale * len(invalid_line)}
    )
    assert records == [(0, [{"a": 1}])] and len(skipped_records) == 1


def test_conversion_count_per_invalid_cell_is_bounded():
    call_sizes = []
    rejected_rows = []

    def convert_cells(cells):
        call_sizes.append(len(cells))
        return pa.array(cells, pa.int64())

    convert_rows({"n": [1, "x"] * 256}, {"n": convert_cells}, lambda row, _: rejected_rows.append(row))
    assert rejected_rows == list(range(1, 512, 2)) and len(call_sizes) < 3 * 512 and sum(call_sizes) < 15 * 512


@pytest.mark.parametrize("leaf_value", ["", "NaN"])
def test_json_depth_limit_is_inclusive(inline_backend, write_file, leaf_value):
    max_depth_json = '{"a":' * (MAX_DEPTH - 1) + f"[{leaf_value}]" + "}" * (MAX_DEPTH - 1)
    excess_depth_json = '{"a":' + max_depth_json + "}"
    result = Job(input_format="jsonl", conf={"mapfold.bad.records.max": 1}).run(
        write_file(f"{excess_depth_json}\n{max_depth_json}\n")
    )
    assert [json.dumps(value, separators=",:") for _, value in result.read()] == [max_depth_json]


def test_splits_of_one_gzip_file_skip_each_bad_line_once(write_file, monkeypatch):
    monkeypatch.setattr(compressed_splits, "MIN_COMPRESSED_SPLIT_BYTES", 10)
    path = write_file(gzip.compress(b"1\n{\n" * 300), "in.jsonl.gz")
    conf = {"mapfold.workers": 3}
    assert len(resolve_input_format("jsonl").splits([path], Configuration(conf))) == 3
    records, skipped_records = read_with_skipping("jsonl", path, conf)
    assert records == [(offset, 1) for offset in range(0, 1200, 4)]
    assert [offset for _, offset, _ in skipped_records] == list(range(2, 1200, 4))


def test_bulk_decompression_requires_complete_streams():
    def decode_streams(*streams, limit_bytes=100):
        return get_codec("deflate").decode_stream_array(pa.array(streams), limit_bytes)

    stream = zlib.compress(b"abc")
    empty_stream = zlib.compress(b"")
    assert decode_streams(stream, empty_stream, stream + stream) == [b"abc", b"", b"abcabc"]
    assert decode_streams(stream, stream, limit_bytes=5) is None
    assert decode_streams(stream, b"") is None
    assert decode_streams(gzip.compress(b"a")) is None
    for offset in range(1, len(stream)):
        assert decode_streams(stream[:offset], stream[offset:]) is None
        assert decode_streams(stream, stream[:offset]) is None
        assert decode_streams(stream + stream[:offset], stream) is None
        assert decode_streams(stream[:offset] + bytes([stream[offset] ^ 1]) + stream[offset + 1 :]) is None
