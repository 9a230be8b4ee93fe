"""The loop of an agent in a pool, which runs the driver's requests until the lease ends."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress

from mapfold.backends.cluster.messages import AttemptRequest, StatusUpdate
from mapfold.backends.cluster.node_agent import NodeAgent, NodeSettings
from mapfold.backends.pool.staging import (
    DRIVER_MAILBOX,
    HEARTBEAT_INTERVAL_S,
    HEARTBEAT_TIMEOUT_S,
    RELEASE_MESSAGE,
    AgentMessage,
    StagingDirectory,
)
from mapfold.backends.reports import AttemptReport
from mapfold.scheduler.events import AttemptFailed
from mapfold.task.error_report import make_failure


class AgentServer:
    """Polls the mailbox `name` for messages from the driver: an `AttemptRequest`, or the name of one to kill.

    `host` is the name of the agent's node, if the driver places tasks.

    Attributes:
        is_orphaned: Whether the driver has stopped renewing its lease.
    """

    def __init__(self, name: str, staging: StagingDirectory, poll_interval_s: float, host: str = "") -> None:
        self.is_orphaned = False
        self._name = name
        self._host = host
        self._staging = staging
        self._poll_interval_s = poll_interval_s
        self._requests: deque[AttemptRequest] = deque()
        # The clocks of two machines may differ, so the lease's timestamp is only compared with its previous value.
        self._lease_modified_ns = 0
        self._lease_renewal_time = time.monotonic()
        self._next_poll_time = 0.0
        self._is_stopping = False

    def run(self, node_settings: NodeSettings, on_heartbeat: Callable[[], None] = lambda: None) -> None:
        """Run requests with `node_settings` until the lease ends. `on_heartbeat` is called on another thread."""
        try:
            if self._has_valid_lease():
                with closing(NodeAgent(self._staging, node_settings)) as agent:
                    self._serve_requests(agent, on_heartbeat)
        except OSError:
            if self._has_valid_lease():  # Otherwise the driver's cleanup caused the error.
                raise

    def _has_valid_lease(self) -> bool:
        """Return whether the driver's lease file exists and is being renewed, and update `is_orphaned`."""
        lease_status = self._staging.file_system.stat(self._staging.lease_path)
        if lease_status and lease_status.modified_ns != self._lease_modified_ns:
            self._lease_modified_ns = lease_status.modified_ns
            self._lease_renewal_time = time.monotonic()
        # A stale lease that disappears was deleted by another orphaned agent.
        timeout_s = HEARTBEAT_TIMEOUT_S if lease_status else HEARTBEAT_TIMEOUT_S / 2
        self.is_orphaned = time.monotonic() > self._lease_renewal_time + timeout_s
        return lease_status is not None and not self.is_orphaned

    def _serve_requests(self, agent: NodeAgent, on_heartbeat: Callable[[], None]) -> None:
        """Run requests on `agent`, one at a time, until the lease ends."""
        self._staging.create_mailbox(self._name)
        self._send_to_driver(AgentMessage(self._name))
        threading.Thread(target=self._send_heartbeats, args=[on_heartbeat], daemon=True).start()
        while not self._is_stopping:
            if self._requests:
                self._run_request(agent, self._requests[0])
            else:
                time.sleep(max(self._next_poll_time - time.monotonic(), 0))
                self._poll_mailbox()

    def _run_request(self, agent: NodeAgent, request: AttemptRequest) -> None:
        """Run `request` on `agent` until the attempt finishes or is killed, or the lease ends."""
        with closing(agent.run(request)) as updates:
            for update in updates:
                if update.messages:
                    self._send_update(request, update)
                self._poll_mailbox()
                if self._is_stopping or request not in self._requests:
                    return
        self._requests.popleft()

    def _send_update(self, request: AttemptRequest, update: StatusUpdate) -> None:
        """Upload the files of `update`, and send its messages. A failed upload fails the attempt of `request`."""
        messages = update.messages
        try:
            handles = tuple(self._staging.put(file.path, file.namespace) for file in update.files or ())
        except OSError as error:
            messages = [*messages[:-1], AttemptReport(AttemptFailed(request.attempt, make_failure(error)))]
            handles = ()
        self._send_to_driver(AgentMessage(self._name, request.name, messages, handles))

    def _poll_mailbox(self) -> None:
        """Read the driver's messages and check the lease, at most once per poll interval."""
        if time.monotonic() < self._next_poll_time:
            return
        self._next_poll_time = time.monotonic() + self._poll_interval_s
        for message in self._staging.receive_messages(self._name):
            if isinstance(message, AttemptRequest):
                self._requests.append(message)
            elif message == RELEASE_MESSAGE:
                self._is_stopping = True
            else:
                self._requests = deque(request for request in self._requests if request.name != message)
        self._is_stopping = self._is_stopping or not self._has_valid_lease()

    def _send_heartbeats(self, on_heartbeat: Callable[[], None]) -> None:
        while True:
            on_heartbeat()
            time.sleep(HEARTBEAT_INTERVAL_S)
            with suppress(OSError):
                self._send_to_driver(AgentMessage(self._name))

    def _send_to_driver(self, message: AgentMessage) -> None:
        self._staging.send_message(self._name, DRIVER_MAILBOX, message._replace(host=self._host))
