"""Convert between Python objects and Arrow columns without loss, and concatenate and measure such columns."""

from collections.abc import Sequence
from datetime import date, datetime
from itertools import pairwise
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import IntArray, unpack_binary
from mapfold.records.column_export import export_column, export_object_column, export_value_column
from mapfold.records.column_readers import read_column
from mapfold.records.column_types import OBJECT_TYPE, is_dict_type, is_tuple_type, make_tuple_column
from mapfold.records.value_encoder import encode_objects

SIZED_TYPES: frozenset[type] = frozenset([str, bytes])
FIXED_TYPES: frozenset[type] = frozenset([int, float, bool, NoneType, date, datetime])
SCALAR_TYPES = SIZED_TYPES | FIXED_TYPES

_ARROW_TYPES: dict[type | None, pa.DataType] = {str: pa.string(), int: pa.int64()}
_MAX_CONVERTED_ROWS = 1 << 14  # Limits the Python objects that exist at once.


def to_column(objects: Sequence[Any], expected_type: type | None = None) -> pa.Array:
    """Convert `objects` to a column from which `to_list` restores them.

    `expected_type` selects the type of a column that is empty or contains only None.

    >>> to_column([1, None]).type, to_list(to_column([1, 1.5, (2**70, "a")]))
    (DataType(int64), [1, 1.5, (1180591620717411303424, 'a')])
    """
    column = export_column(encode_objects(objects), len(objects))
    return pa.nulls(len(column), _ARROW_TYPES.get(expected_type)) if column.type == pa.null() else column


def make_value_column(values: Sequence[Any]) -> pa.Array:
    """Convert `values` as `to_column` does, except that dicts of scalars with the same keys in order become a struct.

    >>> make_value_column([{"n": 1}, {"n": None}]).type, make_value_column([{"n": 1}, {"m": 1}]).type == OBJECT_TYPE
    (StructType(struct<n: int64>), True)
    """
    return export_value_column(encode_objects(values), len(values))


def to_list(column: pa.Array) -> list[Any]:
    """Convert `column` to Python objects. This is the inverse of `to_column`."""
    return read_column(column)


def arrow_to_list(column: pa.Array) -> list[Any]:
    """Convert `column` to Python objects without Mapfold's conventions for `OBJECT_TYPE` columns and tuples."""
    return read_column(column, is_table_data=True)


def to_object_column(column: pa.Array) -> pa.Array:
    """Convert `column` to `OBJECT_TYPE`."""
    if column.type == OBJECT_TYPE:
        return column
    if len(column) > _MAX_CONVERTED_ROWS:
        starts = range(0, len(column), _MAX_CONVERTED_ROWS)
        return pa.concat_arrays([to_object_column(column.slice(start, _MAX_CONVERTED_ROWS)) for start in starts])
    return export_object_column(encode_objects(to_list(column)), len(column))


def normalize_column(column: pa.Array) -> pa.Array:
    """Cast a user's `column` to the type that `to_column` would select for the same objects, if one exists."""
    data_type = column.type
    types = pa.types
    if types.is_dictionary(data_type):
        return normalize_column(column.dictionary_decode())
    if types.is_uint64(data_type):
        return to_column(column.to_pylist())
    if types.is_integer(data_type):
        return column.cast(pa.int64())
    if types.is_floating(data_type):
        return column.cast(pa.float64())
    if types.is_large_string(data_type) or types.is_string_view(data_type):
        return column.cast(pa.string())
    if types.is_large_binary(data_type) or types.is_binary_view(data_type) or types.is_fixed_size_binary(data_type):
        return column.cast(pa.binary())
    if is_tuple_type(data_type):
        fields = make_tuple_column([normalize_column(field) for field in column.flatten()])
        if not column.null_count:
            return fields
        return to_column(
            to_list(pa.StructArray.from_arrays(fields.flatten(), fields=list(fields.type), mask=column.is_null()))
        )
    return column


