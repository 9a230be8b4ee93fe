"""Report the reads for which Python raises no audit event, as events of the same form."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from mapfold.dependencies.base import ALL_VARIABLES

STAT_EVENT = "mapfold.stat"
EXPANDUSER_EVENT = "mapfold.expanduser"
VARIABLE_EVENT = "mapfold.getenv"
PACKAGE_EVENT = "mapfold.find_package"

_PATH_FUNCTIONS = [(os, name, STAT_EVENT) for name in ("stat", "lstat", "access", "readlink")]
if os.name == "nt":  # On other platforms these functions call `os.stat`.
    _PATH_FUNCTIONS += [(os.path, name, STAT_EVENT) for name in ("exists", "lexists", "isfile", "isdir")]
# Arrow passes a path through this function before its native code opens the file.
_PATH_FUNCTIONS.append((os.path, "expanduser", EXPANDUSER_EVENT))

_lock = threading.Lock()
_installed_hooks = ExitStack()
_reference_count = 0


class _ImportReporter:
    """An import finder that reports each top-level import, even a failed one, and never returns a spec."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if path is None:
            sys.audit(PACKAGE_EVENT, name)


def _wrap_path_function(function: Callable[..., Any], event: str) -> Callable[..., Any]:
    @wraps(function)
    def report_and_call(path: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dir_fd") is None:
            sys.audit(event, path)
        return function(path, *args, **kwargs)

    # `shutil` chooses its implementations by membership in these sets.
    for function_set in os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids:
        if function in function_set:
            function_set.add(report_and_call)
    return report_and_call


_WRAPPERS = [(owner, name, _wrap_path_function(getattr(owner, name), event)) for owner, name, event in _PATH_FUNCTIONS]
_ENVIRON_CLASS: Any = type(os.environ)
_get_variable = _ENVIRON_CLASS.__getitem__
_iter_variables = _ENVIRON_CLASS.__iter__


def _report_and_get_variable(environ: Any, name: Any) -> Any:
    sys.audit(VARIABLE_EVENT, name)
    return _get_variable(environ, name)


def _report_and_iterate_variables(environ: Any) -> Any:
    sys.audit(VARIABLE_EVENT, ALL_VARIABLES)
    return _iter_variables(environ)


_WRAPPERS.append((_ENVIRON_CLASS, "__getitem__", _report_and_get_variable))
_WRAPPERS.append((_ENVIRON_CLASS, "__iter__", _report_and_iterate_variables))


@contextmanager
def install_read_hooks() -> Iterator[None]:
    """Raise this module's audit events for as long as any thread is inside the block."""
    global _reference_count
    with _lock:
        if not _reference_count:
            for owner, name, wrapper in _WRAPPERS:
                _installed_hooks.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, wrapper)
            sys.meta_path.insert(0, _ImportReporter)
            _installed_hooks.callback(_remove_finder)
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _installed_hooks.close()


def _remove_finder() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _ImportReporter]
