"""The functions of CPython's stable C API that the compiler itself calls."""

from mapfold.native.language import Array, Borrowed, Object, int32, python_function


@python_function
def PyObject_Vectorcall(
    function: Borrowed, arguments: Array[Borrowed], argument_count: int, keyword_names: Borrowed
) -> Object: ...


@python_function
def PyErr_ExceptionMatches(exception_type: Borrowed) -> int32: ...


@python_function
def PyErr_Clear() -> None: ...
