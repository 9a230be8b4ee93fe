"""Run each step of a submission once its inputs exist, and produce the results or raise `JobFailed`.

The outputs are committed when all steps have finished their tasks, so a run that fails before that changes none.
"""

import logging
import shutil
from functools import partial

from mapfold.backends.base import ClusterBackend, DurableShuffleBackend, RetainingBackend, StorageAwareBackend
from mapfold.backends.local.backend import LocalBackend
from mapfold.backends.local.pool_cache import is_cache_enabled
from mapfold.conf import settings
from mapfold.conf.resources import get_worker_count
from mapfold.dependencies.read_recorder import reset_process_reads
from mapfold.driver.background_deleter import BackgroundDeleter
from mapfold.driver.cleanup import clean_up_after_success, handle_failure
from mapfold.driver.event_queue import EventQueue
from mapfold.driver.fingerprints import add_input_version
from mapfold.driver.job_logger import JobLogger
from mapfold.driver.result import Result
from mapfold.driver.resume import find_previous_jobs
from mapfold.driver.run_outputs import RunOutputs, make_submitted_event
from mapfold.driver.session import BackendSession
from mapfold.driver.slot_pool import SlotPool
from mapfold.driver.step import RunStep
from mapfold.driver.step_executor import StepExecutor
from mapfold.driver.step_recovery import PreviousJob, StepRecovery
from mapfold.driver.step_stager import stage_step
from mapfold.driver.submission import RunSubmission
from mapfold.errors import Failure
from mapfold.fs.paths import join_path
from mapfold.plan.graph_state import GraphState
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobState, JobStateMachine
from mapfold.scheduler.progress import Progress
from mapfold.task.error_report import make_failure

logger = logging.getLogger(__name__)


