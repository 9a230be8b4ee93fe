"""Run one task of a failed job in this process, where a debugger can attach. The job's files are not modified."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mapfold.commit.file_committer import FileCommitter
from mapfold.conf.settings.sql import INPUT_SNAPSHOT
from mapfold.driver.checkpoint import StepCheckpoint
from mapfold.driver.step_paths import StepPaths
from mapfold.errors import Failure, ValidationError
from mapfold.history.redaction import SecretRedactor
from mapfold.history.run_records import read_run_records
from mapfold.history.store import HistoryStore
from mapfold.ids import AttemptId, TaskId
from mapfold.shipping.code_reload import reload_sources
from mapfold.shipping.job_package import load_job
from mapfold.task.error_report import make_failure
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.runner import run_task
from mapfold.task.spec import JOB_FILE, AttemptSpec


def rerun_task(
    history: HistoryStore, job_id: str, task: TaskId, on_failure: Callable[[Failure], None] | None = None
) -> Failure | None:
    """Run `task` of the job `job_id`, and return its failure, or None on success.

    Functions are reloaded from their source files, so a newly added `breakpoint()` takes effect. If `on_failure` is
    set, a failure is passed to that callback, and then starts the debugger.
    """
    job_directory = _find_job_directory(history, job_id)
    try:
        task_input = StepCheckpoint(job_directory).load_task_input(task)
    except IndexError:
        raise ValidationError(f"{job_id} has no {task}") from None
    spec = AttemptSpec(AttemptId(task, 0), job_directory, task_input)
    tracker = ProgressTracker()
    with (
        reload_sources(),
        load_job((job_directory / JOB_FILE).read_bytes()) as job,
        tempfile.TemporaryDirectory(dir=job_directory) as temporary_directory,
    ):
        job.conf[INPUT_SNAPSHOT.name] = False  # The database snapshot was released when the run terminated.
        try:
            committer = FileCommitter(Path(temporary_directory, "output"), job_id)
            committer.setup_job()
            run_task(replace(job, committer=committer), spec, Path(temporary_directory, "attempt"), tracker)
        except Exception as error:
            failure = make_failure(error, tracker.failure_location, tracker.input_file)
            failure = SecretRedactor([job.conf]).redact_failure(failure)
            if on_failure:
                import pdb

                on_failure(failure)
                pdb.post_mortem((error.__cause__ or error).__traceback__)
            return failure
    return None


def _find_job_directory(history: HistoryStore, job_id: str) -> Path:
    """Return the retained scratch directory of the job `job_id`."""
    for record in read_run_records(history):
        if job_id in record.job_ids and record.has_scratch:
            if not record.is_current_version:
                raise ValidationError(f"{job_id} ran in another version of Mapfold, so its tasks cannot be rerun")
            job_directory = StepPaths(Path(record.scratch_directory), job_id).directory
            if job_directory.exists():
                return job_directory
    raise FileNotFoundError(f"the files of {job_id} were deleted: the job has succeeded, or was cleaned")
