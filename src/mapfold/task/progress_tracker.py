"""The phase, progress and resource use of an attempt. A backend reads them from another thread."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

from mapfold.counters import Counters
from mapfold.errors import Failure
from mapfold.formats.input import RecordReader
from mapfold.stats import AttemptStats, CompilationNote, FunctionTime
from mapfold.task.error_report import RecordLocation, make_stack_failure
from mapfold.task.input_iterator import InputIterator
from mapfold.task.progress_counter import ProgressCounter


class ProgressTracker:
    """The observable state of one attempt. Create the tracker in the thread that runs the attempt.

    Attributes:
        fraction: The completed fraction of the current `phase`.
        input_iterators: The inputs of the running operators: the mapper's or reducer's, then a nested combiner's.
        failure_location: The record to which the attempt's failure is attributed.
        input_failure: The complete failure, if the attempt has raised for a bad file or for a record that crashes it.
        are_hot_keys_estimated: Whether the counts in `hot_keys` come from a sample.
    """

    def __init__(self) -> None:
        self.phase = "start"
        self.fraction = 0.0
        self.status = ""
        self.progress = ProgressCounter()
        self.counters = Counters()
        self.input_iterators: list[InputIterator[Any]] = []
        self.reader = RecordReader()
        self.input_file: str | None = None
        self.failure_location: RecordLocation | None = None
        self.input_failure: Failure | None = None
        self.hot_keys: tuple[tuple[str, int], ...] = ()
        self.are_hot_keys_estimated = False
        self.profile: tuple[FunctionTime, ...] = ()
        self._compilation_notes: dict[tuple[str, str], CompilationNote] = {}
        self._task_thread_id = threading.get_ident()
        self._process = psutil.Process()
        self._peak_memory_bytes = 0
        self._phase_durations_s: dict[str, float] = {}
        self._phase_start_time = time.monotonic()
        self._initial_cpu_s = _get_cpu_time_s()

    def report_phase(self, phase: str, fraction: float) -> None:
        """Record that `fraction` of `phase` is complete."""
        if phase != self.phase:
            self._end_phase()
        self.phase = phase
        self.fraction = fraction
        self.progress.advance()

    def add_compilation_note(self, note: CompilationNote) -> None:
        """Record `note`, in place of any earlier one about the same function."""
        self._compilation_notes[note.role, note.name] = note

    def get_progress_token(self) -> tuple[int, ...]:
        """Return counts that change when the attempt reads a record or a value, writes, or sets a counter or status.

        The readers and collectors maintain their counts anyway, so progress costs nothing for each record.
        """
        self._update_peak_memory()
        if self.phase == "commit":  # An upload reports no progress, and has its own timeouts.
            self.progress.advance()
        progress_counts = [self.progress.sample_count(), self.reader.records_read, self.counters.compute_checksum()]
        for input_iterator in self.input_iterators.copy():
            collector = input_iterator.collector
            progress_counts += [
                collector.record_count,
                collector.deferred_count,
                collector.buffered_count,
                collector.pair_count,
            ]
        return tuple(progress_counts)

    def capture_stack(self) -> Failure:
        """Return the current record and call stack of the task thread."""
        location = None
        with suppress(Exception):  # The task thread may advance concurrently.
            location = self.input_iterators[-1].locate_error(None)
        return make_stack_failure(sys._current_frames().get(self._task_thread_id), location, self.input_file)

    def get_stats(self) -> AttemptStats:
        """Return the resource use so far, including that of the unfinished phase."""
        self._update_peak_memory()
        durations_s = dict(self._phase_durations_s)
        durations_s[self.phase] = durations_s.get(self.phase, 0) + time.monotonic() - self._phase_start_time
        phases = tuple((phase, round(duration_s, 4)) for phase, duration_s in durations_s.items())
        cpu_s = round(_get_cpu_time_s() - self._initial_cpu_s, 4)
        return AttemptStats(
            cpu_s,
            self._peak_memory_bytes,
            phases,
            self.hot_keys,
            self.are_hot_keys_estimated,
            self.profile,
            tuple(self._compilation_notes.values()),
        )

    def _end_phase(self) -> None:
        end_time = time.monotonic()
        duration_s = end_time - self._phase_start_time
        self._phase_start_time = end_time
        self._phase_durations_s[self.phase] = self._phase_durations_s.get(self.phase, 0) + duration_s
        self._update_peak_memory()

    def _update_peak_memory(self) -> None:
        self._peak_memory_bytes = max(self._peak_memory_bytes, self._process.memory_info().rss)


def _get_cpu_time_s() -> float:
    """Return the CPU time of this process and of its terminated children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
