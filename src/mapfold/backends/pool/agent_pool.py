"""The assignment of attempt requests to agents."""

from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from mapfold.backends.cluster.messages import AttemptRequest


class OutgoingMessage(NamedTuple):
    """A `message` for `agent`: a request to run, the name of a request to kill, or `RELEASE_MESSAGE`."""

    agent: str
    message: AttemptRequest | str


class AgentPool:
    """Assigns requests to agents, without I/O or a clock. Methods return the messages for the caller to send.

    Args:
        is_assignable: Returns whether an agent may receive further requests.
        get_preferred_hosts: Returns the hosts that store the input of a request, if they are known.

    Attributes:
        pending_requests: The requests that have no agent yet, in FIFO order.
        last_heartbeat_times: The time of the latest message from each live agent.
        idle_agents: The live agents without a request, in the order in which they became idle.
    """

    def __init__(
        self,
        is_assignable: Callable[[str], bool] = lambda _: True,
        get_preferred_hosts: Callable[[AttemptRequest], Collection[str]] = lambda _: (),
    ) -> None:
        self.pending_requests: deque[AttemptRequest] = deque()
        self.last_heartbeat_times: dict[str, float] = {}
        self.idle_agents: list[str] = []
        self._is_assignable = is_assignable
        self._get_preferred_hosts = get_preferred_hosts
        self._host_by_agent: dict[str, str] = {}
        self._agent_by_request: dict[str, str] = {}
        self._last_request_by_agent: dict[str, str] = {}

    @property
    def request_count(self) -> int:
        """The number of pending and running requests."""
        return len(self.pending_requests) + len(self._agent_by_request)

    def add_request(self, request: AttemptRequest) -> list[OutgoingMessage]:
        """Assign `request` to an idle agent, on a preferred host if possible, or else queue it."""
        # The agent that became idle last has the inputs of a merge, and the others can reach their idle timeout.
        agents = list(filter(self._is_assignable, reversed(self.idle_agents)))
        if not agents:
            self.pending_requests.append(request)
            return []
        agent = next((agent for agent in agents if self._is_preferred(agent, request)), agents[0])
        self.idle_agents.remove(agent)
        return [self._assign_request(agent, request)]

    def record_heartbeat(self, agent: str, now: float, host: str = "") -> list[OutgoingMessage]:
        """Record that `agent` is alive on `host` at the time `now`, and register a new agent."""
        is_registered = agent in self.last_heartbeat_times
        self.last_heartbeat_times[agent] = now
        if is_registered:
            return []
        self._host_by_agent[agent] = host
        # An agent that was removed as lost may still be running its last request.
        stale_request_name = self._last_request_by_agent.get(agent)
        kill_messages = [OutgoingMessage(agent, stale_request_name)] if stale_request_name else []
        return kill_messages + self._assign_agent(agent)

    def finish_request(self, request_name: str) -> list[OutgoingMessage]:
        """Give the agent that ran `request_name` another request, or mark it as idle."""
        agent = self._agent_by_request.pop(request_name, None)
        return self._assign_agent(agent) if agent else []

    def kill_request(self, request_name: str) -> list[OutgoingMessage]:
        """Remove `request_name` from the queue, or return a kill message for its agent."""
        self.pending_requests = deque(request for request in self.pending_requests if request.name != request_name)
        agent = self._agent_by_request.get(request_name)
        if agent is None:
            return []
        return [OutgoingMessage(agent, request_name), *self.finish_request(request_name)]

    def remove_agent(self, agent: str) -> str | None:
        """Remove `agent`, and return the name of its running request, if any."""
        if self.last_heartbeat_times.pop(agent, None) is None:
            return None
        if agent in self.idle_agents:
            self.idle_agents.remove(agent)
            return None
        request_name = self._last_request_by_agent[agent]
        del self._agent_by_request[request_name]
        return request_name

    def _assign_agent(self, agent: str) -> list[OutgoingMessage]:
        """Give `agent` the first pending request that prefers its host, or else the first, or mark it as idle."""
        requests = self.pending_requests
        if not requests or not self._is_assignable(agent):
            self.idle_agents.append(agent)
            return []
        index = next((index for index, request in enumerate(requests) if self._is_preferred(agent, request)), 0)
        request = requests[index]
        del requests[index]
        return [self._assign_request(agent, request)]

    def _is_preferred(self, agent: str, request: AttemptRequest) -> bool:
        """Return whether `request` prefers the host of `agent`, or has no preference."""
        hosts = self._get_preferred_hosts(request)
        return not hosts or self._host_by_agent[agent] in hosts

    def _assign_request(self, agent: str, request: AttemptRequest) -> OutgoingMessage:
        self._agent_by_request[request.name] = agent
        self._last_request_by_agent[agent] = request.name
        return OutgoingMessage(agent, request)
