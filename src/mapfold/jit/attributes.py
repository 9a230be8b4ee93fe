"""Resolve attributes as `object.__getattribute__` does, without running any code that is not translated."""

import operator
from collections import namedtuple
from dataclasses import dataclass
from enum import Enum
from functools import partial
from inspect import getattr_static
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import mapfold
from mapfold.jit.bindings import MISSING
from mapfold.jit.constants import load_task_constant
from mapfold.jit.emitter import Emitter
from mapfold.jit.objects.allow_list import find_result_type
from mapfold.jit.objects.calls import call_object, read_library_attribute
from mapfold.jit.objects.tables import CONTAINER_CLASSES, read_table_attribute
from mapfold.jit.originals import is_standard_library
from mapfold.jit.records import RecordType
from mapfold.jit.rules import get_rules
from mapfold.jit.types import BOOL, OBJECT, ConstantType, StaticType, TableType, UnionType
from mapfold.jit.values import Value, create_value

_FIELD_DESCRIPTOR_CLASSES = (MemberDescriptorType, type(vars(namedtuple("Pair", "first"))["first"]))


@dataclass(eq=False)
class BoundMethodType(StaticType):
    """The method `name` of `receiver`."""

    receiver: Value
    name: str

    python_type = MethodType
    is_storable = False


def load_method(emitter: Emitter, receiver: Value, name: str) -> Value:
    """Return the attribute `name` of `receiver`, which is about to be called."""
    if isinstance(receiver.type, ConstantType | RecordType):
        return load_attribute(emitter, receiver, name)
    return create_value("", BoundMethodType(receiver, name))


def load_attribute(emitter: Emitter, receiver: Value, name: str) -> Value:
    """Return the attribute `name` of `receiver`."""
    receiver_type = receiver.type
    if name.startswith("__") and not name.endswith("__"):
        emitter.deoptimize(f"the private attribute `{name}`")
    if isinstance(receiver_type, UnionType):
        return emitter.split_union(receiver, partial(load_attribute, emitter, name=name))
    if isinstance(receiver_type, ConstantType):
        return _load_constant_attribute(emitter, receiver, name)
    descriptor = bind_class_attribute(emitter, receiver, name)
    if isinstance(receiver_type, RecordType) and name in receiver_type.names:
        return receiver_type.get_fields(receiver)[receiver_type.names.index(name)]
    if callable(descriptor):
        return create_value("", BoundMethodType(receiver, name))
    if get_rules(descriptor):
        return emitter.call(descriptor, [receiver])
    if _is_user_property(descriptor):
        return emitter.call(descriptor.fget, [receiver])
    is_field = isinstance(descriptor, _FIELD_DESCRIPTOR_CLASSES) or not hasattr(type(descriptor), "__get__")
    if is_field and isinstance(receiver_type, TableType):
        return read_table_attribute(emitter, receiver, name)
    if descriptor is MISSING and receiver_type != OBJECT:
        emitter.deoptimize(f"the attribute `{name}` of {receiver_type.python_type.__name__}")
    return read_library_attribute(emitter, receiver, name)


def bind_class_attribute(emitter: Emitter, receiver: Value, name: str) -> Any:
    """Return what `find_class_attribute` does. For a user's class, require that nothing replaces or shadows it."""
    receiver_class = receiver.type.python_type
    if not isinstance(receiver.type, RecordType | TableType) or receiver_class in CONTAINER_CLASSES:
        return find_class_attribute(receiver, name)
    if not _has_default_lookup(receiver_class):
        emitter.deoptimize(f"the `__getattribute__` of {receiver_class.__name__}")
    attribute = emitter.bindings.bind_name(receiver_class, name, partial(find_class_attribute, receiver, name))
    if callable(attribute) and isinstance(receiver.type, TableType) and receiver_class.__dictoffset__:
        own_attributes = call_object(emitter, vars, [receiver])
        is_shadowed = call_object(emitter, operator.contains, [own_attributes, emitter.load_object(name)])
        emitter.guard(f"not {emitter.unbox(is_shadowed, BOOL).code}")
    return attribute


def find_class_attribute(receiver: Value, name: str) -> Any:
    """Return the attribute `name` of the class of `receiver`, or `MISSING` if the class is unknown or has none."""
    if receiver.type == OBJECT and not receiver.is_constant:
        return MISSING
    receiver_class = type(receiver.constant) if receiver.is_constant else receiver.type.python_type
    return next((vars(base)[name] for base in receiver_class.__mro__ if name in vars(base)), MISSING)


def _load_constant_attribute(emitter: Emitter, receiver: Value, name: str) -> Value:
    owner = receiver.constant
    owner_class = type(owner)
    attribute: Any
    bind_name = partial(emitter.bindings.bind_name, owner, name)
    if owner is mapfold:  # Its attributes are imported on first use.
        attribute = bind_name(partial(getattr, owner, name, MISSING))
    elif owner_class is ModuleType:
        attribute = bind_name(partial(vars(owner).get, name, MISSING))
    elif not _has_default_lookup(owner_class):
        attribute = MISSING
    else:
        attribute = bind_name(partial(getattr_static, owner, name, MISSING))
        is_class = isinstance(owner, type)
        is_inherited = attribute is find_class_attribute(receiver, name)
        if hasattr(type(attribute), "__get__") and (is_class or is_inherited):
            if _is_user_property(attribute) and is_inherited:
                return emitter.call(attribute.fget, [receiver])
            attribute = _bind_descriptor(emitter, owner, name, attribute)
    if attribute is MISSING:
        emitter.deoptimize(f"the attribute `{name}` of {getattr(owner, '__name__', owner_class.__name__)}")
    is_instance = not isinstance(owner, ModuleType | type | Enum)
    return load_task_constant(emitter, attribute) if is_instance else emitter.load_constant(attribute)


def _bind_descriptor(emitter: Emitter, owner: object, name: str, descriptor: object) -> object:
    """Return the attribute that `descriptor` produces for `owner`, or `MISSING` if that would run unknown code."""
    if isinstance(descriptor, _FIELD_DESCRIPTOR_CLASSES):
        return emitter.bindings.bind_name(owner, f"{name} (value)", partial(getattr, owner, name, MISSING))
    if isinstance(owner, Enum) and descriptor is vars(Enum).get(name):  # `name` and `value`
        return getattr(owner, name)
    if isinstance(descriptor, FunctionType | staticmethod | classmethod):
        return getattr(owner, name)
    is_builtin = type(descriptor).__module__ == "builtins" and not isinstance(
        descriptor, GetSetDescriptorType | property
    )
    if isinstance(owner, type) and is_builtin and find_result_type(getattr(owner, name)) is not None:
        return getattr(owner, name)
    return MISSING


def _is_user_property(descriptor: Any) -> bool:
    return (
        type(descriptor) is property
        and isinstance(descriptor.fget, FunctionType)
        and not is_standard_library(descriptor.fget)
    )


def _has_default_lookup(owner_class: type) -> bool:
    """Return whether `owner_class` keeps attributes where `object` does, unlike a proxy or a `threading.local`."""
    lookup = next(vars(base)["__getattribute__"] for base in owner_class.__mro__ if "__getattribute__" in vars(base))
    return type(lookup) is WrapperDescriptorType and lookup.__objclass__.__module__ in ("builtins", "types")
