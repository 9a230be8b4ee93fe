"""Give the new partitions of a table the columns of the partitions that stay.

DuckDB, Polars and Spark take a table's schema from one file, and fail, or drop or swap columns, if another differs.
"""

from collections.abc import Sequence

import pyarrow as pa

from mapfold.formats.retained_file import RetainedFile
from mapfold.formats.tables.type_unification import get_cast_category, is_list_type, unify_types


def order_columns(names: Sequence[str], table_names: Sequence[str], table_file: RetainedFile) -> list[str]:
    """Return the job's column `names` in the order of `table_names`, those of `table_file`. Raise if they differ."""
    unshared_names = set(names).symmetric_difference(table_names).difference(table_file.partition_columns)
    if unshared_names:
        name = min(unshared_names)
        raise table_file.make_mismatch_error(f"only the {'job' if name in names else 'table'} has the column {name!r}")
    return [name for name in dict.fromkeys([*table_names, *names]) if name in names]


def conform_schema(schema: pa.Schema, table_schema: pa.Schema, table_file: RetainedFile) -> pa.Schema:
    """Return the job's `schema` with the order and types of `table_schema`, that of `table_file`, or raise."""
    target_types = {}
    for name in order_columns(schema.names, table_schema.names, table_file):
        data_type = schema.field(name).type
        table_type = table_schema.field(name).type if name in table_schema.names else data_type
        if not _can_cast(data_type, table_type):
            if _is_untyped(table_type):
                raise table_file.make_untyped_column_error(name, str(data_type))
            reason = f"the column {name!r} is {data_type} in the job and {table_type} in the table"
            raise table_file.make_mismatch_error(reason)
        target_types[name] = table_type
    return pa.schema(target_types)


def _is_untyped(data_type: pa.DataType) -> bool:
    """Return whether `data_type` was inferred from only None and empty lists."""
    return _is_untyped(data_type.value_type) if is_list_type(data_type) else bool(pa.types.is_null(data_type))


def _can_cast(data_type: pa.DataType, table_type: pa.DataType) -> bool:
    """Return whether a cast from `data_type` to `table_type` either preserves each value or fails."""
    if not pa.types.is_nested(data_type) and get_cast_category(data_type) == get_cast_category(table_type):
        is_rounded = pa.types.is_floating(data_type) and data_type.bit_width > table_type.bit_width
        return not is_rounded and not pa.types.is_nested(table_type)
    try:
        return bool(unify_types(table_type, data_type) == table_type)
    except ValueError:
        return False
