"""A SequenceFile yields every record once at any split size, or fails with its path and an offset."""

import re
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SINGLE_ATTEMPT, SPLIT_SIZE, TINY_BUDGET, ListInputFormat
from mapfold import Configuration, InputError, Job, JobFailed
from mapfold.formats.hadoop import sequence_reader
from mapfold.formats.hadoop.sequence_input import SequenceFileInputFormat
from mapfold.formats.hadoop.sequence_output import SequenceFileOutputFormat
from mapfold.formats.hadoop.writables import Writable
from sequence_file_helpers import (
    COMPRESSION_TYPES,
    GOLDEN_FILES,
    GOLDEN_LISTING,
    make_compression_conf,
    read_sequence_file,
    write_sequence_file,
)

PAIRS = [(f"key {number}", number * 1000) for number in range(12)]
# For tests that try every offset. RECORD is slow, and has the same framing as NONE.
EXHAUSTIVE_TYPES = ["NONE", pytest.param("RECORD", marks=pytest.mark.slow), "BLOCK"]


@pytest.fixture
def short_sync_interval(monkeypatch):
    monkeypatch.setattr("mapfold.formats.hadoop.sequence_writer.SYNC_INTERVAL_BYTES", 70)


def run_sequence_job(pairs, output_directory, records_per_split=1000, **job_options):
    """Run a job that writes `pairs` to `output_directory`, by default as SequenceFiles."""
    job_options.setdefault("output_format", "sequencefile")
    return Job(input_format=ListInputFormat(pairs, records_per_split), **job_options).run("memory", output_directory)


@pytest.mark.parametrize("name", GOLDEN_LISTING)
def test_records_of_golden_files_match_hadoop(name):
    parsers = {
        "BytesWritable": bytes.fromhex,
        "DoubleWritable": float,
        "FloatWritable": lambda text: float(np.float32(text)),
    }
    class_names = (GOLDEN_LISTING[name][field].split(".")[-1] for field in ("key_class", "value_class"))
    parse_key, parse_value = (parsers.get(class_name, lambda value: value) for class_name in class_names)
    expected_records = [(parse_key(record[0]), parse_value(record[1])) for record in GOLDEN_LISTING[name]["records"]]
    assert read_sequence_file(GOLDEN_FILES / name) == expected_records


def test_uncompressed_file_matches_hadoop_except_for_sync_marker(tmp_path):
    hadoop_path = GOLDEN_FILES / "none-automatic-sync.seq"
    output_format = SequenceFileOutputFormat("VIntWritable")
    mapfold_path = write_sequence_file(
        tmp_path / "f", read_sequence_file(hadoop_path), output_format=output_format, batch_rows=3
    )
    marker = bytes.fromhex(GOLDEN_LISTING[hadoop_path.name]["sync"])
    content = mapfold_path.read_bytes()
    start = hadoop_path.read_bytes().index(marker)
    assert content.replace(content[start : start + 16], marker) == hadoop_path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("compression_type", EXHAUSTIVE_TYPES)
def test_each_record_is_in_one_split_for_any_boundary(compression_type, tmp_path, short_sync_interval):
    path = write_sequence_file(tmp_path / "f", PAIRS, make_compression_conf(compression_type, block_bytes=50))
    split_pairs = [
        (read_sequence_file(path, 0, offset), read_sequence_file(path, offset))
        for offset in range(1, path.stat().st_size)
    ]
    assert all(first_pairs + second_pairs == PAIRS for first_pairs, second_pairs in split_pairs)
    assert len({len(first_pairs) for first_pairs, _ in split_pairs}) > 3
    size = path.stat().st_size
    assert [pair for start in range(size) for pair in read_sequence_file(path, start, start + 1)] == PAIRS


# Byte strings that resemble lengths, complete records and sync markers.
AMBIGUOUS_BYTES = [
    b"\0",
    b"\0\0\0\4",
    b"\xff" * 4,
    b"\0\0\0\5\0\0\0\4\0\0\0\0x",
    b"\0\0\0\2\0\0\0\1\0\0",
    b"\x8f" * 300,
]
BLOBS = st.lists(st.sampled_from(AMBIGUOUS_BYTES), max_size=6).map(b"".join)
COLUMNS = [BLOBS, BLOBS.map(lambda data: data.decode("latin-1")), st.integers(0, 20), st.none(), st.booleans()]


