"""Instances of dataclasses and named tuples that compiled code creates and does not mutate."""

import dataclasses
import operator
from dataclasses import dataclass, field
from inspect import signature
from types import FunctionType

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects.calls import call_object
from mapfold.jit.rules import Call, add_rule, get_slice
from mapfold.jit.sequences import pack_tuple
from mapfold.jit.types import TupleType, Type
from mapfold.jit.values import Value
from mapfold.records.class_layouts import find_class_layout


@dataclass(frozen=True)
class RecordType(Type):
    """An instance of `python_type`, represented as the tuple `fields` of its attributes `names`.

    Attributes:
        header: The first field of the encoded instance, or None if the class must be pickled.
    """

    python_type: type = field()
    names: tuple[str, ...]
    fields: TupleType
    header: bytes | None = field(default=None, compare=False)

    @property
    def annotation(self) -> str:
        return self.fields.annotation

    @property
    def zero(self) -> str:
        return self.fields.zero

    def get_fields(self, record: Value) -> tuple[Value, ...]:
        """Return the attributes of `record`, which is of this type."""
        return Value(record.code, self.fields).items


def construct_record(emitter: Emitter, call: Call) -> Value | None:
    """Return the instance that `call` creates, or None unless its function is a class that only stores its fields."""
    record_class = call.function
    names = _find_field_names(record_class)
    if names is None:
        return None
    try:
        arguments = signature(record_class).bind(*call.arguments, **call.keywords).arguments
    except TypeError:
        return None
    parameters = signature(record_class).parameters
    fields = [arguments.get(name) or emitter.load_constant(parameters[name].default) for name in names]
    record = pack_tuple(emitter, fields)
    assert isinstance(record.type, TupleType)
    layout = find_class_layout(record_class(**dict.fromkeys(names)))
    header = layout.header if layout and layout.attribute_names in (names, ()) else None
    return emitter.assign(record.code, RecordType(record_class, names, record.type, header))


def box_record(emitter: Emitter, record: Value) -> Value:
    """Return `record` as an object that is only written. Its methods are the user's code, so it is not opaque."""
    assert isinstance(record.type, RecordType)
    if _find_field_names(record.type.python_type) != record.type.names:
        emitter.deoptimize(f"writing a {record.type.python_type.__name__} together with other objects")
    fields = [emitter.box(value) for value in record.type.get_fields(record)]
    return call_object(emitter, record.type.python_type, [], dict(zip(record.type.names, fields, strict=True)))


@add_rule(operator.getitem, get_slice, iter, len)
def _read_named_tuple(emitter: Emitter, call: Call) -> Value | None:
    """Treat a named tuple as the tuple of its fields."""
    match call.types:
        case [RecordType(record_class, fields=fields), *_] if _has_tuple_protocol(record_class):
            items = Value(call.arguments[0].code, fields)
            if call.function is iter:
                return emitter.create_iterator(lambda consume: emitter.iterate(items, consume))
            return emitter.call(call.function, [items, *call.arguments[1:]])
    return None


def _has_tuple_protocol(record_class: type) -> bool:
    names = ("__getitem__", "__iter__", "__len__")
    return all(getattr(record_class, name, None) is getattr(tuple, name) for name in names)


def _find_field_names(record_class: type) -> tuple[str, ...] | None:
    """Return the attributes in which the generated constructor of `record_class` stores its arguments unchanged."""
    # `object` is last in the order, and what a class inherits from it is no hook.
    members = {name: member for base in reversed(record_class.__mro__[:-1]) for name, member in vars(base).items()}
    if type(record_class) is not type or isinstance(members.get("__getattribute__"), FunctionType):
        return None
    if record_class.__bases__ == (tuple,) and _is_generated(record_class.__new__):
        return members.get("_fields")
    if "__dataclass_fields__" not in vars(record_class) or not _is_generated(members.get("__init__")):
        return None
    fields = dataclasses.fields(record_class)
    names = tuple(item.name for item in fields)
    has_hook = (
        not members.keys().isdisjoint(("__post_init__", "__del__", "__new__"))
        or ("__setattr__" in members and not _is_generated(members["__setattr__"]))
        or any(item.default_factory is not dataclasses.MISSING or hasattr(item.default, "__get__") for item in fields)
    )
    return None if has_hook or names != tuple(signature(record_class).parameters) else names


def _is_generated(method: object) -> bool:
    return isinstance(method, FunctionType) and method.__code__.co_filename == "<string>"
