"""Find the function that a reducer applies to each group, and what its names refer to."""

import ast
from types import FunctionType
from typing import Any

from mapfold.jit.bindings import MISSING, get_builtins
from mapfold.udf.base import Reducer
from mapfold.udf.references import get_closure_variables


def find_reducer_class(code: object) -> type[Reducer] | None:
    """Return the class of `code` if that is a subclass or an instance of `Reducer`, and otherwise None."""
    code_class = code if isinstance(code, type) else type(code)
    return code_class if issubclass(code_class, Reducer) else None


def overrides_any(reducer_class: type[Reducer], *names: str) -> bool:
    """Return whether `reducer_class` defines one of the methods `names` differently from `Reducer`."""
    return any(getattr(reducer_class, name, None) is not getattr(Reducer, name, None) for name in names)


def look_up_name(function: FunctionType, name: str) -> Any:
    """Return the closure variable, global or builtin `name` of `function`, or `MISSING`."""
    for namespace in (get_closure_variables(function), function.__globals__, get_builtins(function)):
        if name in namespace:
            return namespace[name]
    return MISSING


def get_statements(node: ast.FunctionDef | ast.Lambda) -> list[ast.stmt]:
    """Return the body of `node` without its docstring."""
    if isinstance(node, ast.Lambda):
        return [ast.Return(node.body)]
    return node.body[1:] if ast.get_docstring(node) is not None else node.body
