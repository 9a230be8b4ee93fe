"""The decorators and types with which kernels are written. docs/internals/kernels.md describes the language.

>>> import numpy as np
>>> @kernel
... def compute_total(numbers: Array[int32]) -> int:
...     total = 0
...     for number in numbers:
...         total += number
...     return total
>>> compute_total(np.array([1, 2], np.int32))
3
"""

import hashlib
import linecache
from collections.abc import Callable, Mapping
from typing import Any, cast

from mapfold.native.declarations import ForeignFunction, Linkage
from mapfold.native.entry_points import CallableKernel, create_builtin
from mapfold.native.errors import GuardError, KernelCompileError, KernelError
from mapfold.native.fingerprint import GENERATED_FILE_PREFIX
from mapfold.native.marshalling import NativeStruct
from mapfold.native.types import (
    Array,
    Borrowed,
    Object,
    Stolen,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

__all__ = [
    "Array",
    "Borrowed",
    "GuardError",
    "KernelCompileError",
    "KernelError",
    "NativeStruct",
    "Object",
    "Stolen",
    "c_function",
    "compile_source",
    "create_builtin",
    "float64",
    "inline_kernel",
    "int8",
    "int16",
    "int32",
    "int64",
    "kernel",
    "linked_kernel",
    "python_function",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call from Python, and as a part of each kernel that calls it."""
    return cast(F, CallableKernel(function, Linkage.INTERNAL))


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as `kernel` does, and inline it regardless of its size."""
    return cast(F, CallableKernel(function, Linkage.INLINE))


def linked_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` once for all of its callers, which then compile faster but cannot inline it."""
    return cast(F, CallableKernel(function, Linkage.EXTERNAL))


def c_function[F: Callable[..., Any]](function: F) -> F:
    """Declare the C function with the name and signature of `function`. An `Array` is passed as its pointer."""
    return cast(F, ForeignFunction(function, is_python_api=False))


def python_function[F: Callable[..., Any]](function: F) -> F:
    """Declare a function of CPython's C API, as `c_function` does.

    A null result raises the pending exception, unless the result's annotation includes None. An `Array` result has the
    length 0, until `assume_length` sets it.
    """
    return cast(F, ForeignFunction(function, is_python_api=True))


def compile_source(source: str, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Execute generated `source`, which defines kernels, in a copy of `namespace`, and return that copy."""
    file_name = f"{GENERATED_FILE_PREFIX}{hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[file_name] = len(source), None, source.splitlines(keepends=True), file_name
    module_globals = {"__name__": "generated_kernels", **namespace}
    exec(compile(source, file_name, "exec"), module_globals)
    return module_globals
