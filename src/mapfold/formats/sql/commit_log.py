"""Record each append outside the run's scratch directory, so that a resumed run never repeats one.

A record is written before the transaction commits. It outlives the run, because a signal can arrive at any time
until the process exits, and whoever sent it will resume the job.
"""

import hashlib
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil
import sqlalchemy as sa

from mapfold.conf.history_directory import MAX_AGE_S, get_history_directory
from mapfold.conf.settings import JOB_NAME
from mapfold.formats.sql.loader import TargetTable
from mapfold.formats.sql.transactions import has_committed, mark_transaction, remove_marker
from mapfold.fs.local import LocalFileSystem

_DIRECTORY_NAME = "sql-commits"

logger = logging.getLogger(__name__)


class CommitRecord(msgspec.Struct):
    """The persistent record of one job's append to a table.

    Attributes:
        job_id: The id of the job that appended the rows.
        job_name: The name of that job, which identifies a run without a fingerprint.
        run_fingerprint: A digest of the run's code and inputs. None if the inputs have no version.
        process: The driver's process id and start time.
        transaction_token: The argument for `has_committed`.
        is_committed: Whether the transaction is known to have committed.
        is_acknowledged: Whether the job's caller has been notified of a successful append since.
        version: The format version of the record.
    """

    job_id: str
    job_name: str | None
    run_fingerprint: str | None
    process: tuple[int, float]
    transaction_token: str | None = None
    is_committed: bool = False
    is_acknowledged: bool = False
    version: int = 1

    @property
    def marker_name(self) -> str:
        return f"mapfold_commit_{self.job_id}"

    @property
    def is_in_other_process(self) -> bool:
        """Whether the driver is still running, in another process."""
        process_id, start_time = self.process
        with suppress(psutil.Error):
            is_running = psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
            return process_id != os.getpid() and is_running and abs(_get_start_time(process_id) - start_time) < 2
        return False


class CommitLog:
    """Reads and writes the commit records of the table `target`, on behalf of the job `job_id`."""

    def __init__(self, target: TargetTable, job_id: str, connection: sa.Connection, conf: Mapping[str, str]) -> None:
        self.run_fingerprint: str | None = None
        self._target = target
        self._job_id = job_id
        self._job_name = JOB_NAME.get_value(conf)
        self._directory = get_history_directory(conf) / _DIRECTORY_NAME
        table_identity = f"{target.database.get_table_uri(target.table)}\n{connection.dialect.default_schema_name}"
        self._file_prefix = hashlib.sha256(os.fsencode(table_identity)).hexdigest()[:32]

    def recover_commit(self) -> bool:
        """Return whether an interrupted run of this job has appended its rows, so that only success is left to report.

        Raises `FileExistsError` if appending might repeat rows and omitting them might lose some.
        """
        is_loaded = False
        for record in self._read_records():
            is_same_run = self._is_same_run(record)
            is_interrupted = not (record.is_acknowledged or record.is_in_other_process)
            if not (is_same_run or is_interrupted or self._may_be_same_run(record)):
                continue
            with self._target.database.connect() as connection:
                is_committed = self._resolve_outcome(record, connection)
                if is_committed is False or (is_committed and not self._target.has_rows(connection)):
                    self._get_path(record).unlink(missing_ok=True)
                    continue
            if is_committed is None:
                raise FileExistsError(
                    f"{record.job_id} was interrupted during its commit, so {self._target} probably "
                    "contains its rows. If the rows are missing, run the job without resuming"
                )
            if record.is_acknowledged or not is_same_run:
                raise FileExistsError(
                    f"{record.job_id} has already appended its rows to {self._target}, so there is nothing to "
                    "resume. To append this run's rows as well, run the job without resuming"
                )
            logger.warning("mapfold: %s has appended the rows to %s; none are added", record.job_id, self._target)
            is_loaded = True
        return is_loaded

    @contextmanager
    def record_commit(self, connection: sa.Connection) -> Iterator[None]:
        """Record the transaction on `connection`. The block inserts the rows and commits."""
        process = os.getpid(), _get_start_time(os.getpid())
        record = CommitRecord(self._job_id, self._job_name, self.run_fingerprint, process)
        record.transaction_token = mark_transaction(connection, record.marker_name)
        self._save_record(record)
        try:
            yield
        except Exception:
            if not connection.invalidated:  # Otherwise the server may have received the commit.
                remove_marker(connection, record.marker_name)
                with suppress(OSError):
                    self._get_path(record).unlink()
            raise
        record.is_committed = True
        self._save_record(record)
        remove_marker(connection, record.marker_name)

    def acknowledge_commit(self) -> None:
        """Record that the caller knows of this job's append, which supersedes interrupted appends."""
        for record in self._read_records():
            may_be_running = record.is_in_other_process or (
                record.process[0] == os.getpid() and not record.is_committed
            )
            if may_be_running or (record.is_acknowledged and not self._may_be_same_run(record)):
                continue
            with suppress(OSError, ValueError):  # The job has succeeded.
                if not record.is_committed:
                    with self._target.database.connect() as connection:
                        self._resolve_outcome(record, connection)
                if record.is_committed and not self._may_be_same_run(record):
                    record.is_acknowledged = True
                    self._save_record(record)
                else:
                    self._get_path(record).unlink()
        self._remove_expired_records()

    def _is_same_run(self, record: CommitRecord) -> bool:
        return self.run_fingerprint is not None and record.run_fingerprint == self.run_fingerprint

    def _may_be_same_run(self, record: CommitRecord) -> bool:
        """Return whether `record` has no fingerprint, but belongs to an exited job with the same name as this one."""
        return record.run_fingerprint is None and record.job_name == self._job_name and not record.is_in_other_process

    def _resolve_outcome(self, record: CommitRecord, connection: sa.Connection) -> bool | None:
        """Return whether `record`'s transaction committed, and save that before its marker is dropped."""
        is_committed = record.is_committed or has_committed(connection, record.transaction_token)
        if is_committed and not record.is_committed:
            record.is_committed = True
            self._save_record(record)
        remove_marker(connection, record.marker_name)
        return is_committed

    def _get_path(self, record: CommitRecord) -> Path:
        return self._directory / f"{self._file_prefix}-{record.job_id}.json"

    def _read_records(self) -> Iterator[CommitRecord]:
        for path in sorted(self._directory.glob(f"{self._file_prefix}-*.json")):
            with suppress(FileNotFoundError):  # Another driver has just removed the record.
                yield msgspec.json.decode(path.read_bytes(), type=CommitRecord)

    def _save_record(self, record: CommitRecord) -> None:
        path = self._get_path(record)
        temporary_path = path.with_suffix(f".{os.getpid()}.new")
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            temporary_path.write_bytes(msgspec.json.encode(record))
            LocalFileSystem().sync(str(temporary_path))
            os.replace(temporary_path, path)
            LocalFileSystem().sync(str(self._directory))
        except OSError as error:  # A read-only home must not stop a job.
            logger.warning("mapfold: warning: cannot record the append, so do not resume this job: %s", error)

    def _remove_expired_records(self) -> None:
        for path in self._directory.glob("*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > MAX_AGE_S:
                    path.unlink()


def _get_start_time(process_id: int) -> float:
    """Return the seconds from boot to the start of `process_id`, which setting the clock does not change."""
    return float(psutil.Process(process_id).create_time() - psutil.boot_time())
