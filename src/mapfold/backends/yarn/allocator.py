"""The number of a backend's containers, and the applications that hold them.

A Streaming job cannot grow, so further containers need a further application.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from mapfold.backends.pool.policy import ScalingPolicy
from mapfold.backends.yarn.application import YarnApplication

logger = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_S = 60

# Receives the index of the application, its container count and its `on_exit` callback.
type ApplicationFactory = Callable[[int, int, Callable[[str, bool], None]], YarnApplication]


@dataclass
class _Allocation:
    """An application with `container_count` Hadoop tasks, each of which has one container at a time.

    `attempt_numbers_by_task` has the attempts that have started. Their numbers jump to 1000 when YARN replaces the
    ApplicationMaster.
    """

    container_count: int
    application: YarnApplication | None = None
    attempt_numbers_by_task: dict[str, set[int]] = field(default_factory=dict)
    released_tasks: set[str] = field(default_factory=set)
    is_draining: bool = False
    has_ended: bool = False

    @property
    def retained_count(self) -> int:
        """The number of containers that are running or that YARN has yet to grant."""
        return 0 if self.has_ended else self.container_count - len(self.released_tasks)


class ContainerAllocator(ScalingPolicy):
    """Holds up to `max_container_count` containers, and releases each one that is idle for `idle_timeout_s`.

    `fail_job` is called if an application ends for another reason than the release of its containers.
    """

    def __init__(
        self,
        max_container_count: int,
        idle_timeout_s: float,
        submit_application: ApplicationFactory,
        fail_job: Callable[[str], None],
    ) -> None:
        self._max_container_count = max_container_count
        self._idle_timeout_s = idle_timeout_s
        self._submit_application = submit_application
        self._fail_job = fail_job
        self._allocations: list[_Allocation] = []
        self._allocation_by_container: dict[str, _Allocation] = {}

    def register_agent(self, agent: str) -> list[str]:
        """Record that the container `agent`, a Hadoop attempt id, has started, and return the replaced attempts."""
        hadoop_task, _, attempt_number = agent.rpartition("_")
        application_id = hadoop_task.partition("_m_")[0].replace("attempt", "application")
        # Only the last application's client can still have to print its id.
        allocation = next(
            (item for item in self._allocations if item.application and item.application.id == application_id),
            self._allocations[-1],
        )
        attempt_numbers = allocation.attempt_numbers_by_task.setdefault(hadoop_task, set())
        attempt_numbers.add(int(attempt_number))
        self._allocation_by_container[agent] = allocation
        return [f"{hadoop_task}_{number}" for number in sorted(attempt_numbers)[:-1]]

    def is_draining(self, agent: str) -> bool:
        return self._allocation_by_container[agent].is_draining

    def try_release_agent(self, agent: str, idle_s: float) -> bool:
        if idle_s < self._idle_timeout_s and not self.is_draining(agent):
            return False
        self._allocation_by_container[agent].released_tasks.add(agent.rpartition("_")[0])
        return True

    def request_agents(self, request_count: int) -> None:
        allocations = [item for item in self._allocations if not (item.is_draining or item.has_ended)]
        if any(0 < len(item.attempt_numbers_by_task) < item.container_count for item in allocations):
            return  # The queue has not granted the previous request.
        container_count = min(request_count, self._max_container_count)
        retained_count = sum(item.retained_count for item in allocations)
        if container_count <= retained_count:
            return
        # A queue may admit only one ApplicationMaster, so a small application must not block a larger one.
        if 2 * retained_count <= container_count:
            self.drain_containers()
        else:
            container_count -= retained_count
        logger.debug("requesting %d containers", container_count)
        allocation = _Allocation(container_count)
        on_exit = partial(self._handle_exit, allocation)
        allocation.application = self._submit_application(len(self._allocations), container_count, on_exit)
        self._allocations.append(allocation)

    def drain_containers(self) -> None:
        """Release each current container when it is idle. Later requests get a new application."""
        for allocation in self._allocations:
            allocation.is_draining = True

    def stop_applications(self, live_container_count: int, has_succeeded: bool) -> None:
        """Let the containers exit if the run `has_succeeded`, and otherwise kill the applications."""
        # A container that has not started still needs its launcher file, although it exits immediately.
        has_all_containers = live_container_count >= sum(item.retained_count for item in self._allocations)
        for allocation in self._allocations:
            application = allocation.application
            assert application is not None
            can_exit = has_succeeded and bool(allocation.attempt_numbers_by_task)
            is_exiting = can_exit and (has_all_containers or application.wait(_SHUTDOWN_TIMEOUT_S))
            if not is_exiting and not application.kill():
                logger.warning("mapfold: warning: could not kill %s. Its containers exit automatically", application.id)
            with suppress(OSError):
                application.close()

    def _handle_exit(self, allocation: _Allocation, reason: str, has_succeeded: bool) -> None:
        if has_succeeded and allocation.released_tasks:
            allocation.has_ended = True
        else:
            self._fail_job(reason)
