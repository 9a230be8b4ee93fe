"""The stdout and stderr of a job's attempts, as size-limited JSON Lines of [attempt, text]."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import msgspec

from mapfold.history.store import TASK_LOG_SUFFIX, HistoryStore
from mapfold.ids import AttemptId

HEAD_CHARACTERS = 32 << 10
TAIL_CHARACTERS = 32 << 10
MAX_JOB_BYTES = 8 << 20


class TaskLogWriter:
    """Writes the task log of `job_id`: the head of an attempt's output at once, and the tail when the attempt ends."""

    def __init__(self, history: HistoryStore, job_id: str) -> None:
        self._history = history
        self._job_id = job_id
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._remaining_bytes = MAX_JOB_BYTES
        self._character_counts: Counter[AttemptId] = Counter()
        self._tails: defaultdict[AttemptId, str] = defaultdict(str)

    def append(self, attempt: AttemptId, text: str) -> None:
        """Add `text` to the output of `attempt`."""
        with self._lock:
            head_capacity = max(HEAD_CHARACTERS - self._character_counts[attempt], 0)
            if head_capacity:
                self._write_entry(attempt, text[:head_capacity])
            if len(text) > head_capacity:
                self._tails[attempt] = (self._tails[attempt] + text[head_capacity:])[-TAIL_CHARACTERS:]
            self._character_counts[attempt] += len(text)

    def finish_attempt(self, attempt: AttemptId) -> None:
        """Write the buffered tail of the output of `attempt`."""
        with self._lock:
            tail = self._tails.pop(attempt, "")
            omitted_count = self._character_counts.pop(attempt, 0) - HEAD_CHARACTERS - len(tail)
            if omitted_count > 0:
                tail = f"\n[{omitted_count:,} characters are omitted]\n{tail}"
            if tail:
                self._write_entry(attempt, tail)

    def close(self) -> None:
        for attempt in list(self._tails):
            self.finish_attempt(attempt)
        with self._lock, suppress(OSError):
            self._remaining_bytes = 0
            if self._file:
                self._file.close()

    def _write_entry(self, attempt: AttemptId, text: str) -> None:
        if self._remaining_bytes <= 0:
            return
        line = msgspec.json.encode((attempt, text)) + b"\n"
        self._remaining_bytes -= len(line)
        if self._remaining_bytes <= 0:
            line += msgspec.json.encode((attempt, "\n[the job's log is full]\n")) + b"\n"
        with suppress(OSError):  # The console has shown the text, and a full disk must not block the worker's pipe.
            self._file = self._file or self._history.create_file(self._job_id, TASK_LOG_SUFFIX)
            self._file.write(line)
            self._file.flush()


def read_task_logs(history: HistoryStore, job_id: str) -> Iterator[tuple[AttemptId, str]]:
    """Yield the (attempt, text) entries of the task log of `job_id`, in the order they were written."""
    decoder = msgspec.json.Decoder(tuple[AttemptId, str])
    with suppress(FileNotFoundError), open(history.get_path(job_id, TASK_LOG_SUFFIX), "rb") as file:
        yield from (decoder.decode(line) for line in file if line.endswith(b"\n"))
