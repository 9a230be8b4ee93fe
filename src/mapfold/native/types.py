"""The types of the kernel language, and the annotations that denote them.

Every value occupies whole 64-bit slots, in memory and between Python and a kernel. Only array elements are narrower.
"""

from annotationlib import get_annotations
from collections.abc import Iterator, Mapping
from enum import IntEnum
from functools import cache
from types import NoneType
from typing import Annotated, Any, Protocol, TypeAliasType, TypeVar, Union, get_args, get_origin, overload

from msgspec import Struct

from mapfold.native.errors import KernelCompileError

SLOT_BYTES = 8
# The offset of the content of a bytes object. Its basic size includes the terminating NUL.
BYTES_DATA_OFFSET = bytes.__basicsize__ - 1
type TypeBindings = dict[TypeVar, NativeType]


class NativeType(Struct, frozen=True):
    """The type of a value in a kernel. The defaults describe a pointer."""

    @property
    def ir(self) -> str:
        """The LLVM type of a value."""
        return "ptr"

    @property
    def slot_count(self) -> int:
        return 1

    @property
    def item_bytes(self) -> int:
        """The size of an array element."""
        return self.slot_count * SLOT_BYTES

    @property
    def value_type(self) -> NativeType:
        """The type to which an array element is widened when it is loaded."""
        return self


class NumberType(NativeType, frozen=True):
    """A number. `name` is its NumPy dtype."""

    name: str
    bit_count: int

    def __str__(self) -> str:
        return self.name

    @property
    def ir(self) -> str:
        return "double" if self == FLOAT else "i64"

    @property
    def item_ir(self) -> str:
        """The LLVM type of an array element or a C argument."""
        return "double" if self == FLOAT else f"i{self.bit_count}"

    @property
    def item_bytes(self) -> int:
        return self.bit_count // 8

    @property
    def value_type(self) -> NativeType:
        return self if self in (FLOAT, BOOL) else INT


class ObjectType(NativeType, frozen=True):
    """A reference to a Python object, or null."""

    name: str

    def __str__(self) -> str:
        return self.name


class ArrayType(NativeType, frozen=True):
    """A pointer to elements of `item_type`, and their count."""

    item_type: NativeType

    def __str__(self) -> str:
        return f"Array[{self.item_type}]"

    @property
    def ir(self) -> str:
        return "{ptr, i64}"

    @property
    def slot_count(self) -> int:
        return 2


class NativeTupleType(NativeType, frozen=True):
    """A tuple value. For a `NamedTuple`, `definition` is its class, with the type parameters `type_arguments`."""

    item_types: tuple[NativeType, ...]
    definition: Any = None
    type_arguments: tuple[NativeType, ...] = ()

    def __str__(self) -> str:
        name = "tuple" if self.definition is None else self.definition.__name__
        return f"{name}[{', '.join(map(str, self.item_types))}]"

    @property
    def ir(self) -> str:
        return "{" + ", ".join(item_type.ir for item_type in self.item_types) + "}"

    @property
    def slot_count(self) -> int:
        return sum(item_type.slot_count for item_type in self.item_types)


class StructType(NativeType, frozen=True):
    """A pointer to an instance of `definition`, a subclass of `NativeStruct`, or null."""

    definition: type
    type_arguments: tuple[NativeType, ...] = ()

    def __str__(self) -> str:
        return self.definition.__name__ + "".join(f"[{argument}]" for argument in self.type_arguments)


class CompileTimeType(NativeType, frozen=True):
    """A value that exists only at compile time, such as None, a type, a module or a kernel."""

    value: Any

    def __str__(self) -> str:
        return repr(self.value)

    @property
    def ir(self) -> str:
        return "{}"

    @property
    def slot_count(self) -> int:
        return 0


class StructField(Struct, frozen=True):
    """The `type` of a struct's field, and the index of the field's first slot."""

    type: NativeType
    slot_index: int


INT = NumberType("int64", 64)
FLOAT = NumberType("float64", 64)
BOOL = NumberType("bool", 8)
UINT8 = NumberType("uint8", 8)
BYTES = ArrayType(UINT8)
OWNED = ObjectType("Object")
BORROWED = ObjectType("Borrowed")
STOLEN = ObjectType("Stolen")
NONE = CompileTimeType(None)

uint8 = Annotated[int, UINT8]
int8 = Annotated[int, NumberType("int8", 8)]
uint16 = Annotated[int, NumberType("uint16", 16)]
int16 = Annotated[int, NumberType("int16", 16)]
uint32 = Annotated[int, NumberType("uint32", 32)]
int32 = Annotated[int, NumberType("int32", 32)]
uint64 = Annotated[int, NumberType("uint64", 64)]
int64 = Annotated[int, INT]
float64 = Annotated[float, FLOAT]
# A reference that the compiler counts: a variable or a result owns it, and a parameter borrows it.
Object = Annotated[Any, OWNED]
# A reference that is not counted, so its object must be kept alive elsewhere.
Borrowed = Annotated[Any, BORROWED]
# A parameter of a C API function that steals its reference. The caller keeps its own.
Stolen = Annotated[Any, STOLEN]

