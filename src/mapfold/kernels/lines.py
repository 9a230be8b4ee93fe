"""Split a block of bytes into lines.

A terminator is `delimiter`, or LF, CRLF or CR if `delimiter` is empty.
"""

import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import IntArray
from mapfold.kernels.utf8 import is_valid_utf8
from mapfold.native.intrinsics import (
    VECTOR_BYTES,
    are_bytes_equal,
    as_array,
    copy_array,
    count_set_bits,
    count_trailing_zeros,
    match_byte,
    match_range,
)
from mapfold.native.language import Array, inline_kernel, int32, int64, kernel, uint8

_LF = ord("\n")
_CR = ord("\r")
# A copy of this constant length takes a few instructions, and no branch on the length of the line.
_SHORT_LINE_BYTES = 4 * VECTOR_BYTES


class LineBlock(NamedTuple):
    """Consecutive lines of a file.

    Attributes:
        offsets: The file offset of each line.
        records: The lines, without their terminators. They may contain any bytes.
        consumed_bytes: The length of the input that contained them, including omitted lines.
        is_utf8: Whether every line is known to be valid UTF-8.
    """

    offsets: IntArray
    records: pa.StringArray
    consumed_bytes: int
    is_utf8: bool


class LineFilter(NamedTuple):
    """Selects lines with offsets in `range(first_offset, stop_offset)` and, terminated, under `max_line_bytes` long."""

    first_offset: int = 0
    stop_offset: int = sys.maxsize
    max_line_bytes: int = sys.maxsize


@inline_kernel
def _match_candidates(data: Array[uint8], offset: int, delimiter: Array[uint8]) -> int:
    """Return a bit for each byte of the vector at `offset` that may start a terminator."""
    if len(delimiter):
        return match_byte(data, offset, delimiter[0])
    return match_byte(data, offset, _LF) | match_byte(data, offset, _CR)


@inline_kernel
def _measure_terminator(data: Array[uint8], offset: int, delimiter: Array[uint8]) -> int:
    """Return the length of the terminator at the candidate `offset`, or 0 if there is none."""
    if len(delimiter) == 0:
        return 2 if data[offset] == _CR and offset + 1 < len(data) and data[offset + 1] == _LF else 1
    if len(delimiter) == 1 or are_bytes_equal(data[offset : min(offset + len(delimiter), len(data))], delimiter):
        return len(delimiter)
    return 0


@kernel
def find_terminator(data: Array[uint8], start: int, delimiter: Array[uint8]) -> tuple[int, int]:
    """Return the offset and the length of the first terminator in `data` from `start`, or `(len(data), 0)`."""
    for vector_start in range(start, len(data), VECTOR_BYTES):
        match_mask = _match_candidates(data, vector_start, delimiter)
        while match_mask:
            offset = vector_start + count_trailing_zeros(match_mask)
            terminator_bytes = _measure_terminator(data, offset, delimiter)
            if terminator_bytes:
                return offset, terminator_bytes
            match_mask &= match_mask - 1
    return len(data), 0


@kernel
def find_unstraddled_offset(data: Array[uint8], offset: int, delimiter: Array[uint8]) -> int:
    """Return the greatest offset up to `offset` that is not inside an occurrence of `delimiter` in `data`."""
    start = offset - 1
    while start >= 0 and start + len(delimiter) > offset:
        if start + len(delimiter) <= len(data) and are_bytes_equal(data[start : start + len(delimiter)], delimiter):
            offset = start
        start -= 1
    return offset


@kernel
def _write_candidates(data: Array[uint8], delimiter: Array[uint8], candidates: Array[int32]) -> tuple[int, bool]:
    """Write each offset at which a terminator may start. Return their count, and whether `data` is ASCII."""
    candidate_count = 0
    non_ascii_mask = 0
    for vector_start in range(0, len(data), VECTOR_BYTES):
        non_ascii_mask |= match_range(data, vector_start, 0x80, 0xFF)
        match_mask = _match_candidates(data, vector_start, delimiter)
        index = candidate_count
        candidate_count += count_set_bits(match_mask)
        # Two offsets are written even if there are fewer, since a branch on each match would be unpredictable.
        while True:
            candidates[index] = vector_start + count_trailing_zeros(match_mask)
            match_mask &= match_mask - 1
            candidates[index + 1] = vector_start + count_trailing_zeros(match_mask)
            match_mask &= match_mask - 1
            index += 2
            if not match_mask:
                break
    return candidate_count, non_ascii_mask == 0


