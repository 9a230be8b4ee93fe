"""Turn Python objects that are known during translation into values."""

import math
import struct
from dataclasses import replace
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects.allow_list import is_immutable
from mapfold.jit.objects.tables import CONTAINER_CLASSES, MAX_TUPLE_LENGTH
from mapfold.jit.types import BOOL, BYTES, FLOAT, INT, STR, ConstantType, TableType
from mapfold.jit.values import NONE_VALUE, Value, create_tuple, create_value
from mapfold.native.intrinsics import bits_to_float

_INT_RANGE = range(-(2**63) + 1, 2**63)


def load_constant(emitter: Emitter, constant: Any) -> Value:
    """Return the value of `constant`. Only its exact class decides the type, since a subclass can override anything."""
    constant_class = type(constant)
    if constant is None:
        return NONE_VALUE
    if constant_class is bool:
        return Value(repr(constant), BOOL, constant)
    if constant_class is int and constant in _INT_RANGE:
        return Value(f"({constant})" if constant < 0 else str(constant), INT, constant)
    if constant_class is float:
        return Value(_format_float(emitter, constant), FLOAT, constant)
    if constant_class is bytes:
        return Value(repr(constant), BYTES, constant)
    if constant_class is str and _is_encodable(constant):
        return Value(f"Text({constant.encode()!r}, {constant.isascii()})", STR, constant)
    if constant_class is tuple and len(constant) <= MAX_TUPLE_LENGTH:
        return create_tuple([emitter.load_constant(item) for item in constant])
    if constant_class in CONTAINER_CLASSES:
        return replace(emitter.load_object(constant), type=TableType(constant_class, (constant,)))
    if is_immutable(constant):
        return emitter.load_object(constant)
    return create_value("", ConstantType(constant))


def load_task_constant(emitter: Emitter, constant: object) -> Value:
    """Return the value of `constant`, which may differ in each task. A literal would make each task compile again."""
    value = emitter.load_constant(constant)
    if value.type not in (BYTES, FLOAT, INT, STR):
        return value
    return replace(emitter.unbox(emitter.load_object(constant), value.type), constant=constant, is_task_specific=True)


def _format_float(emitter: Emitter, number: float) -> str:
    if math.isfinite(number) and math.copysign(1, number) > 0:
        return repr(number)
    [bits] = struct.unpack("q", struct.pack("d", number))
    return f"{emitter.add_global(bits_to_float)}({bits})"


def _is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
