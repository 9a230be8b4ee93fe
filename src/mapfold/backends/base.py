"""The backend interface, and the lookup of a backend by name.

A plug-in backend imports everything that it needs from this module.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from pkgutil import resolve_name
from typing import Protocol, cast, runtime_checkable

from mapfold.backends.local.pool_cache import discard_prespawned_workers
from mapfold.backends.reports import AttemptReport, LogMessage, ReportCallback
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.errors import Failure, ValidationError
from mapfold.ids import AttemptId
from mapfold.scheduler.events import AttemptFailed, AttemptSucceeded
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.runner import AttemptResult, run_attempt
from mapfold.task.spec import AttemptSpec

__all__ = [
    "AttemptFailed",
    "AttemptId",
    "AttemptReport",
    "AttemptResult",
    "AttemptSpec",
    "Backend",
    "ClusterBackend",
    "Failure",
    "LogMessage",
    "ProgressTracker",
    "ReportCallback",
    "RetainingBackend",
    "make_attempt_report",
    "run_attempt",
]

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "mapfold.backends"
_BUILT_IN_BACKENDS = {
    "local": "mapfold.backends.local.backend:LocalBackend",
    "ray": "mapfold.backends.ray.backend:RayBackend",
    "slurm": "mapfold.backends.slurm.backend:SlurmBackend",
    "yarn": "mapfold.backends.yarn.backend:YarnBackend",
}


def make_attempt_report(attempt: AttemptId, outcome: AttemptResult) -> AttemptReport:
    """Build the terminal report of an attempt.

    Args:
        attempt: The id of the attempt, `spec.attempt`.
        outcome: The return value of `run_attempt`.

    Returns:
        The report to pass to the backend's `report` callback.
    """
    if isinstance(outcome.result, Failure):
        return AttemptReport(AttemptFailed(attempt, outcome.result, outcome.stats, outcome.counters))
    return AttemptReport(AttemptSucceeded(attempt, outcome.counters, outcome.stats), outcome.result)


class Backend(Protocol):
    """Runs task attempts. A backend is constructed as `factory(conf, report)`, and may call `report` from any thread.

    Each attempt that is launched and not killed must get exactly one `AttemptSucceeded` or `AttemptFailed` report.
    """

    def launch(self, spec: AttemptSpec) -> None:
        """Schedule a call of `run_attempt` with `spec`, and return without waiting."""

    def kill(self, attempt: AttemptId) -> None:
        """Terminate `attempt`, if running. No report for `attempt` may follow the return of this call."""

    def close(self) -> None:
        """Terminate everything that the backend has started."""


@runtime_checkable
class ClusterBackend(Backend, Protocol):
    """A backend whose attempts run on machines that may share no file system with the driver."""

    def apply_resource_defaults(self, conf: Configuration) -> None:
        """Set the cluster's default worker count and memory in `conf`. Called for each job, before staging."""

    def request_workers(self, task_count: int) -> None:
        """Request workers for `task_count` concurrent tasks. Called before a run's first launch."""

    def mark_succeeded(self) -> None:
        """Record that the run has succeeded. Otherwise `close` reports a failure to the cluster."""


@runtime_checkable
class RetainingBackend(ClusterBackend, Protocol):
    """A cluster backend that retains the files of any number of jobs and runs, until the driver releases them.

    It also merges the output of maps that have an `AttemptSpec.merge_membership`.
    """

    def release_job(self, job_id: str) -> None:
        """Delete the code, the inputs and the map output of the job `job_id`, which has terminated."""

    def release_output(self, job_id: str) -> None:
        """Delete the parts that the attempts of the job `job_id` left on the cluster due to `retains_output`."""

    def download_files(self, paths: Iterable[str]) -> None:
        """Fill each stub in `paths` with the data of its part. Raise `CorruptBlockError` if that is lost."""


@runtime_checkable
class DurableShuffleBackend(RetainingBackend, Protocol):
    """A cluster backend that can store map output in a directory of the driver's choice, for a resumed run."""

    def get_shuffle_parent(self) -> str:
        """Return the path or URL of the directory in which the driver creates a run's shuffle directory."""

    def create_private_directory(self, path: str) -> None:
        """Create the directory `path` in `get_shuffle_parent()`, with access for only this user."""


@runtime_checkable
class StorageAwareBackend(ClusterBackend, Protocol):
    """A cluster backend that uses the locations of a run's data, for its credentials and to place tasks."""

    def register_locations(self, locations: Iterable[str]) -> None:
        """Record the `locations` that a run reads or writes. Called before `request_workers`."""

    def locate_maps(self, job_id: str, map_inputs: Mapping[int, bytes], conf: Configuration) -> None:
        """Record the pickled `MapInput` of each map of the job `job_id` by task index, before the first launch."""


type _BackendFactory = Callable[[Configuration, ReportCallback], Backend]


def start_backend(conf: Configuration, send_report: ReportCallback) -> Backend:
    """Construct the backend that `mapreduce.framework.name` selects in `conf`, with the callback `send_report`."""
    name = settings.FRAMEWORK.get_value(conf)
    logger.debug("starting the %s backend", name)
    if name != "local":
        discard_prespawned_workers()
    return _load_backend_factory(name)(conf, send_report)


def _load_backend_factory(name: str) -> _BackendFactory:
    """Import the built-in backend or the entry point called `name`."""
    if name in _BUILT_IN_BACKENDS:  # Scanning the entry points would add 10% to a small job's time.
        return cast(_BackendFactory, resolve_name(_BUILT_IN_BACKENDS[name]))
    from importlib.metadata import entry_points

    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plugins.names:
        choices = ", ".join(sorted({*_BUILT_IN_BACKENDS, *plugins.names}))
        raise ValidationError(f"bad setting {settings.FRAMEWORK.name}={name!r}: the installed backends are {choices}")
    return cast(_BackendFactory, plugins[name].load())
