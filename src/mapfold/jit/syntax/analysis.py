"""Questions about a function's syntax tree."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

type FunctionNode = ast.FunctionDef | ast.Lambda
type ComprehensionNode = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class ScopeInfo(NamedTuple):
    """The variable names and the control flow properties of one function.

    Attributes:
        has_early_return: Whether there is a `return` other than the last statement.
    """

    local_names: frozenset[str]
    global_names: frozenset[str]
    is_generator: bool
    has_early_return: bool


def iter_scope_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield `roots` and their descendants, except the bodies of functions and the targets of comprehensions."""
    for node in roots:
        yield node
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                yield from iter_scope_nodes([node.args])
            case ast.comprehension():
                yield from iter_scope_nodes([node.iter, *node.ifs])
            case ast.ClassDef():
                pass
            case _:
                yield from iter_scope_nodes(ast.iter_child_nodes(node))


@lru_cache(maxsize=1024)
def analyze_scope(function: FunctionNode) -> ScopeInfo:
    """Return the facts about `function`."""
    body: list[ast.AST] = [function.body] if isinstance(function, ast.Lambda) else list(function.body)
    nodes = list(iter_scope_nodes(body))
    parameters = function.args
    all_parameters = [*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs]
    all_parameters += filter(None, [parameters.vararg, parameters.kwarg])
    bound_names = {parameter.arg for parameter in all_parameters}.union(*map(_get_bound_names, nodes))
    global_names = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    nonlocal_names = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
    return ScopeInfo(
        local_names=frozenset(bound_names - global_names - nonlocal_names),
        global_names=frozenset(global_names),
        is_generator=any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes),
        has_early_return=any(isinstance(node, ast.Return) and node is not body[-1] for node in nodes),
    )


def get_target_names(comprehension: ComprehensionNode) -> frozenset[str]:
    """Return the variables that are local to `comprehension`."""
    targets = iter_scope_nodes(generator.target for generator in comprehension.generators)
    return frozenset().union(*map(_get_bound_names, targets))


def has_node(roots: Iterable[ast.AST], *node_classes: type[ast.AST]) -> bool:
    """Return whether `roots` contain a node of one of `node_classes`, outside nested functions."""
    return any(isinstance(node, node_classes) for node in iter_scope_nodes(roots))


@lru_cache(maxsize=1024)
def find_item_limit(function: FunctionNode, name: str) -> int | None:
    """Return 1 more than the largest `i` in `name[i]`, or None if `function` uses `name` in any other way."""
    indices = []
    use_count = 0
    for node in ast.walk(function):
        match node:
            case ast.Subscript(ast.Name(identifier), ast.Constant(int(index)), ast.Load()) if identifier == name:
                indices.append(index)
            case ast.Name(identifier, ast.Load()) | ast.AugAssign(ast.Name(identifier)) if identifier == name:
                use_count += 1
    return max(indices) + 1 if indices and len(indices) == use_count else None


def _get_bound_names(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()):
            return [name]
        case ast.alias(name, alias):
            return [alias or name.partition(".")[0]]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            return [name]
        case ast.MatchMapping(rest=str(name)):
            return [name]
    return []
