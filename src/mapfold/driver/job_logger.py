"""Write a running job's event log and task logs to the history store."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from mapfold.history.event_log import EventLogWriter
from mapfold.history.redaction import SecretRedactor
from mapfold.history.store import EVENT_LOG_SUFFIX, KILL_REQUEST_SUFFIX, HistoryStore
from mapfold.history.task_logs import TaskLogWriter
from mapfold.ids import AttemptId
from mapfold.scheduler import events

logger = logging.getLogger(__name__)


class JobLogger:
    """Writes the redacted events and task output of the job `job_id` to `history`."""

    def __init__(self, history: HistoryStore, job_id: str, redactor: SecretRedactor) -> None:
        self.redactor = redactor
        self._kill_request_path = history.get_path(job_id, KILL_REQUEST_SUFFIX)
        self._event_log_path = history.get_path(job_id, EVENT_LOG_SUFFIX)
        self._task_log = TaskLogWriter(history, job_id)
        self._exit_stack = ExitStack()
        self._event_log: EventLogWriter | None = None
        with self._disable_event_log_on_error():
            file = self._exit_stack.enter_context(history.create_file(job_id, EVENT_LOG_SUFFIX))
            self._event_log = EventLogWriter(file, job_id)

    def record_event(self, event: events.Event) -> events.Event:
        """Append a redacted copy of `event` to the event log, and return that copy."""
        event = self.redactor.redact_event(event)
        match event:
            case events.AttemptSucceeded() | events.AttemptFailed() | events.AttemptTimedOut() | events.MapOutputLost():
                self._task_log.finish_attempt(event.attempt)
        if self._event_log:
            with self._disable_event_log_on_error():
                self._event_log.append(event, time.time())
        return event

    def log_task_output(self, attempt: AttemptId, redacted_text: str) -> None:
        self._task_log.append(attempt, redacted_text)

    def is_kill_requested(self) -> bool:
        """Return whether `mapfold job kill` has created this job's kill request file."""
        return self._kill_request_path.exists()

    def close(self) -> None:
        self._task_log.close()
        with suppress(OSError):
            self._kill_request_path.unlink(missing_ok=True)
            self._exit_stack.close()

    @contextmanager
    def _disable_event_log_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # A truncated log replays correctly, but a log with a gap would not.
            logger.warning("mapfold: warning: the event log %s is truncated: %s", self._event_log_path, error.strerror)
            self._event_log = None