@pytest.mark.slow
@settings(max_examples=120)
@given(st.data(), st.sampled_from(COLUMNS), st.sampled_from(COLUMNS), st.sampled_from(["NONE", *COMPRESSION_TYPES]))
def test_values_that_resemble_records_round_trip(
    tmp_path_factory, data, key_strategy, value_strategy, compression_type
):
    pairs = data.draw(st.lists(st.tuples(key_strategy, value_strategy), max_size=25))
    path = write_sequence_file(
        tmp_path_factory.mktemp("decoys") / "f",
        pairs,
        make_compression_conf(compression_type, block_bytes=200),
        batch_rows=7,
    )
    assert read_sequence_file(path, batch_bytes=data.draw(st.sampled_from([1, 60, 1 << 20]))) == pairs


@pytest.mark.parametrize("compression_type", COMPRESSION_TYPES)
def test_mixed_record_sizes_round_trip(compression_type, tmp_path):
    pairs = [("k" * (number * 7 % 400), b"\0" * (3 << 20 if number == 500 else number)) for number in range(1000)]
    assert (
        read_sequence_file(write_sequence_file(tmp_path / "f", pairs, make_compression_conf(compression_type))) == pairs
    )


@pytest.mark.parametrize(
    "make_pair",
    [
        lambda number: (f"w{number}", number),
        lambda number: (number, number),
        lambda number: (None, number),
        lambda number: (b"k", "v"),
    ],
)
def test_small_records_are_scanned_in_bulk(make_pair, tmp_path, monkeypatch):
    pairs = [make_pair(number) for number in range(20_000)]
    path = write_sequence_file(tmp_path / "f", pairs)
    scan_calls = []
    find_records = sequence_reader.find_records
    monkeypatch.setattr(sequence_reader, "find_records", lambda *args: scan_calls.append(1) or find_records(*args))
    assert read_sequence_file(path) == pairs
    assert 0 < len(scan_calls) < len(pairs) / 20


@pytest.mark.parametrize("compression_type", EXHAUSTIVE_TYPES)
def test_truncation_is_detected_except_at_record_boundaries(compression_type, tmp_path, short_sync_interval):
    content = write_sequence_file(
        tmp_path / "intact", PAIRS, make_compression_conf(compression_type, block_bytes=50)
    ).read_bytes()
    undetected_count = 0
    for size in range(len(content)):
        path = tmp_path / f"truncated-{size}"  # Overwriting one file is far slower, since ext4 flushes it each time.
        path.write_bytes(content[:size])
        try:
            pairs = read_sequence_file(path)
        except InputError as error:
            assert error.file == str(path) and 0 <= error.offset <= size
        else:
            assert pairs == PAIRS[: len(pairs)]
            undetected_count += 1
    sync_marker = re.search(rb"(?s)(.{16}).*?\xff{4}\1", content)[1]  # The random marker may end in 0xFF.
    marker_count = content.count(b"\xff" * 4 + sync_marker)
    assert undetected_count == (marker_count if compression_type == "BLOCK" else len(PAIRS) + marker_count)


