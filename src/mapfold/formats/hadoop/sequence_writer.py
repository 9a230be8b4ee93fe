"""Write a SequenceFile, with sync markers at the same offsets as Hadoop."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mapfold.codecs.base import Codec
from mapfold.errors import RowError
from mapfold.formats.hadoop.header import (
    SYNC_BYTES,
    SYNC_ESCAPE,
    SYNC_INTERVAL_BYTES,
    SequenceFileHeader,
    encode_length_prefixed,
    encode_vint,
)
from mapfold.formats.hadoop.writables import NULL, Writable, infer_writable
from mapfold.formats.output import RecordWriter
from mapfold.fs.write_behind import create_part
from mapfold.kernels.buffers import MAX_RECORD_BYTES, IntArray, unpack_binary
from mapfold.kernels.sequence_records import SyncState, frame_records
from mapfold.kernels.vints import write_vints
from mapfold.native.intrinsics import as_array
from mapfold.records.batch import Batch


class SequenceWriter(RecordWriter):
    """Writes one SequenceFile at `path`.

    A `key_class` or `value_class` of None is inferred from the first record. With a `codec`, each value is compressed
    separately, unless `block_bytes` selects block compression.
    """

    def __init__(
        self,
        path: Path,
        key_class: Writable | None,
        value_class: Writable | None,
        codec: Codec | None = None,
        block_bytes: int | None = None,
    ) -> None:
        self.key_class = key_class
        self.value_class = value_class
        self._codec = codec
        self._block_bytes = block_bytes
        self._file = create_part(path)
        self._has_header = False
        self._sync_marker = SYNC_ESCAPE + os.urandom(SYNC_BYTES)
        self._sync_state = SyncState(
            marker=as_array(self._sync_marker), interval_bytes=SYNC_INTERVAL_BYTES, next_offset=SYNC_INTERVAL_BYTES
        )
        self._block_buffer: list[tuple[pa.BinaryArray, pa.BinaryArray]] = []
        self._buffered_bytes = 0

    def write_batch(self, batch: Batch) -> None:
        if len(batch):
            self.append_batch(batch)

    def append_batch(self, batch: Batch) -> IntArray:
        """Write the nonempty `batch`, and return for each record the position at which a reader must start."""
        self.key_class = self.key_class or infer_writable(batch.keys)
        self.value_class = self.value_class or infer_writable(batch.values)
        try:
            keys = self.key_class.encode(batch.keys)
            values = self.value_class.encode(batch.values)
        except RowError as error:
            hint = "A SequenceFile has one key class and one value class, declared or inferred from the first record"
            raise RowError(f"{error}. {hint}", error.row) from None
        sizes = _compute_record_sizes(keys, values)
        _check_record_sizes(sizes)
        self._write_header()
        if self._codec is not None:
            if self._block_bytes:
                return np.concatenate(list(self._fill_blocks(keys, values, sizes, self._block_bytes)))
            values = pa.array(map(self._codec.compress, values.to_pylist()), pa.binary())
            _check_record_sizes(_compute_record_sizes(keys, values))
        data, positions = frame_records(self._sync_state, keys, values, self._file.tell())
        self._file.write(data.data)
        return positions

    def close(self) -> None:
        with self._file:
            self._write_header()
            self._write_block()

    def _write_header(self) -> None:
        """Write the header, on the first call only."""
        if self._has_header:
            return
        header = SequenceFileHeader(
            key_class=(self.key_class or NULL).java_class,
            value_class=(self.value_class or NULL).java_class,
            codec_class=self._codec.hadoop_class if self._codec else None,
            has_blocks=bool(self._block_bytes),
            sync_bytes=self._sync_marker.removeprefix(SYNC_ESCAPE),
        )
        self._has_header = True
        self._file.write(bytes(header))

    def _fill_blocks(
        self, keys: pa.BinaryArray, values: pa.BinaryArray, sizes: IntArray, limit_bytes: int
    ) -> Iterator[IntArray]:
        """Buffer the records, write each block that reaches `limit_bytes`, and yield the records' block positions."""
        ends = np.maximum(sizes, 1).cumsum() + self._buffered_bytes  # Empty records must also fill a block.
        start = written_bytes = 0
        while start < len(ends):
            stop = min(int(ends.searchsorted(written_bytes + limit_bytes)) + 1, len(ends))
            yield np.full(stop - start, self._file.tell())
            self._block_buffer.append((keys[start:stop], values[start:stop]))
            start = stop
            self._buffered_bytes = int(ends[stop - 1]) - written_bytes
            if self._buffered_bytes >= limit_bytes:
                written_bytes += self._buffered_bytes
                self._write_block()

    def _write_block(self) -> None:
        if not (self._block_buffer and self._codec):
            return
        keys, values = map(pa.concat_arrays, zip(*self._block_buffer, strict=True))
        self._block_buffer = []
        self._buffered_bytes = 0
        self._file.write(self._sync_marker + encode_vint(len(keys)))
        for column in write_vints(_get_lengths(keys)), keys, write_vints(_get_lengths(values)), values:
            self._file.write(encode_length_prefixed(self._codec.compress(unpack_binary(column)[1].tobytes())))


def _get_lengths(column: pa.BinaryArray) -> IntArray:
    return np.diff(unpack_binary(column)[0])


def _compute_record_sizes(keys: pa.BinaryArray, values: pa.BinaryArray) -> IntArray:
    sizes: IntArray = _get_lengths(keys).astype(np.int64) + _get_lengths(values)
    return sizes


def _check_record_sizes(sizes: IntArray) -> None:
    if sizes.max() > MAX_RECORD_BYTES:
        raise RowError(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB", int(sizes.argmax()))
