"""Decide which map attempts run in skipping mode, and so search for the records that hang or crash their worker."""

from collections import Counter
from collections.abc import Mapping

from mapfold.conf import settings
from mapfold.errors import Failure
from mapfold.ids import TaskId
from mapfold.scheduler import events
from mapfold.scheduler.task_state import ScheduledTask
from mapfold.task.spec import SkippingMode

# As in Hadoop's `mapreduce.task.skip.start.attempts`, one crash may be transient.
_MIN_CRASH_COUNT = 2


class SkippingPolicy:
    """Counts the crashes and the timeouts of the maps of a job with the settings `conf`."""

    def __init__(self, conf: Mapping[str, str]) -> None:
        self._max_record_count = settings.BAD_RECORDS_MAX.get_value(conf)
        self._timeout_s = settings.TIMEOUT.get_value(conf) / 1000
        self._crash_counts = Counter[TaskId]()
        self._last_failures: dict[TaskId, Failure] = {}

    def observe_event(self, event: events.Event) -> None:
        """Count `event` if it is a timeout or the death of a worker, which reports no statistics."""
        if isinstance(event, events.AttemptTimedOut) or (
            isinstance(event, events.AttemptFailed) and not event.stats.phase_s
        ):
            self._crash_counts[event.attempt.task] += 1
            self._last_failures[event.attempt.task] = event.failure

    def select_mode(self, task: ScheduledTask) -> SkippingMode | None:
        """Return the skipping mode of the next attempt of `task`, or None for a normal attempt."""
        failure = self._last_failures.get(task.id)
        if failure is None or task.id.task_type != "map":
            return None
        is_last_attempt = task.failure_count + 1 >= task.failure_limit
        if self._max_record_count:
            is_enabled = is_last_attempt or self._crash_counts[task.id] >= _MIN_CRASH_COUNT
        else:  # The search only adds the record to the job's failure.
            is_enabled = is_last_attempt and failure.record is None
        return SkippingMode(failure, self._max_record_count, self._timeout_s) if is_enabled else None
