"""Identify binary formats by their magic numbers, so that an error can name the format of a file that is not text.

No signature matches text. A magic number of printable characters (`ORC`, `PAR1`, `SEQ`) counts only together with the
binary structure around it, and Hive's field delimiter, Ctrl-A, is not such structure.
"""

import io
import re
from typing import IO, NamedTuple

import pyarrow as pa

HEAD_BYTES = 4096
LZ4_FRAME_MAGIC = b"\x04\x22\x4d\x18"


class BinaryFormat(NamedTuple):
    """A format that is not text. In messages, `name` follows "the file is", and `hint` is the suggested fix."""

    name: str
    hint: str


_DECOMPRESS_HINT = "Decompress the file first, or recompress as gzip or zstd"
_EXTRACT_HINT = "Extract its files first"
_CONVERT_HINT = "Convert the file to Parquet, JSON Lines or CSV first"
_EXPORT_HINT = "Export each sheet as CSV first"
_WHOLE_FILE_HINT = "Read its bytes with the input format wholefile"

TAR = BinaryFormat("a tar archive", _EXTRACT_HINT)
_ZIP = BinaryFormat("a zip archive", _EXTRACT_HINT)
_LZO = BinaryFormat("LZO", "Decompress the file first (lzop -d), or recompress as gzip or zstd")
_WORKBOOK = BinaryFormat("a spreadsheet workbook (Excel or OpenDocument)", _EXPORT_HINT)
_SIGNATURES = {
    rb"\x1f\x8b\x08": BinaryFormat("gzip", "End its name in .gz"),
    rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)": BinaryFormat("bzip2", "End its name in .bz2"),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": BinaryFormat("zstd", "End its name in .zst"),
    re.escape(LZ4_FRAME_MAGIC): BinaryFormat("lz4", "End its name in .lz4"),
    rb"\xfd7zXZ\x00": BinaryFormat("xz", "End its name in .xz"),
    rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00": BinaryFormat(
        "snappy in a framing other than Hadoop's", _DECOMPRESS_HINT
    ),
    rb"\x89LZO\x00\r\n\x1a\n": _LZO,
    rb"\x1f\x9d[\x89-\x90]": BinaryFormat("Unix compress (.Z)", _DECOMPRESS_HINT),
    rb"\x5d\x00\x00..(?:\xff{8}|.{5}\x00{3})\x00": BinaryFormat("LZMA", _DECOMPRESS_HINT),
    rb"PK\x03\x04|PK\x05\x06": _ZIP,
    rb".{257}ustar(?:\x0000|  \x00)": TAR,
    rb"7z\xbc\xaf\x27\x1c": BinaryFormat("a 7z archive", _EXTRACT_HINT),
    rb"Rar!\x1a\x07": BinaryFormat("a RAR archive", _EXTRACT_HINT),
    rb"PAR1\x15": BinaryFormat("Parquet", "Read the file with the input format parquet"),
    rb"SEQ(?:[\x04-\x06]|[\x01-\x03]\x00)": BinaryFormat(
        "a SequenceFile", "Read the file with the input format sequencefile"
    ),
    rb"Obj\x01(?:[\x02\x04\x06\x08]|.*[\x14\x16]avro\.(?:codec|schema))": BinaryFormat(
        "Avro", "Read it with the input format avro"
    ),
    rb"RCF\x01(?:\x00|\x01.org\.)": BinaryFormat("a Hive RCFile", _CONVERT_HINT),
    rb"ARROW1\x00\x00|FEA1\x00\x00\x00\x00": BinaryFormat("Arrow IPC (Feather)", _CONVERT_HINT),
    rb"\x89HDF\r\n\x1a\n": BinaryFormat("HDF5", _CONVERT_HINT),
    rb"\x93NUMPY[\x01-\x03]\x00": BinaryFormat("a NumPy array", _WHOLE_FILE_HINT),
    rb"SQLite format 3\x00": BinaryFormat("a SQLite database", "Read a table with the input format sql"),
    rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": BinaryFormat(
        "a Microsoft Office file, such as an Excel workbook", "Export the file as CSV or text first"
    ),
    rb"%PDF-\d\.\d[\r\n ]+%[\x80-\xff]{4}": BinaryFormat("a PDF document", _WHOLE_FILE_HINT),
    rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff[\xe0\xe1]..(?:JFIF|Exif)\x00": BinaryFormat("an image", _WHOLE_FILE_HINT),
}
_SIGNATURE = re.compile(b"|".join(b"(%s)" % pattern for pattern in _SIGNATURES), re.DOTALL)
_FORMATS = list(_SIGNATURES.values())
_WORKBOOK_MEMBER = re.compile(rb"xl/(?:workbook|worksheets|_rels)|opendocument\.spreadsheet")
_ORC_POSTSCRIPT_MAGIC = b"\x82\xf4\x03\x03ORC"


def detect_binary_format(file: IO[bytes], head: bytes, path: str) -> BinaryFormat | None:
    """Return the format of `file`, whose first `HEAD_BYTES` are `head`, or None for possible text.

    A seekable `file` must be at offset 0, and is left there.
    """
    extension = path.rpartition(".")[2].lower()
    match = _SIGNATURE.match(head)
    if match and match.lastindex:
        binary_format = _FORMATS[match.lastindex - 1]
        if binary_format is _ZIP and _WORKBOOK_MEMBER.search(head + _read_tail(file, HEAD_BYTES)):
            return _WORKBOOK
        return binary_format
    if head.startswith(b"ORC") and _read_tail(file, 8).startswith(_ORC_POSTSCRIPT_MAGIC):
        return BinaryFormat("ORC", "Read it with the input format orc")
    # LZO's raw form and Brotli have no magic number. Hadoop's LzoCodec starts with a block length, whose high byte is
    # 0.
    if extension in ("lzo", "lzo_deflate") and head.startswith(b"\0"):
        return _LZO._replace(hint=_DECOMPRESS_HINT)
    if extension == "br" and _is_brotli(head):
        return BinaryFormat("Brotli", "Decompress the file first (brotli -d), or recompress as gzip or zstd")
    return None


def _read_tail(file: IO[bytes], size_bytes: int) -> bytes:
    if not file.seekable():
        return b""
    file.seek(max(file.seek(0, io.SEEK_END) - size_bytes, 0))
    tail = file.read(size_bytes)
    file.seek(0)
    return tail


def _is_brotli(head: bytes) -> bool:
    """Return whether `head` starts a Brotli stream. The extension is not enough: `example.com.br` may be text."""
    if not re.search(rb"[\x00\x02-\x08\x0b\x0e-\x1a]", head):
        return False
    try:
        with pa.CompressedInputStream(pa.BufferReader(head), "brotli") as stream:
            stream.read(1)
    except OSError as error:
        return len(head) == HEAD_BYTES and str(error).startswith("Truncated")
    return True
