"""Decompress a bzip2 file from any of its blocks.

A stream is `BZh` and a level, blocks, and an end marker with a checksum of the blocks' checksums. Blocks are
independent and bit-aligned, and start with a 48-bit marker. The same bits can occur inside a block, so a marker
is only a candidate for a boundary, which libbz2 confirms by decoding the block before it.
"""

import bz2
import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from mapfold.codecs.base import CountingReader, DecompressionError

_BLOCK_MARKER = 0x314159265359
_END_MARKER = 0x177245385090
_MARKER_BITS = 48
_CRC_BITS = 32
_HEADER_BITS = 32
_READ_BYTES = 1 << 18
_CHUNK_BYTES = 1 << 20
_MAX_BLOCK_BYTES = 4 << 20  # 900,000 symbols of up to 20 bits, and their tables.
_TRUNCATION_MESSAGE = "the data ends in the middle of a stream"
# For a marker that starts at each bit of a byte: the next five bytes, which the marker covers entirely.
_MARKER_PATTERNS = [
    (marker, shift, (marker << (8 - shift)).to_bytes(7)[1:6])
    for marker in (_BLOCK_MARKER, _END_MARKER)
    for shift in range(8)
]


class BlockPosition(NamedTuple):
    """The start of a block.

    Attributes:
        bit_offset: The offset in the file, in bits.
        content_offset: The offset in the decompressed content, in bytes.
        stream_crc: The combined checksum of the stream's earlier blocks.
    """

    bit_offset: int
    content_offset: int
    stream_crc: int


def combine_crcs(stream_crc: int, block_crc: int) -> int:
    """Return `stream_crc` after a block with the checksum `block_crc`."""
    return ((stream_crc << 1 | stream_crc >> 31) & 0xFFFFFFFF) ^ block_crc


