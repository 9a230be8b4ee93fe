"""Detect attempts that have timed out or are stragglers."""

from collections import deque
from collections.abc import Collection, Iterator
from statistics import median

from msgspec.structs import replace

from mapfold.errors import Failure
from mapfold.ids import TASK_TYPES, AttemptId, TaskType
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobStateMachine
from mapfold.scheduler.progress import get_progress_fraction

# The minimum timeout before an attempt's first report, which includes the start-up of its worker.
_STARTUP_TIMEOUT_S = 10
# A straggler has run for longer than both this duration and this multiple of the median task duration.
_STRAGGLER_MIN_DURATION_S = 1
_STRAGGLER_FACTOR = 1.5
_DURATION_WINDOW_SIZE = 100


class AttemptMonitor:
    """Generates timeout and straggler events. Callers pass the time, so tests can simulate the clock.

    Args:
        state_machine: The job whose attempts are monitored.
        timeout_s: The maximum time between progress reports, or 0 for no timeout.
        speculative_task_types: The task types for which speculative execution is enabled.
    """

    def __init__(
        self, state_machine: JobStateMachine, timeout_s: float, speculative_task_types: Collection[TaskType]
    ) -> None:
        self._state_machine = state_machine
        self._timeout_s = timeout_s
        self._speculative_task_types = speculative_task_types
        self._start_times: dict[AttemptId, float] = {}
        self._deadlines: dict[AttemptId, float] = {}
        self._stall_locations: dict[AttemptId, Failure] = {}
        self._durations_s = {task_type: deque[float](maxlen=_DURATION_WINDOW_SIZE) for task_type in TASK_TYPES}

    def observe_event(self, event: events.Event, now: float) -> None:
        """Update the deadlines and task durations for `event`, which occurred at time `now`."""
        match event:
            case events.AttemptStarted(attempt):
                self._start_times[attempt] = now
                self._deadlines[attempt] = now + max(self._timeout_s, _STARTUP_TIMEOUT_S)
            case events.AttemptProgressed(attempt) if attempt in self._start_times:
                self._deadlines[attempt] = now + self._timeout_s
                self._stall_locations.pop(attempt, None)
            case events.AttemptStalled(attempt, location) if attempt in self._start_times:
                self._stall_locations[attempt] = location
            case events.AttemptSucceeded(attempt) if attempt in self._start_times:
                self._durations_s[attempt.task.task_type].append(now - self._start_times[attempt])

    def check_attempts(self, now: float) -> Iterator[events.Event]:
        """Yield an event for each running attempt that has timed out or is a straggler at time `now`."""
        median_durations_s = {
            task_type: median(durations_s)
            for task_type, durations_s in self._durations_s.items()
            if durations_s and task_type in self._speculative_task_types
        }
        for attempt, start_time in list(self._start_times.items()):
            median_s = median_durations_s.get(attempt.task.task_type)
            if attempt not in self._state_machine.running_attempts:
                del self._start_times[attempt]
                del self._deadlines[attempt]
                self._stall_locations.pop(attempt, None)
            elif self._timeout_s and now > self._deadlines[attempt]:
                yield self._make_timeout_event(attempt)
            elif median_s is not None and self._is_straggler(attempt, now - start_time, median_s):
                yield events.StragglerDetected(attempt)

    def _make_timeout_event(self, attempt: AttemptId) -> events.AttemptTimedOut:
        message = (
            f"attempt {attempt} made no progress for {self._timeout_s:g} s. "
            "Increase mapreduce.task.timeout, or call mapfold.context().progress() periodically"
        )
        location = self._stall_locations.get(attempt, Failure(""))
        return events.AttemptTimedOut(attempt, replace(location, error=message))

    def _is_straggler(self, attempt: AttemptId, elapsed_s: float, median_s: float) -> bool:
        """Return whether a speculative attempt that takes `median_s` would finish before `attempt`."""
        is_slow = elapsed_s > _STRAGGLER_MIN_DURATION_S and elapsed_s > _STRAGGLER_FACTOR * median_s
        if not is_slow or not self._state_machine.can_speculate(attempt):
            return False
        fraction = get_progress_fraction(self._state_machine.running_attempts[attempt])
        return attempt in self._stall_locations or elapsed_s * (1 - fraction) > median_s * fraction
