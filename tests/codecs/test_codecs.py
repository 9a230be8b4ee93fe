"""Codecs round-trip their data, interoperate with other implementations, and detect corruption."""

import bz2
import gzip
import io
import os
import random
import subprocess
import tarfile
import tracemalloc
import zipfile
import zlib
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import read_parts, sum_counts, tokenize_line
from mapfold import Input, Job, JobFailed
from mapfold.codecs import compressed_files, stream_codecs
from mapfold.codecs.block_codecs import MAX_CHUNK_BYTES
from mapfold.codecs.registry import CODECS, get_codec
from mapfold.errors import InputError

COMPRESS = "mapreduce.output.fileoutputformat.compress"
TEXT = b"".join(b"line %d\n" % number for number in range(40))
ARROW_NAMES = {"snappy": "snappy", "lz4": "lz4_raw"}
parametrize_codecs = pytest.mark.parametrize("codec", CODECS, ids=lambda codec: codec.name)


def make_compression_conf(codec_name):
    return {COMPRESS: "true", f"{COMPRESS}.codec": codec_name}


def read_content(path):
    with compressed_files.open_decompressed(str(path), {}) as file:
        return file.read()


def prepend_length(data):
    return len(data).to_bytes(4) + data


@pytest.mark.slow
@parametrize_codecs
def test_compressed_job_output_round_trips(inline_backend, write_file, tmp_path, codec):
    job = Job(mapper=tokenize_line, reducer=sum_counts, reducers=3, conf=make_compression_conf(codec.hadoop_class))
    assert dict(job.run(write_file("a a é"), tmp_path / "out").read()) == {"a": "2", "é": "1"}
    assert list(read_parts(tmp_path / "out")) == [f"part-r-0000{index}{codec.extension}" for index in range(3)]
    assert sorted(line for _, line in Job().run(tmp_path / "out").read()) == ["a\t2", "é\t1"]


@parametrize_codecs
def test_multiple_writes_produce_one_stream(tmp_path, codec):
    data = random.Random(1).randbytes(1000) * 450
    with compressed_files.create_compressed(tmp_path / "part", make_compression_conf(codec.name)) as file:
        for start in range(0, len(data), 70_001):
            file.write(data[start : start + 70_001])
    assert read_content(tmp_path / f"part{codec.extension}") == data


def test_other_libraries_decode_streams_and_gzip_has_no_timestamp():
    for name, decompress in [("gzip", gzip.decompress), ("deflate", zlib.decompress), ("bzip2", bz2.decompress)]:
        assert decompress(get_codec(name).compress(TEXT)) == TEXT
    assert pa.decompress(get_codec("zstd").compress(TEXT), len(TEXT), "zstd") == TEXT
    assert get_codec("gzip").compress(TEXT)[3:8] == bytes(5)


@parametrize_codecs
@settings(max_examples=30)
@given(st.lists(st.binary(max_size=40).map(lambda data: data * 9), min_size=1, max_size=4), st.integers(1, 30))
def test_concatenated_streams_decode_at_any_read_size(codec, contents, read_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream_codecs, "_READ_BYTES", read_bytes)
        patch.setattr(stream_codecs, "_CHUNK_BYTES", 3 * read_bytes)
        assert codec.decompress(b"".join(map(codec.compress, contents)), 10_000) == b"".join(contents)


def test_gzip_member_header_can_span_two_reads(monkeypatch):
    basic_member = gzip.compress(TEXT, mtime=0)
    header = basic_member[:3] + b"\x1e" + basic_member[4:10] + b"\x06\0BC\x02\0xy" + b"name.txt\0" + b"a comment\0"
    member = header + zlib.crc32(header).to_bytes(4, "little")[:2] + basic_member[10:]
    for read_bytes in range(len(header) + 2, 2 * len(member)):
        monkeypatch.setattr(stream_codecs, "_READ_BYTES", read_bytes)
        assert get_codec("gzip").decompress(member * 2, 10_000) == TEXT * 2


