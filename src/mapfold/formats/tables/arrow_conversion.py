"""Convert values to native Arrow types, and reject the lossy conversions that Arrow would make silently."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain
from types import NoneType
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.conf.settings.tables import TYPE_NAMES
from mapfold.errors import ValidationError, truncated_repr
from mapfold.formats.scalars import build_nanosecond_array, has_library_values, to_builtin
from mapfold.formats.tables.row_mapping import unpack_fields
from mapfold.formats.tables.text_values import compute_infinity_mask, parse_text
from mapfold.formats.tables.type_unification import get_cast_category, is_list_type
from mapfold.records.column_types import OBJECT_TYPE, is_tuple_type
from mapfold.records.columns import to_list

_SCALAR_TYPES = bool, int, float, str, bytes, datetime, date, time, timedelta, Decimal, UUID  # Subclasses come first.


def to_arrow_column(column: pa.Array, data_type: pa.DataType | None) -> pa.Array:
    """Convert a `column` from `batch_to_columns` to a native Arrow array, of `data_type` unless that is None."""
    if column.type == OBJECT_TYPE or is_tuple_type(column.type):
        return build_array(to_list(column), data_type)
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        raise ValidationError("the text contains bytes that are not UTF-8") from None
    if data_type is not None and data_type != column.type and pa.types.is_nested(column.type):
        return build_array(column.to_pylist(maps_as_pydicts="strict"), data_type)
    return _cast_array_exactly(column, data_type)


def build_array(objects: Sequence[Any], data_type: pa.DataType | None, is_json: bool = False) -> pa.Array:
    """Return an array that stores `objects` exactly, of `data_type` unless that is None.

    Tuples become lists, and objects with fields become structs. With `is_json`, a string may be parsed as a time,
    a decimal or a UUID, and 1.0 is accepted as an integer.

    >>> build_array([[1], [2.5]], None)
    Traceback (most recent call last):
    mapfold.errors.ValidationError: 1 and 2.5 differ in type
    """
    if has_library_values(objects):
        objects = list(map(to_builtin, objects))
        nanosecond_array = build_nanosecond_array(objects)
        if nanosecond_array is not None:
            return _cast_array_exactly(nanosecond_array, data_type)
    if is_json and data_type is not None and pa.types.is_decimal(data_type):
        return parse_text(pa.array(map(_format_decimal, objects), pa.string()), data_type)
    representative_objects = dict(zip(map(type, objects), objects, strict=True)).values()
    samples_by_type = {_classify_value(item): item for item in representative_objects}
    if is_json and Decimal in samples_by_type:  # A float in a JSON field that also has decimals.
        return build_array([float(item) if type(item) is Decimal else item for item in objects], data_type, is_json)
    if is_json and float in samples_by_type and data_type is not None and pa.types.is_integer(data_type):
        objects = [int(item) if _is_exact_integer(item) else item for item in objects]  # pandas writes 1.0.
        samples_by_type = {_classify_value(item): item for item in objects}
    has_none = NoneType in samples_by_type
    samples_by_type.pop(NoneType, None)
    if samples_by_type.keys() == {int, float} and data_type is not None and pa.types.is_floating(data_type):
        return _build_float_array(objects, data_type)
    if len(samples_by_type) > 1:
        raise ValidationError(f"{' and '.join(map(truncated_repr, samples_by_type.values()))} differ in type")
    if not samples_by_type:
        return pa.nulls(len(objects), data_type)
    [value_type] = samples_by_type
    if value_type not in (list, dict):
        array = _build_scalar_array(objects, value_type, data_type)
        is_parsed_type = data_type is not None and (pa.types.is_temporal(data_type) or data_type == pa.uuid())
        if is_json and value_type is str and is_parsed_type:
            return parse_text(array, data_type)
        return _cast_array_exactly(array, data_type)
    null_mask = pa.array([item is None for item in objects]) if has_none else None
    build_nested_array = _build_list_array if value_type is list else _build_record_array
    array = build_nested_array(objects, data_type, null_mask, is_json)
    return array if data_type is None else array.cast(data_type)


def _build_float_array(numbers: Sequence[int | float | None], data_type: pa.DataType) -> pa.Array:
    """Return `numbers` as the floating-point `data_type`. Raise if an integer would be rounded."""
    for number in numbers:
        if isinstance(number, int) and float(number) != number:
            raise ValidationError(f"a float cannot represent {truncated_repr(number)} exactly")
    floats = pa.array([None if number is None else float(number) for number in numbers], pa.float64())
    return _cast_array_exactly(floats, data_type)


def _is_exact_integer(value: Any) -> bool:
    return type(value) is float and value.is_integer() and abs(value) < 2**53


def _format_decimal(value: Any) -> str | None:
    if value is not None and type(value) not in (Decimal, int, str):
        raise ValidationError(f"{truncated_repr(value)} is not a decimal number")
    return None if value is None else str(value)


def _classify_value(value: Any) -> type:
    """Return `dict` for a `value` with fields, `list` for a sequence, and otherwise its built-in scalar type."""
    if isinstance(value, Mapping) or isinstance(unpack_fields(value), dict):
        return dict
    if isinstance(value, list | tuple):
        return list
    for value_type in (NoneType, *_SCALAR_TYPES):
        if isinstance(value, value_type):
            return value_type
    raise ValidationError(f"no column type can store a value of type {type(value).__name__}")


def _build_scalar_array(objects: Sequence[Any], value_type: type, data_type: pa.DataType | None) -> pa.Array:
    """Return an array of `objects`, each of which is a `value_type` or None. The caller casts to `data_type`."""
    if value_type is datetime or value_type is time:
        has_zone_flags = {item.tzinfo is not None for item in objects if item is not None}
        if True in has_zone_flags:
            if False in has_zone_flags or value_type is time:
                raise ValidationError("a column can store a time zone only if every value is a datetime with one")
            return pa.array(objects, pa.timestamp("us", "UTC"))
    if value_type is UUID:
        return pa.array([item and item.bytes for item in objects], pa.binary(16)).cast(pa.uuid())
    if (
        value_type is int
        and data_type is not None
        and (pa.types.is_uint64(data_type) or pa.types.is_decimal(data_type))
    ):
        return pa.array(objects, data_type)
    alias = TYPE_NAMES.get(value_type.__name__)
    try:
        array = pa.array(objects, pa.type_for_alias(alias) if alias else None)
    except OverflowError:
        raise ValidationError("an integer needs more than 64 bits") from None
    if value_type is Decimal and data_type is None:  # The column's precision must not depend on one batch's values.
        return array.cast(pa.decimal128(38, array.type.scale))
    return array


def _build_offsets(groups: Sequence[Any]) -> pa.Array:
    return pa.array(accumulate(map(len, groups), initial=0), pa.int32())


def _build_list_array(
    objects: Sequence[Any], data_type: pa.DataType | None, null_mask: pa.Array | None, is_json: bool
) -> pa.Array:
    """Return a list array of `objects`, each of which is a list, a tuple or None."""
    if data_type is not None and not is_list_type(data_type):
        raise ValidationError(f"a list is not a {data_type}")
    lists = [item or () for item in objects]
    item_type = None if data_type is None else data_type.value_type
    items = build_array(list(chain.from_iterable(lists)), item_type, is_json)
    return pa.ListArray.from_arrays(_build_offsets(lists), items, mask=null_mask)


def _build_record_array(
    objects: Sequence[Any], data_type: pa.DataType | None, null_mask: pa.Array | None, is_json: bool
) -> pa.Array:
    """Return a struct array of `objects`, or a map array if `data_type` or a non-string key requires one."""
    records: list[Any] = [item if type(item) is dict else _get_fields(item) for item in objects]
    field_types = dict.fromkeys(chain.from_iterable(records))
    has_string_keys = all(isinstance(name, str) for name in field_types)
    is_map = not has_string_keys if data_type is None else pa.types.is_map(data_type)
    if is_map:
        keys = build_array(list(chain.from_iterable(records)), None if data_type is None else data_type.key_type)
        items = [item for record in records for item in record.values()]
        values = build_array(items, None if data_type is None else data_type.item_type, is_json)
        return pa.MapArray.from_arrays(_build_offsets(records), keys, values, mask=null_mask)
    names = list(field_types)
    if data_type is None:
        field_counts = (len(record) for record, item in zip(records, objects, strict=True) if item is not None)
        if not names or min(field_counts) < len(names):
            raise ValidationError(
                f"a dict is empty or lacks one of the fields {truncated_repr(names)}, so it needs a map type"
            )
    elif not pa.types.is_struct(data_type) or field_types.keys() - data_type.names:
        raise ValidationError(f"a dict with the fields {truncated_repr(names)} is not a {data_type}")
    else:
        field_types = {field.name: field.type for field in data_type}
    fields = [
        build_array([record.get(name) for record in records], field_type, is_json)
        for name, field_type in field_types.items()
    ]
    return pa.StructArray.from_arrays(fields, list(field_types), mask=null_mask)


def _get_fields(record: Any) -> Any:
    """Return the fields of `record`, which is a mapping, a named tuple, a dataclass or None, as a dict."""
    if record is None:
        return {}
    return dict(record) if isinstance(record, Mapping) else unpack_fields(record)


def _cast_array_exactly(array: pa.Array, data_type: pa.DataType | None) -> pa.Array:
    """Cast `array` to `data_type`, unless that is None. Raise if a value would change its meaning or overflow."""
    if data_type is None or array.type == data_type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), data_type)
    source_category = get_cast_category(array.type)
    target_category = get_cast_category(data_type)
    is_numeric_promotion = source_category == "int" and target_category in ("float", "decimal")
    if pa.types.is_nested(data_type) or (source_category != target_category and not is_numeric_promotion):
        first_value = array.drop_null()[0].as_py()
        raise ValidationError(f"{truncated_repr(first_value)} is not of the declared type, {data_type}")
    result = array.cast(data_type)
    if target_category == "float":
        sources_of_infinity = array.filter(compute_infinity_mask(result))
        if len(sources_of_infinity) and not pc.all(compute_infinity_mask(sources_of_infinity)).as_py():
            raise ValidationError(f"a number is out of range for the declared type, {data_type}")
    return result
