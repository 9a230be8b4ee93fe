"""The base class of record readers that read a byte range of one file."""

from typing import IO, Any

from mapfold.codecs.compressed_files import get_stored_position, is_compressed
from mapfold.errors import InputError
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.text.decoding import make_decode_error

_CHECKSUM_READAHEAD_MIB = 64


class SplitReader(RecordReader):
    """Reads a split from a file that `mapfold.codecs.compressed_files` opened."""

    def __init__(self, split: Split, file: IO[bytes]) -> None:
        self.split = split
        self.file = file

    def progress(self) -> float:
        return min(max(get_stored_position(self.file) - self.split.start, 0) / max(self.split.length, 1), 1.0)

    def close(self) -> None:
        self.file.close()

    def set_aside(self, error: InputError, record: Any) -> None:
        error.file = self.split.path
        try:
            super().set_aside(error, record)
        except InputError:
            self.check_for_corruption()
            raise

    def decode_record(self, record: bytes, offset: int, encoding: str, errors: str) -> str | None:
        """Return `record`, which starts at `offset`, as text, or None for a skipped bad record.

        A job failure reports the offset of the invalid byte. A skipped record reports its start offset.
        """
        try:
            return record.decode(encoding, errors)
        except UnicodeDecodeError as error:
            error_offset = offset if self.on_bad_record else offset + error.start
            input_error = make_decode_error(error, encoding, error_offset)
        self.set_aside(input_error, record)
        return None

    def check_for_corruption(self) -> None:
        """Read ahead in a compressed file, and raise any checksum error, which explains invalid text better."""
        for _ in range(_CHECKSUM_READAHEAD_MIB if is_compressed(self.split.path) else 0):
            self.file.read(1 << 20)

    def check_length(self) -> None:
        """Raise `InputError` if the file ended before the split did. Call this after the last record."""
        position = get_stored_position(self.file)
        if position < self.split.start + self.split.length:
            raise InputError("the file was truncated after the job started", self.split.path, position)
