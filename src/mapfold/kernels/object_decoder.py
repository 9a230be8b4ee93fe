"""Convert the rows of a column of tags and payloads, as described in `column_builder`, to Python objects."""

from datetime import timedelta

from mapfold.kernels import column_builder as tags
from mapfold.kernels.column_builder import EPOCH_ORDINAL, MAX_DEPTH, extend_word, read_field
from mapfold.kernels.object_api import (
    PyDict_New,
    PyDict_SetItem,
    PyFloat_FromDouble,
    PyFrozenSet_New,
    PyLong_AsLongLong,
    PyLong_FromLongLong,
    PyNumber_Add,
    PyObject_GenericSetAttr,
    PySequence_List,
    PySet_New,
    PyTuple_GetItem,
    PyTuple_New,
    PyTuple_SetItem,
    PyTuple_Size,
    check_status,
    create_bytes,
    create_str,
)
from mapfold.native.intrinsics import bits_to_float, call_object, load_word
from mapfold.native.language import Array, Borrowed, NativeStruct, Object, int64, kernel, uint8


class ObjectDecoder(NativeStruct):
    """A column whose row `i` is `data[offsets[i] : offsets[i + 1]]`, and the Python functions that create objects.

    Attributes:
        load_pickle: `pickle.loads`.
        load_class: A function from the first field of an instance to its class and its attribute names.
        create_instance: `object.__new__`.
        create_named_tuple: `tuple.__new__`.
        create_date: `date.fromordinal`.
        epoch: The datetime at the start of 1970.
    """

    offsets: Array[int64]
    data: Array[uint8]
    load_pickle: Borrowed
    load_class: Borrowed
    create_instance: Borrowed
    create_named_tuple: Borrowed
    create_date: Borrowed
    epoch: Borrowed


@kernel
def _decode_word(decoder: ObjectDecoder, tag: int, word: int) -> Object:
    if tag == tags.INT_TAG:
        return PyLong_FromLongLong(word)
    if tag == tags.FLOAT_TAG:
        return PyFloat_FromDouble(bits_to_float(word))
    if tag == tags.BOOL_TAG:
        return word != 0
    if tag == tags.DATE_TAG:
        return call_object(decoder.create_date, PyLong_FromLongLong(word + EPOCH_ORDINAL))
    zero = PyLong_FromLongLong(0)
    return PyNumber_Add(decoder.epoch, call_object(timedelta, zero, zero, PyLong_FromLongLong(word)))


@kernel
def _decode_fields(decoder: ObjectDecoder, start: int, stop: int, depth: int) -> Object:
    """Return a tuple of the fields in `decoder.data[start:stop]`."""
    field_count = 0
    offset = start
    while offset < stop:
        offset = read_field(decoder.data, offset).stop
        field_count += 1
    # Only a batch that a custom reader or operator has built with the type `OBJECT_TYPE` can fail this.
    assert offset == stop and depth < MAX_DEPTH
    items = PyTuple_New(field_count)
    offset = start
    for index in range(field_count):
        field = read_field(decoder.data, offset)
        PyTuple_SetItem(items, index, _decode_object(decoder, field.tag, field.start, field.stop, depth + 1))
        offset = field.stop
    return items


@kernel
def _create_dict(fields: Borrowed) -> Object:
    entries = PyDict_New()
    for index in range(0, PyTuple_Size(fields), 2):
        check_status(PyDict_SetItem(entries, PyTuple_GetItem(fields, index), PyTuple_GetItem(fields, index + 1)))
    return entries


@kernel
def _decode_instance(decoder: ObjectDecoder, tag: int, start: int, stop: int, depth: int) -> Object:
    header = read_field(decoder.data, start)
    assert header.stop <= stop
    layout = call_object(decoder.load_class, create_bytes(decoder.data[header.start : header.stop]))
    attributes = _decode_fields(decoder, header.stop, stop, depth)
    if tag == tags.NAMED_TUPLE_TAG:
        return call_object(decoder.create_named_tuple, PyTuple_GetItem(layout, 0), attributes)
    instance = call_object(decoder.create_instance, PyTuple_GetItem(layout, 0))
    names = PyTuple_GetItem(layout, 1)
    for index in range(PyTuple_Size(names)):
        name = PyTuple_GetItem(names, index)
        check_status(PyObject_GenericSetAttr(instance, name, PyTuple_GetItem(attributes, index)))
    return instance


@kernel
def _decode_container(decoder: ObjectDecoder, tag: int, start: int, stop: int, depth: int) -> Object:
    if tag in (tags.NAMED_TUPLE_TAG, tags.INSTANCE_TAG):
        return _decode_instance(decoder, tag, start, stop, depth)
    fields = _decode_fields(decoder, start, stop, depth)
    if tag == tags.TUPLE_TAG:
        return fields
    if tag == tags.LIST_TAG:
        return PySequence_List(fields)
    if tag == tags.DICT_TAG:
        return _create_dict(fields)
    return PySet_New(fields) if tag == tags.SET_TAG else PyFrozenSet_New(fields)


@kernel
def _decode_object(decoder: ObjectDecoder, tag: int, start: int, stop: int, depth: int) -> Object:
    """Return the object with `tag` and the payload `decoder.data[start:stop]`, which is inside `depth` containers."""
    if tag == tags.TEXT_TAG:
        return create_str(decoder.data[start:stop])
    if tag >= tags.TUPLE_TAG:
        return _decode_container(decoder, tag, start, stop, depth)
    if tag == tags.NONE_TAG:
        return None
    if tag == tags.BYTES_TAG:
        return create_bytes(decoder.data[start:stop])
    if tag == tags.PICKLE_TAG:
        return call_object(decoder.load_pickle, create_bytes(decoder.data[start:stop]))
    return _decode_word(decoder, tag, extend_word(load_word(decoder.data, start), stop - start))


@kernel
def decode_row_builtin(decoder: ObjectDecoder, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
    """Implement `decode_row(row)`."""
    row = PyLong_AsLongLong(arguments[0])
    start = decoder.offsets[row]
    stop = decoder.offsets[row + 1]
    assert start < stop and decoder.data[start] <= tags.INSTANCE_TAG
    return _decode_object(decoder, decoder.data[start], start + 1, stop, 0)
