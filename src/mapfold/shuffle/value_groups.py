"""Group values by the codes of their keys, without sorting the keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, override

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import IntArray, view_numbers, wrap_numbers
from mapfold.kernels.chunks import Offsets, RowIds
from mapfold.kernels.hash_table import CodeArray
from mapfold.kernels.scatter import count_codes, expand_offsets
from mapfold.kernels.sort import sort_by_codes
from mapfold.records.batch import ROW_OVERHEAD_BYTES
from mapfold.shuffle.chunked_column import ChunkedColumn, RowSelection, create_chunked_column
from mapfold.shuffle.grouping import GroupBatch, RepeatedKeyRows
from mapfold.shuffle.sorted_block import slice_groups

type GroupSizes = npt.NDArray[np.int64]

_NUMBER_BYTES = 8
# With a copy of its key for each value, a slice may exceed its limit by this factor. Few combiners need such copies.
_MAX_KEY_EXPANSION = 8


class GroupSlice(NamedTuple):
    """Consecutive groups: group i has the key code `codes[i]` and the values `values[offsets[i] : offsets[i + 1]]`.

    `key_selection` gathers the keys of `codes`.
    """

    codes: RowIds
    offsets: Offsets
    values: pa.Array
    key_selection: RowSelection

    def expand_codes(self) -> RowIds:
        """Return the key code of each value."""
        return self.codes.take(expand_offsets(self.offsets))


@dataclass(frozen=True, slots=True)
class ValueGroups:
    """Non-empty groups of values.

    Group i has the row `codes[i]` of `keys`, and the rows `row_ids[offsets[i] : offsets[i + 1]]` of `values`.
    """

    keys: ChunkedColumn
    codes: RowIds
    offsets: Offsets
    values: ChunkedColumn
    row_ids: RowIds

    def iter_slices(self, batch_bytes: int) -> Iterator[GroupSlice]:
        """Yield the groups in slices of about `batch_bytes`. A group may be divided, which a combiner allows."""
        max_row_count = max(batch_bytes // ROW_OVERHEAD_BYTES, 1)
        for start in range(0, len(self.row_ids), max_row_count):
            yield from self._gather_slices(start, min(start + max_row_count, len(self.row_ids)), batch_bytes)

    def iter_group_batches(self, batch_bytes: int) -> Iterator[GroupBatch]:
        """Yield the groups as a combiner's input, in batches of about `batch_bytes`."""
        for groups in self.iter_slices(batch_bytes):
            keys = groups.key_selection.gather_rows()
            yield GroupBatch(keys, groups.offsets, RepeatedKeyRows(keys, groups.offsets, groups.values))

    def _gather_slices(self, start: int, stop: int, limit_bytes: int) -> Iterator[GroupSlice]:
        """Yield the rows from `start` up to `stop`, in slices of one row or of at most `limit_bytes` of data."""
        groups, offsets = slice_groups(self.offsets, start, stop)
        codes = self.codes[groups]
        row_ids = self.row_ids[start:stop]
        key_selection = self.keys.select_rows(codes)
        value_selection = self.values.select_rows(row_ids)
        expanded_key_bytes = self.keys.select_rows(codes, np.diff(offsets)).size_bytes
        key_bytes = max(key_selection.size_bytes, expanded_key_bytes // _MAX_KEY_EXPANSION)
        size_bytes = key_bytes + value_selection.size_bytes
        if size_bytes <= limit_bytes or len(row_ids) == 1:
            yield GroupSlice(codes, offsets, value_selection.gather_rows(), key_selection)
            return
        slice_count = min(size_bytes // limit_bytes + 1, len(row_ids))
        boundaries = (start + len(row_ids) * index // slice_count for index in range(slice_count + 1))
        for slice_start, slice_stop in pairwise(boundaries):
            yield from self._gather_slices(slice_start, slice_stop, limit_bytes)


class GroupsBySize(NamedTuple):
    """The values of `keys`, divided into the groups that are too small to combine and the others."""

    keys: pa.Array
    small_groups: ValueGroups
    large_groups: ValueGroups


class _ConstantColumn(ChunkedColumn):
    """A column whose every row is `constant`, an int64 or a null scalar."""

    def __init__(self, constant: pa.Scalar) -> None:
        self.data_type = constant.type
        self._number: int | None = constant.as_py()

    @override
    def select_rows(self, row_ids: RowIds, repeat_counts: IntArray | None = None) -> RowSelection:
        row_count = len(row_ids) if repeat_counts is None else int(repeat_counts.sum())
        return RowSelection(_NUMBER_BYTES * row_count, partial(self._repeat_constant, len(row_ids)))

    def _repeat_constant(self, row_count: int) -> pa.Array:
        if self._number is None:
            return pa.nulls(row_count)
        return wrap_numbers(np.full(row_count, self._number, np.int64))


def is_constant_column(values: pa.Array) -> bool:
    """Return whether `values` are all None or all the same integer, like the 1s of a word count."""
    if values.type == pa.int64() and not values.null_count:
        numbers = view_numbers(values)
        return bool((numbers == numbers[:1]).all())
    return bool(values.type == pa.null())


def count_values(code_chunks: Sequence[CodeArray], key_count: int) -> GroupSizes:
    """Return how often each code below `key_count` occurs in `code_chunks`."""
    group_sizes = np.zeros(key_count, np.int64)
    for codes in code_chunks:
        count_codes(codes, group_sizes)
    return group_sizes


def group_values(
    keys: pa.Array, code_chunks: Sequence[CodeArray], value_chunks: Sequence[pa.Array], min_group_size: int
) -> GroupsBySize:
    """Group `value_chunks` in order by `code_chunks`, which index `keys`. Groups below `min_group_size` are small."""
    group_sizes = count_values(code_chunks, len(keys))
    empty_codes, small_codes, large_codes = _classify_codes(group_sizes, min_group_size)
    row_ids, _ = sort_by_codes(code_chunks, np.concatenate([empty_codes, small_codes, large_codes]))
    return _create_grouping(keys, group_sizes, small_codes, large_codes, create_chunked_column(value_chunks), row_ids)


def group_constant(keys: pa.Array, group_sizes: GroupSizes, constant: pa.Scalar, min_group_size: int) -> GroupsBySize:
    """Assign `keys[i]` the value `constant`, `group_sizes[i]` times. Groups below `min_group_size` are small."""
    _, small_codes, large_codes = _classify_codes(group_sizes, min_group_size)
    row_ids = np.broadcast_to(np.int64(0), int(group_sizes.sum()))  # A broadcast array uses no memory.
    return _create_grouping(keys, group_sizes, small_codes, large_codes, _ConstantColumn(constant), row_ids)


def _classify_codes(group_sizes: GroupSizes, min_group_size: int) -> tuple[RowIds, RowIds, RowIds]:
    """Return the indices of the `group_sizes` that are 0, of the others below `min_group_size`, and of the rest."""
    is_empty = group_sizes == 0
    is_large = group_sizes >= min_group_size
    return np.flatnonzero(is_empty), np.flatnonzero(~(is_empty | is_large)), np.flatnonzero(is_large)


def _create_grouping(
    keys: pa.Array,
    group_sizes: GroupSizes,
    small_codes: RowIds,
    large_codes: RowIds,
    values: ChunkedColumn,
    row_ids: RowIds,
) -> GroupsBySize:
    """Return the grouping whose `row_ids` of `values` are in the order of `small_codes`, then `large_codes`."""
    key_column = create_chunked_column([keys])
    small_offsets = np.cumulative_sum(group_sizes.take(small_codes), include_initial=True)
    large_offsets = np.cumulative_sum(group_sizes.take(large_codes), include_initial=True)
    return GroupsBySize(
        keys,
        ValueGroups(key_column, small_codes, small_offsets, values, row_ids[: small_offsets[-1]]),
        ValueGroups(key_column, large_codes, large_offsets, values, row_ids[small_offsets[-1] :]),
    )
