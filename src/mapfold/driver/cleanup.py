"""Delete the files of a finished run, except those that a resume or a rerun can use."""

import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.secrets import mask_url_password
from mapfold.driver.step import RunStep
from mapfold.driver.submission import RunSubmission
from mapfold.errors import JobFailed, JobKilled
from mapfold.history.store import HistoryStore
from mapfold.scheduler.job_state import JobState, JobStateMachine
from mapfold.scheduler.task_state import ScheduledTask

logger = logging.getLogger(__name__)


def clean_up_after_success(submission: RunSubmission) -> None:
    """Delete the temporary files of `submission`, and all unfinished previous runs to the same outputs."""
    run_directory = submission.run_directory
    with _warn_on_error():  # The outputs are committed, so the run has succeeded even if temporary files remain.
        submission.release_splits()
        for step in submission.uncommitted_steps.values():  # A reused step made them unnecessary.
            step.spec.committer.abort_job()
        shutil.rmtree(run_directory.input_directory)
        for record in run_directory.find_previous_runs():
            record.remove(run_directory.shared_history)
        if all(step.is_temporary or step.output != step.paths.output for step in submission.steps):
            run_directory.remove()


def handle_failure(
    submission: RunSubmission,
    failed_index: int,
    terminated_jobs: Mapping[int, JobStateMachine],
    finished_indices: Sequence[int],
    is_resumed: bool,
) -> JobFailed:
    """Retain the files of `submission` that a resume or a rerun can use, and return the exception to raise.

    Args:
        failed_index: The index of the step that failed or was killed.
        terminated_jobs: The final state of that step and of the others that were running, by index.
        finished_indices: The steps that have committed.
        is_resumed: Whether the run has recovered results from a previous run.
    """
    step = submission.steps[failed_index]
    state_machine = terminated_jobs[failed_index]
    assert state_machine.failure is not None
    task = state_machine.failed_task
    indices_with_results = [index for index, job in terminated_jobs.items() if job.successful_attempts]
    can_resume = submission.graph.supports_resume and any(
        map(submission.is_resumable, [*finished_indices, *indices_with_results])
    )
    should_retain = (
        submission.run_directory.is_recorded
        and (is_resumed or not state_machine.is_killed_by_user)
        and (can_resume or task is not None)
    )
    logger.debug("%s: retain files: %s, resumable: %s", step.job_id, should_retain, can_resume)
    hints = [
        f"This output was committed before the failure: {mask_url_password(submission.steps[index].output)}"
        for index in finished_indices
        if index in submission.graph.output_indices
    ]
    if should_retain:
        retained_paths = _suspend_steps(submission, terminated_jobs)
        hints += _list_recovery_hints(step, task, can_resume, retained_paths)
    else:
        with _warn_on_error():
            submission.discard()
    title = _get_reduce_stage_name(step) if task and task.id.task_type == "reduce" else step.name
    if len(submission.steps) > 1:
        title = f"step {failed_index + 1} ({title})"
    title = submission.redactor.redact_text(title)
    if state_machine.state is JobState.KILLED:
        return JobKilled(f"{title} was killed", state_machine.failure, step.job_id, hints)
    headline = f"{title} failed"
    if task:
        headline += f" in {task.id}"
        if task.failure_count > 1:
            headline += f", after {task.failure_count} attempts"
    return JobFailed(headline, state_machine.failure, step.job_id, hints)


def _get_reduce_stage_name(step: RunStep) -> str:
    """Return the name for a failed reduce task of `step`: the reducer's, if the job is named after its mapper."""
    code = step.spec.code
    if step.name != getattr(code.mapper, "__name__", type(code.mapper).__name__):
        return step.name
    return getattr(code.reducer, "__name__", type(code.reducer).__name__) if code.reducer else "job"


def _list_recovery_hints(
    step: RunStep, failed_task: ScheduledTask | None, can_resume: bool, retained_paths: Sequence[str]
) -> list[str]:
    hints = []
    # A rerun cannot read a cluster's shuffle data.
    if failed_task and not (step.is_remote and failed_task.id.task_type == "reduce"):
        rerun_command = _format_job_command(step.spec.conf, "rerun", step.job_id, failed_task.id.short_name)
        hints.append(f"To run just that task, in the foreground: {rerun_command}")
    if can_resume:
        hints.append("To reuse the completed tasks, run the job again with --resume (or resume=True).")
    clean_command = _format_job_command(step.spec.conf, "clean", step.job_id)
    hints.append(f"Kept until a run to this output succeeds, or `{clean_command}`: {', '.join(retained_paths)}")
    return hints


def _suspend_steps(submission: RunSubmission, terminated_jobs: Mapping[int, JobStateMachine]) -> list[str]:
    """Retain the run, suspend its uncommitted steps with reusable files, abort the others, and return the paths."""
    run_directory = submission.run_directory
    directories = str(run_directory.path), run_directory.record.shared_directory, run_directory.shuffle_directory
    retained_paths = [path for path in directories if path]
    while submission.uncommitted_steps:
        index, step = submission.uncommitted_steps.popitem()
        counters = terminated_jobs[index].counters if index in terminated_jobs else {}
        with _warn_on_error():
            if any("BYTES_WRITTEN" in group for group in counters.values()):
                suspended_paths = step.spec.committer.suspend_job()
                retained_paths += [path for path in suspended_paths if not path.startswith(tuple(retained_paths))]
            else:
                step.spec.committer.abort_job()
    run_directory.retain()
    return retained_paths


def _format_job_command(conf: Configuration, *arguments: str) -> str:
    """Return the shell command `mapfold job ARGUMENTS`, in a form that works even if `mapfold` is not on the PATH."""
    script_path = shutil.which("mapfold")
    is_same_installation = script_path is not None and os.path.dirname(script_path) == os.path.dirname(sys.executable)
    program = ["mapfold"] if is_same_installation else [sys.executable, "-m", "mapfold"]
    command = [*program, "job", *arguments]
    if settings.HISTORY_DIR.get_value(conf):
        command.append(f"-D{settings.HISTORY_DIR.name}={HistoryStore.from_conf(conf).directory}")
    return shlex.join(command)


@contextmanager
def _warn_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("mapfold: warning: while cleaning up: %s", mask_url_password(str(error)))
