"""Calls of CPython for the rare operands of an operation that is otherwise native, such as non-ASCII text."""

from mapfold.jit.runtime.arena import Arena
from mapfold.jit.runtime.lists import copy_items
from mapfold.jit.runtime.text import Text, create_text
from mapfold.kernels.object_api import (
    PyFloat_AsDouble,
    PyFloat_FromDouble,
    PyLong_AsLongLongAndOverflow,
    PyLong_FromLongLong,
    create_str,
    view_utf8,
)
from mapfold.native.intrinsics import as_array, call_object, stack_array
from mapfold.native.language import (
    Array,
    Borrowed,
    GuardError,
    Object,
    int32,
    kernel,
    python_function,
    uint8,
)


@python_function
def PyObject_GetAttr(receiver: Borrowed, name: Borrowed) -> Object: ...


@kernel
def copy_string(arena: Arena, string: Borrowed) -> Text:
    """Return a copy in `arena` of the str `string`."""
    return create_text(copy_items(arena, view_utf8(string)))


@kernel
def unbox_integer(number: Borrowed) -> int:
    """Return the value of the int `number`, if it fits in 64 bits."""
    overflow = stack_array(int32, 1)
    value = PyLong_AsLongLongAndOverflow(number, overflow)
    if overflow[0] != 0:
        raise GuardError
    return value


@kernel
def get_method(receiver: Borrowed, name: Array[uint8]) -> Object:
    """Return the bound method `name` of `receiver`."""
    return PyObject_GetAttr(receiver, create_str(name))


@kernel
def round_in_interpreter(value: float, digit_count: int) -> float:
    """Return `round(value, digit_count)`."""
    method = get_method(PyFloat_FromDouble(value), as_array(b"__round__"))
    return PyFloat_AsDouble(call_object(method, PyLong_FromLongLong(digit_count)))
