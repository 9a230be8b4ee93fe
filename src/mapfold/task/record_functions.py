"""Apply a record function to an operator's input, in compiled code if possible and if the input is large."""

import sys
from collections.abc import Callable, Hashable, Sized
from functools import lru_cache, partial
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from mapfold.conf import settings
from mapfold.conf.resources import get_worker_count
from mapfold.counters import JIT_COMPILED_RECORDS, JIT_DEOPTIMIZED_RECORDS, MAPFOLD
from mapfold.kernels.record_loop import BatchReader
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.column_readers import create_reader
from mapfold.shuffle.grouping import GroupBatch, SpillableGroup
from mapfold.stats import CompilationNote, get_function_name
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.cogroup_batch import CogroupBatch
from mapfold.task.input_iterator import GroupIterator, InputIterator
from mapfold.task.spec import JobSpec
from mapfold.udf.bytecode import find_unconditional_store

if TYPE_CHECKING:
    from mapfold.jit.compiler import InputColumns
    from mapfold.jit.runner import FunctionHistory
    from mapfold.task.context import Context

# On this much input, loading the compiler costs a worker about 5% even if no function turns out to be compilable.
_AUTO_WORKER_BYTES = 40 << 20
_MAX_AUTO_INPUT_BYTES = 1 << 30
_AUTO_ROW_COUNT = 2_000_000  # For input whose size is unknown in advance.
# With the machine code in a cache, each task still translates and checks the function, in about 10 ms.
_AUTO_TASK_BYTES = 512 << 10
_AUTO_TASK_ROW_COUNT = 30_000
_AUTO_REPEATED_BYTES = 16 << 20  # Code that has run before is probably in a loop, which repays the compiler sooner.
_MAX_TRACKED_CODE_COUNT = 256
_RECORDS_PER_SUBSTITUTION = 500  # A substitute first sends the buffered pairs through the rest of its chain.


def is_jit_enabled(job: JobSpec) -> bool:
    """Return whether `job` asks for the JIT, or has enough input to repay its start."""
    mode = _get_mode(job)
    if mode != "auto":
        return mode == "on"
    return job.budget.input_bytes >= min(_AUTO_WORKER_BYTES * get_worker_count(job.conf), _MAX_AUTO_INPUT_BYTES)


class CompilationTrigger:
    """Decides when a task of `job` starts to compile a function.

    Thresholds are sizes, so retries are deterministic. `earlier_bytes` is the input of earlier jobs with the same code.
    """

    def __init__(self, job: JobSpec, earlier_bytes: int = 0) -> None:
        self._mode = _get_mode(job)
        self._is_large_job = is_jit_enabled(job) or earlier_bytes >= _AUTO_REPEATED_BYTES
        self._row_count = 0
        self._size_bytes = 0

    def add_input(self, values: pa.Array | Sized) -> bool:
        """Count `values`, which the function is about to receive, and return whether to compile the function."""
        if self._mode != "auto":
            return self._mode == "on"
        self._row_count += len(values)
        if not self._is_large_job:
            return self._row_count >= _AUTO_ROW_COUNT
        if self._row_count < _AUTO_TASK_ROW_COUNT and isinstance(values, pa.Array):
            self._size_bytes += values.nbytes
        return self._row_count >= _AUTO_TASK_ROW_COUNT or self._size_bytes >= _AUTO_TASK_BYTES


class CompilationOptions(NamedTuple):
    """What an operator adds to the decisions about its record function.

    Attributes:
        code_key: Jobs with an equal key count together toward the input size from which the function is compiled.
        has_alternative: Whether to leave the remaining records unconsumed once the function cannot be compiled.
        substitute: The function to interpret instead for the records that compiled code does not run. A failure to
            compile is then not reported.
    """

    code_key: Hashable | None = None
    has_alternative: bool = False
    substitute: Callable[[Any, Any], Any] | None = None


DEFAULT_OPTIONS = CompilationOptions()


def apply_record_function(
    function: Callable[..., Any],
    attempt: RunningAttempt,
    batches: InputIterator[Any],
    context: Context,
    get_context: Callable[[], Context],
    is_method: bool,
    options: CompilationOptions = DEFAULT_OPTIONS,
) -> bool:
    """Call `function` on each remaining record of `batches`, and pass `context` too if `is_method`.

    Return False if it has stopped early, because of `options.has_alternative`.
    """
    context_argument = context if is_method else None
    interpret = partial(
        batches.apply_function, context.guarded(options.substitute or function), context=context_argument
    )
    function_key = _identify_function(function, batches)
    trigger = attempt.compilation_triggers.get(function_key)
    if trigger is None:
        earlier_bytes = 0 if options.code_key is None else _count_earlier_input(options.code_key, attempt)
        trigger = CompilationTrigger(attempt.job, earlier_bytes)
        attempt.compilation_triggers[function_key] = trigger
    readers = batches.iter_readers()  # A batch is yielded again until all of its records are consumed.
    for records in readers:
        if trigger.add_input(_get_values(batches.current_batch)):
            break
        interpret(records)
    else:
        return True

    is_map = attempt.id.task.task_type == "map"
    role = "reducer" if not is_map else "combiner" if isinstance(batches, GroupIterator) else "mapper"
    limitation = _find_unconditional_effect(function) if _get_mode(attempt.job) == "auto" else None
    if limitation is not None:
        attempt.tracker.add_compilation_note(CompilationNote(role, get_function_name(function), False, limitation))
        for records in readers:
            interpret(records)
        return True

    from mapfold.jit import runner as jit  # The import takes longer than a small task.
    from mapfold.jit.task_io.context import TaskInterface

    history = attempt.function_histories.setdefault(function_key, jit.FunctionHistory())
    if options.substitute is not None:
        history.records_per_deoptimization = _RECORDS_PER_SUBSTITUTION
    task = TaskInterface(context, get_context)
    environment = jit.ExecutionEnvironment(batches.collector, attempt.counters, task, attempt.job.budget.jit_bytes)
    runner = jit.TieredRunner(function, (context,) if is_method else (), environment, history)
    try:
        for records in readers:
            batch = batches.current_batch
            if not history.failure and _is_spilled(batch):
                history.spilled_group_count += 1
            elif not history.failure and batch is not None:
                check = partial(batches.apply_function, function, records, context=context_argument)
                interpreter = jit.InterpreterCallbacks(partial(interpret, records), check)
                columns = create_input_columns(function, batch, records, context.input_file)
                runner.run_batch(columns, interpreter, partial(_has_batch_ended, records))
            if history.failure and options.has_alternative:
                batches.unread_batch()
                return False
            interpret(records)
    finally:
        if not (history.failure and options.substitute):
            report_history(attempt, history, role, function)
    return True


