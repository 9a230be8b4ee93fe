"""Text formats and compression."""

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting
from mapfold.errors import ValidationError

CODEC_PACKAGE = "org.apache.hadoop.io.compress."
CODEC_CLASSES = {
    "gzip": "GzipCodec",
    "deflate": "DefaultCodec",
    "bzip2": "BZip2Codec",
    "zstd": "ZStandardCodec",
    "snappy": "SnappyCodec",
    "lz4": "Lz4Codec",
}


def parse_codec_name(text: str) -> str:
    """Return the short name of the codec that `text` identifies by its short name or its Hadoop class name.

    >>> parse_codec_name("org.apache.hadoop.io.compress.DeflateCodec"), parse_codec_name("ZStandardCodec")
    ('deflate', 'zstd')
    """
    normalized_name = text.strip().removeprefix(CODEC_PACKAGE).lower()
    for name, class_name in CODEC_CLASSES.items():
        if normalized_name in (name, f"{name}codec", class_name.lower()):
            return name
    raise ValidationError(
        f"unknown codec {text!r}; expected {', '.join(CODEC_CLASSES)}, or Hadoop's class name for one"
    )


def _parse_separator(text: str) -> str:
    if not text:
        raise ValidationError("expected at least one character")
    return text


MAX_LINE_LENGTH = Setting[int | None](
    "mapreduce.input.linerecordreader.line.maxlength",
    parsers.require_minimum(1, parsers.parse_size),
    None,
    "Skip each line of at least this many bytes, including its terminator. By default no line is skipped.",
)
KEY_VALUE_SEPARATOR = Setting(
    "mapreduce.input.keyvaluelinerecordreader.key.value.separator",
    _parse_separator,
    "\t",
    "The separator between key and value in a line of `keyvalue` input.",
)
LINES_PER_MAP = Setting(
    "mapreduce.input.lineinputformat.linespermap",
    parsers.require_minimum(1),
    1,
    "The number of lines in each split of `nline` input.",
)
RECORD_LENGTH = Setting[int | None](
    "fixedlengthinputformat.record.length",
    parsers.require_minimum(1, parsers.parse_size),
    None,
    "The size in bytes of each record of `fixed` input or output, which requires this setting.",
)
SPLIT_BZIP2 = Setting(
    "mapfold.input.bzip2.split",
    parsers.parse_boolean,
    True,
    "Split a large bzip2 file of lines. The driver first decompresses the file, in parallel, to find true offsets.",
)

COMPRESS = Setting("mapreduce.output.fileoutputformat.compress", parsers.parse_boolean, False, "Compress the output.")
CODEC = Setting(
    "mapreduce.output.fileoutputformat.compress.codec",
    parse_codec_name,
    "deflate",
    "The codec of compressed output: `gzip`, `deflate`, `bzip2`, `zstd`, `snappy`, `lz4`, or Hadoop's class name.",
)
MAX_FILE_SIZE = Setting[int | None](
    "mapfold.output.max.file.size",
    parsers.require_minimum(1, parsers.parse_size),
    None,
    "The maximum size on disk of an output file, such as `256m`. Each part is then a series of numbered files.",
)
