"""Move objects that outlive an attempt to the next attempt's copies of the user's classes.

Without this, `isinstance`, `match` and a dataclass's `==` would fail for them in every attempt but the first.
"""

import gc
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from pkgutil import resolve_name
from types import FrameType, FunctionType, ModuleType

from mapfold.records.pickling import get_class_name
from mapfold.udf.user_modules import is_user_module

type InstancesByClass = Mapping[type, list[object]]


def find_user_instances(root: object, user_packages: Collection[str]) -> InstancesByClass:
    """Return the instances of user classes that are reachable from `root`, except through classes and globals."""
    instances: dict[type, list[object]] = defaultdict(list)
    is_user_class: dict[type, bool] = {}
    visited_ids: set[int] = set()
    pending_objects = [root]
    while pending_objects:
        value = pending_objects.pop()
        value_class = type(value)
        if id(value) in visited_ids or issubclass(value_class, type | ModuleType | FrameType):
            continue
        visited_ids.add(id(value))
        if value_class not in is_user_class:
            is_user_class[value_class] = is_user_module(value_class.__module__, user_packages)
        if is_user_class[value_class]:
            instances[value_class].append(value)
        referents = (value.__closure__ or ()) if isinstance(value, FunctionType) else gc.get_referents(value)
        pending_objects += filter(gc.is_tracked, referents)  # Skips strings and numbers, without a Python step.
    return instances


def rebind_instances(instances: InstancesByClass, definitions: Collection[object]) -> bool:
    """Assign to `instances` the current copy of their class, and return whether that was possible for all.

    `definitions` contains the classes that the current job has pickled by value.
    """
    try:
        for original_class, class_instances in instances.items():
            current_class = _find_current_class(original_class, definitions)
            if current_class is type(class_instances[0]):
                continue
            if issubclass(current_class, Enum):  # Members are compared by identity.
                return False
            for instance in class_instances:
                object.__setattr__(instance, "__class__", current_class)
    except LookupError, TypeError:  # The class is ambiguous, or its layout has changed.
        return False
    return True


def _find_current_class(original_class: type, definitions: Iterable[object]) -> type:
    """Return the current copy of `original_class`, or `original_class` if the current job cannot name the class."""
    name = get_class_name(original_class)
    matches = [value for value in definitions if isinstance(value, type) and get_class_name(value) == name]
    if len(matches) > 1:
        raise LookupError(f"{len(matches)} classes are named {name}")
    if matches:
        return matches[0]
    try:
        current_class: type = resolve_name(f"{original_class.__module__}:{original_class.__qualname__}")
    except ImportError, AttributeError, ValueError:
        return original_class
    return current_class
