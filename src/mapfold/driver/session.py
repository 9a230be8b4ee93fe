"""A backend and its lifetime. Inside `warm_workers`, a cluster backend serves one run after another."""

from collections.abc import Callable, Sequence

from mapfold.backends.base import Backend, ClusterBackend, RetainingBackend
from mapfold.backends.local import pool_cache
from mapfold.backends.reports import AttemptReport, LogMessage, ReportCallback
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.scheduler.events import ActionFailed

type BackendFactory = Callable[[Configuration, ReportCallback], Backend]

# A run that differs in one of these settings needs another backend.
_BACKEND_SETTING_PREFIXES = (
    "dfs.",
    "fs.",
    "hadoop.",
    "ipc.",
    "mapfold.memory",
    "mapfold.ray.",
    "mapfold.slurm.",
    "mapfold.workers",
    "mapfold.yarn.",
    "mapreduce.cluster.local.dir",
    "mapreduce.framework.name",
    "mapreduce.job.priority",
    "mapreduce.job.queuename",
    "mapreduce.map.env",
    "mapreduce.map.memory.mb",
    "mapreduce.reduce.memory.mb",
    "yarn.",
)


class BackendSession:
    """Owns the backend that `backend_factory` creates for `confs`, and passes its reports to the current run.

    Attributes:
        backend: The backend.
        send_report: The callback of the run that uses the session.
    """

    def __init__(
        self, confs: Sequence[Configuration], send_report: ReportCallback, backend_factory: BackendFactory
    ) -> None:
        self.send_report = send_report
        self._backend_settings = _select_backend_settings(confs)
        self._has_failed = False
        self._has_succeeded = False
        self.backend = backend_factory(confs[0], self._forward_report)

    def can_serve(self, confs: Sequence[Configuration]) -> bool:
        """Return whether the backend is intact, and was started with the same cluster settings as `confs`."""
        return not self._has_failed and self._backend_settings == _select_backend_settings(confs)

    def release(self, has_succeeded: bool) -> None:
        """End the current run. The session stays open if it `has_succeeded` inside `warm_workers`."""
        self._has_succeeded = has_succeeded
        if has_succeeded and isinstance(self.backend, RetainingBackend):
            pool_cache.cache_or_close_pool(self)
        else:
            self.close()

    def close(self) -> None:
        if self._has_succeeded and isinstance(self.backend, ClusterBackend):
            self.backend.mark_succeeded()
        self.backend.close()

    def _forward_report(self, message: AttemptReport | LogMessage) -> None:
        if isinstance(message, AttemptReport) and isinstance(message.event, ActionFailed):
            self._has_failed = True  # The cluster may terminate the application between two runs.
        self.send_report(message)


def acquire_session(
    confs: Sequence[Configuration], send_report: ReportCallback, backend_factory: BackendFactory
) -> BackendSession:
    """Return the idle session if it can serve a run with `confs`, or else a new one, which calls `send_report`."""
    if settings.FRAMEWORK.get_value(confs[0]) != "local":  # The local backend caches its own workers.
        cached_pool = pool_cache.take_cached_pool()
        if isinstance(cached_pool, BackendSession) and cached_pool.can_serve(confs):
            cached_pool.send_report = send_report
            return cached_pool
        if cached_pool is not None:
            cached_pool.close()
    return BackendSession(confs, send_report, backend_factory)


def _select_backend_settings(confs: Sequence[Configuration]) -> set[tuple[str, str]]:
    items = (item for conf in confs for item in conf.get_all_values().items())
    return {item for item in items if item[0].startswith(_BACKEND_SETTING_PREFIXES)}