def concat_columns(columns: Sequence[pa.Array]) -> pa.Array:
    """Concatenate `columns`. If they have no common type, the result has `OBJECT_TYPE`."""
    if len(columns) == 1:
        return columns[0]
    data_types = {column.type for column in columns}
    if len(data_types) == 1:
        return pa.concat_arrays(columns)
    if all(map(is_tuple_type, data_types)) and len({data_type.num_fields for data_type in data_types}) == 1:
        return make_tuple_column(
            [concat_columns(field) for field in zip(*(column.flatten() for column in columns), strict=True)]
        )
    data_type = _find_common_type(data_types)
    if data_type is not None and data_type != OBJECT_TYPE and not is_tuple_type(data_type):
        return pa.concat_arrays([_promote_nulls(column, data_type) for column in columns])
    return pa.concat_arrays(list(map(to_object_column, columns)))


def _find_common_type(data_types: set[pa.DataType]) -> pa.DataType | None:
    """Return the type that `data_types` share if null types, also in struct fields, are ignored; otherwise None."""
    candidates = list(data_types - {pa.null()} or data_types)
    first_type = candidates[0]
    if len(candidates) == 1:
        return first_type
    if not all(pa.types.is_struct(candidate) and candidate.names == first_type.names for candidate in candidates):
        return None
    field_types = [
        _find_common_type({candidate[index].type for candidate in candidates}) for index in range(first_type.num_fields)
    ]
    return None if None in field_types else pa.struct(zip(first_type.names, field_types, strict=True))


def _promote_nulls(column: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Cast `column` to `data_type`, which differs from `column.type` only in fields of the null type."""
    if column.type == data_type:
        return column
    if column.type == pa.null():
        return pa.nulls(len(column), data_type)
    fields = [
        _promote_nulls(field, target_field.type)
        for field, target_field in zip(column.flatten(), data_type, strict=True)
    ]
    return pa.StructArray.from_arrays(fields, fields=list(data_type), mask=column.is_null())


def estimate_row_sizes(*columns: pa.Array) -> IntArray:
    """Return the approximate size in bytes of each row, summed over `columns`."""
    sizes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if column.type in (pa.string(), pa.binary(), OBJECT_TYPE):
            sizes += np.diff(unpack_binary(column)[0])
            sizes += 4
        elif pa.types.is_struct(column.type) and column.type.num_fields:
            sizes += estimate_row_sizes(*column.flatten())
        elif pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            end_offsets = np.concatenate([[0], estimate_row_sizes(column.values).cumsum()])
            sizes += np.diff(end_offsets[column.offsets.to_numpy()])
        else:
            sizes += column.nbytes // max(len(column), 1)
    return sizes


def estimate_field_name_bytes(data_type: pa.DataType) -> int:
    """Return the bytes that a row of `data_type` gains as `OBJECT_TYPE`, where it has its own field names."""
    return sum(len(name) + 2 for name in data_type.names) if is_dict_type(data_type) else 0


def count_payload_bytes(column: pa.Array) -> int:
    """Return the size of the values in `column`, which does not depend on how they are divided into batches."""
    if column.type in (pa.string(), pa.binary(), OBJECT_TYPE):
        return len(unpack_binary(column)[1])
    if pa.types.is_struct(column.type):
        return sum(map(count_payload_bytes, column.flatten()))
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return count_payload_bytes(column.flatten())
    return 8 * int(len(column) - column.null_count)


def split_by_size(sizes: IntArray, limit_bytes: int) -> list[tuple[int, int]]:
    """Split rows with these `sizes` into (start, stop) ranges. Each exceeds `limit_bytes` by at most one row.

    >>> split_by_size(np.array([4, 4, 4, 30, 4]), 8)
    [(0, 2), (2, 4), (4, 5)]
    """
    end_offsets = sizes.cumsum()
    boundaries = [0]
    while boundaries[-1] < len(end_offsets):
        consumed_bytes = end_offsets[boundaries[-1] - 1] if boundaries[-1] else 0
        boundaries.append(min(int(end_offsets.searchsorted(consumed_bytes + limit_bytes)) + 1, len(end_offsets)))
    return list(pairwise(boundaries))
