"""Run no more tasks of a step than its first rows need."""

import pickle

from mapfold.counters import TASK
from mapfold.ids import AttemptId, TaskId
from mapfold.records.pickling import dumps
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobStateMachine

# Each finished task with too few rows lets this many more tasks start.
_RAMP_UP_FACTOR = 4


class RowLimiter:
    """Counts the rows of the leading output tasks of `state_machine` that have succeeded, up to `row_limit`."""

    def __init__(self, state_machine: JobStateMachine, row_limit: int) -> None:
        self._state_machine = state_machine
        self._row_limit = row_limit
        self._task_count = 0
        self._row_count = 0

    def observe_event(self, event: events.Event) -> events.RowLimitReached | None:
        """Update the count after the state machine has handled `event`, and return an event at the limit."""
        state_machine = self._state_machine
        if isinstance(event, events.ReducesPlanned):  # A new plan may have invalidated the finished tasks.
            self._task_count = self._row_count = 0
        if not state_machine.is_writing_output:
            return None
        task_type = state_machine.output_task_type
        while self._row_count < self._row_limit:
            task = state_machine.tasks.get(TaskId(task_type, self._task_count))
            if task is None or task.successful_attempt is None:
                return None
            self._row_count += task.successful_attempt.counters[TASK].get(f"{task_type.upper()}_OUTPUT_RECORDS", 0)
            self._task_count += 1
        return events.RowLimitReached(self._task_count)

    def limit_map_input(self, pickled_input: bytes) -> bytes:
        """Return the `MapInput` `pickled_input` of an output task, with the number of rows that are still needed."""
        return dumps(pickle.loads(pickled_input)._replace(row_limit=self._row_limit - self._row_count))

    def can_launch(self, attempt: AttemptId) -> bool:
        return not self.may_be_skipped(attempt) or attempt.task.index <= _RAMP_UP_FACTOR * self._task_count

    def may_be_skipped(self, attempt: AttemptId) -> bool:
        """Return whether unfinished tasks before that of `attempt` may still reach the limit."""
        task = attempt.task
        return task.task_type == self._state_machine.output_task_type and task.index > self._task_count
