"""Evaluate what Python defers until first use, and a pickle cannot: lazy imports, annotations and type aliases."""

import importlib
import sys
import types
from annotationlib import Format, call_evaluate_function, get_annotations
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, TypeAliasType, get_args, get_origin

from mapfold.udf.private_apis import list_pending_lazy_imports
from mapfold.udf.user_modules import get_top_level_package, is_user_module

LAZY_IMPORT = getattr(types, "LazyImportType", None)  # Added in Python 3.15.


def resolve_lazy_imports(user_packages: Collection[str]) -> None:
    """Execute the lazy imports of all user modules, including `user_packages`, so that analysis sees their targets.

    An import that fails stays lazy.
    """
    if LAZY_IMPORT is None:
        return
    visited_names: set[str] = set()
    while True:
        new_names = [name for name in list(sys.modules) if name not in visited_names]
        if not new_names:
            return
        visited_names.update(new_names)
        user_modules = [sys.modules.get(name) for name in new_names if is_user_module(name, user_packages)]
        for module in user_modules:
            _resolve_module_imports(module)


def _resolve_module_imports(module: types.ModuleType | None) -> None:
    for name, value in list(getattr(module, "__dict__", {}).items()):
        with suppress(Exception):
            if type(value) is LAZY_IMPORT:
                value = getattr(module, name)
            if type(value) is types.ModuleType:
                _import_pending_submodules(value.__name__)


def _import_pending_submodules(package: str) -> None:
    """Import the lazy submodules of `package`. `lazy import a.b` binds `a`, and defers `b` until it is accessed."""
    for name in list_pending_lazy_imports():
        if get_top_level_package(name) == package:
            with suppress(Exception):
                importlib.import_module(name)


def resolve_annotations(owner: Callable[..., object]) -> dict[str, Any]:
    """Return the annotations of the function or class `owner`, as strings if they cannot be evaluated.

    That happens when they use a name that is imported only under `TYPE_CHECKING`.
    """
    try:
        return get_annotations(owner)
    except Exception:
        return get_annotations(owner, format=Format.STRING)


def get_alias_value(alias: TypeAliasType) -> Any:
    """Return the value of `alias`, as a string if it cannot be evaluated or is recursive.

    The `TypeAliasType` constructor needs a complete value, so it cannot recreate a recursive alias.
    """
    try:
        _evaluate_nested_aliases(alias)
    except Exception:
        return call_evaluate_function(alias.evaluate_value, Format.STRING)
    return alias.__value__


def _evaluate_nested_aliases(annotation: object) -> None:
    """Evaluate every alias in `annotation`. A recursive one raises `RecursionError`."""
    if isinstance(annotation, TypeAliasType):
        _evaluate_nested_aliases(annotation.__value__)
        return
    arguments = annotation if type(annotation) is list else get_args(annotation)
    if arguments:
        for component in (get_origin(annotation), *arguments):
            _evaluate_nested_aliases(component)
