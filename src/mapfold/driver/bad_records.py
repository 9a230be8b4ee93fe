"""Collect the skipped bad records of every step, and publish them in the run's output as `_bad_records/`."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mapfold.commit.base import stage_task_files
from mapfold.counters import get_bad_record_count
from mapfold.driver.step import RunStep
from mapfold.formats.bad_record_files import BAD_FILES_DIRECTORY, DIRECTORY, read_bad_record_lines
from mapfold.fs.paths import join_path
from mapfold.fs.registry import get_file_system
from mapfold.history.redaction import SecretRedactor
from mapfold.records.scratch_files import annotate_scratch_errors
from mapfold.scheduler.events import AttemptSucceeded
from mapfold.task.spec import BAD_RECORDS_FILE, get_attempt_directory

# The attempt name under which the committer receives the files.
_PSEUDO_ATTEMPT_NAME = "bad_records"


def collect_bad_records(step: RunStep, successes: Sequence[AttemptSucceeded], redactor: SecretRedactor) -> None:
    """Copy the bad records of `successes`, redacted, to the summary directory of `step`, which outlives the step."""
    with annotate_scratch_errors(step.paths.scratch_directory):
        for success in successes:
            if not get_bad_record_count(success.counters):
                continue
            task = success.attempt.task
            if not is_bad_record_file_complete(step.directory, success):
                raise OSError(f"the bad record file of {task} in {step.directory} is missing or truncated")
            source_path = _get_bad_record_path(step.directory, success)
            target_path = step.paths.summary_directory / f"{task.get_part_name('part')}.jsonl"
            with open(source_path, "rb") as source_file, open(target_path, "w", newline="\n") as target_file:
                for entry in map(json.loads, source_file):
                    print(json.dumps(entry | {"error": redactor.redact_text(entry["error"])}), file=target_file)


def is_bad_record_file_complete(job_directory: Path, success: AttemptSucceeded) -> bool:
    """Return whether the bad record file of `success` has as many lines as its counter reports."""
    line_count = 0
    with suppress(FileNotFoundError), open(_get_bad_record_path(job_directory, success), "rb") as file:
        line_count = sum(line.endswith(b"\n") for line in file)
    return line_count == get_bad_record_count(success.counters)


def publish_bad_records(steps: Sequence[RunStep]) -> None:
    """Commit the bad records and files of the lineage `steps` through the last one's committer, as one more task."""
    paths_by_name: dict[str, Path] = {}
    for step in steps:
        prefix = f"step-{step.index + 1:03}-" if len(steps) > 1 else ""
        for directory, pattern in (DIRECTORY, "*.jsonl"), (BAD_FILES_DIRECTORY, f"{BAD_FILES_DIRECTORY}/*.jsonl"):
            paths = step.paths.summary_directory.glob(pattern)
            paths_by_name |= {f"{directory}/{prefix}{path.name}": path for path in paths}
    if not paths_by_name:
        return
    final_step = steps[-1]
    task_directory = final_step.directory / _PSEUDO_ATTEMPT_NAME
    with annotate_scratch_errors(final_step.paths.scratch_directory):
        for name, path in paths_by_name.items():
            (task_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, task_directory / name)
    stage_task_files(task_directory, final_step.spec.committer, _PSEUDO_ATTEMPT_NAME)
    final_step.spec.committer.commit_task(_PSEUDO_ATTEMPT_NAME)


def read_bad_records(final_step: RunStep, directory_name: str = DIRECTORY) -> Iterator[dict[str, Any]]:
    """Yield the entries under `directory_name` in the committed output of `final_step`."""
    directory = join_path(final_step.output, directory_name)
    if final_step.spec.committer.published_directories is not None:  # The directory is shared with other jobs.
        directory = join_path(directory, final_step.job_id)
    conf = final_step.spec.conf
    if get_file_system(directory, conf).stat(directory):
        yield from map(json.loads, read_bad_record_lines(directory, conf))


def _get_bad_record_path(job_directory: Path, success: AttemptSucceeded) -> Path:
    return get_attempt_directory(job_directory, success.attempt) / BAD_RECORDS_FILE
