"""The entry point of every attempt, on every backend."""

import errno
import os
import pickle
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import psutil

from mapfold.commit.file_committer import FileCommitter
from mapfold.commit.local_files import get_local_file_sizes
from mapfold.conf import settings
from mapfold.counters import FILE_OUTPUT, CounterValues
from mapfold.dependencies.read_recorder import ReadRecorder
from mapfold.errors import Failure, NonRetryableError
from mapfold.formats.intermediate import IntermediateInputFormat
from mapfold.fs.write_behind import disable_write_behind
from mapfold.native import code_cache
from mapfold.native.loader import initialize_llvm
from mapfold.shipping.distributed_cache import enter_task_directory
from mapfold.shipping.job_package import load_job
from mapfold.stats import AttemptStats
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.bad_records import BadRecordHandler
from mapfold.task.error_report import make_failure
from mapfold.task.fatal_records import skip_fatal_records
from mapfold.task.loader_cache import reuse_loaded_values
from mapfold.task.map_task import BatchFilter, run_map
from mapfold.task.merge_task import run_merge
from mapfold.task.output_writer import close_on_exit
from mapfold.task.profiler import profile_task
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.reduce_task import run_reduce
from mapfold.task.spec import JOB_FILE, RUNS_FILE, AttemptSpec, JobSpec, MapInput, MergeInput, TaskOutput


class AttemptResult(NamedTuple):
    """The output or the failure of an attempt, with its counters and resource use."""

    result: TaskOutput | Failure
    counters: CounterValues
    stats: AttemptStats


def run_attempt(spec: AttemptSpec, tracker: ProgressTracker) -> AttemptResult:
    """Run `spec` on a fresh copy of the job. Any exception, including `SystemExit`, becomes a `Failure`."""
    recorder = ReadRecorder(sys._getframe())
    recorder.ignore_paths([str(spec.job_directory.parent), os.path.realpath(spec.job_directory.parent)])
    recorder.ignore_paths([str(code_cache.get_cache_directory())])
    try:
        fatal_records = _find_fatal_records(spec, tracker)
        initialize_llvm()  # Outside the recording, since neither LLVM nor the code cache can affect a result.
        with recorder.record_reads(), load_job((spec.job_directory / JOB_FILE).read_bytes()) as job:
            recorder.ignore_paths(_list_versioned_paths(job, spec))
            recorder.mark_job_loaded()
            with reuse_loaded_values(job.conf, spec.job_directory, recorder):
                output = run_task(
                    job, spec, spec.scratch_directory, tracker, recorder.created_part_paths, fatal_records
                )
        result: TaskOutput | Failure = output._replace(reads=recorder.build_report())
    except BaseException as error:
        result = make_failure(error, tracker.failure_location, tracker.input_file)
        if tracker.input_failure and (result.error == tracker.input_failure.error or tracker.input_failure.record):
            result = tracker.input_failure  # Unless a change of the file has replaced the reader's error.
    return AttemptResult(result, tracker.counters.get_values(), tracker.get_stats())


def _find_fatal_records(spec: AttemptSpec, tracker: ProgressTracker) -> dict[int, str]:
    """Return the result of `find_fatal_records` if `spec` is in skipping mode."""
    if spec.skipping_mode is None:
        return {}
    from mapfold.task.record_skipping import find_fatal_records  # A healthy job does not need `subprocess`.

    return find_fatal_records(spec, spec.skipping_mode, tracker)


def _list_versioned_paths(job: JobSpec, spec: AttemptSpec) -> list[str]:
    """Return the attempt's input files and staging directory, which are verified by other means than the recorder."""
    paths = [job.committer.staging] if isinstance(job.committer, FileCommitter) else []
    paths += [run.path for stored_runs in job.stored_runs.values() for run in stored_runs.runs]
    paths += chain.from_iterable(job.side_inputs.values())
    task_input = pickle.loads(spec.task_input)
    if isinstance(task_input, MapInput):
        paths += task_input.versions
        if isinstance(job.sources[task_input.source_index].format, IntermediateInputFormat):
            paths += [split.path for split in task_input.splits]
    return paths


