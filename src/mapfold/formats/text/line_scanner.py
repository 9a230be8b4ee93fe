"""Find the lines of a file split, without decoding them.

A record belongs to the split that contains the preceding terminator (the first byte of a delimiter, or the LF of a
CRLF). The first record belongs to the first split. So a reader skips to the first terminator in its split, and reads
past the end of the split to complete its last record.
"""

import io
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO, cast

from mapfold.errors import InputError
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.kernels.lines import LineBlock, LineFilter, find_terminator, find_unstraddled_offset, split_lines
from mapfold.native.intrinsics import as_array

_PAGE_BYTES = 4096
_MAX_READ_BYTES = 1 << 20


def read_lines(
    file: IO[bytes], start: int, end: int, delimiter: bytes | None, block_bytes: int, bom: bytes = BOM_UTF8
) -> Iterator[LineBlock]:
    """Yield the records that belong to the byte range from `start` to `end`, about `block_bytes` at a time."""
    return scan_lines(file, get_record_start_range(start, end, delimiter), delimiter, block_bytes, bom)


def get_record_start_range(start: int, end: int, delimiter: bytes | None) -> range:
    """Return the offsets at which a record that belongs to the byte range from `start` to `end` can start."""
    terminator_bytes = len(delimiter) if delimiter else 1
    return range(start + terminator_bytes if start else 0, min(end + terminator_bytes, sys.maxsize))


def scan_lines(
    file: IO[bytes],
    start_range: range,
    delimiter: bytes | None,
    block_bytes: int,
    bom: bytes,
    max_line_bytes: int | None = None,
) -> Iterator[LineBlock]:
    """Yield the records of `file` that start in `start_range`, about `block_bytes` at a time.

    A leading `bom` is dropped. A record is omitted if its length, with its terminator, is at least `max_line_bytes`.
    """
    delimiter = delimiter or b""
    line_filter = LineFilter(start_range.start, start_range.stop, max_line_bytes or sys.maxsize)
    limit_bytes = min(line_filter.max_line_bytes, MAX_RECORD_BYTES + 1)
    window = _FileWindow(file, delimiter, start_range, block_bytes)
    bom_bytes = 0
    if start_range.start:
        window.skip_record()
    elif window.starts_with(bom):
        bom_bytes = len(bom)
    while window.position < start_range.stop and not window.is_exhausted:
        if window.load_record(bom_bytes + limit_bytes):
            lines = split_lines(window.data, delimiter, window.position, bom_bytes, window.is_last, line_filter)
            window.discard_bytes(lines.consumed_bytes)
            if len(lines.offsets):
                yield lines
        elif limit_bytes == max_line_bytes:
            window.skip_record()
        else:
            raise InputError(
                f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB. Is the file text, with this delimiter?",
                offset=window.position,
            )
        bom_bytes = 0