_BUILTIN_TYPES: dict[object, NativeType] = {int: INT, float: FLOAT, bool: BOOL, None: NONE, NoneType: NONE}


class Array[T](Protocol):
    """A view of contiguous elements. Indices are never negative, and slices are views that are not clamped."""

    # With plain T as the element type, a NumPy array would not match this protocol, since it yields NumPy scalars.

    def __len__(self) -> int: ...

    @overload
    def __getitem__(self, index: int, /) -> T | Any: ...

    @overload
    def __getitem__(self, index: slice, /) -> Array[T]: ...

    def __setitem__(self, index: int, item: T, /) -> None: ...

    def __iter__(self) -> Iterator[T | Any]: ...


class StructDefinition:
    """The base class by which `resolve_type` recognizes a `NativeStruct`."""


def resolve_type(annotation: Any, bindings: Mapping[TypeVar, NativeType] = {}) -> NativeType:
    """Return the type that `annotation` denotes, with its type parameters replaced from `bindings`."""
    if isinstance(annotation, NativeType):
        return annotation
    if isinstance(annotation, TypeVar):
        if annotation not in bindings:
            raise KernelCompileError(f"cannot infer the type parameter {annotation}")
        return bindings[annotation]
    if annotation in _BUILTIN_TYPES:
        return _BUILTIN_TYPES[annotation]
    origin = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if origin is Annotated:
        return resolve_type(arguments[1])
    if origin is Union and arguments[1:] == (NoneType,):
        return resolve_type(arguments[0], bindings)
    argument_types = tuple(resolve_type(argument, bindings) for argument in arguments)
    if origin is Array:
        return ArrayType(argument_types[0])
    if origin is tuple:
        return NativeTupleType(tuple(item_type.value_type for item_type in argument_types))
    if isinstance(origin, TypeAliasType):
        return resolve_type(origin.__value__, bind_type_arguments(origin, argument_types))
    if isinstance(origin, type) and issubclass(origin, IntEnum):
        return INT
    if isinstance(origin, type) and issubclass(origin, StructDefinition):
        return StructType(origin, argument_types)
    if isinstance(origin, type) and issubclass(origin, tuple):
        field_types = _resolve_field_types(origin, argument_types)
        return NativeTupleType(tuple(field_types.values()), origin, argument_types)
    raise KernelCompileError(f"{annotation!r} is not a type of the kernel language")


def infer_bindings(annotation: Any, actual_type: NativeType, bindings: TypeBindings) -> None:
    """Add to `bindings` the unbound type parameters of `annotation`, from an argument of `actual_type`."""
    if isinstance(annotation, TypeVar):
        bindings.setdefault(annotation, BORROWED if actual_type == OWNED else actual_type)
        return
    origin = get_origin(annotation)
    actual_arguments: tuple[NativeType, ...] = ()
    match actual_type:
        case _ if isinstance(origin, TypeAliasType):
            alias_bindings: TypeBindings = {}
            infer_bindings(origin.__value__, actual_type, alias_bindings)
            actual_arguments = tuple(alias_bindings.get(name, NONE) for name in origin.__type_params__)  # type: ignore[arg-type]
        case ArrayType(item_type):
            actual_arguments = (item_type,)
        case NativeTupleType(item_types) if origin is tuple:
            actual_arguments = item_types
        case NativeTupleType() | StructType():
            actual_arguments = actual_type.type_arguments
        case CompileTimeType(value) if origin is type:
            actual_arguments = (resolve_type(value),)
    for argument, actual_argument in zip(get_args(annotation), actual_arguments, strict=False):
        infer_bindings(argument, actual_argument, bindings)


def bind_type_arguments(definition: Any, type_arguments: tuple[NativeType, ...]) -> TypeBindings:
    """Map the type parameters of the class or alias `definition` to `type_arguments`."""
    return dict(zip(definition.__type_params__, type_arguments, strict=False))


@cache
def get_field_annotations(definition: type) -> dict[str, Any]:
    """Return the annotations of the fields of `definition`. A name that starts with "_" exists only in Python."""
    return {
        name: annotation
        for base in reversed(definition.__mro__)
        for name, annotation in get_annotations(base).items()
        if not name.startswith("_")
    }


@cache
def get_struct_fields(struct_type: StructType) -> dict[str, StructField]:
    """Return the fields of `struct_type` by name."""
    fields = {}
    slot_index = 0
    for name, field_type in _resolve_field_types(struct_type.definition, struct_type.type_arguments).items():
        fields[name] = StructField(field_type, slot_index)
        slot_index += field_type.slot_count
    return fields


@cache
def count_struct_slots(struct_type: StructType) -> int:
    return sum(field.type.slot_count for field in get_struct_fields(struct_type).values())


def _resolve_field_types(definition: type, type_arguments: tuple[NativeType, ...]) -> dict[str, NativeType]:
    bindings = bind_type_arguments(definition, type_arguments)
    annotations = get_field_annotations(definition)
    field_types = {name: resolve_type(annotation, bindings).value_type for name, annotation in annotations.items()}
    if OWNED in field_types.values():
        raise KernelCompileError(f"the fields of {definition.__name__} cannot own a reference: use Borrowed")
    return field_types
