"""Find the row boundaries in the bytes of a CSV file, starting at any offset.

The quoting state at a split boundary follows from the flips since the last reset, as `kernels.csv_rows` defines them.
A reset is usually nearby. Where there are no quotes at all, the limit on rows with line breaks ends the search.

Quote characters other than `"`, and escapes, are normalized away first, by `CsvDialect.normalize_quoting`.
"""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from mapfold.conf.settings import tables
from mapfold.errors import InputError
from mapfold.formats.tables.csv_dialect import ESCAPE_HINT, QUOTE_HINT, CsvDialect
from mapfold.kernels import csv_rows
from mapfold.kernels.buffers import MAX_RECORD_BYTES, IntArray
from mapfold.native.intrinsics import as_array

_LINE_BREAK = re.compile(rb"[\r\n]")
_SEARCH_BYTES = 1 << 16
_TEXT_AFTER_QUOTE = (
    "a quoted field has text after its end. Is a quote not closed, or not doubled inside a field? "
    f"Or does the file need another {tables.CSV_DELIMITER.name}? {QUOTE_HINT}. {ESCAPE_HINT}"
)
_UNCLOSED_QUOTE = f"a quote is never closed. Is the file truncated? {QUOTE_HINT}. {ESCAPE_HINT}"


class CsvRowBlock(NamedTuple):
    """Complete rows of a CSV file, which only line breaks separate.

    Attributes:
        data: The bytes that contain the rows.
        position: The file offset of `data`.
        starts: The start offset of each row in `data`.
        stops: The end offset of each row in `data`, before its line break.
        may_span_lines: Whether a row may contain a line break.
    """

    data: bytes
    position: int
    starts: IntArray
    stops: IntArray
    may_span_lines: bool


