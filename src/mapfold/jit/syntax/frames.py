"""The activation of an inlined function, and the resolution of its names."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import CellType, FunctionType
from typing import NamedTuple

from mapfold.jit.bindings import MISSING, get_builtins
from mapfold.jit.constants import load_task_constant
from mapfold.jit.control_flow import JumpTarget, ScopedVariable
from mapfold.jit.emitter import Emitter
from mapfold.jit.inference import Position
from mapfold.jit.syntax.analysis import FunctionNode
from mapfold.jit.types import NEVER, UNBOUND, StaticType, Type, UnionType
from mapfold.jit.values import UNBOUND_VALUE, Consumer, Value


class LoopTargets(NamedTuple):
    """The jump targets of `break` and `continue`. A target is absent if the loop lacks that statement."""

    break_target: JumpTarget | None
    continue_target: JumpTarget | None


@dataclass(eq=False)
class InlinedFrame:
    """One inlined function, lambda or comprehension.

    Attributes:
        function: The real function that contains `node`, which provides the globals and the closure cells.
        parent: The lexically enclosing frame, if `node` is nested in `function`.
        consume: What a generator's `yield` passes its value to.
        may_be_closed: Whether the consumer of a generator may stop early, which raises `GeneratorExit` at a `yield`.
    """

    emitter: Emitter
    scope: Position
    function: FunctionType
    node: FunctionNode
    parent: InlinedFrame | None
    local_names: frozenset[str]
    global_names: frozenset[str] = frozenset()
    consume: Consumer | None = None
    may_be_closed: bool = False
    return_target: JumpTarget | None = None
    loops: list[LoopTargets] = field(default_factory=list)

    def __post_init__(self) -> None:
        # In a loop, the variables would otherwise keep their values from the previous call.
        for name in self.local_names:
            self.emitter.write_variable(ScopedVariable(self.scope, name), UNBOUND_VALUE)

    @property
    def is_library(self) -> bool:
        """Whether the function is the JIT's own implementation of a builtin."""
        return str(self.function.__globals__.get("__name__")).startswith("mapfold.jit.")

    def find_variable(self, name: str) -> ScopedVariable | None:
        """Return the variable that `name` refers to, or None if it is outside the inlined code."""
        if name in self.local_names:
            return ScopedVariable(self.scope, name)
        if self.parent is None or name in self.global_names:
            return None
        return self.parent.find_variable(name)

    def load_name(self, name: str) -> Value:
        """Return the value of `name`."""
        emitter = self.emitter
        variable = self.find_variable(name)
        if variable is None:
            constant = self._bind_outer_name(name)
            if constant is MISSING:
                emitter.deoptimize(f"the undefined name `{name}`")
            # A loop of jobs may assign a new float in each round, and a literal would make each round compile again.
            is_variable_float = type(constant) is float and not name.isupper()
            return load_task_constant(emitter, constant) if is_variable_float else emitter.load_constant(constant)
        value = emitter.read_variable(variable)
        if value.type in (UNBOUND, NEVER):
            emitter.deoptimize(f"the unassigned variable `{name}`")
        return exclude_member(emitter, value, UNBOUND)

    def store_name(self, name: str, value: Value) -> None:
        """Assign `value` to `name`."""
        variable = self.find_variable(name)
        if variable is None:
            self.emitter.deoptimize(f"an assignment to `{name}`, which outlives the record")
        self.emitter.write_variable(variable, value)

    def _bind_outer_name(self, name: str) -> object:
        function = self.function
        bindings = self.emitter.bindings
        if name.startswith("__") and not name.endswith("__"):
            self.emitter.deoptimize(f"the private name `{name}`")
        if name in function.__code__.co_freevars and not self._is_declared_global(name):
            assert function.__closure__ is not None
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return bindings.bind_name(cell, name, partial(_read_cell, cell))
        return bindings.bind_name(function.__globals__, name, partial(_read_global, function, name))

    def _is_declared_global(self, name: str) -> bool:
        return name in self.global_names or (self.parent is not None and self.parent._is_declared_global(name))


@dataclass(eq=False)
class ClosureType(StaticType):
    """A lambda or a nested function, which reads the current variables of `frame` when it is called."""

    node: FunctionNode
    frame: InlinedFrame
    defaults: Mapping[str, Value]

    python_type = FunctionType
    is_storable = False


def exclude_member(emitter: Emitter, value: Value, excluded_type: Type) -> Value:
    """Return `value` under a guard that it is not of `excluded_type`, if it is a union with that member."""
    union = value.type
    if not isinstance(union, UnionType) or excluded_type not in union.members:
        return value
    excluded_index = union.members.index(excluded_type)
    tag = f"{value.code}[0]"
    emitter.guard(f"{tag} != {excluded_index}")
    members = [member for member in value.members if member.type != excluded_type]
    if len(members) == 1:
        return members[0]
    codes = [f"{tag} - int({tag} > {excluded_index})", *(member.code for member in members)]
    return emitter.assign(f"({', '.join(codes)})", UnionType(tuple(member.type for member in members)))


def _read_cell(cell: CellType) -> object:
    with suppress(ValueError):
        return cell.cell_contents
    return MISSING


def _read_global(function: FunctionType, name: str) -> object:
    value = function.__globals__.get(name, MISSING)
    return get_builtins(function).get(name, MISSING) if value is MISSING else value
