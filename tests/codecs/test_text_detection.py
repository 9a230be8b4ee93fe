"""Binary and wrongly encoded files are rejected with the detected format, and text files never are."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import tracemalloc
import zipfile
from compression import zstd

import pyarrow as pa
import pytest
from pyarrow import feather, orc

from mapfold import Job, JobFailed
from mapfold.codecs import compressed_files
from mapfold.errors import InputError
from mapfold.formats.text import line_scanner

ENCODING = "mapfold.input.encoding"
TEXT = b"".join(b"%d GET /index.html\n" % number for number in random.Random(1).sample(range(10**9), 3000))


def read_content(path, conf=None):
    with compressed_files.open_decompressed(str(path), conf or {}) as file:
        return file.read()


def serialize_table(write_table):
    buffer = io.BytesIO()
    write_table(pa.table({"city": ["Oslo"]}), buffer)
    return buffer.getvalue()


def create_tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return buffer.getvalue()


def create_workbook():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("docProps/thumbnail.jpeg", bytes(10_000))
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return buffer.getvalue()


BINARY_FILES = {
    "000000_0": (serialize_table(orc.write_table), "is ORC"),
    "a.feather": (serialize_table(feather.write_feather), "Arrow IPC"),
    "a.avro": (b'Obj\x01\x02\x16avro.schema\x10"string"\x00' + bytes(range(16)), "is Avro"),
    "a.lzo": (b"\x89LZO\0\r\n\x1a\n\x10\x40", "is LZO.*lzop -d"),
    "a.lzo_deflate": (b"\0\0\0\2\0\0\0\6\x13a\n\x11\0\0", "is LZO"),
    "long.br": (pa.compress(TEXT, "brotli", asbytes=True), "is Brotli"),
    "short.br": (pa.compress(b"a b\n", "brotli", asbytes=True), "is Brotli"),
    "a.lzma": (lzma.compress(TEXT, lzma.FORMAT_ALONE, preset=0), "is LZMA"),
    "xz.txt": (lzma.compress(TEXT, preset=0), r"is xz.*\.xz"),
    "a.xlsx": (create_workbook(), "workbook.*CSV"),
    "a.tgz": (gzip.compress(create_tar()), "tar archive, compressed with gzip.*Extract"),
    "a.tbz2": (bz2.compress(create_tar()), "tar archive, compressed with bzip2.*Extract"),
    "a.tar.xz": (lzma.compress(create_tar(), preset=0), "tar archive.*Extract"),
}


@pytest.mark.parametrize("name", BINARY_FILES)
def test_binary_format_is_reported_even_if_decoding_errors_are_allowed(write_file, name):
    data, expected_cause = BINARY_FILES[name]
    with pytest.raises(InputError, match=expected_cause):
        read_content(write_file(data, name), {"mapfold.input.errors": "surrogateescape"})


@pytest.mark.parametrize(
    "data",
    [
        b"ORC\tOracle\nORC\n",
        b"SEQ\x01NAME\n1\x01a\n",
        b"Obj\x01avro.schema\n",
        b"RCF\x01\x01x\n",
        b"%PDF-1.4\n",
        b"ab\0\ncd\0\n",
        b"a\0b\n\0c\n\0\0\n",
        b"./a.txt\0./b.txt\0",
        "São Paulo\n".encode("latin-1") * 500,
        bytes(5000) + TEXT,
    ],
)
def test_text_that_resembles_another_format_is_read(write_file, data):
    assert read_content(write_file(data, "example.com.br")) == data


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("line", ["the heron", "серая цапля", "上海的一只苍鹭", "नमस्ते दुनिया"])
def test_utf16_and_utf32_are_rejected_with_a_setting_that_reads_them(write_file, encoding, bom, line):
    path = write_file(f"{bom}{line}\r\n{line}\r\n".encode(encoding))
    expected_encoding = encoding[:6] if bom else encoding
    opposite_byte_order = encoding[:7] + ("be" if encoding.endswith("le") else "le")
    for conf in {}, {ENCODING: "latin-1"}, {ENCODING: opposite_byte_order}:
        with pytest.raises(InputError, match=f"Set {ENCODING}={expected_encoding}"):
            read_content(path, conf)
    assert read_content(path, {ENCODING: expected_encoding}) == path.read_bytes()


@pytest.mark.parametrize("input_format", ["text", "keyvalue", "csv", "jsonl"])
def test_every_line_format_reports_utf16(inline_backend, write_file, input_format):
    with pytest.raises(JobFailed, match="is UTF-16-LE"):
        Job(input_format=input_format).run(write_file(gzip.compress('{"a":1}\n'.encode("utf-16-le")), "in.gz"))


@pytest.mark.parametrize("conf", [{ENCODING: "utf-8"}, {"textinputformat.record.delimiter": "\0"}])
def test_nul_bytes_can_be_declared_as_data(write_file, conf):
    assert read_content(write_file(b"a\0b\0"), conf) == b"a\0b\0"


def test_xz_streams_are_read_across_stream_padding(inline_backend, write_file):
    stream = lzma.compress(b"a\nb\n", preset=0)
    result = Job().run(write_file(stream + bytes(8) + stream + bytes(4), "in.xz"))
    assert list(result.read()) == [(0, "a"), (2, "b"), (4, "a"), (6, "b")]
    for corrupt_stream in stream[:-1], stream + b"more text, appended", stream[:30] + b"?" + stream[31:]:
        with pytest.raises(InputError, match="xz file"):
            read_content(write_file(corrupt_stream, "in.xz"))


def compress_zstd(data, window_log):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: window_log})
    return compressor.compress(data) + compressor.flush()


def test_window_limit_applies_to_resident_memory(write_file, monkeypatch):
    monkeypatch.setattr(compressed_files, "DEFAULT_WINDOW_LIMIT_BYTES", 0)
    small_budget = {"mapfold.memory": "2m", "mapfold.workers": "2"}
    large_budget = {"mapfold.memory": "16m", "mapfold.workers": "2"}
    assert read_content(write_file(compress_zstd(TEXT, 31), "in.zst"), small_budget) == TEXT
    data = bytes(2 << 20)
    assert read_content(write_file(compress_zstd(data, 20), "in.zst"), small_budget) == data
    for path in write_file(compress_zstd(data, 31), "in.zst"), write_file(lzma.compress(data, preset=2), "in.xz"):
        assert read_content(path, large_budget) == data
        with pytest.raises(InputError, match=r"window needs more than .* 1 MiB\. Raise mapfold\.memory"):
            read_content(path, small_budget)


@pytest.mark.parametrize("delimiter", [None, b"||"])
@pytest.mark.parametrize("excess_bytes", [1, 12 << 20])
def test_oversized_line_allocates_at_most_the_record_limit(monkeypatch, delimiter, excess_bytes):
    limit_bytes = 12 << 20
    monkeypatch.setattr(line_scanner, "MAX_RECORD_BYTES", limit_bytes)
    file = io.BytesIO(b"x" * (limit_bytes + excess_bytes) + (delimiter or b"\n"))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="over the limit"):
            list(line_scanner.read_lines(file, 0, 1, delimiter, 1 << 16))
        assert tracemalloc.get_traced_memory()[1] < 1.3 * limit_bytes
    finally:
        tracemalloc.stop()
