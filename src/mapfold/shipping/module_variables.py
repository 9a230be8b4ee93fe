"""Copy the driver's values into the variables of the modules that a worker imports.

A value that cannot be pickled is sent member by member. The worker keeps its own connections, files and locks, and
receives the driver's values for the other members.
"""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

from mapfold.errors import NonRetryableError
from mapfold.shipping.job_pickler import JobPickler
from mapfold.udf.references import Reference
from mapfold.udf.user_modules import is_user_module
from mapfold.udf.user_sources import read_user_sources

_MISSING = object()
_MAX_DEPTH = 8


class ModuleVariable(NamedTuple):
    """The `value` of the variable `name` of the module or class `owner`.

    `is_assigned` is true if the job's code assigns the variable, as a lazy initializer does.
    """

    owner: ModuleType | type
    name: str
    value: Any
    is_assigned: bool


class _ResourcePlaceholder(NamedTuple):
    """A placeholder for an object that cannot be pickled and whose members are unknown.

    Attributes:
        type_name: The name of the object's class.
        is_replaced: Whether another module assigns the variable, so that the worker's object is not equivalent.
    """

    type_name: str
    is_replaced: bool = False


class _CompositePlaceholder(NamedTuple):
    """A placeholder for a container or an instance of `type_name` in which one of the `members` is unpicklable."""

    type_name: str
    members: dict[Any, Any]


def collect_variables(
    references: Sequence[Reference], user_packages: Collection[str], by_value_modules: set[str]
) -> list[ModuleVariable]:
    """Return the module and class variables among `references`, except those of `by_value_modules`."""

    def substitute_placeholders(value: Any, depth: int) -> Any:
        with suppress(Exception), open(os.devnull, "wb") as null_file:
            JobPickler(null_file, by_value_modules, {}).dump(value)
            return value
        members = _get_members(value, user_packages) if depth < _MAX_DEPTH else None
        if members is None:
            return _ResourcePlaceholder(type(value).__name__)
        return _CompositePlaceholder(
            type(value).__name__, {key: substitute_placeholders(member, depth + 1) for key, member in members.items()}
        )

    assigned_names = {reference.assigned_name for reference in references}
    variables: dict[tuple[int, str], ModuleVariable] = {}
    for reference in references:
        if reference.owner is None:
            continue
        module_name = reference.owner.__module__ if isinstance(reference.owner, type) else reference.owner.__name__
        name = reference.name.rpartition(".")[2]
        key = id(reference.owner), name
        if module_name in by_value_modules or key in variables:
            continue
        value = substitute_placeholders(reference.value, 0)
        if isinstance(value, _ResourcePlaceholder) and type(reference.value).__module__ != "_thread":
            owner_name = reference.owner.__name__.rpartition(".")[2]
            assignment = re.search(rf"^[^#\n]*\b{owner_name}\.{name}\s*=(?!=)", read_user_sources(), re.MULTILINE)
            value = value._replace(is_replaced=assignment is not None)
        variables[key] = ModuleVariable(reference.owner, name, value, name in assigned_names)
    return list(variables.values())


def assign_variables(variables: Iterable[ModuleVariable], user_packages: Collection[str]) -> None:
    """Assign the driver's `variables` in a worker. Raise if one has changed in a way that cannot be copied."""
    for owner, name, value, is_assigned in variables:
        local_value = vars(owner).get(name, _MISSING)
        merger = _ValueMerger(user_packages)
        merger.merge_value(local_value, value, partial(setattr, owner, name))
        # A resource that the job's code opens on demand, or caches in a container, is opened again in the worker.
        is_reopened = is_assigned or (
            isinstance(value, _CompositePlaceholder)
            and type(local_value).__name__ == value.type_name
            and not merger.assignments
        )
        if not merger.missing_resources:
            for assign_value in merger.assignments:
                assign_value()
        elif not is_reopened:
            raise NonRetryableError(
                f"the driver has changed {owner.__name__}.{name} since it was imported, but its value cannot be sent "
                f"to the workers: a {merger.missing_resources[0]} cannot be pickled. Create that object inside the "
                "task, as in Mapper.setup, or when its module is imported"
            )


