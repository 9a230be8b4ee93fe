"""Batches of pairs with their encoded sort keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mapfold.kernels.buffers import IntArray
from mapfold.kernels.sort import sort_indices
from mapfold.records.batch import ROW_OVERHEAD_BYTES, Batch, check_column_lengths
from mapfold.records.columns import concat_columns, estimate_field_name_bytes, estimate_row_sizes, split_by_size
from mapfold.records.key_encoding import encode_keys, is_identity_encoding
from mapfold.records.key_types import KeyTypes

SortPosition = tuple[bytes, bytes]


@dataclass(frozen=True, slots=True)
class KeyedBatch:
    """Pairs with the encoded keys by which they are sorted and grouped.

    Attributes:
        group: The encoded grouping key, which is also the primary sort key.
        values: The values.
        keys: The original keys, or None if they are strings equal to `group`, which avoids a second copy.
        order: The encoded secondary sort key, if the job has one.
        is_grouped_by_key: Whether `group` encodes the entire keys, so that a group needs only one copy of its key.
    """

    group: pa.BinaryArray
    values: pa.Array
    keys: pa.Array | None = None
    order: pa.BinaryArray | None = None
    is_grouped_by_key: bool = False

    def __post_init__(self) -> None:
        check_column_lengths(*self.columns.values())

    @classmethod
    def from_batch(cls, batch: Batch, encoded_keys: pa.BinaryArray, order: pa.BinaryArray | None = None) -> KeyedBatch:
        """Return the rows of `batch`, grouped by `encoded_keys`, the encoding of its entire keys."""
        keys = None if is_identity_encoding(batch.keys, encoded_keys) else batch.keys
        return cls(encoded_keys, batch.values, keys, order, is_grouped_by_key=True)

    @classmethod
    def concat(cls, batches: Sequence[KeyedBatch]) -> KeyedBatch:
        return cls(
            concat_columns([batch.group for batch in batches]),
            concat_columns([batch.values for batch in batches]),
            None
            if all(batch.keys is None for batch in batches)
            else concat_columns([batch.batch.keys for batch in batches]),
            None if batches[0].order is None else concat_columns([batch.order for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.group)

    @property
    def batch(self) -> Batch:
        return Batch(self.group.view(pa.string()) if self.keys is None else self.keys, self.values)

    @property
    def columns(self) -> dict[str, pa.Array]:
        all_columns = {"group": self.group, "values": self.values, "keys": self.keys, "order": self.order}
        return {name: column for name, column in all_columns.items() if column is not None}

    @property
    def memory_bytes(self) -> int:
        """The estimated memory use of the rows, which counts against a memory budget."""
        column_bytes = sum(int(column.nbytes) for column in self.columns.values())
        if is_sorted_by_value(self.order):
            column_bytes -= self.values.nbytes
        return column_bytes + len(self) * estimate_row_overhead(self.values.type)

    def get_sort_position(self, row: int) -> SortPosition:
        """Return the primary and secondary sort keys of the row at index `row`."""
        return self.group[row].as_py(), b"" if self.order is None else self.order[row].as_py()

    def slice(self, start: int, stop: int) -> KeyedBatch:
        return KeyedBatch(**{name: column[start:stop] for name, column in self.columns.items()})

    def compute_sort_indices(self, partitions: IntArray | None = None) -> IntArray:
        """Return the row indices in stable order of `partitions`, then `group`, then `order`."""
        return sort_indices([self.group] if self.order is None else [self.group, self.order], partitions)

    def estimate_row_bytes(self) -> IntArray:
        """Return each row's contribution to `memory_bytes`."""
        return estimate_row_sizes(*self.columns.values()) + estimate_row_overhead(self.values.type)

    def gather_rows(self, rows: IntArray, row_sizes: IntArray, limit_bytes: int) -> Iterator[KeyedBatch]:
        """Yield the rows at the indices `rows`, whose sizes are `row_sizes`, in batches of about `limit_bytes`.

        Gathering one batch at a time avoids a second copy of all rows.
        """
        for start, stop in split_by_size(row_sizes, limit_bytes):
            yield KeyedBatch(**{name: column.take(rows[start:stop]) for name, column in self.columns.items()})


def estimate_row_overhead(value_type: pa.DataType) -> int:
    """Return the bytes that a row with a value of `value_type` needs in addition to its Arrow buffers."""
    return ROW_OVERHEAD_BYTES + estimate_field_name_bytes(value_type)


def is_sorted_by_value(order: pa.Array | None) -> bool:
    """Return whether the secondary sort key `order` is the column of values itself.

    Within the engine, int64 or float64 values without nulls serve as their own sort key, which saves a column.
    """
    return order is not None and order.type != pa.binary()


def encode_order(order: pa.Array | None) -> pa.BinaryArray | None:
    """Return the secondary sort key `order` in its encoded form."""
    return encode_keys(order, KeyTypes()) if is_sorted_by_value(order) else order
