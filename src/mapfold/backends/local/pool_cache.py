"""The process-wide cache of idle local workers, either prespawned or left by the previous run.

This module imports little, so that prespawned workers load their libraries while the driver loads its own.
"""

import atexit
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from mapfold.backends.local.spawn import PrespawnedWorkers


class ClosablePool(Protocol):
    """A pool of idle workers, which `close` kills."""

    def close(self) -> None: ...


class _PoolCache:
    """At most one idle `pool`, and the `open_block_count` of `warm_workers`. `lock` guards both."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.open_block_count = 0
        self.pool: ClosablePool | None = None


_cache = _PoolCache()


@contextmanager
def warm_workers() -> Iterator[None]:
    """Reuse the workers between the runs inside a `with` block, as the steps of a chain do.

    This saves the workers' start-up time in a loop of small jobs. A run starts new workers if the environment,
    the import path or the umask has changed. Blocks can be nested; the workers exit with the outermost one.
    On YARN, the runs share one application for as long as they succeed and have the same cluster settings.

    Returns:
        A context manager.

    Example:
        >>> import mapfold
        >>> job = mapfold.Job(mapper=lambda index, word: [(word, 1)])
        >>> with mapfold.warm_workers():
        ...     for word in "a", "b":
        ...         print(list(job.run(mapfold.Input(values=[word])).read()))
        [('a', 1)]
        [('b', 1)]
    """
    cache = _cache  # A fork inside the block replaces the global.
    with cache.lock:
        cache.open_block_count += 1
    try:
        yield
    finally:
        with cache.lock:
            cache.open_block_count -= 1
        if cache.open_block_count == 0:
            pool = take_cached_pool()
            if pool is not None:
                pool.close()


def is_cache_enabled() -> bool:
    """Return whether a `warm_workers` block is open."""
    return _cache.open_block_count > 0


def prespawn_workers(conf: Mapping[str, str], input_paths: Iterable[str]) -> None:
    """Cache new workers for a job with `conf` that is about to read `input_paths`, unless the cache has a pool."""
    with _cache.lock:
        if _cache.pool is None:
            _cache.pool = PrespawnedWorkers(conf, input_paths)
            atexit.register(discard_prespawned_workers)


def discard_prespawned_workers() -> None:
    """Kill the prespawned workers, unless a run has acquired them."""
    with _cache.lock:
        pool = _cache.pool
        if not isinstance(pool, PrespawnedWorkers):
            return
        _cache.pool = None
    pool.close()


def take_cached_pool() -> ClosablePool | None:
    """Remove and return the cached pool, if any."""
    with _cache.lock:
        pool = _cache.pool
        _cache.pool = None
    return pool


def cache_or_close_pool(pool: ClosablePool) -> None:
    """Cache `pool` if a `warm_workers` block is open and the cache is empty. Otherwise close `pool`."""
    with _cache.lock:
        if _cache.open_block_count and _cache.pool is None:
            _cache.pool = pool
            return
    pool.close()


def _reset_cache() -> None:
    """Empty the cache in a forked child, which lacks the threads that communicate with its parent's workers."""
    global _cache
    _cache = _PoolCache()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_cache)
