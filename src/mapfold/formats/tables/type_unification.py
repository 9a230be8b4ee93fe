"""Find the common Arrow type of two batches of a column."""

import pyarrow as pa

from mapfold.errors import ValidationError


def unify_types(left_type: pa.DataType, right_type: pa.DataType) -> pa.DataType:
    """Return the common type of a column that has type `left_type` in one batch and `right_type` in another.

    The types may differ only in width, and where one of them is null.

    >>> unify_types(pa.list_(pa.null()), pa.list_(pa.int64()))
    ListType(list<item: int64>)
    """
    if left_type == right_type or right_type == pa.null():
        return left_type
    if left_type == pa.null():
        return right_type
    if pa.types.is_floating(left_type) and pa.types.is_floating(right_type):
        return pa.float64()
    if pa.types.is_integer(left_type) and pa.types.is_integer(right_type):
        if pa.uint64() not in (left_type, right_type):
            return pa.int64()
        if pa.types.is_unsigned_integer(left_type) and pa.types.is_unsigned_integer(right_type):
            return pa.uint64()
    if pa.types.is_map(left_type) and pa.types.is_map(right_type):
        return pa.map_(
            unify_types(left_type.key_type, right_type.key_type), unify_types(left_type.item_type, right_type.item_type)
        )
    if is_list_type(left_type) and is_list_type(right_type):
        return pa.list_(unify_types(left_type.value_type, right_type.value_type))
    if (
        pa.types.is_struct(left_type)
        and pa.types.is_struct(right_type)
        and set(left_type.names) == set(right_type.names)
    ):
        return pa.struct({field.name: unify_types(field.type, right_type[field.name].type) for field in left_type})
    if pa.types.is_decimal128(left_type) and pa.types.is_decimal128(right_type):
        return pa.decimal128(38, max(left_type.scale, right_type.scale))
    has_unit = pa.types.is_timestamp(left_type) or pa.types.is_duration(left_type)
    if has_unit and left_type.id == right_type.id and get_cast_category(left_type) == get_cast_category(right_type):
        return max(left_type, right_type, key=lambda data_type: ("s", "ms", "us", "ns").index(data_type.unit))
    raise ValidationError(f"some values are {left_type} and others {right_type}")


def get_cast_category(data_type: pa.DataType) -> str:
    """Return the category of `data_type`. A checked cast within a category preserves each value's meaning."""
    if pa.types.is_dictionary(data_type):
        return get_cast_category(data_type.value_type)
    if pa.types.is_timestamp(data_type):
        return "zoned" if data_type.tz else "naive"
    type_name = str(data_type).replace("double", "float")
    categories = "int", "float", "decimal", "string", "binary", "date", "time", "duration"
    return next((category for category in categories if category in type_name), str(data_type))


def is_list_type(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
    )
