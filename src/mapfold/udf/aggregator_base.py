"""The interface of the built-in reducers. A job's validation needs it, so it imports neither NumPy nor Arrow."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

    from mapfold.kernels.buffers import IntArray
    from mapfold.shuffle.grouping import SpillableGroup
    from mapfold.udf.accumulators import Accumulator


class Aggregator(ABC):
    """A reducer that computes `finish(fold(prepare(values)))`.

    `fold` may run on subsets of a group, and again on their results.
    """

    # Whether `prepare` and `finish` preserve the values, so that the fold can precede any other reducer.
    is_combiner = True
    # Whether the result is independent of the order of the values, apart from the rounding of floats.
    is_commutative = True

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __repr__(self) -> str:
        return f"mapfold.reducers.{self.__name__}"

    def prepare(self, values: pa.Array) -> pa.Array:
        """Convert each of the raw `values` to a partial result."""
        return values

    def create_accumulator(self) -> Accumulator | None:
        """Return an empty accumulator that folds partial results in place if they are numbers, if there is one."""
        return None

    @abstractmethod
    def fold(self, values: pa.Array, group_indices: IntArray, group_count: int) -> pa.Array:
        """Return one value for each of `group_count` non-empty groups. `values[i]` is in group `group_indices[i]`."""

    def finish(self, values: pa.Array) -> pa.Array:
        """Convert each of the folded `values` to a final result."""
        return values


class HolisticAggregator(Aggregator):
    """A reducer with no partial result of bounded size. `fold` receives entire groups, in order, in a reduce task."""

    is_combiner = False

    @abstractmethod
    def fold_large_group(self, group: SpillableGroup, directory: Path, limit_bytes: int) -> pa.Array:
        """Return a column with the one result for the raw values of `group`, which may exceed memory.

        Data beyond `limit_bytes` must spill to `directory`.
        """
