"""The representation of the lines between the substeps of an mrjob job, and its input and output formats.

In a task, lines are a `Batch` of two binary columns: the text before the first tab, and the remainder with that tab.
Between steps and in files, each line is the value of a record. A combiner's input has two optimized encodings: keys as
a dictionary column, and values as int64, which represent a tab and their digits.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from mapfold.codecs.compressed_files import open_content
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.formats.input import FileInputFormat, RecordReader, Split
from mapfold.formats.output import FileOutputFormat, RecordWriter
from mapfold.formats.text.decoding import get_input_encoding
from mapfold.formats.text.input import LineReader, TextInputFormat
from mapfold.formats.text.output import LineWriter, read_part_lines
from mapfold.kernels import lines as line_kernels
from mapfold.kernels import text_join
from mapfold.kernels.buffers import unpack_binary
from mapfold.kernels.fields import split_pairs
from mapfold.kernels.number_format import format_integers
from mapfold.records.batch import Batch
from mapfold.records.key_encoding import concat_encoded


def split_lines(text: bytes) -> pa.BinaryArray:
    """Return the LF-terminated lines of `text`, without their LF."""
    return line_kernels.split_lines(text, b"\n").records.view(pa.binary())


def join_lines(lines: Batch) -> bytes:
    """Return `lines` as one block, with an LF after each."""
    return unpack_binary(text_join.join_lines(lines.keys.cast(pa.binary()), b"", encode_values(lines.values)))[
        1
    ].tobytes()


def split_key_fields(lines: pa.BinaryArray, key_field_count: int = 1) -> Batch:
    r"""Split each of `lines` after `key_field_count` fields.

    >>> list(split_key_fields(split_lines(b"a\tb\tc\nd\n")))
    [(b'a', b'\tb\tc'), (b'd', b'')]
    """
    return Batch(*split_pairs(lines, b"\t", key_field_count, keeps_separator=True))


def join_key_and_value(lines: Batch) -> pa.BinaryArray:
    return concat_encoded(lines.keys.cast(pa.binary()), encode_values(lines.values))


def encode_values(values: pa.Array) -> pa.BinaryArray:
    return concat_encoded(b"\t", format_integers(values)) if values.type == pa.int64() else values


class LinesInputFormat(TextInputFormat):
    """Reads lines as bytes, split only at LF, as mrjob does. The job's protocol decodes them."""

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return _BinaryLineReader(split, conf)


class _BinaryLineReader(LineReader):
    """Yields lines as a binary column."""

    def __init__(self, split: Split, conf: Configuration) -> None:
        self._conf = Configuration(conf)
        # Protocols expect UTF-8, so another encoding is transcoded. Otherwise the bytes pass through.
        self._conf[settings.ERRORS.name] = "surrogateescape" if get_input_encoding(conf) == "utf-8" else "strict"
        self._conf[settings.DELIMITER.name] = settings.DELIMITER.get_value(conf) or "\n"
        super().__init__(split, self._conf)

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        for batch in super().batches(size_bytes):
            lines = batch.values.view(pa.binary())
            if batch.keys[0].as_py() == 0 and self._has_byte_order_mark():  # mrjob keeps the mark in line 1.
                lines = pa.concat_arrays([concat_encoded(BOM_UTF8, lines[:1]), lines[1:]])
            yield replace(batch, values=lines)

    def _has_byte_order_mark(self) -> bool:
        with open_content(self.split.path, self._conf) as file:
            return file.read(len(BOM_UTF8)) == BOM_UTF8


class PathsInputFormat(FileInputFormat):
    """The input of `mapper_raw`: one map for each file, with a single placeholder record."""

    def reader(self, split: Split, conf: Configuration) -> Iterable[tuple[Any, Any]]:
        yield None, b""


class LinesOutputFormat(FileOutputFormat):
    """Writes each value as one line."""

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return LineWriter(path, conf, lambda batch: text_join.join_lines(batch.values))

    def reader(self, path: str, conf: Configuration) -> Iterator[tuple[Any, Any]]:
        return ((None, line.encode(errors="surrogateescape")) for line in read_part_lines(path, conf))
