"""Prove that a reducer carries no state between keys, although it is a class or refers to a mutable table.

`mapfold.udf.references` finds every mutable object that a reducer can reach. This module shows, from the source, that
each is a plain table which the code only reads, and that a class keeps nothing on `self` or on its context.
"""

import ast
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from mapfold.jit.bindings import MISSING
from mapfold.jit.proofs.functions import find_reducer_class, get_statements, look_up_name, overrides_any
from mapfold.jit.source import find_function_node
from mapfold.udf.base import Reducer
from mapfold.udf.references import Reference, iter_references
from mapfold.udf.user_modules import is_user_module
from mapfold.udf.user_packages import get_user_packages

_SCALAR_CLASSES = frozenset([str, bytes, int, float, bool, type(None)])
_MAX_TABLE_DEPTH = 8
_MEASURING_FUNCTIONS = (len, bool)
_COPYING_FUNCTIONS = (dict, enumerate, frozenset, list, max, min, set, sorted, sum, tuple, zip)
_COPYING_METHODS = ("copy", "count", "index", "items", "keys", "values")
_SETTING_GETTERS = ("get", "get_boolean", "get_duration", "get_float", "get_int", "get_size")
_CONTEXT_METHODS = ("counter", "progress", "write", "write_all")


class _FunctionSource:
    """The syntax tree of `function`, with the parent of each node."""

    def __init__(self, function: FunctionType, node: ast.FunctionDef | ast.Lambda) -> None:
        self.function = function
        self.node = node
        self.parents = {child: parent for parent in ast.walk(node) for child in ast.iter_child_nodes(parent)}
        self.parameter_names = [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]

    def iter_uses(self, name: str) -> Iterator[ast.Name]:
        """Yield every occurrence of `name`, including those that a nested scope binds."""
        return (node for node in self.parents if isinstance(node, ast.Name) and node.id == name)

    def is_read_only(self, node: ast.AST, depth: int) -> bool:
        """Return whether the expression `node`, a table with `depth` mutable levels, is used without escaping."""
        if depth == 0:
            return True
        parent = self.parents.get(node)
        call = self.parents.get(parent) if parent else None
        match parent:
            case ast.Subscript(table, ast.Slice(), ast.Load()) if table is node:
                return depth == 1
            case ast.Subscript(table, _, ast.Load()) if table is node:
                return self.is_read_only(parent, depth - 1)
            case ast.Compare(_, [ast.In() | ast.NotIn()], [table]):
                return table is node
            case ast.For(iter=table) | ast.comprehension(iter=table):
                return table is node and depth == 1
            case ast.Attribute(_, name) if isinstance(call, ast.Call) and call.func is parent:
                return self.is_read_only(call, depth - 1) if name == "get" else name in _COPYING_METHODS and depth == 1
            case ast.Call(ast.Name(name), [table], []) if table is node and self._is_outer_name(name):
                functions = _MEASURING_FUNCTIONS + (_COPYING_FUNCTIONS if depth == 1 else ())
                return any(look_up_name(self.function, name) is function for function in functions)
        return False

    def _is_outer_name(self, name: str) -> bool:
        is_parameter = any(isinstance(node, ast.arg) and node.arg == name for node in self.parents)
        return not is_parameter and all(isinstance(use.ctx, ast.Load) for use in self.iter_uses(name))


def is_proved_stateless(reducer: object) -> bool:
    """Return whether the output of `reducer` for a key is certainly independent of the keys before it."""
    reducer_class = find_reducer_class(reducer)
    user_packages = get_user_packages([reducer])
    references = list(iter_references(reducer_class or reducer, "the reducer", user_packages))
    sources = []
    for function in {reference.value for reference in references if type(reference.value) is FunctionType}:
        if is_user_module(function.__globals__.get("__name__"), user_packages):
            node = find_function_node(function)
            if node is None:
                return False
            sources.append(_FunctionSource(function, node))
    setting_names: set[str] = set()
    if reducer_class is not None:
        setup = next((source for source in sources if source.function is reducer_class.setup), None)
        if overrides_any(reducer_class, "setup"):
            if setup is None or not _only_stores_settings(setup, setting_names):
                return False
            sources.remove(setup)
        if not _is_class_stateless(reducer, reducer_class, sources, setting_names):
            return False
    if any(
        isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
        for source in sources
        for node in source.parents
    ):
        return False
    return _are_tables_read_only([reference for reference in references if reference.is_mutable], sources)


