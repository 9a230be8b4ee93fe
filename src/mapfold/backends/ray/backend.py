"""The driver's side of the Ray backend."""

# Imported first, because the module raises `MissingExtraError` if Ray is not installed.
from mapfold.backends.ray.connection import connect_to_ray  # isort: skip

import logging
import threading
import time
from collections import deque
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

import ray

from mapfold.backends.cluster.backend import DispatchingBackend
from mapfold.backends.cluster.messages import AttemptRequest
from mapfold.backends.cluster.node_agent import NodeSettings
from mapfold.backends.ray.compat import make_remote_generator, make_task_failure
from mapfold.backends.ray.remote_task import NodeMessages, ServerRequest, run_request
from mapfold.backends.ray.stores import DriverStore
from mapfold.backends.reports import AttemptReport, ReportCallback
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB, compute_worker_budget, get_worker_count
from mapfold.errors import ValidationError

logger = logging.getLogger(__name__)

_WAITING_REPORT_INTERVAL_S = 2
_MAX_REPORTS_PER_SECOND = 500  # From all attempts together.
_MIN_REPORT_INTERVAL_S = 0.2
_CANCEL_TIMEOUT_S = 5
_MAX_UNREAD_OBJECTS = 32  # Without backpressure, a task's log messages could fill the object store.
_DEFAULT_WORKER_MEMORY_BYTES = 256 * MIB


class _RayTask(NamedTuple):
    """A submitted Ray task: its `stream` of object references, and the `reader_thread` that consumes the stream."""

    stream: ray.ObjectRefGenerator
    reader_thread: threading.Thread


class RayBackend(DispatchingBackend):
    """Runs each attempt as a Ray task on an existing cluster."""

    def __init__(self, conf: Configuration, send_report: ReportCallback) -> None:
        self._connection = ExitStack()
        self._connection.enter_context(connect_to_ray(conf))
        self._conf = conf
        self._store = DriverStore(settings.LOCAL_DIR.get_value(conf))
        super().__init__(self._store, send_report)
        self._get_remote_function = cache(partial(make_remote_generator, run_request))
        # Ray's view of the free CPUs lags, so it would often queue a short task on a busy node.
        self._freed_node_ids: deque[str] = deque()
        self._running_tasks: dict[str, _RayTask] = {}

    def apply_resource_defaults(self, conf: Configuration) -> None:
        """Default to one worker per CPU in `conf`, each with a quarter of the smallest node's memory per CPU."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        if not nodes and settings.WORKERS.get_value(conf) is None:
            raise ValidationError(
                f"the Ray cluster has no CPUs. If the cluster scales up on demand, set {settings.WORKERS.name}"
            )
        conf.setdefault(settings.WORKERS.name, sum(int(node["CPU"]) for node in nodes))
        worker_memory_bytes = min((node.get("memory", 0) / node["CPU"] / 4 for node in nodes), default=0)
        worker_count = get_worker_count(conf)
        conf.setdefault(settings.MEMORY.name, int(worker_memory_bytes or _DEFAULT_WORKER_MEMORY_BYTES) * worker_count)
        logger.debug("using %d workers on %d Ray nodes", worker_count, len(nodes))

    def request_workers(self, task_count: int) -> None:
        """Do nothing: Ray schedules each task at submission."""

    def mark_succeeded(self) -> None:
        """Do nothing: Ray tracks no status for the run."""

    def close(self) -> None:
        # The tasks have been cancelled, and must stop writing before their directories are deleted.
        self._wait_for_tasks()
        for task in list(self._running_tasks.values()):
            ray.cancel(task.stream, force=True)
        self._wait_for_tasks()  # A call to Ray after its shutdown would reconnect.
        try:
            self._store.close()
        finally:
            self._dispatcher.release_all_jobs()
            self._connection.close()

    def _submit_request(self, request: AttemptRequest) -> None:
        node_settings = NodeSettings(
            settings.LOCAL_DIR.get_value(self._conf),
            compute_worker_budget(self._conf).worker_memory_bytes,
            max(_MIN_REPORT_INTERVAL_S, get_worker_count(self._conf) / _MAX_REPORTS_PER_SECOND),
        )
        name = f"mapfold {request.attempt.task.task_type}"
        remote_function = self._get_remote_function(name, _MAX_UNREAD_OBJECTS, self._pop_freed_node())
        stream = remote_function.remote(request, node_settings, self._store.session_id)
        thread = threading.Thread(
            target=self._relay_stream, args=(request.name, stream), name="mapfold-ray", daemon=True
        )
        self._running_tasks[request.name] = _RayTask(stream, thread)
        thread.start()

    def _pop_freed_node(self) -> str | None:
        """Return the node on which a request has most recently succeeded, once for each such request."""
        try:
            return self._freed_node_ids.pop()
        except IndexError:
            return None

    def _cancel_request(self, request_name: str) -> None:
        task = self._running_tasks.get(request_name)
        if task:
            ray.cancel(task.stream)  # Without `force`, so that the task kills its worker and deletes its files.

    def _wait_for_tasks(self) -> None:
        deadline = time.monotonic() + _CANCEL_TIMEOUT_S
        for task in list(self._running_tasks.values()):
            task.reader_thread.join(max(deadline - time.monotonic(), 0))

    def _relay_stream(self, request_name: str, stream: ray.ObjectRefGenerator) -> None:
        """Pass the results of `run_request` in `stream` to the dispatcher, until the task ends."""
        dispatcher = self._dispatcher
        try:
            while not ray.wait([stream], timeout=_WAITING_REPORT_INTERVAL_S, fetch_local=False)[0]:
                dispatcher.report_pending_request(request_name, "waiting for a CPU of the Ray cluster")
            for reference in stream:
                match ray.get(reference):
                    case ServerRequest(node_id):
                        self._store.start_server(node_id)
                    case NodeMessages(node_id, messages, handles):
                        if isinstance(messages[-1], AttemptReport) and messages[-1].output is not None:
                            self._freed_node_ids.append(node_id)
                        dispatcher.relay_messages(request_name, messages, handles)
        except Exception as error:
            dispatcher.fail_attempt(request_name, make_task_failure(error))
        finally:
            del self._running_tasks[request_name]
