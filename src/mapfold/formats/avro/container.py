"""Read the blocks of an Avro container file, with the checks that fastavro omits.

A block is a record count, a length, that many bytes and the file's sync marker. fastavro accepts a file that ends
inside a count, ignores bytes after a block's last record, and does not verify Snappy's checksum.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from typing import IO, Any, NamedTuple

import fastavro
from isal import isal_zlib

from mapfold.conf import settings
from mapfold.errors import InputError, NonRetryableError
from mapfold.formats.avro.julian_types import mark_julian_types
from mapfold.formats.tables.spark_calendar import is_julian_file
from mapfold.formats.varints import read_varint

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_CRC_BYTES = 4
_MAX_EMPTY_RECORD_COUNT = 1 << 24  # Records of no bytes let a corrupt count pass every other check.


class BlockExtent(NamedTuple):
    """A block of `row_count` records, from the byte offset `start` up to `stop`, which includes its sync marker."""

    start: int
    stop: int
    row_count: int


class AvroContainer:
    """The Avro file `file`, whose text is decoded with the handler `errors`. Each `InputError` has a byte offset.

    Attributes:
        file_bytes: The length of the file.
        header_bytes: The offset of the first block.
        reader: fastavro's reader, which has the schema, the codec and the metadata.
    """

    def __init__(self, file: IO[bytes], path: str, errors: str = "strict") -> None:
        self._file = file
        self._path = path
        self.file_bytes = file.seek(0, os.SEEK_END)
        with self._translate_errors(0):
            file.seek(0)
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ValueError("it has no Avro header")
            file.seek(0)
            self.reader = fastavro.block_reader(file, handle_unicode_errors=errors)
        if is_julian_file(self.reader.metadata):
            mark_julian_types(self.reader.writer_schema, self.reader.metadata)
        self.header_bytes = file.tell()
        file.seek(-_SYNC_BYTES, os.SEEK_CUR)
        self._sync_marker = file.read(_SYNC_BYTES)

    def iter_extents(self, start: int, stop: int) -> Iterator[BlockExtent]:
        """Yield the blocks from the one at the offset `start` to the last that starts before `stop`."""
        start = max(start, self.header_bytes)
        while start < stop:
            with self._translate_errors(start):
                extent = self._read_extent(start)
            yield extent
            start = extent.stop

    def read_records(self, extent: BlockExtent, size_bytes: int) -> Iterator[tuple[list[Any], int]]:
        """Yield the records of the block `extent` in lists of about `size_bytes` when encoded, with that size."""
        with self._translate_errors(extent.start):
            self._file.seek(extent.start)
            block: Any = next(self.reader)  # The stub omits `bytes_`.
            content = block.bytes_.getvalue()
            if self.reader.codec == "snappy":
                self._check_snappy_crc(extent, content)
            if extent.row_count > max(len(content), _MAX_EMPTY_RECORD_COUNT):
                raise ValueError("a block has more records than bytes")
            row_bytes = len(content) // max(extent.row_count, 1) + 1
            for records in batched(block, size_bytes // row_bytes + 1, strict=False):
                yield list(records), row_bytes * len(records)
            if block.bytes_.read(1):
                raise ValueError("a block has data after its last record")

    def _read_extent(self, start: int) -> BlockExtent:
        file = self._file
        file.seek(start)
        row_count, is_count_negative = divmod(read_varint(file), 2)  # Zigzag encoding.
        length, is_length_negative = divmod(read_varint(file), 2)
        stop = file.tell() + length + _SYNC_BYTES
        if is_count_negative or is_length_negative or stop > self.file_bytes:
            raise ValueError("a block does not fit in the file")
        file.seek(stop - _SYNC_BYTES)
        if file.read(_SYNC_BYTES) != self._sync_marker:
            raise ValueError("a block does not end with the sync marker")
        return BlockExtent(start, stop, row_count)

    def _check_snappy_crc(self, extent: BlockExtent, content: bytes) -> None:
        self._file.seek(extent.stop - _SYNC_BYTES - _CRC_BYTES)
        if int.from_bytes(self._file.read(_CRC_BYTES)) != isal_zlib.crc32(content):
            raise ValueError("the checksum of a block is wrong")

    @contextmanager
    def _translate_errors(self, offset: int) -> Iterator[None]:
        """Raise `InputError` at `offset` for an exception of the block. Corrupt data raises almost any type."""
        try:
            yield
        except NonRetryableError:
            raise
        except UnicodeDecodeError as error:
            message = f"a string is not UTF-8 ({error}). If the file is not corrupt, set {settings.ERRORS.name}"
            raise InputError(message, self._path, offset) from None
        except Exception as error:
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise  # A file system error, which may be transient.
            message = f"the file is not Avro, or is truncated or corrupt: {str(error) or type(error).__name__}"
            raise InputError(message, self._path, offset) from None