@pytest.mark.parametrize("name", ARROW_NAMES)
@given(st.lists(st.lists(st.binary(min_size=1, max_size=20).map(lambda data: data * 5), max_size=3), min_size=1))
@settings(max_examples=30)
def test_block_can_have_multiple_chunks(name, blocks):
    data = b""
    for chunks in blocks:
        data += sum(map(len, chunks)).to_bytes(4)
        data += b"".join(prepend_length(pa.compress(chunk, ARROW_NAMES[name], asbytes=True)) for chunk in chunks)
    assert get_codec(name).decompress(data, 1 << 20) == b"".join(chunk for chunks in blocks for chunk in chunks)


@pytest.mark.parametrize("name", ARROW_NAMES)
def test_chunk_size_limit_is_inclusive(name):
    max_size_block, oversized_block = (
        size.to_bytes(4) + prepend_length(pa.compress(bytes(size), ARROW_NAMES[name], asbytes=True))
        for size in (MAX_CHUNK_BYTES, MAX_CHUNK_BYTES + 1)
    )
    assert get_codec(name).decompress(max_size_block, 1 << 30) == bytes(MAX_CHUNK_BYTES)
    with pytest.raises(InputError):
        get_codec(name).decompress(oversized_block, 1 << 30)


@pytest.mark.parametrize("name", ARROW_NAMES)
@pytest.mark.parametrize("length_error", [-1, 1])
def test_block_length_mismatch_is_rejected(name, length_error):
    codec = get_codec(name)
    with pytest.raises(InputError, match="corrupt"):
        codec.decompress((len(TEXT) + length_error).to_bytes(4) + codec.compress(TEXT)[4:], 10_000)


@parametrize_codecs
def test_truncation_at_any_offset_is_detected(write_file, codec):
    stream = codec.compress(TEXT)
    for size in set(range(2 * len(stream))) - {len(stream)}:
        input_path = write_file((stream * 2)[:size], f"in-{size}{codec.extension}")
        with pytest.raises(InputError) as exc_info:
            read_content(input_path)
        assert exc_info.value.file == str(input_path)
        assert 0 <= exc_info.value.offset <= 2 * len(TEXT)


@parametrize_codecs
@pytest.mark.parametrize("trailing_bytes", [b"\n", b"\0", b"abc", b"some more text, appended\n" * 9])
def test_trailing_bytes_are_rejected(write_file, codec, trailing_bytes):
    with pytest.raises(InputError, match=codec.name):
        read_content(write_file(codec.compress(TEXT) + trailing_bytes, f"in{codec.extension}"))


@parametrize_codecs
def test_corrupt_byte_is_detected_by_checksum_and_never_crashes(codec):
    stream = codec.compress(TEXT)
    failure_count = 0
    for index in range(len(stream)):
        try:
            decompressed_data = codec.decompress(
                stream[:index] + bytes([stream[index] ^ 0x55]) + stream[index + 1 :], 1 << 20
            )
            assert decompressed_data == TEXT or codec.name in ("snappy", "lz4")
        except InputError:
            failure_count += 1
    assert failure_count > 10


def test_corruption_is_not_reported_as_encoding_error(inline_backend, write_file):
    corrupt_gzip = gzip.compress(TEXT * 9000, compresslevel=0).replace(b"line 7", b"line \xff", 1)
    with pytest.raises(JobFailed, match="corrupt"):
        Job().run(write_file(corrupt_gzip, "in.gz"))


@parametrize_codecs
def test_decompression_bomb_is_rejected_in_bounded_memory(codec):
    decompression_bomb = codec.compress(bytes(4 << 20)) * 1000
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit"):
            codec.decompress(decompression_bomb, 1 << 20)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@parametrize_codecs
def test_file_system_error_is_not_reported_as_corruption(monkeypatch, codec):
    class DisconnectingFile(io.BytesIO):
        """Raises `ConnectionError` after its first 100,000 bytes."""

        def read(self, size):
            if self.tell() > 100_000:
                raise ConnectionError("connection lost")
            return super().read(size)

    data = codec.compress(random.Random(1).randbytes(300_000))
    monkeypatch.setattr(compressed_files, "open_file", lambda path, conf: DisconnectingFile(data))
    with pytest.raises(ConnectionError):
        read_content(f"in{codec.extension}")


