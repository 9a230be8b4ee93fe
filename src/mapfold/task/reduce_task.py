"""A reduce attempt: merge a key range of every map's sorted runs, run the reducer, and write a part file."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from operator import attrgetter

from mapfold.conf import settings
from mapfold.records.collector import Collector
from mapfold.shuffle.grouping import iter_groups, mark_continued_blocks
from mapfold.shuffle.reader import ShuffleContext, iter_sorted_blocks
from mapfold.shuffle.run_metadata import KeyRange, SortedRun
from mapfold.shuffle.sorted_block import SortedBlock
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.input_iterator import GroupIterator, RecordIterator
from mapfold.task.joins import ShuffleJoin
from mapfold.task.key_extractor import compute_reducer_keys
from mapfold.task.key_functions import resolve_key_function
from mapfold.task.operator_runner import run_operator
from mapfold.task.operators import get_map_aggregator, resolve_shuffle_operators
from mapfold.task.output_writer import open_part_writer, suppress_errors_after_limit
from mapfold.task.spec import JobSpec, TaskOutput
from mapfold.udf.operator import Operator


def run_reduce(attempt: RunningAttempt, runs: Sequence[SortedRun], key_range: KeyRange) -> TaskOutput:
    """Run `attempt` over the rows of `runs` that are in `key_range`."""
    job = attempt.job
    counters = attempt.counters
    if job.stored_runs:
        stored_runs = [run for source_runs in job.stored_runs.values() for run in source_runs.runs]
        runs = sorted([*runs, *stored_runs], key=attrgetter("source_index"))
    shuffle_context = ShuffleContext(
        job.conf, runs, key_range, attempt.scratch_directory, job.budget, counters, attempt.tracker.report_phase
    )
    reducer = resolve_shuffle_operators(job.code).reducer
    with open_part_writer(attempt, job.row_limit) as collector, suppress_errors_after_limit(collector, job.row_limit):
        if isinstance(reducer, ShuffleJoin):
            batches = reducer.iter_batches(attempt, shuffle_context)
            records = RecordIterator(batches, collector, counters.get_task_counter("REDUCE_INPUT_RECORDS"))
            run_operator(reducer, attempt, records)
        elif reducer.is_identity:
            _copy_blocks(attempt, _read_blocks(job, shuffle_context), collector)
        else:
            _run_reducer(reducer, attempt, _read_blocks(job, shuffle_context), collector)
    counters.get_task_counter("REDUCE_OUTPUT_RECORDS").increment(collector.pair_count)
    return TaskOutput()


def _read_blocks(job: JobSpec, context: ShuffleContext) -> Iterable[SortedBlock]:
    """Return the merged rows of `context`. Stored values are prepared for an aggregator, as a map would have done."""
    blocks = iter_sorted_blocks(job.shuffle(context))
    aggregator = get_map_aggregator(job.code) if job.stored_runs else None
    if aggregator is None:
        return blocks
    return (replace(block, values=aggregator.prepare(block.values)) for block in blocks)


def _copy_blocks(attempt: RunningAttempt, blocks: Iterable[SortedBlock], collector: Collector) -> None:
    """Send `blocks` to `collector`, and count their groups without assembling them."""
    group_counter = attempt.counters.get_task_counter("REDUCE_INPUT_GROUPS")
    record_counter = attempt.counters.get_task_counter("REDUCE_INPUT_RECORDS")
    for block, is_continued in mark_continued_blocks(blocks):
        group_counter.increment(block.group_count - is_continued)
        record_counter.increment(len(block))
        collector.send_batch(block.batch)


def _run_reducer(
    reducer: Operator, attempt: RunningAttempt, blocks: Iterable[SortedBlock], collector: Collector
) -> None:
    job = attempt.job
    group_batches = iter_groups(blocks, attempt.scratch_directory, job.budget.group_bytes)
    if job.code.group_key:
        group_key = resolve_key_function(job.code.group_key)
        group_batches = (replace(batch, keys=compute_reducer_keys(group_key, batch.keys)) for batch in group_batches)
    groups = GroupIterator(
        group_batches,
        collector,
        attempt.counters.get_task_counter("REDUCE_INPUT_GROUPS"),
        attempt.counters.get_task_counter("REDUCE_INPUT_RECORDS"),
        attempt.tracker.progress,
    )
    # Without an explicit reducer count, the driver has relied on its analysis of the reducer's state.
    is_count_inferred = settings.REDUCES.get_value(job.conf) is None
    with reducer.monitor_state(job.conf) if is_count_inferred else nullcontext():
        run_operator(reducer, attempt, groups)
