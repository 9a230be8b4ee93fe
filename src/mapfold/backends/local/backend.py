"""The local backend: a pool of worker processes that are reused from one attempt to the next.

Workers are new interpreters that never import the user's script, so the script needs no `__main__` guard, and
nothing is forked from a process that may have threads.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from mapfold.backends.local import pool_cache
from mapfold.backends.local.spawn import PrespawnedWorkers, WorkerProcess, build_worker_environment, spawn_worker
from mapfold.backends.local.watchdog_handle import WatchdogHandle
from mapfold.backends.local.worker_handle import WorkerHandle
from mapfold.backends.reports import ReportCallback
from mapfold.conf.configuration import Configuration
from mapfold.conf.secrets import mask_setting
from mapfold.ids import AttemptId
from mapfold.shipping.umask import get_umask
from mapfold.task.spec import AttemptSpec
from mapfold.udf.user_modules import get_import_path

logger = logging.getLogger(__name__)


class LocalBackend:
    """Runs the attempts of one run in a `WorkerPool`, which comes from the pool cache if possible."""

    def __init__(self, conf: Configuration, send_report: ReportCallback) -> None:
        secrets = {value for name, value in conf.get_all_values().items() if mask_setting(name, value) != value}
        self._send_report = send_report
        self._pool = _acquire_pool(build_worker_environment(conf), secrets, send_report)
        self._pool.secrets = secrets
        self._is_closed = False

    def launch(self, spec: AttemptSpec) -> None:
        self._pool.launch(spec, self._send_report)

    def kill(self, attempt: AttemptId) -> None:
        self._pool.kill(attempt)

    def close(self) -> None:
        if not self._is_closed:  # After the first call, the pool may belong to another run.
            self._is_closed = True
            self._pool.kill_running_attempts()
            pool_cache.cache_or_close_pool(self._pool)


def _acquire_pool(environment: dict[str, str], secrets: set[str], send_report: ReportCallback) -> WorkerPool:
    """Return a pool with `environment` for a run that masks `secrets`, reusing cached workers if they match."""
    cached_pool = pool_cache.take_cached_pool()
    if isinstance(cached_pool, PrespawnedWorkers) and cached_pool.is_compatible(environment):
        logger.debug("using %d prespawned workers", len(cached_pool.processes))
        return WorkerPool(environment, send_report, processes=cached_pool.processes)
    # A thread that a task left running may print a previous run's secret, and this run masks only `secrets`.
    if (
        isinstance(cached_pool, WorkerPool)
        and cached_pool.is_compatible(environment)
        and cached_pool.secrets <= secrets
    ):
        logger.debug("reusing the previous run's workers")
        return cached_pool
    if cached_pool is not None:
        logger.debug("closing the cached workers, which are incompatible with this run")
        cached_pool.close()
    return WorkerPool(environment, send_report)


class WorkerPool:
    """Worker processes with the same `environment`. The pool grows if no worker is idle at a launch.

    `cleanup_directory` is deleted if this process dies. `processes` are workers that have already been spawned.
    """

    def __init__(
        self,
        environment: dict[str, str],
        send_report: ReportCallback,
        cleanup_directory: Path | None = None,
        processes: Sequence[WorkerProcess] = (),
    ) -> None:
        self.secrets: set[str] = set()  # The secret setting values of the last run that used the pool.
        self._environment = environment
        self._import_path = get_import_path()
        self._umask = get_umask()
        self._watchdog = WatchdogHandle(self._import_path, cleanup_directory)
        # The first worker imports its libraries while the driver lists the input.
        processes = processes or [spawn_worker(environment)]
        self._workers = [WorkerHandle(process, self._watchdog, send_report) for process in processes]

    def is_compatible(self, environment: dict[str, str]) -> bool:
        """Return whether the workers have `environment`, and this process's current import path and umask."""
        return (environment, get_import_path(), get_umask()) == (self._environment, self._import_path, self._umask)

    def launch(self, spec: AttemptSpec, send_report: ReportCallback) -> None:
        """Run `spec` on an idle worker or on a new one, and pass its reports and log messages to `send_report`."""
        self._workers = [worker for worker in self._workers if not worker.has_exited]
        for worker in self._workers:
            if worker.try_assign_attempt(spec, send_report):
                return
        process = spawn_worker(self._environment)
        logger.debug("spawned worker %d for attempt %s", process.pid, spec.attempt)
        self._workers.append(WorkerHandle(process, self._watchdog, send_report, spec))

    def kill(self, attempt: AttemptId) -> None:
        """Kill the worker that is running `attempt`, if any, and wait until that worker exits."""
        _kill_workers([worker for worker in self._workers if worker.attempt == attempt])

    def kill_running_attempts(self) -> None:
        """Kill the busy workers, and keep the idle ones."""
        _kill_workers([worker for worker in self._workers if worker.attempt])
        for worker in self._workers:
            worker.last_attempt = None  # The attempt's log is closed, but a leftover thread may still print.

    def close(self) -> None:
        _kill_workers(self._workers)
        self._watchdog.close()


def _kill_workers(workers: Sequence[WorkerHandle]) -> None:
    """Kill `workers`, and wait for all of them to exit."""
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.join()
