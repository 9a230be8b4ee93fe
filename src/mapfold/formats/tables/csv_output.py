"""The CSV output format."""

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.codecs.compressed_files import create_compressed, open_decompressed
from mapfold.commit.base import Committer
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import tables
from mapfold.errors import NonRetryableError, RowError, ValidationError
from mapfold.formats.input import Split
from mapfold.formats.output import Output, RecordWriter
from mapfold.formats.retained_file import RetainedFile
from mapfold.formats.tables.csv_dialect import CsvDialect
from mapfold.formats.tables.csv_header import classify_literal
from mapfold.formats.tables.csv_input import CsvInputFormat
from mapfold.formats.tables.csv_reader import CsvReader
from mapfold.formats.tables.csv_scanner import CsvRowScanner
from mapfold.formats.tables.output import UniformOutputFormat, replace_part
from mapfold.formats.tables.record_batches import convert_values
from mapfold.formats.tables.row_mapping import batch_to_columns, describe_column_mismatch, row_to_pair
from mapfold.formats.tables.schema import Columns
from mapfold.formats.tables.spreadsheet import escape_formula, escape_formulas, unescape_formula
from mapfold.formats.tables.table_schema import order_columns
from mapfold.formats.text.value_formatting import format_as_python, render_column
from mapfold.fs.registry import open_file
from mapfold.kernels.buffers import MAX_RECORD_BYTES, unpack_binary
from mapfold.kernels.csv_quoting import quote_fields
from mapfold.kernels.text_join import join_fields
from mapfold.records.batch import Batch, ObjectBatch

# For each untyped Python value, Arrow retries importing the optional libraries that might define its type.
_make_binary_scalar = partial(pa.scalar, type=pa.binary())


