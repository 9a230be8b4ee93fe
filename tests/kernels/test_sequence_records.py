"""The SequenceFile kernels agree with plain Python, and stay inside arbitrary input."""

import struct
from itertools import accumulate

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.sequence_records import IndexState, SyncState, find_records, frame_records, select_index_rows

MARKER = b"\xff" * 4 + bytes(range(16))
PAIRS = st.tuples(st.binary(max_size=5), st.binary(max_size=40))
LENGTHS = st.integers(-2, 12) | st.sampled_from([-(2**31), 2**31 - 1])


def frame_pair(pair):
    key, value = pair
    return struct.pack(">ii", len(key) + len(value), len(key)) + key + value


CORRUPT_HEADERS = st.builds(struct.pack, st.just(">ii"), LENGTHS, LENGTHS)
FRAGMENTS = st.one_of(PAIRS.map(frame_pair), st.sampled_from([MARKER, MARKER[:-1]]), CORRUPT_HEADERS)


@given(st.lists(FRAGMENTS, max_size=8).map(b"".join), st.integers(0, 9), st.integers(0, 200))
def test_the_scan_stops_at_the_first_invalid_record(content, truncated_bytes, end):
    data = content[: len(content) - truncated_bytes]
    expected_records = []
    offset = 0
    is_at_end = False
    while offset + 8 <= len(data) and not is_at_end:
        length, key_length = struct.unpack_from(">ii", data, offset)
        if data.startswith(MARKER, offset):
            is_at_end = offset >= end
            offset += len(MARKER)
        elif 0 <= key_length <= length <= len(data) - offset - 8:
            expected_records.append((offset + 8, offset + 8 + key_length, offset + 8 + length))
            offset += 8 + length
        else:
            break
    scan = find_records(np.frombuffer(data, np.uint8), end, MARKER)
    assert list(zip(scan.key_starts, scan.value_starts, scan.value_stops, strict=True)) == expected_records
    assert (scan.consumed_bytes, scan.is_at_end) == (offset, is_at_end)


@given(st.lists(st.lists(PAIRS, max_size=6), max_size=3), st.integers(1, 60))
def test_a_marker_precedes_the_first_record_after_each_interval(batches, interval_bytes):
    sync_state = SyncState(marker=MARKER, interval_bytes=interval_bytes, next_offset=interval_bytes)
    content = b""
    next_sync_offset = interval_bytes
    for pairs in batches:
        file_offset = len(content)
        expected_positions = []
        for pair in pairs:
            expected_positions.append(len(content))
            if len(content) >= next_sync_offset:
                content += MARKER
                next_sync_offset = len(content) + interval_bytes
            content += frame_pair(pair)
        keys = pa.array([key for key, _ in pairs], pa.binary())
        values = pa.array([value for _, value in pairs], pa.binary())
        data, positions = frame_records(sync_state, keys, values, file_offset)
        assert data.tobytes() == content[file_offset:]
        assert positions.tolist() == expected_positions


@given(st.lists(st.integers(0, 1), max_size=30), st.integers(1, 4), st.integers(0, 30))
def test_index_entries_need_a_full_interval_and_a_new_position(position_steps, interval, first_batch_rows):
    positions = np.array(list(accumulate(position_steps)), np.int64)
    expected_rows = []
    for row_index, position in enumerate(positions):
        if not expected_rows or (row_index >= expected_rows[-1] + interval and position > positions[expected_rows[-1]]):
            expected_rows.append(row_index)
    state = IndexState(interval=interval, unindexed_count=interval, last_position=-1)
    first_rows = select_index_rows(state, positions[:first_batch_rows])
    second_rows = select_index_rows(state, positions[first_batch_rows:]) + first_batch_rows
    assert [*first_rows, *second_rows] == expected_rows
