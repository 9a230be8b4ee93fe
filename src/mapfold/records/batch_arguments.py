"""Convert columns to the arrays that batch functions receive, which never contain encoded objects."""

from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

import pyarrow as pa

from mapfold.errors import NonRetryableError, truncated_repr
from mapfold.records.column_types import OBJECT_TYPE, has_object_field, is_tuple_type, make_tuple_column
from mapfold.records.columns import make_value_column, to_list

_DECIMAL_TYPES = {38: pa.decimal128, 76: pa.decimal256}  # By maximum precision.


def to_batch_argument(column: pa.Array) -> pa.Array:
    """Return `column` in Arrow's own types, or raise `NonRetryableError` if that would change a value."""
    if not has_object_field(column.type):
        return column
    if is_tuple_type(column.type):
        return make_tuple_column(list(map(to_batch_argument, column.flatten())))
    objects = to_list(column)
    value_types = set(map(type, objects)) - {NoneType}
    if value_types == {UUID}:
        return pa.array(objects, pa.uuid())
    if value_types == {Decimal}:
        return _convert_decimals(objects)
    converted_column = make_value_column(objects)
    if converted_column.type == OBJECT_TYPE:
        raise make_conversion_error(objects)
    return to_batch_argument(converted_column)


def make_conversion_error(objects: list[Any]) -> NonRetryableError:
    """Return the error for `objects`, which no Arrow type represents exactly."""
    return NonRetryableError(
        f"batch code cannot be given {truncated_repr(objects[:10])}: Arrow would change them. "
        "A batch function takes columns of one type: "
        "str, bytes, 64-bit int, float, bool, date, datetime without a zone, UUID, finite Decimal with one number of "
        "decimal places, or tuples of these. Declare a decimal column of CSV or JSON Lines with its scale, as in "
        "decimal(12,2)"
    )


def _convert_decimals(numbers: list[Decimal | None]) -> pa.Array:
    """Return `numbers` as an Arrow decimal array. They must be finite and have the same scale."""
    non_null_numbers = [number for number in numbers if number is not None]
    exponent, *other_exponents = {number.as_tuple().exponent for number in non_null_numbers}
    if isinstance(exponent, int) and exponent <= 0 and not other_exponents:
        precision = max(0, *(number.adjusted() + 1 for number in non_null_numbers)) - exponent
        for max_precision, create_type in _DECIMAL_TYPES.items():
            if precision <= max_precision:
                return pa.array(numbers, create_type(max_precision, -exponent))
    raise make_conversion_error(numbers)
