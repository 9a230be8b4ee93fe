"""The driver's thread that exchanges messages with the agents and detects lost agents."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue

from mapfold.backends.cluster.dispatcher import AttemptDispatcher
from mapfold.backends.cluster.messages import MERGE_SUFFIX, AttemptRequest
from mapfold.backends.pool.agent_pool import AgentPool, OutgoingMessage
from mapfold.backends.pool.policy import PlacementPolicy, ScalingPolicy
from mapfold.backends.pool.staging import (
    DRIVER_MAILBOX,
    HEARTBEAT_INTERVAL_S,
    HEARTBEAT_TIMEOUT_S,
    RELEASE_MESSAGE,
    AgentMessage,
    StagingDirectory,
)
from mapfold.backends.reports import AttemptReport, LogMessage
from mapfold.errors import Failure
from mapfold.scheduler.events import AttemptSucceeded

logger = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.02
_WAITING_REPORT_INTERVAL_S = 1
_DIAGNOSTICS_DELAY_S = 0.5  # Hadoop's client prints an agent's diagnostics after its exit status.
# YARN also sends SIGTERM to a container that exceeds its memory, and reports that failure a few heartbeats later.
_FAILURE_REPORT_TIMEOUT_S = 10
_BACKLOG_DELAY_S = 0.25  # The driver launches the attempts of a phase one by one.
_MAX_DIAGNOSTIC_LINES = 4
_SENDER_THREAD_COUNT = 16


@dataclass
class _AgentExit:
    """An agent's exit, which is reported at `deadline`. Its task is charged if any report of it `is_counted`."""

    deadline: float
    is_counted: bool = False
    diagnostic_lines: list[str] = field(default_factory=list)


