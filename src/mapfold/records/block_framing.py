"""The framing of a block in a scratch file: the length of its payload, a CRC-32, and the payload."""

import os
import struct
from collections.abc import Buffer, Callable, Iterator, Sequence
from typing import IO, NamedTuple

from isal.isal_zlib import crc32

from mapfold.records.scratch_files import CorruptBlockError

_HEADER = struct.Struct("<QI")


class BlockInfo(NamedTuple):
    """The size of a written block, including its header, and the CRC-32 of its payload."""

    size_bytes: int
    checksum: int


def write_payload(file: IO[bytes], buffers: Sequence[bytes]) -> BlockInfo:
    """Write the concatenation of `buffers` as one block at the position of `file`."""
    length = sum(map(len, buffers))
    checksum = 0
    for buffer in buffers:
        checksum = crc32(buffer, checksum)
    file.write(_HEADER.pack(length, checksum))
    file.writelines(buffers)
    return BlockInfo(_HEADER.size + length, checksum)


def read_payload(file: IO[bytes], offset: int, allocate_buffer: Callable[[int], Buffer] = bytearray) -> Buffer:
    """Return the verified payload at `offset`, in a result of `allocate_buffer`. `file` is left at the block's end."""
    length, checksum = _read_header(file, offset)
    payload = allocate_buffer(length)
    if file.readinto(payload) != length or crc32(payload) != checksum:  # type: ignore[attr-defined]
        raise _make_corruption_error(file, offset)
    return payload


def iter_block_offsets(file: IO[bytes], stop: int) -> Iterator[int]:
    """Yield the offset of each block of `file` that starts before the offset `stop`."""
    offset = 0
    while offset < stop:
        yield offset
        offset += _HEADER.size + _read_header(file, offset)[0]


def _read_header(file: IO[bytes], offset: int) -> tuple[int, int]:
    """Return the payload length and the checksum of the block at `offset`."""
    remaining_bytes = file.seek(0, os.SEEK_END) - offset - _HEADER.size
    if remaining_bytes <= 0:
        raise _make_corruption_error(file, offset)
    file.seek(offset)
    length, checksum = _HEADER.unpack(file.read(_HEADER.size))
    if not 0 < length <= remaining_bytes:
        raise _make_corruption_error(file, offset)
    return length, checksum


def _make_corruption_error(file: IO[bytes], offset: int) -> CorruptBlockError:
    return CorruptBlockError(
        f"the scratch file {file.name} is truncated or corrupt at offset {offset}", [str(file.name)]
    )
