"""The operators that pipelines add to the engine's. Each converts one batch at a time, and has no state."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.records.batch import Batch, as_batch
from mapfold.udf.operator import Operator, OutputSink

if TYPE_CHECKING:
    from mapfold.task.context import OperatorContext
    from mapfold.task.input_iterator import InputIterator

_PRIORITY_LIMIT = 2**63
_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15


class _StatelessOperator(Operator):
    def find_mutable_state(self) -> None:
        return None


class RecordConverter(_StatelessOperator):
    """Emits one record for each input record."""

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        for batch in batches:
            emit(self.convert_batch(as_batch(batch)), source_rows=range(len(batch)))

    @abstractmethod
    def convert_batch(self, batch: Batch) -> Batch:
        """Return the output records of `batch`."""


def compute_priorities(indices: pa.Array, seed: int) -> npt.NDArray[np.int64]:
    """Return a uniform non-negative integer for each of `indices`: that output of SplitMix64, seeded with `seed`.

    Unlike NumPy's generators, it computes any output directly, and its sequence cannot change between releases.
    """
    initial_state = _mix_bits(np.array([seed % 2**64], np.uint64))
    states = initial_state + (indices.to_numpy().astype(np.uint64) + np.uint64(1)) * np.uint64(_SPLITMIX_INCREMENT)
    return (_mix_bits(states) >> 1).astype(np.int64)


def _mix_bits(states: npt.NDArray[np.uint64]) -> npt.NDArray[np.uint64]:
    states = (states ^ states >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    states = (states ^ states >> 27) * np.uint64(0x94D049BB133111EB)
    return states ^ states >> 31


@dataclass(frozen=True)
class PriorityAssigner(RecordConverter):
    """Replaces each key, which is the record's index, with its priority for `seed`."""

    seed: int

    @property
    def name(self) -> str:
        return f"shuffle({self.seed})"

    def convert_batch(self, batch: Batch) -> Batch:
        return Batch(pa.array(compute_priorities(batch.keys, self.seed)), batch.values)


@dataclass(frozen=True)
class PrioritySampler(_StatelessOperator):
    """Selects each record with probability `fraction`, by its key, which is the record's index."""

    fraction: float
    seed: int

    @property
    def name(self) -> str:
        return f"sample({self.fraction}, {self.seed})"

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        for batch in map(as_batch, batches):
            rows = np.flatnonzero(compute_priorities(batch.keys, self.seed) < int(self.fraction * _PRIORITY_LIMIT))
            if len(rows):
                emit(Batch(pa.nulls(len(rows)), batch.values.take(rows)))


class RecordCounter(_StatelessOperator):
    """Emits the number of records in each batch."""

    @property
    def name(self) -> str:
        return "count"

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        for batch in batches:
            emit(Batch(pa.nulls(1), pa.array([len(batch)])))
