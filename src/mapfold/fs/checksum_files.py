"""Verify a local file against the `.NAME.crc` file that Hadoop's `ChecksumFileSystem` writes beside it.

That file has a magic number, the chunk size, and the big-endian CRC-32 of each chunk.
"""

import io
import os
import struct
from contextlib import ExitStack
from functools import lru_cache
from typing import IO

import numpy as np
from isal.isal_zlib import crc32

from mapfold.errors import InputError
from mapfold.fs.range_reader import open_chunked

_HEADER = struct.Struct(">4si")
_MAGIC = b"crc\0"
_CRC_BYTES = 4
_BLOCK_BYTES = 256 << 10


def open_verified(path: str, checksum_path: str) -> IO[bytes]:
    """Open `path` for reading. A read of bytes that do not match `checksum_path` raises `InputError`.

    As in Hadoop, a checksum file without a valid header is ignored.
    """
    with ExitStack() as stack:
        data_file = stack.enter_context(open(path, "rb"))
        checksum_file = stack.enter_context(open(checksum_path, "rb"))
        magic, chunk_bytes = _HEADER.unpack(checksum_file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        if magic == _MAGIC and chunk_bytes > 0:
            verifier = _BlockVerifier(data_file, checksum_file, chunk_bytes)
            return open_chunked(path, verifier.length, verifier.read_block, stack.pop_all().close)
    return open(path, "rb")


class _BlockVerifier:
    """Reads blocks of entire chunks from `data_file`, and verifies each chunk against `checksum_file`."""

    def __init__(self, data_file: IO[bytes], checksum_file: IO[bytes], chunk_bytes: int) -> None:
        self.length = data_file.seek(0, io.SEEK_END)
        self._path = data_file.name
        self._data_file = data_file
        self._checksum_file = checksum_file
        self._chunk_bytes = chunk_bytes
        chunk_count = -(-self.length // chunk_bytes)
        if checksum_file.seek(0, io.SEEK_END) != _HEADER.size + chunk_count * _CRC_BYTES:
            raise self._make_error(f"the file's length, {self.length} bytes, does not match", self.length)

    def read_block(self, position: int, _requested_bytes: int, _previous_block_bytes: int) -> tuple[int, bytes]:
        """Return the offset and the verified data of the block whose first chunk contains `position`."""
        first_chunk_index = position // self._chunk_bytes
        chunk_count = max(_BLOCK_BYTES // self._chunk_bytes, 1)
        offset = first_chunk_index * self._chunk_bytes
        expected_bytes = min(chunk_count * self._chunk_bytes, self.length - offset)
        self._data_file.seek(offset)
        block = self._data_file.read(expected_bytes)
        if len(block) < expected_bytes:
            raise InputError("the file was truncated after it was opened", self._path, offset + len(block))
        self._checksum_file.seek(_HEADER.size + first_chunk_index * _CRC_BYTES)
        checksums = self._checksum_file.read(chunk_count * _CRC_BYTES)
        corrupt_offset = _find_corrupt_chunk(block, checksums, self._chunk_bytes)
        if corrupt_offset is not None:
            raise self._make_error("the chunk at this offset does not match", offset + corrupt_offset)
        return offset, block

    def _make_error(self, cause: str, offset: int) -> InputError:
        checksum_name = os.path.basename(self._checksum_file.name)
        message = f"checksum error in {self._path}: {cause} {checksum_name}"
        return InputError(f"{message}. If the file was changed on purpose, delete {checksum_name}", self._path, offset)


def _find_corrupt_chunk(block: bytes, checksums: bytes, chunk_bytes: int) -> int | None:
    """Return the offset in `block` of the first chunk whose CRC-32 differs from its entry in `checksums`."""
    chunk_count = len(checksums) // _CRC_BYTES
    if chunk_count > 1 and len(block) == chunk_count * chunk_bytes:
        # A chunk followed by its little-endian CRC has a constant CRC. One call therefore verifies every chunk.
        interleaved_chunks = np.empty((chunk_count, chunk_bytes + _CRC_BYTES), np.uint8)
        interleaved_chunks[:, :chunk_bytes] = np.frombuffer(block, np.uint8).reshape(chunk_count, chunk_bytes)
        interleaved_chunks[:, chunk_bytes:] = np.frombuffer(checksums, np.uint8).reshape(chunk_count, _CRC_BYTES)[
            :, ::-1
        ]
        if crc32(interleaved_chunks.data) == _compute_interleaved_crc(chunk_count, chunk_bytes):
            return None
    for index, offset in enumerate(range(0, len(block), chunk_bytes)):
        expected_crc = checksums[index * _CRC_BYTES : (index + 1) * _CRC_BYTES]
        if crc32(block[offset : offset + chunk_bytes]).to_bytes(_CRC_BYTES) != expected_crc:
            return offset
    return None


@lru_cache(maxsize=16)
def _compute_interleaved_crc(chunk_count: int, chunk_bytes: int) -> int:
    zero_chunk = bytes(chunk_bytes)
    return crc32((zero_chunk + crc32(zero_chunk).to_bytes(_CRC_BYTES, "little")) * chunk_count)
