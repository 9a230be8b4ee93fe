"""The kernels that create, call and inspect Python objects.

Generated code holds only borrowed references. An `ObjectPool` owns each new object until the record ends.
"""

import numpy as np

from mapfold.jit.runtime.text import Text
from mapfold.kernels.object_api import (
    PyFloat_AsDouble,
    PyFloat_FromDouble,
    PyList_GetItem,
    PyList_New,
    PyLong_AsLongLongAndOverflow,
    PyLong_FromLongLong,
    PyTuple_New,
    PyTuple_SetItem,
    check_status,
    create_bytes,
    create_str,
    get_next_item,
    view_bytes,
    view_tuple,
    view_utf8,
)
from mapfold.native.intrinsics import (
    borrow,
    get_null,
    get_type,
    stack_array,
    view_array,
)
from mapfold.native.language import (
    Array,
    Borrowed,
    GuardError,
    NativeStruct,
    Object,
    int32,
    kernel,
    linked_kernel,
    python_function,
    uint8,
)
from mapfold.native.python_api import PyObject_Vectorcall

_REFERENCE_BYTES = 8
_MIN_OBJECT_BYTES = 64
_NATIVE_BYTE_ORDER = -1


class ObjectPool(NativeStruct):
    """The objects that the current record has created.

    Attributes:
        slots: The storage of `object_count` references.
        used_bytes: The estimated size of the objects. The interpreter would have freed most, so this is bounded.
    """

    slots: Array[uint8]
    object_count: int
    used_bytes: int
    limit_bytes: int


def create_object_pool(limit_bytes: int) -> ObjectPool:
    """Return an empty pool for objects of about `limit_bytes` in total."""
    slot_count = limit_bytes // _MIN_OBJECT_BYTES + 1
    return ObjectPool(slots=np.empty(slot_count * _REFERENCE_BYTES, np.uint8), limit_bytes=limit_bytes)


@python_function
def Py_IncRef(value: Borrowed) -> None: ...


@python_function
def Py_DecRef(value: Borrowed) -> None: ...


@python_function
def Py_REFCNT(value: Borrowed) -> int: ...


@python_function
def PyObject_Size(value: Borrowed) -> int: ...


@python_function
def PyObject_VectorcallMethod(
    name: Borrowed, arguments: Array[Borrowed], argument_count: int, keyword_names: Borrowed
) -> Object: ...


@python_function
def PyLong_AsNativeBytes(value: Borrowed, buffer: Borrowed, size: int, flags: int32) -> int: ...


@python_function
def PyList_Append(items: Borrowed, item: Borrowed) -> int32: ...


@kernel
def _estimate_content_bytes(value: Borrowed) -> int:
    value_type = get_type(value)
    if value_type is str or value_type is bytes:
        return PyObject_Size(value)
    if value_type is list or value_type is tuple or value_type is set or value_type is dict:
        return _REFERENCE_BYTES * PyObject_Size(value)
    return PyLong_AsNativeBytes(value, get_null(), 0, _NATIVE_BYTE_ORDER) if value_type is int else 0


@linked_kernel
def keep_object(pool: ObjectPool, value: Borrowed) -> Borrowed:
    """Keep `value` alive until `release_objects`, and return it."""
    pool.used_bytes += _MIN_OBJECT_BYTES
    if Py_REFCNT(value) == 1:
        pool.used_bytes += _estimate_content_bytes(value)
    if pool.used_bytes > pool.limit_bytes:
        raise GuardError
    Py_IncRef(value)
    view_array(pool.slots, Borrowed)[pool.object_count] = value
    pool.object_count += 1
    return value


@linked_kernel
def release_objects(pool: ObjectPool) -> None:
    """Release every object of `pool`."""
    for value in view_array(pool.slots, Borrowed)[: pool.object_count]:
        Py_DecRef(value)
    pool.object_count = 0
    pool.used_bytes = 0


@linked_kernel
def call_function(
    pool: ObjectPool, function: Borrowed, arguments: Array[Borrowed], keyword_names: Borrowed
) -> Borrowed:
    """Call `function`. The last of `arguments` are the values of the tuple `keyword_names`."""
    keyword_count = PyObject_Size(keyword_names)
    names = keyword_names if keyword_count else get_null()
    return keep_object(pool, PyObject_Vectorcall(function, arguments, len(arguments) - keyword_count, names))


