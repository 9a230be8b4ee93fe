"""Built-in reducers: `Job(mapper=words, reducer=mapfold.reducers.sum)`, or `dataset.aggregate_by_key(reducers.sum)`.

They accept groups of any size, and need no combiner.
"""

from collections.abc import Callable, Iterable
from typing import Any

from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.aggregators import CountAggregator, MeanAggregator, MinMaxAggregator, SumAggregator
from mapfold.udf.distinct_counts import ApproximateCountAggregator, DistinctCountAggregator
from mapfold.udf.quantiles import QuantilesAggregator
from mapfold.udf.top_values import TopAggregator

__all__ = ["approx_count_distinct", "count", "count_distinct", "max", "mean", "min", "quantiles", "sum", "top"]

sum = SumAggregator("sum")
count = CountAggregator("count")
mean = MeanAggregator("mean")
min = MinMaxAggregator("min")
max = MinMaxAggregator("max")
count_distinct = DistinctCountAggregator("count_distinct")
approx_count_distinct = ApproximateCountAggregator("approx_count_distinct")


def top(n: int, key: Callable[[Any], Any] | None = None) -> Aggregator:
    """Return a reducer that emits a list of the largest values: `sorted(values, key=key, reverse=True)[:n]`.

    Args:
        n: The maximum length of the list.
        key: A function that returns the sort key of a value. By default the values themselves are compared.
    """
    return TopAggregator(n, key)


def quantiles(*fractions: float | Iterable[float]) -> Aggregator:
    """Return a reducer that emits a tuple of exact quantiles. Each is one of the values, not an interpolation.

    Args:
        fractions: Numbers from 0 to 1, or one list of them. The quantile for 0.9 is the smallest value that at least
            90% of the values do not exceed.
    """
    if len(fractions) == 1 and isinstance(fractions[0], Iterable):
        return QuantilesAggregator(list(fractions[0]))
    return QuantilesAggregator(fractions)