class _FileWindow:
    """The unconsumed bytes of `file` that have been read, in one buffer that every block reuses.

    Attributes:
        position: The file offset of the first byte.
        is_last: Whether the bytes reach the end of the file.
    """

    def __init__(self, file: IO[bytes], delimiter: bytes, start_range: range, block_bytes: int) -> None:
        self._file = cast(io.BufferedIOBase, file)
        self._delimiter = as_array(delimiter)
        self._terminator_bytes = len(delimiter) or 1
        self._stop_offset = start_range.stop
        self._block_bytes = block_bytes
        self._buffer = bytearray()
        self._length = 0
        self.position = _seek_scan_start(file, max(start_range.start - self._terminator_bytes, 0), delimiter)
        self.is_last = False

    @property
    def is_exhausted(self) -> bool:
        return self.is_last and not self._length

    @property
    def data(self) -> memoryview:
        """The bytes, without a final CR whose LF may follow. The view must not outlive the next read."""
        has_open_cr = not (len(self._delimiter) or self.is_last) and self._buffer.endswith(b"\r", 0, self._length)
        return memoryview(self._buffer)[: self._length - has_open_cr]

    def starts_with(self, prefix: bytes) -> bool:
        """Read the first block, and return whether `prefix` starts that block."""
        self._fill_buffer(max(self._get_block_size(), len(prefix)))
        return self._buffer.startswith(prefix, 0, self._length)

    def load_record(self, limit_bytes: int) -> bool:
        """Read a block, and more until the first record is complete. Return whether its size is below `limit_bytes`.

        The buffer grows in place and each byte is searched once, so a record over the limit costs only the limit.
        """
        self._fill_buffer(self._get_block_size())
        if self.is_last and self._length < limit_bytes:
            return True
        search_start = 0
        while True:
            stop, terminator_bytes = find_terminator(self.data, search_start, self._delimiter)
            search_start = max(stop - self._terminator_bytes + 1, 0)
            if terminator_bytes or self.is_last or search_start >= limit_bytes:
                return stop < limit_bytes
            self._fill_buffer(self._length + min(self._length + 1, _MAX_READ_BYTES))

    def skip_record(self) -> None:
        """Discard the first record and its terminator. A record of any length needs only a block of memory."""
        while self.position < self._stop_offset:
            self._fill_buffer(self._get_block_size() + self._terminator_bytes)
            stop, terminator_bytes = find_terminator(self.data, 0, self._delimiter)
            if terminator_bytes or self.is_last:
                self.discard_bytes(stop + terminator_bytes)
                return
            self.discard_bytes(stop - self._terminator_bytes + 1)

    def discard_bytes(self, byte_count: int) -> None:
        """Drop the first `byte_count` bytes, and move the remainder to the start of the buffer."""
        remainder = self._buffer[byte_count : self._length]
        if len(self._buffer) > 2 * self._block_bytes:  # Release the capacity that a long record needed.
            self._buffer = remainder
        else:
            self._buffer[: len(remainder)] = remainder
        self._length = len(remainder)
        self.position += byte_count

    def _get_block_size(self) -> int:
        return min(self._block_bytes, self._stop_offset - self.position + _PAGE_BYTES)

    def _fill_buffer(self, size_bytes: int) -> None:
        """Read until the window has at least `size_bytes`, or the file ends."""
        if self.is_last or self._length >= size_bytes:
            return
        if len(self._buffer) < size_bytes:
            self._buffer.resize(size_bytes)
        self._length += self._file.readinto(memoryview(self._buffer)[self._length : size_bytes])
        self.is_last = self._length < size_bytes  # So a small file is one read and one batch.


def _seek_scan_start(file: IO[bytes], position: int, delimiter: bytes) -> int:
    """Move `file` to an offset at or before `position` from which terminators can be found, and return the offset."""
    if not position:
        return 0
    if file.seekable():
        return file.seek(_find_unambiguous_offset(file, position, delimiter) if delimiter else position)
    skipped_bytes = file.tell()
    if delimiter:
        return skipped_bytes  # Delimiters may overlap, and a stream cannot be searched backwards.
    while skipped_bytes < position:
        chunk = file.read(min(position - skipped_bytes, _MAX_READ_BYTES))
        if not chunk:
            break
        skipped_bytes += len(chunk)
    return skipped_bytes


def _find_unambiguous_offset(file: IO[bytes], position: int, delimiter: bytes) -> int:
    """Return the greatest offset at or before `position` that no occurrence of `delimiter` straddles.

    In `a|||b`, whether `||` matches at the second bar depends on the first. A search from the returned offset finds
    the same matches as a search from the start of the file.
    """
    lookback_bytes = _PAGE_BYTES
    while position and len(delimiter) > 1:
        window_start = max(position - lookback_bytes - len(delimiter), 0)
        file.seek(window_start)
        window = file.read(position + len(delimiter) - 1 - window_start)
        margin_bytes = len(delimiter) if window_start else 0  # An occurrence may start before the window.
        offset = find_unstraddled_offset(as_array(window), position - window_start, as_array(delimiter))
        if offset >= margin_bytes:
            return window_start + offset
        position = window_start + margin_bytes
        lookback_bytes = min(2 * lookback_bytes, _MAX_READ_BYTES)
    return position
