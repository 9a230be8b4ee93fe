"""Accumulate the source of a generated kernel module."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from inspect import signature
from typing import Any

from mapfold.jit.types import Type
from mapfold.jit.values import Value, create_value

_INDENT = "    "


class StatementBlock:
    """A list of statements, which can be extended after the code that follows it has been written.

    Attributes:
        header: The line that opens the block, such as `if x:`. A block without one is not indented.
    """

    def __init__(self, header: str | None = None) -> None:
        self.header = header
        self.statements: list[str | StatementBlock] = []

    def add_block(self, header: str | None = None) -> StatementBlock:
        """Append and return a nested block."""
        block = StatementBlock(header)
        self.statements.append(block)
        return block

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines of source."""
        lines: list[str] = []
        for statement in self.statements:
            lines += [statement] if isinstance(statement, str) else statement.iter_lines()
        if self.header is None:
            yield from lines
        else:
            yield self.header
            yield from (_INDENT + line for line in lines or ["pass"])


class CodeWriter:
    """Writes the body of one kernel, and collects the globals and the helper kernels that it names.

    Attributes:
        block: The block to which `emit` appends.
        namespace: The globals of the generated module.
        helper_sources: The definitions of the generated helper kernels.
        name_count: The number of identifiers that have been created.
    """

    def __init__(self) -> None:
        self.block = StatementBlock()
        self.namespace: dict[str, object] = {}
        self.helper_sources: list[str] = []
        self.name_count = 0
        self._global_names: dict[Hashable, str] = {}
        self._helper_names: dict[Hashable, str] = {}

    def create_name(self, prefix: str = "t") -> str:
        """Return an unused identifier that starts with `prefix`."""
        self.name_count += 1
        return f"{prefix}_{self.name_count}"

    def emit(self, line: str) -> None:
        """Append the statement `line`."""
        self.block.statements.append(line)

    def guard(self, condition: str) -> None:
        """Deoptimize the record unless `condition` holds at run time."""
        self.block.add_block(f"if not ({condition}):").statements.append("raise GuardError")

    def assign(self, code: str, value_type: Type) -> Value:
        """Evaluate `code` now, and return its result as a value of `value_type`."""
        name = self.create_name()
        self.emit(f"{name} = {code}")
        return create_value(name, value_type)

    def call_kernel(self, kernel: Callable[..., Any], arguments: Sequence[Value | Type | str], result: Type) -> Value:
        """Call `kernel` with `arguments`, after the arena or the object pool if its first parameter names one."""
        argument_codes = [_format_argument(argument) for argument in arguments]
        first_parameter = _get_first_parameter(kernel)
        if first_parameter in ("arena", "pool"):
            argument_codes.insert(0, first_parameter)
        code = f"{self.add_global(kernel)}({', '.join(argument_codes)})"
        if result.python_type is type(None):
            self.emit(code)
            return create_value(code, result)
        return self.assign(code, result)

    def add_global(self, definition: object) -> str:
        """Return the name of `definition` in the generated module: a kernel, a class, bytes or a NumPy table."""
        key = definition if isinstance(definition, bytes) else id(definition)
        if key not in self._global_names:
            name = self._global_names[key] = self.create_name(getattr(definition, "__name__", "CONSTANT"))
            self.namespace[name] = definition
        return self._global_names[key]

    def add_helper(self, key: Hashable, create_source: Callable[[str], str]) -> str:
        """Return the name of the helper kernel for `key`, which `create_source(name)` defines on first use."""
        if key not in self._helper_names:
            name = self._helper_names[key] = self.create_name("helper")
            self.helper_sources.append(create_source(name))
        return self._helper_names[key]


@cache
def _get_first_parameter(kernel: Callable[..., Any]) -> str | None:
    return next(iter(signature(kernel).parameters), None)


def _format_argument(argument: Value | Type | str) -> str:
    if isinstance(argument, Value):
        return argument.code
    return argument.annotation if isinstance(argument, Type) else argument