def run_task(
    job: JobSpec,
    spec: AttemptSpec,
    scratch_directory: Path,
    tracker: ProgressTracker,
    created_part_paths: Collection[str] = (),
    fatal_records: Mapping[int, str] | None = None,
) -> TaskOutput:
    """Run the task of `spec`. `created_part_paths` is a live view of the files that its writers create.

    `fatal_records` are those that skipping mode has found.
    """
    scratch_directory.mkdir()
    task_input = pickle.loads(spec.task_input)
    if isinstance(task_input, MergeInput):
        return run_merge(job, task_input, scratch_directory, tracker)
    work_directory = job.committer.setup_task(str(spec.attempt), scratch_directory)
    has_output_directory = work_directory is not None
    if work_directory is None:
        work_directory = scratch_directory / "work"
        work_directory.mkdir()
    attempt = RunningAttempt(
        spec.attempt,
        job,
        scratch_directory,
        work_directory,
        tracker,
        has_output_directory=has_output_directory,
        is_merged_on_node=spec.merge_membership is not None,
    )
    task = spec.attempt.task
    with (
        _annotate_disk_full_errors(work_directory),
        enter_task_directory(job.conf, spec.job_directory, scratch_directory),
        disable_write_behind(scratch_directory),
        profile_task(task, job.conf, tracker),
    ):
        max_bad_records = settings.BAD_RECORDS_MAX.get_value(job.conf) if task.task_type == "map" else 0
        if max_bad_records:
            attempt.bad_records = BadRecordHandler(scratch_directory, max_bad_records, tracker.counters)
        with close_on_exit(attempt.outputs.close):
            if task.task_type == "map":
                filter_batches: BatchFilter = iter
                if spec.skipping_mode and fatal_records:
                    filter_batches = partial(skip_fatal_records, attempt, spec.skipping_mode, fatal_records)
                output = run_map(attempt, task_input, filter_batches)._replace(input_versions=task_input.versions)
            else:
                runs = pickle.loads((spec.job_directory / RUNS_FILE).read_bytes())
                output = run_reduce(attempt, runs, task_input)
            attempt.outputs.flush()
    if attempt.has_side_files:
        _check_side_files_closed(work_directory)
    file_sizes = get_local_file_sizes(work_directory) or {}
    if file_sizes:
        tracker.counters.get_counter(FILE_OUTPUT, "BYTES_WRITTEN").increment(sum(file_sizes.values()))
    _check_parts_exist(created_part_paths, work_directory)
    tracker.report_phase("commit", 1)
    with _annotate_disk_full_errors(work_directory):
        job.committer.seal_task(str(spec.attempt))
    return output._replace(files=file_sizes, has_read_task_id=attempt.has_read_task_id)


@contextmanager
def _annotate_disk_full_errors(work_directory: Path) -> Iterator[None]:
    """Add the parent of `work_directory` to a disk-full error that has no path. Scratch errors already have one."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.strerror == os.strerror(error.errno):
            error.strerror = f"{error.strerror}, in a task that writes its output to {work_directory.parent}"
        raise


def _check_parts_exist(created_part_paths: Collection[str], work_directory: Path) -> None:
    """Raise if any of `created_part_paths` is missing from `work_directory`, since writes to a deleted file succeed."""
    for path in list(created_part_paths):
        if Path(path).is_relative_to(work_directory) and not os.path.lexists(path):
            raise FileNotFoundError(f"the part {path} was deleted while its task was running")


def _check_side_files_closed(work_directory: Path) -> None:
    """Raise if a file in `work_directory` is open, since its buffered data would be missing from the output."""
    for file in psutil.Process().open_files():
        if Path(file.path).is_relative_to(work_directory.resolve()):
            raise NonRetryableError(
                f"the side file {Path(file.path).name} is still open at the end of its task. "
                "Open the file in a `with` block, or close it in the `cleanup` of a Mapper or Reducer"
            )
