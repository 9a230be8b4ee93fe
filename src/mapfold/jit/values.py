"""The typed expressions with which the translator computes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any

from mapfold.jit.types import NONE, UNBOUND, StaticType, TupleType, Type, UnionType, format_tuple

_NOT_CONSTANT = object()


@dataclass(frozen=True)
class Value:
    """A Python value in compiled code.

    Attributes:
        code: A kernel expression without side effects, which is cheap to repeat.
        constant: The Python object, if `is_constant`. Only its identity is constant if its type is a `TableType`.
        known_items: The items of a tuple that was built from them, which may be constants.
        is_task_specific: Whether the constant may differ in the next task, and is therefore not a literal in `code`.
    """

    code: str
    type: Type
    constant: Any = field(default=_NOT_CONSTANT, compare=False)
    known_items: tuple[Value, ...] | None = field(default=None, compare=False)
    is_task_specific: bool = field(default=False, compare=False)

    @property
    def is_constant(self) -> bool:
        return self.constant is not _NOT_CONSTANT

    @property
    def items(self) -> tuple[Value, ...]:
        """The items of a tuple."""
        assert isinstance(self.type, TupleType)
        if self.known_items is not None:
            return self.known_items
        return tuple(create_value(f"{self.code}[{index}]", item) for index, item in enumerate(self.type.items))

    @property
    def members(self) -> tuple[Value, ...]:
        """The value of a union as each member type. Only the member that its tag selects is meaningful."""
        assert isinstance(self.type, UnionType)
        members = enumerate(self.type.members, start=1)
        return tuple(create_value(f"{self.code}[{index}]", member) for index, member in members)


NONE_VALUE = Value(NONE.zero, NONE, None)
UNBOUND_VALUE = Value(UNBOUND.zero, UNBOUND)


def create_value(code: str, value_type: Type) -> Value:
    """Return the value of `code`, which is a constant if `value_type` has only one value."""
    if value_type == NONE:
        return NONE_VALUE
    if isinstance(value_type, StaticType):
        return Value(value_type.zero, value_type, getattr(value_type, "constant", _NOT_CONSTANT))
    return Value(code, value_type)


def create_tuple(items: Sequence[Value]) -> Value:
    """Return the tuple of `items`, which is a constant if they all are."""
    is_constant = all(item.is_constant for item in items)
    return Value(
        format_tuple([item.code for item in items]),
        TupleType(tuple(item.type for item in items)),
        tuple(item.constant for item in items) if is_constant else _NOT_CONSTANT,
        tuple(items),
    )


type Consumer = Callable[[Value], object]


@dataclass(eq=False)
class IteratorType(StaticType):
    """A lazy iterator, which is fused into the one loop that consumes it.

    Attributes:
        produce: Emits the code that passes each item to a consumer.
        loop: The innermost loop at the iterator's creation. A deeper loop would consume it more than once.
    """

    produce: Callable[[Consumer], object]
    loop: object
    is_consumed: bool = False

    python_type = GeneratorType
    is_storable = False
