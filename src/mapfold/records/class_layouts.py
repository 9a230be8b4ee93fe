"""Find the classes whose instances can be stored as a list of attributes, with the same result as pickling them."""

import pickle
import sys
from types import MemberDescriptorType
from typing import Any, NamedTuple

import cloudpickle

from mapfold.kernels.column_builder import INSTANCE_TAG, NAMED_TUPLE_TAG
from mapfold.records.pickling import dumps

_PICKLE_HOOKS = "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__"
# A longer header contains the definition of a class that was not shipped with the job.
_MAX_HEADER_BYTES = 1024


class ClassLayout(NamedTuple):
    """How `kernels.object_encoder`, which reads these fields by index, stores the instances of `cls`.

    Attributes:
        header: The pickle of `(cls, attribute_names)`, which is the first field of each instance.
        attribute_names: The keys of an instance's `__dict__`, in order, or else its slots.
        cls: The class. The reference prevents another class from reusing its `id`.
    """

    tag: int
    header: bytes
    attribute_names: tuple[str, ...]
    has_dict: bool
    cls: type


def find_class_layout(example: Any) -> ClassLayout | None:
    """Return the layout of instances like `example`, or None if they must be pickled."""
    cls = type(example)
    attribute_names = () if _is_named_tuple_class(cls) else _find_attribute_names(example)
    if attribute_names is None or _has_pickle_hooks(cls):
        return None
    try:
        example.__reduce_ex__(2)  # Raises if a base class has state that is not an attribute.
        header = dumps((cls, attribute_names))
    except Exception:
        return None  # Pickling the instance reports the error.
    if len(header) > _MAX_HEADER_BYTES:
        return None
    tag = NAMED_TUPLE_TAG if issubclass(cls, tuple) else INSTANCE_TAG
    return ClassLayout(tag, header, attribute_names, cls.__dictoffset__ != 0, cls)


def load_class_header(header: bytes) -> tuple[type, tuple[str, ...]]:
    """Return the class and the attribute names in the `header` of a `ClassLayout`."""
    cls, attribute_names = pickle.loads(header)
    return cls, tuple(map(sys.intern, attribute_names))


def _is_named_tuple_class(cls: type) -> bool:
    """Return whether `cls` is the result of `namedtuple` or `NamedTuple`, and not a subclass of one."""
    return cls.__bases__ == (tuple,) and getattr(vars(cls).get("__getnewargs__"), "__module__", None) == "collections"


def _has_pickle_hooks(cls: type) -> bool:
    """Return whether `cls` customizes pickling, other than by the methods that the standard library generates."""
    for name in _PICKLE_HOOKS:
        hook = getattr(cls, name, None)
        is_generated = getattr(hook, "__name__", None) in ("_dataclass_getstate", "_dataclass_setstate") or (
            name == "__getnewargs__" and _is_named_tuple_class(cls)
        )
        if hook is not getattr(object, name, None) and not is_generated:
            return True
    return cls in cloudpickle.Pickler.dispatch_table


def _find_attribute_names(example: Any) -> tuple[str, ...] | None:
    """Return the attributes that hold the state of `example`, or None if assignment cannot restore that state."""
    cls: Any = type(example)
    if cls.__new__ is not object.__new__:
        return None
    members = [member for base in reversed(cls.__mro__) for member in vars(base).items()]
    visible_members = dict(members)
    slot_names = tuple(name for name, member in members if type(member) is MemberDescriptorType)
    if not cls.__dictoffset__:
        return slot_names if all(type(visible_members[name]) is MemberDescriptorType for name in slot_names) else None
    names = tuple(object.__getattribute__(example, "__dict__"))
    has_descriptors = any(hasattr(type(visible_members.get(name)), "__set__") for name in names)
    return None if slot_names or has_descriptors or any(type(name) is not str for name in names) else names
