"""Append containers, dates and instances of plain classes to column builders, in the format of `column_builder`.

The format cannot represent a shared or cyclic reference to a mutable object. For such a value, and for any value that
pickle handles better, the encoder raises `GuardError`, and its caller pickles the entire value.
"""

from datetime import date, datetime
from types import NoneType
from typing import NamedTuple

from mapfold.kernels.column_builder import (
    DATE_TAG,
    DATETIME_TAG,
    DICT_TAG,
    EPOCH_ORDINAL,
    FROZENSET_TAG,
    LIST_TAG,
    MAX_DEPTH,
    MAX_FIELDS,
    NAMED_TUPLE_TAG,
    SET_TAG,
    TUPLE_TAG,
    ColumnBuilder,
    PairBuilder,
    begin_field,
    begin_pair,
    end_field,
    end_pair,
    end_row,
    needs_capacity,
    put_bytes,
    put_int,
    truncate_pairs,
)
from mapfold.kernels.object_api import (
    PyDict_GetItem,
    PyDict_Next,
    PyDict_Size,
    PyList_GetItem,
    PyLong_AsLongLong,
    PyLong_FromLongLong,
    PyObject_GenericGetAttr,
    PyObject_GenericGetDict,
    PyObject_GetIter,
    PyTuple_GetItem,
    PyTuple_Size,
    create_bytes,
    create_pair,
    get_next_item,
    view_bytes,
    view_tuple,
)
from mapfold.kernels.object_writer import APPENDED, BUILDER_FULL, KEY_REJECTED, VALUE_REJECTED, put_scalar
from mapfold.native.intrinsics import call_object, get_null, get_object_id, get_type, stack_array
from mapfold.native.language import (
    Array,
    Borrowed,
    GuardError,
    NativeStruct,
    Object,
    inline_kernel,
    int64,
    kernel,
    linked_kernel,
)

# Beyond this size, a container with many items is pickled, since pickle stores a repeated string only once.
_MAX_CONTAINER_BYTES = 1 << 16
# A value that repeats a string or a tuple of this size is pickled too, unless it could become an Arrow struct.
_MAX_REPEATED_FIELD_BYTES = 1 << 12


class EncodedValue(NamedTuple):
    """A snapshot of an object, which the encoder appends in place of that object."""

    tag: int
    payload: bytes


class ObjectEncoder(NativeStruct):
    """The state of encoding one key or value at a time.

    Attributes:
        pairs: The target of `append_objects_builtin`.
        scratch: The target of `encode_value_builtin`.
        layouts: A dict from the `id` of a class to its `ClassLayout`.
        convert_object: A function that returns a replacement for an unsupported object, or None. If it is null, the
            encoder runs no bytecode, so no other thread can run.
        get_ordinal: `date.toordinal`.
        get_time_fields: A function that returns a datetime's hour, minute, second, microsecond, fold and tzinfo.
        object_ids: The `id` of each of the `object_count` mutable, converted or large objects in the current value.
        can_be_struct: Whether the only containers so far in the current value are tuples, and dicts with str keys.
    """

    pairs: PairBuilder
    scratch: ColumnBuilder
    layouts: Borrowed
    convert_object: Borrowed
    get_ordinal: Borrowed
    get_time_fields: Borrowed
    object_ids: Array[int64]
    object_count: int
    can_be_struct: bool


@kernel
def _add_object_id(encoder: ObjectEncoder, object_id: int) -> None:
    """Record `object_id`. Raise `GuardError` if `object_ids` is full, or if a nonzero id repeats."""
    if encoder.object_count == len(encoder.object_ids):
        raise GuardError
    for previous_id in encoder.object_ids[: encoder.object_count]:
        if previous_id == object_id != 0:
            raise GuardError
    encoder.object_ids[encoder.object_count] = object_id
    encoder.object_count += 1


@inline_kernel
def _get_int_item(items: Borrowed, index: int) -> int:
    return PyLong_AsLongLong(PyTuple_GetItem(items, index))


