"""Determine the packages that define a job."""

from collections.abc import Iterable
from functools import partial

from mapfold.udf.lazy_imports import resolve_lazy_imports
from mapfold.udf.user_modules import get_top_level_package


def get_user_packages(callables: Iterable[object]) -> frozenset[str]:
    """Return the top-level packages that define `callables`. They count as user code even if they are installed.

    Every analysis of user code starts with this call, so it also resolves that code's lazy imports.
    """
    functions = (function.func if isinstance(function, partial) else function for function in callables)
    module_names = (getattr(function, "__module__", None) for function in functions)
    user_packages = frozenset(get_top_level_package(name) for name in module_names if name)
    resolve_lazy_imports(user_packages)
    return user_packages
