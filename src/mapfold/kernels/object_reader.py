"""Create Python objects from the rows of a `ColumnReader`."""

from mapfold.kernels import column_reader as kinds
from mapfold.kernels.column_reader import ColumnReader, is_null, read_bool, read_bytes, read_float, read_int
from mapfold.kernels.object_api import (
    PyDict_Copy,
    PyDict_SetItem,
    PyFloat_FromDouble,
    PyList_GetItem,
    PyList_New,
    PyList_SetItem,
    PyLong_AsLongLong,
    PyLong_FromLongLong,
    PyObject_GetIter,
    PyTuple_New,
    PyTuple_SetItem,
    check_status,
    create_bytes,
    create_str,
)
from mapfold.native.intrinsics import call_object
from mapfold.native.language import Array, Borrowed, NativeStruct, Object, inline_kernel, kernel, linked_kernel


class RangeReader(NativeStruct):
    """The state of `iter_rows_builtin`.

    Attributes:
        iterator_cell: A list whose only item is replaced by each new iterator, so that its progress can be observed.
        cache_cell: Null if the objects of `column` are mutable. Otherwise a list whose only item is the list of the
            rows from `cached_start` up to `cached_stop`.
    """

    column: ColumnReader
    iterator_cell: Borrowed
    cache_cell: Borrowed
    cached_start: int
    cached_stop: int


@kernel
def _read_tuple(reader: ColumnReader, row: int) -> Object:
    items = PyTuple_New(len(reader.fields))
    for index, field in enumerate(reader.fields):
        PyTuple_SetItem(items, index, _read_any_object(field, row))
    return items


@kernel
def _read_dict(reader: ColumnReader, row: int) -> Object:
    entries = PyDict_Copy(reader.source)  # A copy needs no resizing, and reuses the positions of the keys.
    for index, field in enumerate(reader.fields):
        check_status(PyDict_SetItem(entries, reader.names[index], _read_any_object(field, row)))
    return entries


@linked_kernel
def _read_any_object(reader: ColumnReader, row: int) -> Object:
    kind = reader.kind
    if is_null(reader, row):
        return None
    if kind == kinds.INT_KIND:
        return PyLong_FromLongLong(read_int(reader, row))
    if kind == kinds.TEXT_KIND:
        return create_str(read_bytes(reader, row))
    if kind == kinds.FLOAT_KIND:
        return PyFloat_FromDouble(read_float(reader, row))
    if kind == kinds.BYTES_KIND:
        return create_bytes(read_bytes(reader, row))
    if kind == kinds.BOOL_KIND:
        return read_bool(reader, row)
    if kind == kinds.TUPLE_KIND:
        return _read_tuple(reader, row)
    if kind == kinds.DICT_KIND:
        return _read_dict(reader, row)
    if kind == kinds.LIST_KIND:
        return PyList_GetItem(reader.source, row)
    start = PyLong_FromLongLong(row if kind == kinds.FUNCTION_KIND else read_int(reader, row))
    if kind == kinds.FUNCTION_KIND:
        return call_object(reader.source, start)
    return call_object(reader.source, start, PyLong_FromLongLong(read_int(reader, row + 1)))


@inline_kernel
def read_object(reader: ColumnReader, row: int) -> Object:
    """Return `row` of `reader`, which can be of any kind."""
    if reader.kind == kinds.INT_KIND and not len(reader.validity):
        return PyLong_FromLongLong(read_int(reader, row))
    return _read_any_object(reader, row)


@kernel
def read_rows(reader: ColumnReader, start: int, stop: int) -> Object:
    """Return a list of the rows of `reader` from `start` up to `stop`."""
    objects = PyList_New(stop - start)
    for row in range(start, stop):
        PyList_SetItem(objects, row - start, read_object(reader, row))
    return objects


@kernel
def iter_rows_builtin(ranges: RangeReader, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
    """Implement `iter_rows(start, stop)`, which returns a list iterator."""
    start = PyLong_AsLongLong(arguments[0])
    stop = PyLong_AsLongLong(arguments[1])
    if start == ranges.cached_start and stop == ranges.cached_stop:
        objects: Object = PyList_GetItem(ranges.cache_cell, 0)
    else:
        objects = read_rows(ranges.column, start, stop)
        if ranges.cache_cell is not None:
            ranges.cached_start = start
            ranges.cached_stop = stop
            PyList_SetItem(ranges.cache_cell, 0, objects)
    iterator = PyObject_GetIter(objects)
    PyList_SetItem(ranges.iterator_cell, 0, iterator)
    return iterator
