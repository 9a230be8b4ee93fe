"""The decisions about a pool that depend on its cluster manager."""

from collections.abc import Collection, Iterable

from mapfold.backends.cluster.messages import AttemptRequest
from mapfold.scheduler.events import AttemptSucceeded


class ScalingPolicy:
    """Decides when a pool grows and shrinks. This base class keeps a fixed pool. Called on the monitor's thread."""

    def register_agent(self, agent: str) -> Iterable[str]:
        """Record that `agent` has started, and return the agents whose exit that implies."""
        return ()

    def is_draining(self, agent: str) -> bool:
        """Return whether `agent` must receive no further request."""
        return False

    def try_release_agent(self, agent: str, idle_s: float) -> bool:
        """Return whether `agent`, which has had no request for `idle_s`, is to exit."""
        return False

    def request_agents(self, request_count: int) -> None:
        """Start further agents if possible, since some of the `request_count` unfinished requests have none."""


class PlacementPolicy:
    """Decides where tasks run. This base class has no preference. Called on the monitor's thread."""

    def get_preferred_hosts(self, request: AttemptRequest) -> Collection[str]:
        """Return the hosts that store the input of `request`, if they are known."""
        return ()

    def annotate_success(self, success: AttemptSucceeded, host: str) -> AttemptSucceeded:
        """Return the event that the driver receives for the `success` of an attempt on `host`."""
        return success
