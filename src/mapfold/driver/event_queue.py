"""The queue of reports from backends, and of kill requests from the user, to the driver thread."""

from queue import Empty, SimpleQueue

from mapfold.backends.reports import AttemptReport, LogMessage
from mapfold.driver.console import write_stderr
from mapfold.driver.job_logger import JobLogger
from mapfold.history.redaction import SecretRedactor
from mapfold.ids import QualifiedAttemptId


class EventQueue:
    """A thread-safe queue of reports.

    Log messages are not queued. Each is written on the sender's thread, which applies backpressure to a task that
    prints faster than the terminal accepts.

    Attributes:
        job_loggers: The logger of each running job, by job id.
        redactor: Masks the secrets in log messages, once the run is submitted.
    """

    def __init__(self) -> None:
        self.job_loggers: dict[str, JobLogger] = {}
        self.redactor: SecretRedactor | None = None
        self._reports: SimpleQueue[AttemptReport] = SimpleQueue()

    def put(self, message: AttemptReport | LogMessage) -> None:
        if not isinstance(message, LogMessage):
            self._reports.put(message)
            return
        text = self.redactor.redact_text(message.text) if self.redactor else message.text
        write_stderr(text)
        attempt = message.attempt
        job_logger = self.job_loggers.get(attempt.job_id) if isinstance(attempt, QualifiedAttemptId) else None
        if attempt and job_logger:
            job_logger.log_task_output(attempt.without_job_id(), text)

    def get(self, timeout_s: float) -> AttemptReport | None:
        """Return the next report, or None if none arrives within `timeout_s`."""
        try:
            return self._reports.get(timeout=timeout_s)
        except Empty:
            return None