@kernel
def _put_time(encoder: ObjectEncoder, column: ColumnBuilder, value: Borrowed) -> int:
    """Append a date or a datetime. Raise `GuardError` if it has a time zone or a fold."""
    day_count = PyLong_AsLongLong(call_object(encoder.get_ordinal, value)) - EPOCH_ORDINAL
    if get_type(value) is date:
        put_int(column, day_count)
        return DATE_TAG
    fields = call_object(encoder.get_time_fields, value)
    if _get_int_item(fields, 4) or get_type(PyTuple_GetItem(fields, 5)) is not NoneType:
        raise GuardError
    minute_count = (24 * day_count + _get_int_item(fields, 0)) * 60 + _get_int_item(fields, 1)
    put_int(column, (60 * minute_count + _get_int_item(fields, 2)) * 1_000_000 + _get_int_item(fields, 3))
    return DATETIME_TAG


@kernel
def _put_field(encoder: ObjectEncoder, column: ColumnBuilder, value: Borrowed, depth: int) -> None:
    start = begin_field(column)
    end_field(column, start, _put_object(encoder, column, value, depth + 1))
    is_large = column.size - start > _MAX_REPEATED_FIELD_BYTES
    if is_large and not encoder.can_be_struct and get_type(value) in (str, bytes, tuple):
        _add_object_id(encoder, get_object_id(value))


@inline_kernel
def _check_container_size(column: ColumnBuilder, start: int, item_count: int) -> None:
    if item_count > MAX_FIELDS and column.size - start > _MAX_CONTAINER_BYTES:
        raise GuardError


@kernel
def _put_tuple_items(encoder: ObjectEncoder, column: ColumnBuilder, items: Borrowed, depth: int) -> None:
    start = column.size
    for index, item in enumerate(view_tuple(items)):
        _put_field(encoder, column, item, depth)
        _check_container_size(column, start, index)


@kernel
def _put_items(encoder: ObjectEncoder, column: ColumnBuilder, items: Borrowed, depth: int) -> None:
    start = column.size
    encoder.can_be_struct = False
    iterator = PyObject_GetIter(items)
    item_count = 0
    item = get_next_item(iterator)
    while item is not None:
        _put_field(encoder, column, item, depth)
        item_count += 1
        _check_container_size(column, start, item_count)
        item = get_next_item(iterator)


@kernel
def _put_entries(encoder: ObjectEncoder, column: ColumnBuilder, entries: Borrowed, names: Borrowed, depth: int) -> None:
    """Append the keys and values of the dict `entries`, or only its values if its keys must be the tuple `names`."""
    start = column.size
    position = stack_array(int64, 1)
    position[0] = 0
    entry = stack_array(Borrowed, 2)
    entry_count = 0
    while PyDict_Next(entries, position, entry, entry[1:]):
        key: Object = entry[0]  # While `convert_object` runs, another thread may remove the entry.
        value: Object = entry[1]
        if names is None:
            encoder.can_be_struct &= get_type(key) is str
            _put_field(encoder, column, key, depth)
        elif entry_count == len(view_tuple(names)) or key is not view_tuple(names)[entry_count]:
            raise GuardError
        _put_field(encoder, column, value, depth)
        entry_count += 1
        _check_container_size(column, start, entry_count)


@kernel
def _put_instance(encoder: ObjectEncoder, column: ColumnBuilder, value: Borrowed, layout: Borrowed, depth: int) -> int:
    encoder.can_be_struct = False
    start = begin_field(column)
    end_field(column, start, put_bytes(column, view_bytes(PyTuple_GetItem(layout, 1))))
    tag = _get_int_item(layout, 0)
    names = PyTuple_GetItem(layout, 2)
    if tag == NAMED_TUPLE_TAG:
        _put_tuple_items(encoder, column, value, depth)
    elif PyTuple_GetItem(layout, 3) is True:
        attributes = PyObject_GenericGetDict(value, get_null())
        if PyDict_Size(attributes) != PyTuple_Size(names):
            raise GuardError
        _put_entries(encoder, column, attributes, names, depth)
    else:
        for name in view_tuple(names):
            try:
                _put_field(encoder, column, PyObject_GenericGetAttr(value, name), depth)
            except AttributeError:
                raise GuardError  # noqa: B904
    return tag


