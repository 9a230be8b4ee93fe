"""Traverse the objects that a callable references, transitively: its closure, its defaults and the globals it names.

The traversal follows user code and stops at libraries. It determines whether a reducer can keep state between keys, and
which module variables must be sent to a worker.
"""

import logging
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from functools import partial
from numbers import Number
from operator import attrgetter, itemgetter, methodcaller
from pathlib import PurePath
from struct import Struct
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GenericAlias,
    MethodType,
    MethodWrapperType,
    ModuleType,
    NoneType,
    UnionType,
)
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.udf.bytecode import (
    DYNAMIC_ACCESS_BUILTINS,
    BytecodeAnalysis,
    GlobalStore,
    ModuleImport,
    VariableLoad,
    VariableScope,
)
from mapfold.udf.hidden_state import find_hidden_state
from mapfold.udf.loaders import Loader
from mapfold.udf.pickle_reducers import CACHED_FUNCTION, CUSTOM_REDUCERS, ITERATOR_REDUCERS
from mapfold.udf.private_apis import is_frozen_dataclass
from mapfold.udf.user_modules import is_user_module

_IMMUTABLE_TYPES = (
    *(str, bytes, Number, NoneType, range, slice, date, time, timedelta, tzinfo, Enum, PurePath, re.Pattern, Struct),
    *(itemgetter, attrgetter, methodcaller, GenericAlias, UnionType, logging.Logger),
    *(np.generic, np.dtype, np.ufunc, pa.DataType, pa.Schema),
)
_NATIVE_MEMBER_TYPE_SUFFIXES = ("_descriptor", "_tuplegetter", "cython_function_or_method")
_MAX_CONTAINER_SIZE = 50


class Reference(NamedTuple):
    """An edge of the reference graph.

    Attributes:
        name: The variable's name, or a description of the location, for messages.
        value: The referenced object.
        owner: The module or class that has the variable, if any.
        is_mutable: Whether the reference can keep state.
        assigned_name: The variable or attribute that the code assigns, if any.
    """

    name: str
    value: Any
    owner: ModuleType | type | None = None
    is_mutable: bool = False
    assigned_name: str | None = None


def iter_references(
    root: object, name: str, user_packages: Collection[str], skips_loaders: bool = False
) -> Iterator[Reference]:
    """Yield `root`, under `name`, and every reference that is reachable from it through user code.

    With `skips_loaders`, omit `per_worker` functions, whose code does not run for each key.
    """
    visited_objects: dict[int, object] = {}  # Retaining the objects prevents the reuse of their ids.
    pending_references = [Reference(name, root)]
    while pending_references:
        reference = pending_references.pop()
        if reference.is_mutable:
            yield reference
            continue
        if skips_loaders and type(reference.value) is Loader:
            continue
        children = _find_children_if_immutable(reference.name, reference.value, user_packages)
        yield reference._replace(is_mutable=children is None)
        if id(reference.value) not in visited_objects:
            visited_objects[id(reference.value)] = reference.value
            if children is None:
                children = _iter_instance_references(reference.name, reference.value, user_packages)
            pending_references += children


