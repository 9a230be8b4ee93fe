"""Retain the values of `per_worker` functions from one attempt of a worker to the next.

Each attempt has a new copy of a loader, so values are keyed by the fingerprints of its code and its arguments.
"""

import inspect
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mapfold.dependencies.base import AttemptReads, UntrackedRead
from mapfold.dependencies.libraries import InstalledFiles, find_reached_native_read
from mapfold.dependencies.read_recorder import ReadRecorder
from mapfold.shipping.class_rebinding import InstancesByClass, find_user_instances, rebind_instances
from mapfold.shipping.distributed_cache import get_cache_directory
from mapfold.shipping.job_package import get_loaded_job
from mapfold.task.context import Context
from mapfold.udf.fingerprint import compute_fingerprint, list_reachable_strings
from mapfold.udf.loaders import LoaderMemo, use_memo

_RETAINED_RUN_COUNT = 4  # A value is dropped once the worker has served this many runs without using it.


class _CacheKey(NamedTuple):
    """A call of the loader `name`, as the fingerprints of its `arguments` and of its `code` with what that uses."""

    name: str
    arguments: str
    code: str


@dataclass(eq=False)
class _LoadLog:
    """The `reads` of all loaders that one attempt has called, which are set when the attempt ends.

    Their values share the log, because a loader may use the memoized value of another.
    """

    reads: AttemptReads | None = None


@dataclass
class _CacheEntry:
    """A loaded `value`, the `instances` of user classes in it, its `log`, and the job that has used it last.

    `item_count` is the length that a mutable container had when it was loaded.
    """

    value: Any
    instances: InstancesByClass
    log: _LoadLog
    job_directory: Path
    item_count: int | None

    @property
    def run_directory(self) -> Path:
        return self.job_directory.parent


_entries: dict[_CacheKey, _CacheEntry] = {}
_recent_run_directories: deque[Path] = deque(maxlen=_RETAINED_RUN_COUNT)


@contextmanager
def reuse_loaded_values(conf: Mapping[str, str], job_directory: Path, recorder: ReadRecorder) -> Iterator[None]:
    """Serve the loaders of one attempt from this process's cache, and add what they have read to `recorder`."""
    if job_directory.parent not in _recent_run_directories:
        _recent_run_directories.append(job_directory.parent)
        for key in [key for key, entry in _entries.items() if entry.run_directory not in _recent_run_directories]:
            del _entries[key]
    attempt_cache = _AttemptCache(conf, job_directory, recorder)
    try:
        with use_memo(LoaderMemo(attempt_cache.get_value)):
            yield
    except BaseException:
        attempt_cache.evict_used_entries()  # The retry must not see what this attempt has added to a value.
        raise
    finally:
        attempt_cache.complete_log()


