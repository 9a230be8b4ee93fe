"""Tell a library's own definitions from a user's code, which may have replaced them by monkeypatching."""

import os
import sys
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from mapfold.udf.pickle_reducers import CACHED_FUNCTION

LIBRARY_DIRECTORY = os.path.dirname(os.__file__) + os.sep

_PACKAGES_WITH_RULES = {"mapfold", "mrjob"}
# A `Mock` and a `partial` are instances of the standard library's classes, but call anything.
_ORIGINAL_PACKAGES = (sys.stdlib_module_names - {"unittest", "functools"}) | _PACKAGES_WITH_RULES


def is_standard_library(function: FunctionType) -> bool:
    """Return whether `function` is defined in Python's standard library."""
    file = function.__code__.co_filename
    return file.startswith(("<frozen ", LIBRARY_DIRECTORY)) and "-packages" not in file


def is_original(definition: Any) -> bool:
    """Return whether `definition` belongs to a library that the JIT models. Hashing it then runs no user code."""
    definition_class: Any = type(definition)
    if definition_class is MethodType:
        return is_original(definition.__func__) and is_original(definition.__self__)
    if definition_class is FunctionType:  # `functools.wraps` copies `__module__`, but not the code or the globals.
        package = _get_package(definition.__globals__.get("__name__"))
        return is_standard_library(definition) or package in _PACKAGES_WITH_RULES
    if definition_class is CACHED_FUNCTION:
        return is_original(definition.__wrapped__)
    if definition_class is BuiltinFunctionType and definition.__module__ is None:
        return is_original(definition.__self__)
    has_own_module = definition_class is BuiltinFunctionType or issubclass(definition_class, type)
    owner = definition if has_own_module else definition_class
    is_hashable = definition_class.__hash__ not in (None, tuple.__hash__)
    return is_hashable and _get_package(owner.__module__) in _ORIGINAL_PACKAGES


def _get_package(module_name: object) -> str:
    return str(module_name).partition(".")[0]
