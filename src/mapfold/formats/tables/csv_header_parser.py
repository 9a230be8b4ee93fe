"""Parse the start of a CSV file: a BOM, Excel's `sep=` line, skipped lines and the header."""

import io
import re
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import replace

from mapfold.conf import settings
from mapfold.conf.resources import MIB
from mapfold.errors import InputError
from mapfold.formats.tables import csv_header
from mapfold.formats.tables.csv_options import CsvReadOptions
from mapfold.formats.tables.csv_scanner import CsvRowScanner
from mapfold.formats.text.decoding import make_decode_error

HEAD_BYTES = MIB
_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROW_COUNT = 20
_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n)?")
_BLANK_LINES = re.compile(rb"( *[\r\n])*+")
_QUOTED_TEXT = re.compile(rb'"[^"]*("|$)')
_EXCEL_LINE = re.compile(rb'("?)sep=([^"\r\n\x80-\xff])\1\2*(?![^\r\n])', re.IGNORECASE)


class CsvHeaderParser:
    """Determines the columns and the dialect of a CSV file. `parse_head` updates the attributes.

    Attributes:
        dialect: The dialect, with the delimiter of any `sep=` line.
        names: The column names.
        header_fields: The fields of the file's header, which differ from `names` if the user has declared names.
        offset_after_title: The offset of the first data row, if the header has one field and so may be a title.
    """

    def __init__(self, options: CsvReadOptions, encoding: str, errors: str) -> None:
        self.dialect = options.create_dialect(encoding)
        self.names = options.names
        self.header_fields = options.names
        self.offset_after_title: int | None = None
        self._options = options
        self._encoding = encoding
        self._errors = errors

    def parse_head(self, head: bytes) -> int:
        """Parse `head`, the first `HEAD_BYTES` of the file, and return the offset of the first data row."""
        options = self._options
        offset = len(BOM_UTF8) if options.may_have_bom and head.startswith(BOM_UTF8) else 0
        skip_line_count = options.skip_line_count
        excel_line = None if options.is_mapfold_output else _EXCEL_LINE.match(head, offset)
        if excel_line:
            self._options = replace(options, delimiter=excel_line[2].decode())
            self.dialect = self._options.create_dialect(self._encoding)
            skip_line_count += 1
        line_start = offset
        for _ in range(min(skip_line_count, len(head))):
            line_start = offset
            offset = _find_match_end(_LINE, head, offset)
        if options.has_header or not self.names:
            offset = _find_match_end(_BLANK_LINES, head, offset)
            if offset < len(head):
                offset = self._parse_header_row(head, offset)
        elif options.skip_line_count:
            last_skipped_line = head[line_start:offset].rstrip(b"\r\n").decode(self._encoding, "replace")
            skipped_fields = self.dialect.split_fields(last_skipped_line)
            if len(skipped_fields) == len(self.names):
                self.header_fields = skipped_fields
        if offset == HEAD_BYTES:
            raise InputError(f"the header does not end within the limit of {HEAD_BYTES >> 20} MiB", offset=0)
        return offset

    def _parse_header_row(self, head: bytes, start: int) -> int:
        """Parse and validate the header at `start` in `head`, and return the offset of the next line."""
        needs_validation = not self._options.is_mapfold_output and not self.names
        if needs_validation:
            self._check_first_line(head, start)
        scanner = CsvRowScanner(self.dialect, self._options.max_multiline_bytes)
        block = next(scanner.scan_rows(io.BytesIO(head[start:]), start, b"", start, start + 1, 1024))
        header_bytes = block.data[: block.stops[0]]
        try:
            header_text = header_bytes.decode(self._encoding, self._errors)
        except UnicodeDecodeError as error:
            raise make_decode_error(error, self._encoding, start + error.start) from None
        stop = _find_match_end(_LINE, head, start + len(header_bytes))
        self.header_fields = self.dialect.split_fields(header_text)
        self.names = self.names or self.header_fields
        if needs_validation:
            self._check_header(header_text, head[stop : stop + _SAMPLE_BYTES], start)
            if len(self.names) == 1:
                self.offset_after_title = _find_match_end(_BLANK_LINES, head, stop)
        return stop

    def _check_first_line(self, head: bytes, start: int) -> None:
        """Raise if the line at `start` in `head` suggests a different encoding or delimiter."""
        line = self.dialect.normalize_quoting(head[start : _find_match_end(_LINE, head, start)])
        unquoted_text = _QUOTED_TEXT.sub(b"", line).decode(self._encoding, "replace")
        if "\0" in unquoted_text:
            raise InputError(f"the header has a NUL. Is the file UTF-16? Set {settings.ENCODING.name}", offset=start)
        csv_header.check_delimiter(unquoted_text, self.dialect.delimiter, bool(self._options.delimiter), start)

    def _check_header(self, header_text: str, sample: bytes, offset: int) -> None:
        """Raise if `header_text`, at `offset`, looks like data or a title. `sample` contains the following rows."""
        options = self._options
        # In a part file, a literal is quoted in the header but not in a data row.
        has_quoted_literals = options.is_part_file and all(
            f'"{name}"' in header_text for name in self.names if csv_header.classify_literal(name.strip())
        )
        if not options.has_header and not has_quoted_literals and options.types.keys().isdisjoint(self.names):
            csv_header.check_not_data(self.names, self._parse_sample(sample), offset)
        csv_header.check_names(self.names, offset)
        if len(self.names) == 1 and not options.delimiter and not options.is_part_file:
            lines = _QUOTED_TEXT.sub(b"_", self.dialect.normalize_quoting(sample)).splitlines()
            lines = [line for line in lines if line.strip()][:_SAMPLE_ROW_COUNT]
            decoded_lines = [line.decode(self._encoding, "replace") for line in lines]
            csv_header.check_single_column(header_text, decoded_lines, offset)

    def _parse_sample(self, sample: bytes) -> list[list[str]]:
        """Return the first data rows of `sample`. The split that contains an invalid row reports the error."""
        raw_rows: list[bytes] = []
        scanner = CsvRowScanner(self.dialect, len(sample))
        with suppress(InputError):
            for block in scanner.scan_rows(io.BytesIO(sample), 0, b"", 0, len(sample), 4096):
                raw_rows += [block.data[start:stop] for start, stop in zip(block.starts, block.stops, strict=True)]
                if len(raw_rows) >= _SAMPLE_ROW_COUNT:
                    break
        texts = [raw_row.decode(self._encoding, "replace") for raw_row in raw_rows[:_SAMPLE_ROW_COUNT]]
        return [row for row in map(self.dialect.split_fields, texts) if row != self.header_fields]


def _find_match_end(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    """Return the end of `pattern`'s match at `start` in `data`, or `start` if there is no match."""
    match = pattern.match(data, start)
    return match.end() if match else start