class _AttemptCache:
    """One attempt's access to the process's cache. The attempt's memo calls `get_value` once for each call."""

    def __init__(self, conf: Mapping[str, str], job_directory: Path, recorder: ReadRecorder) -> None:
        self._conf = conf
        self._job_directory = job_directory
        self._attempt_recorder = recorder
        self._load_recorder = recorder.create_child()
        self._loaded_job = get_loaded_job()
        self._log = _LoadLog()
        self._replayed_logs = {self._log}
        self._used_keys: dict[_CacheKey, threading.RLock] = {}
        self._current_keys: set[_CacheKey] = set()  # The entries that this attempt has loaded or validated.
        self._pruned_codes: set[str] = set()
        self._code_fingerprints: dict[object, str] = {}

    def get_value(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return the retained result of calling `function` with `args` and `kwargs` if it is valid, or else call."""
        key = self._compute_key(function, args, kwargs)
        with self._used_keys.setdefault(key, threading.RLock()):
            if key not in self._current_keys and not self._try_reuse(key, function):
                self._evict_superseded_entries(key, [*args, *kwargs.values()])
                with self._load_recorder.record_alongside():
                    value = function(*args, **kwargs)
                instances = find_user_instances(value, self._loaded_job.user_packages)
                _entries[key] = _CacheEntry(value, instances, self._log, self._job_directory, _count_items(value))
            self._current_keys.add(key)
            return _entries[key].value

    def evict_used_entries(self) -> None:
        for key in list(self._current_keys):
            _entries.pop(key, None)

    def complete_log(self) -> None:
        if self._current_keys:
            self._log.reads = self._load_recorder.build_report()

    def _compute_key(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _CacheKey:
        user_packages = self._loaded_job.user_packages
        call = inspect.signature(function).bind(*args, **kwargs)
        call.apply_defaults()
        arguments = {name: value for name, value in call.arguments.items() if not isinstance(value, Context)}
        if function not in self._code_fingerprints:
            reads_conf = "conf" in list_reachable_strings(function, user_packages)
            # In another job, the same relative path may name another shipped file.
            has_shipped_files = get_cache_directory(self._job_directory).exists()
            job_inputs = sorted(self._conf.items()) if reads_conf else None, has_shipped_files and self._job_directory
            self._code_fingerprints[function] = compute_fingerprint(function, job_inputs, user_packages=user_packages)
        return _CacheKey(
            getattr(function, "__qualname__", type(function).__qualname__),
            compute_fingerprint(arguments, user_packages=user_packages),
            self._code_fingerprints[function],
        )

    def _try_reuse(self, key: _CacheKey, function: Callable[..., Any]) -> bool:
        """Adopt the entry of `key` for this attempt, and return whether there is a valid one."""
        entry = _entries.get(key)
        if entry is None or entry.log.reads is None:
            return False
        reads = entry.log.reads
        if entry.run_directory != self._job_directory.parent and self._has_untracked_reads(reads, function):
            return False
        if entry.job_directory != self._job_directory and entry.item_count != _count_items(entry.value):
            return False
        # Within a job, the driver rejects tasks that have read different versions of a file.
        if entry.job_directory != self._job_directory and self._has_changed_reads(reads):
            return False
        if not rebind_instances(entry.instances, self._loaded_job.definitions):
            return False
        entry.job_directory = self._job_directory
        if entry.log not in self._replayed_logs:
            self._attempt_recorder.add_reads(reads)
            self._load_recorder.add_reads(reads)
            self._replayed_logs.add(entry.log)
        return True

    def _has_changed_reads(self, reads: AttemptReads) -> bool:
        tracked_reads = (dependency for dependency in reads.dependencies if not isinstance(dependency, UntrackedRead))
        return any(dependency.describe_change(self._conf) for dependency in tracked_reads)

    def _has_untracked_reads(self, reads: AttemptReads, function: Callable[..., Any]) -> bool:
        """Return whether `function` may have read something that `reads` omits, as native code can."""
        return (
            any(isinstance(dependency, UntrackedRead) for dependency in reads.dependencies)
            or any(_may_read_natively(name, package.paths) for name, package in reads.packages.items() if package)
            or find_reached_native_read(function, self._loaded_job.user_packages) is not None
        )

    def _evict_superseded_entries(self, new_key: _CacheKey, arguments: Sequence[object]) -> None:
        """Drop the values that `new_key` replaces before it is loaded, so that two models are not retained at once.

        These are the other values of its loader that are from a previous run, or from other code. If one of `arguments`
        is compared by identity, as `self` is, its state may differ in every task, so all other values are replaced.
        """
        _entries.pop(new_key, None)
        if new_key.code in self._pruned_codes:
            return
        self._pruned_codes.add(new_key.code)
        has_mutable_argument = any(
            hasattr(argument, "__dict__") and type(argument).__hash__ is object.__hash__ for argument in arguments
        )
        for key, entry in list(_entries.items()):
            is_superseded = key.code != new_key.code or entry.run_directory != self._job_directory.parent
            if (is_superseded or has_mutable_argument) and key.name == new_key.name and key not in self._used_keys:
                _entries.pop(key, None)


def _count_items(value: object) -> int | None:
    """Return the length of `value` if it is a mutable built-in container, which shows most changes to it."""
    return len(value) if isinstance(value, dict | list | set | deque) else None


@cache
def _may_read_natively(package_name: str, paths: tuple[str, ...]) -> bool:
    return InstalledFiles(package_name, paths, 0).find_untracked_read() is not None
