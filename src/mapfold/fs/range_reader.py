"""Seekable files over data that is fetched in large chunks, such as the responses to range requests."""

import io
from collections.abc import Buffer, Callable, Iterable, Iterator
from typing import IO, Any

from mapfold.errors import InputError

FIRST_REQUEST_BYTES = 1 << 20
MAX_READ_AHEAD_BYTES = 8 << 20
_COPY_CHUNK_BYTES = 16 << 20  # On Ray, a request costs as much as 6 MiB of data.

type ChunkFetcher = Callable[[int, int, int], tuple[int, Buffer]]
# Receives an offset and a byte count, and yields that range in pieces of any size.
type RangeStreamer = Callable[[int, int], Iterable[Buffer]]


def open_ranged(
    path: str, length: int, fetch_range: Callable[[int, int], Buffer], stream_range: RangeStreamer | None = None
) -> IO[bytes]:
    """Open a seekable file of `length` bytes. `fetch_range(offset, byte_count)` makes one request for its data.

    The read-ahead grows during sequential reads, and is reset by a seek. `copy_bytes` uses any `stream_range`.
    """

    def fetch_chunk(position: int, requested_bytes: int, previous_chunk_bytes: int) -> tuple[int, Buffer]:
        read_ahead_bytes = min(4 * previous_chunk_bytes, MAX_READ_AHEAD_BYTES)
        byte_count = min(max(requested_bytes, read_ahead_bytes, FIRST_REQUEST_BYTES), length - position)
        data = fetch_range(position, byte_count)
        if memoryview(data).nbytes != byte_count:
            raise InputError("the file was truncated after it was opened", path, position)
        return position, data

    return _ChunkedReader(_ChunkedFile(path, length, fetch_chunk, lambda: None), stream_range)


def open_chunked(
    name: str, length: int, fetch_chunk: ChunkFetcher, close_source: Callable[[], None] = lambda: None
) -> IO[bytes]:
    """Open a seekable file of `length` bytes, whose data comes from `fetch_chunk`.

    `fetch_chunk(position, requested_bytes, previous_chunk_bytes)` returns the offset and the data of a chunk that
    contains `position`. `previous_chunk_bytes` is the size of the previous chunk in a sequential read, and otherwise 0.
    Closing the file calls `close_source`.
    """
    return _ChunkedReader(_ChunkedFile(name, length, fetch_chunk, close_source))


def copy_bytes(source: IO[bytes], target: IO[bytes], byte_count: int) -> int:
    """Copy `byte_count` bytes from `source` to `target`, or fewer if `source` ends, and return their number."""
    if isinstance(source, _ChunkedReader):
        return source.copy_to(target, byte_count)
    copied_bytes = 0
    while chunk := source.read(min(byte_count - copied_bytes, _COPY_CHUNK_BYTES)):
        copied_bytes += target.write(chunk)
    return copied_bytes


class _ChunkedReader(io.BufferedReader):
    """A buffered `raw_file`, which is copied through `stream_range` or from its chunks, with no further buffer."""

    def __init__(self, raw_file: _ChunkedFile, stream_range: RangeStreamer | None = None) -> None:
        super().__init__(raw_file)
        self._length = raw_file.length
        self._stream_range = stream_range or raw_file.iter_views

    def copy_to(self, target: IO[bytes], max_bytes: int) -> int:
        """Write up to `max_bytes` from the current position to `target`, and return their number."""
        start = self.tell()
        byte_count = min(max_bytes, self._length - start)
        copied_bytes = sum(map(target.write, self._stream_range(start, byte_count))) if byte_count > 0 else 0
        self.seek(start + copied_bytes)
        return copied_bytes


class _ChunkedFile(io.RawIOBase):
    """A seekable file of `length` bytes that caches the last chunk from `fetch_chunk`.

    A large `BufferedReader` is no substitute: `read1` bypasses its buffer, and a seek discards the buffer.
    """

    def __init__(self, name: str, length: int, fetch_chunk: ChunkFetcher, close_source: Callable[[], None]) -> None:
        self.name = name
        self.length = length
        self._fetch_chunk = fetch_chunk
        self._close_source = close_source
        self._position = 0
        self._chunk_offset = 0
        self._chunk = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self._position, self.length)[whence]
        if origin + offset < 0:
            raise OSError(f"cannot seek before the start of {self.name}")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read_from_chunk(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._read_from_chunk(self.length), b""))

    def close(self) -> None:
        self._chunk = memoryview(b"")
        self._close_source()
        super().close()

    def iter_views(self, position: int, byte_count: int) -> Iterator[memoryview]:
        """Yield the `byte_count` bytes at `position`, which are within the file, as views of its chunks."""
        stop = position + byte_count
        while view := self._read_view(position, min(stop - position, _COPY_CHUNK_BYTES)):
            position += len(view)
            yield view

    def _read_view(self, position: int, max_bytes: int) -> memoryview:
        """Return up to `max_bytes` from the chunk at `position`, and fetch that chunk if necessary."""
        if position >= self.length or not max_bytes:
            return memoryview(b"")
        start = position - self._chunk_offset
        if not 0 <= start < len(self._chunk):
            previous_chunk_bytes = start if start == len(self._chunk) else 0
            self._chunk = memoryview(b"")  # The response can then reuse the previous chunk's pages.
            self._chunk_offset, chunk = self._fetch_chunk(position, max_bytes, previous_chunk_bytes)
            self._chunk = memoryview(chunk).cast("B")
            start = position - self._chunk_offset
        return self._chunk[start : start + max_bytes]

    def _read_from_chunk(self, max_bytes: int) -> memoryview:
        data = self._read_view(self._position, max_bytes)
        self._position += len(data)
        return data
