"""The built-in reducers. Each is a fold that accepts its own results, so it can be its own combiner."""

from abc import abstractmethod
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.errors import RowError, truncated_repr
from mapfold.kernels.buffers import IntArray, wrap_numbers
from mapfold.records.batch import as_column
from mapfold.records.column_types import OBJECT_TYPE, is_dict_type, is_tuple_type, make_tuple_column
from mapfold.records.columns import to_list
from mapfold.udf.accumulators import Accumulator, ExtremumAccumulator, SumAccumulator
from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.arithmetic import compute_mean, compute_sum, find_extremum


class _BuiltInAggregator(Aggregator):
    """Folds 64-bit numbers with an accumulator, and other values as Python objects."""

    @abstractmethod
    def create_accumulator(self) -> Accumulator:
        """Return an empty accumulator."""

    def fold(self, values: pa.Array, group_indices: IntArray, group_count: int) -> pa.Array:
        accumulator = self.create_accumulator()
        if accumulator.add(values, np.ascontiguousarray(group_indices, np.int32), group_count):
            return accumulator.get_results()
        return self._fold_objects(values, group_indices, group_count)

    @abstractmethod
    def _reduce_objects(self, values: list[Any]) -> Any:
        """Fold the `values` of one group as Python objects."""

    def _fold_objects(self, values: pa.Array, group_indices: IntArray, group_count: int) -> pa.Array:
        """Compute `fold` for `values` that the accumulator rejects."""
        groups: list[list[Any]] = [[] for _ in range(group_count)]
        for group_index, value in zip(group_indices.tolist(), to_list(values), strict=True):
            groups[group_index].append(value)
        results = []
        for group in groups:
            try:
                results.append(self._reduce_objects(group))
            except (TypeError, ValueError, ArithmeticError) as error:
                raise RowError(f"cannot take the {self.__name__} of {truncated_repr(group)}: {error}") from None
        return as_column(results, group_count)


class SumAggregator(_BuiltInAggregator):
    """The sum of the values, without integer overflow."""

    def prepare(self, values: pa.Array) -> pa.Array:
        """Reject any of `values` that cannot be added, while its row still identifies an input record."""
        if is_tuple_type(values.type) and values.type.num_fields and not values.null_count:
            return make_tuple_column([SumAggregator.prepare(self, field) for field in values.flatten()])
        if values.null_count or values.type in (pa.string(), pa.binary(), OBJECT_TYPE) or is_dict_type(values.type):
            objects = to_list(values)
            for row, value in enumerate(objects):
                if value is None or (isinstance(value, str | bytes | list | dict) and not isinstance(value, Counter)):
                    raise RowError(f"cannot take the {self.__name__} of {truncated_repr(value)}", row)
            if any(map(_is_numpy_number, objects)):  # Python's numbers can be added as a column.
                return as_column([item.item() if _is_numpy_number(item) else item for item in objects], len(objects))
        return values

    def create_accumulator(self) -> Accumulator:
        return SumAccumulator()

    def _reduce_objects(self, values: list[Any]) -> Any:
        return compute_sum(values)


class CountAggregator(SumAggregator):
    """The number of values."""

    is_combiner = False

    def prepare(self, values: pa.Array) -> pa.Array:
        return _create_ones(len(values))


class MeanAggregator(SumAggregator):
    """The arithmetic mean. A partial result is a `(total, value_count)` tuple."""

    is_combiner = False

    def prepare(self, values: pa.Array) -> pa.Array:
        return make_tuple_column([super().prepare(values), _create_ones(len(values))])

    def _fold_objects(self, values: pa.Array, group_indices: IntArray, group_count: int) -> pa.Array:
        field_aggregator = SumAggregator(self.__name__)
        return make_tuple_column(
            [field_aggregator.fold(field, group_indices, group_count) for field in values.flatten()]
        )

    def finish(self, values: pa.Array) -> pa.Array:
        return as_column([compute_mean(total, value_count) for total, value_count in to_list(values)], len(values))


class MinMaxAggregator(_BuiltInAggregator):
    """The minimum or maximum. Floats are compared as keys are, so NaN cannot make the result depend on order."""

    is_commutative = False  # The first of several objects that compare equal is the result.

    def create_accumulator(self) -> Accumulator:
        return ExtremumAccumulator(is_minimum=self.__name__ == "min")

    def _reduce_objects(self, values: list[Any]) -> Any:
        return find_extremum(values, is_minimum=self.__name__ == "min")


def _create_ones(row_count: int) -> pa.Array:
    """Return `row_count` ones. `pa.repeat` takes ten times as long."""
    return wrap_numbers(np.ones(row_count, np.int64))


def _is_numpy_number(value: Any) -> bool:
    return isinstance(value, np.generic) and value.dtype.kind in "biufc"
