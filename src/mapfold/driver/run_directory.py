"""A run's private scratch directory, and its record in the history store."""

import logging
import os
import pickle
import shutil
import stat
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from mapfold.backends.base import DurableShuffleBackend
from mapfold.commit.file_committer import FileCommitter
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import get_scratch_parent
from mapfold.driver.shared_scratch import find_shared_run_parent
from mapfold.fs.paths import join_path, parse_url
from mapfold.fs.registry import get_file_system
from mapfold.history import run_records
from mapfold.history.orphans import get_embedded_history, remove_orphaned_directories
from mapfold.history.store import HistoryStore
from mapfold.records.scratch_files import annotate_scratch_errors

if TYPE_CHECKING:
    from mapfold.fs.hdfs import HdfsFileSystem

logger = logging.getLogger(__name__)


class RunDirectory:
    """Owns a run's scratch directory and run record. `remove` or garbage collection deletes both, until `retain`.

    Args:
        conf: The configuration of the first step.
        job_ids: The job id of each step. The first is also the run's id.
        output_key: The digest that is equal for all runs to the same outputs.
        output_keys: The digest of each output, by job id.

    Attributes:
        path: The scratch directory.
        input_directory: The directory of the staged in-memory inputs.
        shuffle_directory: The directory of a cluster's map output, once `create_shuffle_directory` has created it.
        record: The run record.
        shared_history: The user's history store.
        history: The store of this run's logs. This is a store in the scratch directory if `shared_history` is
            read-only.
        is_recorded: Whether the run is in `shared_history`, and therefore can be resumed.
    """

    def __init__(self, conf: Configuration, job_ids: list[str], output_key: str, output_keys: dict[str, str]) -> None:
        run_id = job_ids[0]
        shared_parent = find_shared_run_parent(conf)
        self.shuffle_directory: str | None = None
        self.path = Path(shared_parent or get_scratch_parent(conf), f".mapfold-run-{run_id}")
        self.input_directory = self.path / "inputs"
        self.record = run_records.RunRecord(
            run_id, output_key, str(self.path), job_ids, run_records.get_process_identity(), output_keys=output_keys
        )
        self.shared_history = HistoryStore.from_conf(conf)
        self.history = self.shared_history
        self.is_recorded = True
        remove_orphaned_directories(conf)
        try:
            run_records.prune_runs(self.history, output_key)
            self.record.save(self.history)
        except OSError as error:  # A read-only home directory must not fail the job.
            logger.warning(
                "mapfold: warning: no history is kept (%s), so this run cannot be resumed. See %s",
                error,
                settings.HISTORY_DIR.name,
            )
            self.history = get_embedded_history(self.path)
            self.is_recorded = False
        record_path = self.history.get_path(run_id, run_records.RUN_RECORD_SUFFIX)
        self._shared_committers: list[FileCommitter] = []
        self._lock_stack = ExitStack()
        self._finalizer = weakref.finalize(
            self, _remove_run_files, self.path, record_path, self._shared_committers, self._lock_stack, os.getpid()
        )
        with annotate_scratch_errors(self.path.parent):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.mkdir(0o700)
            self.input_directory.mkdir()
        if shared_parent:
            self.record.acquire_lock(self._lock_stack)
        if not self.is_recorded:
            self.mark_disposable()

    def find_previous_runs(self) -> list[run_records.RunRecord]:
        """Return the records of the unfinished runs with a common output whose driver has exited, newest first."""
        return [
            record
            for record in run_records.read_run_records(self.shared_history)
            if record.shares_output(self.record) and not record.is_live
        ]

    def create_shared_directory(self, parent: str, conf: Configuration) -> None:
        """Create the scratch directory that a cluster's nodes can access, in `parent`."""
        committer = self._add_shared_committer(run_records.SHARED_SCRATCH_JOB, parent, conf)
        self.record.shared_directory = committer.staging
        committer.setup_job()
        _restrict_access(committer.staging, conf)

    def create_shuffle_directory(self, backend: DurableShuffleBackend, conf: Configuration) -> str:
        """Create the directory for the map output on `backend`, unless it exists, and return its path."""
        if self.shuffle_directory is None:
            committer = self._add_shared_committer(run_records.SHUFFLE_JOB, backend.get_shuffle_parent(), conf)
            backend.create_private_directory(committer.staging)
            self.shuffle_directory = committer.staging
        return self.shuffle_directory

    def remove(self) -> None:
        """Delete the scratch directory and the run record, unless `retain` was called."""
        self._finalizer()

    def retain(self) -> None:
        """Preserve the scratch directory and the run record after this process exits."""
        self._finalizer.detach()
        self._lock_stack.close()
        self.record.driver = None
        self.save_record()

    def mark_disposable(self) -> None:
        """Let the next run delete the scratch directory, if this process dies without doing so."""
        if self._finalizer.alive:
            self.record.disposal_host_id = run_records.get_host_id()
            self.save_record()

    def save_record(self) -> None:
        if self.is_recorded or self.path.exists():
            with suppress(OSError):  # On a full disk, the first version of the record suffices for cleanup.
                self.record.save(self.history)

    def _add_shared_committer(self, pseudo_job: str, parent: str, conf: Configuration) -> FileCommitter:
        """Return the committer of `pseudo_job`, which only owns a staging directory in `parent` for this run."""
        committer = FileCommitter(join_path(parent, "scratch"), f"{self.record.run_id}-{pseudo_job}", conf=conf)
        job_directory = self.path / pseudo_job
        with annotate_scratch_errors(self.path):
            job_directory.mkdir(exist_ok=True)
            (job_directory / run_records.COMMITTER_FILE).write_bytes(pickle.dumps(committer))
        self._shared_committers.append(committer)
        return committer


def _restrict_access(directory: str, conf: Configuration) -> None:
    """Deny other users access to `directory`, unless the nodes of the cluster in `conf` may write as another user."""
    framework = settings.FRAMEWORK.get_value(conf)
    url = parse_url(directory)
    if url is None:
        mode = stat.S_IMODE(os.stat(directory).st_mode)
        if framework == "slurm" or not mode & (stat.S_IWGRP | stat.S_IWOTH):
            with suppress(OSError):  # Some file systems have no permissions.
                os.chmod(directory, mode & ~(stat.S_IRWXG | stat.S_IRWXO))
    elif url.canonical_scheme == "hdfs" and framework == "yarn":
        cast("HdfsFileSystem", get_file_system(directory, conf)).create_directory(directory, is_private=True)


def _remove_run_files(
    scratch_directory: Path,
    record_path: Path,
    shared_committers: list[FileCommitter],
    lock_stack: ExitStack,
    owner_pid: int,
) -> None:
    if os.getpid() == owner_pid:  # A forked child must not delete its parent's files.
        lock_stack.close()  # NFS cannot delete a directory while a file in it is open.
        try:
            for committer in shared_committers:
                committer.abort_job()
        except OSError as error:  # The record remains, so that a later cleanup can retry.
            logger.warning("mapfold: warning: while cleaning up: %s", error)
            return
        shutil.rmtree(scratch_directory, ignore_errors=True)
        record_path.unlink(missing_ok=True)
