"""Read a split of a CSV file."""

import io
import logging
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.codecs.compressed_files import ChunkReader, open_decompressed
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import tables
from mapfold.errors import InputError, truncated_repr
from mapfold.formats.input import Split
from mapfold.formats.tables import csv_header
from mapfold.formats.tables.csv_columns import convert_text_column, get_row_bytes, parse_block
from mapfold.formats.tables.csv_dialect import ESCAPE_HINT, QUOTE_HINT
from mapfold.formats.tables.csv_header_parser import HEAD_BYTES, CsvHeaderParser
from mapfold.formats.tables.csv_options import CsvReadOptions
from mapfold.formats.tables.csv_scanner import CsvRowBlock, CsvRowScanner
from mapfold.formats.tables.input_batches import build_text_input_batch
from mapfold.formats.tables.partitions import get_partition_names
from mapfold.formats.tables.row_errors import convert_rows
from mapfold.formats.tables.schema import (
    suggest_name,
)
from mapfold.formats.text.decoding import (
    get_input_encoding,
    transcode_to_utf8,
)
from mapfold.formats.text.split_reader import SplitReader
from mapfold.kernels.buffers import IntArray
from mapfold.kernels.csv_fields import FieldSyntax
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.columns import to_column

logger = logging.getLogger(__name__)

_MAX_SURPLUS_FIELDS = 1000  # The fields of a row are counted no further than this past the number of columns.
_LINE_BREAK = re.compile(rb"[\r\n]")
_ALWAYS_QUOTED_DELIMITERS = ",", ";"  # Files with other delimiters are often written without quoting.


