"""Find the syntax tree of a user's function."""

import ast
import linecache
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType

from mapfold.native.source import FunctionNode, SourceNotFoundError, get_function_ast


def find_function_node(function: FunctionType) -> FunctionNode | None:
    """Return the node that defines `function`, or None unless its source compiles to its own code object."""
    for source in _iter_candidate_sources(function):
        with suppress(SourceNotFoundError):
            return get_function_ast(function, source)
    return None


def _iter_candidate_sources(function: FunctionType) -> Iterator[str]:
    code = function.__code__
    yield "".join(linecache.getlines(code.co_filename, function.__globals__))
    linecache.checkcache(code.co_filename)  # A worker can outlive several versions of a script.
    lines = linecache.getlines(code.co_filename, function.__globals__)
    yield "".join(lines)
    # A notebook compiles each statement of a cell alone, and a call's bytecode depends on the imports around it.
    try:
        statements = ast.parse("".join(lines)).body
    except SyntaxError, ValueError:
        return
    for statement in statements:
        first_line = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
        if first_line <= code.co_firstlineno <= (statement.end_lineno or 0):
            yield "\n" * (first_line - 1) + "".join(lines[first_line - 1 : statement.end_lineno])
