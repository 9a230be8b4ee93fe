"""The part of a pool's backend that does not depend on the cluster manager."""

import logging
from contextlib import ExitStack

from mapfold.backends.cluster.backend import DispatchingBackend
from mapfold.backends.cluster.messages import AttemptRequest
from mapfold.backends.pool.agent_monitor import AgentMonitor
from mapfold.backends.pool.staging import StagingDirectory
from mapfold.backends.reports import AttemptReport, LogMessage, ReportCallback
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.errors import Failure
from mapfold.fs.paths import get_parent_path
from mapfold.scheduler.events import ActionFailed

logger = logging.getLogger(__name__)

# These rates limit the load that all agents together put on the NameNode or the file server in the steady state.
_MAX_POLLS_PER_SECOND = 1000
_MAX_REPORTS_PER_SECOND = 50
_MIN_REPORT_INTERVAL_S = 0.5


def compute_intervals(agent_count: int, min_poll_interval_s: float) -> tuple[float, float]:
    """Return the poll interval, at least `min_poll_interval_s`, and the report interval of `agent_count` agents."""
    return (
        max(min_poll_interval_s, 2 * agent_count / _MAX_POLLS_PER_SECOND),
        max(_MIN_REPORT_INTERVAL_S, agent_count / _MAX_REPORTS_PER_SECOND),
    )


class PoolBackend[StagingT: StagingDirectory](DispatchingBackend):
    """Runs attempts on the agents that poll `staging`. A subclass starts the agents and `_monitor`."""

    _monitor: AgentMonitor

    def __init__(self, conf: Configuration, staging: StagingT, send_report: ReportCallback) -> None:
        super().__init__(staging, send_report)
        self._conf = conf
        self._staging = staging
        self._send_report = send_report
        self._exit_stack = ExitStack()
        self._has_succeeded = False

    def get_shuffle_parent(self) -> str:
        return get_parent_path(self._staging.directory)

    def create_private_directory(self, path: str) -> None:
        self._staging.file_system.create_directory(path, is_private=True)

    def mark_succeeded(self) -> None:
        self._has_succeeded = True

    def close(self) -> None:
        self._exit_stack.close()

    def _submit_request(self, request: AttemptRequest) -> None:
        self._monitor.submit_request(request)

    def _cancel_request(self, request_name: str) -> None:
        self._monitor.kill_request(request_name)

    def _create_staging(self, setting_name: str) -> None:
        """Create the staging directory, which `close` removes. An error refers the user to `setting_name`."""
        self._exit_stack.callback(self._remove_staging)
        try:
            self._staging.create()
        except OSError as error:
            raise OSError(f"{error}. {setting_name} sets the staging directory") from None

    def _remove_staging(self) -> None:
        try:
            self._staging.remove()
        except OSError as error:
            logger.warning("mapfold: warning: while cleaning up: %s", error)

    def _print_notice(self, text: str) -> None:
        if not settings.QUIET.get_value(self._conf):
            self._send_report(LogMessage(None, f"{text}\n"))

    def _fail_job(self, reason: str) -> None:
        self._send_report(AttemptReport(ActionFailed(Failure(reason))))
