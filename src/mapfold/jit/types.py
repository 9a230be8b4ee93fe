"""The static types of compiled values, and their representations in the kernel language."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import TYPE_CHECKING, Any, Self


class Type:
    """The type of a value in compiled code. Subclasses are frozen dataclasses that provide three attributes.

    Attributes:
        python_type: The exact class of the value in the interpreter, where its methods are looked up.
        annotation: The kernel type that represents the value, as source.
        zero: The source of an arbitrary kernel value of that type, for the inactive members of a union.
        is_storable: Whether the value may be stored in a container, or in a variable that has several definitions.
        is_only_iterable: Whether a library can receive an iterator over the value, which has no boxed form.
    """

    is_storable = True
    is_only_iterable = False

    if TYPE_CHECKING:

        @property
        def python_type(self) -> type: ...

        @property
        def annotation(self) -> str: ...

        @property
        def zero(self) -> str: ...


@dataclass(frozen=True)
class SimpleType(Type):
    """A type without parameters."""

    python_type: type = field()
    annotation: str = field()
    zero: str = field()


class _Never:
    """The class of the items of an empty container."""


class _Unbound:
    """The class of a local variable before its first assignment."""


INT = SimpleType(int, "int", "0")
FLOAT = SimpleType(float, "float", "0.0")
BOOL = SimpleType(bool, "bool", "False")
STR = SimpleType(str, "Text", "Text(EMPTY_BYTES, True)")
BYTES = SimpleType(bytes, "Array[uint8]", "EMPTY_BYTES")
NONE = SimpleType(NoneType, "bool", "False")
NEVER = SimpleType(_Never, "bool", "False")
UNBOUND = SimpleType(_Unbound, "bool", "False")
# An opaque Python object of plain library types, which the current record created or which is deeply immutable.
# Calling any of its methods therefore has no effect outside the record.
OBJECT = SimpleType(object, "Borrowed", "borrow(None)")

SCALAR_TYPES: dict[type, Type] = {scalar.python_type: scalar for scalar in (INT, FLOAT, BOOL, STR, BYTES, NONE)}


def format_tuple(items: list[str]) -> str:
    """Return the source of the kernel tuple of `items`. An empty tuple is represented by False."""
    if len(items) == 1:
        return f"({items[0]},)"
    return f"({', '.join(items)})" if items else "False"


@dataclass(frozen=True)
class TupleType(Type):
    """A tuple of a fixed length."""

    items: tuple[Type, ...]

    @property
    def python_type(self) -> type:
        return tuple

    @property
    def annotation(self) -> str:
        return f"tuple[{', '.join(item.annotation for item in self.items)}]" if self.items else "bool"

    @property
    def zero(self) -> str:
        return format_tuple([item.zero for item in self.items])


@dataclass(frozen=True)
class UnionType(Type):
    """One of several types, represented as `(index of the member, value as member 0, value as member 1, ...)`."""

    members: tuple[Type, ...]

    @property
    def python_type(self) -> type:
        return object

    @property
    def annotation(self) -> str:
        return TupleType((INT, *self.members)).annotation

    @property
    def zero(self) -> str:
        return TupleType((INT, *self.members)).zero


@dataclass(frozen=True)
class ContainerType(Type):
    """A mutable container in the arena, which all of its aliases share.

    Attributes:
        site: The position in the program that allocates the container. The translator sets it.
    """

    site: Hashable = field(default=None, compare=False, kw_only=True, repr=False)

    @property
    def parameters(self) -> tuple[Type, ...]:
        """The types of the items: one, or a key's and a value's."""
        return tuple(getattr(self, name) for name in self._parameter_names)

    def replace_parameters(self, parameters: tuple[Type, ...]) -> Self:
        """Return this type with the item types `parameters`."""
        changes: dict[str, Any] = dict(zip(self._parameter_names, parameters, strict=True))
        return replace(self, **changes)

    @property
    def _parameter_names(self) -> tuple[str, ...]:
        return self.__match_args__  # The positional fields of the dataclass.


@dataclass(frozen=True)
class ListType(ContainerType):
    """A list. Element 0 of its representation is the array of its items."""

    item: Type

    @property
    def python_type(self) -> type:
        return list

    @property
    def annotation(self) -> str:
        return f"Array[Array[{self.item.annotation}]]"

    @property
    def zero(self) -> str:
        return f"view_array(EMPTY_BYTES, Array[{self.item.annotation}])"


@dataclass(frozen=True)
class VariableTupleType(Type):
    """A tuple of any number of scalars, represented as a list that nothing mutates."""

    item: Type

    python_type = tuple

    @property
    def annotation(self) -> str:
        return ListType(self.item).annotation

    @property
    def zero(self) -> str:
        return ListType(self.item).zero


class HashedContainerType(ContainerType):
    """A container that is represented by `_layout`, a tuple of lists whose last has the hash slots."""

    @property
    def annotation(self) -> str:
        return self._layout.annotation

    @property
    def zero(self) -> str:
        return self._layout.zero

    @property
    def _layout(self) -> Type:
        raise NotImplementedError


@dataclass(frozen=True)
class DictType(HashedContainerType):
    """A dict, represented by the lists of its keys, its values and its hash slots."""

    key: Type
    value: Type

    @property
    def python_type(self) -> type:
        return dict

    @property
    def _layout(self) -> Type:
        return TupleType((ListType(self.key), ListType(self.value), ListType(INT)))


@dataclass(frozen=True)
class SetType(HashedContainerType):
    """A set, represented by the lists of its items and its hash slots."""

    item: Type

    @property
    def python_type(self) -> type:
        return set

    @property
    def _layout(self) -> Type:
        return TupleType((ListType(self.item), ListType(INT)))


@dataclass(frozen=True)
class TableType(Type):
    """A Python object that outlives the record, such as a global dict or an input row. Compiled code only reads it.

    Attributes:
        observed_values: Objects that the value is likely to resemble, from which the types of its items are predicted.
    """

    python_type: type = field()
    observed_values: tuple[Any, ...] = field(default=(), compare=False, repr=False)

    annotation = OBJECT.annotation
    zero = OBJECT.zero


class StaticType(Type):
    """A type whose only value is known during translation, so that nothing represents it at run time."""

    annotation = NONE.annotation
    zero = NONE.zero


class ConstantType(StaticType):
    """The type of one module, class, function or instance."""

    def __init__(self, constant: object) -> None:
        self.constant = constant

    @property
    def python_type(self) -> type:
        return type(self.constant)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstantType) and self.constant is other.constant

    def __hash__(self) -> int:
        return id(self.constant)
