"""Convert values to a driver's parameters, and reject those that a column would not store exactly.

Databases round numbers and times on assignment without an error, also when the value arrives as text.
"""

import json
import math
import re
from collections.abc import Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

import numpy as np

from mapfold.errors import ValidationError, truncated_repr
from mapfold.formats.scalars import has_library_values, is_library_type, to_exact_builtin, to_json_value
from mapfold.formats.sql.column_types import ColumnType, TypeFamily
from mapfold.formats.sql.type_mapping import ValueType
from mapfold.formats.sql.urls import MYSQL_BACKENDS

_SQLITE_NUMBER = re.compile(r"\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*", re.ASCII)
_SQLITE_NUMBER_TYPE = re.compile(r"NUM|DEC|BOOL|MONEY", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"(?<![\d:+-])(\d{1,2}):(\d\d)(?::(\d\d)(?:\.(\d+))?)?")
_COMPACT_TIME_OF_DAY = re.compile(r"\d{8}[T ]?(\d\d)(\d\d)(\d\d)(?:\.(\d+))?")
_TIME_ZONE = re.compile(r"\d:\d\d(?:\.\d+)?\s*(?:[AP]M\s*)?(?:[+-]\d|(?![AP]M|BC|AD)[A-Z])", re.IGNORECASE)
_CALENDAR_DATE = re.compile(r"\d+[-/]\d+[-/]\d+")
_SECONDS_FRACTION = re.compile(r":\d\d\.(\d+)|\.(\d+)\s*(?:s|$)", re.IGNORECASE)
_ARRAY_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^{},\s](?:[^{},]*[^{},\s])?)', re.DOTALL)
_COMPOSITE_FIELD = re.compile(r'(?:^|,)(?:"((?:[^"\\]|\\.|"")*)"|([^,]*))', re.DOTALL)
_INTERVAL_UNITS_S = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_INTERVAL_TERM = re.compile(r"([+-]?[\d.]+)\s*(s|min|h|d|w)", re.IGNORECASE)
_INTERVAL_CLOCK = re.compile(r"\d+:(\d+)(?::([\d.]+))?")
# The error that float arithmetic may have accumulated: relative to the value, and in units of a column's last digit.
_FLOAT_RELATIVE_ERROR = 1e-12
_FLOAT_LAST_DIGIT_ERROR = 1e-6
# Values of these types need no check, so the common columns cost nothing per row.
_EXACT_VALUE_TYPES = {
    TypeFamily.INTEGER: {ValueType.INT, ValueType.LONG_INT, ValueType.BOOL},
    TypeFamily.FLOAT64: {ValueType.INT, ValueType.FLOAT},
    TypeFamily.SQLITE_NUMERIC: {ValueType.INT, ValueType.LONG_INT, ValueType.FLOAT, ValueType.BOOL},
}


class _InexactValueError(ValueError):
    """A column cannot store a value exactly. `description` follows "cannot hold", and `hint` is the suggested fix."""

    def __init__(self, description: str, hint: str) -> None:
        super().__init__(description)
        self.hint = hint


