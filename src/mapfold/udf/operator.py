"""The interface through which a task runs a mapper, a combiner or a reducer of any type."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol

from mapfold.conf.configuration import Configuration

if TYPE_CHECKING:
    import pyarrow as pa

    from mapfold.records.batch import Batch
    from mapfold.task.context import OperatorContext
    from mapfold.task.input_iterator import InputIterator
    from mapfold.udf.aggregator_base import Aggregator


class OutputSink(Protocol):
    """The destination of an operator's output batches."""

    def __call__(self, batch: Batch, source_rows: Sequence[int] | None = None) -> None:
        """Emit `batch` without a copy, so the caller must not modify its buffers afterwards.

        Row `i` of `batch` came from row `source_rows[i]` of the current input batch. With `source_rows`, a downstream
        error in an output row is reported with its input record.
        """


class Operator(ABC):
    """A transformation from a stream of input batches to a stream of output batches.

    An operator pulls its input and pushes its output, because `Mapper.run` and external programs read at their own
    rate, and one record can produce unbounded output. `mapfold.task.operators.resolve_operator` returns the operator
    for any user code. An instance of a subclass can also be passed to `Job` as a mapper, a combiner or a reducer.

    Attributes:
        aggregator: The fold that this operator computes, if it can be applied to partial results in the map tasks.
        integer_fold: The fold that this operator computes for the values that `can_fold` accepts, such as integers.
        is_identity: Whether the output equals the input, so that a reduce task need not assemble groups.
    """

    aggregator: Aggregator | None = None
    integer_fold: Aggregator | None = None
    is_identity = False

    @property
    def name(self) -> str:
        """The name for log messages."""
        return type(self).__name__

    @abstractmethod
    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        """Consume `batches`, and pass each output batch to `emit`.

        A mapper's input batches are `Batch` or `ObjectBatch`; a combiner's and a reducer's are `GroupBatch`. Reading
        and emitting count as progress. During other long work, call `context.progress`.
        """

    def can_fold(self, values: pa.Array) -> bool:
        """Return whether `integer_fold` has exactly this operator's result for `values`."""
        return bool(values.type == "int64")

    def find_mutable_state(self) -> str | None:
        """Return a clause that says how state can persist between records or keys, or None if it cannot.

        The planner does not divide the input of a stateful operator automatically.
        """
        return "is a class, which can keep state between keys"

    def monitor_state(self, conf: Configuration) -> AbstractContextManager[None]:
        """Return a context manager that raises on exit if `run` changed state that `find_mutable_state` missed."""
        return nullcontext()
