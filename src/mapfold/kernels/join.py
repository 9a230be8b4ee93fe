"""Match the keys of a join's two sides, and expand the matches to pairs of rows."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import view_offsets
from mapfold.kernels.chunks import (
    CHUNK_SHIFT,
    TRUNCATED_BIT,
    ChunkBuffers,
    Offsets,
    RowIds,
    get_string,
    load_sort_word,
    measure_common_prefix,
    pack_string_chunks,
)
from mapfold.kernels.hash_table import CodeArray
from mapfold.native.intrinsics import as_array, compare_bytes, view_array
from mapfold.native.language import Array, inline_kernel, int32, int64, kernel, uint8

# One row for each key, with the fields of `Match` as its columns.
type Matches = npt.NDArray[np.int64]

_RIGHT_CHUNK_ID = 1 << CHUNK_SHIFT


class Match(NamedTuple):
    """The rows of one key on each side. A side that lacks the key has an empty range."""

    left_start: int
    left_stop: int
    right_start: int
    right_stop: int


class JoinRule(NamedTuple):
    """The keys that a join keeps: those on both sides, and those on only one. A filter emits each left row once."""

    keeps_common_keys: bool
    keeps_left_keys: bool
    keeps_right_keys: bool
    is_filter: bool = False


def find_group_offsets(keys: pa.BinaryArray) -> Offsets | None:
    """Return the offsets of the runs of equal `keys`, which are not empty, or None if `keys` are not ascending.

    >>> find_group_offsets(pa.array([b"a", b"a", b"b"])).tolist(), find_group_offsets(pa.array([b"b", b"a"]))
    ([0, 2, 3], None)
    """
    offsets = np.empty(len(keys) + 1, np.int64)
    group_count = _write_group_offsets(pack_string_chunks([keys]), offsets)
    return offsets[: group_count + 1] if group_count else None


def match_sorted_keys(
    left_keys: pa.BinaryArray, left_offsets: Offsets, right_keys: pa.BinaryArray, right_offsets: Offsets
) -> tuple[Matches, int, int]:
    """Merge the distinct, ascending `left_keys` and `right_keys`, neither of which is empty, until one of them ends.

    The offsets delimit the rows of each key. Return the matches, and the number of consumed keys of each side.
    """
    matches = np.empty((len(left_keys) + len(right_keys), len(Match._fields)), np.int64)
    outer_ids = np.array([0, len(left_keys) - 1, _RIGHT_CHUNK_ID, _RIGHT_CHUNK_ID + len(right_keys) - 1])
    match_count, left_count, right_count = _merge_keys(
        pack_string_chunks([left_keys, right_keys]), outer_ids, left_offsets, right_offsets, matches.ravel()
    )
    return matches[:match_count], left_count, right_count


def match_codes(codes: CodeArray, right_offsets: Offsets) -> Matches:
    """Match each left row with the right rows of its element of `codes`, which is -1 for a missing key."""
    matches = np.empty((len(codes), len(Match._fields)), np.int64)
    _write_code_matches(codes, right_offsets, matches.ravel())
    return matches


def search_sorted_keys(left_keys: pa.BinaryArray, right_keys: pa.LargeBinaryArray) -> Matches:
    """Match each of `left_keys` with the equal rows of the ascending `right_keys`, by binary search."""
    matches = np.empty((len(left_keys), len(Match._fields)), np.int64)
    right_data = as_array(right_keys.buffers()[2] or b"")
    _search_keys(pack_string_chunks([left_keys]), view_offsets(right_keys), right_data, matches.ravel())
    return matches


class MatchExpander:
    """Iterates over the pairs of rows in the `matches` that `rule` keeps, in left-major order.

    An element is at most `max_pair_count` left rows and their right rows. The row of an absent side is -1.

    >>> expander = MatchExpander(np.array([[0, 2, 0, 2], [2, 3, 2, 2]]), JoinRule(True, True, False), 3)
    >>> [(left_rows.tolist(), right_rows.tolist()) for left_rows, right_rows in expander]
    [([0, 0, 1], [0, 1, 0]), ([1, 2], [1, -1])]
    """

    def __init__(self, matches: Matches, rule: JoinRule, max_pair_count: int) -> None:
        self._matches = matches
        self._rule = rule
        self._max_pair_count = max_pair_count
        self._skipped_pair_count = 0  # In the first of the remaining matches.

    def __iter__(self) -> MatchExpander:
        return self

    def __next__(self) -> tuple[RowIds, RowIds]:
        left_rows, right_rows = np.empty((2, self._max_pair_count), np.int64)
        pair_count, match_count, self._skipped_pair_count = _expand_matches(
            self._matches.ravel(), *self._rule, self._skipped_pair_count, left_rows, right_rows
        )
        if not pair_count:
            raise StopIteration
        self._matches = self._matches[match_count:]
        return left_rows[:pair_count], right_rows[:pair_count]


@inline_kernel
def _compare_keys(keys: ChunkBuffers, row_id: int, other_row_id: int, depth: int) -> int:
    """Compare two rows of `keys` that share `depth` bytes, as `compare_bytes` does."""
    word = load_sort_word(keys, row_id, depth)
    difference = word - load_sort_word(keys, other_row_id, depth)
    if difference == 0 and word & TRUNCATED_BIT != 0:
        return compare_bytes(get_string(keys, row_id, int32), get_string(keys, other_row_id, int32))
    return difference


@kernel
def _write_group_offsets(keys: ChunkBuffers, offsets: Array[int64]) -> int:
    """Fill `offsets` for `find_group_offsets`, and return the group count, or 0 if `keys` are not ascending."""
    row_count = len(offsets) - 1
    for row in range(row_count):
        offsets[row] = row
    depth = measure_common_prefix(keys, offsets[:row_count], 0)
    group_count = 1
    for row in range(1, row_count):
        order = _compare_keys(keys, row - 1, row, depth)
        if order > 0:
            return 0
        offsets[group_count] = row
        group_count += int(order != 0)
    offsets[group_count] = row_count
    return group_count


@kernel
def _merge_keys(
    keys: ChunkBuffers,
    outer_ids: Array[int64],
    left_offsets: Array[int64],
    right_offsets: Array[int64],
    match_words: Array[int64],
) -> tuple[int, int, int]:
    """Fill `match_words` for `match_sorted_keys`. `outer_ids` are the first and last rows of the chunks of `keys`."""
    matches = view_array(match_words, Match)
    depth = measure_common_prefix(keys, outer_ids, 0)
    match_count = 0
    left_index = 0
    right_index = 0
    while left_index + 1 < len(left_offsets) and right_index + 1 < len(right_offsets):
        order = _compare_keys(keys, left_index, _RIGHT_CHUNK_ID + right_index, depth)
        left_start = left_offsets[left_index]
        right_start = right_offsets[right_index]
        left_index += int(order <= 0)
        right_index += int(order >= 0)
        matches[match_count] = Match(left_start, left_offsets[left_index], right_start, right_offsets[right_index])
        match_count += 1
    return match_count, left_index, right_index


@kernel
def _write_code_matches(codes: Array[int32], right_offsets: Array[int64], match_words: Array[int64]) -> None:
    """Fill `match_words` for `match_codes`."""
    matches = view_array(match_words, Match)
    for row, code in enumerate(codes):
        matches[row] = Match(row, row + 1, right_offsets[max(code, 0)], right_offsets[code + 1])


@inline_kernel
def _count_keys_below(offsets: Array[int64], data: Array[uint8], key: Array[uint8], is_inclusive: bool) -> int:
    """Return the number of the ascending strings in `offsets` and `data` that are below, or at most, `key`."""
    low = 0
    high = len(offsets) - 1
    while low < high:
        middle = (low + high) >> 1
        if compare_bytes(data[offsets[middle] : offsets[middle + 1]], key) < int(is_inclusive):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _search_keys(
    left_keys: ChunkBuffers, right_offsets: Array[int64], right_data: Array[uint8], match_words: Array[int64]
) -> None:
    """Fill `match_words` for `search_sorted_keys`."""
    matches = view_array(match_words, Match)
    for row in range(len(matches)):
        key = get_string(left_keys, row, int32)
        right_start = _count_keys_below(right_offsets, right_data, key, False)
        matches[row] = Match(row, row + 1, right_start, _count_keys_below(right_offsets, right_data, key, True))


@kernel
def _expand_matches(
    match_words: Array[int64],
    keeps_common_keys: bool,
    keeps_left_keys: bool,
    keeps_right_keys: bool,
    is_filter: bool,
    skipped_pair_count: int,
    left_rows: Array[int64],
    right_rows: Array[int64],
) -> tuple[int, int, int]:
    """Write pairs to `left_rows` and `right_rows` until they are full, omitting the first `skipped_pair_count`.

    Return the number of written pairs, of completed matches, and of completed pairs in the next match.
    """
    matches = view_array(match_words, Match)
    pair_count = 0
    for match_index, match in enumerate(matches):
        left_start = match.left_start
        left_count = match.left_stop - left_start
        right_start = match.right_start
        right_count = match.right_stop - right_start
        if not (keeps_right_keys if left_count == 0 else keeps_left_keys if right_count == 0 else keeps_common_keys):
            continue
        if left_count == 0:
            left_start = -1
            left_count = 1
        if right_count == 0 or is_filter:
            right_start = -1
            right_count = 1
        left_index = 0
        right_index = 0
        if skipped_pair_count:
            left_index, right_index = divmod(skipped_pair_count, right_count)
            skipped_pair_count = 0
        while left_index < left_count:
            if pair_count == len(left_rows):
                return pair_count, match_index, left_index * right_count + right_index
            left_rows[pair_count] = left_start + left_index
            right_rows[pair_count] = right_start + right_index
            pair_count += 1
            right_index += 1
            if right_index == right_count:
                right_index = 0
                left_index += 1
    return pair_count, len(matches), 0
