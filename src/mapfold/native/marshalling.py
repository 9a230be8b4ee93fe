"""Convert between Python objects and the 64-bit slots in which kernels receive and return values."""

import ctypes
import struct
from annotationlib import Format, get_annotations
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from mapfold.native.types import (
    BOOL,
    BYTES,
    BYTES_DATA_OFFSET,
    FLOAT,
    INT,
    OWNED,
    ArrayType,
    CompileTimeType,
    NativeTupleType,
    NativeType,
    NumberType,
    ObjectType,
    StructDefinition,
    StructType,
    count_struct_slots,
    get_struct_fields,
)

# Appends a value to `slots`. The caller keeps the value alive, and whatever is added to `buffers`.
type Packer = Callable[[Any, array[int], list[object]], None]
# Reads a value from the next slots.
type Unpacker = Callable[[Iterator[int]], Any]

# The data pointer is the first field of an ndarray in NumPy's ABI. `ndarray.ctypes` takes five times as long.
# Indexing this pointer with an array's address, in words, reads that field without an audit event.
_NUMPY_DATA_POINTERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_int64))
_BYTE_DTYPE = np.dtype(np.uint8)
_FLOAT_FORMAT = struct.Struct("d")
_INT_FORMAT = struct.Struct("q")


class NativeStruct(StructDefinition):
    """Mutable state that Python and kernels share by reference. A subclass declares its fields as annotations.

    A field that is not given to the constructor and has no default is zero, empty or null. The instance keeps alive
    the arrays, structs and objects that Python assigns, and Python reads those back even if a kernel replaced them.
    """

    def __init_subclass__(cls) -> None:
        for name in get_annotations(cls, format=Format.FORWARDREF):
            if not name.startswith("_"):
                setattr(cls, name, _FieldDescriptor(name, vars(cls).get(name)))

    def __init__(self, **fields: Any) -> None:
        struct_type = StructType(type(self))
        self._fields = get_struct_fields(struct_type)
        self._slots = array("q", [0]) * max(count_struct_slots(struct_type), 1)
        self._references: dict[str, tuple[Any, list[object]]] = {}
        if fields.keys() - self._fields.keys():
            raise TypeError(f"{struct_type} has no fields {sorted(fields.keys() - self._fields.keys())}")
        for name in self._fields:
            value = fields.get(name, getattr(type(self), name).default)
            if value is not None:
                setattr(self, name, value)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot copy or pickle {type(self).__name__}: its fields contain addresses")


class _FieldDescriptor:
    """The descriptor of the field `name` of a `NativeStruct`."""

    def __init__(self, name: str, default: Any) -> None:
        self.default = default
        self._name = name

    def __get__(self, instance: NativeStruct | None, owner: type) -> Any:
        if instance is None:
            return self
        field = instance._fields[self._name]
        if field.type is INT:
            return instance._slots[field.slot_index]
        if isinstance(field.type, NumberType | NativeTupleType):
            return get_unpacker(field.type)(iter(instance._slots[field.slot_index :]))
        value, _ = instance._references.get(self._name, (None, None))
        return value

    def __set__(self, instance: NativeStruct, value: Any) -> None:
        field = instance._fields[self._name]
        if field.type is INT:
            instance._slots[field.slot_index] = value
            return
        slots = array("q")
        buffers: list[object] = []
        get_packer(field.type)(value, slots, buffers)
        instance._slots[field.slot_index : field.slot_index + len(slots)] = slots
        instance._references[self._name] = value, buffers


@cache
def get_packer(value_type: NativeType) -> Packer:
    """Return the `Packer` for `value_type`. Dispatching on the type once makes a call three times as fast."""
    match value_type:
        case NumberType() if value_type == FLOAT:
            return lambda value, slots, buffers: slots.frombytes(_FLOAT_FORMAT.pack(value))
        case NumberType() if value_type == BOOL:
            return lambda value, slots, buffers: slots.append(bool(value))
        case NumberType():
            return lambda value, slots, buffers: slots.append(value)
        case ObjectType():
            return lambda value, slots, buffers: slots.append(id(value))
        case ArrayType(NumberType(name)):
            return partial(_pack_number_array, np.dtype(name))
        case ArrayType(item_type):
            return partial(_pack_list, get_packer(item_type))
        case StructType(definition):
            return partial(_pack_struct, definition)
        case NativeTupleType(item_types):
            return partial(_pack_tuple, list(map(get_packer, item_types)))
    return lambda value, slots, buffers: None