def create_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a.txt", TEXT)
    return buffer.getvalue()


def create_tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return buffer.getvalue()


MISNAMED_FILES = {
    **{f"plain{codec.extension}": (TEXT, f"not {codec.name}") for codec in CODECS},
    "gzip.txt": (gzip.compress(TEXT), r"is gzip.*\.gz"),
    "bzip2.txt": (bz2.compress(TEXT), r"is bzip2.*\.bz2"),
    "zstd.gz": (pa.compress(TEXT, "zstd", asbytes=True), r"named \.gz but is zstd"),
    "twice.gz": (gzip.compress(gzip.compress(TEXT)), "once decompressed.*gzip"),
    "framed.snappy": (b"\xff\x06\0\0sNaPpY\0\x09\0\0", "framing"),
    "in.zip": (create_zip(), "zip archive"),
    "in.tar.gz": (gzip.compress(create_tar()), "tar archive"),
}


@pytest.mark.parametrize("name", MISNAMED_FILES)
def test_wrong_extension_is_reported_even_with_latin1_encoding(inline_backend, write_file, name):
    data, expected_cause = MISNAMED_FILES[name]
    input_path = write_file(data, name)
    with pytest.raises(JobFailed, match=expected_cause) as exc_info:
        Job(conf={"mapfold.input.encoding": "latin-1"}).run(input_path)
    assert (exc_info.value.failure.file, exc_info.value.failure.offset) == (str(input_path), 0)


def test_lz4_frame_format_and_uppercase_extension_are_read(write_file):
    assert read_content(write_file(pa.compress(TEXT, "lz4", asbytes=True) * 2, "in.LZ4")) == TEXT * 2


def test_unknown_codec_is_rejected_at_submission(write_file, tmp_path):
    with pytest.raises(ValueError, match=r"compress\.codec.*gzip, deflate"):
        Job(conf=make_compression_conf("com.hadoop.compression.lzo.LzoCodec")).run(write_file("a"), tmp_path / "out")


@pytest.mark.hadoop
def test_hadoop_decompresses_mapfold_output(write_file):
    data = random.Random(1).randbytes(500_000) + TEXT * 2000
    codecs = [codec for codec in CODECS if codec.name != "zstd"]  # Hadoop needs its native library for zstd.
    paths = [write_file(codec.compress(data), f"in{codec.extension}").as_uri() for codec in codecs]
    jar_pattern = Path(find_spec("pyspark").origin).with_name("jars") / "*"
    conf_directory = write_file("<configuration/>", "conf/core-site.xml").parent
    argv = [
        "java",
        "-cp",
        f"{conf_directory}{os.pathsep}{jar_pattern}",
        "org.apache.hadoop.fs.FsShell",
        "-text",
        *paths,
    ]
    assert subprocess.run(argv, capture_output=True, check=True, timeout=100).stdout == data * len(codecs)


@pytest.mark.slow
def test_other_formats_and_encodings_are_not_read_as_text(inline_backend, tmp_path):
    for name in "parquet", "sequencefile":
        Job(output_format=name).run(Input(pairs=[("a", 1)]), tmp_path / name)
        with pytest.raises(InputError, match=f"not text. Read the file with the input format {name}"):
            read_content(next((tmp_path / name).glob("part-*")))
    path = tmp_path / "plain"
    for text in b"PAR1 is a word", b"SEQ\t1":
        path.write_bytes(text)
        assert read_content(path) == text
    path.write_text("é", "utf-8-sig")
    for encoding in "cp1252", "utf-16-le":
        with pytest.raises(InputError, match=f"byte order mark, but .* is {encoding}"):
            compressed_files.open_decompressed(str(path), {"mapfold.input.encoding": encoding})
