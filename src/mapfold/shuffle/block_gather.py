"""Copy rows from many chunks into sorted blocks, in an order that a sort or a merge has computed."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import view_numbers
from mapfold.kernels.chunks import Offsets, RowIds
from mapfold.kernels.key_fields import to_ordered_bits
from mapfold.kernels.sort import sort_by_integers, sort_by_strings
from mapfold.shuffle.chunked_column import ChunkedColumn, RowSelection, create_chunked_column
from mapfold.shuffle.keyed_batch import KeyedBatch, encode_order, estimate_row_overhead, is_sorted_by_value
from mapfold.shuffle.sorted_block import SortedBlock, slice_groups

type Chunk = KeyedBatch | SortedBlock

# A block may exceed its target size by this factor, so that few blocks are measured twice.
_SIZE_TOLERANCE = 1.125


class GroupedRows(NamedTuple):
    """Rows of chunks in the order of their groups. The rows of a group are in input order.

    Attributes:
        row_ids: The ids of the rows.
        offsets: The index in `row_ids` of each group's first row, followed by the row count.
        group_ids: For each group, the id of its first element in the chunks' `group` columns.
    """

    row_ids: RowIds
    offsets: Offsets
    group_ids: RowIds

    def slice(self, start: int, stop: int) -> GroupedRows:
        groups, offsets = slice_groups(self.offsets, start, stop)
        return GroupedRows(self.row_ids[start:stop], offsets, self.group_ids[groups])


class BlockGatherer:
    """Builds sorted blocks from the rows of `chunks`."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._group = create_chunked_column([chunk.group for chunk in chunks])
        self._values = create_chunked_column([chunk.values for chunk in chunks])
        self._keys, self._is_grouped_by_key = _create_key_column(chunks)
        self._is_sorted_by_value = all(is_sorted_by_value(chunk.order) for chunk in chunks)
        self._order_chunks: list[pa.BinaryArray] = []
        self._order: ChunkedColumn | None = None
        if chunks[0].order is not None and not self._is_sorted_by_value:
            self._order_chunks = [encode_order(chunk.order) for chunk in chunks]
            self._order = create_chunked_column(self._order_chunks)
        self._row_overhead_bytes = estimate_row_overhead(self._values.data_type)

    def iter_blocks(self, rows: GroupedRows, block_bytes: int) -> Iterator[SortedBlock]:
        """Sort each group of `rows` by its secondary key, and yield the rows in blocks of about `block_bytes`.

        Gathering one block at a time avoids a second copy of all rows.
        """
        sorted_values = self._sort_within_groups(rows)
        start = 0
        target_row_count = block_bytes // self._row_overhead_bytes
        while start < len(rows.row_ids):
            block_rows = rows.slice(start, _find_block_stop(rows.offsets, start, max(target_row_count, 1)))
            row_count = len(block_rows.row_ids)
            selections = self._select_keys(block_rows)
            if sorted_values is None:
                selections["values"] = self._values.select_rows(block_rows.row_ids)
            else:
                selections["values"] = RowSelection(8 * row_count, partial(sorted_values.slice, start, row_count))
            size_bytes = row_count * self._row_overhead_bytes + sum(column.size_bytes for column in selections.values())
            target_row_count = row_count * block_bytes // size_bytes
            if size_bytes <= _SIZE_TOLERANCE * block_bytes or row_count == 1:
                yield self._gather_block(selections, block_rows.offsets, size_bytes)
                start += row_count

    def _sort_within_groups(self, rows: GroupedRows) -> pa.Array | None:
        """Sort the ids in each group of `rows` by the secondary key. Return the sorted values if they are integers."""
        if self._order_chunks:
            sort_by_strings(self._order_chunks, rows.row_ids, rows.offsets)
        if not self._is_sorted_by_value:
            return None
        values = self._values.gather_rows(rows.row_ids)
        if values.type == pa.float64():
            sort_by_integers(to_ordered_bits(view_numbers(values)), rows.row_ids, rows.offsets)
            return None
        sort_by_integers(view_numbers(values), rows.row_ids, rows.offsets)
        return values

    def _select_keys(self, rows: GroupedRows) -> dict[str, RowSelection]:
        """Locate the keys of `rows`. A group's key counts for each of its rows, since a reducer may repeat the key."""
        group_sizes = np.diff(rows.offsets) if len(rows.group_ids) < len(rows.row_ids) else None
        selections = {"group": self._group.select_rows(rows.group_ids, group_sizes)}
        if self._keys is not None and self._is_grouped_by_key:
            selections["keys"] = self._keys.select_rows(rows.group_ids, group_sizes)
        elif self._keys is not None:
            selections["keys"] = self._keys.select_rows(rows.row_ids)
        if self._order is not None:
            selections["order"] = self._order.select_rows(rows.row_ids)
        return selections

    def _gather_block(self, selections: dict[str, RowSelection], offsets: Offsets, size_bytes: int) -> SortedBlock:
        columns = {name: selection.gather_rows() for name, selection in selections.items()}
        values = columns["values"]
        order = values if self._is_sorted_by_value else columns.get("order")
        keys = columns.get("keys")
        return SortedBlock(columns["group"], offsets, values, keys, order, self._is_grouped_by_key, size_bytes)


def _create_key_column(chunks: Sequence[Chunk]) -> tuple[ChunkedColumn | None, bool]:
    """Return the original keys of `chunks`, or None if they equal the group keys, and `is_grouped_by_key`."""
    if all(chunk.keys is None for chunk in chunks):
        return None, True
    key_chunks = [chunk.group.view(pa.string()) if chunk.keys is None else chunk.keys for chunk in chunks]
    key_type = key_chunks[0].type
    if (
        all(chunk.is_grouped_by_key for chunk in chunks)
        and all(keys.type == key_type for keys in key_chunks)
        and _has_injective_encoding(key_type)
    ):
        return create_chunked_column(key_chunks), True
    return create_chunked_column([chunk.batch.keys for chunk in chunks]), False


def _has_injective_encoding(key_type: pa.DataType) -> bool:
    """Return whether keys of `key_type` with equal encodings are identical, unlike two NaNs or two `Decimal`s."""
    if pa.types.is_struct(key_type):
        return all(_has_injective_encoding(field.type) for field in key_type)
    return key_type in (pa.null(), pa.string(), pa.binary(), pa.int64(), pa.bool_(), pa.date32(), pa.timestamp("us"))


def _find_block_stop(group_offsets: Offsets, start: int, max_row_count: int) -> int:
    """Return the end of a block of at most `max_row_count` rows from `start`, preferably at the end of a group."""
    stop = min(start + max_row_count, int(group_offsets[-1]))
    group_stop = int(group_offsets[group_offsets.searchsorted(stop, "right") - 1])
    return group_stop if group_stop > start + max_row_count // 2 else stop
