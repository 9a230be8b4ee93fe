"""The functions of CPython's stable C API that kernels use, and conversions between objects and arrays."""

from mapfold.native.intrinsics import (
    WORD_BYTES,
    as_array,
    assume_length,
    raise_pending_error,
    stack_array,
    view_array,
    view_object,
)
from mapfold.native.language import Array, Borrowed, Object, Stolen, inline_kernel, int32, int64, python_function, uint8

# Under this error handler, readers keep invalid UTF-8 unchanged.
_DECODE_ERRORS = as_array(b"surrogateescape\0")
# A tuple's length follows the header of every object, and its items follow its fixed part.
_TUPLE_LENGTH_OFFSET = object.__basicsize__
_TUPLE_ITEMS_OFFSET = tuple.__basicsize__


@python_function
def PyErr_Occurred() -> Borrowed | None: ...


@python_function
def PyThread_get_thread_ident() -> int: ...


@python_function
def PyObject_GetIter(iterable: Borrowed) -> Object: ...


@python_function
def PyIter_Next(iterator: Borrowed) -> Object | None: ...


@python_function
def PyObject_GenericGetDict(instance: Borrowed, context: Borrowed) -> Object: ...


@python_function
def PyObject_GenericGetAttr(instance: Borrowed, name: Borrowed) -> Object: ...


@python_function
def PyObject_GenericSetAttr(instance: Borrowed, name: Borrowed, value: Borrowed) -> int32: ...


@python_function
def PyNumber_Add(left: Borrowed, right: Borrowed) -> Object: ...


@python_function
def PyLong_FromLongLong(value: int) -> Object: ...


@python_function
def PyLong_AsLongLongAndOverflow(number: Borrowed, overflow: Array[int32]) -> int: ...


@python_function
def PyLong_AsLongLong(number: Borrowed) -> int: ...


@python_function
def PyFloat_FromDouble(value: float) -> Object: ...


@python_function
def PyFloat_AsDouble(number: Borrowed) -> float: ...


@python_function
def PyUnicode_DecodeUTF8(data: Array[uint8], size: int, errors: Array[uint8]) -> Object: ...


@python_function
def PyUnicode_AsUTF8AndSize(text: Borrowed, size: Array[int64]) -> Array[uint8]: ...


@python_function
def PyBytes_FromStringAndSize(data: Array[uint8], size: int) -> Object: ...


@python_function
def PyBytes_AsString(data: Borrowed) -> Array[uint8]: ...


@python_function
def PyBytes_Size(data: Borrowed) -> int: ...


@python_function
def PyTuple_New(size: int) -> Object: ...


@python_function
def PyTuple_Size(items: Borrowed) -> int: ...


@python_function
def PyTuple_GetItem(items: Borrowed, index: int) -> Borrowed: ...


@python_function
def PyTuple_SetItem(items: Borrowed, index: int, item: Stolen) -> int32: ...


@python_function
def PyList_New(size: int) -> Object: ...


@python_function
def PyList_GetItem(items: Borrowed, index: int) -> Borrowed: ...


@python_function
def PyList_SetItem(items: Borrowed, index: int, item: Stolen) -> int32: ...


@python_function
def PySequence_List(iterable: Borrowed) -> Object: ...


@python_function
def PySet_New(iterable: Borrowed) -> Object: ...


@python_function
def PyFrozenSet_New(iterable: Borrowed) -> Object: ...


@python_function
def PyDict_New() -> Object: ...


@python_function
def PyDict_Copy(entries: Borrowed) -> Object: ...


@python_function
def PyDict_Size(entries: Borrowed) -> int: ...


@python_function
def PyDict_GetItem(entries: Borrowed, key: Borrowed) -> Borrowed | None: ...


@python_function
def PyDict_SetItem(entries: Borrowed, key: Borrowed, value: Borrowed) -> int32: ...


@python_function
def PyDict_Next(entries: Borrowed, position: Array[int64], key: Array[Borrowed], value: Array[Borrowed]) -> int32: ...


@inline_kernel
def check_status(status: int) -> None:
    """Raise the exception of the C API function that has returned `status`, if that is negative."""
    if status < 0:
        raise_pending_error()


@inline_kernel
def get_next_item(iterator: Borrowed) -> Object:
    """Return the next item of `iterator`, or the null reference at its end."""
    item = PyIter_Next(iterator)
    if item is None and PyErr_Occurred() is not None:
        raise_pending_error()
    return item


@inline_kernel
def view_tuple(items: Borrowed) -> Array[Borrowed]:
    """Return the items of the tuple `items`, as the macro `PyTuple_GET_ITEM` reads them, without a function call."""
    item_count = view_array(view_object(items, _TUPLE_LENGTH_OFFSET, WORD_BYTES), int64)[0]
    return view_array(view_object(items, _TUPLE_ITEMS_OFFSET, item_count * WORD_BYTES), Borrowed)


@inline_kernel
def view_utf8(text: Borrowed) -> Array[uint8]:
    """Return a view of the UTF-8 buffer of the str `text`. Raise `UnicodeEncodeError` for a lone surrogate."""
    size = stack_array(int64, 1)
    utf8 = PyUnicode_AsUTF8AndSize(text, size)
    return assume_length(utf8, size[0])


@inline_kernel
def view_bytes(data: Borrowed) -> Array[uint8]:
    return assume_length(PyBytes_AsString(data), PyBytes_Size(data))


@inline_kernel
def create_str(utf8: Array[uint8]) -> Object:
    return PyUnicode_DecodeUTF8(utf8, len(utf8), _DECODE_ERRORS)


@inline_kernel
def create_bytes(data: Array[uint8]) -> Object:
    return PyBytes_FromStringAndSize(data, len(data))


@inline_kernel
def create_pair(first_item: Borrowed, second_item: Borrowed) -> Object:
    pair = PyTuple_New(2)
    PyTuple_SetItem(pair, 0, first_item)
    PyTuple_SetItem(pair, 1, second_item)
    return pair