class AgentMonitor:
    """Routes requests and messages through `staging`, and calls `fail_job` if the agents are unreachable.

    Error messages call an agent `agent_noun`. By default the pool has a fixed size and no placement preferences.

    Only the monitor's thread accesses the `AgentPool`. Other threads enqueue operations for that thread.
    """

    def __init__(
        self,
        staging: StagingDirectory,
        dispatcher: AttemptDispatcher,
        fail_job: Callable[[str], None],
        agent_noun: str,
        scaling_policy: ScalingPolicy | None = None,
        placement_policy: PlacementPolicy | None = None,
    ) -> None:
        self._staging = staging
        self._dispatcher = dispatcher
        self._fail_job = fail_job
        self._agent_noun = agent_noun
        self._scaling_policy = scaling_policy or ScalingPolicy()
        self._placement_policy = placement_policy or PlacementPolicy()
        self._pool = AgentPool(self._is_assignable, self._placement_policy.get_preferred_hosts)
        self._operations: SimpleQueue[Callable[[], list[OutgoingMessage]]] = SimpleQueue()
        self._agent_exits: dict[str, _AgentExit] = {}
        self._timed_out_agents: set[str] = set()
        self._idle_start_times: dict[str, float] = {}
        self._backlog_start_time: float | None = None
        self._stop_event = threading.Event()
        self._threads = [
            threading.Thread(target=target, name="mapfold-pool", daemon=True)
            for target in (self._monitor_agents, self._renew_lease)
        ]
        for thread in self._threads:
            thread.start()

    def submit_request(self, request: AttemptRequest) -> None:
        self._operations.put(partial(self._pool.add_request, request))

    def kill_request(self, request_name: str) -> None:
        self._operations.put(partial(self._pool.kill_request, request_name))

    def record_agent_exit(self, agent: str, diagnostics: str, is_counted: bool = True) -> None:
        """Record that `agent` has exited with `diagnostics`. Unless `is_counted`, its task is not charged for that."""
        self._operations.put(partial(self._record_exit, agent, diagnostics, is_counted))

    def stop(self) -> int:
        """Stop the threads, and return the number of live agents."""
        self._stop_event.set()
        for thread in self._threads:
            thread.join()
        return len(self._pool.last_heartbeat_times)

    def _renew_lease(self) -> None:
        """Touch the lease file periodically.

        A separate thread is needed, since terminal output can block the monitor.
        """
        while not self._stop_event.wait(HEARTBEAT_INTERVAL_S):
            with suppress(OSError):  # The monitor's thread handles the same error.
                self._staging.file_system.touch(self._staging.lease_path)

    def _monitor_agents(self) -> None:
        try:
            with ThreadPoolExecutor(_SENDER_THREAD_COUNT, "mapfold-pool") as executor:
                self._exchange_messages(executor)
        except Exception as error:
            self._fail_job(f"the driver cannot communicate with its {self._agent_noun}s: {error}")

    def _exchange_messages(self, executor: ThreadPoolExecutor) -> None:
        """Receive messages, and send the resulting ones on `executor`, until `stop` is called."""
        last_receive_time = last_report_time = time.monotonic()
        while not self._stop_event.is_set():
            outgoing_messages = self._apply_operations()
            now = time.monotonic()
            try:
                for message in self._staging.receive_messages(DRIVER_MAILBOX):
                    outgoing_messages += self._handle_message(message)
                last_receive_time = now
                self._detect_lost_agents(now)
            except OSError as error:  # A NameNode failover causes transient errors.
                if now > last_receive_time + HEARTBEAT_TIMEOUT_S or isinstance(error, FileNotFoundError):
                    raise
            outgoing_messages += self._scale_pool(now)
            messages_by_agent: defaultdict[str, list[AttemptRequest | str]] = defaultdict(list)
            for outgoing_message in outgoing_messages:
                messages_by_agent[outgoing_message.agent].append(outgoing_message.message)
            list(executor.map(self._send_messages, messages_by_agent, messages_by_agent.values()))
            if now > last_report_time + _WAITING_REPORT_INTERVAL_S:
                last_report_time = now
                for request in self._pool.pending_requests:
                    self._dispatcher.report_pending_request(request.name, f"waiting for a {self._agent_noun}")

    def _apply_operations(self) -> list[OutgoingMessage]:
        """Run the queued operations, waiting up to one poll interval for the first, and return their messages."""
        outgoing_messages: list[OutgoingMessage] = []
        with suppress(Empty):
            operation = self._operations.get(timeout=_POLL_INTERVAL_S)
            while True:
                outgoing_messages += operation()
                operation = self._operations.get_nowait()
        return outgoing_messages

    def _handle_message(self, message: AgentMessage) -> list[OutgoingMessage]:
        """Record `message` as a heartbeat, relay its reports, and return the messages to send as a result."""
        outgoing_messages: list[OutgoingMessage] = []
        if message.is_terminating:
            self._record_exit(message.agent, "the cluster has killed it", False, _FAILURE_REPORT_TIMEOUT_S)
        if message.agent not in self._agent_exits:
            if message.agent not in self._pool.last_heartbeat_times:
                for replaced_agent in self._scaling_policy.register_agent(message.agent):
                    self._record_exit(replaced_agent, "the cluster has replaced it", False)
            outgoing_messages += self._pool.record_heartbeat(message.agent, time.monotonic(), message.host)
        if message.request_name:
            self._idle_start_times.pop(message.agent, None)
            reports = [self._annotate_report(report, message) for report in message.messages]
            self._dispatcher.relay_messages(message.request_name, reports, message.handles)
            if any(isinstance(report, AttemptReport) and report.is_terminal for report in message.messages):
                outgoing_messages += self._pool.finish_request(message.request_name)
        return outgoing_messages

    def _annotate_report(self, report: AttemptReport | LogMessage, message: AgentMessage) -> AttemptReport | LogMessage:
        """Return `report`, a part of `message`, with the placement policy's additions if it is a task's success."""
        is_merge = (message.request_name or "").endswith(MERGE_SUFFIX)
        if isinstance(report, AttemptReport) and isinstance(report.event, AttemptSucceeded) and not is_merge:
            return report._replace(event=self._placement_policy.annotate_success(report.event, message.host))
        return report

    def _is_assignable(self, agent: str) -> bool:
        return agent not in self._agent_exits and not self._scaling_policy.is_draining(agent)

    def _scale_pool(self, now: float) -> list[OutgoingMessage]:
        """Release the agents that are idle for too long at the time `now`, and request more for a backlog."""
        idle_agents = [agent for agent in self._pool.idle_agents if agent not in self._agent_exits]
        self._idle_start_times = {agent: self._idle_start_times.get(agent, now) for agent in idle_agents}
        outgoing_messages = []
        for agent, idle_start_time in self._idle_start_times.items():
            if self._scaling_policy.try_release_agent(agent, now - idle_start_time):
                self._pool.remove_agent(agent)
                self._record_exit(agent, "it was released", False)
                outgoing_messages.append(OutgoingMessage(agent, RELEASE_MESSAGE))
        if not self._pool.pending_requests:
            self._backlog_start_time = None
        elif self._backlog_start_time is None:
            self._backlog_start_time = now
        elif now > self._backlog_start_time + _BACKLOG_DELAY_S:
            self._scaling_policy.request_agents(self._pool.request_count)
        return outgoing_messages

    def _record_exit(
        self, agent: str, diagnostics: str, is_counted: bool, delay_s: float = _DIAGNOSTICS_DELAY_S
    ) -> list[OutgoingMessage]:
        """Stop assigning requests to `agent`, and fail its attempt after at most `delay_s` for further reports."""
        deadline = time.monotonic() + delay_s
        agent_exit = self._agent_exits.setdefault(agent, _AgentExit(deadline))
        agent_exit.deadline = min(agent_exit.deadline, deadline)
        agent_exit.is_counted |= is_counted
        agent_exit.diagnostic_lines.append(diagnostics)
        return []

    def _detect_lost_agents(self, now: float) -> None:
        """Remove the agents that have exited, or whose heartbeat has timed out at the time `now`."""
        for agent, heartbeat_time in list(self._pool.last_heartbeat_times.items()):
            agent_exit = self._agent_exits.get(agent)
            if agent_exit and now > agent_exit.deadline:
                cause_lines = [line for line in agent_exit.diagnostic_lines if line[:1].strip()]
                self._remove_lost_agent(agent, "; ".join(cause_lines[:_MAX_DIAGNOSTIC_LINES]), agent_exit.is_counted)
            elif now > heartbeat_time + HEARTBEAT_TIMEOUT_S:
                # A dead node times out once. An agent that recovers and times out again may be stalled by its task.
                is_counted = agent in self._timed_out_agents
                self._timed_out_agents.add(agent)
                self._remove_lost_agent(agent, f"no heartbeat for {HEARTBEAT_TIMEOUT_S} s", is_counted)

    def _send_messages(self, agent: str, messages: list[AttemptRequest | str]) -> None:
        try:
            for message in messages:
                self._staging.send_message(DRIVER_MAILBOX, agent, message)
        except OSError as error:
            self._operations.put(partial(self._remove_lost_agent, agent, str(error), True))

    def _remove_lost_agent(self, agent: str, cause: str, is_counted: bool) -> list[OutgoingMessage]:
        """Remove `agent` from the pool, and fail its running attempt with `cause` and `is_counted`."""
        logger.debug("agent %s is lost", agent)
        request_name = self._pool.remove_agent(agent)
        if request_name:
            failure = Failure(f"its {self._agent_noun}, {agent}, was lost ({cause})", is_counted=is_counted)
            self._dispatcher.fail_attempt(request_name, failure)
        return []
