"""Simulate the scheduling of a very large job. `python tests/scheduler/test_scale.py [REPORTS]` prints the cost."""

import cProfile
import heapq
import itertools
import json
import os
import pickle
import random
import re
import sys
import time
from collections import deque
from pathlib import Path

import pytest

from mapfold.counters import FILE_INPUT, FILE_OUTPUT, TASK
from mapfold.errors import Failure
from mapfold.history.event_log import EventLogWriter
from mapfold.history.redaction import SecretRedactor
from mapfold.scheduler import events
from mapfold.scheduler.attempt_monitor import AttemptMonitor
from mapfold.scheduler.job_state import JobState, JobStateMachine
from mapfold.scheduler.progress import compute_progress
from mapfold.stats import AttemptStats

pytestmark = pytest.mark.slow

MAP_COUNT = 100_000
REDUCE_COUNT = 1_000
SLOT_COUNT = 1_600
SLOTS_PER_NODE = 16
RECORDS_PER_TASK = 1_000_000
REPORTS_PER_ATTEMPT = 3
MONITOR_INTERVAL_S = 0.1
COUNTER_NAMES = {
    "map": "MAP_INPUT_RECORDS MAP_OUTPUT_RECORDS MAP_OUTPUT_BYTES MAP_OUTPUT_MATERIALIZED_BYTES SPILLED_RECORDS "
    "COMBINE_INPUT_RECORDS COMBINE_OUTPUT_RECORDS",
    "reduce": "REDUCE_INPUT_GROUPS REDUCE_INPUT_RECORDS REDUCE_OUTPUT_RECORDS REDUCE_SHUFFLE_BYTES",
}
FILE_COUNTERS = {"map": {FILE_INPUT: {"BYTES_READ": 128 << 20}}, "reduce": {FILE_OUTPUT: {"BYTES_WRITTEN": 10 << 30}}}
STATS = AttemptStats(2.5, 300 << 20, (("start", 0.1), ("map", 2.0), ("sort", 0.3), ("commit", 0.1)))
HOT_KEYS = tuple((f"'key {number}'", 1000 + number) for number in range(10))


class SimulatedCluster:
    """Attempts take 2 to 4 s. 1% fail, 1% are stragglers, and one node is lost during the reduce phase."""

    def __init__(self, map_count, reduce_count, slot_count, reports_per_attempt):
        self.state_machine = JobStateMachine()
        self.event_count = 0
        self._now = 0.0
        self._submission_event = events.JobSubmitted("large", map_count, False, slot_count, 4, 4)
        self._reduce_count = reduce_count
        self._progress_fractions = [(index + 1) / (reports_per_attempt + 1) for index in range(reports_per_attempt)]
        self._rng = random.Random(0)
        self._report_heap = []
        self._sequence_numbers = itertools.count()
        self._has_lost_node = False

    def run(self, log_file):
        """Run the event loop of `StepExecutor` on a simulated clock, and write the event log to `log_file`."""
        redactor = SecretRedactor([])
        event_log = EventLogWriter(log_file, "job")
        monitor = AttemptMonitor(self.state_machine, 600, ["map", "reduce"])
        pending_events = deque([self._submission_event, events.JobStarted()])
        next_monitor_time = 0.0
        while not self.state_machine.is_done:
            if pending_events:
                event = redactor.redact_event(pending_events.popleft())
                event_log.append(event, self._now)
                monitor.observe_event(event, self._now)
                for action in self.state_machine.handle_event(event):
                    pending_events += self._perform_action(action)
                self.event_count += 1
            elif self._report_heap and self._report_heap[0][0] <= next_monitor_time:
                self._now, _, report = heapq.heappop(self._report_heap)
                pending_events.append(pickle.loads(report))  # Unpickling copies strings, as for a worker.
            else:
                self._now = next_monitor_time
                next_monitor_time += MONITOR_INTERVAL_S
                pending_events += monitor.check_attempts(self._now)

    def _perform_action(self, action):
        match action:
            case events.LaunchAttempt(attempt):
                self._schedule_reports(attempt)
                return [events.AttemptStarted(attempt)]
            case events.PlanReduces():
                return [events.ReducesPlanned(self._reduce_count, "digest")]
            case events.CommitJob():
                return [events.JobCommitted()]
        return []

    def _schedule_reports(self, attempt):
        percentile = self._rng.random()
        duration_s = self._rng.uniform(2, 4) * (10 if percentile > 0.99 else 1)
        reports = [
            (fraction, events.AttemptProgressed(attempt, attempt.task.task_type, fraction, "", STATS))
            for fraction in self._progress_fractions
        ]
        reports.append((1, self._make_terminal_event(attempt, should_fail=percentile < 0.01 and attempt.number == 0)))
        for fraction, event in reports:
            report_time = self._now + fraction * duration_s
            heapq.heappush(self._report_heap, (report_time, next(self._sequence_numbers), pickle.dumps(event)))

    def _make_terminal_event(self, attempt, should_fail):
        task_type = attempt.task.task_type
        if task_type == "reduce" and not self._has_lost_node:
            self._has_lost_node = True
            node_count = self._submission_event.slot_count // SLOTS_PER_NODE
            lost_attempts = tuple(success.attempt for success in self.state_machine.successful_attempts[::node_count])
            return events.MapOutputLost(attempt, lost_attempts, Failure("the node is lost"))
        if should_fail:
            return events.AttemptFailed(attempt, Failure("the worker died"))
        task_counters = dict.fromkeys(COUNTER_NAMES[task_type].split(), RECORDS_PER_TASK)
        counters = {TASK: task_counters, "user": {"valid": 900, "invalid": 1}} | FILE_COUNTERS[task_type]
        stats = AttemptStats(STATS.cpu_s, STATS.peak_bytes, STATS.phase_s, HOT_KEYS if task_type == "map" else ())
        return events.AttemptSucceeded(attempt, counters, stats)


