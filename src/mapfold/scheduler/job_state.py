"""The state machine of a job. It uses no I/O, clock or threads; the driver performs the actions that it returns."""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from typing import assert_never

from mapfold.counters import CounterValues, get_bad_record_count, merge_counters
from mapfold.errors import Failure
from mapfold.ids import TASK_TYPES, AttemptId, TaskId, TaskType
from mapfold.scheduler import events
from mapfold.scheduler.events import Action
from mapfold.scheduler.task_queue import TaskQueue
from mapfold.scheduler.task_state import AttemptState, ScheduledTask, SuccessCodec, SuccessList, TaskState


class JobState(StrEnum):
    """The phases of a job, followed by its three terminal states."""

    NEW = auto()
    MAPPING = auto()
    PLANNING = auto()
    REDUCING = auto()
    COMMITTING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    KILLED = auto()


class JobStateMachine:
    """Schedules the tasks of one job. Replaying the job's event log into a new instance reproduces its state.

    Attributes:
        state: The job's current phase or terminal state.
        job: The job's parameters.
        tasks: The map tasks and the planned reduce tasks, by id.
        plan: The current reduce plan, once there is one.
        reuse_event: The `JobReused` event, if a previous run completed the entire job.
        running_attempts: The latest progress report of each running attempt.
        success_counts: The number of successful tasks of each type.
        recovered_attempts: The successful attempts that come from a previous run.
        failed_attempt_count: The number of attempts that failed, timed out or lost their output.
        failed_task: The task that failed the job, if any.
        failure: The reason that the job failed or was killed.
        is_killed_by_user: Whether the user, not the system, requested a kill.
    """

    def __init__(self) -> None:
        self.state = JobState.NEW
        self.job = events.JobSubmitted("", 0, True, 0, 0, 0)
        self.plan: events.ReducesPlanned | None = None
        self.reuse_event: events.JobReused | None = None
        self.tasks: dict[TaskId, ScheduledTask] = {}
        self.running_attempts: dict[AttemptId, events.AttemptProgressed] = {}
        self.success_counts = dict.fromkeys(TASK_TYPES, 0)
        self.recovered_attempts: set[AttemptId] = set()
        self.failed_attempt_count = 0
        self.failed_task: ScheduledTask | None = None
        self.failure: Failure | None = None
        self.is_killed_by_user = False
        self._bad_record_count = 0
        self._codec = SuccessCodec()
        self._pending_tasks = TaskQueue()  # Of the current phase only.
        self._lost_attempt_names: set[str] = set()

    @property
    def is_done(self) -> bool:
        return self.state in (JobState.SUCCEEDED, JobState.FAILED, JobState.KILLED)

    @property
    def output_task_type(self) -> TaskType:
        """The type of the tasks that write the main output."""
        return "map" if self.job.is_map_only else "reduce"

    @property
    def is_writing_output(self) -> bool:
        return self.state is (JobState.MAPPING if self.job.is_map_only else JobState.REDUCING)

    @property
    def _phase_task_type(self) -> TaskType:
        return "reduce" if self.state is JobState.REDUCING else "map"

    @property
    def reduce_count(self) -> int:
        if self.reuse_event:
            return self.reuse_event.reduce_count
        return self.plan.reduce_count if self.plan else 0

    @property
    def successful_attempts(self) -> Sequence[events.AttemptSucceeded]:
        return SuccessList(self.tasks.values(), self._codec)

    @property
    def successful_ids(self) -> list[AttemptId]:
        return [task.successful_id for task in self.tasks.values() if task.successful_id]

    @property
    def counters(self) -> CounterValues:
        """The sum of the successful attempts' counters."""
        if self.reuse_event:
            return self.reuse_event.counters
        return merge_counters(success.counters for success in self.successful_attempts)

    def handle_event(self, event: events.Event) -> list[Action]:
        """Apply `event`, and return the actions to perform.

        Late and duplicate events are normal, especially after a kill, and are ignored.
        """
        if self.is_done:
            return []
        match event:
            case events.JobSubmitted() if self.state is JobState.NEW:
                self.job = event
                return []
            case events.JobReused() if self.state is JobState.NEW:
                self.state = JobState.SUCCEEDED
                self.reuse_event = event
                return []
            case events.JobStarted() if self.state is JobState.NEW:
                return self._start_job(event)
            case events.ReducesPlanned() if self.state is JobState.PLANNING:
                return [*self._apply_reduce_plan(event), *self._start_phase(JobState.REDUCING)]
            case events.AttemptProgressed(attempt) if attempt in self.running_attempts:
                self.running_attempts[attempt] = event
                return []
            case events.AttemptSucceeded(attempt) if attempt in self.running_attempts:
                self._mark_succeeded(event)
                self._prefer_next_task(event)
                return [*self._kill_attempts(self.tasks[attempt.task].running_attempts), *self._schedule_tasks()]
            case events.AttemptFailed(attempt, failure) if attempt in self.running_attempts:
                if not failure.is_counted or self._lost_attempt_names.intersection(failure.corrupt_outputs):
                    return self._discard_attempt(attempt)
                return self._fail_attempt(attempt, failure)
            case events.AttemptTimedOut(attempt, failure) if attempt in self.running_attempts:
                return [events.KillAttempt(attempt), *self._fail_attempt(attempt, failure)]
            case events.StragglerDetected(attempt) if self.can_speculate(attempt):
                return [self._launch_attempt(self.tasks[attempt.task])]
            case events.MapOutputLost(attempt) if attempt in self.running_attempts:
                return self._reschedule_maps(event)
            case events.InputFileSkipped(attempt, map_indices) if attempt in self.running_attempts:
                return self._restart_maps(map_indices)
            case events.JobCommitted() if self.state is JobState.COMMITTING:
                self.state = JobState.SUCCEEDED
                return []
            case events.ActionFailed(failure):
                return self._terminate_job(JobState.FAILED, failure)
            case events.KillRequested(is_resumable) if self.state is not JobState.COMMITTING:
                self.is_killed_by_user = not is_resumable
                return self._terminate_job(JobState.KILLED, Failure("a kill was requested; no output was committed"))
            case events.RunTerminated(reason):
                return self._terminate_job(JobState.KILLED, Failure(reason))
            case events.RowLimitReached(task_count) if self.is_writing_output:
                return self._skip_output_tasks(task_count)
            case (
                events.JobSubmitted()
                | events.JobReused()
                | events.JobStarted()
                | events.ReducesPlanned()
                | events.AttemptStarted()
                | events.AttemptProgressed()
                | events.AttemptStalled()
                | events.AttemptSucceeded()
                | events.AttemptFailed()
                | events.AttemptTimedOut()
                | events.StragglerDetected()
                | events.MapOutputLost()
                | events.InputFileSkipped()
                | events.JobCommitted()
                | events.KillRequested()
                | events.RowLimitReached()
            ):
                return []
            case _:
                assert_never(event)

    def find_successful_maps(self, names: Iterable[str]) -> tuple[AttemptId, ...]:
        """Return the successful map attempts that `names` lists. Other names are ignored."""
        attempts = []
        for name in dict.fromkeys(names):
            match = re.fullmatch(r"m_([0-9]+)_[0-9]+", name)
            task = match and self.tasks.get(TaskId("map", int(match[1])))
            if task and task.successful_id and str(task.successful_id) == name:
                attempts.append(task.successful_id)
        return tuple(attempts)

    def can_speculate(self, attempt: AttemptId) -> bool:
        """Return whether `attempt` is the only running attempt of its task, and a slot would otherwise be idle."""
        has_idle_slot = not self._pending_tasks and len(self.running_attempts) < self.job.slot_count
        is_current = attempt in self.running_attempts and attempt.task.task_type == self._phase_task_type
        return has_idle_slot and is_current and len(self.tasks[attempt.task].running_attempts) == 1

    def _start_job(self, event: events.JobStarted) -> list[Action]:
        for index in range(self.job.map_count):
            task_id = TaskId("map", index)
            self.tasks[task_id] = ScheduledTask(task_id, self.job.map_failure_limit, self._codec)
        if event.plan:
            self._apply_reduce_plan(event.plan)
        for success in event.recovered_successes:
            self._mark_succeeded(success)
            self.recovered_attempts.add(success.attempt)
        return self._start_phase(JobState.MAPPING)

    def _apply_reduce_plan(self, plan: events.ReducesPlanned) -> list[Action]:
        """Create the reduce tasks of `plan`.

        If a re-executed map produced different output, as one with random keys does, discard every reduce attempt.
        """
        actions: list[Action] = []
        if self.plan is None or self.plan.digest != plan.digest:
            actions += self._kill_attempts(list(self.running_attempts))
            for attempt in self.successful_ids:
                if attempt.task.task_type == "reduce":
                    actions.append(self._invalidate_attempt(attempt, AttemptState.KILLED))
        for index in range(plan.reduce_count):
            task_id = TaskId("reduce", index)
            self.tasks.setdefault(task_id, ScheduledTask(task_id, self.job.reduce_failure_limit, self._codec))
        self.plan = plan
        return actions

    def _start_phase(self, state: JobState) -> list[Action]:
        """Enter `state`, which is MAPPING or REDUCING, and schedule its tasks that neither run nor have succeeded."""
        self.state = state
        index_groups: Iterable[Iterable[int]] = self.job.merge_groups or [range(self.job.map_count)]
        if state is JobState.REDUCING:
            index_groups = [range(self.reduce_count)]
        task_groups = ((self.tasks[TaskId(self._phase_task_type, index)] for index in group) for group in index_groups)
        self._pending_tasks = TaskQueue(
            (task.id for task in tasks if task.state is TaskState.SCHEDULED) for tasks in task_groups
        )
        return self._schedule_tasks()

    def _schedule_tasks(self) -> list[Action]:
        """Launch pending tasks in the free slots, or advance to the next state if the phase is complete."""
        if self.state is JobState.PLANNING:
            return []
        if self._bad_record_count > self.job.bad_record_limit:
            message = (
                f"{self._bad_record_count} records are bad, and mapfold.bad.records.max is "
                f"{self.job.bad_record_limit}. "
                "Increase that setting to continue, or remove the setting to see the first error"
            )
            return self._terminate_job(JobState.FAILED, Failure(message))
        if self._pending_tasks or any(
            attempt.task.task_type == self._phase_task_type for attempt in self.running_attempts
        ):
            launch_count = min(self.job.slot_count - len(self.running_attempts), len(self._pending_tasks))
            return [self._launch_attempt(self.tasks[self._pending_tasks.pop_task()]) for _ in range(launch_count)]
        if self.state is JobState.MAPPING and not self.job.is_map_only:
            self.state = JobState.PLANNING
            return [events.PlanReduces()]
        self.state = JobState.COMMITTING
        return [events.CommitJob(self.successful_ids)]

    def _prefer_next_task(self, success: events.AttemptSucceeded) -> None:
        """Select the task for the slot of `success`: a map whose input is on that node, or the next of its group."""
        index = success.next_map_index
        task = None if index is None else self.tasks.get(TaskId("map", index))
        if task and not task.attempts and self.state is JobState.MAPPING:
            self._pending_tasks.promote_task(task.id)
        else:
            self._pending_tasks.continue_group(success.attempt.task)

    def _launch_attempt(self, task: ScheduledTask) -> events.LaunchAttempt:
        attempt = task.start_attempt()
        self.running_attempts[attempt] = events.AttemptProgressed(attempt, "start", 0.0, "")
        return events.LaunchAttempt(attempt)

    def _transition_attempt(self, attempt: AttemptId, state: AttemptState) -> ScheduledTask:
        """Move `attempt` to the non-running `state`, and return its task."""
        self.running_attempts.pop(attempt, None)
        task = self.tasks[attempt.task]
        task.attempts[attempt.number] = state
        return task

    def _mark_succeeded(self, success: events.AttemptSucceeded) -> None:
        task = self._transition_attempt(success.attempt, AttemptState.SUCCEEDED)
        task.set_success(success)
        self._update_totals(success, +1)

    def _invalidate_attempt(self, attempt: AttemptId, state: AttemptState) -> events.AbortTask:
        """Revoke the success of `attempt`, whose output is lost or stale, and move `attempt` to `state`."""
        task = self._transition_attempt(attempt, state)
        if task.successful_attempt:
            self._update_totals(task.successful_attempt, -1)
        task.set_success(None)
        self.recovered_attempts.discard(attempt)
        return events.AbortTask(attempt)

    def _update_totals(self, success: events.AttemptSucceeded, sign: int) -> None:
        self.success_counts[success.attempt.task.task_type] += sign
        self._bad_record_count += sign * get_bad_record_count(success.counters)

    def _kill_attempts(self, attempts: list[AttemptId]) -> list[Action]:
        """Kill and abort `attempts`. A kill does not count as a failure."""
        for attempt in attempts:
            self._transition_attempt(attempt, AttemptState.KILLED)
        return [*map(events.KillAttempt, attempts), *map(events.AbortTask, attempts)]

    def _fail_attempt(self, attempt: AttemptId, failure: Failure) -> list[Action]:
        task = self._transition_attempt(attempt, AttemptState.FAILED)
        task.record_failure(failure)
        self.failed_attempt_count += 1
        if task.state is TaskState.FAILED:
            return [events.AbortTask(attempt), *self._terminate_job(JobState.FAILED, failure, task)]
        self._requeue_task(task)
        return [events.AbortTask(attempt), *self._schedule_tasks()]

    def _requeue_task(self, task: ScheduledTask) -> None:
        """Queue `task` if it has no running attempt. A reduce task waits for its phase if maps are re-executed."""
        if task.state is TaskState.SCHEDULED and task.id.task_type == self._phase_task_type:
            self._pending_tasks.retry_task(task.id)

    def _discard_attempt(self, attempt: AttemptId) -> list[Action]:
        """Retry `attempt`, which was preempted or needed a map output known to be lost, without counting a failure."""
        actions = self._kill_attempts([attempt])
        self._requeue_task(self.tasks[attempt.task])
        return [*actions, *self._schedule_tasks()]

    def _restart_maps(self, map_indices: Iterable[int]) -> list[Action]:
        """Discard all attempts of the maps at `map_indices`, whose input has changed, without counting a failure."""
        actions: list[Action] = []
        for task in (self.tasks[TaskId("map", index)] for index in map_indices):
            if task.state is TaskState.SCHEDULED:
                continue
            actions += self._kill_attempts(task.running_attempts)
            if task.successful_id:
                self._lost_attempt_names.add(str(task.successful_id))
                actions.append(self._invalidate_attempt(task.successful_id, AttemptState.KILLED))
            self._requeue_task(task)
        return [*actions, *self._schedule_tasks()]

    def _reschedule_maps(self, event: events.MapOutputLost) -> list[Action]:
        """Re-execute the maps that `event` lists, in the slot of its reduce attempt. Other reducers continue.

        If its failure `is_counted`, the loss counts against each map, which bounds the number of re-executions.
        """
        actions = self._kill_attempts([event.attempt] if event.spares_reducers else list(self.running_attempts))
        self._lost_attempt_names.update(map(str, event.map_attempts))
        for map_attempt in event.map_attempts:
            task = self.tasks[map_attempt.task]
            if task.attempts[map_attempt.number] is not AttemptState.SUCCEEDED:  # Another reducer has reported it.
                continue
            actions.append(self._invalidate_attempt(map_attempt, AttemptState.LOST))
            if not event.failure.is_counted:
                continue
            task.record_failure(event.failure)
            self.failed_attempt_count += 1
            if task.state is TaskState.FAILED:
                return [*actions, *self._terminate_job(JobState.FAILED, event.failure, task)]
        return [*actions, *self._start_phase(JobState.MAPPING)]

    def _skip_output_tasks(self, task_count: int) -> list[Action]:
        """Commit the first `task_count` output tasks, which have succeeded, and discard the others."""
        self._pending_tasks = TaskQueue()
        actions = self._kill_attempts(list(self.running_attempts))
        for success in self.successful_attempts:
            task = success.attempt.task
            if task.task_type == self.output_task_type and task.index >= task_count:
                actions.append(self._invalidate_attempt(success.attempt, AttemptState.KILLED))
        return [*actions, *self._schedule_tasks()]

    def _terminate_job(
        self, state: JobState, failure: Failure, failed_task: ScheduledTask | None = None
    ) -> list[Action]:
        self.state = state
        self.failure = failure
        self.failed_task = failed_task
        self._pending_tasks = TaskQueue()
        return self._kill_attempts(list(self.running_attempts))