@linked_kernel
def call_method(pool: ObjectPool, name: Borrowed, arguments: Array[Borrowed], keyword_names: Borrowed) -> Borrowed:
    """Call the method `name` of the first of `arguments`, as `call_function` does."""
    keyword_count = PyObject_Size(keyword_names)
    names = keyword_names if keyword_count else get_null()
    return keep_object(pool, PyObject_VectorcallMethod(name, arguments, len(arguments) - keyword_count, names))


@linked_kernel
def read_next_item(pool: ObjectPool, iterator: Borrowed) -> Borrowed:
    """Return the next item of `iterator`, or null at its end."""
    item = get_next_item(iterator)
    if item is None:
        return get_null()
    return keep_object(pool, item)


@kernel
def is_same_object(left: Borrowed, right: Borrowed) -> bool:
    return left is right


@kernel
def has_class(value: Borrowed, value_class: Borrowed) -> bool:
    """Return whether the class of `value` is exactly `value_class`."""
    return get_type(value) is value_class


@kernel
def box_bool(value: bool) -> Borrowed:
    return borrow(True) if value else borrow(False)


@linked_kernel
def box_int(pool: ObjectPool, value: int) -> Borrowed:
    return keep_object(pool, PyLong_FromLongLong(value))


@linked_kernel
def box_float(pool: ObjectPool, value: float) -> Borrowed:
    """Return `value` as an object. Containers compare a NaN by identity, which a native float has lost."""
    if value != value:
        raise GuardError
    return keep_object(pool, PyFloat_FromDouble(value))


@linked_kernel
def box_text(pool: ObjectPool, text: Text) -> Borrowed:
    return keep_object(pool, create_str(text.data))


@linked_kernel
def box_bytes(pool: ObjectPool, data: Array[uint8]) -> Borrowed:
    return keep_object(pool, create_bytes(data))


@linked_kernel
def box_tuple(pool: ObjectPool, items: Array[Borrowed]) -> Borrowed:
    result = PyTuple_New(len(items))
    for index, item in enumerate(items):
        PyTuple_SetItem(result, index, item)
    return keep_object(pool, result)


@linked_kernel
def create_object_list(pool: ObjectPool) -> Borrowed:
    return keep_object(pool, PyList_New(0))


@linked_kernel
def append_object(items: Borrowed, item: Borrowed) -> None:
    check_status(PyList_Append(items, item))


@kernel
def unbox_bool(value: Borrowed) -> bool:
    if get_type(value) is not bool:
        raise GuardError
    return value is borrow(True)


@linked_kernel
def unbox_int(value: Borrowed) -> int:
    if get_type(value) is not int:
        raise GuardError
    overflow = stack_array(int32, 1)
    result = PyLong_AsLongLongAndOverflow(value, overflow)
    if overflow[0]:
        raise GuardError
    return result


@linked_kernel
def unbox_float(value: Borrowed) -> float:
    if get_type(value) is not float:
        raise GuardError
    return PyFloat_AsDouble(value)


@linked_kernel
def unbox_text(value: Borrowed) -> Text:
    """Return a view of the UTF-8 that `value` caches. A lone surrogate raises."""
    if get_type(value) is not str:
        raise GuardError
    data = view_utf8(value)
    return Text(data, len(data) == PyObject_Size(value))


@linked_kernel
def unbox_bytes(value: Borrowed) -> Array[uint8]:
    if get_type(value) is not bytes:
        raise GuardError
    return view_bytes(value)


@linked_kernel
def get_list_item(pool: ObjectPool, items: Borrowed, index: int) -> Borrowed:
    """Return `items[index]` of a list."""
    return keep_object(pool, PyList_GetItem(items, index if index >= 0 else index + PyObject_Size(items)))


@kernel
def get_tuple_item(items: Borrowed, index: int, length: int) -> Borrowed:
    """Return `items[index]`, under a guard that `items` is a tuple of `length` items."""
    if get_type(items) is not tuple or len(view_tuple(items)) != length:
        raise GuardError
    return view_tuple(items)[index]
