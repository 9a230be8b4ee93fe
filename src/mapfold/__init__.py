"""Hadoop MapReduce in Python: ordinary functions over more data than fits in memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mapfold.version import __version__ as __version__

if TYPE_CHECKING:
    from mapfold.api.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """Load `name` from `api/public.py` on first use, so that a run can start its workers before Arrow loads."""
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'mapfold' has no attribute {name!r}")
    value = getattr(import_module("mapfold.api.public"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
