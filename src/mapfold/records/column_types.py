"""The Arrow types that represent tuples, dicts and arbitrary Python objects."""

from collections.abc import Sequence

import pyarrow as pa

# The type of a column whose objects have no common Arrow type. Each row is a tag and a payload, as described in
# `kernels.column_builder`. `normalize_column` converts users' arrays of this type to `binary`, so it is unambiguous.
OBJECT_TYPE = pa.large_binary()


def make_tuple_column(fields: Sequence[pa.Array]) -> pa.StructArray:
    """Return a column of tuples: a struct whose `fields` are named "0", "1" and so on."""
    return pa.StructArray.from_arrays(fields, [str(index) for index in range(len(fields))])


def is_tuple_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_struct(data_type)) and all(
        field.name == str(index) for index, field in enumerate(data_type)
    )


def is_dict_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_struct(data_type)) and not is_tuple_type(data_type)


def has_object_field(data_type: pa.DataType) -> bool:
    return data_type == OBJECT_TYPE or (
        is_tuple_type(data_type) and any(has_object_field(field.type) for field in data_type)
    )