class SqlColumnConverter:
    """Converts the values for the column `column_name`, whose types are among `value_types`."""

    def __init__(self, column_name: str, column_type: ColumnType, value_types: Set[ValueType], dialect: str) -> None:
        self._column_name = column_name
        self._column_type = column_type
        self._is_sqlite = dialect == "sqlite"
        self._is_mysql = dialect in MYSQL_BACKENDS
        self._is_postgresql = dialect == "postgresql"
        if column_type == ColumnType(column_type.declaration, TypeFamily.TEXT):
            self._is_exact = value_types <= {ValueType.STR}
        else:
            can_round = column_type.scale is not None and column_type.family is not TypeFamily.INTEGER
            self._is_exact = not can_round and value_types <= _EXACT_VALUE_TYPES.get(column_type.family, set())

    def convert_values(self, values: list[Any]) -> list[Any]:
        """Return `values` as the driver's parameters. Raise `ValueError` for a value that would change."""
        if self._is_exact:
            return values
        parameters = []
        for value in values:
            try:
                parameters.append(self._convert_value(value, self._column_type))
            except _InexactValueError as error:
                raise ValidationError(
                    f"the column {self._column_name!r} ({self._column_type.declaration}) cannot hold {error}: "
                    f"{truncated_repr(value)}. {error.hint}, or change the column's type"
                ) from None
        return parameters

    def _convert_value(self, value: Any, column_type: ColumnType) -> Any:
        if value is None:
            return None
        if column_type.family is TypeFamily.JSON:
            return _encode_json(value)
        if column_type.family is TypeFamily.ARRAY:
            return self._convert_array(value, column_type)
        if isinstance(value, dict | list):
            value = _encode_json(value)
        if self._is_sqlite:
            return _convert_sqlite_number(value, column_type)
        if self._is_mysql and isinstance(value, float | Decimal) and column_type.family is not TypeFamily.TEXT:
            _require_exact(Decimal(value).is_finite(), "NaN or infinity")
        match column_type.family:
            case TypeFamily.INTEGER | TypeFamily.YEAR:
                return self._convert_integer(value, column_type)
            case TypeFamily.DECIMAL | TypeFamily.FLOAT32 | TypeFamily.FLOAT64:
                return self._convert_number(value, column_type)
            case TypeFamily.DATE | TypeFamily.TIMESTAMP | TypeFamily.ZONED_TIMESTAMP:
                _check_datetime(value, column_type)
            case TypeFamily.TIME | TypeFamily.INTERVAL:
                _check_duration(value, column_type)
            case TypeFamily.TEXT | TypeFamily.ENUM | TypeFamily.SET:
                return self._convert_text(value, column_type)
            case TypeFamily.COMPOSITE if isinstance(value, str):
                fields = _COMPOSITE_FIELD.findall(value.strip()[1:-1]) if value != "empty" else []
                for (quoted_text, unquoted_text), field_type in zip(fields, column_type.field_types, strict=False):
                    self._check_literal(quoted_text.replace('""', '"') or unquoted_text, field_type)
            case TypeFamily.BINARY | TypeFamily.OTHER if self._is_mysql:
                return _convert_mysql_binary(value, column_type)
        return value

    def _check_literal(self, text: str, column_type: ColumnType) -> None:
        """Check that `column_type` can store `text`, an element of an array, a composite or a range literal."""
        if text and text.upper() != "NULL":
            self._convert_value(re.sub(r"\\(.)", r"\1", text), column_type)

    def _convert_array(self, value: Any, column_type: ColumnType) -> Any:
        [element_type] = column_type.field_types
        if isinstance(value, str):
            for quoted_text, unquoted_text in _ARRAY_ELEMENT.findall(value[max(value.find("{"), 0) :]):
                self._check_literal(quoted_text or unquoted_text, element_type)
            return value
        if not isinstance(value, list | tuple):
            return value
        if has_library_values(value):
            value = list(map(to_exact_builtin, value))
        is_multidimensional = element_type.family is not TypeFamily.JSON
        return [
            self._convert_value(item, column_type if is_multidimensional and isinstance(item, list) else element_type)
            for item in value
        ]

    def _convert_integer(self, value: Any, column_type: ColumnType) -> Any:
        _require_exact(isinstance(value, int | str), f"a {type(value).__name__}")
        number = _parse_number(value)
        if number is not None:
            _require_exact(_has_scale(number, 0), "a fraction")
            if column_type.family is TypeFamily.YEAR:
                _require_exact(number.is_finite() and number > 99, "a year of fewer than four digits")
        return value

    def _convert_number(self, value: Any, column_type: ColumnType) -> Any:
        _require_exact(isinstance(value, int | float | Decimal | str), f"a {type(value).__name__}")
        if isinstance(value, float) and column_type.scale is not None:
            value = _remove_float_error(value, column_type.scale)
        is_money = isinstance(value, str) and "money" in column_type.declaration
        number = _parse_number(re.sub(r"[^\d.]", "", value) if is_money else value)
        if number is None:  # The server rejects the value.
            return value
        if column_type.scale is not None:
            _require_exact(
                _has_scale(number, column_type.scale),
                f"more than {column_type.scale} decimal places",
                f"Call round(value, {column_type.scale}) in the job",
            )
        if column_type.family is TypeFamily.DECIMAL:
            # PostgreSQL's own cast from a float keeps 15 digits.
            return value if isinstance(value, str | bool) else number
        float_type = np.float32 if column_type.family is TypeFamily.FLOAT32 else np.float64
        stored_value = _convert_float(value, number, float_type)
        return value if isinstance(value, str | bool) else stored_value

    def _convert_text(self, value: Any, column_type: ColumnType) -> Any:
        _require_exact(not isinstance(value, bytes), "bytes")
        if isinstance(value, bool):
            value = str(value).lower() if self._is_postgresql else str(int(value))
        text = str(value)
        if column_type.family is TypeFamily.ENUM:
            _require_exact(text in column_type.members, "a value that is not one of its members")
        elif column_type.family is TypeFamily.SET:
            _require_exact(not text or set(text.split(",")) <= set(column_type.members), "a value that is not a member")
        # Servers truncate trailing spaces without an error.
        if column_type.length is not None:
            _require_exact(len(text) <= column_type.length, "text that is too long")
        if column_type.max_bytes is not None and text.endswith(" " if self._is_mysql else ""):
            _require_exact(len(text.encode()) <= column_type.max_bytes, "text that is too long")
        _require_exact(not (column_type.strips_spaces and text.endswith(" ")), "trailing spaces")
        return text


