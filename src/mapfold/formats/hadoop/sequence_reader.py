"""Read one split of a SequenceFile.

Sync markers divide the file into segments. A segment belongs to the split in which its marker starts, and the first
segment to the first split. A reader verifies the marker at which it stops, so a corrupt one cannot hide a segment.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BufferedIOBase
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from mapfold.codecs.base import Codec
from mapfold.codecs.registry import get_codec
from mapfold.conf import settings
from mapfold.conf.resources import MIB
from mapfold.errors import InputError, RowError
from mapfold.formats.hadoop.containers import resolve_readable_class
from mapfold.formats.hadoop.header import (
    MAX_BLOCK_BYTES,
    FieldReader,
    check_record_header,
    check_sync_marker,
    make_truncation_error,
    read_header,
)
from mapfold.formats.hadoop.writables import TEXT, Writable, WritableSpec
from mapfold.formats.input import Split
from mapfold.formats.text.split_reader import SplitReader
from mapfold.fs.registry import open_file
from mapfold.kernels.buffers import MAX_RECORD_BYTES, ByteArray, IntArray
from mapfold.kernels.ranges import copy_ranges
from mapfold.kernels.sequence_records import RECORD_HEADER_BYTES, find_records
from mapfold.kernels.utf8 import is_utf8
from mapfold.kernels.vints import read_lengths
from mapfold.records.batch import Batch
from mapfold.records.columns import split_by_size, to_column

_MAX_BLOCK_RECORDS = 1 << 25
_SEARCH_BYTES = 1 << 17
_MAX_BULK_EXPANSION_RATIO = 16  # Values that expand more than this are decompressed individually.


class _ByteRanges(NamedTuple):
    """Serialized keys or values, as the ascending byte ranges of `data` from `starts` to `stops`."""

    data: ByteArray
    starts: IntArray
    stops: IntArray

    @classmethod
    def from_lengths(cls, data: bytes, lengths: IntArray) -> _ByteRanges:
        stops = lengths.cumsum()
        return cls(np.frombuffer(data, np.uint8), stops - lengths, stops)

    @classmethod
    def from_items(cls, items: list[bytes]) -> _ByteRanges:
        return cls.from_lengths(b"".join(items), np.fromiter(map(len, items), np.int64, len(items)))

    def slice_rows(self, start: int, stop: int) -> _ByteRanges:
        base_offset = self.starts[start]
        data = self.data[base_offset : self.stops[stop - 1]]
        return _ByteRanges(data, self.starts[start:stop] - base_offset, self.stops[start:stop] - base_offset)


_SerializedRecords = tuple[_ByteRanges, _ByteRanges, IntArray]  # Keys, values and offsets.


class SequenceReader(SplitReader):
    """Reads a split one batch or block at a time. Records in a compressed block report the offset of the block."""

    def __init__(
        self, split: Split, conf: Mapping[str, str], writables: Iterable[WritableSpec] = (), errors: str | None = None
    ) -> None:
        self._errors = errors or settings.ERRORS.get_value(conf)
        super().__init__(split, open_file(split.path, conf))
        with self._annotate_errors():
            self._field_reader = FieldReader(self.file)
            self._header = header = read_header(self._field_reader)
            self._body_offset = self.file.tell()
            if self._field_reader.size_bytes < split.start + split.length:
                raise InputError("the file was truncated after the job started", offset=self._field_reader.size_bytes)
            try:
                self._codec = None if header.codec_class is None else get_codec(header.codec_class)
                self.key_class = resolve_readable_class(header.key_class, conf, writables, self._errors)
                self.value_class = resolve_readable_class(header.value_class, conf, writables, self._errors)
            except ValueError as error:
                raise InputError(str(error), offset=0) from None

    @classmethod
    def from_path(cls, path: str, conf: Mapping[str, str], writables: Iterable[WritableSpec] = ()) -> SequenceReader:
        """Return a reader of the entire file `path`, which preserves Text values that are not valid UTF-8."""
        reader = cls(Split(path), conf, writables, "surrogateescape")
        reader.split = Split(path, 0, reader._field_reader.size_bytes)
        return reader

    @property
    def body_range(self) -> range:
        """The byte offsets of the file after its header."""
        return range(self._body_offset, self._field_reader.size_bytes)

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        return self.read_batches_from(self._find_first_sync_marker() if self.split.start else None, size_bytes)

    def read_batches_from(self, position: int | None, size_bytes: int) -> Iterator[Batch]:
        """Yield batches from the record or block at `position`, or the first if it is None, to the end of the split."""
        end = self.split.start + self.split.length
        with self._annotate_errors():
            self.file.seek(self._body_offset if position is None else position)
            if self._codec is None:
                raw_batches = self._read_records(end, min(size_bytes, MIB))
            elif self._header.has_blocks:
                raw_batches = self._read_blocks(self._codec, end, size_bytes)
            else:
                raw_batches = self._read_compressed_records(self._codec, end, min(size_bytes, MIB))
            for key_ranges, value_ranges, offsets in raw_batches:
                keys = self._decode_column(self.key_class, key_ranges, offsets)
                values = self._decode_column(self.value_class, value_ranges, offsets)
                batch = self._decode_text_columns(Batch(keys, values, self.split.path, offsets), offsets)
                if len(batch):
                    yield batch

    @contextmanager
    def _annotate_errors(self) -> Iterator[None]:
        """Add the path to any `InputError`, and close the file."""
        try:
            yield
        except InputError as error:
            error.file = self.split.path
            self.file.close()
            raise

    def _find_first_sync_marker(self) -> int:
        """Return the offset of the first sync marker that starts in the split, or the file size if there is none."""
        marker = self._header.sync_marker
        end = self.split.start + self.split.length
        for position in range(max(self.split.start, self._body_offset), end, _SEARCH_BYTES):
            self.file.seek(position)
            index = self.file.read(min(_SEARCH_BYTES, end - position) + len(marker) - 1).find(marker)
            if index >= 0:
                return position + index
        return self._field_reader.size_bytes

    def _read_records(self, end: int, size_bytes: int) -> Iterator[_SerializedRecords]:
        """Yield the records before the first sync marker at or after `end`, about `size_bytes` at a time.

        Each result is valid only until the next, because the buffer is reused: new pages would add 50% to the time.
        """
        file = cast(BufferedIOBase, self.file)
        marker = self._header.sync_marker
        position = file.tell()
        pending_bytes = 0
        buffer = memoryview(bytearray(min(size_bytes, self.split.length + _SEARCH_BYTES)))
        while True:
            read_bytes = file.readinto(buffer[pending_bytes:])
            if not read_bytes:
                break
            data = buffer[: pending_bytes + read_bytes]
            byte_array = np.frombuffer(data, np.uint8)
            scan = find_records(byte_array, end - position, marker)
            pending_data = data[scan.consumed_bytes :]
            if not scan.is_at_end:
                check_record_header(pending_data, marker, position + scan.consumed_bytes)
            if len(scan.key_starts):
                keys = _ByteRanges(byte_array, scan.key_starts, scan.value_starts)
                values = _ByteRanges(byte_array, scan.value_starts, scan.value_stops)
                yield keys, values, scan.key_starts + (position - RECORD_HEADER_BYTES)
            if scan.is_at_end:
                return
            position += scan.consumed_bytes
            pending_bytes = len(pending_data)
            if pending_bytes == len(buffer):
                buffer = memoryview(bytearray(2 * pending_bytes))
            buffer[:pending_bytes] = pending_data
        if position < self._field_reader.size_bytes:
            raise make_truncation_error(position)

    def _read_compressed_records(self, codec: Codec, end: int, size_bytes: int) -> Iterator[_SerializedRecords]:
        """Yield the records of a file in which each value is compressed separately with `codec`."""
        for keys, compressed_values, offsets in self._read_records(end, size_bytes):
            streams = copy_ranges(*compressed_values)
            for start, stop in split_by_size(compressed_values.stops - compressed_values.starts, size_bytes // 4 + 1):
                group = streams[start:stop]
                contents = codec.decode_stream_array(group, _MAX_BULK_EXPANSION_RATIO * size_bytes // 4)
                value_lists: Iterable[list[bytes]] = (
                    [contents] if contents else _decompress_each_stream(codec, group, offsets[start:stop], size_bytes)
                )
                row_index = start
                for values in value_lists:
                    next_row_index = row_index + len(values)
                    yield (
                        keys.slice_rows(row_index, next_row_index),
                        _ByteRanges.from_items(values),
                        offsets[row_index:next_row_index],
                    )
                    row_index = next_row_index

    def _read_blocks(self, codec: Codec, end: int, size_bytes: int) -> Iterator[_SerializedRecords]:
        """Yield the records of the compressed blocks that start before `end`, about `size_bytes` at a time."""
        field_reader = self._field_reader
        marker = self._header.sync_marker
        while self.file.tell() < field_reader.size_bytes:
            offset = self.file.tell()
            check_sync_marker(field_reader.read_exactly(len(marker)), marker, offset)
            if offset >= end:
                return
            record_count = field_reader.read_count(_MAX_BLOCK_RECORDS)
            keys, values = (self._read_block_column(codec, record_count, offset) for _ in range(2))
            if len(keys.data) + len(values.data) <= 2 * size_bytes:
                yield keys, values, np.full(record_count, offset)
                continue
            for start, stop in split_by_size(keys.stops - keys.starts + values.stops - values.starts, size_bytes):
                yield keys.slice_rows(start, stop), values.slice_rows(start, stop), np.full(stop - start, offset)

    def _read_block_column(self, codec: Codec, record_count: int, offset: int) -> _ByteRanges:
        """Read the lengths and the data of the keys, or of the values, of the block at `offset`."""
        compressed_lengths = self._field_reader.read_length_prefixed(MAX_BLOCK_BYTES)
        lengths = read_lengths(_decompress_stream(codec, compressed_lengths, 5 * record_count, offset))
        total_bytes = int(lengths.sum())
        if len(lengths) == record_count and lengths.min(initial=0) >= 0 and total_bytes <= MAX_BLOCK_BYTES:
            data = _decompress_stream(
                codec, self._field_reader.read_length_prefixed(MAX_BLOCK_BYTES), total_bytes, offset
            )
            if len(data) == total_bytes:
                return _ByteRanges.from_lengths(data, lengths)
        raise InputError(
            f"the file is corrupt: a block's lengths do not match its records, or exceed {MAX_BLOCK_BYTES >> 20} MiB",
            offset=offset,
        )

    def _decode_column(self, writable: Writable, ranges: _ByteRanges, offsets: IntArray) -> pa.Array:
        try:
            return writable.decode(*ranges)
        except RowError as error:
            raise InputError(str(error), offset=int(offsets[error.row or 0])) from None

    def _decode_text_columns(self, batch: Batch, offsets: IntArray) -> Batch:
        """Return `batch` with its Text columns decoded, without the records that are skipped as invalid UTF-8."""
        if self._errors == "surrogateescape":
            return batch
        columns = [batch.keys, batch.values]
        invalid_bytes_by_row: dict[int, bytes] = {}
        for column_index, writable in enumerate([self.key_class, self.value_class]):
            if writable is not TEXT or is_utf8(columns[column_index]):
                continue
            decoded_texts = []
            for row_index, text in enumerate(columns[column_index].view(pa.binary()).to_pylist()):
                try:
                    decoded_texts.append(text.decode(errors=self._errors))
                except UnicodeDecodeError as error:
                    decoded_texts.append("")
                    invalid_bytes_by_row.setdefault(row_index, text[error.start : error.end])
            columns[column_index] = to_column(decoded_texts, str)
        if invalid_bytes_by_row:
            pairs = list(batch)
            hint = f"Set {settings.ERRORS.name} to replace or surrogateescape"
            for row_index, invalid_bytes in sorted(invalid_bytes_by_row.items()):
                message = f"a Text is not valid UTF-8 ({invalid_bytes!r}). {hint}"
                self.set_aside(InputError(message, offset=int(offsets[row_index])), pairs[row_index])
            valid_row_indices = np.delete(np.arange(len(batch)), list(invalid_bytes_by_row))
            columns = [column.take(valid_row_indices) for column in columns]
            offsets = offsets[valid_row_indices]
        return Batch(columns[0], columns[1], batch.file, offsets)


def _decompress_stream(codec: Codec, data: bytes, limit_bytes: int, offset: int) -> bytes:
    try:
        return codec.decompress(data, limit_bytes)
    except InputError as error:
        error.offset = offset
        raise


def _decompress_each_stream(
    codec: Codec, streams: pa.BinaryArray, offsets: IntArray, size_bytes: int
) -> Iterator[list[bytes]]:
    """Decompress each of `streams` with a separate call, and yield lists of about `size_bytes` of content."""
    values = []
    buffered_bytes = 0
    for stream, offset in zip(streams.to_pylist(), offsets.tolist(), strict=True):
        values.append(_decompress_stream(codec, stream, MAX_RECORD_BYTES, offset))
        buffered_bytes += len(values[-1])
        if buffered_bytes >= size_bytes:
            yield values
            values = []
            buffered_bytes = 0
    if values:
        yield values
