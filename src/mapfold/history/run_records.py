"""Records of the runs that are live or unfinished, and of the files that they own.

A run is one submission: a graph of jobs. Its record is written first and removed last, so every file that a crash
leaves behind can be found.
"""

import logging
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import psutil

from mapfold.commit.base import Committer, RestoreError
from mapfold.commit.file_committer import FileCommitter
from mapfold.conf.history_directory import MAX_AGE_S
from mapfold.conf.secrets import mask_url_password
from mapfold.history.store import HistoryStore
from mapfold.shipping.job_pickler import JobUnpickler

logger = logging.getLogger(__name__)

RUN_RECORD_SUFFIX = ".run"
COMMITTER_FILE = "committer.pickle"
# The pseudo-job whose staging directory is the shared scratch directory of a run on a cluster.
SHARED_SCRATCH_JOB = "shared"
# The pseudo-job whose staging directory has the map output of a run on a cluster.
SHUFFLE_JOB = "shuffle"
MAX_RUNS = 30
MAX_RUNS_PER_OUTPUT = 3
# The version of the pickles in a run's scratch directory. Mapfold 0.1 wrote version 1.
_SCRATCH_VERSION = 3
_LOCK_FILE = "driver.lock"
_TEMPORARY_SUFFIX = ".run.new"
_MAX_TEMPORARY_AGE_S = 60
_START_TIME_TOLERANCE_S = 2


class RunRecord(msgspec.Struct):
    """The persistent record of one run, which is stored as a JSON file.

    Attributes:
        run_id: The job id of the first step.
        output_key: A digest of the output locations, which is equal for all runs to the same outputs.
        scratch_directory: The path of the run's private directory.
        job_ids: The job id of each step, followed by those of the steps that were restarted.
        driver: The driver's pid and start time, or None once the driver has released the run.
        classes: The token and the name of each class that is pickled by value.
        local_output: In a record before version 3, the output directory, if that is a local path.
        shared_directory: The directory of a cluster's intermediate output.
        version: The format version of the pickles in `scratch_directory`.
        disposal_host_id: The id of the driver's host, if no later run can resume this run.
        output_keys: The digest of each output location, by the id of the job that writes it.
        local_outputs: The output directories that are local paths, by job id.
        backend_directory: The local staging directory of the backend, which remains if the driver is killed.
    """

    run_id: str
    output_key: str = msgspec.field(name="key")
    scratch_directory: str = msgspec.field(name="scratch")
    job_ids: list[str]
    driver: tuple[int, float] | None
    classes: list[tuple[str, str]] = []
    local_output: str | None = None
    shared_directory: str | None = msgspec.field(name="shared", default=None)
    version: int = _SCRATCH_VERSION
    disposal_host_id: str | None = msgspec.field(name="disposable_on", default=None)
    output_keys: dict[str, str] = {}
    local_outputs: dict[str, str] = {}
    backend_directory: str | None = None

    @property
    def is_current_version(self) -> bool:
        """Whether this version of Mapfold can read the run's saved tasks."""
        return self.version == _SCRATCH_VERSION

    @property
    def is_live(self) -> bool:
        """Whether the driver is running, here or on another node of a cluster, and has not released the run."""
        if not self.driver:
            return False
        pid, start_time = self.driver
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            has_same_start = abs(_get_start_time(process) - start_time) < _START_TIME_TOLERANCE_S
            if has_same_start and process.status() != psutil.STATUS_ZOMBIE:
                return True
        return _is_locked(Path(self.scratch_directory, _LOCK_FILE))

    @property
    def is_orphaned(self) -> bool:
        """Whether the driver has died and left files that no run can use."""
        if self.disposal_host_id is None or self.is_live:
            return False
        if self.disposal_host_id == get_host_id():
            return True
        with suppress(OSError):  # The driver may be alive on another host that shares the directory.
            return _get_age_s(Path(self.scratch_directory)) > MAX_AGE_S
        return False

    @property
    def has_scratch(self) -> bool:
        """Whether the scratch directory exists and belongs to this user.

        The directory contains pickles, and after a reboot another user could create the same path in /tmp.
        """
        return _is_owned_by_user(Path(self.scratch_directory))

    def shares_output(self, other: RunRecord) -> bool:
        """Return whether this run and `other` have an output location in common."""
        return not {self.output_key, *self.output_keys.values()}.isdisjoint(
            [other.output_key, *other.output_keys.values()]
        )

    def acquire_lock(self, exit_stack: ExitStack) -> None:
        """Lock a file in the scratch directory until `exit_stack` closes, since a pid means nothing to other hosts."""
        with suppress(OSError):  # Some shared file systems are mounted without locks.
            file = exit_stack.enter_context(Path(self.scratch_directory, _LOCK_FILE).open("wb"))  # noqa: SIM115
            os.lockf(file.fileno(), os.F_TLOCK, 0)

    def save(self, history: HistoryStore) -> None:
        """Write the record to `history` atomically."""
        temporary_path = history.get_path(self.run_id, _TEMPORARY_SUFFIX)
        try:
            with history.create_file(self.run_id, _TEMPORARY_SUFFIX) as file:
                file.write(msgspec.json.encode(self))
            os.replace(temporary_path, history.get_path(self.run_id, RUN_RECORD_SUFFIX))
        finally:
            temporary_path.unlink(missing_ok=True)

    def load_committer(self, job_id: str) -> Committer | None:
        """Return the committer of the run's job `job_id`, or None if there is none to load or rebuild."""
        path = Path(self.scratch_directory, job_id, COMMITTER_FILE)
        if self.has_scratch and path.exists():
            with open(path, "rb") as file:
                if self.version == 1:
                    from mapfold.history.legacy_committers import load_legacy_committer

                    return load_legacy_committer(file)
                committer: Committer = JobUnpickler(file).load()
            return committer
        # A reboot may delete the scratch directory, but not the staging directory beside the output.
        local_output = self.local_outputs.get(job_id, self.local_output if job_id in self.job_ids[-1:] else None)
        return FileCommitter(local_output, job_id) if local_output else None

    def roll_back(self) -> None:
        """Undo a commit that the driver's death interrupted, and keep the output of finished tasks."""
        self._apply_to_committers(lambda committer: committer.suspend_job(), [*self.output_keys] or self.job_ids[-1:])

    def remove(self, history: HistoryStore) -> None:
        """Remove the run's files and its record in `history`, unless an overwritten output is still to be restored."""
        job_ids = [*self.job_ids, SHARED_SCRATCH_JOB, SHUFFLE_JOB]
        errors = self._apply_to_committers(lambda committer: committer.abort_job(), job_ids)
        if any(isinstance(error, RestoreError) for error in errors) and not self._is_expired(history):
            logger.debug("keeping run %s, so that its rollback can be retried", self.run_id)
            return
        logger.debug("removing run %s", self.run_id)
        for directory in self.backend_directory, self.scratch_directory:
            if directory and _is_owned_by_user(Path(directory)):
                shutil.rmtree(directory, ignore_errors=True)
        with suppress(OSError):  # The record is already deleted, or the history is read-only.
            history.get_path(self.run_id, RUN_RECORD_SUFFIX).unlink()

    def _is_expired(self, history: HistoryStore) -> bool:
        with suppress(OSError):
            return _get_age_s(history.get_path(self.run_id, RUN_RECORD_SUFFIX)) > MAX_AGE_S
        return True

    def _apply_to_committers(self, action: Callable[[Committer], object], job_ids: list[str]) -> list[Exception]:
        """Call `action` with the committer of each of `job_ids`. Log the errors, and return them."""
        errors = []
        for job_id in job_ids:
            try:
                committer = self.load_committer(job_id)
                if committer:
                    action(committer)
            except Exception as error:
                message = mask_url_password(str(error))
                logger.warning("mapfold: warning: the unfinished output of %s: %s", job_id, message)
                errors.append(error)
        return errors


