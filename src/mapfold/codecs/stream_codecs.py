"""Codecs with their own stream format: gzip, zlib, bzip2, zstd and xz. A file may concatenate several streams."""

import bz2
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from isal import igzip_lib, isal_zlib

from mapfold.codecs.base import Compressor, CountingReader, DecompressionError, WindowLimitError
from mapfold.kernels.buffers import unpack_binary

_READ_BYTES = 1 << 17
_CHUNK_BYTES = 1 << 20
_MAX_SMALL_STREAM_BYTES = 1 << 14
_SKIPPABLE_HEADER_BYTES = 8
_DICTIONARY_FRAME_MAGIC = b"\x5d\x2a\x4d\x18"
_MAX_DICTIONARY_BYTES = 32 << 20
_GZIP_WRAPPER = 16 + isal_zlib.MAX_WBITS


def create_gzip_compressor() -> Compressor:
    return isal_zlib.compressobj(wbits=_GZIP_WRAPPER)


def create_deflate_compressor() -> Compressor:
    return isal_zlib.compressobj()


def create_bzip2_compressor() -> Compressor:
    return bz2.BZ2Compressor()


def create_zstd_compressor() -> Compressor:
    """Return a compressor that writes a single frame, so that truncation at any offset is detected."""
    parameters = zstd.CompressionParameter
    return zstd.ZstdCompressor(options={parameters.compression_level: 1, parameters.checksum_flag: 1})


def decode_gzip(source: CountingReader) -> Iterator[bytes]:
    return _decode_streams(source, lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP))


def decode_deflate(source: CountingReader) -> Iterator[bytes]:
    return _decode_streams(source, lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB))


def decode_bzip2(source: CountingReader) -> Iterator[bytes]:
    return _decode_streams(source, bz2.BZ2Decompressor)


def decode_zstd(source: CountingReader) -> Iterator[bytes]:
    """Yield the content of every frame in `source`. A leading frame may hold their dictionary, as in `.warc.zst`."""
    head = source.read(_SKIPPABLE_HEADER_BYTES)
    dictionary = None
    frame_bytes = int.from_bytes(head[4:], "little")
    if head.startswith(_DICTIONARY_FRAME_MAGIC) and frame_bytes <= _MAX_DICTIONARY_BYTES:
        head += source.read(frame_bytes)
        dictionary = _load_zstd_dictionary(head[_SKIPPABLE_HEADER_BYTES:])
    yield from _decode_streams(
        source, lambda: _BoundedZstdDecompressor(source.window_limit_bytes, dictionary), data=head
    )


def _load_zstd_dictionary(data: bytes) -> zstd.ZstdDict | None:
    """Return the dictionary in `data`, which may be compressed, or None. A frame that needs one then fails."""
    with suppress(zstd.ZstdError):
        data = zstd.ZstdDecompressor().decompress(data, _MAX_DICTIONARY_BYTES)
    with suppress(ValueError):
        return zstd.ZstdDict(data)
    return None


def decode_xz(source: CountingReader) -> Iterator[bytes]:
    """Yield the content of every xz stream in `source`. Each may be followed by stream padding."""
    create_decompressor = partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, source.window_limit_bytes)
    try:
        yield from _decode_streams(source, create_decompressor, padding=b"\0")
    except lzma.LZMAError as error:
        if "Memory usage limit" in str(error):
            raise WindowLimitError("xz", source.window_limit_bytes) from None
        raise DecompressionError(str(error)) from None


class _BoundedZstdDecompressor:
    """Decompresses one frame of any window size, until the filled part of the window exceeds `limit_bytes`.

    The window's pages become resident only as content fills them, so a short frame with a 2 GiB window is cheap.
    """

    def __init__(self, limit_bytes: int, dictionary: zstd.ZstdDict | None) -> None:
        parameter = zstd.DecompressionParameter.window_log_max
        self._decompressor = zstd.ZstdDecompressor(dictionary, options={parameter: parameter.bounds()[1]})
        self._limit_bytes = limit_bytes
        self._header = b""
        self._content_bytes = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decompressor, name)

    def decompress(self, data: bytes, max_length: int) -> bytes:
        self._header += data[: 6 - len(self._header)]
        content = self._decompressor.decompress(data, max_length)
        self._content_bytes += len(content)
        if self._content_bytes > self._limit_bytes and self._get_window_bytes() > self._limit_bytes:
            raise WindowLimitError("zstd", self._limit_bytes)
        return content

    def _get_window_bytes(self) -> int:
        """Parse the frame header (RFC 8878, section 3.1.1.1). A single segment's window is all of its content."""
        is_single_segment = self._header[4] & 0x20
        if is_single_segment:
            return sys.maxsize
        exponent, mantissa = divmod(self._header[5], 8)
        return (8 + mantissa) << (7 + exponent)


