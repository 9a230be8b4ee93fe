"""Writables, SequenceFiles and MapFiles."""

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting
from mapfold.errors import ValidationError


def parse_compression_type(text: str) -> str:
    compression_type = text.strip().upper()
    if compression_type not in ("NONE", "RECORD", "BLOCK"):
        raise ValidationError("expected NONE, RECORD or BLOCK")
    return compression_type


KEY_CLASS = Setting[str | None](
    "mapreduce.job.output.key.class", str.strip, None, "The Writable of the output's keys. By default inferred."
)
VALUE_CLASS = Setting[str | None](
    "mapreduce.job.output.value.class", str.strip, None, "The Writable of the output's values. By default inferred."
)
MAP_KEY_CLASS = Setting[str | None](
    "mapreduce.map.output.key.class", str.strip, None, "The Writable of the mapper's keys. By default the output's."
)
MAP_VALUE_CLASS = Setting[str | None](
    "mapreduce.map.output.value.class", str.strip, None, "The Writable of the mapper's values. By default the output's."
)
WRITABLES = Setting(
    "mapfold.writables",
    str,
    "",
    "Additional Writables: comma-separated subclasses of `mapfold.Writable`, each as `module.Class`.",
)
ARRAY_ELEMENTS = Setting(
    "mapfold.writables.array.elements",
    str,
    "",
    "The element class of an `ArrayWritable` (by default strings), and `SUBCLASS=ELEMENT` for each subclass.",
)
COMPRESSION_TYPE = Setting(
    "mapreduce.output.fileoutputformat.compress.type",
    parse_compression_type,
    "RECORD",
    "The unit of compression in a compressed SequenceFile: one value (`RECORD`), a block of records (`BLOCK`), or "
    "`NONE`.",
)
COMPRESSION_BLOCK = Setting(
    "io.seqfile.compress.blocksize",
    parsers.require_minimum(1, parsers.parse_size),
    1_000_000,
    "The uncompressed size of a block in a block-compressed SequenceFile. It is capped at 32 MiB.",
)
INDEX_INTERVAL = Setting(
    "io.map.index.interval", parsers.require_minimum(1), 128, "The number of records per entry of a MapFile's index."
)
