"""Emit branches, loops and jumps, and track the value of each variable through them.

Variables are kept in static single assignment form, which is built on demand (Braun et al., 2013): reading a variable
where paths meet creates a kernel variable of the joined type, and adds its assignment to the end of each path.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from mapfold.jit.code_writer import CodeWriter, StatementBlock
from mapfold.jit.inference import Position, TypeInference
from mapfold.jit.types import Type
from mapfold.jit.values import UNBOUND_VALUE, Value, create_value

_MAX_POSITION_COUNT = 20_000


class ProgramSizeError(Exception):
    """Inlining and the splitting of unions have made the program too large to translate."""


class Unreachable(Exception):
    """Unwinds the translator to the enclosing branch, because control cannot reach the current point."""


class ScopedVariable(NamedTuple):
    """The variable `name` of the function that is inlined at the position `scope`."""

    scope: Position
    name: str


@dataclass(eq=False)
class _StraightLineRegion:
    """Code without branches, and the values of the variables at its end."""

    find_initial_value: Callable[[ScopedVariable], Value]
    values: dict[ScopedVariable, Value] = field(default_factory=dict)

    def read_variable(self, variable: ScopedVariable) -> Value:
        if variable not in self.values:
            self.values[variable] = self.find_initial_value(variable)
        return self.values[variable]


class _FlowEdge(NamedTuple):
    """An edge into a merge point. All `conversions` precede all `moves`, so that variables can be swapped."""

    region: _StraightLineRegion
    conversions: StatementBlock
    moves: StatementBlock


@dataclass(eq=False)
class JumpTarget:
    """A kernel loop that `jump` can exit or continue.

    Attributes:
        is_repeated: False for a loop that runs once, and exists only so that `break` can leave it.
        preamble: The statements before the loop.
        epilogue: The statements after the loop, which pass a jump on to an outer loop.
    """

    is_repeated: bool
    preamble: StatementBlock
    epilogue: StatementBlock = field(default_factory=StatementBlock)
    edges: list[_FlowEdge] = field(default_factory=list)


class FlowBuilder(CodeWriter, ABC):
    """A code writer that tracks the variables' values at the current point.

    Attributes:
        position: The current position in the program.
    """

    def __init__(self, inference: TypeInference) -> None:
        super().__init__()
        self.inference = inference
        self.position: Position = ()
        self._child_counts: dict[Position, int] = {}
        self._region = _StraightLineRegion(lambda variable: UNBOUND_VALUE)
        self._targets: list[JumpTarget] = []

    @abstractmethod
    def convert(self, value: Value, target_type: Type) -> Value:
        """Return `value` in the representation of the wider `target_type`."""

    @property
    def innermost_loop(self) -> JumpTarget | None:
        return next((target for target in reversed(self._targets) if target.is_repeated), None)

    @property
    def has_exit_scope(self) -> bool:
        """Whether the code that is being emitted can be left by `jump`."""
        return not all(target.is_repeated for target in self._targets)

    @contextmanager
    def enter_position(self, label: Hashable) -> Iterator[Position]:
        """Descend to a new position, which is named by `label` and by how often `label` has been used here."""
        if len(self._child_counts) > _MAX_POSITION_COUNT:
            raise ProgramSizeError
        parent = self.position
        index = self._child_counts.get((*parent, label), 0)
        self._child_counts[*parent, label] = index + 1
        self.position = (*parent, label, index)
        try:
            yield self.position
        finally:
            self.position = parent

    def read_variable(self, variable: ScopedVariable) -> Value:
        """Return the current value of `variable`, whose type may include `UNBOUND`."""
        return self._region.read_variable(variable)

    def write_variable(self, variable: ScopedVariable, value: Value) -> None:
        self._region.values[variable] = value

    def emit_branches(self, branches: Sequence[tuple[str, Callable[[], object]]]) -> None:
        """Emit an `if` statement from the header and the body of each of `branches`. The last header is `else:`."""
        entry_region = self._region
        edges = []
        for header, emit_body in branches:
            self._region = _StraightLineRegion(entry_region.read_variable)
            with self._enter_block(self.block.add_block(header)):
                emit_body()
                edges.append(self._create_edge())
        self._merge_edges(edges)

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        """Emit the body of the `with` statement under `header`. Only under `if` may it assign Python variables."""
        entry_region = self._region
        edges = [self._create_edge()] if header.startswith("if ") else []
        self._region = _StraightLineRegion(entry_region.read_variable)
        with self._enter_block(self.block.add_block(header)):
            yield
            edges.append(self._create_edge())
        if header.startswith("if "):
            self._merge_edges(edges)
        else:
            self._region = _StraightLineRegion(self._create_unchanged_reader(entry_region, edges))

    @contextmanager
    def open_loop(self, header: str) -> Iterator[None]:
        """Emit the body of the `with` statement as the body of the kernel loop `header`."""
        with self.enter_position("loop") as position:
            entry_edge = self._create_edge()
            target = JumpTarget(is_repeated=True, preamble=self.block.add_block())
            loop_variables = _LoopVariables(self, position, entry_edge)
            self._region = _StraightLineRegion(loop_variables.read_variable)
            with self._enter_target(target, self.block.add_block(header)):
                yield
                target.edges.append(self._create_edge())
        loop_variables.add_back_edges(target.edges)
        self._region = _StraightLineRegion(loop_variables.read_variable)

    @contextmanager
    def open_exit_scope(self) -> Iterator[JumpTarget]:
        """Emit the body of the `with` statement so that `jump` can skip the rest of it, from any depth."""
        target = JumpTarget(is_repeated=False, preamble=self.block.add_block())
        with self._enter_target(target, self.block.add_block("while True:")):
            yield target
            self.jump(target)
        self._merge_edges(target.edges)

    def jump(self, target: JumpTarget) -> NoReturn:
        """Continue after the enclosing exit scope `target`."""
        target.edges.append(self._create_edge())
        inner_targets = self._targets[self._targets.index(target) + 1 :]
        if inner_targets:
            flag = self.create_name("is_jumping")
            inner_targets[0].preamble.statements.append(f"{flag} = False")
            self.emit(f"{flag} = True")
            for inner_target in inner_targets:
                inner_target.epilogue.add_block(f"if {flag}:").statements.append("break")
        self.emit("break")
        raise Unreachable

    def assign_on_edge(self, edge: _FlowEdge, value: Value, merged_value: Value) -> None:
        """Make the kernel variable of `merged_value` hold `value` when control leaves through `edge`."""
        region = self._region
        self._region = _StraightLineRegion(edge.region.read_variable)
        code = merged_value.type.zero  # If the conversion deoptimizes, the move only declares the variable.
        with self._enter_block(edge.conversions):
            code = self.convert(value, merged_value.type).code
            if merged_value.code.isidentifier() and not value.is_constant:
                code = self.assign(code, merged_value.type).code
        self._region = region
        if merged_value.code != merged_value.type.zero:
            edge.moves.statements.append(f"{merged_value.code} = {code}")

    def create_merged_value(self, variable: ScopedVariable, value_type: Type) -> Value:
        """Return a new kernel variable of `value_type` for `variable`."""
        return create_value(self.create_name(variable.name if variable.name.isascii() else "v"), value_type)

    @contextmanager
    def _enter_block(self, block: StatementBlock) -> Iterator[None]:
        parent = self.block
        self.block = block
        try:
            with suppress(Unreachable):
                yield
        finally:
            self.block = parent

    @contextmanager
    def _enter_target(self, target: JumpTarget, block: StatementBlock) -> Iterator[None]:
        self._targets.append(target)
        with self._enter_block(block):
            yield
        self._targets.pop()
        self.block.statements.append(target.epilogue)

    def _create_edge(self) -> _FlowEdge:
        return _FlowEdge(self._region, self.block.add_block(), self.block.add_block())

    def _merge_edges(self, edges: list[_FlowEdge]) -> None:
        """Continue at the point where `edges` meet."""
        if not edges:
            raise Unreachable
        merged_values: dict[ScopedVariable, Value] = {}

        def merge_variable(variable: ScopedVariable) -> Value:
            values = [edge.region.read_variable(variable) for edge in edges]
            if all(value == values[0] for value in values):
                return values[0]
            if variable not in merged_values:  # The reads may have come back here through a loop.
                merged_type = self.inference.join_all([value.type for value in values])
                merged_values[variable] = self.create_merged_value(variable, merged_type)
                for edge, value in zip(edges, values, strict=True):
                    self.assign_on_edge(edge, value, merged_values[variable])
            return merged_values[variable]

        self._region = _StraightLineRegion(merge_variable)

    def _create_unchanged_reader(
        self, entry_region: _StraightLineRegion, edges: list[_FlowEdge]
    ) -> Callable[[ScopedVariable], Value]:
        def read_unchanged_variable(variable: ScopedVariable) -> Value:
            value = entry_region.read_variable(variable)
            if any(edge.region.read_variable(variable) != value for edge in edges):
                raise AssertionError(f"a block that is not under `if` assigned the variable {variable.name}")
            return value

        return read_unchanged_variable


class _LoopVariables:
    """The values of the variables at the header of a loop, which are also their values after it."""

    def __init__(self, builder: FlowBuilder, position: Position, entry_edge: _FlowEdge) -> None:
        self._builder = builder
        self._position = position
        self._entry_edge = entry_edge
        self._back_edges: list[_FlowEdge] = []
        self._values: dict[ScopedVariable, Value] = {}

    def read_variable(self, variable: ScopedVariable) -> Value:
        """Return the value of `variable`, which is assumed to be invariant until a pass finds otherwise."""
        if variable not in self._values:
            builder = self._builder
            value = self._entry_edge.region.read_variable(variable)
            if variable in self._values:  # The read came back here through an outer loop.
                return self._values[variable]
            loop_type = builder.inference.loop_types.get((self._position, variable))
            if loop_type is None:
                self._values[variable] = value
            else:
                merged_type = builder.inference.join_types(loop_type, value.type)
                self._values[variable] = builder.create_merged_value(variable, merged_type)
                builder.assign_on_edge(self._entry_edge, value, self._values[variable])
            self._close_variable(variable)
        return self._values[variable]

    def add_back_edges(self, edges: list[_FlowEdge]) -> None:
        """Complete the variables that the body has read, now that all the paths to the end of the body are known."""
        self._back_edges = edges
        for variable in list(self._values):
            self._close_variable(variable)

    def _close_variable(self, variable: ScopedVariable) -> None:
        inference = self._builder.inference
        header_value = self._values[variable]
        key = (self._position, variable)
        is_variant = key in inference.loop_types
        for edge in self._back_edges:
            value = edge.region.read_variable(variable)
            if value == header_value:
                continue
            joined_type = inference.join_types(header_value.type, value.type)
            if is_variant and joined_type == header_value.type:
                self._builder.assign_on_edge(edge, value, header_value)
            else:
                inference.loop_types[key] = inference.join_types(
                    inference.loop_types.get(key, joined_type), joined_type
                )
                inference.has_changed = True