class BitWindow:
    """Reads `source` forwards, by bit offset in its file, and finds the candidate markers."""

    def __init__(self, source: CountingReader) -> None:
        self._source = source
        self._data = bytearray()
        self._start_bit = 8 * source.position
        self._marker_offsets: list[int] = []

    def has_bit(self, bit_offset: int) -> bool:
        """Read as far as `bit_offset`, and return whether the file has that bit."""
        while bit_offset >= self._start_bit + 8 * len(self._data):
            if not self._read_chunk():
                return False
        return True

    def read_bits(self, bit_offset: int, bit_count: int) -> int:
        """Return the `bit_count` bits at `bit_offset` as an integer."""
        if not self.has_bit(bit_offset + bit_count - 1):
            raise DecompressionError(_TRUNCATION_MESSAGE)
        start = bit_offset - self._start_bit
        stop = start + bit_count
        return int.from_bytes(self._data[start // 8 : (stop + 7) // 8]) >> (-stop % 8) & ((1 << bit_count) - 1)

    def find_marker(self, min_bit_offset: int) -> int | None:
        """Return the offset of the first candidate marker at or after `min_bit_offset`, or None if there is none."""
        while not self._marker_offsets or self._marker_offsets[-1] < min_bit_offset:
            if len(self._data) > _MAX_BLOCK_BYTES:
                raise DecompressionError("a block has no end")
            if not self._read_chunk():
                return None
        return self._marker_offsets[bisect_left(self._marker_offsets, min_bit_offset)]

    def discard_before(self, bit_offset: int) -> None:
        byte_count = (bit_offset - self._start_bit) // 8
        del self._data[:byte_count]
        self._start_bit += 8 * byte_count
        del self._marker_offsets[: bisect_left(self._marker_offsets, bit_offset)]

    def _read_chunk(self) -> bool:
        """Append a chunk and its markers, and return whether the file had more data."""
        search_start = max(len(self._data) - 5, 1)  # A marker needs one more byte on each side of its pattern.
        chunk = self._source.read(_READ_BYTES)
        self._data += chunk
        self._marker_offsets += sorted(self._scan_markers(search_start)) if chunk else []
        return bool(chunk)

    def _scan_markers(self, search_start: int) -> Iterator[int]:
        data = self._data
        for marker, shift, pattern in _MARKER_PATTERNS:
            index = data.find(pattern, search_start, -1)
            while index >= 0:
                bit_offset = self._start_bit + 8 * (index - 1) + shift
                if self.read_bits(bit_offset, _MARKER_BITS) == marker:
                    yield bit_offset
                index = data.find(pattern, index + 1, -1)


class BlockDecoder:
    """Decodes consecutive blocks of `window`, across streams. Its methods raise `DecompressionError`.

    Attributes:
        bit_offset: The offset of the next block, or 0 for the start of the file.
        stream_crc: The combined checksum before that block, or None if the stream's earlier blocks are unknown.
        block_crc: The checksum of the last decoded block.
    """

    def __init__(self, window: BitWindow, bit_offset: int, stream_crc: int | None) -> None:
        self._window = window
        self.bit_offset = bit_offset
        self.stream_crc = stream_crc
        self.block_crc = 0
        if not bit_offset:
            self._read_stream_header()

    def decode_remainder(self) -> Iterator[bytes]:
        """Yield the content up to the end of the file, in chunks."""
        while self.seek_block():
            yield from self.decode_block()

    def seek_block(self) -> bool:
        """Verify and pass the ends and headers of streams, and return whether a block follows."""
        window = self._window
        while window.read_bits(self.bit_offset, _MARKER_BITS) == _END_MARKER:
            window.discard_before(self.bit_offset)
            if self.stream_crc not in (None, window.read_bits(self.bit_offset + _MARKER_BITS, _CRC_BITS)):
                raise DecompressionError("the checksum of a stream is wrong")
            self.bit_offset += _MARKER_BITS + _CRC_BITS
            self.bit_offset += -self.bit_offset % 8
            if not window.has_bit(self.bit_offset):
                return False
            self._read_stream_header()
        return True

    def decode_block(self) -> Iterator[bytes]:
        """Yield the content of the block at `bit_offset` in chunks, and advance to the marker after it."""
        window = self._window
        window.discard_before(self.bit_offset)
        self.block_crc = window.read_bits(self.bit_offset + _MARKER_BITS, _CRC_BITS)
        decompressor = bz2.BZ2Decompressor()
        decompressor.decompress(b"BZh9")
        input_offset = self.bit_offset
        has_content = False
        while not has_content:  # libbz2 returns nothing until it has the entire block.
            marker_offset = window.find_marker(self.bit_offset + 1)
            if marker_offset is None:
                raise DecompressionError(_TRUNCATION_MESSAGE)
            byte_count = (marker_offset - input_offset + 7) // 8
            for chunk in _decompress_available(
                decompressor, window.read_bits(input_offset, 8 * byte_count).to_bytes(byte_count)
            ):
                has_content = True
                yield chunk
            input_offset += 8 * byte_count
            self.bit_offset = marker_offset
        if self.stream_crc is not None:
            self.stream_crc = combine_crcs(self.stream_crc, self.block_crc)

    def _read_stream_header(self) -> None:
        if not re.fullmatch(rb"BZh[1-9]", self._window.read_bits(self.bit_offset, _HEADER_BITS).to_bytes(4)):
            raise DecompressionError("a stream has no header")
        self.bit_offset += _HEADER_BITS
        self.stream_crc = 0


def _decompress_available(decompressor: bz2.BZ2Decompressor, data: bytes) -> Iterator[bytes]:
    """Pass `data` to `decompressor`, and yield all of the content that is then available."""
    try:
        chunk = decompressor.decompress(data, _CHUNK_BYTES)
        while chunk:
            yield chunk
            chunk = decompressor.decompress(b"", _CHUNK_BYTES)
    except (OSError, EOFError) as error:
        raise DecompressionError(str(error)) from None