def get_host_id() -> str:
    """Identify the host and PID namespace in which this process's id is meaningful."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def get_process_identity() -> tuple[int, float]:
    """Return this process's pid and start time, for `RunRecord.driver`."""
    return os.getpid(), _get_start_time(psutil.Process())


def _get_start_time(process: psutil.Process) -> float:
    """Return the start time of `process` in seconds since boot. A wall-clock time would shift when the clock is set."""
    return float(process.create_time() - psutil.boot_time())


def _is_locked(path: Path) -> bool:
    """Return whether another process holds a lock on the file `path`. A lock of this process would be released."""
    with suppress(OSError), open(path, "r+b") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except BlockingIOError, PermissionError:
            return True
    return False


def _get_age_s(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _is_owned_by_user(path: Path) -> bool:
    user_id = os.geteuid() if hasattr(os, "geteuid") else 0
    with suppress(OSError):
        return not path.is_symlink() and path.stat().st_uid == user_id
    return False


def read_run_records(history: HistoryStore) -> Iterator[RunRecord]:
    """Yield this user's readable run records in `history`, newest first."""
    for run_id in reversed(history.list_job_ids(RUN_RECORD_SUFFIX)):
        path = history.get_path(run_id, RUN_RECORD_SUFFIX)
        if _is_owned_by_user(path):
            with suppress(OSError, msgspec.DecodeError):
                yield msgspec.json.decode(path.read_bytes(), type=RunRecord)


def prune_runs(history: HistoryStore, output_key: str) -> None:
    """Remove the runs and logs in `history` that exceed the age and count limits, before a run to `output_key`."""
    retained_job_ids: set[str] = set()
    unfinished_count = 0
    same_output_count = 0
    for record in list(read_run_records(history)):
        if record.is_orphaned:
            record.remove(history)
            continue
        if not record.is_live:
            unfinished_count += 1
            is_over_limit = unfinished_count > MAX_RUNS
            if record.output_key == output_key:
                same_output_count += 1
                is_over_limit = is_over_limit or same_output_count > MAX_RUNS_PER_OUTPUT
            with suppress(FileNotFoundError):  # Another driver may be pruning concurrently.
                if _get_age_s(history.get_path(record.run_id, RUN_RECORD_SUFFIX)) > MAX_AGE_S or is_over_limit:
                    record.remove(history)
                    continue
        retained_job_ids.update(record.job_ids)
    for run_id in history.list_job_ids(_TEMPORARY_SUFFIX):
        temporary_path = history.get_path(run_id, _TEMPORARY_SUFFIX)
        with suppress(FileNotFoundError):  # A live driver renames its temporary file immediately.
            if _get_age_s(temporary_path) > _MAX_TEMPORARY_AGE_S:
                temporary_path.unlink()
    history.prune_jobs(retained_job_ids)
