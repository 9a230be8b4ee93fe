"""A stable k-way merge of sorted strings, with a tree of losers.

Each inner node of the tree has the row that lost the comparison there. To replace the winner takes one comparison at
each level. A comparison reads only the rows' sort words, unless those are equal and truncated.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mapfold.kernels.chunks import (
    CHUNK_SHIFT,
    ROW_MASK,
    TRUNCATED_BIT,
    ChunkBuffers,
    Offsets,
    RowIds,
    get_string,
    load_sort_word,
    measure_common_prefix,
    pack_string_chunks,
)
from mapfold.kernels.radix_sort import SortEntry
from mapfold.native.intrinsics import compare_bytes, view_array
from mapfold.native.language import Array, inline_kernel, int32, int64, kernel, linked_kernel

# These are below and above every sort word.
_MIN_WORD = -16
_END_WORD = 1 << 60
# A fixed number of stores is faster than a loop whose length the CPU cannot predict.
_EXPANSION_STEP = 8


def merge_strings(chunks: Sequence[pa.BinaryArray]) -> tuple[RowIds, Offsets]:
    """Return the row ids of the sorted, non-empty `chunks` in merged order, and the offsets of the distinct strings.

    >>> row_ids, offsets = merge_strings([pa.array([b"a", b"c"]), pa.array([b"b", b"c"])])
    >>> [divmod(row_id, 1 << CHUNK_SHIFT) for row_id in row_ids.tolist()], offsets.tolist()
    ([(0, 0), (1, 0), (0, 1), (1, 1)], [0, 1, 2, 4])
    """
    row_counts = np.array([len(chunk) for chunk in chunks])
    first_ids = np.arange(len(chunks)) << CHUNK_SHIFT
    outer_ids = np.concatenate([first_ids, first_ids + row_counts - 1])
    leaf_count = 1 << (len(chunks) - 1).bit_length()  # With equal path lengths, the CPU predicts the loop's end.
    tree = np.full(2 * leaf_count, _MIN_WORD)
    next_words = np.empty(leaf_count, np.int64)
    row_ids = np.empty(row_counts.sum(), np.int64)
    offsets = np.empty(len(row_ids) + 1, np.int64)
    distinct_count = _merge_chunks(pack_string_chunks(chunks), outer_ids, tree, next_words, row_ids, offsets)
    return row_ids, offsets[: distinct_count + 1]


def expand_groups(chunk_offsets: Sequence[Offsets], group_ids: RowIds) -> tuple[RowIds, Offsets]:
    """Return the ids of the rows of each of `group_ids`, and the offset of each group in the result.

    Group i of chunk c has the rows from `chunk_offsets[c][i]` up to the next offset. No group occurs twice.
    """
    row_ids = np.empty(sum(int(offsets[-1]) for offsets in chunk_offsets) + _EXPANSION_STEP, np.int64)
    row_offsets = np.empty(len(group_ids) + 1, np.int64)
    _write_row_ids(list(chunk_offsets), group_ids, row_ids, row_offsets)
    return row_ids[: row_offsets[-1]], row_offsets


@kernel
def _merge_chunks(
    strings: ChunkBuffers,
    outer_ids: Array[int64],
    tree_memory: Array[int64],
    next_words: Array[int64],
    row_ids: Array[int64],
    offsets: Array[int64],
) -> int:
    """Fill `row_ids` and `offsets`, and return the number of distinct `strings`.

    `outer_ids` has the first and the last row of each chunk, whose common prefix is that of all rows. `next_words`
    receives the word after each chunk's current one, so that no comparison waits for a string to be loaded.
    """
    depth = measure_common_prefix(strings, outer_ids, 0)
    tree = view_array(tree_memory, SortEntry)
    winner = tree[0]
    for chunk_index in range(len(tree)):
        row_id = chunk_index << CHUNK_SHIFT
        word = _END_WORD
        if chunk_index < len(strings.items):
            word = _load_word_or_end(strings, row_id, depth)
            next_words[chunk_index] = _load_word_or_end(strings, row_id + 1, depth)
        winner = _replay_comparisons(strings, tree, SortEntry(word, row_id))
    distinct_count = 0
    previous_word = _MIN_WORD
    for index in range(len(row_ids)):
        row_ids[index] = winner.row_id
        offsets[distinct_count] = index
        distinct_count += int(winner.word != previous_word)
        if _are_words_inconclusive(winner.word, previous_word):
            distinct_count += int(_compare_rows(strings, winner.row_id, row_ids[index - 1]) != 0)
        previous_word = winner.word
        chunk_index = winner.row_id >> CHUNK_SHIFT
        successor = SortEntry(next_words[chunk_index], winner.row_id + 1)
        next_words[chunk_index] = _load_word_or_end(strings, winner.row_id + 2, depth)
        winner = _replay_comparisons(strings, tree, successor)
    offsets[distinct_count] = len(row_ids)
    return distinct_count


@inline_kernel
def _replay_comparisons(strings: ChunkBuffers, tree: Array[SortEntry], entry: SortEntry) -> SortEntry:
    """Insert `entry` at the leaf of its chunk, and return the winner at the root of `tree`."""
    word = entry.word
    row_id = entry.row_id
    node = (len(tree) + (row_id >> CHUNK_SHIFT)) >> 1
    while node:
        other = tree[node]
        is_other_earlier = int(other.row_id < row_id)
        difference = other.word - word
        if _are_words_inconclusive(word, other.word):
            difference = _compare_rows(strings, other.row_id, row_id)
        # The outcome is unpredictable, so the exchange uses a mask instead of a branch.
        exchange_mask = (difference - is_other_earlier) >> 63
        word_bits = (word ^ other.word) & exchange_mask
        row_id_bits = (row_id ^ other.row_id) & exchange_mask
        tree[node] = SortEntry(other.word ^ word_bits, other.row_id ^ row_id_bits)
        word ^= word_bits
        row_id ^= row_id_bits
        node >>= 1
    return SortEntry(word, row_id)


@kernel
def _are_words_inconclusive(word: int, other_word: int) -> bool:
    """Return whether `word` and `other_word` are equal and truncated. One test serves for both conditions."""
    return ((word ^ other_word) | (~word & TRUNCATED_BIT)) == 0


@inline_kernel
def _load_word_or_end(strings: ChunkBuffers, row_id: int, depth: int) -> int:
    """Return the sort word at `depth` of the row `row_id` of `strings`, or `_END_WORD` if its chunk has ended."""
    if (row_id & ROW_MASK) + 1 >= len(view_array(strings.items[row_id >> CHUNK_SHIFT], int32)):
        return _END_WORD
    return load_sort_word(strings, row_id, depth)


@linked_kernel
def _compare_rows(strings: ChunkBuffers, row_id: int, other_row_id: int) -> int:
    return compare_bytes(get_string(strings, row_id, int32), get_string(strings, other_row_id, int32))


@kernel
def _write_row_ids(
    chunk_offsets: Array[Array[int64]], group_ids: Array[int64], row_ids: Array[int64], row_offsets: Array[int64]
) -> None:
    """Fill `row_ids`, which has `_EXPANSION_STEP` spare elements, and `row_offsets` for `expand_groups`."""
    row_count = 0
    for index, group_id in enumerate(group_ids):
        offsets = chunk_offsets[group_id >> CHUNK_SHIFT]
        first_row = offsets[group_id & ROW_MASK]
        group_size = offsets[(group_id & ROW_MASK) + 1] - first_row
        first_row_id = group_id & ~ROW_MASK | first_row
        for step_start in range(0, group_size, _EXPANSION_STEP):
            for step_index in range(_EXPANSION_STEP):
                row_ids[row_count + step_start + step_index] = first_row_id + step_start + step_index
        row_offsets[index] = row_count
        row_count += group_size
    row_offsets[len(group_ids)] = row_count
