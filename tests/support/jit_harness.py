"""Run a record function in this process, both compiled and interpreted, and compare everything that it does."""

from functools import partial
from itertools import accumulate
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from mapfold.conf.configuration import Configuration
from mapfold.counters import Counter, Counters
from mapfold.jit.runner import ExecutionEnvironment, FunctionHistory, InterpreterCallbacks, TieredRunner
from mapfold.jit.task_io.context import TaskInterface
from mapfold.records.batch import Batch, ObjectBatch, as_batch
from mapfold.records.collector import Collector
from mapfold.records.keys import normalize_key
from mapfold.shuffle.grouping import GroupBatch
from mapfold.task.input_iterator import GroupIterator, RecordIterator
from mapfold.task.progress_counter import ProgressCounter
from mapfold.task.record_functions import create_input_columns

MEMORY_BYTES = 4 << 20


class Outcome(NamedTuple):
    """The effects of one run. Pairs and exceptions are reprs, which tell 1 from True and 0.0 from -0.0."""

    pairs: list[str]
    errors: list[tuple[int, str]]
    counters: dict


class FakeContext(SimpleNamespace):
    """The parts of a task's context that a record function uses."""


def assert_compiled_equal(function, values, deoptimized_count=None, **options):
    """Assert that the mapper `function` compiles, and does with `values` what it does in the interpreter.

    The keys are the indices of `values`. Return the `FunctionHistory`. See `run_function` for `options`.
    """
    batch = as_batch(ObjectBatch(list(range(len(values))), list(values)))
    return assert_batches_equal(function, [batch], deoptimized_count, **options)


def assert_reducer_equal(function, groups, deoptimized_count=None, **options):
    """Assert the same of the reducer `function`, for `groups`, a dict of each key's non-empty list of values."""
    return assert_batches_equal(function, [create_group_batch(groups)], deoptimized_count, **options)


def assert_batches_equal(function, batches, deoptimized_count=None, **options):
    history = compare_runs(function, batches, **options)
    assert history.failure is None, history.failure
    if deoptimized_count is not None:
        assert history.deoptimized_record_count == deoptimized_count, history.limitation_counts
    return history


def compare_runs(function, batches, **options):
    """Assert that `function` has the same outcome with and without the JIT, whether or not it compiles."""
    history = FunctionHistory()
    assert run_function(function, batches, history, **options) == run_function(function, batches, None, **options)
    return history


def create_group_batch(groups):
    members = ObjectBatch(
        [key for key, values in groups.items() for _ in values],
        [value for values in groups.values() for value in values],
    )
    offsets = np.array(list(accumulate(map(len, groups.values()), initial=0)))
    return GroupBatch(as_batch(ObjectBatch(list(groups), list(groups))).keys, offsets, as_batch(members))


def run_function(function, batches, history, has_context=False, batch_bytes=1 << 16):
    """Run `function` on `batches`, with the JIT unless `history` is None. It gets a context too if `has_context`."""
    output_batches: list[Batch] = []
    errors = []
    counters = Counters()
    collector = Collector(output_batches.append, batch_bytes, normalize_key)
    if isinstance(batches[0], GroupBatch):
        iterator = GroupIterator(batches, collector, Counter(), Counter(), ProgressCounter())
    else:
        iterator = RecordIterator(batches, collector, Counter())
    context = FakeContext(write=collector.write, counter=counters.get_counter, conf=Configuration(), input_file=None)
    context_argument = context if has_context else None

    def interpret_records(records, stop_row):
        while collector.record_count < stop_row:
            try:
                iterator.apply_function(function, records, stop_row, context_argument)
            except Exception as error:
                errors.append((collector.record_count, repr(error)))

    environment = ExecutionEnvironment(collector, counters, TaskInterface(context, lambda: context), MEMORY_BYTES)
    runner = history and TieredRunner(function, (context,) if has_context else (), environment, history)
    for records in iterator.iter_readers():
        if runner and not history.failure:
            check_records = partial(iterator.apply_function, function, records, context=context_argument)
            columns = create_input_columns(function, iterator.current_batch, records, None)
            runner.run_batch(
                columns, InterpreterCallbacks(partial(interpret_records, records), check_records), lambda: False
            )
        interpret_records(records, records.row_count)
    return Outcome([repr(pair) for batch in output_batches for pair in batch], errors, counters.get_values())
