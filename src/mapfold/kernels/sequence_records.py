"""Find and frame the records of a SequenceFile without block compression, and select a MapFile's index entries.

A record is its length, its key length (4 big-endian bytes each), its key and its value. A sync marker may precede it.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import MAX_RECORD_BYTES, ByteArray, IntArray, unpack_binary
from mapfold.kernels.vints import load_big_endian, store_big_endian
from mapfold.native.intrinsics import VECTOR_BYTES, append_bytes, are_bytes_equal, as_array
from mapfold.native.language import Array, NativeStruct, int32, int64, kernel, uint8

RECORD_HEADER_BYTES = 8
_LENGTH_BYTES = 4


class RecordScan(NamedTuple):
    """The offsets of the complete records' fields, the number of bytes consumed, and whether the split has ended."""

    key_starts: IntArray
    value_starts: IntArray
    value_stops: IntArray
    consumed_bytes: int
    is_at_end: bool


class SyncState(NativeStruct):
    """A writer's sync `marker`, the bytes of records between markers, and the file offset at which one is due."""

    marker: Array[uint8]
    interval_bytes: int
    next_offset: int


class IndexState(NativeStruct):
    """The minimum number of records between index entries, the records since the last one, and its position."""

    interval: int
    unindexed_count: int
    last_position: int


def find_records(data: ByteArray, end: int, marker: bytes) -> RecordScan:
    """Find the records at the start of `data`, which may be any bytes.

    The scan stops after the first `marker` at or after the offset `end`, or before anything that is neither `marker`
    nor a complete record with valid lengths.
    """
    offsets = np.empty((3, len(data) // RECORD_HEADER_BYTES), np.int64)
    record_count, consumed_bytes, is_at_end = _find_records(data, end, as_array(marker), *offsets)
    key_starts, value_starts, value_stops = offsets[:, :record_count]
    return RecordScan(key_starts, value_starts, value_stops, consumed_bytes, is_at_end)


def frame_records(
    sync: SyncState, keys: pa.BinaryArray, values: pa.BinaryArray, file_offset: int
) -> tuple[ByteArray, IntArray]:
    """Return the bytes to write at `file_offset` for the serialized `keys` and `values`, and each record's position.

    The position of a record that follows a sync marker is the marker's.
    """
    key_offsets, key_data = unpack_binary(keys)
    value_offsets, value_data = unpack_binary(values)
    record_bytes = len(keys) * RECORD_HEADER_BYTES + len(key_data) + len(value_data)
    marker_bytes = (record_bytes // sync.interval_bytes + 1) * len(sync.marker)
    target = np.empty(record_bytes + marker_bytes + VECTOR_BYTES, np.uint8)
    positions = np.empty(len(keys), np.int64)
    size_bytes = _frame_records(sync, key_offsets, key_data, value_offsets, value_data, file_offset, positions, target)
    return target[:size_bytes], positions


def select_index_rows(state: IndexState, positions: IntArray) -> IntArray:
    """Return the indices of the records, at the ascending file `positions`, that need an index entry."""
    row_indices = np.empty(len(positions), np.int64)
    return row_indices[: _select_index_rows(state, positions, row_indices)]


@kernel
def _find_records(
    data: Array[uint8],
    end: int,
    marker: Array[uint8],
    key_starts: Array[int64],
    value_starts: Array[int64],
    value_stops: Array[int64],
) -> tuple[int, int, bool]:
    record_count = 0
    offset = 0
    while offset + RECORD_HEADER_BYTES <= len(data):
        # Lengths are read as unsigned, so a negative one, which starts a marker, is over the limit.
        length = load_big_endian(data, offset, _LENGTH_BYTES)
        key_length = load_big_endian(data, offset + _LENGTH_BYTES, _LENGTH_BYTES)
        key_start = offset + RECORD_HEADER_BYTES
        if key_length <= length <= min(MAX_RECORD_BYTES, len(data) - key_start):
            offset = key_start + length
            key_starts[record_count] = key_start
            value_starts[record_count] = key_start + key_length
            value_stops[record_count] = offset
            record_count += 1
        elif not are_bytes_equal(data[offset : min(offset + len(marker), len(data))], marker):
            break
        elif offset >= end:
            return record_count, offset + len(marker), True
        else:
            offset += len(marker)
    return record_count, offset, False


@kernel
def _frame_records(
    sync: SyncState,
    key_offsets: Array[int32],
    key_data: Array[uint8],
    value_offsets: Array[int32],
    value_data: Array[uint8],
    file_offset: int,
    positions: Array[int64],
    target: Array[uint8],
) -> int:
    size_bytes = 0
    for index in range(len(positions)):
        positions[index] = file_offset + size_bytes
        if positions[index] >= sync.next_offset:
            size_bytes = append_bytes(target, size_bytes, sync.marker)
            sync.next_offset = file_offset + size_bytes + sync.interval_bytes
        key = key_data[key_offsets[index] : key_offsets[index + 1]]
        value = value_data[value_offsets[index] : value_offsets[index + 1]]
        size_bytes = store_big_endian(target, size_bytes, _LENGTH_BYTES, len(key) + len(value))
        size_bytes = store_big_endian(target, size_bytes, _LENGTH_BYTES, len(key))
        size_bytes = append_bytes(target, size_bytes, key)
        size_bytes = append_bytes(target, size_bytes, value)
    return size_bytes


@kernel
def _select_index_rows(state: IndexState, positions: Array[int64], row_indices: Array[int64]) -> int:
    entry_count = 0
    for row_index, position in enumerate(positions):
        # As in Hadoop, an entry needs both a full interval and a new position, so a block has at most one.
        if state.unindexed_count >= state.interval and position > state.last_position:
            row_indices[entry_count] = row_index
            entry_count += 1
            state.unindexed_count = 0
            state.last_position = position
        state.unindexed_count += 1
    return entry_count