class CsvReader(SplitReader):
    """Reads the rows of a split of a CSV file. `names` lists the columns once `read_header` has run."""

    def __init__(self, split: Split, conf: Configuration, options: CsvReadOptions) -> None:
        self.names = options.names
        self._options = options
        self._repeated_header_policy = options.repeated_header_policy
        if options.is_mapfold_output or (options.is_part_file and options.repeated_header_policy is None):
            self._repeated_header_policy = "keep"
        self._encoding = get_input_encoding(conf)
        self._errors = settings.ERRORS.get_value(conf)
        self._dialect = options.create_dialect("utf-8" if options.needs_transcoding else self._encoding)
        self._header_fields = options.names
        self._offset_after_title: int | None = None
        super().__init__(split, open_decompressed(split.path, conf))
        self._stream = self.file
        if options.needs_transcoding:
            self._stream = io.BufferedReader(ChunkReader(transcode_to_utf8(self.file, self._encoding, self._errors)))
            self._encoding = "utf-8"
            self._errors = "surrogateescape"

    def batches(self, size_bytes: int) -> Iterator[Batch | ObjectBatch]:
        try:
            blocks = self._scan_blocks(size_bytes)
            syntax = self._dialect.create_field_syntax(self._options.null_values)
            for block in blocks:
                self._check_merged_lines(block)
                offsets, columns = self._parse_block(block, syntax)
                self._check_blank_lines(block)
                if len(offsets) and self._repeated_header_policy != "keep":
                    offsets, columns = self._drop_repeated_headers(block, offsets, columns)
                if not len(offsets):
                    continue
                batch = self._build_batch(block, offsets, columns)
                if len(batch):
                    yield batch
        except InputError as error:
            error.file = self.split.path
            raise
        self.check_length()

    def _scan_blocks(self, size_bytes: int) -> Iterator[CsvRowBlock]:
        """Read the header, and return the split's rows in blocks of about `size_bytes`."""
        start = self.split.start
        end = start + self.split.length if self._options.is_splittable else sys.maxsize
        first_row_offset, pending_data = self.read_header()
        keep_blank_lines = len(self.names) == 1 and self._options.blank_line_policy != "skip"
        scanner = CsvRowScanner(self._dialect, self._options.max_multiline_bytes, keep_blank_lines)
        if start > first_row_offset:
            blocks = scanner.scan_split(self._stream, first_row_offset, start, end, size_bytes)
        else:
            blocks = scanner.scan_rows(self._stream, first_row_offset, pending_data, first_row_offset, end, size_bytes)
        if self._options.is_mapfold_output:
            return blocks
        return chain.from_iterable(map(self._remove_bom_headers, blocks))

    def _parse_block(self, block: CsvRowBlock, syntax: FieldSyntax) -> tuple[IntArray, list[pa.Array]]:
        """Return the offsets and text columns of the valid rows in `block`, and report the other rows."""
        valid_indices, columns = parse_block(block, syntax, len(self.names), self._encoding, self._errors)
        offsets = block.starts + block.position
        if len(valid_indices) == len(offsets):
            return offsets, columns
        for offset in np.delete(offsets, valid_indices).tolist():
            self._reject_invalid_row(get_row_bytes(block, offset), offset)
        return offsets[valid_indices], columns

    def _remove_bom_headers(self, block: CsvRowBlock) -> Iterator[CsvRowBlock]:
        """Yield the parts of `block` between headers that start with a BOM, as in concatenated files."""
        first_index = 0
        first_bytes = np.frombuffer(block.data, np.uint8).take(block.starts)
        for row_index in np.flatnonzero(first_bytes == BOM_UTF8[0]).tolist():
            offset = block.position + int(block.starts[row_index])
            if block.data.startswith(BOM_UTF8, block.starts[row_index]) and self._is_header(
                block, offset, len(BOM_UTF8)
            ):
                if first_index < row_index:
                    yield block._replace(
                        starts=block.starts[first_index:row_index], stops=block.stops[first_index:row_index]
                    )
                first_index = row_index + 1
        if first_index < len(block.starts):
            yield block._replace(starts=block.starts[first_index:], stops=block.stops[first_index:])

    def _is_header(self, block: CsvRowBlock, offset: int, bom_bytes: int = 0) -> bool:
        """Return whether the row at `offset` equals the header. Raise for the same names in another order."""
        text = get_row_bytes(block, offset)[bom_bytes:].decode(self._encoding, "surrogateescape")
        fields = self._dialect.split_fields(text, len(self._header_fields) + 1)
        if (
            fields != self._header_fields
            and len(fields) == len(self._header_fields)
            and set(fields) == set(self._header_fields)
        ):
            raise InputError(
                f"a second header has the columns in another order, {truncated_repr(fields)}. Were files "
                "concatenated? If this row is data, set `repeated_headers` "
                f"({tables.CSV_REPEATED_HEADERS.name}) to keep",
                offset=offset,
            )
        return fields == self._header_fields

    def _drop_repeated_headers(
        self, block: CsvRowBlock, offsets: IntArray, columns: list[pa.Array]
    ) -> tuple[IntArray, list[pa.Array]]:
        """Return `offsets` and `columns` without the rows that equal the header. Raise unless skipping is enabled."""
        has_null_name = not self._options.null_values.isdisjoint(self._header_fields)
        header_values = to_column([*self._header_fields, None] if has_null_name else self._header_fields, str)
        candidate_indices = np.arange(len(offsets))
        for column in columns:
            cells = column if len(candidate_indices) == len(offsets) else column.take(candidate_indices)
            if column.type == header_values.type == pa.string():
                candidate_indices = candidate_indices[pc.is_in(cells, header_values).to_numpy(zero_copy_only=False)]
            if not len(candidate_indices):
                return offsets, columns
        header_indices = [index for index in candidate_indices.tolist() if self._is_header(block, int(offsets[index]))]
        if header_indices and self._repeated_header_policy is None:
            raise InputError(
                f"a row repeats the header, {truncated_repr(self._header_fields)}. Were files concatenated? Set "
                f"`repeated_headers` ({tables.CSV_REPEATED_HEADERS.name}) to skip for a header row, or to keep for "
                "a data row",
                offset=int(offsets[header_indices[0]]),
            )
        data_indices = np.delete(np.arange(len(offsets)), header_indices)
        return offsets[data_indices], [column.take(data_indices) for column in columns]

    def _check_blank_lines(self, block: CsvRowBlock) -> None:
        """Raise if `block` has a blank line, the file has one column, and no blank line policy is set."""
        if len(self.names) != 1 or self._options.blank_line_policy is not None:
            return
        blank_starts = block.starts[block.starts == block.stops]
        if len(blank_starts):
            raise InputError(
                f"the file has one column, {self.names[0]!r}, so a blank line may be a null row, as in a database "
                f"export. Set `blank_lines` ({tables.CSV_BLANK_LINES.name}) to null or to skip",
                offset=block.position + int(blank_starts[0]),
            )

    def _check_merged_lines(self, block: CsvRowBlock) -> None:
        """Raise if a row of `block` spans lines, of which the first and the last would be complete unquoted rows."""
        options = self._options
        is_quoting_known = options.is_mapfold_output or options.is_part_file or options.quote is not None
        if not block.may_span_lines or is_quoting_known or self._dialect.delimiter in _ALWAYS_QUOTED_DELIMITERS:
            return
        data = self._dialect.normalize_quoting(block.data)
        count_delimiters = partial(data.count, self._dialect.delimiter_bytes)
        for start, stop in zip(block.starts.tolist(), block.stops.tolist(), strict=True):
            first_break_match = _LINE_BREAK.search(data, start, stop)
            if first_break_match is None:
                continue
            last_break_offset = max(data.rfind(b"\n", start, stop), data.rfind(b"\r", start, stop))
            field_count = 1 + min(
                count_delimiters(start, first_break_match.start()), count_delimiters(last_break_offset, stop)
            )
            if field_count >= len(self.names):
                raise InputError(
                    "a field starts with a quote that a later line closes, but these lines are also complete rows: "
                    f"{truncated_repr(block.data[start:stop].decode(self._encoding, 'replace'))}. {QUOTE_HINT}. "
                    "If the field has line breaks, set `quote` to a double quote",
                    offset=block.position + start,
                )

    def read_header(self) -> tuple[int, bytes]:
        """Set `names` and the dialect. Return the first data row's offset, and the bytes already read from there."""
        head = self._stream.read(HEAD_BYTES)
        parser = CsvHeaderParser(self._options, self._encoding, self._errors)
        first_row_offset = parser.parse_head(head)
        self.names = parser.names
        self._dialect = parser.dialect
        self._header_fields = parser.header_fields
        self._offset_after_title = parser.offset_after_title
        unknown_names = self._options.types.keys() - {*self.names, *get_partition_names(self.split)}
        if self.names and unknown_names:
            unknown_name = min(unknown_names)
            hint = suggest_name(unknown_name, self.names).rstrip() or csv_header.TITLE_HINT
            raise InputError(
                f"a type is declared for {unknown_name!r}, but the columns are {truncated_repr(self.names)}. {hint}",
                offset=0,
            )
        logger.debug("%s: %d columns, first row at offset %d", self.split.path, len(self.names), first_row_offset)
        return first_row_offset, head[first_row_offset:]

    def _reject_invalid_row(self, row: bytes, offset: int) -> None:
        """Report `row`, at `offset`, which cannot be decoded or has the wrong number of fields. Ignore whitespace."""
        text = self.decode_record(row, offset, self._encoding, self._errors)
        if text is None or not text.strip():
            return
        max_field_count = len(self.names) + _MAX_SURPLUS_FIELDS
        field_count = len(self._dialect.split_fields(text, max_field_count))
        count_text = f"at least {max_field_count}" if field_count == max_field_count else str(field_count)
        error = InputError(self._describe_ragged_row(text, count_text), offset=offset)
        if offset == self._offset_after_title:
            raise error
        self.set_aside(error, text)

    def _describe_ragged_row(self, text: str, field_count_text: str) -> str:
        dialect = self._dialect
        message = (
            f"the row {truncated_repr(text)} has {field_count_text} field(s), but expected {len(self.names)}: "
            f"{truncated_repr(self.names)}. Is {dialect.delimiter!r} the right {tables.CSV_DELIMITER.name}? "
        )
        for delimiter in csv_header.COMMON_DELIMITERS.replace(dialect.delimiter, ""):
            if 0 < text.count(delimiter) == len(self.names) - 1:
                message += f"The row seems to be delimited by {delimiter!r}. "
        if dialect.quote and dialect.quote in text:
            message += f"{QUOTE_HINT}. "
        if not dialect.escape and "\\" in text:
            message += f"{ESCAPE_HINT}. "
        return message + csv_header.TITLE_HINT

    def _build_batch(self, block: CsvRowBlock, offsets: IntArray, columns: list[pa.Array]) -> Batch | ObjectBatch:
        """Convert the text `columns` of `block` to their declared types. A row that fails is a bad record."""

        def reject_row(row_index: int, message: str) -> None:
            record = get_row_bytes(block, int(offsets[row_index])).decode(self._encoding, self._errors)
            self.set_aside(InputError(message, offset=int(offsets[row_index])), record)

        null_values = pa.array(["", *self._options.null_values], pa.string())
        converters = {
            name: partial(convert_text_column, data_type=data_type, null_values=null_values)
            for name, data_type in self._options.types.items()
            if data_type != pa.string()
        }
        valid_indices, columns = convert_rows(dict(zip(self.names, columns, strict=True)), converters, reject_row)
        named_columns = dict(zip(self.names, columns, strict=True))
        return build_text_input_batch(named_columns, self._options.types, self.split.path, offsets[valid_indices])
