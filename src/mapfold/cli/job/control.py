"""The subcommands with side effects: kill, rerun and clean. Each yields the lines to print."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from mapfold.display.text import escape_control_characters
from mapfold.driver.console import print_stderr
from mapfold.driver.rerun import rerun_task
from mapfold.errors import Failure, ValidationError
from mapfold.history.job_summary import find_run_record, read_job_summary
from mapfold.history.orphans import remove_orphaned_directories
from mapfold.history.run_records import read_run_records
from mapfold.history.store import EVENT_LOG_SUFFIX, KILL_REQUEST_SUFFIX, HistoryStore
from mapfold.ids import TaskId
from mapfold.report.formatting import format_optional_size

_POLL_INTERVAL_S = 0.05
_WAIT_NOTICE_DELAY_S = 5


def kill_job(history: HistoryStore, job_id: str) -> Iterator[str]:
    """Ask the driver of `job_id` to kill its run, and wait until the run's workers and files are removed."""
    record = find_run_record(history, job_id)
    state = read_job_summary(history, job_id).state
    # The other steps are killed too, in case this step is already committing.
    step_ids = record.job_ids if record else []
    if record is None or state != "running":
        running_ids = [step_id for step_id in step_ids if _read_job_state(history, step_id) == "running"]
        hint = f", and its chain is now at {running_ids[0]}" if running_ids else ""
        raise ValidationError(f"{job_id} is not running: its state is {state}{hint}")
    for step_id in step_ids:
        history.create_file(step_id, KILL_REQUEST_SUFFIX).close()
    notice_time = time.monotonic() + _WAIT_NOTICE_DELAY_S
    while _is_run_active(history, job_id):
        if time.monotonic() > notice_time and record.driver:
            notice_time = float("inf")
            yield f"waiting for the driver, process {record.driver[0]}"
        time.sleep(_POLL_INTERVAL_S)
    for step_id in step_ids:
        history.get_path(step_id, KILL_REQUEST_SUFFIX).unlink(missing_ok=True)
    final_states = {step_id: _read_job_state(history, step_id) for step_id in step_ids}
    killed_ids = [step_id for step_id in step_ids if final_states[step_id] == "killed"]
    if not killed_ids:
        raise ValidationError(f"{job_id} ended before it could be killed: its state is {final_states[job_id]}")
    yield f"killed {job_id if job_id in killed_ids else killed_ids[0]}"


def _is_run_active(history: HistoryStore, job_id: str) -> bool:
    """Return whether the run of `job_id` is live, other than to store a `Result` after its last step."""
    record = find_run_record(history, job_id)
    return record is not None and record.is_live and record.disposal_host_id is None


def _read_job_state(history: HistoryStore, job_id: str) -> str | None:
    """Return the state of `job_id`, or None if the job has no event log yet."""
    return read_job_summary(history, job_id).state if history.get_path(job_id, EVENT_LOG_SUFFIX).exists() else None


def rerun_job_task(history: HistoryStore, job_id: str, task: TaskId | None, opens_debugger: bool) -> Iterator[str]:
    """Run `task` of `job_id`, by default the failed task, in this process. `opens_debugger` starts pdb on a failure."""
    if task is None:
        failed_task = read_job_summary(history, job_id).state_machine.failed_task
        if failed_task is None:
            raise ValidationError(f"no task made {job_id} fail; pass a TASK, such as m-00000")
        task = failed_task.id
    failure = rerun_task(history, job_id, task, _print_failure if opens_debugger else None)
    if failure is not None:
        raise ValidationError(f"{task} failed: {failure.error if opens_debugger else failure}")
    yield f"{task} succeeded, and its output is discarded. To finish, run the job again with --resume."


def _print_failure(failure: Failure) -> None:
    print_stderr(escape_control_characters(str(failure)))


def clean_runs(history: HistoryStore, conf: Mapping[str, str], job_id: str | None) -> Iterator[str]:
    """Remove the files of the run of `job_id` or, if `job_id` is None, of every inactive run. Logs are kept."""
    records = list(read_run_records(history))
    live_records = [record for record in records if record.is_live]
    if job_id and any(job_id in record.job_ids for record in live_records):
        raise ValidationError(f"the run of {job_id} is live, and its files are in use")
    orphaned_paths = remove_orphaned_directories(conf) if job_id is None else []
    yield from (f"removed {path} and any unfinished output" for path in orphaned_paths)
    inactive_records = [
        record for record in records if record not in live_records and (job_id is None or job_id in record.job_ids)
    ]
    if not inactive_records and not orphaned_paths:
        yield f"{job_id} has nothing to remove" if job_id else "nothing to remove"
    for record in inactive_records:
        live_run_id = next(
            (live_record.run_id for live_record in live_records if live_record.shares_output(record)), None
        )
        if live_run_id:
            yield f"{record.run_id}: kept, because {live_run_id} is running to the same output and may resume this run"
            continue
        description = "its record"
        if record.has_scratch:
            size_text = format_optional_size(_compute_directory_bytes(record.scratch_directory))
            description = f"{record.scratch_directory} ({size_text})"
        record.remove(history)
        if record.has_scratch:
            raise OSError(f"cannot remove all of {record.scratch_directory}")
        yield f"{record.run_id}: removed {description} and any unfinished output"


def _compute_directory_bytes(directory: str) -> int:
    """Return the total size of the files under `directory`."""
    total_bytes = 0
    for parent, _, file_names in os.walk(directory):
        with suppress(FileNotFoundError):  # A new run may be pruning the directory concurrently.
            total_bytes += sum(os.lstat(os.path.join(parent, name)).st_size for name in file_names)
    return total_bytes
