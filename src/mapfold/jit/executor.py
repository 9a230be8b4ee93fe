"""Run one compiled function on input batches, with its output going to a collector and its counters."""

from collections.abc import Callable

import numpy as np

from mapfold.counters import Counter
from mapfold.jit.compiler import CompiledFunction, InputColumns
from mapfold.jit.emitter import Limitation
from mapfold.jit.objects.api import create_object_pool
from mapfold.jit.runtime.arena import create_arena
from mapfold.jit.runtime.memo import limit_memos
from mapfold.jit.task_io.record_loop import NO_LIMITATION, LoopState
from mapfold.records.collector import Collector

_MAX_CALL_RECORD_COUNT = 1 << 16  # This bounds the counter totals and the logged increments of one call.


class NativeExecutor:
    """Runs `function` on the records from `collector.record_count` on. Temporaries may take `memory_bytes`."""

    def __init__(
        self,
        function: CompiledFunction,
        collector: Collector,
        get_counter: Callable[[str, str], Counter],
        memory_bytes: int,
    ) -> None:
        self.function = function
        self._collector = collector
        self._get_counter = get_counter
        self._counter_totals = np.zeros(2 * len(function.translation.counter_keys), np.int64)
        self._increments: list[tuple[str, str, int]] = []
        memory_bytes -= limit_memos(function.translation.bindings.objects, memory_bytes // 2)
        self._state = LoopState(
            arena=create_arena(memory_bytes // 2),
            pool=create_object_pool(memory_bytes // 2),
            pairs=collector.builder,
            objects=function.translation.bindings.objects,
            counter_totals=self._counter_totals,
            increments=self._increments,
            append_pair=collector.append_pair,
        )

    @property
    def last_limitation(self) -> Limitation | None:
        """The construct at which the last record deoptimized, or None if a guard failed or an operation raised."""
        index = self._state.limitation_index
        return None if index == NO_LIMITATION else self.function.translation.limitations[index]

    def load_batch(self, columns: InputColumns) -> None:
        """Make `columns` the input."""
        state = self._state
        state.keys = columns.keys
        state.values = columns.values
        state.input_file = columns.input_file
        if columns.group_offsets is not None:
            state.group_offsets = np.ascontiguousarray(columns.group_offsets, np.int64)
        if columns.full_keys is not None:
            state.full_keys = columns.full_keys

    def run_records(self, stop_row: int) -> bool:
        """Process the records up to `stop_row`. Return False at one that deoptimizes, which is then the next one."""
        collector = self._collector
        while collector.record_count < stop_row:
            call_stop_row = min(collector.record_count + _MAX_CALL_RECORD_COUNT, stop_row)
            with collector.lock:
                is_complete = self.function.run_records(self._state, call_stop_row)
            self._apply_increments()
            if not is_complete and not (collector.needs_capacity and collector.reserve_capacity()):
                return False
            # A thread, or user code that `reserve_capacity` has called, can change what the function reads.
            if collector.record_count < stop_row and self.function.translation.bindings.find_change():
                return False
        return True

    def _apply_increments(self) -> None:
        """Add the increments of the complete records to the task's counters."""
        if len(self._counter_totals):
            totals = self._counter_totals.tolist()
            self._counter_totals.fill(0)
            keys = self.function.translation.counter_keys
            for key, amount, is_used in zip(keys, totals[::2], totals[1::2], strict=True):
                if amount or is_used:
                    (self._get_counter(*key) if isinstance(key, tuple) else key).increment(amount)
        if self._increments:
            for group, name, amount in self._increments[: self._state.increment_count]:
                self._get_counter(group, name).increment(amount)
            self._increments.clear()
            self._state.increment_count = 0
