"""The built-in reducer `quantiles`.

It is exact. The result of a rank sketch depends on how the values were divided among tasks, and the relative error of
a value sketch is useless for values such as timestamps.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.errors import ArgumentTypeError, RowError, ValidationError, truncated_repr
from mapfold.kernels.buffers import IntArray, view_numbers, wrap_numbers
from mapfold.kernels.key_fields import from_ordered_bits, to_ordered_bits
from mapfold.records.batch import as_column
from mapfold.records.column_types import make_tuple_column
from mapfold.records.columns import to_list
from mapfold.shuffle.grouping import SpillableGroup
from mapfold.udf.aggregator_base import HolisticAggregator
from mapfold.udf.arithmetic import get_total_order_key

type _SortKeys = npt.NDArray[Any]

_SAMPLE_SIZE = 4096


class QuantilesAggregator(HolisticAggregator):
    """For each of `fractions`, the smallest value that at least this fraction of the values does not exceed."""

    def __init__(self, fractions: Sequence[object]) -> None:
        super().__init__("quantiles")
        if not fractions:
            raise ValidationError("reducers.quantiles needs at least one fraction, as in quantiles(0.5, 0.99)")
        for fraction in fractions:
            if not isinstance(fraction, Real) or isinstance(fraction, bool):
                raise ArgumentTypeError(f"reducers.quantiles takes numbers, not {truncated_repr(fraction)}")
            if not 0 <= float(fraction) <= 1:
                raise ValidationError(f"reducers.quantiles takes fractions from 0 to 1, not {fraction}")
        self._fractions = [Fraction(str(fraction)) for fraction in fractions]  # The float 0.07 is above 7/100.

    def __repr__(self) -> str:
        return f"{super().__repr__()}({', '.join(str(float(fraction)) for fraction in self._fractions)})"

    def fold(self, values: pa.Array, group_indices: IntArray, group_count: int) -> pa.Array:
        number_type = _get_number_type(values)
        sort_keys = _to_sort_keys(values, number_type)
        group_sizes = np.bincount(group_indices, minlength=group_count)
        group_starts = np.cumsum(group_sizes) - group_sizes
        try:
            for start, size in zip(group_starts.tolist(), group_sizes.tolist(), strict=True):
                sort_keys[start : start + size].sort()
        except (TypeError, ValueError) as error:
            raise _make_comparison_error(values[start : start + size], error) from None
        distinct_sizes, size_indices = np.unique(group_sizes, return_inverse=True)
        ranks = np.array([self._compute_ranks(size) for size in distinct_sizes.tolist()])[size_indices]
        return _to_result_column(sort_keys[group_starts + ranks.T], number_type)

    def fold_large_group(self, group: SpillableGroup, directory: Path, limit_bytes: int) -> pa.Array:
        number_types = {_get_number_type(batch.values) for batch in group}
        number_type = number_types.pop() if len(number_types) == 1 else None

        def read_sort_keys() -> Iterator[_SortKeys]:
            return (_to_sort_keys(batch.values, number_type) for batch in group)

        try:
            sort_keys = _select_ranks(read_sort_keys, self._compute_ranks(group.row_count), group.row_count)
        except (TypeError, ValueError) as error:
            raise _make_comparison_error(group.read_batch(0).values, error) from None
        return _to_result_column(sort_keys[:, np.newaxis], number_type)

    def _compute_ranks(self, value_count: int) -> list[int]:
        return [max(math.ceil(fraction * value_count) - 1, 0) for fraction in self._fractions]


def _select_ranks(read_sort_keys: Callable[[], Iterator[_SortKeys]], ranks: list[int], key_count: int) -> _SortKeys:
    """Return the keys that have `ranks` in sorted order, in bounded memory and a few passes over `key_count` keys.

    Each round counts the keys at and between some pivots, and samples new pivots from the intervals that have a rank.
    """
    pivots = _sample_keys(read_sort_keys(), key_count)
    while True:
        bucket_count = 2 * len(pivots) + 1
        counts = np.zeros(bucket_count, np.int64)
        for keys in read_sort_keys():
            counts += np.bincount(_find_buckets(pivots, keys), minlength=bucket_count)
        buckets = np.searchsorted(np.cumsum(counts), ranks, side="right")
        intervals = np.unique(buckets[buckets % 2 == 0])
        if not len(intervals):
            return pivots[buckets // 2]
        candidates = (keys[np.isin(_find_buckets(pivots, keys), intervals)] for keys in read_sort_keys())
        sample = _sample_keys(candidates, int(counts[intervals].sum()))
        # A pivot that is not next to a rank would only slow the search.
        bound_indices = np.clip([(buckets - 1) // 2, buckets // 2], 0, len(pivots) - 1)
        pivots = np.unique(np.concatenate([pivots[bound_indices.ravel()], sample]))


def _sample_keys(arrays: Iterator[_SortKeys], key_count: int) -> _SortKeys:
    """Return up to `_SAMPLE_SIZE` of the `key_count` keys of `arrays`, sorted and distinct."""
    stride = math.ceil(key_count / _SAMPLE_SIZE)
    samples = []
    offset = 0
    for keys in arrays:
        samples.append(keys[offset::stride].copy())
        offset = (offset - len(keys)) % stride
    return np.unique(np.concatenate(samples))


def _find_buckets(pivots: _SortKeys, keys: _SortKeys) -> IntArray:
    """Return `2 * i + 1` for a key that equals `pivots[i]`, and `2 * i` for one in the interval before it."""
    indices = np.searchsorted(pivots, keys)
    buckets: IntArray = 2 * indices + (pivots[np.minimum(indices, len(pivots) - 1)] == keys)
    return buckets


class _ObjectKey(tuple[Any, str]):
    """The sort key of `value`. Its repr orders equal values, such as 1 and 1.0, independently of the input order."""

    value: Any

    def __new__(cls, value: Any) -> Self:
        key = super().__new__(cls, (get_total_order_key(value), repr(value)))
        key.value = value
        return key


def _get_number_type(values: pa.Array) -> pa.DataType | None:
    return values.type if values.type in (pa.int64(), pa.float64()) and not values.null_count else None


def _to_sort_keys(values: pa.Array, number_type: pa.DataType | None) -> _SortKeys:
    """Return a new array that sorts as `values` do: of integers if they have a `number_type`, or else of objects."""
    if number_type is not None:
        numbers = view_numbers(values)
        return to_ordered_bits(numbers) if number_type == pa.float64() else numbers.copy()
    objects = to_list(values)
    if any(value is None for value in objects):
        raise RowError("cannot take the quantiles of None")
    return np.fromiter(map(_ObjectKey, objects), object, len(objects))


def _to_result_column(sort_keys: _SortKeys, number_type: pa.DataType | None) -> pa.Array:
    """Convert `sort_keys`, which has a row for each fraction and a column for each group, to tuples of values."""
    if number_type is None:
        return make_tuple_column([as_column([key.value for key in keys], len(keys)) for keys in sort_keys])
    numbers = np.ascontiguousarray(sort_keys)
    return make_tuple_column(
        [wrap_numbers(from_ordered_bits(keys) if number_type == pa.float64() else keys) for keys in numbers]
    )


def _make_comparison_error(values: pa.Array, error: Exception) -> RowError:
    return RowError(f"cannot take the quantiles of {truncated_repr(to_list(values))}: {error}")
