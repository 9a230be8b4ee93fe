"""Find the row boundaries in RFC 4180 text.

A line break ends a row unless it is inside quotes, and a quote opens a field only at the field's start. So only
a run of an odd number of quotes matters. One at the start of a field *flips* the state: it opens the field, or
closes one whose text ends in a delimiter. Any other *resets* it to outside: it closes a field, or is a literal
character, as in `5" disk`. The state at any offset thus follows from the flips since the last reset.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mapfold.kernels.buffers import IntArray
from mapfold.native.intrinsics import VECTOR_BYTES, as_array, count_set_bits, count_trailing_zeros, match_byte
from mapfold.native.language import Array, NativeStruct, int64, kernel, uint8

NO_ERROR = 0
TEXT_AFTER_QUOTE = 1
MULTILINE_TOO_LONG = 2

_LF = ord("\n")
_CR = ord("\r")
_QUOTE = ord('"')


class RowSyntax(NativeStruct):
    """The field `delimiter`, the size limit of a row with line breaks, and whether a blank line is a row."""

    delimiter: Array[uint8]
    max_multiline_bytes: int
    keep_blank_lines: bool


class RowScan(NamedTuple):
    """The complete rows before the first error.

    Attributes:
        starts: The offset of each row.
        stops: The offset of each row's line break.
        consumed_bytes: The offset of the first row that is incomplete, invalid or not requested.
        error_code: The error in that row, or `NO_ERROR`.
        ends_in_quotes: Whether the data ends inside a quoted field of that row.
        has_multiline_row: Whether any row has a quoted line break.
    """

    starts: IntArray
    stops: IntArray
    consumed_bytes: int
    error_code: int
    ends_in_quotes: bool
    has_multiline_row: bool


def find_rows(syntax: RowSyntax, data: bytes, start_range: range, follows_cr: bool) -> RowScan:
    """Find the rows of `data` that start in `start_range`. `data` starts at a row, after a CR if `follows_cr`."""
    octets = as_array(data)
    capacity = _count_line_breaks(octets)
    starts = np.empty(capacity, np.int64)
    stops = np.empty(capacity, np.int64)
    row_count, consumed_bytes, error_code, ends_in_quotes, has_multiline_row = _find_rows(
        syntax, octets, start_range.start, start_range.stop, follows_cr, starts, stops
    )
    return RowScan(starts[:row_count], stops[:row_count], consumed_bytes, error_code, ends_in_quotes, has_multiline_row)


@kernel
def count_final_flips(data: Array[uint8], min_offset: int, delimiter: Array[uint8]) -> tuple[int, bool]:
    """Return the number of flips after the last reset in `data[min_offset:]`, and whether there is a reset."""
    flip_count = 0
    run_stop = len(data)
    while run_stop > min_offset:
        run_start = run_stop
        while run_start > min_offset and data[run_start - 1] == _QUOTE:
            run_start -= 1
        if (run_stop - run_start) & 1:
            if not _is_field_start(data, run_start, delimiter):
                return flip_count, True
            flip_count += 1
        run_stop = run_start - 1
    return flip_count, False


@kernel
def _count_line_breaks(data: Array[uint8]) -> int:
    break_count = 0
    for block_start in range(0, len(data), VECTOR_BYTES):
        break_count += count_set_bits(_match_line_breaks(data, block_start))
    return break_count


@kernel
def _find_rows(
    syntax: RowSyntax,
    data: Array[uint8],
    min_start: int,
    start_limit: int,
    follows_cr: bool,
    starts: Array[int64],
    stops: Array[int64],
) -> tuple[int, int, int, bool, bool]:
    """Fill `starts` and `stops`. Return the row count, followed by the other attributes of `RowScan`."""
    row_count = 0
    row_start = 0
    error_code = NO_ERROR
    is_quoted = False
    quoted_break_offset = -1
    closing_quote_stop = -1
    scanned_bytes = len(data)
    for offset in _iter_quotes_and_line_breaks(data):
        if data[offset] == _QUOTE:
            if not is_quoted:  # A doubled quote closes the field and reopens it.
                is_quoted = offset == closing_quote_stop or _is_field_start(data, offset, syntax.delimiter)
                continue
            is_quoted = False
            closing_quote_stop = offset + 1
            if not _can_follow_closing_quote(data, closing_quote_stop, syntax.delimiter):
                error_code = TEXT_AFTER_QUOTE
                scanned_bytes = offset
                break
        elif is_quoted:
            quoted_break_offset = offset
        elif quoted_break_offset >= row_start and offset - row_start > syntax.max_multiline_bytes:
            break
        else:
            is_row = offset > row_start or (syntax.keep_blank_lines and not _is_lf_of_crlf(data, offset, follows_cr))
            if is_row and row_start >= min_start:
                starts[row_count] = row_start
                stops[row_count] = offset
                row_count += 1
            row_start = offset + 1
            if row_start >= start_limit:
                break
    if quoted_break_offset >= row_start and scanned_bytes - row_start > syntax.max_multiline_bytes:
        error_code = MULTILINE_TOO_LONG
    return row_count, row_start, error_code, is_quoted, quoted_break_offset >= 0


@kernel
def _iter_quotes_and_line_breaks(data: Array[uint8]) -> Iterator[int]:
    for block_start in range(0, len(data), VECTOR_BYTES):
        match_mask = _match_line_breaks(data, block_start) | match_byte(data, block_start, _QUOTE)
        while match_mask:
            yield block_start + count_trailing_zeros(match_mask)
            match_mask &= match_mask - 1


@kernel
def _match_line_breaks(data: Array[uint8], offset: int) -> int:
    return match_byte(data, offset, _LF) | match_byte(data, offset, _CR)


@kernel
def _is_lf_of_crlf(data: Array[uint8], offset: int, follows_cr: bool) -> bool:
    return data[offset] == _LF and (data[offset - 1] == _CR if offset else follows_cr)


@kernel
def _is_field_start(data: Array[uint8], offset: int, delimiter: Array[uint8]) -> bool:
    if offset == 0 or data[offset - 1] in (_LF, _CR):
        return True
    return offset >= len(delimiter) and _matches_delimiter(data, offset - len(delimiter), delimiter)


@kernel
def _can_follow_closing_quote(data: Array[uint8], offset: int, delimiter: Array[uint8]) -> bool:
    return _matches_delimiter(data, offset, delimiter) or data[offset] in (_LF, _CR, _QUOTE)


@kernel
def _matches_delimiter(data: Array[uint8], offset: int, delimiter: Array[uint8]) -> bool:
    """Return whether `data` has `delimiter` at `offset`, or ends before the first difference."""
    matched_bytes = 0
    max_bytes = min(len(delimiter), len(data) - offset)
    while matched_bytes < max_bytes and data[offset + matched_bytes] == delimiter[matched_bytes]:
        matched_bytes += 1
    return matched_bytes == max_bytes
