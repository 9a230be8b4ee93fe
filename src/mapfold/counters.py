"""Counters, under Hadoop's group and counter names."""

import sys
import threading
from collections.abc import Callable, Iterable
from operator import index
from typing import Any, NoReturn

from mapfold.errors import ArgumentTypeError

CounterValues = dict[str, dict[str, int]]

TASK = "org.apache.hadoop.mapreduce.TaskCounter"
JOB = "org.apache.hadoop.mapreduce.JobCounter"
FILE_INPUT = "org.apache.hadoop.mapreduce.lib.input.FileInputFormatCounter"
FILE_OUTPUT = "org.apache.hadoop.mapreduce.lib.output.FileOutputFormatCounter"
MAPFOLD = "mapfold"
BAD_FILES = "BAD_FILES"
BAD_RECORDS = "BAD_RECORDS"
JIT_COMPILED_RECORDS = "JIT_COMPILED_RECORDS"
JIT_DEOPTIMIZED_RECORDS = "JIT_DEOPTIMIZED_RECORDS"


class Counter:
    """A named counter. Only the successful attempt of each task contributes to the job's total."""

    # There is no getter: a reducer that read the total would carry undetected state from key to key.
    __slots__ = ("_total",)

    def __init__(self) -> None:
        self._total = 0

    def increment(self, amount: int = 1) -> None:
        """Add the integer `amount` to the counter. This method is thread-safe."""
        # With no call between the load and the store, the GIL makes the addition atomic.
        amount = index(amount)
        self._total += amount


class _LockedCounter(Counter):
    """A counter that locks each increment, for an interpreter without the GIL."""

    __slots__ = ()
    _lock = threading.Lock()

    def increment(self, amount: int = 1) -> None:
        with self._lock:
            super().increment(amount)


def reject_forked_write(*_: object) -> NoReturn:
    raise RuntimeError(
        "a forked child process cannot write pairs or increment counters, since the task would not receive the data. "
        "Return the results to the task's process and write them there, or use threads"
    )


class _ForkedTotal:
    """Replaces a counter's total in a forked child, so that `increment` raises without a check of its own."""

    __add__ = reject_forked_write


class Counters:
    """The counters of one attempt, by group and name."""

    def __init__(self) -> None:
        self._counters: dict[tuple[str, str], Counter] = {}
        self._create_counter: Callable[[], Counter] = Counter if sys._is_gil_enabled() else _LockedCounter

    def get_counter(self, group: str, name: str) -> Counter:
        """Return the counter `name` of `group`, and create it on first use."""
        try:
            return self._counters[group, name]
        except KeyError:
            if not (isinstance(group, str) and isinstance(name, str)):
                raise ArgumentTypeError(f"a counter's group and name must be str, not {group!r} and {name!r}") from None
            return self._counters.setdefault((group, name), self._create_counter())

    def get_task_counter(self, name: str) -> Counter:
        return self.get_counter(TASK, name)

    def disable_after_fork(self) -> None:
        """Make every increment raise. Call this method in a forked child."""
        forked_total: Any = _ForkedTotal()
        self._create_counter = reject_forked_write
        for counter in self._counters.values():
            counter._total = forked_total

    def compute_checksum(self) -> int:
        """Return a hash that changes when any counter does. Another thread may call this method."""
        return hash(tuple(counter._total for counter in list(self._counters.values())))

    def take_snapshot(self) -> dict[Counter, int]:
        """Return the current totals, for `restore_snapshot`."""
        return {counter: counter._total for counter in self._counters.values()}

    def restore_snapshot(self, snapshot: dict[Counter, int]) -> None:
        """Reset every counter to its total in `snapshot`, or to 0 if it was created later."""
        for counter in self._counters.values():
            counter._total = snapshot.get(counter, 0)

    def get_values(self) -> CounterValues:
        """Return the totals by group and name. In a forked child the result is empty."""
        if self._create_counter is reject_forked_write:
            return {}
        counters = self._counters.copy()  # A daemon thread may still add a counter.
        return merge_counters(
            {str.__str__(group): {str.__str__(name): counter._total}} for (group, name), counter in counters.items()
        )


def merge_counters(counter_sets: Iterable[CounterValues]) -> CounterValues:
    """Return the sum of `counter_sets`, sorted by group and name.

    >>> merge_counters([{"g": {"b": 1}}, {"g": {"a": 2, "b": 3}}])
    {'g': {'a': 2, 'b': 4}}
    """
    totals: CounterValues = {}
    for counter_set in counter_sets:
        for group_name, counts in counter_set.items():
            group_totals = totals.setdefault(group_name, {})
            for name, count in counts.items():
                group_totals[name] = group_totals.get(name, 0) + count
    return {group_name: dict(sorted(counts.items())) for group_name, counts in sorted(totals.items())}


def get_bad_file_count(totals: CounterValues) -> int:
    return totals.get(MAPFOLD, {}).get(BAD_FILES, 0)


def get_bad_record_count(totals: CounterValues) -> int:
    return totals.get(MAPFOLD, {}).get(BAD_RECORDS, 0)
