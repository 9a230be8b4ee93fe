"""Apply a job's `sort_key`, `group_key`, `sort_values` and `partitioner` to batches."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from operator import index
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.errors import NonRetryableError, RowError, truncated_repr
from mapfold.kernels.buffers import IntArray
from mapfold.kernels.hash_table import KeyDictionary
from mapfold.kernels.partition import compute_range_partitions
from mapfold.records.batch import Batch, as_column
from mapfold.records.column_types import is_dict_type
from mapfold.records.columns import SCALAR_TYPES, to_list
from mapfold.records.key_encoding import concat_encoded, encode_keys, is_identity_encoding
from mapfold.records.key_types import KeyTypes
from mapfold.records.keys import normalize_key, unwrap_descending
from mapfold.shuffle.hash_partition import HashArray, compute_hash_partitions, hashes_to_partitions
from mapfold.shuffle.keyed_batch import KeyedBatch
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.key_functions import ColumnFunction, resolve_key_function
from mapfold.udf.base import UserCode
from mapfold.udf.partitioners import TotalOrderPartitioner


class _SortField(NamedTuple):
    """One component of the sort order. `name` identifies the component in `KeyTypes` and in error messages."""

    name: str
    function: ColumnFunction | None = None

    def extract_keys(self, column: pa.Array) -> Any:
        return column if self.function is None else self.function(column)


class KeyExtractor:
    """Computes the encoded sort keys and the partitions of map output.

    Rows sort by `group_key` if there is one, then by `sort_key` or the key, then by `sort_values`. The first of these
    defines the groups. `hash_keys` replaces the default hash function of the keys. With an `attempt`, the job's
    functions may be compiled.
    """

    def __init__(
        self,
        code: UserCode,
        partition_count: int,
        key_types: KeyTypes,
        hash_keys: Callable[[pa.Array], HashArray] | None = None,
        attempt: RunningAttempt | None = None,
    ) -> None:
        self.key_types = key_types
        self._code = code
        self._partition_count = partition_count
        self._hash_keys = hash_keys
        self._key_field = _SortField("key")
        if callable(code.sort_key):
            self._key_field = _SortField("sort_key(key)", resolve_key_function(code.sort_key, attempt=attempt))
        self._group_field = self._key_field
        if code.group_key:
            self._group_field = _SortField("group_key(key)", resolve_key_function(code.group_key, attempt=attempt))
        self._value_field: _SortField | None = None
        if callable(code.sort_values):
            self._value_field = _SortField(
                "sort_values(value)", resolve_key_function(code.sort_values, attempt=attempt)
            )
        elif code.sort_values:
            self._value_field = _SortField("value", _to_sortable_values)
        self._user_partitioner: ColumnFunction | None = None
        if callable(code.partitioner) and not isinstance(code.partitioner, TotalOrderPartitioner):
            self._user_partitioner = resolve_key_function(code.partitioner, partition_count, attempt=attempt)

    def compute_sort_keys(self, batch: Batch) -> tuple[KeyedBatch, IntArray | None]:
        """Return `batch` with its encoded sort keys, and each row's partition if there are several partitions."""
        group_keys = self._group_field.extract_keys(batch.keys)
        encoded_group_keys = encode_keys(group_keys, self.key_types, self._group_field.name)
        if self._can_sort_unencoded(batch.values):
            encode_keys(batch.values[:1], self.key_types, "value")  # This records the type.
            secondary_keys = batch.values
        else:
            secondary_keys = self.encode_secondary_keys(batch)
        if self._group_field.function is None:
            keyed_batch = KeyedBatch.from_batch(batch, encoded_group_keys, secondary_keys)
        else:
            # A key function may return its argument, and such keys need not be stored twice.
            is_unchanged = isinstance(group_keys, pa.Array) and group_keys.equals(batch.keys)
            keys = None if is_unchanged and is_identity_encoding(batch.keys, encoded_group_keys) else batch.keys
            keyed_batch = KeyedBatch(encoded_group_keys, batch.values, keys, secondary_keys)
        if self._partition_count == 1:
            return keyed_batch, None
        return keyed_batch, self._compute_partitions(batch.keys, group_keys, encoded_group_keys)

    @property
    def can_have_sort_ties(self) -> bool:
        """Whether distinct keys may sort as equal."""
        return self._code.sort_key is not None

    def has_sort_ties(self, distinct_keys: pa.Array) -> bool:
        """Return whether any two of `distinct_keys` sort as equal."""
        if not self.can_have_sort_ties:
            return False
        fields = [self._group_field, self._key_field] if self._code.group_key else [self._key_field]
        encoded_fields = [
            encode_keys(field.extract_keys(distinct_keys), self.key_types, field.name, as_field=True)
            for field in fields
        ]
        sort_keys = KeyDictionary(len(distinct_keys))
        sort_keys.encode(concat_encoded(*encoded_fields))
        return len(sort_keys) < len(distinct_keys)

    def _can_sort_unencoded(self, values: pa.Array) -> bool:
        """Return whether `values` are the only secondary sort key, and are numbers that the sort buffer can compare."""
        is_only_secondary_key = self._code.sort_values is True and not self._code.group_key
        return is_only_secondary_key and values.type in (pa.int64(), pa.float64()) and not values.null_count

    def encode_secondary_keys(self, batch: Batch) -> pa.BinaryArray | None:
        """Return the keys that order the rows of `batch` within their groups, or None if the job defines none."""
        columns = {}
        if self._code.group_key:
            columns[self._key_field.name] = self._key_field.extract_keys(batch.keys)
        if self._value_field is not None:
            columns[self._value_field.name] = self._value_field.extract_keys(batch.values)
        if not columns:
            return None
        is_composite = len(columns) > 1
        encoded_fields = [
            encode_keys(column, self.key_types, name, as_field=is_composite) for name, column in columns.items()
        ]
        return concat_encoded(*encoded_fields) if is_composite else encoded_fields[0]

    def _compute_partitions(self, keys: pa.Array, group_keys: Any, encoded_group_keys: pa.BinaryArray) -> IntArray:
        partitioner = self._code.partitioner
        if isinstance(partitioner, TotalOrderPartitioner):
            return compute_range_partitions(encoded_group_keys, self._encoded_split_points)
        if self._user_partitioner is not None:
            return self._validate_partitions(self._user_partitioner(keys), keys)
        # The default hashes the group key; an explicit `HashPartitioner` hashes the full key.
        if self._hash_keys and (partitioner or group_keys is keys):
            return hashes_to_partitions(self._hash_keys(keys), self._partition_count)
        field_name = self._group_field.name
        encoded_keys = encoded_group_keys
        if partitioner and group_keys is not keys:
            field_name = "key"
            encoded_keys = encode_keys(keys, self.key_types)
        elif self.key_types.get_type_name(field_name) == "Descending":
            # The sort direction must not affect a key's partition.
            field_name = f"{field_name}.key"
            encoded_keys = encode_keys(_remove_sort_direction(group_keys), KeyTypes())
        return compute_hash_partitions(encoded_keys, self.key_types.get_type_name(field_name), self._partition_count)

    @cached_property
    def _encoded_split_points(self) -> pa.BinaryArray:
        partitioner = self._code.partitioner
        assert isinstance(partitioner, TotalOrderPartitioner) and partitioner.cuts is not None
        split_points = partitioner.cuts
        try:
            group_keys = self._group_field.extract_keys(as_column(split_points, len(split_points), normalize_key))
            encoded_keys = encode_keys(group_keys, self.key_types, self._group_field.name)
        except RowError as error:
            raise NonRetryableError(
                f"the cuts of the total order do not fit the keys: {error.__cause__ or error}"
            ) from None
        if not all(low < high for low, high in pairwise(encoded_keys.to_pylist())):
            raise NonRetryableError(
                f"the cuts of the total order are not in the job's order: {truncated_repr(split_points)}"
            )
        return encoded_keys

    def _validate_partitions(self, results: Any, keys: pa.Array) -> IntArray:
        """Return the user partitioner's `results` for `keys` as an array. Raise `RowError` for an invalid one."""
        partition_count = self._partition_count
        if isinstance(results, pa.Int64Array) and not results.null_count:
            partition_array: IntArray = results.to_numpy()
            if partition_array.min() >= 0 and partition_array.max() < partition_count:
                return partition_array
        partitions = results if type(results) is list else to_list(results)
        for row, partition in enumerate(partitions):
            if not hasattr(partition, "__index__") or not 0 <= index(partition) < partition_count:
                [key] = to_list(keys[row : row + 1])
                raise RowError(
                    f"the partitioner gave {truncated_repr(partition)} for {truncated_repr(key)}; "
                    f"expected 0 to {partition_count - 1}",
                    row,
                )
        return np.array(partitions, np.int64)


def compute_reducer_keys(group_key: ColumnFunction, first_keys: pa.Array) -> pa.Array:
    """Return the keys that the reducer receives for the groups that start with `first_keys`."""
    return as_column(_remove_sort_direction(group_key(first_keys)), len(first_keys), normalize_key)


def _remove_sort_direction(keys: Any) -> Any:
    """Unwrap each `Descending` in `keys`, the result of a `ColumnFunction`."""
    if type(keys) is not list:
        return unwrap_descending(keys)
    if SCALAR_TYPES.issuperset(map(type, keys)):
        return keys
    return list(map(unwrap_descending, keys))


def _to_sortable_values(values: pa.Array) -> Any:
    """Convert `values` to objects if they are dicts, so that the key encoder rejects them as unordered."""
    return to_list(values) if is_dict_type(values.type) else values