def simulate_job(map_count, reduce_count, slot_count, reports_per_attempt=REPORTS_PER_ATTEMPT):
    """Simulate a job of this size, assert that the job succeeds, and return the number of events."""
    cluster = SimulatedCluster(map_count, reduce_count, slot_count, reports_per_attempt)
    with open(os.devnull, "wb") as log_file:
        cluster.run(log_file)
    state_machine = cluster.state_machine
    task_counters = state_machine.counters[TASK]
    progress = compute_progress(state_machine)
    assert state_machine.state is JobState.SUCCEEDED
    assert state_machine.failed_attempt_count > map_count * SLOTS_PER_NODE // slot_count - 1
    assert task_counters["MAP_INPUT_RECORDS"] == map_count * RECORDS_PER_TASK
    assert task_counters["REDUCE_INPUT_RECORDS"] == reduce_count * RECORDS_PER_TASK
    assert (progress.map, progress.reduce) == (1, 1)
    return cluster.event_count


def count_calls_per_event(map_count, reduce_count, slot_count):
    with cProfile.Profile() as profile:
        event_count = simulate_job(map_count, reduce_count, slot_count)
    return sum(entry.callcount for entry in profile.getstats()) / event_count


def test_the_cost_per_event_does_not_grow_with_the_task_or_slot_count():
    assert count_calls_per_event(4_000, REDUCE_COUNT, SLOT_COUNT) < 1.5 * count_calls_per_event(200, 20, 32)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_hundred_million_pairs_of_map_and_reducer_fit_in_a_gigabyte(run_python):
    process = run_python(__file__, 1)  # A progress report replaces the previous one, so more would only take time.
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["peak_mb"] < 1000


if __name__ == "__main__":
    start_time = time.monotonic()
    total_event_count = simulate_job(MAP_COUNT, REDUCE_COUNT, SLOT_COUNT, *map(int, sys.argv[1:]))
    times = {"seconds": round(time.monotonic() - start_time, 1), "cpu_seconds": round(time.process_time(), 1)}
    # `ru_maxrss` would include the size of the parent process, which survives `exec`.
    peak_bytes = int(re.search(r"VmHWM:\s*([0-9]+)", Path("/proc/self/status").read_text())[1]) << 10
    print(json.dumps({"events": total_event_count, **times, "peak_mb": peak_bytes // 10**6}))
