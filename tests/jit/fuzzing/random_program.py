"""A generated program with its input, and a trial run of it in plain Python."""

import linecache
import pickle
import resource
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

_FILE_NAME = "<random program>"
_TRIAL_TIMEOUT_S = 0.1
_TRIAL_MEMORY_BYTES = 256 << 20
_MAX_OUTPUT_LENGTH = 200_000


class RandomProgram(NamedTuple):
    """The module `source`, which defines a mapper or a reducer named `function`, and its input.

    Attributes:
        batches: Lists of `(key, value)` records. For a reducer, each value is the list of a group's values.
        has_object_batches: Whether the records arrive as Python objects, as those of JSON Lines do, or as columns.
        output_batch_bytes: The size of the output buffer. A record that fills the buffer is rolled back and repeated.
    """

    source: str
    batches: list[list[tuple[object, object]]]
    is_reducer: bool = False
    has_object_batches: bool = False
    output_batch_bytes: int = 1 << 16

    def load_module(self) -> dict[str, object]:
        """Execute the source, and return its globals."""
        linecache.cache[_FILE_NAME] = len(self.source), None, self.source.splitlines(keepends=True), _FILE_NAME
        module_globals = {"__name__": "random_program"}
        with warnings.catch_warnings(action="ignore"):
            exec(compile(self.source, _FILE_NAME, "exec"), module_globals)
        return module_globals

    def copy_batches(self) -> list[list[tuple[object, object]]]:
        """Return a deep copy of the input, which the function may modify."""
        return [[pickle.loads(pickle.dumps(record)) for record in batch] for batch in self.batches]


class _TrialTimeout(BaseException):
    """The trial has used its CPU time. `except Exception` in the program does not catch this."""


def _raise_timeout(signal_number, frame):
    raise _TrialTimeout


def limit_address_space(extra_bytes: int) -> tuple[int, int]:
    """Limit the address space to its current size plus `extra_bytes`, and return the previous limits."""
    previous_limits = resource.getrlimit(resource.RLIMIT_AS)
    size_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size_bytes + extra_bytes, previous_limits[1]))
    return previous_limits


@contextmanager
def _limit_resources() -> Iterator[None]:
    """Limit the block's CPU time and memory. A loop in C, such as `items.extend(iter(items))`, ignores signals."""
    previous_handler = signal.signal(signal.SIGPROF, _raise_timeout)
    previous_limits = limit_address_space(_TRIAL_MEMORY_BYTES)
    signal.setitimer(signal.ITIMER_PROF, _TRIAL_TIMEOUT_S, _TRIAL_TIMEOUT_S)  # A `finally` clause can discard one.
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, previous_limits)
        signal.signal(signal.SIGPROF, previous_handler)


def measure_success_rate(program: RandomProgram) -> float | None:
    """Return the share of records on which `program` raises nothing, or None if it is invalid or too expensive."""
    try:
        with warnings.catch_warnings(action="ignore"), _limit_resources():
            return _run_trial(program)
    except Exception, _TrialTimeout:
        return None


def _run_trial(program: RandomProgram) -> float | None:
    function = program.load_module()["function"]
    output = []
    counter = SimpleNamespace(increment=lambda amount=1: None)
    context = SimpleNamespace(write=lambda *pair: output.append(pair), counter=lambda group, name: counter)
    extra_arguments = [context] if hasattr(function, "__self__") else []
    records = [record for batch in program.copy_batches() for record in batch]
    success_count = 0
    for key, value in records:
        try:
            output.extend(function(key, value, *extra_arguments) or ())
        except MemoryError:
            return None
        except Exception:
            continue
        success_count += 1
    return success_count / len(records) if len(repr(output)) < _MAX_OUTPUT_LENGTH else None
