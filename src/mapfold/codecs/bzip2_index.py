"""Find the blocks of a bzip2 file, and the offset of each in the decompressed content.

The format does not record the length of a block's content, so the blocks are decompressed, in parallel threads.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import NamedTuple

from mapfold.codecs.base import CountingReader, DecompressionError
from mapfold.codecs.bzip2_blocks import BitWindow, BlockDecoder, BlockPosition, combine_crcs
from mapfold.fs.registry import open_file

_RANGE_BYTES = 2 << 20


class _Block(NamedTuple):
    """A decoded block. `next_bit_offset` is the start of the next block, or None at the end of the file."""

    bit_offset: int
    next_bit_offset: int | None
    content_bytes: int
    crc: int
    is_last_of_stream: bool


def index_blocks(path: str, stop: int, thread_count: int, conf: Mapping[str, str]) -> list[BlockPosition]:
    """Return the position that follows each block of `path` that starts before the byte offset `stop`.

    Raises:
        DecompressionError: That part of the file is corrupt or truncated.
    """
    byte_ranges = [range(start, min(start + _RANGE_BYTES, stop)) for start in range(0, stop, _RANGE_BYTES)]
    positions: list[BlockPosition] = []
    content_offset = stream_crc = 0
    executor = ThreadPoolExecutor(thread_count)
    try:
        for block in chain.from_iterable(executor.map(partial(_measure_range, path, conf), byte_ranges)):
            # The first block follows the header, so by induction no block is missed and none is a false candidate.
            if positions and block.bit_offset != positions[-1].bit_offset:
                raise DecompressionError("the blocks are not consecutive")
            if block.next_bit_offset is None:
                break
            content_offset += block.content_bytes
            stream_crc = 0 if block.is_last_of_stream else combine_crcs(stream_crc, block.crc)
            positions.append(BlockPosition(block.next_bit_offset, content_offset, stream_crc))
    finally:
        executor.shutdown(cancel_futures=True)
    return positions


def _measure_range(path: str, conf: Mapping[str, str], byte_range: range) -> list[_Block]:
    """Return the blocks of `path` that start in `byte_range`, ignoring false candidates before the first."""
    stop_bit = 8 * byte_range.stop
    blocks: list[_Block] = []
    with open_file(path, conf) as file:
        window = BitWindow(CountingReader(file, position=file.seek(byte_range.start)))
        bit_offset = window.find_marker(0) if byte_range.start else 0
        while bit_offset is not None and bit_offset < stop_bit:
            try:
                _append_blocks(blocks, BlockDecoder(window, bit_offset, None), stop_bit)
                break
            except DecompressionError:
                if blocks or not bit_offset:
                    raise
            bit_offset = window.find_marker(bit_offset + 1)
    return blocks


def _append_blocks(blocks: list[_Block], decoder: BlockDecoder, stop_bit: int) -> None:
    """Append to `blocks` each block of `decoder` that starts before `stop_bit`."""
    has_block = decoder.seek_block()
    while has_block and decoder.bit_offset < stop_bit:
        bit_offset = decoder.bit_offset
        content_bytes = sum(map(len, decoder.decode_block()))
        end_bit = decoder.bit_offset
        has_block = decoder.seek_block()
        next_bit_offset = decoder.bit_offset if has_block else None
        blocks.append(_Block(bit_offset, next_bit_offset, content_bytes, decoder.block_crc, next_bit_offset != end_bit))
