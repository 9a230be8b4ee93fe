"""Evaluate a function that only rearranges the fields of its argument, on all rows of a batch at once.

`lambda row: (row["id"], {"name": row["name"]})` selects columns and regroups them, and so needs no work for each row.
"""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from inspect import CO_GENERATOR
from types import FunctionType, NoneType
from typing import Any

import pyarrow as pa

from mapfold.jit.source import find_function_node
from mapfold.native.source import FunctionNode
from mapfold.records.batch import as_column
from mapfold.records.column_types import OBJECT_TYPE, is_dict_type, is_tuple_type, make_tuple_column
from mapfold.records.columns import normalize_column

_MAX_CONSTANT_LENGTH = 64  # A constant is repeated for each row.


class NotColumnarError(Exception):
    """The function must be called for each row, which is also how its errors are raised."""


def apply_function(function: Callable[..., Any] | None, argument: pa.Array) -> pa.Array:
    """Return the column of the results of `function` for the rows of `argument`, or raise `NotColumnarError`."""
    if type(function) is operator.itemgetter:
        fields = [_get_item(argument, index) for index in function.__reduce__()[1]]
        return fields[0] if len(fields) == 1 else make_tuple_column(fields)
    node, parameter_name = _get_function_node(function)
    variables = {parameter_name: argument}
    if isinstance(node, ast.Lambda):
        return _evaluate(node.body, variables)
    for statement in node.body:
        match statement:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Assign([target], value):
                _assign(target, _evaluate(value, variables), variables)
            case ast.Return(ast.expr() as value):
                return _evaluate(value, variables)
            case _:
                break
    raise NotColumnarError


def is_read_only(function: Callable[..., Any] | None, argument: pa.Array) -> bool:
    """Return whether `function` takes only immutable fields from a row of `argument`, and so cannot change the row."""
    try:
        node, parameter_name = _get_function_node(function)
        columns = (_evaluate(use, {parameter_name: argument[:0]}) for use in _iter_uses(node, parameter_name))
        return not any(_is_mutable_type(column.type) for column in columns)
    except NotColumnarError:
        return False


def get_tuple_fields(column: pa.Array, field_count: int | None = None) -> list[pa.Array]:
    """Return the fields of `column`, or raise `NotColumnarError` unless each row is a tuple of `field_count` items."""
    if not is_tuple_type(column.type) or column.null_count or not column.type.num_fields:
        raise NotColumnarError
    if field_count not in (None, column.type.num_fields):
        raise NotColumnarError
    fields: list[pa.Array] = column.flatten()
    return fields


def require_utf8(column: pa.Array) -> None:
    """Raise `NotColumnarError` if `column` has undecodable text, which a record function writes in another encoding."""
    if column.type == pa.string():
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            raise NotColumnarError from None


def _get_function_node(function: object) -> tuple[FunctionNode, str]:
    """Return the syntax tree of `function` and the name of its only parameter."""
    node = find_function_node(function) if type(function) is FunctionType else None
    if node is None or node.args.vararg or node.args.kwarg or node.args.kwonlyargs:
        raise NotColumnarError
    assert isinstance(function, FunctionType)
    code = function.__code__
    has_outer_store = any(isinstance(child, ast.Global | ast.Nonlocal) for child in ast.walk(node))
    if code.co_argcount != 1 or has_outer_store or code.co_flags & CO_GENERATOR:
        raise NotColumnarError
    return node, code.co_varnames[0]


def _iter_uses(node: ast.AST, name: str) -> Iterator[ast.expr]:
    """Yield the longest field access at each use of the variable `name` in `node`, except in `... is None`."""
    match node:
        case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant()]) if _is_field_access(left, name):
            return
        case ast.expr() if _is_field_access(node, name):
            yield node
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _iter_uses(child, name)


def _is_field_access(node: ast.expr, name: str) -> bool:
    """Return whether `node` is the variable `name`, or reads a field of it by constant subscripts."""
    match node:
        case ast.Subscript(value, ast.Constant(), ast.Load()):
            return _is_field_access(value, name)
        case ast.Call(ast.Attribute(value, "get"), [ast.Constant()], []):
            return _is_field_access(value, name)
    return isinstance(node, ast.Name) and node.id == name


