"""Create the native readers of Arrow columns, and convert columns to Python objects through them."""

import pickle
import sys
from collections.abc import Callable, Iterator
from datetime import date, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.kernels import column_reader as kinds
from mapfold.kernels.buffers import IntArray
from mapfold.kernels.column_reader import ColumnReader
from mapfold.kernels.object_decoder import ObjectDecoder, decode_row_builtin
from mapfold.kernels.object_reader import RangeReader, iter_rows_builtin, read_rows
from mapfold.native.language import create_builtin
from mapfold.records.arrow_objects import convert_with_arrow
from mapfold.records.class_layouts import load_class_header
from mapfold.records.column_types import OBJECT_TYPE, is_tuple_type

_KINDS_BY_TYPE_ID = {
    data_type.id: kind
    for kind, data_types in {
        kinds.NULL_KIND: [pa.null()],
        kinds.BOOL_KIND: [pa.bool_()],
        kinds.INT_KIND: [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32()],
        kinds.FLOAT_KIND: [pa.float32(), pa.float64()],
        kinds.TEXT_KIND: [pa.string(), pa.large_string()],
        kinds.BYTES_KIND: [pa.binary()],
    }.items()
    for data_type in data_types
}
_BUFFER_TYPES = {kinds.INT_KIND: pa.int64(), kinds.FLOAT_KIND: pa.float64(), kinds.TEXT_KIND: pa.string()}
_EPOCH = datetime(1970, 1, 1)
_MISSING = object()


class _ReadOptions(NamedTuple):
    """How to read a column.

    Attributes:
        is_table_data: Whether types have only Arrow's meaning, so that no column is one of tuples or `OBJECT_TYPE`.
        is_reread: Whether a row can be read twice, and must then be a new object if it is mutable.
        name: The column's name in its table, for error messages.
    """

    is_table_data: bool = False
    is_reread: bool = False
    name: str | None = None


def get_column_kind(data_type: pa.DataType, is_table_data: bool = False) -> int:
    """Return the `kind` of a reader of `data_type`. `is_table_data` is true for the fields of a dict."""
    if pa.types.is_struct(data_type) and 0 < data_type.num_fields == len(set(data_type.names)):
        return kinds.TUPLE_KIND if is_tuple_type(data_type) and not is_table_data else kinds.DICT_KIND
    if data_type == OBJECT_TYPE and not is_table_data:
        return kinds.FUNCTION_KIND
    return _KINDS_BY_TYPE_ID.get(data_type.id, kinds.LIST_KIND)


def create_reader(column: pa.Array) -> ColumnReader:
    """Return a reader for one pass over `column`."""
    return _create_reader(column, _ReadOptions())


def create_list_reader(objects: list[Any]) -> ColumnReader:
    return ColumnReader(kind=kinds.LIST_KIND, source=objects)


def create_range_reader(offsets: IntArray, create_object: Callable[[int, int], Any]) -> ColumnReader:
    """Return a reader whose row `i` is `create_object(offsets[i], offsets[i + 1])`."""
    return ColumnReader(kind=kinds.RANGE_KIND, integers=np.ascontiguousarray(offsets, np.int64), source=create_object)


def create_row_iterator_factory(
    column: pa.Array, iterator_cell: list[Iterator[Any]]
) -> Callable[[int, int], Iterator[Any]]:
    """Return a builtin `iter_rows(start, stop)` for `column`, which also stores each iterator in `iterator_cell`."""
    ranges = RangeReader(
        column=_create_reader(column, _ReadOptions(is_reread=True)),
        iterator_cell=iterator_cell,
        cache_cell=None if _is_mutable_type(column.type) else [None],
        cached_start=-1,
    )
    return create_builtin(iter_rows_builtin, ranges, "iter_rows")


def read_column(column: pa.Array, is_table_data: bool = False) -> list[Any]:
    """Convert `column` to Python objects. With `is_table_data`, types have only Arrow's meaning."""
    reader = _create_reader(column, _ReadOptions(is_table_data))
    objects: list[Any] = reader.source if reader.kind == kinds.LIST_KIND else read_rows(reader, 0, len(column))
    return objects


