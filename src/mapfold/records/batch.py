"""The batch, the unit in which pairs move from reader to writer, and its construction from users' arrays."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.errors import RowError, truncated_repr
from mapfold.kernels.buffers import IntArray
from mapfold.records.column_types import make_tuple_column
from mapfold.records.columns import (
    SCALAR_TYPES,
    estimate_row_sizes,
    make_value_column,
    normalize_column,
    split_by_size,
    to_column,
    to_list,
)

# The memory that a row needs as Python objects, or in a sort's index arrays, in addition to its Arrow buffers.
ROW_OVERHEAD_BYTES = 32

# A column, a scalar to broadcast to every row, or the fields of a column of tuples.
type _Field = pa.Array | pa.Scalar | tuple[_Field, ...]
type _KeyNormalizer = Callable[[Any], Any]


@dataclass(frozen=True, slots=True)
class Batch:
    """Key-value pairs as two Arrow columns of equal length. Iterating over a batch yields its pairs as Python objects.

    Attributes:
        keys: The column of keys.
        values: The column of values.
        file: The input file of the records, if a reader created the batch.
        offsets: The position of each record in `file`.
    """

    keys: pa.Array
    values: pa.Array
    file: str | None = None
    offsets: IntArray | None = None

    def __post_init__(self) -> None:
        check_column_lengths(self.keys, self.values)

    @classmethod
    def from_columns(cls, keys: Any, values: Any) -> Batch:
        """Create a batch from arrays, lists, or tuples of these. A scalar is broadcast to every row.

        Args:
            keys: The keys. A tuple of columns produces tuple keys.
            values: The values, in any of the same forms.

        Raises:
            RowError: Neither argument contains an array, or the arrays differ in length.

        >>> list(Batch.from_columns(["a", "b"], 1))
        [('a', 1), ('b', 1)]
        """
        length = _get_batch_length(keys, values)
        return cls(as_column(keys, length), as_column(values, length))

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(to_list(self.keys), to_list(self.values), strict=True)

    @property
    def size_bytes(self) -> int:
        return int(self.keys.nbytes + self.values.nbytes)

    def slice(self, start: int, stop: int) -> Batch:
        """Return the rows from `start` up to `stop`, without copying."""
        offsets = None if self.offsets is None else self.offsets[start:stop]
        return Batch(self.keys[start:stop], self.values[start:stop], self.file, offsets)

    def split_by_size(self, limit_bytes: int) -> Iterator[tuple[int, Batch]]:
        """Yield non-empty slices of at most about `limit_bytes`, each with the index of its first row."""
        size_bytes = self.size_bytes
        row_count = len(self)
        if size_bytes + row_count * ROW_OVERHEAD_BYTES <= 2 * limit_bytes:
            if row_count:
                yield 0, self
        elif size_bytes <= limit_bytes:  # Only the row count is excessive, so the rows need not be measured.
            max_row_count = max(limit_bytes // (size_bytes // row_count + ROW_OVERHEAD_BYTES), 1)
            for start in range(0, row_count, max_row_count):
                yield start, self.slice(start, start + max_row_count)
        else:
            row_sizes = estimate_row_sizes(self.keys, self.values) + ROW_OVERHEAD_BYTES
            for start, stop in split_by_size(row_sizes, limit_bytes):
                yield start, self.slice(start, stop)


@dataclass(frozen=True, slots=True)
class ObjectBatch:
    """Records as Python objects that no two records share. A record mapper receives them without conversion."""

    keys: list[Any]
    values: list[Any]
    file: str | None = None
    offsets: IntArray | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.keys, self.values, strict=True)

    def slice(self, start: int, stop: int) -> ObjectBatch:
        offsets = None if self.offsets is None else self.offsets[start:stop]
        return ObjectBatch(self.keys[start:stop], self.values[start:stop], self.file, offsets)


def check_column_lengths(first_column: pa.Array, *other_columns: pa.Array) -> None:
    """Raise `RowError` unless all columns have the length of `first_column`, by which kernels index them."""
    for column in other_columns:
        if len(column) != len(first_column):
            raise RowError(f"the arrays of a batch differ in length: {len(first_column)} and {len(column)}")


def as_batch(records: Batch | ObjectBatch) -> Batch:
    """Return `records` as Arrow columns."""
    if isinstance(records, Batch):
        return records
    return Batch(to_column(records.keys), make_value_column(records.values), records.file, records.offsets)


def _is_array(column: Any) -> bool:
    if isinstance(column, pa.Array | np.ndarray | list):
        return True
    return hasattr(column, "__arrow_c_stream__") or _is_pandas_column(column)


def _is_pandas_column(column: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        column, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    )


def _convert_pandas_column(column: Any) -> Any:
    """Return a Series, or a list of the objects that Arrow would coerce: 1 beside 1.5, or nanosecond Timestamps."""
    pandas = sys.modules["pandas"]
    if isinstance(column, pandas.MultiIndex):
        return column.tolist()
    series = pandas.Series(column)
    if series.dtype != object:
        return series
    objects = [None if is_missing else item for item, is_missing in zip(series, series.isna(), strict=True)]
    return series if all(isinstance(item, list | np.ndarray | None) for item in objects) else objects


def _has_arrow_type(array: npt.NDArray[Any]) -> bool:
    if array.dtype.kind in "mM":
        unit, multiplier = np.datetime_data(array.dtype)
        return multiplier == 1 and (unit in ("s", "ms", "us", "ns") or (unit == "D" and array.dtype.kind == "M"))
    return array.dtype.kind in "biuf"


def _convert_to_objects(array: npt.NDArray[Any]) -> list[Any]:
    """Return the elements of `array`. Times stay NumPy scalars, since `tolist` turns some into integers."""
    if array.ndim > 1 or array.dtype.kind in "mM":
        return list(array)
    if array.dtype.names:
        return list(zip(*(_convert_to_objects(array[name]) for name in array.dtype.names), strict=True))
    objects: list[Any] = array.tolist()
    return objects


def _find_array_length(*columns: Any) -> int | None:
    """Return the length of the first array in `columns` or in their nested tuples, or None if all are scalars."""
    for column in columns:
        if isinstance(column, tuple):
            length = _find_array_length(*column)
            if length is not None:
                return length
        elif _is_array(column):
            return len(column)
    return None


def _get_batch_length(keys: Any, values: Any) -> int:
    length = _find_array_length(keys, values)
    if length is None:
        raise RowError(
            f"a batch needs an array of keys or of values, not {truncated_repr(keys)} and {truncated_repr(values)}"
        )
    return length


def iter_batches(keys: Any, values: Any, normalize_key: _KeyNormalizer | None, limit_bytes: int) -> Iterator[Batch]:
    """Convert `keys` and `values` as `Batch.from_columns` does, into one or more batches.

    Arrays are copied before this function returns. A large scalar is broadcast lazily, to about `limit_bytes` for
    each batch. `normalize_key` converts each key that is not a built-in scalar.
    """
    length = _get_batch_length(keys, values)
    key_field = _convert_to_field(keys, length, normalize_key)
    value_field = _convert_to_field(values, length, None)
    broadcast_bytes = _count_broadcast_bytes((key_field, value_field))
    rows_per_batch = max(limit_bytes // broadcast_bytes if broadcast_bytes > ROW_OVERHEAD_BYTES else length, 1)
    row_ranges = (range(start, min(start + rows_per_batch, length)) for start in range(0, length, rows_per_batch))
    return (Batch(_materialize_field(key_field, rows), _materialize_field(value_field, rows)) for rows in row_ranges)


def as_column(column: Any, length: int, normalize_key: _KeyNormalizer | None = None) -> pa.Array:
    """Convert `column`, a result of a batch function, to an Arrow array of `length` rows.

    If the column contains keys, `normalize_key` converts each one that is not a built-in scalar.
    """
    return _materialize_field(_convert_to_field(column, length, normalize_key), range(length))


def _materialize_field(field: _Field, rows: range) -> pa.Array:
    """Return `rows` of `field` as an array, with scalars broadcast."""
    if isinstance(field, tuple):
        return make_tuple_column([_materialize_field(child_field, rows) for child_field in field])
    if isinstance(field, pa.Scalar):
        if field.type in (pa.int64(), pa.float64()):  # Ten times as fast as Arrow.
            return pa.array(np.full(len(rows), field.as_py()))
        return pa.repeat(field, len(rows)) if field.type != pa.null() else pa.nulls(len(rows))
    return field[rows.start : rows.stop]


def _count_broadcast_bytes(field: _Field) -> int:
    """Return the bytes that the scalars in `field` add to each row."""
    if isinstance(field, tuple):
        return sum(map(_count_broadcast_bytes, field))
    return int(pa.repeat(field, 1).nbytes) if isinstance(field, pa.Scalar) else 0


def _convert_to_field(column: Any, length: int, normalize_key: _KeyNormalizer | None) -> _Field:
    """Convert a user's array, list, scalar or tuple of these. Every array must have `length` rows."""
    if isinstance(column, tuple) and column:
        return tuple(_convert_to_field(field, length, normalize_key) for field in column)
    if isinstance(column, pa.Scalar) and getattr(column.type, "unit", None) == "ns":
        return column  # `as_py` may drop the nanoseconds.
    if not _is_array(column):
        return _convert_objects([column.as_py() if isinstance(column, pa.Scalar) else column], normalize_key)[0]
    if len(column) != length:
        raise RowError(f"the arrays of a batch differ in length: {length} and {len(column)}")
    if isinstance(column, np.ndarray) and not (column.ndim == 1 and _has_arrow_type(column)):
        column = _convert_to_objects(column)
    elif _is_pandas_column(column):
        column = _convert_pandas_column(column)
    if isinstance(column, list):
        return _convert_objects(column, normalize_key)
    if isinstance(column, np.ndarray):
        chunks = [pa.array(column)]
    elif isinstance(column, pa.Array):
        chunks = [column]
    else:
        chunks = pa.chunked_array(column).chunks
    # Copy, since the caller may reuse its memory, and a small slice would keep all of its parent alive.
    copied_column = pa.concat_arrays(chunks) if chunks else pa.nulls(0)
    is_key = normalize_key is not None and pa.types.is_struct(copied_column.type) and not copied_column.null_count
    return normalize_column(make_tuple_column(copied_column.flatten()) if is_key else copied_column)


def _convert_objects(objects: Sequence[Any], normalize_key: _KeyNormalizer | None) -> pa.Array:
    if normalize_key is None:
        return to_column(objects)
    return to_column([key if _is_builtin_key(key) else normalize_key(key) for key in objects])


def _is_builtin_key(key: Any) -> bool:
    return type(key) in SCALAR_TYPES or (type(key) is tuple and SCALAR_TYPES.issuperset(map(type, key)))