def _count_earlier_input(code_key: Hashable, attempt: RunningAttempt) -> int:
    """Record that the job of `attempt` runs `code_key`, and return the input size of this worker's other such jobs.

    This job counts too if the worker has already loaded the compiler, as in a later step of a large run.
    """
    input_sizes = _get_input_sizes(code_key)
    job_directory = attempt.scratch_directory.parent
    earlier_bytes = sum(input_sizes.values()) - input_sizes.get(job_directory, 0)
    if earlier_bytes < _AUTO_REPEATED_BYTES:
        input_sizes[job_directory] = attempt.job.budget.input_bytes
    return earlier_bytes + (attempt.job.budget.input_bytes if "mapfold.jit.runner" in sys.modules else 0)


@lru_cache(_MAX_TRACKED_CODE_COUNT)
def _get_input_sizes(code_key: Hashable) -> dict[Path, int]:
    """Return this process's mutable record of the input size of each job that has run `code_key`."""
    return {}


def _find_unconditional_effect(function: Callable[..., Any]) -> str | None:
    """Describe an assignment at which every record of `function` would deoptimize, without loading the compiler."""
    if not isinstance(getattr(function, "__func__", function), FunctionType):
        return None
    store = find_unconditional_store(function.__code__)
    if store is None:
        return None
    name, line_number = store
    return f"{function.__code__.co_filename}:{line_number}: an assignment to `{name}`, which outlives the record"


def _get_mode(job: JobSpec) -> settings.jit.Mode:
    mode = settings.jit.MODE.get_value(job.conf)
    # A profile shows the user's functions only if the interpreter calls them.
    return "off" if mode == "auto" and settings.PROFILE.get_value(job.conf) else mode


def _is_spilled(batch: object) -> bool:
    if isinstance(batch, GroupBatch):
        return isinstance(batch.members, SpillableGroup)
    return isinstance(batch, CogroupBatch) and batch.is_spilled


def _get_values(batch: Batch | ObjectBatch | GroupBatch | None) -> pa.Array | Sized:
    rows = batch.members if isinstance(batch, GroupBatch) else batch
    return () if rows is None or isinstance(rows, SpillableGroup) else rows.values


def _identify_function(function: Callable[..., Any], batches: InputIterator[Any]) -> tuple[int, type]:
    """Return a key that is the same in each run of a combiner, which has a new instance of its class each time."""
    return id(getattr(function, "__func__", function)), type(batches)


def _has_batch_ended(records: BatchReader) -> bool:
    return not records.row_count


def create_input_columns(
    function: Callable[..., Any], batch: Batch | ObjectBatch | GroupBatch, records: BatchReader, input_file: str | None
) -> InputColumns:
    from mapfold.jit.compiler import InputColumns

    if not isinstance(batch, GroupBatch):
        values = batch.create_value_reader() if isinstance(batch, CogroupBatch) else records.values
        return InputColumns(records.row_count, records.keys, values, input_file=input_file)
    members = batch.members
    assert not isinstance(members, SpillableGroup)
    may_read_full_keys = "items" in getattr(getattr(function, "__code__", None), "co_names", ())
    full_keys = create_reader(members.keys) if may_read_full_keys else None
    return InputColumns(
        records.row_count, records.keys, create_reader(members.values), batch.offsets, full_keys, input_file
    )


def report_history(attempt: RunningAttempt, history: FunctionHistory, role: str, function: object) -> None:
    """Add the `history` of `function` to the attempt's statistics and, unless its `role` is combiner, its counters."""
    deoptimized_count = history.deoptimized_record_count + history.spilled_group_count
    if not (history.failure or history.compiled_record_count or deoptimized_count):
        return
    if role != "combiner":
        counts = history.compiled_record_count, deoptimized_count
        names = JIT_COMPILED_RECORDS, JIT_DEOPTIMIZED_RECORDS
        for name, count, reported_count in zip(names, counts, history.reported_counts, strict=True):
            attempt.counters.get_counter(MAPFOLD, name).increment(count - reported_count)
        history.reported_counts = counts
    attempt.tracker.add_compilation_note(history.create_note(role, function))
