"""The state of a task and of its attempts."""

import pickle
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from mapfold.errors import Failure
from mapfold.ids import AttemptId, TaskId
from mapfold.scheduler.events import AttemptSucceeded

_WINDOW_BITS = -12  # Raw deflate, with a window that is quick to initialize.
_MEMORY_LEVEL = 4


class SuccessCodec:
    """Compresses the success events of one job, with the first as the dictionary, since all have the same names."""

    def __init__(self) -> None:
        self._dictionary = b""

    def encode_success(self, success: AttemptSucceeded) -> bytes:
        data = pickle.dumps(success)
        self._dictionary = self._dictionary or data
        compressor = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=self._dictionary)
        # Retaining zlib's own shrunken buffer would fragment the heap.
        return bytes(bytearray(compressor.compress(data) + compressor.flush()))

    def decode_success(self, data: bytes) -> AttemptSucceeded:
        decompressor = zlib.decompressobj(_WINDOW_BITS, zdict=self._dictionary)
        success: AttemptSucceeded = pickle.loads(decompressor.decompress(data))
        return success


class AttemptState(StrEnum):
    """The state of an attempt. After RUNNING, only SUCCEEDED can change: to LOST, or to KILLED if the input changed."""

    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    KILLED = auto()
    LOST = auto()


class TaskState(StrEnum):
    """The state of a task, derived from its attempts."""

    SCHEDULED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(slots=True)
class ScheduledTask:
    """The scheduler's record of a map or reduce task.

    Attributes:
        id: The task id.
        failure_limit: The number of failed attempts at which the task fails.
        codec: The job's codec of `encoded_success`.
        attempts: The state of each attempt, by attempt number.
        successful_id: The attempt whose output is in use, if any.
        encoded_success: The event of that attempt. As objects, its counters and stats need ten times the memory.
        failure_count: The number of attempts that have failed.
        last_failure: The failure of the latest failed attempt.
        is_permanently_failed: Whether the task must not be retried.
    """

    id: TaskId
    failure_limit: int
    codec: SuccessCodec
    attempts: dict[int, AttemptState] = field(default_factory=dict)
    successful_id: AttemptId | None = None
    encoded_success: bytes = b""
    failure_count: int = 0
    last_failure: Failure | None = None
    is_permanently_failed: bool = False

    @property
    def successful_attempt(self) -> AttemptSucceeded | None:
        return self.codec.decode_success(self.encoded_success) if self.successful_id else None

    @property
    def running_attempts(self) -> list[AttemptId]:
        return [AttemptId(self.id, number) for number, state in self.attempts.items() if state is AttemptState.RUNNING]

    @property
    def state(self) -> TaskState:
        if self.successful_id:
            return TaskState.SUCCEEDED
        if self.is_permanently_failed:
            return TaskState.FAILED
        return TaskState.RUNNING if self.running_attempts else TaskState.SCHEDULED

    def start_attempt(self) -> AttemptId:
        """Add a running attempt with the next number, and return its id."""
        number = max(self.attempts, default=-1) + 1
        self.attempts[number] = AttemptState.RUNNING
        return AttemptId(self.id, number)

    def set_success(self, success: AttemptSucceeded | None) -> None:
        """Use the output of the attempt of `success`, or of no attempt for None."""
        self.successful_id = success.attempt if success else None
        self.encoded_success = self.codec.encode_success(success) if success else b""

    def record_failure(self, failure: Failure) -> None:
        """Count `failure`. The same exception twice on the same record is deterministic, and is not retried."""
        is_deterministic = failure.record is not None and failure == self.last_failure
        self.failure_count += 1
        self.last_failure = failure
        self.is_permanently_failed = is_deterministic or not failure.retry or self.failure_count >= self.failure_limit


class SuccessList(Sequence[AttemptSucceeded]):
    """The events of the successful attempts of `tasks`, each of which `codec` decodes on access."""

    def __init__(self, tasks: Iterable[ScheduledTask], codec: SuccessCodec) -> None:
        self._codec = codec
        self._encoded_events = [task.encoded_success for task in tasks if task.successful_id]

    def __len__(self) -> int:
        return len(self._encoded_events)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return list(map(self._codec.decode_success, self._encoded_events[index]))
        return self._codec.decode_success(self._encoded_events[index])
