"""The objects outside the record on which compiled code depends."""

import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

# A frozen table is compared with its snapshot after each deoptimization, at about 30 ns for each item.
_MAX_FROZEN_ITEM_COUNT = 2000

MISSING = object()  # The result of looking up a name that is not defined.


class ConstantBindings:
    """The globals, attributes and table contents that were compiled as constants.

    Compiled code changes none of them, but a record that runs in the interpreter can.

    Attributes:
        objects: The Python objects that the generated code loads by index.
    """

    def __init__(self) -> None:
        self.objects: list[object] = []
        self._object_indices: dict[int, int] = {}
        self._lookups: dict[tuple[int, str], tuple[str, Callable[[], object], object]] = {}
        self._snapshots: dict[int, tuple[Any, list[object]]] = {}

    def add_object(self, constant: object) -> int:
        """Return the index of `constant` in `objects`."""
        if id(constant) not in self._object_indices:
            self._object_indices[id(constant)] = len(self.objects)
            self.objects.append(constant)
        return self._object_indices[id(constant)]

    def bind_name(self, owner: object, name: str, look_up: Callable[[], object]) -> object:
        """Return `look_up()`, the value of `name` in `owner`, and require that it remains the same object."""
        value = look_up()
        self._lookups[id(owner), name] = (name, look_up, value)
        return value

    def depends_on(self, owner: object) -> bool:
        """Return whether any name was looked up in `owner`."""
        return any(owner_id == id(owner) for owner_id, _ in self._lookups)

    def freeze_table(self, table: Any) -> bool:
        """Require that the container `table` keeps its items. Return False if that is too expensive to verify."""
        if len(table) > _MAX_FROZEN_ITEM_COUNT:
            return False
        if not isinstance(table, tuple | frozenset):
            self._snapshots[id(table)] = (table, _list_contents(table))
        return True

    def find_change(self) -> str | None:
        """Return a description of a binding that no longer holds, or None if they all hold."""
        for name, look_up, value in self._lookups.values():
            if not _is_same_constant(look_up(), value):
                return f"`{name}` was reassigned"
        for table, snapshot in self._snapshots.values():
            contents = _list_contents(table)
            if len(contents) != len(snapshot) or not all(map(operator.is_, contents, snapshot, strict=True)):
                return f"a {type(table).__name__} that the function reads was modified"
        return None


def _is_same_constant(first: object, second: object) -> bool:
    """Return whether code that was compiled for `first` is also right for `second`."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    # `repr` tells 0.0 from -0.0, but raises for a huge integer.
    return repr(first) == repr(second) if type(first) is float else type(first) in (str, int) and first == second


def _list_contents(table: Any) -> list[object]:
    return [*table, *table.values()] if isinstance(table, dict) else list(table)


def get_builtins(function: FunctionType) -> dict[str, object]:
    # mypy's incremental cache loses the attribute `__builtins__`, so a `type: ignore` would be needed only sometimes.
    namespace: dict[str, object] = cast(Any, function).__builtins__
    return namespace
