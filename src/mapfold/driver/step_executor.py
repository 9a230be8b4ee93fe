"""Run one step: pass events to its state machine, and perform the resulting actions."""

import logging
import pickle
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import assert_never

from msgspec.structs import replace

from mapfold.backends.base import Backend, RetainingBackend, StorageAwareBackend
from mapfold.backends.reports import AttemptReport
from mapfold.commit.base import DriverForwardingCommitter, stage_task_files
from mapfold.conf import settings
from mapfold.dependencies.side_files import SideFileLog
from mapfold.driver.bad_files import BadFileTracker, describe_exceeded_limit
from mapfold.driver.checkpoint import StepCheckpoint
from mapfold.driver.dependencies import DependencyResolver
from mapfold.driver.job_logger import JobLogger
from mapfold.driver.merge_planner import MergePlan
from mapfold.driver.output_interner import OutputInterner
from mapfold.driver.record_skipping import SkippingPolicy
from mapfold.driver.reduce_planner import downsample_key_samples, plan_reduces
from mapfold.driver.row_limiter import RowLimiter
from mapfold.driver.step import RunStep
from mapfold.driver.step_paths import StepCompletion
from mapfold.errors import NonRetryableError
from mapfold.ids import AttemptId, TaskId, TaskType
from mapfold.scheduler import events
from mapfold.scheduler.attempt_monitor import AttemptMonitor
from mapfold.scheduler.job_state import JobState, JobStateMachine
from mapfold.scheduler.progress import Progress, compute_progress
from mapfold.task.error_report import make_failure
from mapfold.task.input_versions import select_local_versions, verify_input_versions
from mapfold.task.spec import AttemptSpec, TaskOutput, get_attempt_directory

logger = logging.getLogger(__name__)