def get_closure_variables(function: FunctionType) -> dict[str, Any]:
    """Return the free variables of `function` by name. An unassigned variable has the value None."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: _get_cell_contents(cell) for name, cell in cells}


def _get_cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _find_children_if_immutable(name: str, value: Any, user_packages: Collection[str]) -> Iterable[Reference] | None:
    """Return the references from `value` if it is immutable, and otherwise None."""
    value_type = type(value)
    if isinstance(value, _IMMUTABLE_TYPES) or value_type is object or value_type.__module__ == "typing":
        return ()
    if isinstance(value, tuple | frozenset):
        return (Reference(name, member) for member in value if not isinstance(member, _IMMUTABLE_TYPES))
    if isinstance(value, ModuleType):
        return ()  # Its variables are reached from the code that names them.
    if isinstance(value, type):
        return _iter_class_references(value, user_packages)
    if isinstance(value, FunctionType):
        return _iter_function_references(value, user_packages)
    if isinstance(value, partial):
        return (Reference(name, child) for child in (value.func, *value.args, *value.keywords.values()))
    if isinstance(value, MethodType | BuiltinFunctionType | MethodWrapperType):
        return (Reference(name, child) for child in (value.__self__, getattr(value, "__func__", None)))
    if isinstance(value, property):
        return (Reference(name, accessor) for accessor in (value.fget, value.fset))
    if value_type is CACHED_FUNCTION and is_user_module(value.__module__, user_packages):
        return [Reference(f"the cache of {name}", None, is_mutable=True), Reference(name, value.__wrapped__)]
    if callable(value) and hasattr(value, "__wrapped__") and not is_user_module(value_type.__module__, user_packages):
        return [Reference(name, value.__wrapped__)]  # Such as `staticmethod` and `mapfold.batch`.
    if value_type in ITERATOR_REDUCERS:
        return None
    if value_type in CUSTOM_REDUCERS or value_type.__name__.endswith(_NATIVE_MEMBER_TYPE_SUFFIXES):
        return ()
    if is_frozen_dataclass(value):
        return _iter_instance_references(name, value, user_packages)
    return None


def _iter_instance_references(name: str, value: Any, user_packages: Collection[str]) -> Iterator[Reference]:
    """Yield the members of `value` if it is a container, and its class and attributes if that class is user code."""
    if issubclass(type(value), dict | list | set):
        yield from (Reference(name, member) for member in _select_members(value))
    if is_user_module(type(value).__module__, user_packages):
        yield Reference(name, type(value))
        fields = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", ())
        yield from (Reference(f"{name}.{field}", getattr(value, field, None)) for field in fields)


def _select_members(container: dict[Any, Any] | list[Any] | set[Any]) -> list[Any]:
    """Return the members that may reference user code: of a large `container`, the callables and one of each type."""
    members = list(dict.values(container) if isinstance(container, dict) else container)
    if len(members) > _MAX_CONTAINER_SIZE:
        members_by_type = dict(zip(map(type, members), members, strict=True))
        members = [*filter(callable, members), *members_by_type.values()]
    return [member for member in members if not isinstance(member, _IMMUTABLE_TYPES)]


def _iter_class_references(cls: type, user_packages: Collection[str]) -> Iterator[Reference]:
    """Yield the methods and class variables that user code defines for `cls` and its bases."""
    for base in cls.__mro__:
        if not is_user_module(base.__module__, user_packages):
            continue
        for name, member in vars(base).items():
            if not _is_generated_member(name, member):
                value = member.__func__ if isinstance(member, classmethod) else member
                is_variable = not hasattr(member, "__get__") and not issubclass(cls, Enum)
                yield Reference(f"{cls.__name__}.{name}", value, base if is_variable else None)


def _is_generated_member(name: str, member: object) -> bool:
    """Return whether the interpreter, `dataclasses`, `enum` or `namedtuple` added `member` to a class as `name`."""
    is_reserved_name = (name[0] == name[-1] == "_") or name in ("_field_defaults", "_abc_impl")
    if is_reserved_name and isinstance(member, FunctionType):
        # The closure of `__annotate_func__` contains the class's namespace.
        return member.__code__.co_filename == "<string>" or name == "__annotate_func__"
    return is_reserved_name


def _iter_function_references(function: FunctionType, user_packages: Collection[str]) -> Iterator[Reference]:
    """Yield the attributes, closure variables, defaults and globals of `function`, and the state that it modifies."""
    if not is_user_module(function.__globals__.get("__name__"), user_packages):
        yield from _iter_wrapped_functions(function)
        return
    for name, value in vars(function).items():
        yield Reference(f"{function.__name__}.{name}", value)
    analysis = BytecodeAnalysis(function.__code__)
    closure_variables = get_closure_variables(function)
    for name, value in closure_variables.items():
        yield Reference(name, value, is_mutable=name in analysis.stored_closure_variables)
    for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
        yield Reference(f"a default of {function.__name__}", default)
    for attribute in analysis.find_nonlocal_attribute_stores(closure_variables):
        yield Reference(f"the attribute {attribute}", None, is_mutable=True, assigned_name=attribute)
    yield from _iter_global_references(function, analysis, user_packages)


def _iter_wrapped_functions(wrapper: FunctionType) -> Iterator[Reference]:
    """Yield the functions that the library function `wrapper` has in its closure or its `singledispatch` registry."""
    values = list(get_closure_variables(wrapper).values())
    if wrapper.__globals__.get("__name__") == "functools":
        values += vars(wrapper).get("registry", {}).values()
    yield from (Reference(wrapper.__name__, value) for value in values if isinstance(value, FunctionType))


def _iter_global_references(
    function: FunctionType, analysis: BytecodeAnalysis, user_packages: Collection[str]
) -> Iterator[Reference]:
    """Yield the variables of the module of `function`, and of other modules, that `analysis` reports as accessed."""
    global_variables = function.__globals__
    module = _find_defining_module(function)
    named_variables = get_closure_variables(function)
    for access in analysis.name_accesses:
        match access:
            case GlobalStore(name):
                yield Reference(name, global_variables.get(name), module, is_mutable=True, assigned_name=name)
            case VariableLoad(name, VariableScope.GLOBAL | VariableScope.CLASS_BODY) if name in global_variables:
                value = global_variables[name]
                named_variables[name] = value
                if value is not os.environ:  # `find_hidden_state` distinguishes reads of it from writes.
                    yield Reference(name, value, module)
            case VariableLoad(name, VariableScope.GLOBAL) if name in DYNAMIC_ACCESS_BUILTINS:
                yield Reference(f"the variables that it accesses with {name}()", None, is_mutable=True)
            case ModuleImport(name) if name in sys.modules:
                named_variables[name] = sys.modules[name]
            case ModuleImport(name) if is_user_module(name):  # It is not loaded, so it cannot be analyzed.
                yield Reference(f"the module {name}", None, is_mutable=True)

    if module and not analysis.loaded_globals.isdisjoint(("globals", "eval")):
        yield from _iter_module_variables(module.__name__, module, _list_variable_names(module), set(), user_packages)
    has_dynamic_reads = not analysis.loaded_globals.isdisjoint(("getattr", "vars"))
    for name, value in named_variables.items():
        if isinstance(value, ModuleType):
            read_names = analysis.loaded_attributes
            if has_dynamic_reads:
                read_names = read_names | _list_variable_names(value)
            yield from _iter_module_variables(name, value, read_names, analysis.stored_attributes, user_packages)
    for name in find_hidden_state(analysis, named_variables, user_packages):
        yield Reference(name, None, is_mutable=True)


def _find_defining_module(function: FunctionType) -> ModuleType | None:
    """Return the loaded module whose namespace is the globals of `function`, if there is one."""
    module = sys.modules.get(function.__globals__.get("__name__") or "")
    return module if getattr(module, "__dict__", None) is function.__globals__ else None


def _list_variable_names(module: ModuleType) -> set[str]:
    """Return the names of the variables of `module`, except special names and imported modules."""
    return {
        name for name, value in vars(module).items() if not name.startswith("__") and not isinstance(value, ModuleType)
    }


def _iter_module_variables(
    name: str, module: ModuleType, read_names: set[str], assigned_names: set[str], user_packages: Collection[str]
) -> Iterator[Reference]:
    """Yield the variables among `read_names` and `assigned_names` of `module`, bound to `name`, if it is user code."""
    if not is_user_module(module.__name__, user_packages):
        return
    for attribute in sorted((read_names | assigned_names) & vars(module).keys()):
        value = vars(module)[attribute]
        qualified_name = f"{name}.{attribute}"
        yield Reference(qualified_name, value, module, is_mutable=attribute in assigned_names)
        if isinstance(value, ModuleType):
            remaining_names = read_names - {attribute}
            yield from _iter_module_variables(qualified_name, value, remaining_names, assigned_names, user_packages)
