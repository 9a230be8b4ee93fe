"""Helpers for tests that start and kill real processes."""

import os

import psutil
import pytest

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or limits")


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def make_limit_setter(name, value):
    """Return a `preexec_fn` that sets the resource limit `name` to `value`."""
    import resource

    return lambda: resource.setrlimit(getattr(resource, name), (value, value))
