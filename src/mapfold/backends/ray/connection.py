"""Connect to a running Ray cluster. Mapfold never starts one."""

import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from mapfold.backends.cluster.connectivity import get_connection_error
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.clusters import RAY_ADDRESS
from mapfold.errors import MissingExtraError, ValidationError

try:
    import ray
except ModuleNotFoundError:
    raise MissingExtraError("the Ray backend needs an extra, on every node: pip install 'mapfold[ray]'") from None

from mapfold.backends.ray.compat import summarize_connection_error

_CONNECT_TIMEOUT_S = 30
_CONNECTION_HINT = f"Start one with `ray start --head`, or set its head's address in {RAY_ADDRESS.name} or RAY_ADDRESS"
_RAY_CLIENT_MESSAGE = "a job cannot run through Ray Client. Run the script on the cluster, as `ray job submit` does"
_connection_lock = threading.Lock()
_reference_count = 0  # The number of runs that use a connection that Mapfold opened.


@contextmanager
def connect_to_ray(conf: Configuration) -> Iterator[None]:
    """Use the program's Ray connection, or else connect to the address in `conf` until the last run has ended."""
    global _reference_count
    with _connection_lock:
        is_user_connection = _reference_count == 0 and ray.is_initialized()
        if not is_user_connection:
            if _reference_count == 0:
                _open_connection(RAY_ADDRESS.get_value(conf) or os.environ.get("RAY_ADDRESS") or "auto")
            _reference_count += 1
        elif ray.util.client.ray.is_connected():
            raise ValidationError(_RAY_CLIENT_MESSAGE)
    try:
        yield
    finally:
        if not is_user_connection:
            with _connection_lock:
                _reference_count -= 1
                if _reference_count == 0:
                    ray.shutdown()


def _open_connection(address: str) -> None:
    """Connect to the cluster at `address`, or raise `ConnectionError` within `_CONNECT_TIMEOUT_S`."""
    if "://" in address:
        raise ValidationError(_RAY_CLIENT_MESSAGE)
    if address != "auto":
        reason = get_connection_error(address)  # Ray would retry for minutes.
        if reason:
            raise ConnectionError(f"cannot reach the Ray cluster at {address}: {reason}. {_CONNECTION_HINT}")
    future: Future[object] = Future()
    # On another thread, `ray.init` can time out, and does not replace the program's signal handlers.
    threading.Thread(target=_initialize_ray, args=(address, future), name="mapfold-ray", daemon=True).start()
    try:
        future.result(_CONNECT_TIMEOUT_S)
    except Exception as error:
        reason = summarize_connection_error(error) or f"no response in {_CONNECT_TIMEOUT_S} s"
        raise ConnectionError(f"cannot join a Ray cluster: {reason}. {_CONNECTION_HINT}") from None


def _initialize_ray(address: str, future: Future[object]) -> None:
    try:
        future.set_result(ray.init(address, log_to_driver=False, logging_level=logging.ERROR))
    except BaseException as error:
        future.set_exception(error)