def _decode_streams(
    source: CountingReader, create_decompressor: Callable[[], Any], padding: bytes = b"", data: bytes = b""
) -> Iterator[bytes]:
    """Yield the content of the concatenated streams in `source`, ignoring `padding` bytes after each.

    `data` is the bytes that have already been read from `source`.
    `gzip.open` and `bz2.open` are unsuitable: they ignore trailing bytes, which may be a corrupt stream.
    """
    while True:
        # Each stream starts on a full buffer: ISA-L misreads optional gzip header fields that span two calls.
        data += source.read(max(_READ_BYTES - len(data), 0))
        if not data:
            return
        if padding and source.position > len(data) and data.startswith(padding):
            data = data.lstrip(padding)
            continue
        decompressor = create_decompressor()
        while not decompressor.eof:
            is_at_end = False
            if not data and decompressor.needs_input:
                data = source.read(_READ_BYTES)
                is_at_end = not data
            try:
                chunk = decompressor.decompress(data, _CHUNK_BYTES)
            except (isal_zlib.error, zstd.ZstdError, OSError) as error:  # type: ignore[misc]  # isal's stub is wrong.
                raise DecompressionError(str(error)) from None
            data = b""
            if chunk:
                yield chunk
            elif is_at_end and not decompressor.eof:
                raise DecompressionError("the data ends in the middle of a stream")
        data = decompressor.unused_data


def _inflate_small_stream(wrapper_flag: int, data: bytes | memoryview) -> bytes | None:
    """Decompress `data` without the streaming setup, or return None unless `data` is one short, valid stream."""
    if len(data) > _MAX_SMALL_STREAM_BYTES:
        return None
    inflater = igzip_lib.IgzipDecompressor(wrapper_flag)
    try:
        content: bytes = inflater.decompress(data, _MAX_SMALL_STREAM_BYTES)
    except igzip_lib.IsalError:  # type: ignore[misc]  # isal's stub declares the class as an instance.
        return None
    return content if inflater.eof and not inflater.unused_data else None


def _inflate_streams(is_gzip: bool, streams: pa.BinaryArray, limit_bytes: int) -> list[bytes] | None:
    """Return the content of each of `streams` from one Arrow call, or None if one is invalid or over `limit_bytes`.

    Arrow inflates and verifies concatenated streams, but does not report their boundaries. So a compressed random
    sentinel follows each stream, and appears once per stream in the result only if every stream was complete.
    A bounded `zlib.decompressobj` for each stream takes 2 times as long on 8-byte values, and 1.25 on 100-byte ones.
    """
    import pyarrow.compute as pc  # Imported lazily: the module adds 45 ms to the start of every job.

    offsets, data = unpack_binary(streams)
    # Arrow accepts both the gzip and the zlib wrapper, and would not detect an empty stream.
    if not np.diff(offsets).all() or ((data[offsets[:-1]] == 0x1F) != is_gzip).any():
        return None
    sentinel = os.urandom(16)
    sentinel_stream = pa.scalar(zlib.compress(sentinel), pa.binary())
    terminated_streams = pc.binary_join_element_wise(streams, sentinel_stream, pa.scalar(b"", pa.binary()))
    _, joined_streams = unpack_binary(terminated_streams)
    limit_bytes += len(sentinel) * len(streams)
    try:
        with pa.CompressedInputStream(pa.BufferReader(pa.py_buffer(joined_streams)), "gzip") as stream:
            content = stream.read_buffer(limit_bytes + 1)
    except OSError:
        return None
    contents: list[bytes] = content.to_pybytes().split(sentinel) if len(content) <= limit_bytes else []
    return contents if len(contents) == len(streams) + 1 and not contents.pop() else None


GZIP_FAST_PATHS = partial(_inflate_small_stream, igzip_lib.DECOMP_GZIP), partial(_inflate_streams, True)
DEFLATE_FAST_PATHS = partial(_inflate_small_stream, igzip_lib.DECOMP_ZLIB), partial(_inflate_streams, False)


def decode_frames(source: pa.NativeFile, codec_name: str, chunk_bytes: int = _CHUNK_BYTES) -> Iterator[bytes]:
    """Yield the content of the frames in `source` in chunks of `chunk_bytes`, using the Arrow codec `codec_name`."""
    with pa.CompressedInputStream(source, codec_name) as stream:
        try:
            yield from iter(partial(stream.read, chunk_bytes), b"")
        except OSError as error:
            if not str(error).startswith((codec_name.upper(), "Truncated compressed")):
                raise  # A file system error is retryable, unlike corrupt data.
            raise DecompressionError(str(error)) from None
