"""Import the driver for a process's first run, while the workers of that run import their own modules."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from mapfold.backends.local.pool_cache import discard_prespawned_workers, prespawn_workers
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration

DRIVER_MODULE = "mapfold.driver.handle"


@contextmanager
def load_driver(conf: Configuration, inputs: object) -> Iterator[None]:
    """Prespawn the workers of a run with `conf` and `inputs`, and import the driver, unless the driver is loaded.

    The workers are killed if the block raises. Otherwise the run's backend takes the workers.
    """
    try:
        if DRIVER_MODULE not in sys.modules:
            if settings.FRAMEWORK.get_value(conf) == "local":
                prespawn_workers(conf, _list_input_paths(inputs))
            with pause_garbage_collection():
                import_module(DRIVER_MODULE)
        yield
    except BaseException:
        discard_prespawned_workers()
        raise


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable automatic collections within the block. Imports allocate many objects, but little garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves all objects to the oldest generation, without the two traversals that would promote them.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def _list_input_paths(inputs: object) -> list[str]:
    """Return the paths in `inputs`, including the locations of an `Input`. An iterator is not consumed."""
    if isinstance(inputs, str | os.PathLike):
        return [os.fsdecode(inputs)]
    items = inputs if isinstance(inputs, list | tuple) else getattr(inputs, "locations", None)
    return [path for item in items for path in _list_input_paths(item)] if isinstance(items, list | tuple) else []