@linked_kernel
def _put_compound_object(encoder: ObjectEncoder, column: ColumnBuilder, value: Borrowed, depth: int) -> int:
    """Append `value`, which is not a scalar that `put_scalar` accepts."""
    value_type = get_type(value)
    if depth >= MAX_DEPTH:
        raise GuardError
    if value_type is tuple:
        _put_tuple_items(encoder, column, value, depth)
        return TUPLE_TAG
    if value_type is dict:
        _add_object_id(encoder, get_object_id(value))
        _put_entries(encoder, column, value, get_null(), depth)
        return DICT_TAG
    if value_type in (list, set, frozenset):
        _add_object_id(encoder, get_object_id(value))
        _put_items(encoder, column, value, depth)
        return LIST_TAG if value_type is list else SET_TAG if value_type is set else FROZENSET_TAG
    if value_type is EncodedValue:
        put_bytes(column, view_bytes(PyTuple_GetItem(value, 1)))
        return _get_int_item(value, 0)
    if value_type in (date, datetime):
        try:
            return _put_time(encoder, column, value)
        except GuardError:
            if column.required_bytes:
                raise GuardError  # noqa: B904
    layout = PyDict_GetItem(encoder.layouts, PyLong_FromLongLong(get_object_id(value_type)))
    if layout is not None:
        _add_object_id(encoder, get_object_id(value))
        return _put_instance(encoder, column, value, layout, depth)
    if encoder.convert_object is None:
        raise GuardError
    _add_object_id(encoder, 0)
    replacement = call_object(encoder.convert_object, value)
    if get_type(replacement) is NoneType:
        raise GuardError
    return _put_compound_object(encoder, column, replacement, depth)


@inline_kernel
def _put_object(encoder: ObjectEncoder, column: ColumnBuilder, value: Borrowed, depth: int) -> int:
    """Append the payload of `value`, which is inside `depth` containers, and return its tag."""
    if get_type(value) is not tuple:
        try:
            return put_scalar(column, value)
        except GuardError:
            if column.required_bytes:
                raise GuardError  # noqa: B904
    return _put_compound_object(encoder, column, value, depth)


@linked_kernel
def _put_value(encoder: ObjectEncoder, column: ColumnBuilder, value: Borrowed) -> int:
    """Append the payload of an entire key or value, and return its tag."""
    encoder.object_count = 0
    encoder.can_be_struct = True
    return _put_object(encoder, column, value, 0)


@kernel
def append_object_rows(encoder: ObjectEncoder, column: ColumnBuilder, objects: Borrowed, start: int, stop: int) -> int:
    """Append the items of the list `objects` from `start` up to `stop`, and return the first row that has failed."""
    for row in range(start, stop):
        try:
            end_row(column, row, _put_value(encoder, column, PyList_GetItem(objects, row)))
        except GuardError:
            column.size = column.offsets[row]
            return row
    return stop


@kernel
def append_objects_builtin(encoder: ObjectEncoder, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
    """Implement `PairWriter.append_objects`. Reject a mutable key, which must be normalized first."""
    pairs = encoder.pairs
    status = KEY_REJECTED
    try:
        begin_pair(pairs)
        key_tag = _put_value(encoder, pairs.keys, arguments[0])
        if encoder.object_count:
            raise GuardError
        status = VALUE_REJECTED
        end_pair(pairs, key_tag, _put_value(encoder, pairs.values, arguments[1]))
        status = APPENDED
    except Exception:
        truncate_pairs(pairs, pairs.row_count)
        if needs_capacity(pairs):
            status = BUILDER_FULL
    return PyLong_FromLongLong(status)


@kernel
def encode_value_builtin(encoder: ObjectEncoder, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
    """Implement `encode(value)`, which returns a tag and a payload, or None if `value` is unsupported."""
    column = encoder.scratch
    column.size = 0
    try:
        tag = _put_value(encoder, column, arguments[0])
    except GuardError:
        return None
    return create_pair(PyLong_FromLongLong(tag), create_bytes(column.data[: column.size]))
