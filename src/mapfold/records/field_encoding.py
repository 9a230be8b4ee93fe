"""Encode key fields one at a time, in the format that `key_encoding` describes.

This serves the types that Arrow cannot represent, and tuples too few to amortize an Arrow call for each position.
"""

import math
import struct
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from mapfold.errors import RowError, truncated_repr
from mapfold.records.key_types import KeyTypes
from mapfold.records.keys import Descending, to_base_key

END, NONE, BELOW_INT64, VALUE_TAG, ABOVE_INT64 = (bytes([tag]) for tag in range(5))
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SIGN_BIT = 2**63
INVERTED_BYTES = bytes(reversed(range(256)))
_NEGATIVE_INFINITY, _NEGATIVE, _ZERO, _POSITIVE, _POSITIVE_INFINITY, _NAN = (
    VALUE_TAG + bytes([tag]) for tag in range(6)
)


def encode_field(key: Any, position: str, row: int, types: KeyTypes) -> bytes:
    """Encode `key`, and record its type at `position` in `types`. An error refers to `row`."""
    if key is None:
        return NONE
    key_type = type(key)
    if key_type is tuple:
        types.record_type(position, "tuple", lambda: key, row)
        fields = [encode_field(field, f"{position}[{index}]", row, types) for index, field in enumerate(key)]
        return VALUE_TAG + b"".join(fields) + END
    if key_type is Descending:
        types.record_type(position, "Descending", lambda: key, row)
        return VALUE_TAG + encode_field(key.key, f"{position}.key", row, types).translate(INVERTED_BYTES)
    encode_scalar = _SCALAR_ENCODERS.get(key_type)
    try:
        converted_key = to_base_key(key) if encode_scalar is None else encode_scalar(key)
    except RowError as error:
        raise RowError(f"{position}: {error}", row) from None
    if encode_scalar is None:
        return encode_field(converted_key, position, row, types)
    type_name = get_datetime_name(key.utcoffset() is None) if key_type is datetime else key_type.__name__
    types.record_type(position, type_name, lambda: key, row)
    return bytes(converted_key)


def get_datetime_name(is_naive: bool) -> str:
    """Return the type name of a datetime key. Naive and aware datetimes are distinct key types."""
    return "datetime" if is_naive else "datetime with a time zone"


def encode_utf8(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise RowError(f"{truncated_repr(text)} has a lone surrogate, which UTF-8 cannot encode") from None


def _encode_bytes(data: bytes) -> bytes:
    return VALUE_TAG + data.replace(b"\1", b"\1\2").replace(b"\0", b"\1\1") + END


def _encode_integer(number: int) -> bytes:
    if -_SIGN_BIT <= number < _SIGN_BIT:
        return VALUE_TAG + (number + _SIGN_BIT).to_bytes(8)
    byte_count = (abs(number).bit_length() + 7) // 8
    digits = byte_count.to_bytes(4) + abs(number).to_bytes(byte_count)
    return ABOVE_INT64 + digits if number > 0 else BELOW_INT64 + digits.translate(INVERTED_BYTES)


def _encode_float(number: float) -> bytes:
    bits = int.from_bytes(struct.pack(">d", math.nan if math.isnan(number) else number), signed=True)
    return _encode_integer(bits ^ (_SIGN_BIT - 1) if bits < 0 else bits)


def _encode_datetime(value: datetime) -> bytes:
    epoch = _EPOCH if value.utcoffset() is None else _UTC_EPOCH
    return _encode_integer((value - epoch) // _MICROSECOND)


def _encode_decimal(number: Decimal) -> bytes:
    """Encode the numeric value, so that 1.0 and 1.00 are one key. No operation here depends on the decimal context."""
    if number.is_snan():
        raise RowError("a signaling NaN cannot be a key. Use Decimal('NaN') or None")
    if number.is_nan():
        return _NAN
    if number.is_infinite():
        return _NEGATIVE_INFINITY if number.is_signed() else _POSITIVE_INFINITY
    if number.is_zero():
        return _ZERO
    digits = bytes(digit + 1 for digit in number.as_tuple().digits).rstrip(b"\1")
    magnitude = (number.adjusted() + _SIGN_BIT).to_bytes(8) + digits + END
    return _NEGATIVE + magnitude.translate(INVERTED_BYTES) if number.is_signed() else _POSITIVE + magnitude


_SCALAR_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    str: lambda text: _encode_bytes(encode_utf8(text)),
    bytes: _encode_bytes,
    int: _encode_integer,
    bool: _encode_integer,
    float: _encode_float,
    date: lambda day: _encode_integer(day.toordinal() - _EPOCH.toordinal()),
    datetime: _encode_datetime,
    Decimal: _encode_decimal,
    UUID: lambda uuid: VALUE_TAG + uuid.bytes,
}
