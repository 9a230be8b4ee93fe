"""Append Python objects to column builders: the fast path of `context.write` and of a function's results.

This module handles scalars, and calls `kernels.object_encoder` only through a builtin. A job whose keys and values are
scalars therefore never compiles the encoder.
"""

from types import GeneratorType, NoneType

from mapfold.kernels.column_builder import (
    NONE_TAG,
    ColumnBuilder,
    PairBuilder,
    begin_pair,
    end_pair,
    end_row,
    put_bool,
    put_bytes,
    put_float,
    put_int,
    put_text,
    truncate_pairs,
)
from mapfold.kernels.object_api import (
    PyFloat_AsDouble,
    PyList_GetItem,
    PyLong_AsLongLong,
    PyLong_AsLongLongAndOverflow,
    PyObject_GetIter,
    PyThread_get_thread_ident,
    get_next_item,
    view_bytes,
    view_tuple,
    view_utf8,
)
from mapfold.native.intrinsics import call_object, get_type, stack_array
from mapfold.native.language import (
    Array,
    Borrowed,
    GuardError,
    NativeStruct,
    Object,
    inline_kernel,
    int32,
    kernel,
    linked_kernel,
)
from mapfold.native.python_api import PyObject_Vectorcall

NO_THREAD = 0

# The results of `PairWriter.append_objects`.
APPENDED = 0
KEY_REJECTED = 1
VALUE_REJECTED = 2
BUILDER_FULL = 3


class PairWriter(NativeStruct):
    """A builder of `pairs`, and the Python functions that handle what the fast path does not.

    Attributes:
        thread_id: The only thread that may take the fast path, or `NO_THREAD`.
        append_objects: Null, or a builtin `(key, value)` that tries to append a pair of any types.
        encode_key: A function that replaces a key which `append_objects` has rejected with one that it accepts.
        encode_value: The same for a value.
        write_generic: A function `(key, value)` that writes a pair which the fast path has not appended.
        bind_arguments: A function that returns its arguments `key` and `value` as a tuple.
        validate_pair: A function that converts its argument to an exact tuple of two items, or raises.
        validate_pairs: A function that returns its argument if that can be an iterable of pairs, or raises.
    """

    pairs: PairBuilder
    thread_id: int
    append_objects: Borrowed
    encode_key: Borrowed
    encode_value: Borrowed
    write_generic: Borrowed
    bind_arguments: Borrowed
    validate_pair: Borrowed
    validate_pairs: Borrowed


@linked_kernel
def _put_other_scalar(column: ColumnBuilder, value: Borrowed) -> int:
    value_type = get_type(value)
    if value_type is NoneType:
        return NONE_TAG
    if value_type is float:
        return put_float(column, PyFloat_AsDouble(value))
    if value_type is bool:
        return put_bool(column, value is True)
    if value_type is bytes:
        return put_bytes(column, view_bytes(value))
    raise GuardError


@inline_kernel
def put_scalar(column: ColumnBuilder, value: Borrowed) -> int:
    """Append the payload of `value`, and return its tag.

    Raise `GuardError` unless `value` is None, a bool, a float, bytes, a 64-bit int or a str without lone surrogates.
    """
    if get_type(value) is str:
        try:
            return put_text(column, view_utf8(value))
        except UnicodeEncodeError:
            raise GuardError  # noqa: B904
    if get_type(value) is int:
        overflow = stack_array(int32, 1)
        number = PyLong_AsLongLongAndOverflow(value, overflow)
        if overflow[0]:
            raise GuardError
        return put_int(column, number)
    return _put_other_scalar(column, value)


@kernel
def append_scalar_rows(column: ColumnBuilder, objects: Borrowed, start_row: int, stop_row: int) -> int:
    """Append the list `objects` from `start_row` on, and return the first row that `put_scalar` has not appended."""
    for row in range(start_row, stop_row):
        try:
            end_row(column, row, put_scalar(column, PyList_GetItem(objects, row)))
        except GuardError:
            return row
    return stop_row


@inline_kernel
def _try_append_scalars(pairs: PairBuilder, key: Borrowed, value: Borrowed) -> bool:
    try:
        begin_pair(pairs)
        end_pair(pairs, put_scalar(pairs.keys, key), put_scalar(pairs.values, value))
    except Exception:
        truncate_pairs(pairs, pairs.row_count)
        return False
    return True


@linked_kernel
def _write_objects(writer: PairWriter, thread_id: int, key: Borrowed, value: Borrowed) -> None:
    """Write a pair that `_write_pair` has not appended as two scalars."""
    status = BUILDER_FULL
    if thread_id == writer.thread_id and writer.append_objects is not None:
        status = PyLong_AsLongLong(call_object(writer.append_objects, key, value))
    # The encoding functions run bytecode, during which another thread may disable the fast path.
    if status == KEY_REJECTED:
        _write_objects(writer, thread_id, call_object(writer.encode_key, key), value)
    elif status == VALUE_REJECTED:
        _write_objects(writer, thread_id, key, call_object(writer.encode_value, value))
    elif status != APPENDED:
        call_object(writer.write_generic, key, value)


@kernel
def _write_pair(writer: PairWriter, thread_id: int, key: Borrowed, value: Borrowed) -> None:
    """Write `key` and `value` from the calling thread, which is `thread_id`."""
    expects_scalars = thread_id == writer.thread_id and writer.append_objects is None
    if not (expects_scalars and _try_append_scalars(writer.pairs, key, value)):
        _write_objects(writer, thread_id, key, value)


@linked_kernel
def write_result(writer: PairWriter, result: Borrowed) -> None:
    """Write the `result` of a record function: an iterable of pairs, or None."""
    if get_type(result) is NoneType:
        return
    if get_type(result) in (GeneratorType, list):
        iterator = PyObject_GetIter(result)
    else:
        iterator = PyObject_GetIter(call_object(writer.validate_pairs, result))
    thread_id = PyThread_get_thread_ident()
    while True:
        pair = get_next_item(iterator)
        if pair is None:
            return
        if get_type(pair) is not tuple or len(view_tuple(pair)) != 2:
            pair = call_object(writer.validate_pair, pair)
        _write_pair(writer, thread_id, view_tuple(pair)[0], view_tuple(pair)[1])


@kernel
def write_pair_builtin(writer: PairWriter, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
    """Implement `write(key, value)`."""
    if keyword_names is None and len(arguments) == 2:
        _write_pair(writer, PyThread_get_thread_ident(), arguments[0], arguments[1])
        return None
    positional_count = len(arguments) - (0 if keyword_names is None else len(view_tuple(keyword_names)))
    pair = PyObject_Vectorcall(writer.bind_arguments, arguments, positional_count, keyword_names)
    _write_objects(writer, PyThread_get_thread_ident(), view_tuple(pair)[0], view_tuple(pair)[1])
    return None


@kernel
def write_result_builtin(writer: PairWriter, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
    """Implement `write_result(result)`."""
    write_result(writer, arguments[0])
    return None
