"""The check that all keys of a job have one type at each position."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from mapfold.errors import RowError, truncated_repr


class ObservedType(Struct, frozen=True):
    """The first type seen at a key position, and the repr of an example value."""

    type_name: str
    example: str


class KeyTypes:
    """The type at each position, such as "key" or "key[1]", of the keys seen so far."""

    def __init__(self) -> None:
        self.types_by_position: dict[str, ObservedType] = {}

    def record_type(self, position: str, type_name: str, get_example: Callable[[], object], row: int) -> None:
        """Record `type_name` at `position`, or raise `RowError` for `row` if another type was seen there.

        `get_example` returns a value for the error message, and is called only if the type is new.
        """
        if position not in self.types_by_position or self.types_by_position[position].type_name != type_name:
            self._check_and_record_type(position, ObservedType(type_name, truncated_repr(get_example())), row)

    def get_type_name(self, position: str) -> str | None:
        return self.types_by_position[position].type_name if position in self.types_by_position else None

    def merge(self, observed_types: Mapping[str, ObservedType]) -> None:
        """Add the `observed_types` of another attempt. Raise `RowError` if they conflict with those recorded."""
        for position, observed_type in observed_types.items():
            self._check_and_record_type(position, observed_type, None)

    def _check_and_record_type(self, position: str, observed_type: ObservedType, row: int | None) -> None:
        first_type = self.types_by_position.setdefault(position, observed_type)
        if first_type.type_name != observed_type.type_name:
            raise RowError(
                f"{position} has two types, which are not comparable: "
                f"{first_type.example} ({first_type.type_name}) and "
                f"{observed_type.example} ({observed_type.type_name}). Convert one to the other",
                row,
            )
