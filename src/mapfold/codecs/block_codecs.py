"""Hadoop's block framing of Snappy and LZ4, which differs from that of the command-line tools.

A file is a sequence of blocks. A block is its uncompressed length, followed by chunks that add up to that length.
A chunk is its compressed length, followed by raw compressed data. Lengths are 4 bytes, big-endian. There is no
header, checksum or end marker.
"""

from collections.abc import Callable, Iterator

import pyarrow as pa

from mapfold.codecs.base import CountingReader, DecompressionError
from mapfold.codecs.stream_codecs import decode_frames

MAX_CHUNK_BYTES = 4 << 20
# At the worst compression ratio, a block of this size still fits the 256 KiB buffer of Hadoop's readers.
_BLOCK_BYTES = 192 << 10
# LZ4 frame headers: the magic number, a maximum block size of 256 KiB or 4 MiB, and a checksum. Allocating the buffers
# for the larger size costs more than decoding a small chunk.
_SMALL_LZ4_HEADER = bytes.fromhex("04224d18 6050 fb")
_LARGE_LZ4_HEADER = bytes.fromhex("04224d18 6070 73")


class BlockCompressor:
    """Compresses a stream into Hadoop's blocks of one chunk each, with the Arrow codec `arrow_name`."""

    def __init__(self, arrow_name: str) -> None:
        self._codec = pa.Codec(arrow_name)
        self._pending_data = b""
        self._is_empty = True

    def compress(self, data: bytes | memoryview) -> bytes:
        buffer = memoryview(self._pending_data + data)
        complete_bytes = len(buffer) - len(buffer) % _BLOCK_BYTES
        self._pending_data = bytes(buffer[complete_bytes:])
        block_starts = range(0, complete_bytes, _BLOCK_BYTES)
        return b"".join([self._encode_block(buffer[start : start + _BLOCK_BYTES]) for start in block_starts])

    def flush(self) -> bytes:
        if self._pending_data:
            return self._encode_block(self._pending_data)
        return bytes(4) if self._is_empty else b""  # An empty stream is one block of length 0.

    def _encode_block(self, content: bytes | memoryview) -> bytes:
        self._is_empty = False
        chunk = self._codec.compress(content)
        return b"".join([len(content).to_bytes(4), len(chunk).to_bytes(4), chunk])


def decode_snappy(source: CountingReader) -> Iterator[bytes]:
    """Yield the content of each Snappy chunk in `source`."""
    return _decode_blocks(source, _decode_snappy_chunk)


def decode_lz4(source: CountingReader) -> Iterator[bytes]:
    """Yield the content of each LZ4 chunk in `source`."""
    return _decode_blocks(source, _decode_lz4_chunk)


def _decode_blocks(source: CountingReader, decode_chunk: Callable[[bytes, int], bytes]) -> Iterator[bytes]:
    for header in iter(lambda: source.read(4), b""):
        remaining_bytes = int.from_bytes(_require_length(header, 4))
        while remaining_bytes > 0:
            chunk_bytes = _validate_chunk_length(int.from_bytes(_require_length(source.read(4), 4)))
            content = decode_chunk(_require_length(source.read(chunk_bytes), chunk_bytes), remaining_bytes)
            remaining_bytes -= len(content)
            if remaining_bytes < 0:
                raise DecompressionError("a block exceeds the length in its header")
            yield content


def _require_length(data: bytes, length: int) -> bytes:
    if len(data) < length:
        raise DecompressionError("the data ends in the middle of a block")
    return data


def _validate_chunk_length(length: int) -> int:
    if not 0 < length <= MAX_CHUNK_BYTES:
        raise DecompressionError(
            f"a chunk declares {length:,} bytes, outside the limits of 1 byte to {MAX_CHUNK_BYTES >> 20} MiB"
        )
    return length


def _decode_snappy_chunk(chunk: bytes, _max_bytes: int) -> bytes:
    length = 0
    for index, byte in enumerate(chunk[:5]):  # A chunk starts with its uncompressed length, as a varint.
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    try:
        content: bytes = pa.decompress(chunk, _validate_chunk_length(length), "snappy", asbytes=True)
    except (OSError, pa.ArrowInvalid) as error:
        raise DecompressionError(str(error)) from None
    return content


def _decode_lz4_chunk(chunk: bytes, max_bytes: int) -> bytes:
    # A raw chunk does not record its uncompressed length, and Arrow reports the actual length only for a frame.
    header = _SMALL_LZ4_HEADER if max(len(chunk), max_bytes) <= 256 << 10 else _LARGE_LZ4_HEADER
    frame = b"".join([header, len(chunk).to_bytes(4, "little"), chunk, bytes(4)])
    return b"".join(decode_frames(pa.BufferReader(frame), "lz4", min(max_bytes, MAX_CHUNK_BYTES)))
