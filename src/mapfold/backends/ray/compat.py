"""Every use of Ray's private options and of the text of its errors. Check this module when upgrading Ray."""

from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mapfold.errors import Failure
from mapfold.version import __version__


def make_remote_generator(
    function: Callable[..., Iterator[object]], name: str, max_unread_count: int, node_id: str | None
) -> Any:
    """Wrap `function` as the one-CPU Ray task `name`, which blocks while `max_unread_count` of its results are unread.

    The task runs on the node `node_id` if that has a free CPU, and otherwise anywhere. Ray never retries the task,
    because Mapfold's scheduler must see every attempt.
    """
    strategy = node_id and NodeAffinitySchedulingStrategy(node_id, soft=True, _spill_on_unavailable=True)
    return ray.remote(
        name=name,
        num_cpus=1,
        max_retries=0,
        scheduling_strategy=strategy,
        _generator_backpressure_num_objects=max_unread_count,
    )(function)


def make_task_failure(error: Exception) -> Failure:
    """Convert the `error` from reading a Ray task's results to the failure of its attempt."""
    message = str(error)
    if "ModuleNotFoundError" in message:  # Ray reports a failed import on a node only as traceback text.
        import_message = message.partition("ModuleNotFoundError: ")[2].partition("\n")[0]
        return Failure(
            f"a Ray node cannot run tasks: {import_message}. Install 'mapfold[ray]' {__version__} on every node",
            retry=False,
        )
    if isinstance(error, ray.exceptions.RayTaskError):
        return Failure(f"its Ray task failed: {error.cause}")
    reason = message.strip().partition("\n")[0]  # The message is empty if the stream ended early.
    return Failure(f"its Ray task was lost: {reason or 'the task ended before sending its output'}")


def summarize_connection_error(error: Exception) -> str:
    """Return the first sentence of the `error` from `ray.init`, without Ray's suggestions."""
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
