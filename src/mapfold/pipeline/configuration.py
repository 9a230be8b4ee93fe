"""Derive the settings of a run from those of its sources and of the command line."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration

_overrides: ContextVar[Configuration | None] = ContextVar("overrides", default=None)


@contextmanager
def override_settings(overrides: Configuration) -> Iterator[None]:
    """Give `overrides` priority over the settings of every dataset that runs within the block."""
    token = _overrides.set(overrides)
    try:
        yield
    finally:
        _overrides.reset(token)


def get_overrides() -> Configuration:
    return _overrides.get() or Configuration()


def merge_configurations(confs: Iterable[Configuration]) -> Configuration:
    """Return the properties of all `confs`. The first that sets a property takes priority."""
    merged_conf = Configuration()
    for conf in reversed(list(confs)):
        merged_conf._add_layer(conf)
    return merged_conf


def select_shared_settings(source_conf: Configuration) -> Configuration:
    """Return `source_conf` without the settings of input formats, which must not affect another source."""
    shared_conf = Configuration(source_conf)
    for name in source_conf:
        if name in settings.DECLARED and "input" in name and ".split." not in name:
            del shared_conf[name]
    return shared_conf


def has_conflicting_properties(source_conf: Configuration, run_conf: Configuration) -> bool:
    """Return whether `run_conf` has another source's value for one of the user's own properties in `source_conf`."""
    names = set(source_conf) - settings.DECLARED.keys() - set(get_overrides())
    return any(source_conf[name] != run_conf[name] for name in names)
