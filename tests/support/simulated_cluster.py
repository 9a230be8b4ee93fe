"""A cluster backend with the real dispatcher and a real node agent, but a directory as its blob store."""

import random
import shutil
import threading
import uuid
from contextlib import closing, suppress
from pathlib import Path

from mapfold.backends.cluster.backend import DispatchingBackend
from mapfold.backends.cluster.node_agent import NodeAgent, NodeSettings
from mapfold.errors import Failure


class DirectoryStore:
    """A blob store in `directory`, whose handles are paths. `opened_paths` records every fetch."""

    def __init__(self, directory):
        self.directory = directory
        self.opened_paths = []

    def put(self, file, namespace):
        (self.directory / namespace).mkdir(parents=True, exist_ok=True)
        return file.copy(self.directory / namespace / f"{file.name}-{uuid.uuid4().hex}")

    def open(self, handle):
        self.opened_paths.append(handle)
        try:
            return open(handle, "rb")
        except FileNotFoundError:
            raise OSError("the blob is missing") from None

    def try_link(self, handle, path):
        return False

    def delete(self, handles):
        for handle in handles:
            Path(handle).unlink(missing_ok=True)

    def delete_namespace(self, namespace):
        shutil.rmtree(self.directory / namespace, ignore_errors=True)

    def list_blobs(self, pattern="*", namespace="*"):
        return sorted(self.directory.glob(f"{namespace}/{pattern}"))


def create_node_agent(directory, store_class=DirectoryStore):
    """Return a node agent whose files and `store_class` instance are in `directory`."""
    return NodeAgent(store_class(directory / "store"), NodeSettings(str(directory / "node"), 64 << 20, 60))


class SimulatedClusterBackend(DispatchingBackend):
    """Runs the queued requests on `agent` in a seeded random order, and calls `on_request` before each.

    A request stays queued while `is_deferred` is true for it.
    """

    def __init__(self, agent, send_report, on_request=lambda request: None, is_deferred=lambda request: False):
        super().__init__(agent.store, send_report)
        self._agent = agent
        self._on_request = on_request
        self._is_deferred = is_deferred
        self._rng = random.Random(0)
        self._requests = {}
        self._condition = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run_requests, daemon=True)
        self._thread.start()

    @classmethod
    def install(cls, monkeypatch, agent, *callbacks):
        """Make runs use this backend with `agent` and `callbacks`, and return the conf that selects it."""

        def start_backend(conf, send_report):
            return cls(agent, send_report, *callbacks)

        monkeypatch.setattr("mapfold.backends.base._load_backend_factory", lambda name: start_backend)
        return {"mapreduce.framework.name": "simulated", "mapfold.jit": "off"}

    def apply_resource_defaults(self, conf):
        conf.setdefault("mapfold.workers", 2)
        for task_type in "map", "reduce":
            conf.setdefault(f"mapreduce.{task_type}.speculative", False)

    def request_workers(self, task_count):
        pass

    def mark_succeeded(self):
        pass

    def close(self):
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()

    def _submit_request(self, request):
        with self._condition:
            self._requests[request.name] = request
            self._condition.notify()

    def _cancel_request(self, request_name):
        with self._condition, suppress(KeyError):
            del self._requests[request_name]

    def _list_runnable_names(self):
        return [name for name, request in self._requests.items() if not self._is_deferred(request)]

    def _run_requests(self):
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._list_runnable_names() or self._is_closed)
                if self._is_closed:
                    return
                request = self._requests.pop(self._rng.choice(self._list_runnable_names()))
            self._on_request(request)
            with closing(self._agent.run(request)) as updates:
                for update in updates:
                    try:
                        handles = [self._agent.store.put(*file) for file in update.files or ()]
                    except OSError as error:
                        self._dispatcher.fail_attempt(request.name, Failure(str(error)))
                        break
                    self._dispatcher.relay_messages(request.name, update.messages, handles)


class DurableDirectoryStore(DirectoryStore):
    """A `DirectoryStore` whose handles are strings, as a journal requires."""

    def put(self, file, namespace):
        return str(super().put(file, namespace))


class DurableClusterBackend(SimulatedClusterBackend):
    """Stores map output where a resumed run finds it, as on Slurm and YARN. It needs a `DurableDirectoryStore`."""

    def get_shuffle_parent(self):
        return str(self._agent.store.directory)

    def create_private_directory(self, path):
        Path(path).mkdir(parents=True, exist_ok=True)
