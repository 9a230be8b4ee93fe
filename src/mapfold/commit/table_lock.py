"""The lock that lets one job at a time change a partitioned table."""

import hashlib
import logging
import os
import random
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from mapfold.commit.output_store import OutputStore
from mapfold.fs.listing import LOCK_FILE_PREFIX
from mapfold.fs.paths import get_base_name, join_path

logger = logging.getLogger(__name__)

LOCK_TIMEOUT_S = 600  # A commit to S3 copies its partitions while it holds the lock.
_WARNING_DELAY_S = 10
_MAX_BACKOFF_S = 1.0
_START_TIME_TOLERANCE_S = 2


class TableLock(NamedTuple):
    """An empty file in the table, which no engine reads as data. Its name identifies a job and a process.

    Attributes:
        job_id: The job whose commit or rollback holds the lock.
        owner: The host id, pid and start time of the process. Empty for a job that replaces the whole output.
    """

    job_id: str
    owner: str

    @classmethod
    def from_current_process(cls, job_id: str) -> TableLock:
        return cls(job_id, f"{_get_host_id()}-{os.getpid()}-{_get_start_time_s(psutil.Process())}")

    @property
    def is_local(self) -> bool:
        """Whether the owner's pid refers to a process of this host."""
        return self.owner.partition("-")[0] == _get_host_id()

    @property
    def has_dead_owner(self) -> bool:
        """Whether the owner is known to have exited."""
        if not self.is_local:
            return False
        pid, start_time_s = map(int, self.owner.split("-", 2)[1:])
        try:
            process = psutil.Process(pid)
            is_same_process = abs(_get_start_time_s(process) - start_time_s) <= _START_TIME_TOLERANCE_S
            return not is_same_process or process.status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)

    def get_path(self, store: OutputStore) -> str:
        return join_path(store.location, LOCK_FILE_PREFIX + "+".join(filter(None, self)))


def list_locks(store: OutputStore) -> list[TableLock]:
    """Return the locks in the output directory of `store`."""
    names = (get_base_name(entry.path) for entry in store.list_directory(store.location))
    lock_names = [name.removeprefix(LOCK_FILE_PREFIX) for name in names if name.startswith(LOCK_FILE_PREFIX)]
    return [TableLock(*name.partition("+")[::2]) for name in lock_names]


def acquire_lock(store: OutputStore, lock: TableLock, is_abandoned: Callable[[TableLock], bool]) -> list[TableLock]:
    """Wait until every lock in `store` besides `lock` satisfies `is_abandoned`, and return those locks.

    Each contender creates its file and then lists the directory, so of two contenders at least one sees the other.
    """
    start_time = time.monotonic()
    has_warned = False
    while True:
        store.file_system.create_empty(lock.get_path(store))
        other_locks = [other_lock for other_lock in list_locks(store) if other_lock != lock]
        holder = next((other_lock for other_lock in other_locks if not is_abandoned(other_lock)), None)
        if holder is None:
            return other_locks
        store.file_system.delete_file(lock.get_path(store))
        elapsed_s = time.monotonic() - start_time
        message = (
            f"{holder.job_id} is committing to {store.location}. "
            f"If that job has died, run `mapfold job clean {holder.job_id}` on its host"
        )
        if elapsed_s >= LOCK_TIMEOUT_S:
            raise TimeoutError(message)
        if elapsed_s > _WARNING_DELAY_S and not has_warned:
            logger.warning("mapfold: warning: waiting, because %s", message)
            has_warned = True
        # The user's code may have seeded the global generator equally in both contenders.
        time.sleep(random.SystemRandom().uniform(0, min(0.05 + elapsed_s, _MAX_BACKOFF_S)))


def _get_host_id() -> str:
    """Identify the running kernel and PID namespace. Hosts that share a table may have the same name."""
    host_id = socket.gethostname()
    with suppress(OSError):
        host_id += Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(host_id.encode()).hexdigest()[:12]


def _get_start_time_s(process: psutil.Process) -> int:
    return round(process.create_time() - psutil.boot_time())
