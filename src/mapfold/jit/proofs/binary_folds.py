"""Recognize a function of two values that adds them, or takes their minimum or maximum.

A map task can apply such a fold in place, without buffering values or calling the function.
"""

import ast
import operator
from types import FunctionType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold import reducers
from mapfold.jit.proofs.functions import get_statements, look_up_name
from mapfold.jit.source import find_function_node
from mapfold.kernels.buffers import view_numbers
from mapfold.records.column_types import is_tuple_type
from mapfold.udf.aggregator_base import Aggregator

_FOLDS = ((operator.add, reducers.sum), (operator.iadd, reducers.sum), (min, reducers.min), (max, reducers.max))
_NEGATIVE_ZERO_BITS = -(2**63)


class BinaryFold(NamedTuple):
    """A function that computes `aggregator` for numbers or, if `field_count` is set, for each field of tuples."""

    aggregator: Aggregator
    field_count: int | None = None

    def accepts_values(self, values: pa.Array) -> bool:
        """Return whether the accumulator of `aggregator` has exactly the function's result for `values`."""
        if self.field_count is None:
            return _are_plain_numbers(values)
        has_fields = is_tuple_type(values.type) and values.type.num_fields == self.field_count
        return has_fields and all(map(_are_plain_numbers, values.flatten()))


def find_binary_fold(function: object) -> BinaryFold | None:
    """Return the fold that `function(a, b)` computes, or None if it may do anything else."""
    if type(function) is not FunctionType:
        return _find_builtin_fold(function)
    node = find_function_node(function)
    if node is None or function.__code__.co_argcount != 2 or function.__code__.co_nlocals != 2:
        return None
    names = function.__code__.co_varnames
    match get_statements(node):
        case [ast.Return(ast.BinOp() as result)] if _is_sum(result, *names):
            return BinaryFold(reducers.sum)
        case [ast.Return(ast.Call(ast.Name(name), [ast.Name(first), ast.Name(second)], []))]:
            if name not in names and {first, second} == set(names):
                return _find_builtin_fold(look_up_name(function, name))
        case [ast.Return(ast.Tuple([_, *_] as items))]:
            if all(_is_sum(item, *(f"{name}[{index}]" for name in names)) for index, item in enumerate(items)):
                return BinaryFold(reducers.sum, len(items))
    return None


def _find_builtin_fold(function: object) -> BinaryFold | None:
    return next((BinaryFold(aggregator) for builtin, aggregator in _FOLDS if function is builtin), None)


def _is_sum(node: ast.expr, first: str, second: str) -> bool:
    """Return whether `node` adds the expressions `first` and `second`, in either order."""
    return ast.unparse(node) in (f"{first} + {second}", f"{second} + {first}")


def _are_plain_numbers(values: pa.Array) -> bool:
    """Return whether `values` are integers, or floats other than NaN and -0.0.

    An accumulator starts a sum at 0.0, which changes the sign of -0.0, and it orders these two values as keys.
    """
    if values.null_count or values.type != pa.float64():
        return bool(values.type == pa.int64() and not values.null_count)
    numbers = view_numbers(values)
    return not (np.isnan(numbers).any() or (numbers.view(np.int64) == _NEGATIVE_ZERO_BITS).any())