def _find_candidates(data: Array[uint8], delimiter: Array[uint8]) -> tuple[IntArray, bool]:
    """Return each offset at which a terminator may start, followed by `len(data)`, and whether `data` is ASCII."""
    candidates = np.empty(len(data) + 2, np.int32)  # The unused pages are never touched.
    candidate_count, is_ascii = _write_candidates(data, delimiter, candidates)
    candidates[candidate_count] = len(data)
    return candidates[: candidate_count + 1], is_ascii


@kernel
def _copy_lines(
    data: Array[uint8],
    delimiter: Array[uint8],
    candidates: Array[int32],
    position: int,
    prefix_bytes: int,
    is_last: bool,
    line_filter: LineFilter,
    file_offsets: Array[int64],
    text_offsets: Array[int32],
    text: Array[uint8],
) -> tuple[int, int]:
    """Copy lines as `split_lines` describes. Return their count, and the number of bytes consumed."""
    line_count = 0
    text_bytes = 0
    text_offsets[0] = 0
    start = prefix_bytes
    file_offset = position
    for stop in candidates:
        if start == len(data) or file_offset >= line_filter.stop_offset:
            break
        terminator_bytes = _measure_terminator(data, stop, delimiter) if stop < len(data) else 0
        if stop < start or not (terminator_bytes or (is_last and stop == len(data))):
            continue
        if file_offset >= line_filter.first_offset and stop + terminator_bytes - start < line_filter.max_line_bytes:
            if stop - start <= _SHORT_LINE_BYTES <= len(data) - start:  # The next line overwrites the excess.
                copy_array(text, text_bytes, data[start : start + _SHORT_LINE_BYTES])
            else:
                copy_array(text, text_bytes, data[start:stop])
            text_bytes += stop - start
            file_offsets[line_count] = file_offset
            line_count += 1
            text_offsets[line_count] = text_bytes
        start = stop + terminator_bytes
        file_offset = position + start
    return line_count, start


def split_lines(
    data: bytes | memoryview,
    delimiter: bytes,
    position: int = 0,
    prefix_bytes: int = 0,
    is_last: bool = True,
    line_filter: LineFilter = LineFilter(),  # noqa: B008
) -> LineBlock:
    r"""Return the lines of `data` that `line_filter` selects.

    Args:
        data: The bytes from the start of a line.
        delimiter: The terminator, or empty for any line break.
        position: The file offset of `data`.
        prefix_bytes: The length of a byte order mark to drop from the first line.
        is_last: Whether `data` ends the file, so that its last line needs no terminator.
        line_filter: The lines to return.

    >>> lines = split_lines(b"a\r\nbc\nd", b"", position=100, is_last=False)
    >>> lines.offsets.tolist(), lines.records.to_pylist(), lines.consumed_bytes
    ([100, 103], ['a', 'bc'], 6)
    """
    block = np.frombuffer(data, np.uint8)
    terminator = as_array(delimiter)
    candidates, is_ascii = _find_candidates(block, terminator)
    file_offsets = np.empty(len(candidates), np.int64)
    text_offsets = np.empty(len(candidates) + 1, np.int32)
    text = np.empty(len(data), np.uint8)
    line_count, consumed_bytes = _copy_lines(
        block, terminator, candidates, position, prefix_bytes, is_last, line_filter, file_offsets, text_offsets, text
    )
    # A delimiter that is not UTF-8 could match part of a character.
    is_utf8 = is_ascii or (is_valid_utf8(block[prefix_bytes:consumed_bytes]) and is_valid_utf8(terminator))
    records = pa.StringArray.from_buffers(line_count, pa.py_buffer(text_offsets), pa.py_buffer(text))
    return LineBlock(file_offsets[:line_count], records, consumed_bytes, is_utf8)


def find_line_offsets(data: bytes) -> IntArray:
    """Return 0 and the offset after each LF in `data`, which describe its lines without a copy."""
    stops, _ = _find_candidates(as_array(data), as_array(b"\n"))
    return np.concatenate([[0], stops[:-1] + 1], dtype=np.int32)
