"""Compare compiled code with the interpreter on the first records of its input.

A record that compiled code completes has no effect other than pairs and counters, so both versions can run it with
these two diverted. The records that deoptimize are left out.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, zip_longest

import numpy as np

from mapfold.counters import Counter, Counters
from mapfold.errors import truncated_repr
from mapfold.jit.compiler import InputColumns
from mapfold.jit.executor import NativeExecutor
from mapfold.records.batch import Batch
from mapfold.records.collector import Collector

_MAX_RECORD_COUNT = 256
_MAX_VALUE_COUNT = 10_000
_MAX_PAIR_COUNT = 10_000
_MAX_COMPILED_CPU_S = 0.02  # The interpreter can take 50 times as long.


class MismatchError(Exception):
    """Compiled code has not reproduced the interpreter's result, which is a bug in the compiler."""


@dataclass
class _RecordedEffects:
    """The output `batches` and the `counter_totals` of one run over the verified records."""

    batches: list[Batch]
    counter_totals: dict[Counter, int] = field(default_factory=dict)


def verify_function(
    executor: NativeExecutor,
    columns: InputColumns,
    collector: Collector,
    counters: Counters,
    interpret: Callable[[int], None],
) -> int:
    """Run the next records of `columns` both ways, without consuming them, and return the row after the last.

    The executor's function is then verified, unless all of these records have deoptimized.
    `interpret(stop_row)` interprets the records from `collector.record_count` up to `stop_row`.

    Raises:
        MismatchError: The pairs or the counters differ.
    """
    builder = collector.builder
    compiled_rows = []
    stop_row = builder.record_count
    with _divert_effects(collector, counters) as compiled_effects:
        max_pair_count = collector.pair_count + _MAX_PAIR_COUNT
        deadline = None
        for row in _select_rows(columns, builder.record_count):
            builder.record_count = row
            stop_row = row + 1
            if executor.run_records(stop_row):
                compiled_rows.append(row)
            deadline = deadline or time.thread_time() + _MAX_COMPILED_CPU_S  # The first call compiles the kernel.
            if collector.pair_count + collector.buffered_count > max_pair_count or time.thread_time() > deadline:
                break
    with _divert_effects(collector, counters) as interpreted_effects:
        for row in compiled_rows:
            builder.record_count = row
            try:
                interpret(row + 1)
            except Exception as error:
                raise MismatchError(f"the interpreter raised {error!r} where compiled code did not") from error
    _compare_pairs(compiled_effects.batches, interpreted_effects.batches)
    if compiled_effects.counter_totals != interpreted_effects.counter_totals:
        raise MismatchError("compiled code and the interpreter incremented different counters")
    executor.function.is_verified = bool(compiled_rows)
    return stop_row


def _select_rows(columns: InputColumns, start_row: int) -> range:
    stop_row = min(start_row + _MAX_RECORD_COUNT, columns.record_count)
    offsets = columns.group_offsets
    if offsets is not None:
        stop_row = min(stop_row, int(np.searchsorted(offsets, offsets[start_row] + _MAX_VALUE_COUNT)))
    return range(start_row, stop_row)


@contextmanager
def _divert_effects(collector: Collector, counters: Counters) -> Iterator[_RecordedEffects]:
    with collector.capture_batches() as batches:
        effects = _RecordedEffects(batches)
        snapshot = counters.take_snapshot()
        try:
            yield effects
            effects.counter_totals = {counter: total for counter, total in counters.take_snapshot().items() if total}
        finally:
            counters.restore_snapshot(snapshot)


def _compare_pairs(compiled_batches: list[Batch], interpreted_batches: list[Batch]) -> None:
    if len(compiled_batches) == len(interpreted_batches) and all(
        map(_are_batches_equal, compiled_batches, interpreted_batches, strict=True)
    ):
        return
    for compiled_pair, interpreted_pair in zip_longest(chain(*compiled_batches), chain(*interpreted_batches)):
        # `repr` distinguishes 1 from True and 0.0 from -0.0, and is equal for two NaNs.
        if repr(compiled_pair) != repr(interpreted_pair) and " at 0x" not in repr(interpreted_pair):
            raise MismatchError(
                f"compiled code wrote {truncated_repr(compiled_pair)} where the interpreter wrote "
                f"{truncated_repr(interpreted_pair)}"
            )


def _are_batches_equal(first: Batch, second: Batch) -> bool:
    return bool(first.keys.equals(second.keys) and first.values.equals(second.values))
