"""Convert the Arrow types that have no native reader, such as times, decimals and lists, to Python objects."""

import copyreg
from datetime import date, datetime
from functools import lru_cache
from operator import countOf
from typing import Any, cast

import pyarrow as pa

from mapfold.conf.settings.tables import PARQUET_COLUMNS, PARQUET_TIMES_AS_TEXT
from mapfold.errors import NonRetryableError

_TIME_TYPES = pa.date32(), pa.timestamp("s"), pa.timestamp("ms"), pa.timestamp("us")


def _create_interval(*fields: int) -> pa.MonthDayNano:
    return pa.MonthDayNano(fields)


# The class of Arrow's intervals claims to be in `builtins`, so pickle cannot find it.
copyreg.pickle(pa.MonthDayNano, lambda interval: (_create_interval, tuple(interval)))


def convert_with_arrow(column: pa.Array, name: str | None) -> list[Any]:
    """Convert `column`, which has `name` if it is part of a table, to Python objects."""
    try:
        return _to_pylist(column)
    except UnicodeDecodeError:
        raise
    except ValueError, OverflowError:
        label = "a column" if name is None else f"the column {name!r}"
        # Conversion is lazy, so the reader that could add this hint is no longer on the stack.
        raise NonRetryableError(
            f"{label} ({column.type}) has a value that Python cannot represent, such as a time with nanoseconds "
            f"or a year past 9999. For Parquet input, set {PARQUET_TIMES_AS_TEXT.name}=true, or omit the column "
            f"with {PARQUET_COLUMNS.name}. ORC input has the same settings, under mapfold.orc"
        ) from None


def _to_pylist(column: pa.Array) -> list[Any]:
    """Convert `column` to objects. Dates go through NumPy, which is 40 times as fast as Arrow."""
    data_type = _to_microsecond_type(column.type)
    if data_type != column.type:
        column = column.cast(data_type)  # For nanoseconds, Arrow returns pandas types if pandas is imported.
    if data_type in _TIME_TYPES:
        objects: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
        expected_type = date if data_type == pa.date32() else datetime
        # For a year outside the range of `datetime`, NumPy returns an int or None.
        if countOf(map(type, objects), expected_type) == len(column) - column.null_count:
            return objects
    options = {"maps_as_pydicts": "strict"} if _has_map_field(data_type) else {}
    return cast(list[Any], column.to_pylist(**options))


@lru_cache(maxsize=256)
def _to_microsecond_type(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` with microseconds in place of nanoseconds, at any depth."""
    types = pa.types
    if getattr(data_type, "unit", None) == "ns":
        if types.is_timestamp(data_type):
            return pa.timestamp("us", data_type.tz)
        return pa.duration("us") if types.is_duration(data_type) else pa.time64("us")
    fields = [data_type.field(index) for index in range(data_type.num_fields)]
    converted_fields = [field.with_type(_to_microsecond_type(field.type)) for field in fields]
    if converted_fields == fields:
        return data_type
    if types.is_map(data_type):
        return pa.map_(*converted_fields[0].type)
    return pa.struct(converted_fields) if types.is_struct(data_type) else pa.large_list(converted_fields[0])


def _has_map_field(data_type: pa.DataType) -> bool:
    return pa.types.is_map(data_type) or any(
        _has_map_field(data_type.field(index).type) for index in range(data_type.num_fields)
    )