def _create_reader(column: pa.Array, options: _ReadOptions) -> ColumnReader:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    kind = get_column_kind(column.type, options.is_table_data)
    if kind == kinds.LIST_KIND:
        if options.is_reread and _is_mutable_type(column.type):
            return ColumnReader(kind=kinds.FUNCTION_KIND, source=_create_mutable_row_getter(column, options.name))
        return create_list_reader(convert_with_arrow(column, options.name))
    if kind == kinds.NULL_KIND or not len(column):
        return ColumnReader(kind=kind, validity=bytes(len(column) // 8 + 1))
    if column.type != _BUFFER_TYPES.get(kind, column.type):
        column = column.cast(_BUFFER_TYPES[kind])
    validity = column.buffers()[0] if column.null_count else None
    return ColumnReader(kind=kind, validity=validity, bit_offset=column.offset, **_get_fields(column, kind, options))


def _get_fields(column: pa.Array, kind: int, options: _ReadOptions) -> dict[str, Any]:
    """Return the attributes of the reader of `column` that are specific to its `kind`."""
    match kind:
        case kinds.INT_KIND:
            return {"integers": _view_items(column, np.int64, len(column))}
        case kinds.FLOAT_KIND:
            return {"floats": _view_items(column, np.float64, len(column))}
        case kinds.BOOL_KIND:
            return {"data": column.buffers()[1]}
        case kinds.TEXT_KIND | kinds.BYTES_KIND:
            return {"offsets": _view_items(column, np.int32, len(column) + 1), "data": column.buffers()[2] or b""}
        case kinds.TUPLE_KIND:
            return {"fields": [_create_reader(field, options) for field in column.flatten()]}
        case kinds.DICT_KIND:
            names = list(map(sys.intern, column.type.names))  # A lookup by a literal then compares only pointers.
            fields = [
                _create_reader(field, options._replace(is_table_data=True, name=options.name or name))
                for name, field in zip(names, column.flatten(), strict=True)
            ]
            return {"fields": fields, "names": names, "source": dict.fromkeys(names)}
    offsets = _view_items(column, np.int64, len(column) + 1)
    data = column.buffers()[2] or b""
    return {"integers": offsets, "data": data, "source": _create_row_decoder(offsets, data)}


def _view_items(column: pa.Array, item_type: type[np.number], item_count: int) -> Any:
    """Return `item_count` items of the buffer that has the values or offsets of `column`, from its first row on."""
    return np.frombuffer(column.buffers()[1], item_type, item_count, column.offset * np.dtype(item_type).itemsize)


def _create_row_decoder(offsets: IntArray, data: Any) -> Callable[[int], Any]:
    """Return a function from a row of the `OBJECT_TYPE` column with `offsets` and `data` to its object."""
    decoder = ObjectDecoder(
        offsets=offsets,
        data=data,
        load_pickle=pickle.loads,
        load_class=lru_cache(load_class_header),  # Not global, since each attempt has its own copy of a class.
        create_instance=object.__new__,
        create_named_tuple=tuple.__new__,
        create_date=date.fromordinal,
        epoch=_EPOCH,
    )
    return create_builtin(decode_row_builtin, decoder, "decode_row")


def _create_mutable_row_getter(column: pa.Array, name: str | None) -> Callable[[int], Any]:
    """Return a function from a row of `column` to a new object. The first read of each row shares one conversion."""
    unread_objects = dict(enumerate(convert_with_arrow(column, name)))

    def get_row(row: int) -> Any:
        value = unread_objects.pop(row, _MISSING)
        return convert_with_arrow(column[row : row + 1], name)[0] if value is _MISSING else value

    return get_row


def _is_mutable_type(data_type: pa.DataType) -> bool:
    """Return whether values of `data_type` convert to mutable Python objects."""
    if is_tuple_type(data_type):
        return any(_is_mutable_type(field.type) for field in data_type)
    return bool(data_type == OBJECT_TYPE or pa.types.is_nested(data_type))
