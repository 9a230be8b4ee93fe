"""Let `multiprocessing` send a script's functions and classes to a task's child processes.

They were pickled by value, so `pickle` cannot find them by name. They are sent as indices into the job's list of
definitions instead. A forked child inherits that list. A spawned one loads the job's package, as it would otherwise
import the script, so that a pool's initializer and its function share their global variables.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler
from typing import Any

from mapfold.udf.private_apis import kill_fork_server


@contextmanager
def pickle_by_index(definitions: Sequence[object], reduce_index: Callable[[int], Any]) -> Iterator[None]:
    """Make `multiprocessing` pickle `definitions[index]` as `reduce_index(index)`, within the block."""
    indices_by_id = {id(definition): index for index, definition in enumerate(definitions)}
    previous_override = vars(ForkingPickler).get("reducer_override")

    def reducer_override(pickler: ForkingPickler, value: object) -> Any:
        if id(value) in indices_by_id:
            return reduce_index(indices_by_id[id(value)])
        return previous_override(pickler, value) if previous_override else NotImplemented

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        if previous_override:
            ForkingPickler.reducer_override = previous_override  # type: ignore[method-assign]
        else:
            del ForkingPickler.reducer_override


def stop_fork_server() -> None:
    """Stop the fork server that an attempt has started, and remove the directory of its socket.

    The next attempt would inherit the server's environment, and a killed worker would leave the directory behind.
    """
    kill_fork_server()