def _require_exact(condition: object, description: str, hint: str = "Convert the value") -> None:
    """Raise `_InexactValueError` with `description` and `hint` unless `condition` is true."""
    if not condition:
        raise _InexactValueError(description, hint)


def _remove_float_error(value: float, scale: int) -> float:
    """Return `value` rounded to `scale` decimal places if only arithmetic error is lost, as in 0.1 + 0.2."""
    rounded_value = round(value, scale)
    absolute_error = _FLOAT_LAST_DIGIT_ERROR * 10.0 ** -max(scale, 0)
    return (
        rounded_value
        if math.isclose(value, rounded_value, rel_tol=_FLOAT_RELATIVE_ERROR, abs_tol=absolute_error)
        else value
    )


def _parse_number(value: int | float | Decimal | str) -> Decimal | None:
    """Return `value` as a Decimal, a float by its shortest digits. None for text that is not a number."""
    try:
        return Decimal(float.__repr__(value) if isinstance(value, float) else value)
    except InvalidOperation:
        return None


def _has_scale(number: Decimal, scale: int) -> bool:
    """Return whether `number` has only zeros after `scale` decimal places, regardless of the decimal context."""
    _, digits, exponent = number.as_tuple()
    return not isinstance(exponent, int) or exponent >= -scale or not any(digits[exponent + scale :])


def _convert_float(value: Any, number: Decimal, float_type: type[np.floating[Any]]) -> float:
    """Return the `float_type` value nearest to `number`.

    A float `value` is already an approximation, and must only be in range. For any other `value`, the result must
    equal `number` or print as `number`.
    """
    with np.errstate(all="ignore"):
        stored_value = float_type(float(number))
    if number.is_finite() and isinstance(value, float):
        _require_exact(math.isfinite(stored_value) and bool(stored_value) == bool(value), "a number of that magnitude")
    elif number.is_finite():
        is_exact = Decimal(float(stored_value)) == number
        # An integer is read back as a float, which must equal that integer.
        is_exact = is_exact or (not isinstance(value, int) and Decimal(str(stored_value)) == number)
        _require_exact(
            is_exact, "that many significant digits", "Call float(value) in the job to store an approximation"
        )
    return float(stored_value)


def _check_fraction(digits: str, scale: int | None) -> None:
    is_exact = scale is None or not digits[scale:].strip("0")
    _require_exact(is_exact, f"more than {scale} decimal places of a second", "Truncate its microseconds in the job")


def _check_datetime(value: Any, column_type: ColumnType) -> None:
    family = column_type.family
    _require_exact(isinstance(value, date | str), f"a {type(value).__name__}")
    if isinstance(value, datetime):
        _require_exact(family is not TypeFamily.DATE, "a datetime")
        if value.utcoffset() is None:
            _require_exact(family is TypeFamily.TIMESTAMP, "a datetime without a time zone")
        else:
            _require_exact(family is TypeFamily.ZONED_TIMESTAMP, "a datetime with a time zone")
        _check_fraction(f"{value.microsecond:06}", column_type.scale)
    elif isinstance(value, str):
        time_of_day = _TIME_OF_DAY.search(value) or _COMPACT_TIME_OF_DAY.search(value)
        if time_of_day and family is TypeFamily.DATE:
            _require_exact(not "".join(time_of_day.groups("")).strip("0"), "a time of day")
        elif time_of_day:
            _check_fraction(time_of_day[4] or "", column_type.scale)
            _require_exact(family is TypeFamily.ZONED_TIMESTAMP or not _TIME_ZONE.search(value), "a time zone")


