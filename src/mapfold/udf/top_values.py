"""The built-in reducer `top`."""

import heapq
import operator
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from mapfold.errors import ArgumentTypeError, RowError, ValidationError, truncated_repr
from mapfold.kernels.buffers import IntArray
from mapfold.records.batch import as_column
from mapfold.records.column_types import make_tuple_column
from mapfold.records.columns import to_list
from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.arithmetic import get_total_order_key


class TopAggregator(Aggregator):
    """The `n` largest values by `key`, in descending order. Ties stay in input order.

    A partial result is `(largest_value, following_values)`. A raw value has None in place of the list, so `prepare`
    keeps its column as it is.
    """

    is_combiner = False
    is_commutative = False

    def __init__(self, n: int, key: Callable[[Any], Any] | None) -> None:
        super().__init__("top")
        if isinstance(n, bool) or not hasattr(n, "__index__"):
            raise ArgumentTypeError(f"n of reducers.top must be an integer, not {truncated_repr(n)}")
        if n < 1:
            raise ValidationError(f"n of reducers.top must be at least 1, not {n}")
        if key is not None and not callable(key):
            raise ArgumentTypeError(f"key of reducers.top must be a function, not {truncated_repr(key)}")
        self._value_count = operator.index(n)
        self._key = key

    def __repr__(self) -> str:
        return f"{super().__repr__()}({self._value_count})"

    def prepare(self, values: pa.Array) -> pa.Array:
        return make_tuple_column([values, pa.nulls(len(values))])

    def fold(self, values: pa.Array, group_indices: IntArray, group_count: int) -> pa.Array:
        groups: list[list[Any]] = [[] for _ in range(group_count)]
        for group_index, (value, following_values) in zip(group_indices.tolist(), to_list(values), strict=True):
            groups[group_index].append(value)
            if following_values:
                groups[group_index] += following_values
        results = [self._select_largest(group) for group in groups]
        largest_values = as_column([result[0] for result in results], group_count)
        return make_tuple_column([largest_values, as_column([result[1:] or None for result in results], group_count)])

    def finish(self, values: pa.Array) -> pa.Array:
        return as_column([[value, *(following or ())] for value, following in to_list(values)], len(values))

    def _select_largest(self, values: list[Any]) -> list[Any]:
        sort_keys = values if self._key is None else _compute_sort_keys(self._key, values)
        if not set(map(type, sort_keys)) <= {int, str}:
            sort_keys = list(map(get_total_order_key, sort_keys))
        try:
            indices = heapq.nlargest(self._value_count, range(len(values)), key=sort_keys.__getitem__)
        except (TypeError, ValueError) as error:
            raise RowError(f"cannot take the top of {truncated_repr(values)}: {error}") from None
        return [values[index] for index in indices]


def _compute_sort_keys(key: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    sort_keys = []
    for value in values:
        try:
            sort_keys.append(key(value))
        except Exception as error:
            error.add_note(f"  value:  {truncated_repr(value)}")
            raise
    return sort_keys
