"""The `Codec` type, and the interfaces and errors that all codecs share."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Protocol

import pyarrow as pa

from mapfold.conf.settings.text import CODEC_CLASSES, CODEC_PACKAGE
from mapfold.errors import InputError

# Each worker may hold a decompression window of this size, even if its memory budget is smaller.
DEFAULT_WINDOW_LIMIT_BYTES = 128 << 20


class DecompressionError(Exception):
    """The compressed data is corrupt, truncated or in another format."""


class WindowLimitError(DecompressionError):
    """The stream's decompression window needs more memory than `CountingReader.window_limit_bytes`."""

    def __init__(self, codec_name: str, limit_bytes: int) -> None:
        super().__init__(f"the {codec_name} window needs more than a worker's memory budget of {limit_bytes >> 20} MiB")


class CountingReader:
    """Reads the compressed `file`, and counts the bytes in `position`. `close` leaves `file` open."""

    closed = False

    def __init__(
        self, file: IO[bytes], window_limit_bytes: int = DEFAULT_WINDOW_LIMIT_BYTES, position: int = 0
    ) -> None:
        self._file = file
        self.window_limit_bytes = window_limit_bytes
        self.position = position

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self.position += len(data)
        return data

    def close(self) -> None:
        pass


class Compressor(Protocol):
    """An incremental compressor for one stream."""

    def compress(self, data: bytes | memoryview, /) -> bytes: ...

    def flush(self) -> bytes:
        """Finish the stream, and return its remaining bytes."""


@dataclass(frozen=True)
class Codec:
    """A compression format.

    Attributes:
        name: The short name that settings use.
        extension: The file extension, with its dot.
        create_compressor: Returns a compressor for a new stream.
        decode_streams: Yields the content of all concatenated streams in chunks, or raises `DecompressionError`.
        decode_small_stream: A fast path for one short stream, which returns None if `decode_streams` must be used.
        decode_stream_array: A fast path for an array of streams, given a limit on their total content, which returns
            None if `decode_streams` must be used.
    """

    name: str
    extension: str
    create_compressor: Callable[[], Compressor]
    decode_streams: Callable[[CountingReader], Iterator[bytes]]
    decode_small_stream: Callable[[bytes | memoryview], bytes | None] = lambda data: None
    decode_stream_array: Callable[[pa.BinaryArray, int], list[bytes] | None] = lambda streams, limit_bytes: None

    @property
    def hadoop_class(self) -> str:
        return CODEC_PACKAGE + CODEC_CLASSES[self.name]

    def compress(self, data: bytes | memoryview) -> bytes:
        """Return `data` as one compressed stream."""
        compressor = self.create_compressor()
        return compressor.compress(data) + compressor.flush()

    def decompress(self, data: bytes | memoryview, limit_bytes: int) -> bytes:
        """Return the decompressed content of `data`.

        Raises:
            InputError: `data` is corrupt, or its content exceeds `limit_bytes`. The caller sets the file and offset.
        """
        content = self.decode_small_stream(data)
        if content is not None and len(content) <= limit_bytes:
            return content
        chunks = []
        size_bytes = 0
        try:
            if not len(data):
                raise DecompressionError("the compressed data is empty")
            for chunk in self.decode_streams(CountingReader(io.BytesIO(data))):
                size_bytes += len(chunk)
                if size_bytes > limit_bytes:
                    raise InputError(f"the {self.name} data expands past the limit of {limit_bytes:,} bytes")
                chunks.append(chunk)
        except DecompressionError as error:
            raise InputError(f"the {self.name} data is corrupt: {error}") from None
        return b"".join(chunks)
