"""The event log: JSON Lines with a header, followed by each event and its timestamp."""

from collections.abc import Iterable, Iterator
from typing import IO

import msgspec

from mapfold.errors import ValidationError
from mapfold.ids import AttemptId
from mapfold.scheduler.events import AttemptFailed, AttemptProgressed, AttemptStalled, AttemptSucceeded, Event
from mapfold.scheduler.job_state import JobStateMachine

FORMAT_VERSION = 1
_MIN_PROGRESS_INTERVAL_S = 0.5


class _EventLogHeader(msgspec.Struct):
    """The first line of an event log: the `format` name, its `version`, and the `job_id`."""

    version: int
    job_id: str = ""
    format: str = "mapfold-events"


class LogEntry(msgspec.Struct):
    """An `event`, and the Unix `time` at which the driver handled that event."""

    time: float
    event: Event


class EventLogWriter:
    """Appends the events of the job `job_id` to `file`.

    Progress events do not affect scheduling, so they are sampled at growing intervals. The log's size is then
    logarithmic in an attempt's duration.
    """

    def __init__(self, file: IO[bytes], job_id: str) -> None:
        self._file = file
        # For each attempt: the time of its first progress event, and the earliest time of the next one to write.
        self._progress_times: dict[AttemptId, tuple[float, float]] = {}
        self._skipped_progress: dict[AttemptId, AttemptProgressed] = {}
        self._write_line(_EventLogHeader(FORMAT_VERSION, job_id))

    def append(self, event: Event, timestamp: float) -> None:
        """Write `event` with its `timestamp`, unless sampling skips `event`."""
        match event:
            case AttemptProgressed():
                self._append_progress(event, timestamp)
            case AttemptStalled():
                # No later progress event will supersede the skipped one.
                skipped_event = self._skipped_progress.pop(event.attempt, None)
                if skipped_event:
                    self._write_line(LogEntry(timestamp, skipped_event))
            case AttemptSucceeded() | AttemptFailed():
                self._progress_times.pop(event.attempt, None)
                self._skipped_progress.pop(event.attempt, None)
                self._write_line(LogEntry(timestamp, event))
            case _:
                self._write_line(LogEntry(timestamp, event))

    def _append_progress(self, event: AttemptProgressed, timestamp: float) -> None:
        first_time, next_time = self._progress_times.get(event.attempt, (timestamp, timestamp))
        if timestamp < next_time:
            self._skipped_progress[event.attempt] = event
            return
        interval_s = max(_MIN_PROGRESS_INTERVAL_S, (timestamp - first_time) / 10)
        self._progress_times[event.attempt] = (first_time, timestamp + interval_s)
        self._skipped_progress.pop(event.attempt, None)
        self._write_line(LogEntry(timestamp, event))

    def _write_line(self, record: msgspec.Struct) -> None:
        self._file.write(msgspec.json.encode(record) + b"\n")
        self._file.flush()


def read_log(file: IO[bytes]) -> Iterator[LogEntry]:
    """Yield the entries of the event log `file`, up to any line that a crash has truncated."""
    header_line = file.readline()
    if not header_line.endswith(b"\n"):
        return
    version = msgspec.json.decode(header_line, type=_EventLogHeader).version
    if version > FORMAT_VERSION:
        raise ValidationError(
            f"the event log has version {version}, and this Mapfold reads up to {FORMAT_VERSION}; upgrade Mapfold"
        )
    decoder = msgspec.json.Decoder(LogEntry)
    for line in file:
        if not line.endswith(b"\n") or b"\0" in line:
            return
        yield decoder.decode(line)


def replay_events(entries: Iterable[LogEntry]) -> JobStateMachine:
    """Return a new state machine that has handled the events of `entries`."""
    state_machine = JobStateMachine()
    for entry in entries:
        state_machine.handle_event(entry.event)
    return state_machine
