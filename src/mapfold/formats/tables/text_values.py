"""Parse text as a declared type, in the forms that databases and data frame libraries export."""

import re
from contextlib import suppress
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.errors import ValidationError, truncated_repr
from mapfold.kernels.buffers import unpack_binary

COMMON_NULL_VALUES = frozenset(
    [r"\N", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "nil", "NaN", "nan", "NaT", "-", "?", "."]
)
# Represents `Decimal` with no declared scale. No Arrow type keeps each value's own scale, so the column stays text
# until its rows become Python objects.
UNSCALED_DECIMAL = pa.decimal256(76, 38)

_DECIMAL_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?$"
_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def parse_text(text: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Return the strings in `text` as `data_type`. Raise ValueError for one that the type cannot store exactly.

    >>> parse_text(pa.array(["1.0", "+2", "1e+05", None]), pa.int64()).to_pylist()
    [1, 2, 100000, None]
    """
    if pa.types.is_integer(data_type):
        return _parse_integers(text, data_type)
    if pa.types.is_floating(data_type):
        return _parse_floats(text, data_type)
    if pa.types.is_decimal(data_type):
        return _parse_decimals(text, data_type)
    if data_type == pa.uuid():
        values = [None if value is None else _parse_uuid(value) for value in text.to_pylist()]
        return pa.array(values, pa.binary(16)).cast(data_type)
    with suppress(pa.ArrowInvalid):
        return text.cast(data_type)
    if pa.types.is_boolean(data_type):
        text = pc.replace_substring_regex(text, r"(?i)^(t|y|yes)$", "true")
        text = pc.replace_substring_regex(text, r"(?i)^(f|n|no)$", "false")
    elif pa.types.is_date(data_type):
        text = pc.replace_substring_regex(text, r"[T ]00:00(:00(\.0+)?)?$", "")
    elif pa.types.is_timestamp(data_type):
        text = _normalize_timestamps(text, _FRACTION_DIGITS[data_type.unit])
    try:
        return text.cast(data_type)
    except pa.ArrowInvalid as error:
        if not pa.types.is_temporal(data_type) or "zone offset" in str(error):
            raise
        raise ValidationError(
            f"{error}. Expected ISO 8601, as in 2024-01-31. "
            "For another format, declare str and parse the text in the mapper"
        ) from None


def _parse_integers(text: pa.Array, data_type: pa.DataType) -> pa.Array:
    data = unpack_binary(text)[1].tobytes()
    if b"x" in data or b"X" in data:  # Arrow would read hexadecimal, and wrap on overflow.
        raise ValidationError(f"{truncated_repr(text[0].as_py())} is not a decimal integer")
    with suppress(pa.ArrowInvalid):
        return text.cast(data_type)
    ambiguous_text = _find_match(text, r"^[-+]?[1-9]\d{0,2}\.000$")
    if ambiguous_text:
        raise ValidationError(f"{ambiguous_text!r} is ambiguous: the point may separate decimals or thousands")
    text = pc.replace_substring_regex(text, r"^(?:\+|(-))?(\d+)(?:\.0*)?$", r"\1\2")
    if b"e" in data or b"E" in data:
        text = pa.array([value and _expand_exponent(value) for value in text.to_pylist()], pa.string())
    return text.cast(data_type)


def _expand_exponent(text: str) -> str:
    """Return `text` in digits if it is an integer such as R's `1e+05`, and otherwise unchanged."""
    if re.fullmatch(r"[-+]?[0-9](\.[0-9]+)?[eE]\+?[0-9]{1,2}", text):
        numerator, denominator = Decimal(text).as_integer_ratio()
        if denominator == 1:
            return str(numerator)
    return text


def _parse_floats(text: pa.Array, data_type: pa.DataType) -> pa.Array:
    numbers = text.cast(data_type)
    is_infinite = compute_infinity_mask(numbers)
    if pc.any(is_infinite).as_py():
        for number in pc.unique(text.filter(is_infinite)).to_pylist():
            if "inf" not in number.lower():
                raise ValidationError(f"{truncated_repr(number)} is out of range for {data_type}")
    return numbers


def _parse_decimals(text: pa.Array, data_type: pa.DataType) -> pa.Array:
    invalid_texts = text.filter(pc.invert(pc.match_substring_regex(text, _DECIMAL_PATTERN)))
    if len(invalid_texts):
        raise ValidationError(f"{truncated_repr(invalid_texts[0].as_py())} is not a decimal number")
    if data_type == UNSCALED_DECIMAL:
        return text
    try:
        # Arrow's cast from text wraps around when the digits overflow the type's width.
        return pa.array([value and Decimal(value) for value in text.to_pylist()], data_type)
    except pa.ArrowInvalid:
        raise ValidationError(
            f"{truncated_repr(text[0].as_py())} does not fit the declared type, {data_type}"
        ) from None


def _parse_uuid(text: str) -> bytes:
    try:
        return UUID(text).bytes
    except ValueError:
        raise ValidationError(f"{truncated_repr(text)} is not a UUID") from None


def _normalize_timestamps(text: pa.Array, fraction_digit_count: int) -> pa.Array:
    """Drop the zeros past `fraction_digit_count`, and convert the time zone to Arrow's syntax."""
    invalid_timestamp = _find_match(text, rf":\d\d\.\d{{{fraction_digit_count}}}0*[1-9]")
    if invalid_timestamp:
        raise ValidationError(
            f"{truncated_repr(invalid_timestamp)} has more than {fraction_digit_count} significant digits "
            "in its fractional seconds. To preserve those digits, declare the column as str"
        )
    fraction_pattern = rf"(\.\d{{{fraction_digit_count}}})0+" if fraction_digit_count else r"()\.0+"
    text = pc.replace_substring_regex(text, rf"(:\d\d){fraction_pattern}", r"\1\2")
    text = pc.replace_substring_regex(text, r" ?UTC$", "Z")
    return pc.replace_substring_regex(text, r" ([-+]\d\d:?\d\d)$", r"\1")


def _find_match(text: pa.Array, pattern: str) -> str | None:
    matches = text.filter(pc.match_substring_regex(text, pattern))
    return matches[0].as_py() if len(matches) else None


def compute_infinity_mask(numbers: pa.Array) -> pa.Array:
    """Return a boolean array that is true where `numbers` is positive or negative infinity."""
    return pc.is_inf(numbers.cast(pa.float64(), safe=False))
