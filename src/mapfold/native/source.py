"""Find the syntax tree of a function. Source text is trusted only if it compiles to the function's own code."""

import __future__

import ast
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

type FunctionNode = ast.FunctionDef | ast.Lambda


class SourceNotFoundError(Exception):
    """The source of a function is unavailable, or has changed since the function was compiled."""


def get_function_ast(function: FunctionType, source: str | None = None) -> FunctionNode:
    """Return the node that defines `function` in `source`, which defaults to the text of the function's file.

    Callers share the node, and must not modify it.
    """
    code = function.__code__
    if source is None:
        source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    future_flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        nodes, code_objects = _parse_source(source, future_flags)
    except SyntaxError, ValueError:
        raise SourceNotFoundError(f"{code.co_filename} is not valid Python") from None
    # Equality covers the bytecode, the constants, the names, and the line and column of each instruction.
    if code not in code_objects:
        raise SourceNotFoundError(f"{code.co_filename} does not contain the source of {code.co_qualname}")
    # Only lambdas can share a first line. Of those around all instructions, the innermost is the function.
    candidates = [node for node in nodes.get((code.co_name, code.co_firstlineno), ()) if _contains_code(node, code)]
    if not candidates:
        raise SourceNotFoundError(f"{code.co_qualname} is not a def or a lambda in {code.co_filename}")
    return max(candidates, key=lambda node: node.col_offset)


@lru_cache(maxsize=64)
def _parse_source(source: str, flags: int) -> tuple[dict[tuple[str, int], list[FunctionNode]], set[CodeType]]:
    """Return the function nodes of `source` by name and first line, and the code objects to which it compiles."""
    with warnings.catch_warnings(action="ignore"):  # The import has already shown them.
        tree = ast.parse(source)
        module_code = compile(source, "<source>", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    nodes: dict[tuple[str, int], list[FunctionNode]] = {}
    for node in ast.walk(tree) if "lambda" in source else _iter_statements(tree):
        if isinstance(node, ast.Lambda):
            nodes.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            nodes.setdefault((node.name, first_line), []).append(node)
    return nodes, set(_iter_code_objects(module_code))


def _iter_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements in `node` at any depth. Expressions, which are most of the nodes, are skipped."""
    for field_name in "body", "orelse", "finalbody", "handlers", "cases":
        for child in getattr(node, field_name, ()):
            yield child
            yield from _iter_statements(child)


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


def _contains_code(node: FunctionNode, code: CodeType) -> bool:
    """Return whether the body of `node` contains each instruction of `code` that has a position."""
    if isinstance(node, ast.FunctionDef):
        return True
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno, node.body.end_col_offset
    # The prologue has no columns or an empty range, and a return may have the position of the entire lambda.
    lambda_range = (node.lineno, node.col_offset), end
    ranges = {
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if column is not None and (line, column) != (end_line, end_column)
    }
    body_ranges = ranges - {lambda_range}
    return bool(body_ranges) and all(start <= first and last <= end for first, last in body_ranges)
