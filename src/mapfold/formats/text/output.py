"""Text output with one line per record."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from mapfold.codecs.compressed_files import create_compressed, open_content
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.errors import RowError, truncated_repr
from mapfold.formats.compression import CompressibleOutputFormat
from mapfold.formats.output import RecordWriter
from mapfold.formats.text.line_scanner import read_lines
from mapfold.formats.text.value_formatting import format_as_java, format_as_python, render_column
from mapfold.kernels.buffers import unpack_binary
from mapfold.kernels.text_join import find_line_break_row, join_lines
from mapfold.records.batch import Batch
from mapfold.records.columns import to_list


class LineWriter(RecordWriter):
    """Writes the lines, each with its LF, that `format_lines` returns for each batch."""

    def __init__(self, path: Path, conf: Configuration, format_lines: Callable[[Batch], pa.BinaryArray]) -> None:
        self._format_lines = format_lines
        self._file = create_compressed(path, conf)

    def write_batch(self, batch: Batch) -> None:
        self._file.write(unpack_binary(self._format_lines(batch))[1].data)

    def close(self) -> None:
        self._file.close()


def read_part_lines(path: str, conf: Configuration) -> Iterator[str]:
    """Yield the lines of the part file `path`, split only at LF."""
    for lines in read_part_line_arrays(path, conf):
        yield from to_list(lines)


def read_part_line_arrays(path: str, conf: Configuration) -> Iterator[pa.StringArray]:
    """Yield the lines of the part file `path` as arrays."""
    with open_content(path, conf) as file:
        for lines in read_lines(file, 0, sys.maxsize, b"\n", MIB, bom=b""):
            yield lines.records


def _split_lines(lines: pa.StringArray, separator: str) -> Batch:
    """Split each of `lines` at the first `separator`. A line without one has an empty value."""
    import pyarrow.compute as pc  # Workers do not need it.

    if not separator:
        return Batch.from_columns(lines, "")
    fields = pc.split_pattern(lines, separator.encode(errors="surrogateescape"), max_splits=1)
    offsets = fields.offsets.to_numpy()
    values = pc.if_else(offsets[1:] - offsets[:-1] == 2, fields.values.take(offsets[1:] - 1), "")
    return Batch(fields.values.take(offsets[:-1]), values)


class TextOutputFormat(CompressibleOutputFormat):
    """Writes Hadoop's text output byte for byte: key, separator and value, formatted as in Java, and unescaped.

    Args:
        compression: A codec name, `"none"`, or None to use the job's settings.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.
    """

    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        separator = settings.SEPARATOR.get_value(conf).encode(errors="surrogateescape")

        def format_lines(batch: Batch) -> pa.BinaryArray:
            return join_lines(self._format_column(batch.keys), separator, self._format_column(batch.values))

        return LineWriter(path, self.apply_compression(conf), format_lines)

    def reader(self, path: str, conf: Configuration) -> Iterator[tuple[Any, Any]]:
        separator = settings.SEPARATOR.get_value(conf)
        for line in read_part_lines(path, conf):
            yield line.partition(separator)[::2] if separator else (line, "")

    def read_part_tables(self, path: str, conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        from mapfold.formats.tables.record_batches import convert_pairs  # Workers do not need the table modules.

        separator = settings.SEPARATOR.get_value(conf)
        return convert_pairs((_split_lines(lines, separator) for lines in read_part_line_arrays(path, conf)), conf)

    def _format_column(self, column: pa.Array) -> pa.BinaryArray:
        return render_column(column, format_as_java)


class PlainTextOutputFormat(TextOutputFormat):
    """The default output format. Values are formatted as in Python, and a value with a line break is rejected."""

    def _format_column(self, column: pa.Array) -> pa.BinaryArray:
        text = render_column(column, format_as_python)
        row_index = find_line_break_row(text)
        if row_index is not None:
            [value] = to_list(column[row_index : row_index + 1])
            raise RowError(
                f"{truncated_repr(value)} has a line break, and would be read back as two records. "
                'Write JSON Lines instead, with output_format="jsonl"',
                row_index,
            )
        return text
