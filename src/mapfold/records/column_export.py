"""Select the Arrow type of the rows in a column builder, and copy them to an array of that type.

Arrow coerces silently (1 beside 1.5 becomes 1.0), so a column has a native type only if all its rows have one tag or
are None. Tuples of one length become a struct of such columns. Everything else is an `OBJECT_TYPE` column.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels import column_builder as tags
from mapfold.kernels.builder_export import (
    are_rows_equal,
    copy_next_fields,
    copy_tagged_rows,
    copy_words,
    find_tag_mask,
)
from mapfold.kernels.column_builder import MAX_FIELDS, ColumnBuilder, create_column_builder
from mapfold.records.column_types import OBJECT_TYPE, is_tuple_type, make_tuple_column

_SCALAR_TYPES_BY_MASK = {
    1 << tags.BOOL_TAG: pa.bool_(),
    1 << tags.INT_TAG: pa.int64(),
    1 << tags.FLOAT_TAG: pa.float64(),
    1 << tags.TEXT_TAG: pa.string(),
    1 << tags.BYTES_TAG: pa.binary(),
    1 << tags.DATE_TAG: pa.date32(),
    1 << tags.DATETIME_TAG: pa.timestamp("us"),
}
_NONE_MASK = 1 << tags.NONE_TAG


def export_column(column: ColumnBuilder, row_count: int) -> pa.Array:
    """Return a copy of the first `row_count` rows of `column`."""
    tag_mask = find_tag_mask(column.tags[:row_count])
    if not tag_mask & ~_NONE_MASK:
        return pa.nulls(row_count)
    scalar_type = _SCALAR_TYPES_BY_MASK.get(tag_mask & ~_NONE_MASK)
    if scalar_type is not None:
        validity = _pack_bits(np.asarray(column.tags[:row_count]) != tags.NONE_TAG) if tag_mask & _NONE_MASK else None
        return pa.Array.from_buffers(scalar_type, row_count, [validity, *_copy_buffers(column, row_count, scalar_type)])
    if tag_mask == 1 << tags.TUPLE_TAG:
        fields = _export_fields(column, row_count, [export_column])
        if fields:
            return make_tuple_column(fields)
    return export_object_column(column, row_count)


def export_value_column(column: ColumnBuilder, row_count: int) -> pa.Array:
    """Export as `export_column` does, except that dicts of scalars with the same keys in order become a struct.

    Output formats convert such a struct to their columns without Python objects.
    """
    if row_count and column.tags[0] == tags.DICT_TAG and find_tag_mask(column.tags[:row_count]) == 1 << tags.DICT_TAG:
        fields = _export_fields(column, row_count, [_export_field_name, _export_scalars])
        if fields:
            rows = pa.StructArray.from_arrays(fields[1::2], [names[0].as_py() for names in fields[::2]])
            if not is_tuple_type(rows.type):
                return rows
    return export_column(column, row_count)


def export_object_column(column: ColumnBuilder, row_count: int) -> pa.Array:
    """Return the first `row_count` rows of `column` as an `OBJECT_TYPE` column, regardless of their tags."""
    offsets = np.empty(row_count + 1, np.int64)
    data = np.empty(int(column.offsets[row_count]) + row_count, np.uint8)
    copy_tagged_rows(column, offsets, data)
    return pa.Array.from_buffers(OBJECT_TYPE, row_count, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _copy_buffers(column: ColumnBuilder, row_count: int, data_type: pa.DataType) -> list[pa.Buffer]:
    """Return the buffers, other than the validity bitmap, of an array of the scalar `data_type`."""
    if data_type in (pa.string(), pa.binary()):
        offsets = np.array(column.offsets[: row_count + 1])
        return [pa.py_buffer(offsets), pa.py_buffer(np.array(column.data[: offsets[-1]]))]
    words = np.empty(row_count, np.int64)
    copy_words(column, words)
    if data_type == pa.bool_():
        return [_pack_bits(words != 0)]
    return [pa.py_buffer(words.astype(np.int32) if data_type == pa.date32() else words)]


def _pack_bits(flags: npt.NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _export_fields(
    containers: ColumnBuilder, row_count: int, exporters: list[Callable[[ColumnBuilder, int], pa.Array | None]]
) -> list[pa.Array] | None:
    """Return a column for each field of `containers`, by applying `exporters` to the fields in rotation.

    Return None if the containers differ in length or exceed `MAX_FIELDS` items, or if an exporter returns None.
    """
    stops = np.asarray(containers.offsets[1 : row_count + 1])
    cursors = np.array(containers.offsets[:row_count])
    field_builder = create_column_builder(row_count, int(stops[-1]))
    fields: list[pa.Array] = []
    while cursors[0] < stops[0] and len(fields) < MAX_FIELDS * len(exporters):
        if not copy_next_fields(containers, cursors, field_builder):
            return None
        field = exporters[len(fields) % len(exporters)](field_builder, row_count)
        if field is None:
            return None
        fields.append(field)
    return fields if np.array_equal(cursors, stops) else None


def _export_field_name(column: ColumnBuilder, row_count: int) -> pa.Array | None:
    """Return an array of one row if all rows of `column` are the same printable text, or else None."""
    if column.tags[0] != tags.TEXT_TAG or not are_rows_equal(column, row_count):
        return None
    names = export_column(column, 1)
    return names if names[0].as_py().isprintable() else None


def _export_scalars(column: ColumnBuilder, row_count: int) -> pa.Array | None:
    """Return the rows of `column` if they have a scalar Arrow type, or else None."""
    scalars = export_column(column, row_count)
    return None if scalars.type == OBJECT_TYPE or pa.types.is_struct(scalars.type) else scalars
