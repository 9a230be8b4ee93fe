"""The SequenceFile header, and the encoding and validation of the fields that frame records and blocks."""

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np

from mapfold.errors import InputError, truncated_repr
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.kernels.vints import write_vints

_MAGIC = b"SEQ"
_VERSION = b"\x06"
_MAX_HEADER_BYTES = 16 << 20
_MAX_METADATA_ENTRIES = 10_000
_RECORD_HEADER = struct.Struct(">ii")

# A sync marker is a length of -1, followed by the 16 random bytes that end the file's header.
SYNC_ESCAPE = b"\xff" * 4
SYNC_BYTES = 16
SYNC_INTERVAL_BYTES = 100 << 10
# A writer adds one more record to a block that is not yet full.
MAX_BLOCK_BYTES = 2 * MAX_RECORD_BYTES


@dataclass(frozen=True)
class SequenceFileHeader:
    """The header of a version 6 SequenceFile, without its metadata.

    Attributes:
        key_class: The Java class name of the keys.
        value_class: The Java class name of the values.
        codec_class: The Java class name of the codec, or None for an uncompressed file.
        has_blocks: Whether the file uses block compression.
        sync_bytes: The random bytes of the file's sync marker.
    """

    key_class: str
    value_class: str
    codec_class: str | None
    has_blocks: bool
    sync_bytes: bytes

    @property
    def sync_marker(self) -> bytes:
        return SYNC_ESCAPE + self.sync_bytes

    def __bytes__(self) -> bytes:
        class_fields = [encode_length_prefixed(name.encode()) for name in (self.key_class, self.value_class)]
        codec_field = encode_length_prefixed(self.codec_class.encode()) if self.codec_class else b""
        flags = bytes([bool(codec_field), self.has_blocks])
        return b"".join([_MAGIC, _VERSION, *class_fields, flags, codec_field, bytes(4), self.sync_bytes])


def encode_vint(number: int) -> bytes:
    return bytes(write_vints(np.array([number]))[0].as_py())


def read_vint(read_exactly: Callable[[int], bytes]) -> int:
    """Read one variable-length integer from a stream, of which `read_exactly(byte_count)` returns the next bytes."""
    first_byte = int.from_bytes(read_exactly(1), signed=True)
    if first_byte >= -112:
        return first_byte
    magnitude = int.from_bytes(read_exactly(8 - (first_byte & 7)))
    return ~magnitude if first_byte < -120 else magnitude


def encode_length_prefixed(data: bytes) -> bytes:
    return encode_vint(len(data)) + data


class FieldReader:
    """Reads consecutive fields from `file`, and validates each length against the file's `size_bytes`."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size_bytes = file.seek(0, io.SEEK_END)

    def read_exactly(self, byte_count: int) -> bytes:
        """Read `byte_count` bytes. Raise `InputError` if the file has fewer."""
        start = self.file.tell()
        if start + byte_count > self.size_bytes:
            raise make_truncation_error(start)
        data = self.file.read(byte_count)
        if len(data) < byte_count:
            raise make_truncation_error(start)
        return data

    def read_count(self, limit: int) -> int:
        """Read a variable-length integer. Raise `InputError` unless the value is from 0 to `limit`."""
        start = self.file.tell()
        return validate_length(read_vint(self.read_exactly), limit, start)

    def read_length_prefixed(self, limit_bytes: int) -> bytes:
        return self.read_exactly(self.read_count(limit_bytes))


def make_truncation_error(offset: int) -> InputError:
    return InputError("the file is truncated or corrupt: unexpected end of file", offset=offset)


def validate_length(length: int, limit: int, offset: int) -> int:
    if not 0 <= length <= limit:
        raise InputError(f"the file is corrupt or over a limit: a length is {length}, not 0 to {limit}", offset=offset)
    return length


def check_sync_marker(actual_marker: bytes | memoryview, marker: bytes, offset: int) -> None:
    if actual_marker != marker:
        raise InputError("the file is corrupt: a sync marker differs from the header's", offset=offset)


def check_record_header(data: memoryview, marker: bytes, offset: int) -> None:
    """Raise `InputError` if `data`, read at `offset`, starts with a corrupt sync `marker` or invalid record lengths."""
    if data[: len(SYNC_ESCAPE)] == SYNC_ESCAPE:
        if len(data) >= len(marker):
            check_sync_marker(data[: len(marker)], marker, offset)
    elif len(data) >= _RECORD_HEADER.size:
        length, key_length = _RECORD_HEADER.unpack_from(data)
        validate_length(length, MAX_RECORD_BYTES, offset)
        validate_length(key_length, length, offset)


def read_header(field_reader: FieldReader) -> SequenceFileHeader:
    """Parse the header of the file of `field_reader`, and leave the file at its first record."""
    file = field_reader.file
    file.seek(0)
    signature = file.read(4)
    if not signature.startswith(_MAGIC):
        reason = f"the header starts with {truncated_repr(signature)}" if signature else "the file is empty"
        raise InputError(f"the file is not a SequenceFile: {reason}", offset=0)
    if signature != _MAGIC + _VERSION:
        raise InputError("the file is not a SequenceFile of version 6, the one that Hadoop writes", offset=3)

    def read_string() -> str:
        return field_reader.read_length_prefixed(_MAX_HEADER_BYTES - file.tell()).decode(errors="replace")

    key_class = read_string()
    value_class = read_string()
    flags = field_reader.read_exactly(2)
    if flags not in (b"\0\0", b"\1\0", b"\1\1"):
        raise InputError(f"the file is corrupt: invalid compression flags {flags!r}", offset=file.tell() - 2)
    is_compressed, has_blocks = map(bool, flags)
    codec_class = read_string() if is_compressed else None
    metadata_count = int.from_bytes(field_reader.read_exactly(4))
    validate_length(metadata_count, _MAX_METADATA_ENTRIES, file.tell() - 4)
    for _ in range(2 * metadata_count):
        read_string()
    return SequenceFileHeader(key_class, value_class, codec_class, has_blocks, field_reader.read_exactly(SYNC_BYTES))