class GraphExecutor:
    """Runs the steps of `submission` on the backend of `session`, which reports to `event_queue`."""

    _state: GraphState

    def __init__(self, submission: RunSubmission, session: BackendSession, event_queue: EventQueue) -> None:
        self._submission = submission
        self._graph = submission.graph
        self._session = session
        self._backend = session.backend
        self._event_queue = event_queue
        self._pool = SlotPool(event_queue)
        # Another backend may run attempts in this process, where they hook and record all file operations.
        self._deleter = BackgroundDeleter(is_enabled=isinstance(self._backend, LocalBackend))
        self._outputs = RunOutputs(submission)
        self._previous_jobs: dict[int, PreviousJob] = {}
        self._is_resumed = False
        self._has_workers = False
        self._recomputation_counts = [0] * len(submission.steps)
        # The index of the step that has ended the run, and the state of each step that was running, by index.
        self._failed_index: int | None = None
        self._terminated_jobs: dict[int, JobStateMachine] = {}
        self._last_progress = Progress(steps=len(submission.steps))

    def get_progress(self) -> Progress:
        """Return the progress of the first running step, or of the last that ran. This method is thread-safe."""
        executor = min(self._pool.executors, key=lambda item: item.awaits_commit, default=None)
        return self._last_progress if executor is None else self._get_step_progress(executor)

    def execute_steps(self) -> dict[int, Result]:
        """Run the steps, release the session, and return the results by step index, or raise `JobFailed`."""
        submission = self._submission
        reset_process_reads()
        has_succeeded = False
        try:
            try:
                self._run_event_loop()
                has_succeeded = self._failed_index is None
            finally:
                self._terminate_steps()
                try:
                    self._session.release(has_succeeded)
                finally:
                    self._deleter.wait_for_deletions()
        except OSError as error:  # Raised between steps or by the backend's shutdown, outside any action.
            if has_succeeded or self._failed_index is not None:
                logger.warning("mapfold: warning: while cleaning up: %s", submission.redactor.redact_text(str(error)))
            else:
                self._record_failure(0, error)
        except BaseException:
            submission.discard()
            raise
        if self._failed_index is not None:
            submission.release_splits()
            finished_indices = self._outputs.list_finished_steps()
            raise handle_failure(
                submission, self._failed_index, self._terminated_jobs, finished_indices, self._is_resumed
            )
        clean_up_after_success(submission)
        return self._outputs.build_results()

    def _run_event_loop(self) -> None:
        pool = self._pool
        self._reuse_steps()
        state = self._state
        while self._failed_index is None and (state.pending or state.running):
            executor = next(filter(self._needs_attention, pool.executors), None)
            if executor is not None:
                self._conclude_step(executor)
            elif pool.try_launch_attempt():
                continue
            elif state.has_ready_step and pool.is_underused:
                self._start_step(state.start_step())
            elif all(executor.awaits_commit for executor in pool.executors):
                self._commit_outputs()
            else:
                self._handle_next_report()

    def _reuse_steps(self) -> None:
        """Adopt the persisted outputs and the finished steps of a previous run, and determine the steps to run."""
        submission = self._submission
        jobs = self._previous_jobs = find_previous_jobs(submission)
        self._is_resumed = bool(jobs)
        finished_indices = [index for index, job in jobs.items() if job.completion is not None]
        stored_indices = [index for index in finished_indices if jobs[index].has_output]
        persisted_indices = list(submission.persisted_outputs)
        self._state = GraphState(self._graph, finished_indices + persisted_indices, stored_indices + persisted_indices)
        self._state.release_outputs(stored_indices)
        for index in sorted(self._state.finished):
            if index in submission.persisted_outputs:
                self._outputs.add_persisted_step(index)
            else:
                jobs[index].recover_step(is_output_needed=index in self._state.stored)
                self._outputs.add_reused_step(index, jobs.pop(index))

    def _start_step(self, index: int) -> None:
        """Stage the step at `index`, recover what a previous run has finished of it, and queue its other tasks."""
        submission = self._submission
        try:
            step, map_inputs = stage_step(
                submission.steps[index], submission.inputs[index], self._outputs.stored_outputs, self._backend
            )
            submission.set_up_committer(index)
            step.save_map_inputs(map_inputs)
            self._create_journal(step)
            fingerprints = add_input_version(step.fingerprints, self._outputs.compute_input_version(index))
            previous_job = self._previous_jobs.pop(index, None)
            is_recoverable = previous_job is not None and previous_job.fingerprints == fingerprints
            recovery = previous_job.recover_tasks(map_inputs) if previous_job and is_recoverable else StepRecovery()
            self._request_workers(len(map_inputs))
        except OSError as error:
            if not self._try_recompute_inputs(index, make_failure(error), checks_files=True):
                self._record_failure(index, error)
            return
        job_logger = JobLogger(submission.run_directory.history, step.job_id, submission.redactor)
        self._event_queue.job_loggers[step.job_id] = job_logger
        executor = StepExecutor(step, self._backend, job_logger, recovery.outputs, submission.resolver)
        submitted_event = make_submitted_event(submission, index, executor.map_count, fingerprints)
        executor.handle_events(submitted_event, recovery.started_event)
        self._pool.add_executor(executor)

    def _create_journal(self, step: RunStep) -> None:
        """Make the backend store the map output of `step` where a resumed run finds it, if the backend can."""
        if step.spec.partition_count and isinstance(self._backend, DurableShuffleBackend):
            from mapfold.backends.cluster.map_output_journal import MapOutputJournal  # A local run does not need it.

            directory = self._submission.run_directory.create_shuffle_directory(self._backend, step.spec.conf)
            MapOutputJournal(step.directory).create(join_path(directory, step.job_id))

    def _request_workers(self, first_map_count: int) -> None:
        """Size a cluster's application for the run, whose first step has `first_map_count` map tasks."""
        if isinstance(self._backend, ClusterBackend) and not self._has_workers:
            self._has_workers = True
            steps = self._submission.steps
            if isinstance(self._backend, StorageAwareBackend):
                self._backend.register_locations(self._submission.list_resolved_locations())
            map_count = sum(len(self._submission.inputs[index].map_inputs) for index in self._state.pending)
            task_counts = [steps[index].spec.partition_count for index in self._state.pending | self._state.running]
            # The later runs of a session are unknown.
            session_count = get_worker_count(steps[0].spec.conf) if is_cache_enabled() else 0
            self._backend.request_workers(max(first_map_count + map_count, session_count, *task_counts))

    def _handle_next_report(self) -> None:
        match self._pool.handle_next_report():
            case executor, (events.AttemptFailed(failure=failure) | events.MapOutputLost(failure=failure), _):
                if not executor.state_machine.is_done:  # A retry would read the same corrupt file.
                    self._try_recompute_inputs(executor.step.index, failure, checks_files=False)

    def _needs_attention(self, executor: StepExecutor) -> bool:
        """Return whether `executor` has terminated, or can commit independently of the other steps."""
        has_output = self._graph.steps[executor.step.index].output is not None
        return executor.state_machine.is_done or (executor.awaits_commit and not has_output)

    def _conclude_step(self, executor: StepExecutor) -> None:
        """Commit and finish the step of `executor`, or handle its failure."""
        index = executor.step.index
        state_machine = executor.state_machine
        if executor.awaits_commit:
            self._commit_step(executor)
        if state_machine.failure is None:
            self._finish_step(executor)
        elif state_machine.state is JobState.KILLED or not self._try_recompute_inputs(
            index, state_machine.failure, checks_files=True
        ):
            self._failed_index = index

    def _commit_outputs(self) -> None:
        """Commit the steps that have an output. Their inputs remain until the last has committed, for a resume."""
        # A commit must not queue behind a session that waits for the splits' locks.
        self._submission.release_splits()
        executors = self._pool.executors
        for executor in executors:
            self._commit_step(executor)
            if executor.state_machine.failure is not None:
                self._failed_index = executor.step.index
                return
            if executor is not executors[-1]:
                self._outputs.save_manifest(executor.step.index)
        for executor in executors:
            self._finish_step(executor)

    def _commit_step(self, executor: StepExecutor) -> None:
        index = executor.step.index
        self._submission.inputs[index].release_splits()
        executor.commit(partial(self._outputs.prepare_commit, executor))
        if executor.state_machine.state is JobState.SUCCEEDED:
            del self._submission.uncommitted_steps[index]
            self._outputs.add_executed_step(executor)

    def _finish_step(self, executor: StepExecutor) -> None:
        self._close_executor(executor)
        if not self._retains_checkpoint(executor.step):
            self._delete_job_directory(executor.step)
        for index in self._state.finish_step(executor.step.index):
            self._delete_output(index)

    def _try_recompute_inputs(self, index: int, failure: Failure, checks_files: bool) -> bool:
        """Schedule again the steps whose output the step at `index` found corrupt, and return whether there are any.

        With `checks_files`, the outputs are also listed, since `failure` may not name a file that is missing.
        """
        lost_indices = [
            producer
            for producer in self._outputs.find_lost_inputs(index, failure, checks_files)
            if self._recomputation_counts[producer] + 1 < settings.MAP_ATTEMPTS.get_value(self._graph.confs[producer])
        ]
        if not lost_indices:
            return False
        for producer in lost_indices:
            self._recomputation_counts[producer] += 1
        reason = self._submission.redactor.redact_text(f"step {lost_indices[0] + 1} runs again: {failure.error}")
        logger.warning("mapfold: warning: %s", reason)
        restarted_indices = self._state.invalidate_outputs(lost_indices)
        for executor in self._pool.executors:
            if executor.step.index in restarted_indices:
                executor.handle_events(events.RunTerminated(reason))
                self._close_executor(executor)
        for restarted_index in restarted_indices:
            self._delete_output(restarted_index)
            self._outputs.remove_step(restarted_index)
            self._submission.replace_job(restarted_index)
        return True

    def _delete_output(self, index: int) -> None:
        step = self._submission.steps[index]
        self._deleter.start_deletion(partial(step.paths.remove_output, step.spec.conf))
        if self._retains_checkpoint(step):
            self._delete_job_directory(step)
        if isinstance(self._backend, RetainingBackend):
            self._backend.release_output(step.job_id)

    def _retains_checkpoint(self, step: RunStep) -> bool:
        """Return whether the job directory of `step` lasts as long as its output, for a resume by file."""
        map_inputs = self._submission.inputs[step.index].map_inputs
        return step.is_temporary and not step.spec.partition_count and any(item.versions for item in map_inputs)

    def _delete_job_directory(self, step: RunStep) -> None:
        self._deleter.start_deletion(partial(shutil.rmtree, step.directory, ignore_errors=True))

    def _close_executor(self, executor: StepExecutor) -> None:
        step = executor.step
        logger.debug("%s: step %d %s", step.job_id, step.index + 1, executor.state_machine.state)
        if self._failed_index in (None, step.index):
            self._last_progress = self._get_step_progress(executor)
        self._pool.remove_executor(executor)
        self._event_queue.job_loggers.pop(step.job_id).close()
        if isinstance(self._backend, RetainingBackend) and self._failed_index is None:
            self._backend.release_job(step.job_id)

    def _terminate_steps(self) -> None:
        """Kill the steps that are running when the run ends."""
        for executor in self._pool.executors:
            executor.handle_events(events.RunTerminated("another step of its run has failed or was killed"))
            self._terminated_jobs[executor.step.index] = executor.state_machine
            self._close_executor(executor)

    def _record_failure(self, index: int, error: OSError) -> None:
        """End the run because of `error`, which occurred outside the event log of the step at `index`."""
        state_machine = JobStateMachine()
        state_machine.handle_event(events.ActionFailed(self._submission.redactor.redact_failure(make_failure(error))))
        self._failed_index = index
        self._terminated_jobs[index] = state_machine

    def _get_step_progress(self, executor: StepExecutor) -> Progress:
        return executor.get_progress()._replace(step=executor.step.index + 1, steps=len(self._graph.steps))