@pytest.mark.slow
@pytest.mark.parametrize("compression_type", EXHAUSTIVE_TYPES)
def test_corrupt_byte_never_drops_a_record(compression_type, tmp_path, short_sync_interval):
    content = write_sequence_file(
        tmp_path / "intact", PAIRS, make_compression_conf(compression_type, block_bytes=50)
    ).read_bytes()
    for offset in range(len(content)):
        path = tmp_path / f"corrupt-{offset}"
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x90]) + content[offset + 1 :])
        with suppress(InputError):
            pairs = read_sequence_file(path, 0, len(content) // 2) + read_sequence_file(path, len(content) // 2)
            # Uncompressed records have no checksum.
            assert pairs == PAIRS or (compression_type == "NONE" and len(pairs) == len(PAIRS))


@pytest.mark.parametrize(
    ("compression_type", "make_suffix"),
    [
        ("NONE", lambda marker: b"\x7f\xff\xff\xff\0\0\0\0"),
        ("BLOCK", lambda marker: marker + b"\1\x8c\x7f\xff\xff\xff"),
    ],
)
def test_oversized_length_is_rejected_before_reading(compression_type, make_suffix, tmp_path):
    path = tmp_path / "f"
    header = write_sequence_file(path, [], make_compression_conf(compression_type)).read_bytes()
    path.write_bytes(header + make_suffix(b"\xff" * 4 + header[-16:]))
    with pytest.raises(InputError, match="a length is 2147483647"):
        read_sequence_file(path)


def test_file_truncated_after_listing_is_rejected(tmp_path):
    path = write_sequence_file(tmp_path / "f", PAIRS)
    with pytest.raises(InputError, match="was truncated"):
        read_sequence_file(path, 0, path.stat().st_size + 1)


def test_invalid_utf8_text_uses_configured_error_handler(tmp_path):
    pairs = [(1, "é"), (2, "a\udcff")]
    path = write_sequence_file(tmp_path / "f", pairs)
    with pytest.raises(InputError, match=r"mapfold\.input\.errors") as exc_info:
        read_sequence_file(path)
    assert exc_info.value.offset == path.stat().st_size - 19
    assert read_sequence_file(path, conf={"mapfold.input.errors": "replace"})[1] == (2, "a\ufffd")
    assert read_sequence_file(path, conf={"mapfold.input.errors": "surrogateescape"}) == pairs


@pytest.mark.slow
@pytest.mark.parametrize("compression_type", COMPRESSION_TYPES)
def test_job_output_round_trips_as_job_input(compression_type, inline_backend, tmp_path):
    pairs = [(number, np.random.default_rng(number).bytes(900)) for number in range(400)]
    result = run_sequence_job(
        pairs, tmp_path / "out", reducers=0, conf=make_compression_conf(compression_type, "snappy", 9000)
    )
    assert list(result.read()) == pairs
    assert len(SequenceFileInputFormat().splits([tmp_path / "out"], Configuration({SPLIT_SIZE: 1}))) == 4
    assert list(Job(input_format="sequencefile", conf={SPLIT_SIZE: 1}).run(tmp_path / "out").read()) == pairs


def test_output_with_empty_parts_round_trips(inline_backend, tmp_path):
    result = run_sequence_job([("a\udcff", 1.5)], tmp_path / "out", reducers=3, conf=TINY_BUDGET)
    assert list(result.read()) == [("a\udcff", 1.5)]


@pytest.mark.parametrize("output_format", ["sequencefile", "mapfile"])
@pytest.mark.parametrize("records_per_split", [1, 2])
@pytest.mark.parametrize("other_value", [0.5, None])
def test_mixed_value_types_fail_for_any_partitioning(
    output_format, records_per_split, other_value, inline_backend, tmp_path
):
    with pytest.raises(JobFailed, match="LongWritable"):
        run_sequence_job(
            [("a", 1), ("b", other_value)],
            tmp_path / "out",
            records_per_split,
            reducers=0,
            output_format=output_format,
            conf=SINGLE_ATTEMPT,
        )
    assert not (tmp_path / "out").exists()


def test_value_without_writable_fails_the_job(inline_backend, tmp_path):
    with pytest.raises(JobFailed, match=r"\[1\] \(list\) has no Writable"):
        run_sequence_job([("a", [1])], tmp_path / "out", conf=SINGLE_ATTEMPT)


@pytest.mark.slow
def test_custom_writable_is_shipped_to_workers(tmp_path):
    class PointWritable(Writable):
        """Serializes an (x, y) tuple as two 32-bit integers."""

        java_class = "com.example.Point"

        def to_bytes(self, value):
            return struct.pack(">ii", *value)

        def from_bytes(self, data):
            return struct.unpack(">ii", data)

    pairs = [((1, -2), "a"), ((3, 4), "b")]
    conf = {"mapfold.workers": 1}
    result = run_sequence_job(
        pairs, tmp_path / "out", reducers=0, output_format=SequenceFileOutputFormat(PointWritable), conf=conf
    )
    assert list(result.read()) == pairs
    assert (
        list(Job(input_format=SequenceFileInputFormat([PointWritable]), conf=conf).run(tmp_path / "out").read())
        == pairs
    )
    with pytest.raises(InputError, match=r"unknown Writable 'com\.example\.Point'"):
        read_sequence_file(tmp_path / "out" / "part-m-00000")
