"""The supported key types."""

from collections.abc import Callable
from datetime import MAXYEAR, MINYEAR, date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from mapfold.errors import RowError, truncated_repr
from mapfold.records.columns import FIXED_TYPES, SIZED_TYPES

# The key types that a column stores as encoded objects.
OBJECT_KEY_TYPES: frozenset[type] = frozenset([Decimal, UUID])


class Descending:
    """A wrapper that reverses the sort order of a key, or of one field of a key.

    Use it in a job's `sort_key`, as in `sort_key=lambda key: (key[0], Descending(key[1]))`.

    Args:
        key: The key or field to sort in descending order.

    >>> sorted([1, 3, 2], key=Descending)
    [3, 2, 1]
    """

    __slots__ = ("key",)

    def __init__(self, key: Any) -> None:
        self.key = key

    def __repr__(self) -> str:
        return f"Descending({self.key!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Descending) and bool(self.key == other.key)

    def __lt__(self, other: Descending) -> bool:
        return bool(other.key < self.key)

    def __hash__(self) -> int:
        return hash(self.key)


def unwrap_descending(key: Any) -> Any:
    """Return `key` without its `Descending` wrappers, at any depth."""
    if type(key) is tuple:
        return tuple(map(unwrap_descending, key))
    return unwrap_descending(key.key) if type(key) is Descending else key


def _to_base_datetime(value: datetime) -> datetime | None:
    if value != value:  # pandas.NaT
        return None
    if getattr(value, "nanosecond", 0):  # pandas.Timestamp
        raise make_precision_error(value)
    if not MINYEAR <= value.year <= MAXYEAR:
        raise _make_year_error(value)
    return datetime.combine(value.date(), value.timetz())


def _convert_numpy_datetime(value: np.datetime64) -> Any:
    if np.isnat(value):
        return None
    if np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        microseconds = value.astype("datetime64[us]")
        if microseconds != value:
            raise make_precision_error(value)
        return microseconds.item()
    if type(value.item()) is int:
        raise _make_year_error(value)
    return value.item()


def _make_year_error(value: object) -> RowError:
    return RowError(
        f"{truncated_repr(value)} cannot be a key: its year is not between {MINYEAR} and {MAXYEAR}. Use an int"
    )


def make_precision_error(value: object) -> RowError:
    """Return the error for a datetime key, `value`, that has sub-microsecond precision."""
    return RowError(f"{truncated_repr(value)} cannot be a key: datetimes are compared to the microsecond. Use an int")


_TO_BASE_TYPE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    bytes: lambda data: bytes(memoryview(data)),
    int: int.__int__,
    float: float.__float__,
    tuple: tuple,
    datetime: _to_base_datetime,
    date: lambda day: date.fromordinal(day.toordinal()),
    Decimal: Decimal,
    UUID: lambda uuid: UUID(int=uuid.int),
    np.bool_: bool,
    np.integer: int,
    np.floating: float,
    np.datetime64: _convert_numpy_datetime,
}


def to_base_key(key: Any) -> Any:
    """Convert a NumPy scalar, enum member, named tuple or other subclass instance `key` to its built-in base type."""
    if type(key) in FIXED_TYPES or type(key) in SIZED_TYPES or type(key) in OBJECT_KEY_TYPES:
        return key
    for base, convert_key in _TO_BASE_TYPE.items():
        if isinstance(key, base) and not isinstance(key, np.timedelta64):
            return convert_key(key)
    raise RowError(
        f"{truncated_repr(key)} ({type(key).__name__}) cannot be sorted. "
        "Use str, bytes, int, float, bool, None, a date, a datetime, a Decimal, a UUID or a tuple of these"
    )


def normalize_key(key: Any) -> Any:
    """Return `key` as a reducer receives it: NumPy scalars become built-in values, and other subclasses are kept."""
    base = to_base_key(key)
    if type(base) is tuple:
        fields = tuple(map(normalize_key, base))
        return fields if type(key) is tuple else key
    return base if base is None or isinstance(key, np.generic) else key
