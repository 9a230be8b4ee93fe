"""The history directory. It is private to the user, and bounded in size."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from mapfold.conf.history_directory import get_history_directory
from mapfold.history.event_log import LogEntry, read_log

MAX_JOBS = 500
MAX_BYTES = 256 << 20

EVENT_LOG_SUFFIX = ".jsonl"
TASK_LOG_SUFFIX = ".printed"
KILL_REQUEST_SUFFIX = ".kill"
_JOB_ID_PATTERN = re.compile(r"job_\d{20}_[0-9a-f]+")


class HistoryStore:
    """The history files in `directory`. Each file name consists of a job id and a suffix."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @classmethod
    def from_conf(cls, conf: Mapping[str, str]) -> HistoryStore:
        return cls(get_history_directory(conf))

    def get_path(self, job_id: str, suffix: str) -> Path:
        return self.directory / f"{job_id}{suffix}"

    def create_file(self, job_id: str, suffix: str) -> IO[bytes]:
        """Open the file of `job_id` with `suffix` for writing. Only this user can read the file."""
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        return open(self.get_path(job_id, suffix), "wb", opener=lambda path, flags: os.open(path, flags, 0o600))

    def list_job_ids(self, suffix: str = EVENT_LOG_SUFFIX) -> list[str]:
        """Return the ids of the jobs that have a file with `suffix`, oldest first."""
        names = os.listdir(self.directory) if self.directory.is_dir() else []
        stems = (name.removesuffix(suffix) for name in names if name.endswith(suffix))
        return sorted(filter(_JOB_ID_PATTERN.fullmatch, stems))

    def read_entries(self, job_id: str) -> list[LogEntry]:
        """Return the entries of the event log of `job_id`."""
        with open(self.get_path(job_id, EVENT_LOG_SUFFIX), "rb") as file:
            return list(read_log(file))

    def prune_jobs(self, retained_job_ids: Collection[str]) -> None:
        """Delete the oldest jobs beyond `MAX_JOBS` or `MAX_BYTES`, except `retained_job_ids`."""
        total_bytes = 0
        for job_count, job_id in enumerate(reversed(self.list_job_ids()), 1):
            log_paths = [self.get_path(job_id, EVENT_LOG_SUFFIX), self.get_path(job_id, TASK_LOG_SUFFIX)]
            for path in log_paths:
                with suppress(FileNotFoundError):
                    total_bytes += os.stat(path).st_size
            if (job_count >= MAX_JOBS or total_bytes > MAX_BYTES) and job_id not in retained_job_ids:
                for path in [*log_paths, self.get_path(job_id, KILL_REQUEST_SUFFIX)]:
                    path.unlink(missing_ok=True)