class CsvOutputFormat(UniformOutputFormat):
    """Write a UTF-8 CSV row for each pair, formatting values as the text output does.

    An argument that is None defaults to its setting.

    Args:
        columns: All of the output's columns. By default the pairs determine them.
        delimiter: The text between fields.
        header: Whether each part file starts with a header. If false, `columns` is required.
        dialect: `"spreadsheet"` adds a BOM, and an apostrophe before text that a spreadsheet would evaluate.
        compression: The name of a codec.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.

    >>> output_format = CsvOutputFormat(["word", "count"], "tab", header=False)
    """

    extension = ".csv"

    def __init__(
        self,
        columns: Columns | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        *,
        dialect: str | None = None,
        compression: str | None = None,
        max_file_size: int | str | None = None,
    ) -> None:
        super().__init__(columns, compression=compression, max_file_size=max_file_size)
        self._delimiter = None if delimiter is None else tables.parse_delimiter(delimiter)
        self._has_header = header
        self._dialect_name = tables.parse_argument("dialect", dialect, tables.CSV_OUTPUT_DIALECT)

    def _is_spreadsheet(self, conf: Configuration) -> bool:
        return (self._dialect_name or tables.CSV_OUTPUT_DIALECT.get_value(conf)) == "spreadsheet"

    def _resolve_options(self, conf: Configuration) -> tuple[str, bool]:
        """Return the delimiter, and whether part files have a header."""
        has_header = tables.CSV_OUTPUT_HEADER.get_value(conf) if self._has_header is None else self._has_header
        if not has_header and not self.get_column_names(conf):
            raise ValidationError(
                f"CSV with no header needs `columns` or {tables.OUTPUT_COLUMNS.name}, to fix their order"
            )
        return self._delimiter or tables.CSV_OUTPUT_DELIMITER.get_value(conf), has_header

    def committer(self, output: Output, conf: Configuration) -> Committer:
        self._resolve_options(conf)
        return super().committer(output, conf)

    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        conf = self.apply_compression(conf)
        return _CsvWriter(
            self.add_extension(path),
            conf,
            self.get_column_names(conf),
            *self._resolve_options(conf),
            self._is_spreadsheet(conf),
        )

    def reader(self, path: str, conf: Configuration) -> Iterator[tuple[Any, Any]]:
        return (row_to_pair(row) for batch in self._read_batches(path, conf) for _, row in batch)

    def read_part_tables(self, path: str, conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        return convert_values(self._read_batches(path, conf), dict.fromkeys(self.get_columns(conf), pa.string()))

    def _read_batches(self, path: str, conf: Configuration) -> Iterator[Batch | ObjectBatch]:
        """Yield batches whose values are the rows of the part file at `path`."""
        with closing(self._open_part(path, conf)) as reader:
            if not self._is_spreadsheet(conf):
                yield from reader.batches(MIB)
                return
            for batch in reader.batches(MIB):
                rows = [{unescape_formula(name): unescape_formula(row[name]) for name in row} for _, row in batch]
                yield ObjectBatch([None] * len(rows), rows)

    def settle(self, paths: Sequence[str], conf: Configuration) -> None:
        """Reorder the columns of each part file in `paths` to match the first, unless the columns are declared."""
        if self.get_column_names(conf):
            return
        expected_names: list[str] = []
        for path in paths:
            names = self._read_column_names(path, conf)
            expected_names = expected_names or names
            if set(names) != set(expected_names):
                raise NonRetryableError(describe_column_mismatch(names, expected_names))
            self._reorder_columns(path, names, expected_names, conf)

    def _conform_parts(self, paths: Sequence[str], table_file: RetainedFile, conf: Configuration) -> None:
        has_header = self._resolve_options(conf)[1]
        table_names = self._read_column_names(table_file.path, conf) if has_header else []
        for path in paths if table_names else ():
            names = self._read_column_names(path, conf)
            self._reorder_columns(path, names, order_columns(names, table_names, table_file), conf)

    def _read_column_names(self, path: str, conf: Configuration) -> list[str]:
        with closing(self._open_part(path, conf)) as reader:
            reader.read_header()
        return reader.names

    def _reorder_columns(self, path: str, names: list[str], ordered_names: list[str], conf: Configuration) -> None:
        """Rewrite the part file at `path`, whose columns are `names`, if `ordered_names` has another order.

        Fields are copied with their quotes, which distinguish an empty string from None.
        """
        if names == ordered_names:
            return
        column_indices = list(map(names.index, ordered_names))
        conf = self.apply_compression(conf)
        delimiter = self._resolve_options(conf)[0].encode()
        field_pattern = re.compile(rb'%s((?:"[^"]*+")++|[^%s]*+)' % (re.escape(delimiter), re.escape(delimiter)))
        scanner = CsvRowScanner(CsvDialect(delimiter.decode()), MAX_RECORD_BYTES)
        with (
            replace_part(path, conf) as replacement_path,
            open_decompressed(path, conf) as source,
            create_compressed(replacement_path, conf) as target,
        ):
            if self._is_spreadsheet(conf):
                target.write(source.read(len(BOM_UTF8)))
            for block in scanner.scan_rows(source, 0, b"", 0, sys.maxsize, MIB):
                for start, stop in zip(block.starts.tolist(), block.stops.tolist(), strict=True):
                    fields = field_pattern.findall(delimiter + block.data[start:stop])
                    target.write(delimiter.join([fields[index] for index in column_indices]) + b"\n")

    def _open_part(self, path: str, conf: Configuration) -> CsvReader:
        """Open the part file at `path`, ignoring the settings in `conf` that describe the job's input."""
        delimiter, has_header = self._resolve_options(conf)
        input_prefixes = "mapfold.input.", "mapfold.csv.input."
        read_conf = Configuration({name: conf[name] for name in conf if not name.startswith(input_prefixes)})
        read_conf[settings.ERRORS.name] = "surrogateescape"
        read_conf[tables.CSV_MULTILINE_MAX.name] = MAX_RECORD_BYTES
        with open_file(path, conf) as file:
            split = Split(path, 0, file.seek(0, os.SEEK_END))
        input_format = CsvInputFormat(delimiter, None if has_header else self.get_column_names(conf))
        options = input_format.resolve_options(path, read_conf)
        options = replace(options, is_mapfold_output=True, may_have_bom=self._is_spreadsheet(conf))
        return CsvReader(split, read_conf, options)


class _CsvWriter(RecordWriter):
    """Writes one CSV part file. Creation waits until the columns are known, since other tools reject an empty file."""

    def __init__(
        self,
        path: Path,
        conf: Configuration,
        names: list[str] | None,
        delimiter: str,
        has_header: bool,
        is_spreadsheet: bool,
    ) -> None:
        self._is_spreadsheet = is_spreadsheet
        self._path = path
        self._conf = conf
        self._column_names = names
        self._has_header = has_header
        self._delimiter = delimiter.encode()
        self._drop_key = tables.DROP_KEY.get_value(conf)
        self._column_order: list[str] = []
        self._file: IO[bytes] | None = None if names is None else self._create_file(names)

    def _create_file(self, names: list[str]) -> IO[bytes]:
        """Create the part file with the columns `names`, and write its BOM and header."""
        file = create_compressed(self._path, self._conf)
        self._column_order = names
        if self._is_spreadsheet:
            file.write(BOM_UTF8)  # Without a BOM, Excel assumes the system's code page.
            names = list(map(escape_formula, names))
        if self._has_header:
            file.write(self._delimiter.join(map(self._format_header_field, names)) + b"\n")
        return file

    def _format_header_field(self, name: str) -> bytes:
        """Encode `name`, in quotes if a reader might mistake its punctuation for a delimiter or `name` for data."""
        field = name.encode(errors="surrogateescape")
        is_simple = re.fullmatch(rb"\w[\w .-]*", field) and set(field).isdisjoint(self._delimiter)
        if is_simple and not classify_literal(name.strip()):
            return field
        return b'"%s"' % field.replace(b'"', b'""')

    def write_batch(self, batch: Batch) -> None:
        if not len(batch):
            return
        columns = batch_to_columns(batch, self._column_names, self._drop_key)
        if not columns:
            raise RowError("a row needs at least one column", 0)
        self._file = self._file or self._create_file(list(columns))
        if columns.keys() != set(self._column_order):
            raise RowError(describe_column_mismatch(columns, self._column_order), 0)
        fields = [_render_fields(columns[name]) for name in self._column_order]
        if self._is_spreadsheet:
            fields = [
                escape_formulas(text, columns[name]) for text, name in zip(fields, self._column_order, strict=True)
            ]
        # An unquoted None in a single column would be a blank line, which readers ignore.
        null_field = _make_binary_scalar(b'""' if len(fields) == 1 else b"")
        fields = [quote_fields(text, self._delimiter) for text in fields]
        fields = [text.fill_null(null_field) if text.null_count else text for text in fields]
        lines = join_fields(fields, [b"", *[self._delimiter] * (len(fields) - 1), b"\n"])
        self._file.write(unpack_binary(lines)[1].data)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _render_fields(column: pa.Array) -> pa.Array:
    """Format `column` as `render_column` does, using Arrow's kernels where their output matches Python's."""
    if column.type == pa.bool_():
        return pc.if_else(column, _make_binary_scalar(b"True"), _make_binary_scalar(b"False"))
    if column.type == pa.date32():
        return column.cast(pa.string()).view(pa.binary())
    return render_column(column, format_as_python)
