"""Recognize a combiner that only sums its values, or takes their minimum or maximum.

For integers these folds are exact in any grouping, so a map task can apply them in place, without buffering values.
"""

import ast
from types import FunctionType

from mapfold import reducers
from mapfold.jit.proofs.functions import find_reducer_class, get_statements, look_up_name, overrides_any
from mapfold.jit.source import find_function_node
from mapfold.udf.aggregator_base import Aggregator

_FOLDS = ((sum, reducers.sum), (min, reducers.min), (max, reducers.max))
_HOOK_NAMES = ("__init__", "__new__", "__getattribute__", "run", "setup", "cleanup")


def find_integer_fold(combiner: object) -> Aggregator | None:
    """Return `fold` if all that `combiner` does with a group of integers is to write `(key, fold(values))`."""
    reducer_class = find_reducer_class(combiner)
    function = combiner
    if reducer_class is not None:
        if overrides_any(reducer_class, *_HOOK_NAMES) or (combiner is not reducer_class and vars(combiner)):
            return None
        function = reducer_class.reduce
    node = find_function_node(function) if type(function) is FunctionType else None
    if node is None or node.args.kwonlyargs or node.args.vararg or node.args.kwarg:
        return None
    assert isinstance(function, FunctionType)
    names = [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
    if len(names) != (4 if reducer_class else 2) or not get_statements(node):
        return None
    key_name, values_name, *context_names = names[1:] if reducer_class else names
    *statements, last_statement = get_statements(node)
    match _find_written_pair(last_statement, context_names):
        case [ast.Name(written_name), result] if written_name == key_name:
            return _match_fold(function, statements, result, values_name, names)
    return None


def _find_written_pair(statement: ast.stmt, context_names: list[str]) -> list[ast.expr]:
    match statement:
        case ast.Expr(ast.Yield(ast.Tuple(items))) | ast.Return(ast.List([ast.Tuple(items)])):
            return items
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "write"), items, [])) if name in context_names:
            return items
    return []


def _match_fold(
    function: FunctionType, statements: list[ast.stmt], result: ast.expr, values_name: str, parameter_names: list[str]
) -> Aggregator | None:
    """Return the fold of `values_name` that `result` is after `statements`, or None if they do anything else."""
    match statements, result:
        case [], ast.Call(ast.Name(name), [ast.Name(argument)], []) if argument == values_name:
            if name not in function.__code__.co_varnames:
                return next((fold for builtin, fold in _FOLDS if look_up_name(function, name) is builtin), None)
        case [ast.Assign([ast.Name(total)], source), *loops], ast.Name(name) if name == total not in parameter_names:
            if not loops:
                return _match_fold(function, [], source, values_name, parameter_names)
            item = ast.unparse(loops[0].target) if isinstance(loops[0], ast.For) else ""
            summation = f"{total} = 0\nfor {item} in {values_name}:\n    {total} += {item}"
            is_new_name = item.isidentifier() and item not in (total, *parameter_names)
            if is_new_name and "\n".join(map(ast.unparse, statements)) == summation:
                return reducers.sum
    return None
