"""Stable sorts of row ids by codes, by strings and by integers.

A sort by several keys is a sequence of calls. Each call sorts within the segments of rows that the previous keys left
equal: segment i is `row_ids[offsets[i]:offsets[i + 1]]`.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import IntArray
from mapfold.kernels.chunks import (
    CHUNK_SHIFT,
    SORT_WORD_BYTES,
    TRUNCATED_BIT,
    ChunkBuffers,
    Offsets,
    RowIds,
    enumerate_row_ids,
    get_string,
    load_sort_word,
    measure_common_prefix,
    pack_string_chunks,
    prefetch_item,
)
from mapfold.kernels.radix_sort import SortEntry, sort_entries
from mapfold.kernels.scatter import count_codes
from mapfold.native.intrinsics import prefetch, view_array
from mapfold.native.language import Array, inline_kernel, int32, int64, kernel

type Codes = npt.NDArray[np.int32]

# The states of a row during a string sort, other than the depth from which the segment that it starts is unsorted.
_CONTINUES_SEGMENT = -1
_STARTS_SORTED_SEGMENT = -2
_PREFETCH_DISTANCE = 16


def sort_indices(columns: Sequence[pa.BinaryArray], partitions: IntArray | None = None) -> IntArray:
    """Return the row indices in stable order of `partitions`, and then of each of `columns`.

    >>> sort_indices([pa.array([b"b", b"ab", b"a", b"ab"])]).tolist()
    [2, 1, 3, 0]
    """
    row_ids, offsets = sort_by_partition([len(columns[0])], None if partitions is None else [partitions])
    for column in columns:
        offsets = sort_by_strings([column], row_ids, offsets)
    return row_ids


def sort_by_partition(row_counts: Sequence[int], partitions: Sequence[IntArray] | None) -> tuple[RowIds, Offsets]:
    """Return the row ids of chunks with `row_counts` rows, and the offsets of one segment for each partition.

    `partitions` has the partition of each row of each chunk, or is None if there is one partition.
    """
    if partitions is None:
        return enumerate_row_ids(row_counts), np.array([0, sum(row_counts)])
    code_chunks = [np.ascontiguousarray(chunk, np.int32) for chunk in partitions]
    return sort_by_codes(code_chunks, np.arange(max(chunk.max(initial=0) for chunk in code_chunks) + 1))


def sort_by_codes(code_chunks: Sequence[Codes], sorted_codes: IntArray) -> tuple[RowIds, Offsets]:
    """Return the row ids of `code_chunks`, and the offsets of one segment for each of `sorted_codes`.

    `sorted_codes` is a permutation of all codes.
    """
    cursors = np.zeros(len(sorted_codes), np.int64)
    for codes in code_chunks:
        count_codes(codes, cursors)
    offsets = np.zeros(len(sorted_codes) + 1, np.int64)
    cursors.take(sorted_codes).cumsum(out=offsets[1:])
    cursors[sorted_codes] = offsets[:-1]
    row_ids = np.empty(offsets[-1], np.int64)
    for chunk_index, codes in enumerate(code_chunks):
        _scatter_row_ids(codes, chunk_index << CHUNK_SHIFT, cursors, row_ids)
    return row_ids, offsets


def sort_by_strings(chunks: Sequence[pa.BinaryArray], row_ids: RowIds, offsets: Offsets) -> Offsets:
    """Sort each segment of `row_ids` in place by its strings in `chunks`, and return the segments of equal strings."""
    states = np.full(len(row_ids) + 1, _CONTINUES_SEGMENT, np.int32)
    states[offsets] = 0
    _sort_string_segments(pack_string_chunks(chunks), row_ids, states, _allocate_entries(offsets))
    return np.flatnonzero(states != _CONTINUES_SEGMENT)


def sort_by_integers(integers: npt.NDArray[np.int64], row_ids: RowIds, offsets: Offsets) -> None:
    """Sort each segment of `integers` in place, and reorder `row_ids`, which has the same length, in the same way."""
    _sort_integer_segments(integers, row_ids, offsets, _allocate_entries(offsets))


def _allocate_entries(offsets: Offsets) -> npt.NDArray[np.int64]:
    """Return the memory for two `SortEntry` tuples for each row of the longest segment of `offsets`."""
    return np.empty(4 * np.diff(offsets).max(initial=0), np.int64)


@kernel
def _scatter_row_ids(codes: Array[int32], first_row_id: int, cursors: Array[int64], row_ids: Array[int64]) -> None:
    """Write the id of each row of a chunk to `row_ids` at the cursor of its code, and advance that cursor."""
    for row, code in enumerate(codes):
        prefetch(cursors, codes[min(row + 2 * _PREFETCH_DISTANCE, len(codes) - 1)])
        prefetch(row_ids, cursors[codes[min(row + _PREFETCH_DISTANCE, len(codes) - 1)]])
        row_ids[cursors[code]] = first_row_id + row
        cursors[code] += 1


@kernel
def _sort_string_segments(
    strings: ChunkBuffers, row_ids: Array[int64], states: Array[int32], memory: Array[int64]
) -> None:
    """Sort and divide the first unsorted segment of `row_ids` by one word, until each segment has equal `strings`.

    `states` has the pending work, since a recursion could be as deep as a string is long.
    """
    all_entries = view_array(memory, SortEntry)
    start = 0
    while start < len(row_ids):
        stop = start + 1
        while states[stop] == _CONTINUES_SEGMENT:
            stop += 1
        if stop - start == 1 or states[start] == _STARTS_SORTED_SEGMENT:
            start = stop
            continue
        segment = row_ids[start:stop]
        depth = measure_common_prefix(strings, segment, states[start])
        entries = all_entries[: len(segment)]
        for index, row_id in enumerate(segment):
            _prefetch_upcoming_strings(strings, row_ids[start + index :], depth)
            entries[index] = SortEntry(load_sort_word(strings, row_id, depth), row_id)
        sort_entries(entries, all_entries[len(segment) :])
        previous_word = -1
        for index, entry in enumerate(entries):
            segment[index] = entry.row_id
            state = depth + SORT_WORD_BYTES if entry.word & TRUNCATED_BIT else _STARTS_SORTED_SEGMENT
            states[start + index] = _CONTINUES_SEGMENT if entry.word == previous_word else state
            previous_word = entry.word


@inline_kernel
def _prefetch_upcoming_strings(strings: ChunkBuffers, row_ids: Array[int64], depth: int) -> None:
    """Prefetch the offsets of a later one of `row_ids`, and the bytes at `depth` of a nearer one.

    These rows may be in the next segments, which are often too short to overlap their own cache misses.
    """
    last_index = len(row_ids) - 1
    prefetch_item(strings, row_ids[min(2 * _PREFETCH_DISTANCE, last_index)], 4)
    prefetch(get_string(strings, row_ids[min(_PREFETCH_DISTANCE, last_index)], int32), depth)


@kernel
def _sort_integer_segments(
    integers: Array[int64], row_ids: Array[int64], offsets: Array[int64], memory: Array[int64]
) -> None:
    """Sort `integers` and `row_ids` together between each two `offsets`, with `memory` from `_allocate_entries`."""
    all_entries = view_array(memory, SortEntry)
    start = 0
    for stop in offsets:
        if stop - start > 1:
            entries = all_entries[: stop - start]
            for index in range(start, stop):
                entries[index - start] = SortEntry(integers[index], row_ids[index])
            sort_entries(entries, all_entries[stop - start :])
            for index, entry in enumerate(entries):
                integers[start + index] = entry.word
                row_ids[start + index] = entry.row_id
        start = stop