class _ValueMerger:
    """Plans the assignments that make a worker's value equal to the driver's.

    Attributes:
        assignments: The planned assignments, as functions to call in order.
        missing_resources: The type names of the unpicklable objects for which the worker has no equivalent.
    """

    def __init__(self, user_packages: Collection[str]) -> None:
        self.assignments: list[Callable[[], object]] = []
        self.missing_resources: list[str] = []
        self._user_packages = user_packages

    def merge_value(self, local_value: Any, driver_value: Any, assign_value: Callable[[Any], object]) -> None:
        """Plan the `assign_value` calls that update `local_value` to `driver_value`, or record a missing resource."""
        if not isinstance(driver_value, _ResourcePlaceholder | _CompositePlaceholder):
            # An equal value is not replaced, since other objects of the module may refer to the worker's value.
            if local_value is _MISSING or not _are_equal(local_value, driver_value):
                self.assignments.append(partial(assign_value, driver_value))
        elif type(local_value).__name__ != driver_value.type_name:
            # The worker's value may be the same resource in another class, as `sys.stdout` is in a notebook.
            if isinstance(driver_value, _CompositePlaceholder) or local_value is _MISSING or _is_picklable(local_value):
                self.missing_resources.append(_find_resource_name(driver_value))
        elif isinstance(driver_value, _ResourcePlaceholder):
            if driver_value.is_replaced:
                self.missing_resources.append(driver_value.type_name)
        else:
            self._merge_members(local_value, driver_value, assign_value)

    def _merge_members(
        self, local_value: Any, placeholder: _CompositePlaceholder, assign_value: Callable[[Any], object]
    ) -> None:
        local_members = _get_members(local_value, self._user_packages) or {}
        members = {key: local_members.get(key, _MISSING) for key in placeholder.members}
        assignment_count = len(self.assignments)
        for key, driver_member in placeholder.members.items():
            self.merge_value(members[key], driver_member, partial(members.__setitem__, key))
        if len(self.assignments) > assignment_count or not local_members.keys() <= members.keys():
            self.assignments.append(lambda: assign_value(_replace_members(local_value, members)))


def _find_resource_name(value: _ResourcePlaceholder | _CompositePlaceholder) -> str:
    if isinstance(value, _CompositePlaceholder):
        for member in value.members.values():
            if isinstance(member, _ResourcePlaceholder | _CompositePlaceholder):
                return _find_resource_name(member)
    return value.type_name


def _get_members(value: Any, user_packages: Collection[str]) -> dict[Any, Any] | None:
    """Return the items or attributes of `value`, or None for a library's object."""
    if isinstance(value, dict):
        return dict(value) if all(isinstance(key, str | int | tuple) for key in value) else None
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    is_user_object = isinstance(value, SimpleNamespace | Namespace) or is_user_module(
        type(value).__module__, user_packages
    )
    is_library_subclass = any(
        base.__module__ not in ("builtins", "abc", "typing", "types", "argparse")
        and not is_user_module(base.__module__, user_packages)
        for base in type(value).__mro__
    )
    if is_user_object and not is_library_subclass and type(getattr(value, "__dict__", None)) is dict:
        return dict(vars(value))
    return None


def _replace_members(value: Any, members: dict[Any, Any]) -> Any:
    """Return `value` with `members`, which are assigned in place except in a tuple."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), members.values())
    if isinstance(value, list):
        value[:] = members.values()
    else:
        mapping = value if isinstance(value, dict) else vars(value)
        mapping.clear()
        mapping.update(members)
    return value


def _is_picklable(value: object) -> bool:
    with suppress(Exception):
        cloudpickle.dumps(value)
        return True
    return False


def _are_equal(local_value: Any, driver_value: Any) -> bool:
    with suppress(Exception):  # An array has no truth value, and `local_value` may not be picklable.
        if local_value is driver_value or (type(local_value) is type(driver_value) and local_value == driver_value):
            return True
    with suppress(Exception):
        return bool(cloudpickle.dumps(local_value) == cloudpickle.dumps(driver_value))
    return False
