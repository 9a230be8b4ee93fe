"""The unit of sorted rows in the shuffle, which stores each group's key once."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import view_numbers, wrap_numbers
from mapfold.kernels.chunks import Offsets
from mapfold.kernels.join import find_group_offsets
from mapfold.kernels.scatter import expand_offsets
from mapfold.records.batch import Batch
from mapfold.records.field_encoding import encode_field
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.chunked_column import create_chunked_column
from mapfold.shuffle.keyed_batch import KeyedBatch, SortPosition, encode_order, is_sorted_by_value


@dataclass(frozen=True, slots=True)
class SortedBlock:
    """Sorted rows in groups: group i has the rows from `offsets[i]` up to `offsets[i + 1]`.

    The first and the last group may continue in the adjacent blocks. The length of a block is its row count.

    Attributes:
        group: The encoded key of each group.
        offsets: The index of each group's first row, followed by the row count.
        values: The value of each row.
        keys: The original keys, or None if they are strings equal to `group`.
        order: The secondary sort key of each row, as in `KeyedBatch`.
        is_grouped_by_key: Whether the rows of a group have one key. If so, `keys` has one for each group, and
            otherwise one for each row.
        memory_bytes: The estimated memory use of the rows with their keys expanded. A slice has its share by row count.
    """

    group: pa.BinaryArray
    offsets: Offsets
    values: pa.Array
    keys: pa.Array | None
    order: pa.Array | None
    is_grouped_by_key: bool
    memory_bytes: int

    @classmethod
    def from_rows(cls, rows: KeyedBatch) -> SortedBlock:
        """Return the block of `rows`, in which adjacent rows with equal group keys form a group."""
        import pyarrow.compute as pc  # Slow to import, and only needed for a user's `Shuffle.rows`.

        groups = pc.run_end_encode(rows.group, run_end_type=pa.int64())
        offsets = np.concatenate([[0], view_numbers(groups.run_ends)])
        return cls(groups.values, offsets, rows.values, rows.keys, rows.order, rows.keys is None, rows.memory_bytes)

    def to_rows(self) -> KeyedBatch:
        """Return the rows, each with its own copy of the keys."""
        keys = None if self.keys is None else self.batch.keys
        return KeyedBatch(repeat_rows(self.group, self.offsets), self.values, keys, encode_order(self.order))

    @classmethod
    def from_columns(cls, columns: Mapping[str, pa.Array], memory_bytes: int) -> SortedBlock:
        """Restore a block from the result of `to_columns` and its `memory_bytes`.

        `columns` may also be the keys and values of a sorted intermediate part.
        """
        if "keys" in columns:
            return cls._from_sorted_batch(Batch(**columns), memory_bytes)
        if "offsets" in columns:
            columns = {name: lists.values for name, lists in columns.items()}
            offsets = view_numbers(columns["offsets"])
        else:
            offsets = np.arange(len(columns["group"]) + 1)
        order = columns.get("order")
        keys = columns.get("row_keys", columns.get("group_keys"))
        values = columns.get("values", order)
        return cls(columns["group"], offsets, values, keys, order, "row_keys" not in columns, memory_bytes)

    @classmethod
    def _from_sorted_batch(cls, batch: Batch, memory_bytes: int) -> SortedBlock:
        """Return the block of `batch`, whose keys ascend."""
        rows = KeyedBatch.from_batch(batch, encode_keys(batch.keys, KeyTypes()))
        offsets = find_group_offsets(rows.group)
        assert offsets is not None
        if len(offsets) > len(rows):
            return cls(rows.group, offsets, rows.values, rows.keys, None, True, memory_bytes)
        group = create_chunked_column([rows.group]).gather_rows(offsets[:-1])
        return cls(group, offsets, rows.values, rows.keys, None, rows.keys is None, memory_bytes)

    def to_columns(self) -> dict[str, pa.Array]:
        """Return columns of equal length to store. If a group has several rows, each column is a single list."""
        all_columns = {
            "group": self.group,
            "values": None if is_sorted_by_value(self.order) else self.values,
            "group_keys" if self.is_grouped_by_key else "row_keys": self.keys,
            "order": self.order,
        }
        columns = {name: column for name, column in all_columns.items() if column is not None}
        if not self.has_repeated_groups:
            return columns
        columns["offsets"] = wrap_numbers(self.offsets)
        return {name: _wrap_in_list(column) for name, column in columns.items()}

    def __len__(self) -> int:
        return len(self.values)

    @property
    def group_count(self) -> int:
        return len(self.group)

    @property
    def has_repeated_groups(self) -> bool:
        return len(self.group) < len(self.values)

    @property
    def batch(self) -> Batch:
        """The original pairs."""
        return Batch(repeat_rows(self.first_keys, self.offsets) if self.is_grouped_by_key else self.keys, self.values)

    @property
    def first_keys(self) -> pa.Array:
        """The original key of the first row of each group."""
        if self.keys is None:
            return self.group.view(pa.string())
        if len(self.keys) == self.group_count:
            return self.keys
        return create_chunked_column([self.keys]).gather_rows(self.offsets[:-1])

    def slice(self, start: int, stop: int) -> SortedBlock:
        """Return the rows from `start` up to `stop`, which must be at least one, without copying the columns."""
        if stop - start == len(self):
            return self
        rows = slice(start, stop)
        groups, offsets = slice_groups(self.offsets, start, stop)
        return SortedBlock(
            self.group[groups],
            offsets,
            self.values[rows],
            None if self.keys is None else self.keys[groups if self.is_grouped_by_key else rows],
            None if self.order is None else self.order[rows],
            self.is_grouped_by_key,
            self.memory_bytes * (stop - start) // len(self),
        )

    def get_last_position(self) -> SortPosition:
        """Return the primary and secondary sort keys of the last row."""
        return self.group[-1].as_py(), self._get_order_key(len(self) - 1)

    def count_rows_before(self, position: SortPosition, *, is_inclusive: bool = False) -> int:
        """Return the number of rows that sort before `position` or, if `is_inclusive`, at `position`."""
        group_key, order_key = position
        group_index = bisect_left(self.group, group_key, key=pa.BinaryScalar.as_py)
        start = int(self.offsets[group_index])
        if group_index == self.group_count or self.group[group_index].as_py() != group_key:
            return start
        bisect = bisect_right if is_inclusive else bisect_left
        return start + bisect(range(start, self.offsets[group_index + 1]), order_key, key=self._get_order_key)

    def _get_order_key(self, row: int) -> bytes:
        order_key = b"" if self.order is None else self.order[row].as_py()
        return order_key if isinstance(order_key, bytes) else encode_field(order_key, "value", row, KeyTypes())


def repeat_rows(column: pa.Array, offsets: Offsets) -> pa.Array:
    """Return row i of `column` at each index from `offsets[i]` up to `offsets[i + 1]`. No such range is empty."""
    if len(column) == offsets[-1]:
        return column
    return create_chunked_column([column]).gather_rows(expand_offsets(offsets).astype(np.int64))


def slice_groups(offsets: Offsets, start: int, stop: int) -> tuple[slice, Offsets]:
    """Return the groups of `offsets` that overlap the rows from `start` up to `stop`, and their offsets in those rows.

    >>> groups, offsets = slice_groups(np.array([0, 3, 4, 9]), 1, 6)
    >>> groups, offsets.tolist()
    (slice(0, 3, None), [0, 2, 3, 5])
    """
    first_group = int(offsets.searchsorted(start, "right")) - 1
    stop_group = int(offsets.searchsorted(stop))
    sliced_offsets = offsets[first_group : stop_group + 1] - start
    sliced_offsets[0] = 0
    sliced_offsets[-1] = stop - start
    return slice(first_group, stop_group), sliced_offsets


def _wrap_in_list(column: pa.Array) -> pa.ListArray:
    list_offsets = pa.py_buffer(np.array([0, len(column)], np.int32))
    return pa.Array.from_buffers(pa.list_(column.type), 1, [None, list_offsets], children=[column])
