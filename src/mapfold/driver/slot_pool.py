"""Share the workers between the running steps of a graph, and route each report to its step."""

import logging
import time

from mapfold.backends.reports import AttemptReport
from mapfold.driver.event_queue import EventQueue
from mapfold.driver.step_executor import StepExecutor
from mapfold.ids import QualifiedAttemptId
from mapfold.scheduler import events

logger = logging.getLogger(__name__)

_MONITOR_INTERVAL_S = 0.1
_ROUNDING_TOLERANCE = 1e-9


class SlotPool:
    """The running steps, whose attempts report to `event_queue`.

    Steps can differ in their worker counts, and so in the memory of an attempt. An attempt therefore occupies the
    fraction 1 / `slot_count` of the pool.

    Attributes:
        executors: The running steps, by ascending index, which is their priority. The tuple is replaced on a change,
            so that other threads can read it.
    """

    def __init__(self, event_queue: EventQueue) -> None:
        self.executors: tuple[StepExecutor, ...] = ()
        self._event_queue = event_queue
        self._next_monitor_time = 0.0

    @property
    def is_underused(self) -> bool:
        """Whether a slot is idle that no running step can use."""
        has_queued_attempt = any(executor.find_queued_attempt() for executor in self.executors)
        return not has_queued_attempt and self._compute_load() < 1 - _ROUNDING_TOLERANCE

    def add_executor(self, executor: StepExecutor) -> None:
        self.executors = tuple(sorted([*self.executors, executor], key=lambda item: item.step.index))

    def remove_executor(self, executor: StepExecutor) -> None:
        self.executors = tuple(item for item in self.executors if item is not executor)

    def try_launch_attempt(self) -> bool:
        """Launch the queued attempt with the highest priority if it fits, and return whether one was launched."""
        for executor in self.executors:
            attempt = executor.find_queued_attempt()
            if attempt is not None:
                has_slot = self._compute_load() + 1 / executor.state_machine.job.slot_count < 1 + _ROUNDING_TOLERANCE
                if has_slot:
                    executor.launch_attempt(attempt)
                return has_slot
        return False

    def handle_next_report(self) -> tuple[StepExecutor, AttemptReport] | None:
        """Wait for a report, and return it with the step that has handled it. If none arrives, check the deadlines."""
        report = self._event_queue.get(max(self._next_monitor_time - time.monotonic(), 0))
        if report is None:
            # Check deadlines only when the queue is empty, so that a delay in the driver does not time out its tasks.
            self._next_monitor_time = time.monotonic() + _MONITOR_INTERVAL_S
            self._monitor_steps()
            return None
        executor = self._find_receiver(report.event)
        if executor is None:
            logger.debug("ignoring a late %s", type(report.event).__name__)
            return None
        executor.handle_report(report)
        return executor, report

    def _compute_load(self) -> float:
        return sum(executor.used_slot_count / executor.state_machine.job.slot_count for executor in self.executors)

    def _find_receiver(self, event: events.Event) -> StepExecutor | None:
        """Return the step of the attempt of `event`. An event of the entire run goes to the first step with tasks."""
        if not isinstance(event, events.AttemptEvent):
            return next(executor for executor in self.executors if not executor.awaits_commit)
        job_id = event.attempt.job_id if isinstance(event.attempt, QualifiedAttemptId) else None
        return next((executor for executor in self.executors if executor.step.job_id == job_id), None)

    def _monitor_steps(self) -> None:
        if any(executor.job_logger.is_kill_requested() for executor in self.executors):
            self._event_queue.put(AttemptReport(events.KillRequested()))
            return
        for executor in self.executors:
            executor.check_attempts()