def _check_duration(value: Any, column_type: ColumnType) -> None:
    """Check that the time or interval `column_type` can store `value`. MySQL's TIME is an interval."""
    _require_exact(isinstance(value, time | timedelta | str), f"a {type(value).__name__}")
    if isinstance(value, str):
        _require_exact(not _CALENDAR_DATE.search(value), "a date")
        if "with time zone" not in column_type.declaration and not column_type.declaration.startswith("interval"):
            _require_exact(not _TIME_ZONE.search(value), "a time zone")
        for clock_digits, seconds_digits in _SECONDS_FRACTION.findall(value):
            _check_fraction(clock_digits or seconds_digits, column_type.scale)
        if column_type.unit_s:
            _require_exact(
                _parse_interval_seconds(value) % column_type.unit_s == 0, "an interval field that the type omits"
            )
        return
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min
    if column_type.family is TypeFamily.TIME:
        _require_exact(value.days == 0, "a timedelta outside one day")
    _check_fraction(f"{value.microseconds:06}", column_type.scale)
    if column_type.unit_s:
        is_multiple = not value.microseconds and (value.days * 86_400 + value.seconds) % column_type.unit_s == 0
        _require_exact(is_multiple, "an interval field that the type omits")


def _parse_interval_seconds(text: str) -> float:
    """Return the seconds in the fields of `text` below a month."""
    seconds = sum(float(count) * _INTERVAL_UNITS_S[unit.lower()] for count, unit in _INTERVAL_TERM.findall(text))
    clock = _INTERVAL_CLOCK.search(text)
    if clock:
        seconds += 3600 * int(clock[0].partition(":")[0]) + 60 * int(clock[1]) + float(clock[2] or 0)
    return seconds


def _convert_mysql_binary(value: Any, column_type: ColumnType) -> Any:
    if column_type.declaration.startswith("bit"):
        _require_exact(isinstance(value, int | bytes), f"a {type(value).__name__}")
        return value
    if isinstance(value, UUID) and column_type.length == len(value.bytes):
        return value.bytes
    if not isinstance(value, bytes | int):
        value = str(value)
    if column_type.length is not None:  # BINARY(n) pads with zero bytes.
        data = value if isinstance(value, bytes) else str(value).encode()
        _require_exact(len(data) == column_type.length, f"other than {column_type.length} bytes")
    return value


def _convert_sqlite_number(value: Any, column_type: ColumnType) -> Any:
    """Convert the number or numeric text `value` as the affinity of `column_type` would, but exactly."""
    family = column_type.family
    _require_exact(not (isinstance(value, float) and math.isnan(value)), "a NaN")  # SQLite stores NaN as NULL.
    is_integer = isinstance(value, int) and -(2**63) <= value < 2**63
    if family is TypeFamily.INTEGER:
        _require_exact(not isinstance(value, float | Decimal), f"a {type(value).__name__}")
    if isinstance(value, bytes) or (is_integer and family is not TypeFamily.FLOAT64):
        return value
    if isinstance(value, float) and family is not TypeFamily.TEXT:
        return value
    text = str(int(value) if isinstance(value, bool) else value)
    if family in (TypeFamily.TEXT, TypeFamily.OTHER) or not _SQLITE_NUMBER.fullmatch(text):
        return text
    number = Decimal(text.strip())
    stored_value: int | float
    if family is not TypeFamily.FLOAT64 and _has_scale(number, 0) and -(2**63) <= number < 2**63:
        stored_value = int(number)
    else:
        _require_exact(family is not TypeFamily.INTEGER, "a fraction, or an integer past 64 bits")
        stored_value = _convert_float(value, number, np.float64)
    # A type that SQLite does not know, such as STRING or UUID, has numeric affinity: "007" would become 7.
    if family is TypeFamily.SQLITE_NUMERIC and not _SQLITE_NUMBER_TYPE.search(column_type.declaration):
        _require_exact(
            not isinstance(value, str) or str(stored_value) == value, "text that SQLite converts to a number"
        )
    return stored_value


def _encode_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:  # `json` cannot write a Decimal as a number, even with a `default` function.
        if isinstance(value, Decimal):
            return str(value)
        if is_library_type(type(value)):
            return _encode_json(to_json_value(value))
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(_encode_json, value))}]"
        if isinstance(value, dict) and all(isinstance(name, str) for name in value):
            members = (f"{_encode_json(name)}: {_encode_json(item)}" for name, item in value.items())
            return f"{{{', '.join(members)}}}"
        raise
