"""The task API for user code (`Context`), and its extension for operators (`OperatorContext`)."""

import os
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.counters import Counter, Counters
from mapfold.formats.input import RecordReader
from mapfold.ids import TaskId
from mapfold.records.transactions import TransactionalCounter, TransactionManager
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.bad_records import BadRecordHandler
from mapfold.task.error_report import RecordLocation
from mapfold.task.input_iterator import InputIterator, RecordIterator
from mapfold.task.named_outputs import NamedOutput
from mapfold.task.record_functions import DEFAULT_OPTIONS, CompilationOptions, apply_record_function, report_history
from mapfold.task.spec import JobSpec
from mapfold.task.threads import get_scope, get_task_context

if TYPE_CHECKING:
    from mapfold.jit.runner import FunctionHistory

# A status is truncated to one line only after its secrets are masked, so this limit is generous.
_MAX_STATUS_LENGTH = 10_000


class Context:
    """The interface of a mapper, a combiner or a reducer to its task.

    Iteration yields the records, or the `(key, values)` groups, that have not been consumed yet.

    Attributes:
        conf: The job's configuration.
        write: `write(key, value)` emits one pair.
        counter: `counter(group, name)` returns a counter, which has an `increment` method.
    """

    __slots__ = "_attempt", "_input", "_iteration_lock", "_thread_id", "conf", "counter", "write"

    def __init__(self, attempt: RunningAttempt, input_iterator: InputIterator[Any]) -> None:
        self._attempt = attempt
        self._input = input_iterator
        self._thread_id = threading.get_ident()
        self._iteration_lock = threading.Lock()
        self.conf: Configuration = attempt.job.conf
        # These are attributes, not methods, to save a call for each pair.
        self.write: Callable[[Any, Any], None] = input_iterator.collector.write
        get_counter: Callable[[str, str], Counter] = attempt.counters.get_counter
        if attempt.transactions and isinstance(input_iterator, RecordIterator):
            get_counter = _create_counter_lookup(attempt.counters, attempt.transactions)
        self.counter = get_counter

    def __setattr__(self, name: str, value: Any) -> None:
        # State on the context is invisible to the analysis that decides whether a reducer can run in parallel.
        if name != "status" and (name not in Context.__slots__ or hasattr(self, name)):
            raise AttributeError(
                f"cannot assign context.{name}: the context stores no user state. "
                "Use an attribute of a Mapper or Reducer subclass, or a global variable"
            )
        object.__setattr__(self, name, value)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if threading.get_ident() == self._thread_id:
            return self._input.records
        return iter(self._get_next_record, None)

    def _get_next_record(self) -> tuple[Any, Any] | None:
        with self._iteration_lock:  # A generator cannot run in two threads at once.
            return next(self._input.records, None)

    def batches(self) -> Iterator[tuple[pa.Array, pa.Array]]:
        """Iterate over the remaining input as Arrow arrays.

        Returns:
            An iterator of `(keys, values)`. For a reducer, `values` has one list for each key.
        """
        return self._input.iter_arrays()

    def write_all(self, pairs: Any) -> None:
        """Write the result of a record function.

        Args:
            pairs: An iterable of `(key, value)` tuples, or None.
        """
        self._input.collector.write_all(pairs)

    def write_batch(self, keys: Any, values: Any) -> None:
        """Write one pair for each row of `keys` and `values`.

        Args:
            keys: An array of keys, or a scalar that is repeated for every row.
            values: An array of values, or a scalar that is repeated for every row.
        """
        self._input.collector.write_batch(keys, values)

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Add bad-record handling to `function`, for use in an override of `Mapper.run`.

        Args:
            function: A function that processes the current record.

        Returns:
            A wrapper that skips the record if `function` raises, or `function` itself if the job skips no records.
        """
        bad_records = self._attempt.bad_records
        if bad_records and isinstance(self._input, RecordIterator):
            return bad_records.wrap_function(function, self._input)
        return function

    def _apply_method(self, method: Callable[[Any, Any, Context], Any]) -> None:
        """Call `method`, which is `map` or `reduce`, on each remaining record, and write the pairs of its results."""
        if threading.get_ident() == self._thread_id:
            apply_record_function(method, self._attempt, self._input, self, context, is_method=True)
            return
        method = self.guarded(method)
        for key, value in self:  # Other threads may be consuming the input too.
            self.write_all(method(key, value, self))

    def progress(self) -> None:
        """Reset the task timeout, during long work that neither reads nor writes a record."""
        self._attempt.tracker.progress.advance()

    def output(self, name: str) -> NamedOutput:
        """Return a named output, which has `write` and `write_batch` methods.

        Args:
            name: The prefix of the output's files, as in `name-r-00000`.

        Raises:
            ValueError: `name` is invalid, or this job has no output directory.
        """
        return self._attempt.outputs.get_output(name)

    @property
    def input_file(self) -> str | None:
        """The path of the file that a mapper is reading, or None."""
        return self._attempt.tracker.input_file

    @property
    def attempt(self) -> int:
        """The attempt number, which is 0 for a task's first attempt."""
        return self._attempt.id.number

    @property
    def task_id(self) -> str:
        """The suffix of this task's part file, such as `m-00003` or `r-00000`, which is unique in the job."""
        self._attempt.has_read_task_id = True
        return self._attempt.id.task.short_name

    @property
    def random(self) -> Random:
        """A random generator whose sequence differs by job and by task, and repeats when the task is retried."""
        is_combiner = self._attempt.id.task.task_type == "map" and not isinstance(self._input, RecordIterator)
        return self._attempt.get_generator(is_combiner)

    @property
    def work_folder(self) -> Path:
        """The directory for side files, which are committed to the job's output if this attempt succeeds first."""
        self._attempt.has_read_task_id = True
        return self._attempt.get_output_directory()

    @property
    def status(self) -> str:
        """The status line in the progress display. It can be assigned."""
        return self._attempt.tracker.status

    @status.setter
    def status(self, text: str) -> None:
        self.set_status(text)

    def set_status(self, text: str) -> None:
        """Set the status line in the progress display, and reset the task timeout.

        Args:
            text: The new status.
        """
        self._attempt.tracker.status = str(text)[:_MAX_STATUS_LENGTH]
        self.progress()


