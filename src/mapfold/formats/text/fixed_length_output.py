"""Output of fixed-length records."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.codecs.compressed_files import create_compressed
from mapfold.commit.base import Committer
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.text import RECORD_LENGTH
from mapfold.errors import RowError, ValidationError, truncated_repr
from mapfold.formats.compression import CompressibleOutputFormat
from mapfold.formats.input import Split
from mapfold.formats.output import Output, RecordWriter
from mapfold.formats.text.fixed_length_input import FixedLengthInputFormat
from mapfold.fs.registry import open_file
from mapfold.kernels.buffers import unpack_binary
from mapfold.records.batch import Batch
from mapfold.records.columns import to_list


class FixedLengthOutputFormat(CompressibleOutputFormat):
    """Writes each key followed by its value, without separators. Both must be bytes or None.

    Args:
        record_length: The required length of a key plus its value, in bytes. The default is
            `fixedlengthinputformat.record.length`.
        compression: A codec name, `"none"`, or None to use the job's settings.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.
    """

    def __init__(
        self,
        record_length: int | None = None,
        *,
        compression: str | None = None,
        max_file_size: int | str | None = None,
    ) -> None:
        super().__init__(compression=compression, max_file_size=max_file_size)
        self.record_length = record_length

    def committer(self, output: Output, conf: Configuration) -> Committer:
        self._get_record_length(conf)
        return super().committer(output, conf)

    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return _FixedLengthWriter(path, self.apply_compression(conf), self._get_record_length(conf))

    def reader(self, path: str, conf: Configuration) -> Iterator[tuple[Any, Any]]:
        with open_file(path, conf) as file:
            file_split = Split(path, 0, file.seek(0, os.SEEK_END))
        with closing(FixedLengthInputFormat(self._get_record_length(conf)).reader(file_split, conf)) as records:
            yield from ((None, record) for _, record in records)

    def _get_record_length(self, conf: Configuration) -> int:
        length = self.record_length or RECORD_LENGTH.get_value(conf) or 0
        if length < 1:
            raise ValidationError(
                f"fixed-length output needs a record length. Pass record_length or set {RECORD_LENGTH.name}"
            )
        return length


class _FixedLengthWriter(RecordWriter):
    """Writes records, and rejects any whose length is not `record_bytes`."""

    def __init__(self, path: Path, conf: Configuration, record_bytes: int) -> None:
        self._file = create_compressed(path, conf)
        self._record_bytes = record_bytes

    def write_batch(self, batch: Batch) -> None:
        columns = _to_binary_column(batch.keys), _to_binary_column(batch.values)
        offsets, data = unpack_binary(pc.binary_join_element_wise(*columns, b"", null_handling="replace"))
        lengths = np.diff(offsets)
        invalid_rows = np.flatnonzero(lengths != self._record_bytes)
        if len(invalid_rows):
            row_index = int(invalid_rows[0])
            raise RowError(
                f"the key and value have {lengths[row_index]} bytes, and a record has {self._record_bytes}", row_index
            )
        self._file.write(data.data)

    def close(self) -> None:
        self._file.close()


def _to_binary_column(column: pa.Array) -> pa.BinaryArray:
    if column.type == pa.binary():
        return column
    items = to_list(column)
    for row_index, item in enumerate(items):
        if not isinstance(item, bytes | bytearray | None):
            raise RowError(f"fixed-length output takes bytes or None, not {truncated_repr(item)}", row_index)
    return pa.array(items, pa.binary())
