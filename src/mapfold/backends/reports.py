"""The messages that a backend sends to the driver."""

from collections.abc import Callable
from typing import NamedTuple

from mapfold.ids import AttemptId
from mapfold.scheduler.events import AttemptFailed, AttemptSucceeded, Event
from mapfold.task.spec import TaskOutput


class AttemptReport(NamedTuple):
    """An attempt's `event` for the scheduler. A success also has the `output`, which only the driver reads."""

    event: Event
    output: TaskOutput | None = None

    @property
    def is_terminal(self) -> bool:
        """Whether `event` is the attempt's success or failure."""
        return isinstance(self.event, AttemptSucceeded | AttemptFailed)


class LogMessage(NamedTuple):
    """The `text` that a worker printed, during `attempt` if that is set. Messages precede the terminal report."""

    attempt: AttemptId | None
    text: str


type ReportCallback = Callable[[AttemptReport | LogMessage], None]
