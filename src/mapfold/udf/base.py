"""The types of user code: `Mapper` and `Reducer` classes, batch functions, and a job's set of callables."""

from collections.abc import Callable
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, NamedTuple

from mapfold.udf.operator import Operator
from mapfold.udf.partitioners import HashPartitioner, TotalOrderPartitioner

if TYPE_CHECKING:
    from mapfold.task.context import Context
    from mapfold.task.values import Values
    from mapfold.udf.aggregator_base import Aggregator


class _TaskHooks:
    """The life cycle that `Mapper` and `Reducer` share. Pairs that a hook yields or returns are written."""

    def setup(self, context: Context) -> Any:
        """Prepare for the task, before the first record. The default does nothing.

        Args:
            context: The task's context.
        """

    def cleanup(self, context: Context) -> Any:
        """Finish the task, after the last record or after a failure. The default does nothing.

        Args:
            context: The task's context.
        """

    def _run_hooks(self, method: Callable[[Any, Any, Context], Any], context: Context) -> None:
        context.write_all(self.setup(context))
        try:
            context._apply_method(method)
        finally:
            context.write_all(self.cleanup(context))


class Mapper(_TaskHooks):
    """Base class for a mapper with state. Each attempt has its own instance.

    >>> class LineCounter(Mapper):
    ...     def setup(self, context):
    ...         self.line_count = 0
    ...
    ...     def map(self, offset, line, context):
    ...         self.line_count += 1
    ...
    ...     def cleanup(self, context):
    ...         context.write("lines", self.line_count)
    """

    def map(self, key: Any, value: Any, context: Context) -> Any:
        """Process one input record. The default writes the record unchanged.

        Args:
            key: The record's key.
            value: The record's value.
            context: The task's context, whose `write` emits a pair.

        Returns:
            None, or an iterable of further `(key, value)` pairs to write.
        """
        context.write(key, value)

    def run(self, context: Context) -> Any:
        """Call `setup`, then `map` for each record, then `cleanup`. Override `run` to control the iteration.

        Args:
            context: The task's context, which iterates over the input records.
        """
        self._run_hooks(self.map, context)


class Reducer(_TaskHooks):
    """Base class for a reducer or a combiner with state. Each attempt has its own instance.

    >>> class RunningTotal(Reducer):
    ...     def setup(self, context):
    ...         self.total = 0
    ...
    ...     def reduce(self, key, values, context):
    ...         self.total += sum(values)
    ...         context.write(key, self.total)
    """

    def reduce(self, key: Any, values: Values, context: Context) -> Any:
        """Process one group. The default writes each value with its full key.

        Args:
            key: The group's key.
            values: The group's values, in order.
            context: The task's context, whose `write` emits a pair.

        Returns:
            None, or an iterable of further `(key, value)` pairs to write.
        """
        for full_key, value in values.items():
            context.write(full_key, value)

    def run(self, context: Context) -> Any:
        """Call `setup`, then `reduce` for each group, then `cleanup`. Override `run` to control the iteration.

        Args:
            context: The task's context, which iterates over the `(key, values)` groups.
        """
        self._run_hooks(self.reduce, context)


class BatchFunction:
    """A function that takes and returns Arrow arrays. `batch` creates one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        update_wrapper(self, function, updated=())

    def __call__(self, *arrays: Any) -> Any:
        return self.function(*arrays)


def batch(function: Callable[..., Any]) -> BatchFunction:
    """Mark `function` as vectorized: it receives Arrow arrays, with one row for each record or group.

    Args:
        function: A mapper, combiner, reducer, key function or partitioner.

    Returns:
        A callable wrapper to pass to `Job`.

    >>> import pyarrow as pa
    >>> import pyarrow.compute as pc
    >>> @batch
    ... def measure_lines(offsets, lines):
    ...     return lines, pc.utf8_length(lines)
    >>> keys, values = measure_lines(pa.array([0]), pa.array(["fold"]))
    >>> values.to_pylist()
    [4]
    """
    return BatchFunction(function)


# The callables include subclasses of `Mapper` and `Reducer`, and batch functions.
type MapperCode = Callable[..., Any] | Mapper | Operator
type ReducerCode = Callable[..., Any] | Reducer | Aggregator | Operator
type KeyFunction = Callable[[Any], Any]
type PartitionerCode = Callable[..., Any] | HashPartitioner | TotalOrderPartitioner


class UserCode(NamedTuple):
    """A job's callables. None selects the identity or the default.

    A `str` is the name of a Hadoop class, which the driver replaces before any task runs.
    """

    mapper: MapperCode | None = None
    combiner: ReducerCode | None = None
    reducer: ReducerCode | None = None
    partitioner: PartitionerCode | str | None = None
    sort_key: KeyFunction | str | None = None
    group_key: KeyFunction | None = None
    sort_values: KeyFunction | bool = False
