"""Map Python values to the SQL types that store them exactly."""

import math
from collections.abc import Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from mapfold.errors import RowError, ValidationError, truncated_repr
from mapfold.formats.scalars import has_library_values, to_exact_builtin
from mapfold.records.columns import to_list

SqlType = sa.types.TypeEngine[Any]


class ValueType(StrEnum):
    """A category of Python values that the same SQL types can store. Error messages show the member's string."""

    BOOL = "bool"
    INT = "int"
    LONG_INT = "int past 2**53"
    HUGE_INT = "int past 64 bits"
    FLOAT = "float"
    NAN = "NaN"
    STR = "str"
    BYTES = "bytes"
    DECIMAL = "Decimal"
    DATETIME = "datetime"
    ZONED_DATETIME = "datetime with a time zone"
    DATE = "date"
    TIME = "time"
    TIMEDELTA = "timedelta"
    UUID = "UUID"
    DICT = "dict"
    LIST = "list"
    UNSUPPORTED = "unsupported"


# Subclasses precede their base classes.
_VALUE_TYPES_BY_CLASS = {
    cls: ValueType(cls.__name__)
    for cls in (bool, int, float, str, bytes, Decimal, datetime, date, time, timedelta, UUID, dict, list)
}
_SORTABLE_TYPES = {type(None), bool, int, float, str, bytes, datetime, date}
# A new column has the first SQL type that stores all of its value types exactly.
_SQL_TYPES: list[tuple[SqlType, set[ValueType]]] = [
    (sa.Text(), {ValueType.STR}),
    (sa.Boolean(), {ValueType.BOOL}),
    (sa.BigInteger(), {ValueType.INT, ValueType.LONG_INT}),
    (sa.Double(), {ValueType.INT, ValueType.FLOAT, ValueType.NAN}),
    (
        sa.Numeric().with_variant(sa.Text(), "sqlite"),
        {ValueType.INT, ValueType.LONG_INT, ValueType.HUGE_INT, ValueType.DECIMAL},
    ),
    (sa.LargeBinary(), {ValueType.BYTES}),
    (sa.Date(), {ValueType.DATE}),
    (sa.DateTime(), {ValueType.DATETIME}),
    (sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite"), {ValueType.ZONED_DATETIME}),
    (sa.Time(), {ValueType.TIME}),
    (sa.Interval().with_variant(sa.Text(), "sqlite"), {ValueType.TIMEDELTA}),
    (sa.Uuid().with_variant(sa.Text(), "sqlite"), {ValueType.UUID}),
    (sa.JSON(), {ValueType.DICT, ValueType.LIST}),
]


def find_value_types(name: str, column: pa.Array) -> set[ValueType]:
    """Return the types of the non-null values in `column`. Raise `RowError`, with `name`, for an unsupported value."""
    if pa.types.is_integer(column.type):
        column = pa.array(pc.min_max(column).as_py().values(), column.type)
    elif pa.types.is_floating(column.type):
        nan_flags = pc.is_nan(column.drop_null()).unique().to_pylist()
        return {ValueType.NAN if is_nan else ValueType.FLOAT for is_nan in nan_flags}
    elif column.type in (pa.string(), pa.binary(), pa.bool_(), pa.date32(), pa.timestamp("us")):
        column = column.drop_null()[:1]
    values = to_python_values(column)
    value_types = list(map(_classify_value, values))
    if ValueType.UNSUPPORTED in value_types:
        row_index = value_types.index(ValueType.UNSUPPORTED)
        value = values[row_index]
        raise RowError(
            f"no SQL type can store {truncated_repr(value)} ({type(value).__name__}), in the column {name!r}", row_index
        )
    return {value_type for value_type in value_types if value_type is not None}


def to_python_values(column: pa.Array) -> list[Any]:
    """Return the values of `column` as built-in objects. Raises `RowError` for a time that has no such form."""
    values = to_list(column)
    if not has_library_values(values):
        return values
    builtin_values: list[Any] = []
    for value in values:
        try:
            builtin_values.append(to_exact_builtin(value))
        except ValueError as error:
            raise RowError(str(error), len(builtin_values)) from None
    return builtin_values


def _classify_value(value: Any) -> ValueType | None:
    match value:
        case None:
            return None
        case int() if abs(value) > 2**53:
            return ValueType.LONG_INT if -(2**63) <= value < 2**63 else ValueType.HUGE_INT
        case float() if math.isnan(value):
            return ValueType.NAN
        case datetime() if value.utcoffset() is not None:
            return ValueType.ZONED_DATETIME
        case time() if value.utcoffset() is not None:
            return ValueType.UNSUPPORTED
    for cls, value_type in _VALUE_TYPES_BY_CLASS.items():
        if isinstance(value, cls):
            return value_type
    return ValueType.UNSUPPORTED


def infer_sql_type(name: str, value_types: Set[ValueType]) -> SqlType:
    """Return the first SQL type that stores all `value_types` of the new column `name`."""
    for sql_type, supported_types in _SQL_TYPES:
        if value_types <= supported_types:
            return sql_type
    type_names = " and ".join(sorted(value_types))
    raise ValidationError(f"no single SQL type can store {type_names}, in the column {name!r}. Convert the values")


def shorten_float32_fields(row: Sequence[Any], indices: Sequence[int]) -> list[Any]:
    """Return `row` with the shortest digits that identify each 32-bit float at `indices`, as PostgreSQL sends them."""
    fields = list(row)
    for index in indices:
        if fields[index] is not None:
            fields[index] = float(str(np.float32(fields[index])))
    return fields


def to_sortable_keys(values: list[Any], has_fractions: bool) -> list[Any]:
    """Return a key column's `values` in types that the shuffle can sort. With `has_fractions`, none becomes an int."""
    return (
        values
        if set(map(type, values)) <= _SORTABLE_TYPES
        else [_to_sortable_key(value, has_fractions) for value in values]
    )


def _to_sortable_key(value: Any, has_fractions: bool = False) -> Any:
    match value:
        case Decimal() if not has_fractions and value.same_quantum(1):
            return int(value)
        case Decimal():  # Rounding could make two distinct keys equal.
            return float(value) if Decimal(repr(float(value))) == value else value
        case timedelta():
            return value.total_seconds()
        case list():
            return tuple(map(_to_sortable_key, value))
    return value if type(value) in _SORTABLE_TYPES else str(value)