class StepExecutor:
    """Runs the tasks of `step` on `backend`, and commits them. The caller grants the slots and the commit.

    Attempt ids include the job id in the backend's calls and reports, but not in the state machine's events.

    Args:
        recovered_outputs: The outputs of the attempts that were recovered from a previous run.

    Attributes:
        start_time: The monotonic time at which the step started.
        bad_file_tracker: The unreadable files that the maps skip.
    """

    def __init__(
        self,
        step: RunStep,
        backend: Backend,
        job_logger: JobLogger,
        recovered_outputs: Mapping[AttemptId, TaskOutput],
        resolver: DependencyResolver,
    ) -> None:
        self.step = step
        self.job_logger = job_logger
        self.state_machine = JobStateMachine()
        self.start_time = time.monotonic()
        self._state_lock = threading.Lock()  # Other threads read the progress.
        self._backend = backend
        self._resolver = resolver
        self._side_files = SideFileLog()
        self._checkpoint = StepCheckpoint(step.directory)
        self._map_inputs, self._input_order = self._checkpoint.load_map_inputs()
        self._map_output_digest, self._key_ranges = self._checkpoint.load_plan()
        self.bad_file_tracker = BadFileTracker(self._map_inputs, step.spec.conf)
        self._skipping_policy = SkippingPolicy(step.spec.conf)
        mergeable_maps = self._input_order if isinstance(backend, RetainingBackend) else []
        recovered_indices = {attempt.task.index for attempt in recovered_outputs if attempt.task.task_type == "map"}
        self._merge_plan = MergePlan(step.spec, self._map_inputs, mergeable_maps, recovered_indices)
        if isinstance(backend, StorageAwareBackend) and step.row_limit is None:  # A limit needs the maps in order.
            indices = [index for index in self._input_order if index not in recovered_indices]
            backend.locate_maps(step.job_id, {index: self._map_inputs[index] for index in indices}, step.spec.conf)
        self._outputs = dict(recovered_outputs)
        self._interner = OutputInterner()
        # The committer has no record of a recovered attempt that wrote no output file.
        self._attempts_unknown_to_committer = {attempt for attempt, output in self._outputs.items() if not output.files}
        timeout_s = settings.TIMEOUT.get_value(step.spec.conf) / 1000
        self._monitor = AttemptMonitor(self.state_machine, timeout_s, _get_speculative_task_types(step))
        self._row_limiter = None if step.row_limit is None else RowLimiter(self.state_machine, step.row_limit)
        self._queued_attempts: dict[AttemptId, None] = {}  # An ordered set of those that wait for a slot.
        # The failures of tasks that the row limit may make unnecessary.
        self._deferred_failures: dict[AttemptId, events.AttemptFailed] = {}

    @property
    def map_count(self) -> int:
        return len(self._map_inputs)

    @property
    def used_slot_count(self) -> int:
        return len(self.state_machine.running_attempts) - len(self._queued_attempts) - len(self._deferred_failures)

    @property
    def awaits_commit(self) -> bool:
        """Whether all tasks have succeeded, so that `commit` can be called."""
        return self.state_machine.state is JobState.COMMITTING

    def handle_events(self, *initial_events: events.Event) -> None:
        """Handle `initial_events`, and the events that result from their actions."""
        pending_events = deque(initial_events)
        while pending_events and not self.state_machine.is_done:
            event = pending_events.popleft()
            if isinstance(event, events.JobSubmitted) and self._merge_plan.groups:
                event = replace(event, merge_groups=self._merge_plan.groups)
            event = self.job_logger.record_event(event)
            self._monitor.observe_event(event, time.monotonic())
            self._skipping_policy.observe_event(event)
            with self._state_lock:
                actions = self.state_machine.handle_event(event)
            for action in actions:
                logger.debug("%s: %s -> %s", self.step.job_id, type(event).__name__, _describe_action(action))
                pending_events += self._try_action(partial(self._perform_action, action))
            if self._row_limiter:
                pending_events += self._apply_row_limit(self._row_limiter, event)

    def handle_report(self, report: AttemptReport) -> None:
        """Handle the `report` of one of this step's attempts."""
        event = self._translate_report(report)
        if isinstance(event, events.AttemptFailed) and event.failure.bad_file_index is not None:
            if event.attempt in self.state_machine.running_attempts:
                self._skip_bad_file(event)
        elif isinstance(event, events.AttemptFailed) and self._may_be_skipped(event.attempt):
            self._deferred_failures[event.attempt] = event
        else:
            self.handle_events(event)

    def check_attempts(self) -> None:
        """Handle the timeouts and the stragglers."""
        self.handle_events(*self._monitor.check_attempts(time.monotonic()))

    def find_queued_attempt(self) -> AttemptId | None:
        """Return the first attempt that needs only a slot to start."""
        limiter = self._row_limiter
        return next((item for item in self._queued_attempts if limiter is None or limiter.can_launch(item)), None)

    def launch_attempt(self, attempt: AttemptId) -> None:
        """Start `attempt`, which `find_queued_attempt` has returned."""
        del self._queued_attempts[attempt]
        self.handle_events(*self._try_action(partial(self._launch_attempt, attempt)))

    def commit(self, prepare_commit: Callable[[], None]) -> None:
        """Call `prepare_commit`, and commit the job. An exception fails the job."""
        self.handle_events(*self._try_action(partial(self._commit_job, prepare_commit)))

    def get_progress(self) -> Progress:
        """Return the current progress. This method is thread-safe."""
        with self._state_lock:
            return compute_progress(self.state_machine)

    def list_tasks(self) -> list[TaskId]:
        """Return the successful map tasks in input order, followed by the successful reduce tasks."""
        map_tasks = [TaskId("map", index) for index in self._input_order]
        reduce_tasks = [TaskId("reduce", index) for index in range(self.state_machine.reduce_count)]
        return [task for task in map_tasks + reduce_tasks if self.state_machine.tasks[task].successful_id]

    def describe_completion(self) -> StepCompletion:
        """Return the parts and the dependencies of the successful attempts, which wrote the intermediate format."""
        outputs = [self._outputs[attempt] for attempt in self.state_machine.successful_ids]
        file_sizes = {name: size for output in outputs for name, size in output.files.items()}
        part_sizes = {name: file_sizes[name] for name in self.step.get_part_names(self.list_tasks())}
        return StepCompletion(part_sizes, frozenset().union(*(output.dependencies or () for output in outputs)))

    def _skip_bad_file(self, event: events.AttemptFailed) -> None:
        """Restart the maps that read the unreadable file of `event`, or fail the job if that exceeds the limit."""
        tracker = self.bad_file_tracker
        map_indices = tracker.skip_file(event.attempt.task.index, event.failure)
        if not map_indices:
            error = f"{event.failure.error}\n{describe_exceeded_limit(tracker.max_file_count)}"
            self.handle_events(replace(event, failure=replace(event.failure, error=error)))
            return
        # The file's other maps may have succeeded, and their records cannot be removed from a merged run.
        merged_indices = self._merge_plan.expand_groups(set(map_indices) - {event.attempt.task.index})
        map_indices = tuple(dict.fromkeys((*map_indices, *merged_indices)))
        if self.step.row_limit is not None:  # Any map may have stopped early because of the rows of the file.
            map_indices = tuple(reversed(range(self.map_count)))
            self._row_limiter = RowLimiter(self.state_machine, self.step.row_limit)
        self.handle_events(events.InputFileSkipped(event.attempt, map_indices, event.failure))
        # Only now, so that a resumed run never pairs the new inputs with the discarded attempts.
        save_inputs = partial(self._checkpoint.save_map_inputs, self._map_inputs, self._input_order)
        self.handle_events(*self._try_action(save_inputs))

    def _may_be_skipped(self, attempt: AttemptId) -> bool:
        limiter = self._row_limiter
        return (
            limiter is not None and attempt in self.state_machine.running_attempts and limiter.may_be_skipped(attempt)
        )

    def _apply_row_limit(self, limiter: RowLimiter, event: events.Event) -> list[events.Event]:
        """Return the event of a reached limit after `event`, or else the deferred failures of necessary tasks."""
        limit_event = limiter.observe_event(event)
        if limit_event:
            return [limit_event]
        attempts = [attempt for attempt in self._deferred_failures if not limiter.may_be_skipped(attempt)]
        return [self._deferred_failures.pop(attempt) for attempt in attempts]

    def _translate_report(self, report: AttemptReport) -> events.Event:
        """Return the state machine's event for `report`."""
        event, output = report
        if not isinstance(event, events.AttemptEvent):
            return event
        attempt = event.attempt.without_job_id()
        if (
            isinstance(event, events.AttemptSucceeded)
            and attempt in self.state_machine.running_attempts
            and output is not None
        ):
            try:
                self._accept_output(attempt, output)
            except (OSError, NonRetryableError) as error:
                return events.AttemptFailed(attempt, make_failure(error))
        if isinstance(event, events.AttemptFailed) and event.failure.corrupt_outputs:
            lost_attempts = self.state_machine.find_successful_maps(event.failure.corrupt_outputs)
            if lost_attempts:
                return events.MapOutputLost(attempt, lost_attempts, event.failure, spares_reducers=True)
        return replace(event, attempt=attempt)

    def _accept_output(self, attempt: AttemptId, output: TaskOutput) -> None:
        """Validate, register and checkpoint the `output` of `attempt`."""
        output = self._interner.intern_output(self._resolve_reads(output))
        if self.step.is_output_forwarded:
            attempt_directory = get_attempt_directory(self.step.directory, attempt)
            forwarded_directory = attempt_directory / DriverForwardingCommitter.DIRECTORY_NAME
            stage_task_files(forwarded_directory, self.step.spec.committer, str(attempt))
        output = output._replace(runs=[run._replace(attempt=attempt) for run in output.runs])
        output = downsample_key_samples(output, attempt.task, self.map_count, self.step.spec)
        self._outputs[attempt] = output
        with suppress(OSError):  # The only consequence is that a resumed run re-executes the task.
            self._checkpoint.save_output(attempt, output)

    def _resolve_reads(self, output: TaskOutput) -> TaskOutput:
        """Return `output` with its dependencies. Raise if the attempt has read a file that changed during the run."""
        if self.step.is_remote:
            verify_input_versions(select_local_versions(output.input_versions), self.step.spec.conf)
        elif output.reads is not None:  # Nodes may have their own copies of a side file.
            self._side_files.merge(output.reads.side_files)
        dependencies = None if output.reads is None else self._resolver.resolve_dependencies(output.reads)
        return output._replace(dependencies=dependencies)

    def _try_action(self, perform_action: Callable[[], events.Event | None]) -> list[events.Event]:
        """Call `perform_action`, and return its result event, if any, which is `ActionFailed` for an exception."""
        try:
            event = perform_action()
        except Exception as error:
            failure = self.job_logger.redactor.redact_failure(make_failure(error))
            if self.state_machine.is_done:  # The job reports its first failure, and the cleanup must continue.
                logger.warning("mapfold: warning: while cleaning up: %s", failure.error)
            event = events.ActionFailed(failure)
        return [] if event is None else [event]

    def _perform_action(self, action: events.Action) -> events.Event | None:
        match action:
            case events.LaunchAttempt(attempt):
                self._queued_attempts[attempt] = None
            case events.KillAttempt(attempt):
                self._deferred_failures.pop(attempt, None)
                if attempt in self._queued_attempts:
                    del self._queued_attempts[attempt]
                else:
                    self._backend.kill(attempt.with_job_id(self.step.job_id))
            case events.AbortTask(attempt):
                self._abort_attempt(attempt)
            case events.PlanReduces():
                return self._plan_reduces()
            case events.CommitJob():
                pass  # See `awaits_commit`.
            case _:
                assert_never(action)
        return None

    def _launch_attempt(self, attempt: AttemptId) -> events.AttemptStarted:
        step = self.step
        task = attempt.task
        task_input = (
            self._map_inputs[task.index] if task.task_type == "map" else pickle.dumps(self._key_ranges[task.index])
        )
        if self._row_limiter and not step.spec.partition_count:
            task_input = self._row_limiter.limit_map_input(task_input)
        retains_output = step.is_temporary and step.is_output_forwarded
        qualified_id = attempt.with_job_id(step.job_id)
        membership = self._merge_plan.get_membership(task)
        spec = AttemptSpec(qualified_id, step.directory, task_input, step.staging_directory, retains_output, membership)
        skipping_mode = self._skipping_policy.select_mode(self.state_machine.tasks[task])
        self._backend.launch(spec._replace(skipping_mode=skipping_mode))
        return events.AttemptStarted(attempt)

    def _abort_attempt(self, attempt: AttemptId) -> None:
        shutil.rmtree(get_attempt_directory(self.step.directory, attempt), ignore_errors=True)
        if attempt not in self._attempts_unknown_to_committer:
            self.step.spec.committer.abort_task(str(attempt))
        self._outputs.pop(attempt, None)

    def _commit_job(self, prepare_commit: Callable[[], None]) -> events.JobCommitted:
        committer = self.step.spec.committer
        self._side_files.verify_single_versions()
        prepare_commit()
        for attempt in self.state_machine.successful_ids:
            if attempt in self._attempts_unknown_to_committer:
                continue
            if not committer.is_whole(str(attempt), self._outputs[attempt].files):
                raise OSError(f"the files of {attempt.task} for {self.step.output} are missing or modified")
            committer.commit_task(str(attempt))
        committer.commit_job()
        return events.JobCommitted()

    def _plan_reduces(self) -> events.ReducesPlanned:
        attempts_by_task = {attempt.task: attempt for attempt in self.state_machine.successful_ids}
        map_outputs = [self._outputs[attempts_by_task[TaskId("map", index)]] for index in self._input_order]
        key_ranges, parallelism_note = plan_reduces(
            self.step.spec, map_outputs, self.state_machine.job.slot_count, self.step.statefulness_reason
        )
        digest = self._checkpoint.save_runs(map_outputs)
        is_digest_changed = digest != self._map_output_digest
        if is_digest_changed:  # Otherwise retain the previous key ranges, so that completed reduce tasks stay valid.
            self._map_output_digest = digest
            self._key_ranges = key_ranges
            self._checkpoint.save_plan(digest, key_ranges)
        logger.debug("%s: %d reduce tasks, new plan: %s", self.step.job_id, len(self._key_ranges), is_digest_changed)
        return events.ReducesPlanned(len(self._key_ranges), digest, parallelism_note)


def _get_speculative_task_types(step: RunStep) -> list[TaskType]:
    """Return the task types of `step` that use speculative execution. By default only clusters use it."""
    setting_values: dict[TaskType, bool | None] = {
        "map": settings.MAP_SPECULATIVE.get_value(step.spec.conf),
        "reduce": settings.REDUCE_SPECULATIVE.get_value(step.spec.conf),
    }
    return [task_type for task_type, value in setting_values.items() if value or (value is None and step.is_remote)]


def _describe_action(action: events.Action) -> str:
    if isinstance(action, events.LaunchAttempt | events.KillAttempt | events.AbortTask):
        return f"{type(action).__name__} {action.attempt}"
    return type(action).__name__