def _pack_number_array(dtype: np.dtype[Any], items: Any, slots: array[int], buffers: list[object]) -> None:
    if type(items) is bytes and dtype is _BYTE_DTYPE:
        slots.append(id(items) + BYTES_DATA_OFFSET)
    else:
        if not isinstance(items, np.ndarray):
            items = np.frombuffer(items, _BYTE_DTYPE)
            buffers.append(items)  # The exported buffer prevents a bytearray from being resized.
        if (items.dtype is not dtype and items.dtype != dtype) or items.ndim != 1 or not items.flags.c_contiguous:
            raise TypeError(
                f"expected a contiguous array of {dtype}, but got {items.dtype} with the strides {items.strides}"
            )
        slots.append(_NUMPY_DATA_POINTERS[id(items) >> 3])
    slots.append(len(items))


def _pack_list(pack_item: Packer, items: Iterable[Any], slots: array[int], buffers: list[object]) -> None:
    """Pack a copy of `items`, so that a kernel's writes to its elements are lost."""
    item_slots = array("q")
    item_list = list(items)
    for item in item_list:
        pack_item(item, item_slots, buffers)
    buffers += item_slots, item_list
    slots.extend((item_slots.buffer_info()[0], len(item_list)))


def _pack_struct(definition: type, instance: Any, slots: array[int], buffers: list[object]) -> None:
    if instance is not None and not isinstance(instance, definition):
        raise TypeError(f"expected {definition.__name__}, but got {type(instance).__name__}")
    slots.append(0 if instance is None else get_struct_address(instance))


def _pack_tuple(item_packers: list[Packer], items: Iterable[Any], slots: array[int], buffers: list[object]) -> None:
    for pack_item, item in zip(item_packers, items, strict=True):
        pack_item(item, slots, buffers)


def get_struct_address(instance: Any) -> int:
    """Return the address of the fields of `instance`, a `NativeStruct`."""
    address: int = instance._slots.buffer_info()[0]
    return address


@cache
def get_unpacker(value_type: NativeType) -> Unpacker:
    """Return the `Unpacker` for `value_type`. An array is copied, and a null object is None."""
    match value_type:
        case NumberType() if value_type == FLOAT:
            return lambda slots: _FLOAT_FORMAT.unpack(_INT_FORMAT.pack(next(slots)))[0]
        case NumberType() if value_type == BOOL:
            return lambda slots: bool(next(slots))
        case NumberType():
            return next
        case CompileTimeType(value):
            return lambda slots: value
        case NativeTupleType(item_types, definition):
            item_unpackers = list(map(get_unpacker, item_types))
            create_tuple = tuple if definition is None else definition._make
            return lambda slots: create_tuple([unpack_item(slots) for unpack_item in item_unpackers])
        case ArrayType(item_type):
            return partial(_unpack_array, item_type)
        case ObjectType():
            return partial(_unpack_object, value_type == OWNED)
    raise TypeError(f"a kernel cannot return {value_type} to Python")


def _unpack_array(item_type: NativeType, slots: Iterator[int]) -> Any:
    address = next(slots)
    length = next(slots)
    data = bytearray(ctypes.string_at(address, length * item_type.item_bytes))
    if isinstance(item_type, NumberType):
        return np.frombuffer(data, item_type.name)
    item_slots = iter(array("q", data))
    return [get_unpacker(item_type)(item_slots) for _ in range(length)]


def _unpack_object(is_owned: bool, slots: Iterator[int]) -> Any:
    address = next(slots)
    if not address:
        return None
    result = ctypes.cast(address, ctypes.py_object).value
    if is_owned:
        ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(address))
    return result


def infer_type(value: Any) -> NativeType:
    """Return the type of `value` as the argument of a generic kernel."""
    match value:
        case np.ndarray():
            return ArrayType(_get_number_type(value.dtype))
        case bool():
            return BOOL
        case int() | np.integer():
            return INT
        case float():
            return FLOAT
        case NativeStruct():
            return StructType(type(value))
        case tuple():
            return NativeTupleType(tuple(map(infer_type, value)), None if type(value) is tuple else type(value))
        case list([first_item, *_]):
            return ArrayType(infer_type(first_item))
    return BYTES if hasattr(value, "__buffer__") else OWNED


@cache
def _get_number_type(dtype: np.dtype[Any]) -> NumberType:
    return NumberType(dtype.name, 8 * dtype.itemsize)
