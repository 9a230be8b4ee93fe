"""The operators that join two inputs: in reduce tasks after a shuffle, or in map tasks with a broadcast side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from mapfold.errors import RowError
from mapfold.fs.paths import parse_url
from mapfold.records.batch import Batch, as_batch
from mapfold.records.columns import to_list
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.broadcast_table import BroadcastTable, load_broadcast_table
from mapfold.shuffle.grouping import GroupBatch, iter_groups
from mapfold.shuffle.hot_key_join import KeyRows, compute_rectangles, split_off_partial_keys
from mapfold.shuffle.joined_rows import JOIN_RULES, JoinType, gather_matches
from mapfold.shuffle.merge_join import align_groups, join_sorted_blocks
from mapfold.shuffle.reader import Shuffle, ShuffleContext, fetch_segments, iter_sorted_blocks
from mapfold.shuffle.run_metadata import KeyRange
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.cogroup_batch import CogroupBatch, CogroupSide
from mapfold.task.context import OperatorContext
from mapfold.task.input_iterator import InputIterator, RecordBatch
from mapfold.task.operators import resolve_operator
from mapfold.task.progress_counter import ProgressCounter
from mapfold.task.values import create_values_factory
from mapfold.udf.base import MapperCode
from mapfold.udf.operator import Operator, OutputSink

# The tables that this worker has loaded for its latest job, by job directory and side input.
_broadcast_tables: dict[Path, dict[str, BroadcastTable]] = {}


class ShuffleJoin(Operator):
    """A reducer that joins the job's first `left_source_count` sources with its other sources.

    The reduce task runs it on the result of `iter_batches`, instead of on groups.

    Args:
        how: The join type, or "cogroup" for one `(key, (left_values, right_values))` record for each key.
        downstream: The mapper that receives the joined records. None is the identity.
    """

    def __init__(
        self, how: JoinType | Literal["cogroup"], left_source_count: int = 1, downstream: MapperCode | None = None
    ) -> None:
        self.how = how
        self.left_source_count = left_source_count
        self.downstream = downstream

    @property
    def name(self) -> str:
        return "cogroup" if self.how == "cogroup" else f"{self.how} join"

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        resolve_operator(self.downstream).run(batches, emit, context)

    def find_mutable_state(self) -> str | None:
        return resolve_operator(self.downstream).find_mutable_state()

    def iter_batches(self, attempt: RunningAttempt, context: ShuffleContext) -> Iterator[RecordBatch]:
        """Yield the joined records of the runs and the key range of `context`, in key order."""
        for range_index, key_range in enumerate(split_off_partial_keys(context.key_range)):
            left, right = map(attempt.job.shuffle, self._divide_context(context, key_range, range_index))
            if self.how == "cogroup":
                yield from _cogroup_sides(left, right, attempt.tracker.progress)
            else:
                yield from _join_sides(left, right, self.how)

    def _divide_context(self, context: ShuffleContext, key_range: KeyRange, range_index: int) -> list[ShuffleContext]:
        """Return the contexts of the left and the right side of `key_range`, each with half of the budget."""
        left_runs = [run for run in context.runs if run.source_index < self.left_source_count]
        right_runs = [run for run in context.runs if run.source_index >= self.left_source_count]
        side_context = replace(context, key_range=key_range, budget=context.budget.divide(2))
        left_context = replace(side_context, runs=left_runs, folder=context.folder / f"left-{range_index}")
        right_context = replace(side_context, runs=right_runs, folder=context.folder / f"right-{range_index}")
        left_context.folder.mkdir()
        right_context.folder.mkdir()
        return [left_context, right_context]


def _join_sides(left: Shuffle, right: Shuffle, how: JoinType) -> Iterator[Batch]:
    """Yield the joined rows of the key range of `left` and `right`, which may be a fraction of one key."""
    context = right.context
    rule = JOIN_RULES[how]
    join_blocks = partial(join_sorted_blocks, rule=rule, directory=context.folder, budget=context.budget)
    if not context.key_range.has_partial_key:
        yield from join_blocks(iter_sorted_blocks(left), iter_sorted_blocks(right))
        return
    left_rows = KeyRows(fetch_segments(left))
    right_rows = KeyRows(fetch_segments(right))
    right_count = min(len(right_rows), 1) if rule.is_filter else len(right_rows)
    for left_range, right_range in compute_rectangles(len(left_rows), right_count, context.key_range):
        context.report("reduce", 0)
        yield from join_blocks(left_rows.iter_blocks(left_range), right_rows.iter_blocks(right_range))


def _cogroup_sides(left: Shuffle, right: Shuffle, progress: ProgressCounter) -> Iterator[CogroupBatch]:
    """Yield `(key, (left_values, right_values))` for each key of `left` or `right`."""
    left_batches, right_batches = (
        iter_groups(iter_sorted_blocks(side), side.context.folder, side.context.budget.group_bytes)
        for side in (left, right)
    )
    complete_left_batches = ((groups, False) for groups in left_batches)
    for left_groups, right_groups, matches in align_groups(complete_left_batches, right_batches, JOIN_RULES["full"]):
        left_starts, left_stops, right_starts, right_stops = matches.T.tolist()
        left_values = list(map(create_values_factory(left_groups, progress), left_starts, left_stops, strict=True))
        right_values = map(create_values_factory(right_groups, progress), right_starts, right_stops, strict=True)
        left_keys = _index_keys_by_row(left_groups, left_starts)
        right_keys = _index_keys_by_row(right_groups, right_starts)
        keys = [
            left_keys[left_start] if left_start < left_stop else right_keys[right_start]
            for left_start, left_stop, right_start in zip(left_starts, left_stops, right_starts, strict=True)
        ]
        sides = CogroupSide(left_groups, *matches.T[:2]), CogroupSide(right_groups, *matches.T[2:])
        yield CogroupBatch(keys, list(zip(left_values, right_values, strict=True)), sides=sides)


def _index_keys_by_row(groups: GroupBatch, first_rows: Sequence[int]) -> dict[int, Any]:
    """Return the keys of those `groups` that start in the range of the ascending `first_rows`, by their first row."""
    start, stop = groups.offsets[:-1].searchsorted([first_rows[0], first_rows[-1] + 1])
    return dict(zip(groups.offsets[start:stop].tolist(), to_list(groups.keys[start:stop]), strict=True))


class BroadcastJoin(Operator):
    """A mapper that joins its input, as the left side and in input order, with the job's `side_input`."""

    def __init__(self, how: Literal["inner", "left", "semi", "anti"], side_input: str) -> None:
        self.how = how
        self.side_input = side_input

    @property
    def name(self) -> str:
        return f"broadcast {self.how} join"

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        table = self._get_table(context)
        key_types = KeyTypes()
        key_types.merge(table.key_types.types_by_position)
        batch_bytes = context.job.budget.native_batch_bytes
        for batch in map(as_batch, batches):
            try:
                matches = table.match_keys(encode_keys(batch.keys, key_types))
            except RowError as error:
                if error.row is not None:
                    batches.failed_row_range = range(error.row, error.row + 1)
                raise
            for joined_batch, rows in gather_matches(matches, JOIN_RULES[self.how], batch, table.values, batch_bytes):
                emit(joined_batch, source_rows=rows)  # type: ignore[arg-type]
                context.advance_progress()

    def find_mutable_state(self) -> None:
        return None

    def _get_table(self, context: OperatorContext) -> BroadcastTable:
        """Return the table of the side input, and load it if this is the worker's first use of it."""
        job = context.job
        job_directory = context.scratch_directory.parent
        if job_directory not in _broadcast_tables:
            _broadcast_tables.clear()
        tables = _broadcast_tables.setdefault(job_directory, {})
        if self.side_input not in tables:
            paths = [
                path if parse_url(path) else str(job_directory / path) for path in job.side_inputs[self.side_input]
            ]
            shuffle_context = ShuffleContext(
                job.conf,
                [],
                KeyRange(),
                context.scratch_directory,
                job.budget,
                context.counters,
                lambda phase, fraction: context.advance_progress(),
            )
            # A map task has no other use for the memory of a reducer's group.
            limit_bytes = job.budget.group_bytes // len(job.side_inputs)
            tables[self.side_input] = load_broadcast_table(paths, limit_bytes, shuffle_context)
        return tables[self.side_input]
