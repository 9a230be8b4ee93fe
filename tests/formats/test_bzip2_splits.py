"""A bzip2 file is split at its blocks, with each line once and at its true offset."""

import bz2
import random
import shutil
import subprocess
from contextlib import closing

import pytest

from helpers import SPLIT_SIZE
from mapfold import Configuration, InputError, JsonLinesInputFormat, TextInputFormat
from mapfold.codecs import bzip2_blocks, bzip2_index
from mapfold.codecs.base import CountingReader
from table_reading import read_rows

DELIMITER = "textinputformat.record.delimiter"


def read_records(path, split_bytes, settings=None):
    """Return the number of splits of `path`, and the (offset, line) records of all of them."""
    conf = Configuration({SPLIT_SIZE: split_bytes, "mapfold.workers": 1, **(settings or {})})
    splits = TextInputFormat().splits([str(path)], conf)
    records = []
    for split in splits:
        with closing(TextInputFormat().reader(split, conf)) as reader:
            records += reader
    return len(splits), records


def compress_streams(text, stream_bytes):
    return b"".join(bz2.compress(text[start : start + stream_bytes], 1) for start in range(0, len(text), stream_bytes))


def generate_text(alphabet, length):
    """Return random lines of `alphabet` with no run of four equal bytes, whose count would add a symbol."""
    rng = random.Random(0)
    return b"".join(bytes(rng.sample(alphabet, len(alphabet))) for _ in range(length // len(alphabet)))


@pytest.mark.skipif(not shutil.which("bzip2"), reason="needs the bzip2 program")
def test_bit_aligned_blocks_of_several_streams(write_file, monkeypatch):
    monkeypatch.setattr(bzip2_index, "_RANGE_BYTES", 30_000)
    text = generate_text(b"abcdefghijklmnopqrstuvwxyz\n", 250_000)
    stream = subprocess.run(["bzip2", "-1"], input=text, capture_output=True, check=True).stdout
    path = write_file(stream + bz2.compress(b"") + stream, "in.bz2")
    assert read_records(path, 10_000) == (6, read_records(write_file(text * 2), 1 << 30)[1])


@pytest.mark.parametrize("delimiter", [None, "a\r", "\n\n"])
def test_any_block_boundary_yields_the_records_of_the_plain_file(write_file, delimiter):
    text = "\ufeffa\r\nb\n\n\ncé\ra\r\r\nlong line\nend".encode()
    settings = {DELIMITER: delimiter} if delimiter else {}
    _, expected_records = read_records(write_file(text), 1 << 30, settings)
    for stream_bytes in 4, 5, 7:
        for shift in range(4):
            data = bz2.compress(text[: 4 + shift]) + compress_streams(text[4 + shift :], stream_bytes)
            split_count, records = read_records(write_file(data, "in.bz2"), 10, settings)
            assert records == expected_records
            assert (split_count == 1) == (delimiter == "\n\n")


def test_marker_bits_inside_a_block_are_not_a_boundary(write_file, monkeypatch):
    monkeypatch.setattr(bzip2_index, "_RANGE_BYTES", 15)
    # A block starts with a bitmap of the bytes that it uses, which for these bytes spells the block marker.
    alphabet = [ord("\n"), *(32 + bit for bit in range(48) if 0x314159265359 >> (47 - bit) & 1)]
    text = generate_text(alphabet, 300)
    path = write_file(bz2.compress(text) * 3, "in.bz2")
    with path.open("rb") as file:
        assert bzip2_blocks.BitWindow(CountingReader(file)).find_marker(33) < 200
    assert read_records(path, 20) == (3, read_records(write_file(text * 3), 1 << 30)[1])


@pytest.mark.slow
def test_truncation_and_corruption_are_errors(write_file):
    streams = [bz2.compress(b"line %d\n" % index, 1) for index in range(3)]
    data = b"".join(streams)
    _, expected_records = read_records(write_file(data, "in.bz2"), 30)
    for length in set(range(len(data))) - {len(streams[0]), len(streams[0] + streams[1])}:
        with pytest.raises(InputError) as error_info:
            read_records(write_file(data[:length], "in.bz2"), 30)
        assert error_info.value.file.endswith("in.bz2")
        assert error_info.value.offset is not None
    for index in range(len(data)):
        path = write_file(data[:index] + bytes([data[index] ^ 0x10]) + data[index + 1 :], "in.bz2")
        try:
            bz2.decompress(path.read_bytes()[: len(streams[0])])
            assert read_records(path, 30)[1] == expected_records  # Padding and unused table entries can change.
        except InputError, OSError, ValueError:
            with pytest.raises(InputError):
                read_records(path, 30)


def test_split_file_keeps_its_partition_columns(write_file, tmp_path):
    write_file(compress_streams(b'{"n": 1}\n' * 9, 20), "table/day=3/in.jsonl.bz2")
    assert read_rows(JsonLinesInputFormat(), tmp_path / "table", 30) == [{"n": 1, "day": 3}] * 9
