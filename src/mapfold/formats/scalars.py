"""Convert NumPy and pandas scalars for output, without loss.

NumPy's `item` and `tolist` turn `datetime64[ns]` into an integer. pandas's `Timestamp`, `Timedelta` and `NaT` are
subclasses of `datetime` and `timedelta`, so other libraries drop their nanoseconds and treat `NaT` as a valid time.
"""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.errors import ArgumentTypeError, ValidationError

_SUBMICROSECOND_UNITS = "ns", "ps", "fs", "as"
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


def is_library_type(cls: type) -> bool:
    """Return whether `cls` is a NumPy scalar or array type, or a pandas time or missing value type."""
    if issubclass(cls, np.generic | np.ndarray):
        return True
    pandas = sys.modules.get("pandas")
    return hasattr(pandas, "NA") and issubclass(cls, _get_pandas_types(pandas))


def has_library_values(values: Sequence[Any]) -> bool:
    """Return whether the type of any of `values` satisfies `is_library_type`."""
    return any(map(is_library_type, set(map(type, values))))


def _get_pandas_types(pandas: Any) -> tuple[type, ...]:
    return pandas.Timestamp, pandas.Timedelta, type(pandas.NaT), type(pandas.NA)


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, `NaT` or `pandas.NA`."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    pandas = sys.modules.get("pandas")
    return value is None or value is getattr(pandas, "NaT", None) or value is getattr(pandas, "NA", None)


def to_builtin(value: Any) -> Any:
    """Return the built-in object that equals a NumPy or pandas `value`, and None for a missing value.

    A time that `datetime` or `timedelta` cannot represent is returned unchanged, as is a value of any other type.

    >>> to_builtin(np.array(["2024-01-02", "NaT", "2024-01-02T00:00:00.000000001"], "datetime64[ns]"))
    [datetime.datetime(2024, 1, 2, 0, 0), None, np.datetime64('2024-01-02T00:00:00.000000001')]
    """
    if not is_library_type(type(value)):
        return value
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _convert_numpy_time(value)
    if isinstance(value, datetime | timedelta):
        return _convert_pandas_time(value)
    if value.dtype.kind not in "mM" and not value.dtype.names:
        return value.tolist()
    if isinstance(value, np.void):
        return tuple(to_builtin(value[name]) for name in value.dtype.names or ())
    if value is np.ma.masked or not value.ndim:
        return None if np.ma.is_masked(value) else to_builtin(value[()])
    return [to_builtin(item) for item in value]


def _convert_numpy_time(value: Any) -> Any:
    microsecond_value = value
    if np.datetime_data(value.dtype)[0] in _SUBMICROSECOND_UNITS:
        microsecond_value = value.astype(f"{value.dtype.kind}8[us]")
    converted_value = microsecond_value.item()
    # NumPy returns an integer or None for a year outside 1 to 9999, and for a duration in months or years.
    return (
        value
        if microsecond_value != value or converted_value is None or isinstance(converted_value, int)
        else converted_value
    )


def _convert_pandas_time(value: Any) -> Any:
    if hasattr(value, "to_pytimedelta"):
        return value if value.nanoseconds else value.to_pytimedelta()
    return value if value.nanosecond or not 1 <= value.year <= 9999 else value.to_pydatetime()


def to_exact_builtin(value: Any) -> Any:
    """Return `to_builtin(value)`, or raise `ValueError` for a time that has no built-in equivalent."""
    converted_value = to_builtin(value)
    if _is_library_time(converted_value):
        raise ValidationError(
            f"{value!r} has nanoseconds, or is outside the range of datetime and timedelta. "
            "Round the value to microseconds, or convert the value to text"
        )
    return converted_value


def _is_library_time(value: Any) -> bool:
    return isinstance(value, np.datetime64 | np.timedelta64 | datetime | timedelta) and is_library_type(type(value))


def to_json_value(value: Any) -> Any:
    """Convert a `value` whose type satisfies `is_library_type`, as the `default` function of a JSON encoder."""
    if isinstance(value, np.floating):
        return float(value)
    converted_value = to_builtin(value)
    if not is_library_type(type(converted_value)):
        return converted_value
    if isinstance(converted_value, np.datetime64):
        return str(converted_value)
    if isinstance(converted_value, datetime):
        return converted_value.isoformat()
    raise ArgumentTypeError(f"JSON has no representation for {type(value).__name__}")


def build_nanosecond_array(values: Sequence[Any]) -> pa.Array | None:
    """Return `values` as timestamps or durations in nanoseconds, or None if no value needs that unit.

    `values` are results of `to_builtin`. Raises `ValueError` if they differ in type or do not fit in 64 bits.
    """
    if not any(map(_is_library_time, values)):
        return None
    values_by_type = {_get_nanosecond_type(value): value for value in values if value is not None}
    if len(values_by_type) > 1:
        raise ValidationError(
            f"{' and '.join(map(repr, values_by_type.values()))} differ in type or in having a time zone"
        )
    [data_type] = values_by_type
    return pa.array([None if value is None else _count_nanoseconds(value) for value in values], data_type)


def _get_nanosecond_type(value: Any) -> pa.DataType | None:
    if isinstance(value, np.timedelta64 | timedelta):
        return pa.duration("ns")
    if isinstance(value, np.datetime64 | datetime):
        return pa.timestamp("ns", "UTC" if getattr(value, "tzinfo", None) else None)
    return None


def _count_nanoseconds(value: Any) -> int:
    if _is_library_time(value):
        scalar: Any = value if isinstance(value, np.generic) else value.to_numpy()
        if np.datetime_data(scalar.dtype) == ("ns", 1):
            return int(scalar.astype(np.int64))
    else:
        epoch = _EPOCH.replace(tzinfo=UTC) if getattr(value, "tzinfo", None) else _EPOCH
        duration = value if isinstance(value, timedelta) else value - epoch
        nanosecond_count: int = duration // _MICROSECOND * 1000
        if -(2**63) < nanosecond_count < 2**63:
            return nanosecond_count
    raise ValidationError(f"{value!r} cannot be stored as 64-bit nanoseconds, which cover the years 1678 to 2261")
