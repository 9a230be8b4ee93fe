"""Order the rows of a map's sort buffer by partition and group.

If keys repeat, a hash table gives each distinct key a code, only those keys are sorted, and the rows are scattered by
their codes. Otherwise all rows are sorted.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import IntArray
from mapfold.kernels.chunks import Offsets
from mapfold.kernels.hash_table import KeyDictionary
from mapfold.kernels.sort import Codes, sort_by_codes, sort_by_partition, sort_by_strings
from mapfold.shuffle.block_gather import GroupedRows

# With fewer rows, sorting all of them is faster than preparing a hash table.
_MIN_DICTIONARY_ROWS = 1000
# The tolerance for random variation in the number of repeated keys among the first rows.
_REPEAT_COUNT_MARGIN = 16


def sort_rows(groups: Sequence[pa.BinaryArray], partitions: Sequence[IntArray] | None) -> tuple[GroupedRows, Offsets]:
    """Return the rows in stable order of `partitions` and `groups`, and the offset of each partition's first row.

    Both arguments have one element for each chunk. `partitions` is None if there is one partition.
    """
    sorted_rows = _sort_distinct_keys(groups, partitions)
    if sorted_rows is not None:
        return sorted_rows
    row_ids, partition_offsets = sort_by_partition([len(chunk) for chunk in groups], partitions)
    offsets = sort_by_strings(groups, row_ids, partition_offsets)
    group_ids = row_ids if len(offsets) > len(row_ids) else row_ids.take(offsets[:-1])
    return GroupedRows(row_ids, offsets, group_ids), partition_offsets


def _sort_distinct_keys(
    groups: Sequence[pa.BinaryArray], partitions: Sequence[IntArray] | None
) -> tuple[GroupedRows, Offsets] | None:
    """Return the result of `sort_rows`, or None if few keys repeat or if a key is in several partitions."""
    encoding = _encode_repeated_keys(groups)
    if encoding is None:
        return None
    keys, code_chunks = encoding
    key_partitions = None
    if partitions is not None:
        key_partitions = _find_key_partitions(code_chunks, partitions, len(keys))
        if key_partitions is None:
            return None
    sorted_codes, key_offsets = sort_by_partition([len(keys)], None if key_partitions is None else [key_partitions])
    sort_by_strings([keys], sorted_codes, key_offsets)
    row_ids, offsets = sort_by_codes(code_chunks, sorted_codes)
    return GroupedRows(row_ids, offsets, row_ids.take(offsets[:-1])), offsets.take(key_offsets)


def _encode_repeated_keys(groups: Sequence[pa.BinaryArray]) -> tuple[pa.BinaryArray, list[Codes]] | None:
    """Return the distinct keys of `groups` and each chunk's codes, or None once over half seem to be distinct."""
    total_row_count = sum(map(len, groups))
    if total_row_count < _MIN_DICTIONARY_ROWS:
        return None
    dictionary = KeyDictionary(total_row_count // 8)
    code_chunks = []
    row_count = 0
    for chunk in groups:
        code_chunks.append(dictionary.encode(chunk))
        row_count += len(chunk)
        # As in the birthday problem, repeats grow with the square of the row count. This curve ends at half the rows.
        min_repeat_count = row_count**2 // (2 * total_row_count) - _REPEAT_COUNT_MARGIN
        if row_count - len(dictionary) < min_repeat_count:
            return None
    return dictionary.get_keys(), code_chunks


def _find_key_partitions(
    code_chunks: Sequence[Codes], partitions: Sequence[IntArray], key_count: int
) -> IntArray | None:
    """Return the partition of each code, or None if a partitioner has divided the rows of one group."""
    key_partitions = np.empty(key_count, np.int32)
    chunks = list(zip(code_chunks, partitions, strict=True))
    for codes, row_partitions in chunks:
        key_partitions.put(codes, row_partitions)
    if all(np.array_equal(key_partitions.take(codes), row_partitions) for codes, row_partitions in chunks):
        return key_partitions
    return None
