"""The task that runs in a Ray worker process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import NamedTuple

import ray

from mapfold.backends.cluster.messages import AttemptRequest
from mapfold.backends.cluster.node_agent import NodeAgent, NodeSettings
from mapfold.backends.ray.stores import NodeStore, RayBlob
from mapfold.backends.reports import AttemptReport, LogMessage

# Ray keeps its worker processes after a job, and does not notify them that the job has ended.
_IDLE_TIMEOUT_S = 8


class NodeMessages(NamedTuple):
    """An attempt's `messages` from the node `node_id`, and the `handles` of its files if it has succeeded."""

    node_id: str
    messages: list[LogMessage | AttemptReport]
    handles: Sequence[RayBlob]


class ServerRequest(NamedTuple):
    """Asks the driver to start a file server on the node `node_id`. A task's own actor would die with its worker."""

    node_id: str


class _NodeAgentCache:
    """Caches this process's `NodeAgent` between attempts, and closes an agent that is idle for `_IDLE_TIMEOUT_S`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._agent: NodeAgent | None = None
        self._idle_timer = threading.Timer(0, self._close_agent)

    @contextmanager
    def acquire_agent(self, store: NodeStore, node_settings: NodeSettings) -> Iterator[NodeAgent]:
        """Yield an agent with `store` and `node_settings`, reusing the cached one if its settings are equal."""
        self._idle_timer.cancel()
        if self._agent and self._agent.settings != node_settings:
            self._close_agent()
        try:
            with self._lock:
                self._agent = self._agent or NodeAgent(store, node_settings)
                self._agent.store = store  # The previous request may have come from another backend.
                yield self._agent
        finally:
            self._idle_timer = threading.Timer(_IDLE_TIMEOUT_S, self._close_agent)
            self._idle_timer.daemon = True
            self._idle_timer.start()

    def _close_agent(self) -> None:
        with self._lock:
            if self._agent:
                self._agent.close()
            self._agent = None


_agent_cache = _NodeAgentCache()


def run_request(
    request: AttemptRequest, node_settings: NodeSettings, session_id: str
) -> Iterator[NodeMessages | ServerRequest]:
    """Run `request` on this node for the backend `session_id`, and stream its messages."""
    store = _get_store(session_id)
    with _agent_cache.acquire_agent(store, node_settings) as agent, closing(agent.run(request)) as updates:
        for update in updates:
            files = update.files or []
            if store.needs_server(file.path for file in files):
                yield ServerRequest(store.node_id)
            if update.messages:
                handles = [store.put(file.path, file.namespace) for file in files]
                yield NodeMessages(store.node_id, update.messages, handles)


@lru_cache(maxsize=1)
def _get_store(session_id: str) -> NodeStore:
    return NodeStore(session_id, ray.get_runtime_context().get_node_id())
