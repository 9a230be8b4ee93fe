"""Properties of code points, from the interpreter's own Unicode database.

The C functions are those that the public macros such as `Py_UNICODE_ISALPHA` expand to.
"""

from mapfold.native.language import int32, kernel, python_function, uint32


@python_function
def _PyUnicode_IsAlpha(code_point: uint32) -> int32: ...


@python_function
def _PyUnicode_IsDecimalDigit(code_point: uint32) -> int32: ...


@python_function
def _PyUnicode_IsNumeric(code_point: uint32) -> int32: ...


@kernel
def is_decimal(code_point: int) -> bool:
    """Return `chr(code_point).isdecimal()`."""
    return _PyUnicode_IsDecimalDigit(code_point) != 0


@kernel
def is_alphanumeric(code_point: int) -> bool:
    """Return `chr(code_point).isalnum()`. Each digit is also numeric."""
    return _PyUnicode_IsAlpha(code_point) != 0 or _PyUnicode_IsNumeric(code_point) != 0