def _are_tables_read_only(references: list[Reference], sources: list[_FunctionSource]) -> bool:
    """Return whether each of the mutable `references` is, or is inside, a plain table that `sources` only read."""
    table_names = set()
    for name, table, _, _, assigned_name in references:
        readers = [source for source in sources if look_up_name(source.function, name) is table]
        if assigned_name or table is None:
            return False
        if not readers:  # An item of a table has the name of that table.
            continue
        depth = _measure_depth(table)
        table_uses = [(source, use) for source in readers for use in source.iter_uses(name)]
        if not depth or not all(source.is_read_only(use, depth) for source, use in table_uses):
            return False
        table_names.add(name)
    return all(reference.name in table_names for reference in references)


def _measure_depth(value: Any, max_depth: int = _MAX_TABLE_DEPTH) -> int | None:
    """Return the number of levels of `value` above which everything is immutable, or None if it is not plain data."""
    if type(value) in _SCALAR_CLASSES:
        return 0
    if type(value) not in (dict, frozenset, list, set, tuple) or not max_depth:
        return None
    items = [*value, *value.values()] if type(value) is dict else value
    depths = {_measure_depth(item, max_depth - 1) for item in items if type(item) not in _SCALAR_CLASSES}
    if None in depths:
        return None
    depth = max(filter(None, depths), default=0)
    return depth if not depth and type(value) in (frozenset, tuple) else depth + 1


def _is_class_stateless(
    reducer: object, reducer_class: type[Reducer], sources: list[_FunctionSource], setting_names: set[str]
) -> bool:
    """Return whether the methods only read `self`, and use the context only for their output and for settings."""
    if overrides_any(reducer_class, "run", "cleanup", "__getattribute__", "__getattr__", "__setattr__", "__new__"):
        return False
    if reducer is reducer_class:
        attributes = {}
        if overrides_any(reducer_class, "__init__"):
            return False
    else:
        attributes = vars(reducer)
        # The constructor has already run, in the driver.
        sources[:] = [source for source in sources if source.function is not reducer_class.__init__]
    members = {name: member for base in reversed(reducer_class.__mro__) for name, member in vars(base).items()}
    methods = [source for source in sources if any(source.function is member for member in members.values())]
    reduce_method = next((source for source in methods if source.function is reducer_class.reduce), None)
    if reduce_method is None or len(reduce_method.parameter_names) != 4 or "reduce" in attributes:
        return False

    def is_attribute_read(source: _FunctionSource, use: ast.Name) -> bool:
        attribute = source.parents[use]
        if not isinstance(attribute, ast.Attribute) or attribute.attr in ("setup", "__init__"):
            return False
        value = attributes.get(attribute.attr, members.get(attribute.attr, MISSING))
        is_method = isinstance(value, staticmethod) or any(value is method.function for method in methods)
        if attribute.attr in setting_names or (is_method and attribute.attr not in attributes):
            return True
        depth = _measure_depth(value)
        return depth is not None and source.is_read_only(attribute, depth)

    for source in methods:
        if not source.parameter_names or any(source.iter_uses("super")):
            return False
        if not all(is_attribute_read(source, use) for use in source.iter_uses(source.parameter_names[0])):
            return False
    context_uses = reduce_method.iter_uses(reduce_method.parameter_names[3])
    return all(_is_output_or_setting(reduce_method, use) for use in context_uses)


def _is_output_or_setting(source: _FunctionSource, context_use: ast.Name) -> bool:
    attribute = source.parents[context_use]
    if not isinstance(attribute, ast.Attribute):
        return False
    if attribute.attr == "conf":
        return getattr(source.parents[attribute], "attr", None) in _SETTING_GETTERS
    return attribute.attr in _CONTEXT_METHODS


def _only_stores_settings(setup: _FunctionSource, setting_names: set[str]) -> bool:
    """Return whether `setup` only assigns constants and settings to attributes. Add these to `setting_names`."""
    if len(setup.parameter_names) != 2:
        return False
    self_name, context_name = setup.parameter_names

    def is_setting(node: ast.expr) -> bool:
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(ast.Name(name), "conf"), getter), arguments, []):
                return name == context_name and getter in _SETTING_GETTERS and all(map(is_setting, arguments))
            case ast.Subscript(ast.Attribute(ast.Name(name), "conf"), ast.Constant()):
                return name == context_name
            case ast.Call(ast.Name(name), [argument], []):
                return any(look_up_name(setup.function, name) is cast for cast in (int, float)) and is_setting(argument)
        return isinstance(node, ast.Constant)

    for statement in get_statements(setup.node):
        match statement:
            case ast.Assign([ast.Attribute(ast.Name(name), attribute)], value) if name == self_name and is_setting(
                value
            ):
                setting_names.add(attribute)
            case _:
                return False
    return True