def _is_mutable_type(data_type: pa.DataType) -> bool:
    return bool(data_type == OBJECT_TYPE or pa.types.is_nested(data_type))


def _assign(target: ast.expr, column: pa.Array, variables: dict[str, pa.Array]) -> None:
    match target:
        case ast.Name(name):
            variables[name] = column
        case ast.Tuple(items):
            for item, field in zip(items, get_tuple_fields(column, len(items)), strict=True):
                _assign(item, field, variables)
        case _:
            raise NotColumnarError


def _evaluate(node: ast.expr, variables: Mapping[str, pa.Array]) -> pa.Array:
    match node:
        case ast.Name(name) if name in variables:
            return variables[name]
        case ast.Constant(value) if type(value) in (NoneType, bool, int, float, str):
            if len(repr(value)) <= _MAX_CONSTANT_LENGTH:
                return as_column(value, len(next(iter(variables.values()))))
        case ast.Subscript(value, ast.Constant(index)):
            return _get_item(_evaluate(value, variables), index)
        case ast.Call(ast.Attribute(value, "get"), [ast.Constant(str(name))], []):
            return _get_item(_evaluate(value, variables), name)
        case ast.Tuple([_, *_] as items):
            return make_tuple_column([field for item in items for field in _evaluate_items(item, variables)])
        case ast.BinOp(left, ast.Add(), right):
            operands = (get_tuple_fields(_evaluate(operand, variables)) for operand in (left, right))
            return make_tuple_column([field for fields in operands for field in fields])
        case ast.Dict(keys, values):
            entries = (_evaluate_entries(key, value, variables) for key, value in zip(keys, values, strict=True))
            return _create_rows({name: field for fields in entries for name, field in fields.items()})
        case ast.BinOp(left, ast.BitOr(), right):
            return _create_rows(_evaluate_entries(None, left, variables) | _evaluate_entries(None, right, variables))
    raise NotColumnarError


def _evaluate_items(node: ast.expr, variables: Mapping[str, pa.Array]) -> list[pa.Array]:
    """Return the fields that `node` contributes to a tuple display."""
    if isinstance(node, ast.Starred):
        return get_tuple_fields(_evaluate(node.value, variables))
    return [_evaluate(node, variables)]


def _evaluate_entries(key: ast.expr | None, value: ast.expr, variables: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return the fields that `key: value`, or `**value` if `key` is None, contributes to a dict display."""
    column = _evaluate(value, variables)
    match key:
        case None:
            return _get_row_fields(column)
        # A dict's fields have only Arrow's meaning, which has no tuples and no encoded objects.
        case ast.Constant(str(name)) if name.isprintable() and column.type != OBJECT_TYPE:
            if not is_tuple_type(column.type):
                require_utf8(column)
                return {name: column}
    raise NotColumnarError


def _create_rows(fields: Mapping[str, pa.Array]) -> pa.Array:
    rows = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    if is_tuple_type(rows.type):
        raise NotColumnarError
    return rows


def _get_row_fields(rows: pa.Array) -> dict[str, pa.Array]:
    """Return the fields of `rows` by name, or raise `NotColumnarError` unless each row is a dict."""
    if not is_dict_type(rows.type) or rows.null_count or len(set(rows.type.names)) < rows.type.num_fields:
        raise NotColumnarError
    return dict(zip(rows.type.names, rows.flatten(), strict=True))


def _get_item(column: pa.Array, index: object) -> pa.Array:
    """Return the column of `row[index]` for each row of `column`."""
    if type(index) is int:
        fields = get_tuple_fields(column)
        if -len(fields) <= index < len(fields):
            return fields[index]
    elif type(index) is str:
        field = _get_row_fields(column).get(index)
        if field is not None and not is_tuple_type(field.type):
            return normalize_column(field)
    raise NotColumnarError