class OperatorContext(Context):
    """The context that `Operator.run` receives, with the parts of the task that are hidden from user code.

    Attributes:
        user_context: The context to pass to user code, which `mapfold.context()` also returns.
        running_attempt: The state that the attempt's components share.
        advance_progress: Equivalent to `progress`, and cheap enough to call for each record.
    """

    def __init__(self, attempt: RunningAttempt, input_iterator: InputIterator[Any]) -> None:
        super().__init__(attempt, input_iterator)
        self.user_context = Context(attempt, input_iterator)
        self.running_attempt = attempt
        self.job: JobSpec = attempt.job
        self.task: TaskId = attempt.id.task
        self.scratch_directory: Path = attempt.scratch_directory
        self.counters: Counters = attempt.counters
        self.bad_records: BadRecordHandler | None = attempt.bad_records
        self.advance_progress: Callable[[], None] = attempt.tracker.progress.advance

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # The restriction in `Context` applies only to user code.

    @property
    def reader(self) -> RecordReader:
        """The reader of a mapper's current split, which is set when the first batch is read."""
        return self._attempt.tracker.reader

    @property
    def side_file_directory(self) -> Path | None:
        """The value of `work_folder`, or None if the job has no output directory."""
        has_directory = self.job.is_final_step and self._attempt.has_output_directory
        return self._attempt.work_directory if has_directory else None

    def apply_function(
        self, function: Callable[[Any, Any], Any], options: CompilationOptions = DEFAULT_OPTIONS
    ) -> bool:
        """Call the record function `function` on each remaining record, and write the pairs of its results.

        Return False if it has stopped early, which only `options.has_alternative` allows.
        """
        return apply_record_function(
            function, self._attempt, self._input, self.user_context, context, is_method=False, options=options
        )

    def record_compilation(self, history: FunctionHistory, role: str, function: object) -> None:
        """Report what the JIT did with `function`, which this operator has run by itself."""
        report_history(self._attempt, history, role, function)

    def record_combine_pass(self, input_count: int, output_count: int) -> None:
        """Record that this mapper combined `input_count` pairs into the `output_count` pairs that it emitted."""
        self.counters.get_task_counter("COMBINE_INPUT_RECORDS").increment(input_count)
        self.counters.get_task_counter("COMBINE_OUTPUT_RECORDS").increment(output_count)
        if self.job.partition_count:
            self._attempt.combined_pair_count += input_count - output_count

    def record_failure_location(self, error: BaseException, location: RecordLocation) -> None:
        """Fail the attempt with `error` at `location`, even if user code catches it. Later failures are ignored."""
        collector = self._input.collector
        tracker = self._attempt.tracker
        if collector.failure is None:
            collector.failure = error
            tracker.failure_location = tracker.failure_location or location


def context() -> Context:
    """Return the context of the running mapper, combiner or reducer.

    Raises:
        RuntimeError: No task is running in this process.

    >>> def count_empty_lines(offset, line):
    ...     if not line:
    ...         context().counter("input", "empty lines").increment()
    """
    scope = get_scope()
    if scope is None or scope.context is None:
        raise RuntimeError("mapfold.context() is only available inside a running task")
    return scope.context


def _create_counter_lookup(counters: Counters, transactions: TransactionManager) -> Callable[[str, str], Counter]:
    """Return a replacement for `counters.get_counter` whose increments are undone if their record is skipped."""

    @cache
    def get_counter(group: str, name: str) -> Counter:
        return TransactionalCounter(counters.get_counter(group, name), transactions)

    return get_counter


def _disable_writes_after_fork() -> None:
    task_context = get_task_context()
    if task_context is not None:
        attempt = task_context._attempt
        attempt.counters.disable_after_fork()
        attempt.outputs.disable_after_fork()
        for input_iterator in attempt.tracker.input_iterators:
            input_iterator.collector.disable_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_writes_after_fork)
