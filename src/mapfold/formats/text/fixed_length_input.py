"""Input of fixed-length records."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mapfold.codecs.compressed_files import is_compressed, open_content
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.text import RECORD_LENGTH
from mapfold.errors import InputError, ValidationError
from mapfold.formats.input import FileInputFormat, RecordReader, Split
from mapfold.formats.text.split_reader import SplitReader
from mapfold.kernels.buffers import MAX_RECORD_BYTES, pack_binary, wrap_numbers
from mapfold.records.batch import Batch


class FixedLengthInputFormat(FileInputFormat):
    """Reads (offset, bytes) records of equal length. A file that ends inside a record is an error.

    A record belongs to the split in which it starts.

    Args:
        record_length: The record length in bytes. The default is `fixedlengthinputformat.record.length`.
    """

    def __init__(self, record_length: int | None = None) -> None:
        self.record_length = record_length

    def splittable(self, path: str, conf: Configuration) -> bool:
        return not is_compressed(path)

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        self._get_record_length(conf)
        return super().splits(inputs, conf)

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return _FixedLengthReader(split, conf, self._get_record_length(conf))

    def _get_record_length(self, conf: Configuration) -> int:
        length = RECORD_LENGTH.get_value(conf) if self.record_length is None else self.record_length
        if length is None or not 0 < length <= MAX_RECORD_BYTES:
            raise ValidationError(
                f"fixed-length input needs a record length of 1 byte to {MAX_RECORD_BYTES >> 20} MiB, "
                f"not {length}. Pass record_length or set {RECORD_LENGTH.name}"
            )
        return length


class _FixedLengthReader(SplitReader):
    """Reads the records of `record_bytes` each that start in `split`."""

    def __init__(self, split: Split, conf: Configuration, record_bytes: int) -> None:
        super().__init__(split, open_content(split.path, conf))
        self._record_bytes = record_bytes

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        split = self.split
        record_bytes = self._record_bytes
        position = 0
        end = sys.maxsize
        if not is_compressed(split.path):
            position, end = (offset + -offset % record_bytes for offset in (split.start, split.start + split.length))
            self.file.seek(position)
        batch_bytes = max(size_bytes // record_bytes, 1) * record_bytes
        while position < end:
            data = self.file.read(min(batch_bytes, end - position))
            if not data:
                break
            partial_bytes = len(data) % record_bytes
            if partial_bytes:
                message = (
                    f"the last record has {partial_bytes} of {record_bytes} bytes: "
                    "the file is truncated or the record length is wrong"
                )
                raise InputError(message, split.path, position + len(data) - partial_bytes)
            boundaries = np.arange(0, len(data) + 1, record_bytes)
            offsets = boundaries[:-1] + position
            yield Batch(wrap_numbers(offsets), pack_binary(boundaries, data), split.path, offsets)
            position += len(data)
        self.check_length()