class CsvRowScanner:
    """Finds the rows of a file in `dialect`. A row with line breaks is limited to `max_multiline_bytes`."""

    def __init__(self, dialect: CsvDialect, max_multiline_bytes: int, keep_blank_lines: bool = False) -> None:
        self._dialect = dialect
        self._delimiter = dialect.delimiter_bytes
        self._max_multiline_bytes = max_multiline_bytes
        self._syntax = csv_rows.RowSyntax(
            delimiter=as_array(self._delimiter),
            max_multiline_bytes=max_multiline_bytes,
            keep_blank_lines=keep_blank_lines,
        )

    def scan_split(
        self, file: IO[bytes], first_row_offset: int, start: int, end: int, read_bytes: int
    ) -> Iterator[CsvRowBlock]:
        """Yield the rows that begin in `[start, end)` of `file`. `first_row_offset` must be less than `start`."""
        position = start - 1
        while True:
            data = self._read_normalized_bytes(file, first_row_offset, position, min(_SEARCH_BYTES, end - position))
            line_break = _LINE_BREAK.search(data)
            if line_break:
                break
            if not data:
                return
            position += len(data)
        position += line_break.start()
        quote = self._dialect.quote.encode()
        # A synthetic quote restores the state of a row that begins in a previous split.
        opening_quote = quote if quote and self._is_quoted(file, first_row_offset, position) else b""
        yield from self.scan_rows(
            file, file.seek(position) - len(opening_quote), opening_quote, position + 1, end, read_bytes
        )

    def _read_normalized_bytes(self, file: IO[bytes], first_row_offset: int, position: int, read_bytes: int) -> bytes:
        """Read and normalize `read_bytes` bytes from `position`, which may be inside an escape sequence."""
        escape = self._dialect.escape_bytes
        run_start = position
        while escape and run_start > first_row_offset:
            base_offset = file.seek(max(run_start - _SEARCH_BYTES, first_row_offset))
            run_start = base_offset + len(file.read(run_start - base_offset).rstrip(escape))
            if run_start > base_offset:
                break
        prefix = escape * ((position - run_start) % 2)
        file.seek(position)
        return self._dialect.normalize_quoting(prefix + file.read(read_bytes))[len(prefix) :]

    def _is_quoted(self, file: IO[bytes], first_row_offset: int, line_break_offset: int) -> bool:
        """Return whether the line break at the offset `line_break_offset` is inside a quoted field."""
        stop = line_break_offset
        flip_count = 0
        lookback_bytes = _SEARCH_BYTES
        while stop > first_row_offset and (flip_count or line_break_offset - stop <= self._max_multiline_bytes):
            base_offset = max(stop - lookback_bytes, first_row_offset)
            data = self._read_normalized_bytes(file, first_row_offset, base_offset, stop - base_offset)
            # A run's effect depends on the preceding bytes, so a run at the start waits for the next iteration.
            deferred_bytes = (
                0 if base_offset == first_row_offset else len(data) - len(data[len(self._delimiter) :].lstrip(b'"'))
            )
            if base_offset > first_row_offset and deferred_bytes == len(data):
                lookback_bytes *= 2
                continue
            if b'"' in data:
                new_flip_count, has_reset = csv_rows.count_final_flips(
                    as_array(data), deferred_bytes, self._syntax.delimiter
                )
                flip_count += new_flip_count
                if has_reset:
                    break
            stop = base_offset + deferred_bytes
        return bool(flip_count % 2)

    def scan_rows(
        self, file: IO[bytes], position: int, pending_data: bytes, start: int, end: int, read_bytes: int
    ) -> Iterator[CsvRowBlock]:
        """Yield the rows that begin in `[start, end)` of `file`, reading about `read_bytes` at a time.

        `position` is the offset of a row, and `pending_data` contains the bytes that have already been read from there.
        """
        is_last_chunk = False
        follows_cr = False
        while position < end and not is_last_chunk:
            # An unfinished row is scanned again after each read. Geometric growth keeps the total time linear.
            chunk_bytes = max(min(read_bytes, end - position + _SEARCH_BYTES), len(pending_data) // 4)
            data = pending_data + file.read(min(chunk_bytes, MAX_RECORD_BYTES + 1 - len(pending_data)))
            is_last_chunk = len(data) == len(pending_data)
            normalized_data = self._dialect.normalize_quoting(data)
            if is_last_chunk and data and not normalized_data.endswith((b"\n", b"\r")):
                normalized_data += b"\n"
            scan = csv_rows.find_rows(
                self._syntax, normalized_data, range(start - position, end - position), follows_cr
            )
            pending_data = data[scan.consumed_bytes :]
            next_position = position + scan.consumed_bytes
            error_message = self._describe_error(scan, len(pending_data), is_last_chunk)
            if error_message and next_position < start:
                return  # The split that has the row's start fails the job, with the true offset.
            if error_message:
                raise InputError(error_message, offset=next_position)
            if len(scan.starts):
                yield CsvRowBlock(data, position, scan.starts, scan.stops, scan.has_multiline_row)
            if scan.consumed_bytes:
                follows_cr = data.startswith(b"\r", scan.consumed_bytes - 1)
            position = next_position

    def _describe_error(self, scan: csv_rows.RowScan, pending_bytes: int, is_last_chunk: bool) -> str | None:
        """Return the error message for the row at which `scan` stopped, of which `pending_bytes` were read, if any."""
        if is_last_chunk and scan.ends_in_quotes:
            return _UNCLOSED_QUOTE
        if scan.error_code == csv_rows.TEXT_AFTER_QUOTE:
            return _TEXT_AFTER_QUOTE
        if scan.error_code == csv_rows.MULTILINE_TOO_LONG:
            return (
                f"a quote is not closed within {self._max_multiline_bytes:,} bytes. If a row with line breaks is that "
                f"long, raise {tables.CSV_MULTILINE_MAX.name}. {QUOTE_HINT}. {ESCAPE_HINT}"
            )
        if pending_bytes > MAX_RECORD_BYTES:
            return f"a row is over the limit of {MAX_RECORD_BYTES >> 20} MiB"
        return None
