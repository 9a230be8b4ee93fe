"""Compare a program's compiled run with its interpreted run, in a child process that may crash."""

import faulthandler
import multiprocessing
import os
import re
import signal
import traceback
import warnings
from itertools import accumulate, zip_longest
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
from random_program import RandomProgram, limit_address_space

from jit_harness import run_function
from mapfold.jit.runner import FunctionHistory
from mapfold.jit.self_check import MismatchError
from mapfold.native import code_cache, machine
from mapfold.native.declarations import Kernel, Linkage
from mapfold.native.loader import CHECKS_VARIABLE
from mapfold.records.batch import ObjectBatch, as_batch
from mapfold.shuffle.grouping import GroupBatch

_PROGRAM_TIMEOUT_S = 10  # Of CPU time, which includes compiling the runtime library if the cache is empty.
_PROGRAMS_PER_PROCESS = 400  # LLVM never frees machine code.
_CHECKER_MEMORY_BYTES = 4 << 30
_MAX_RERUN_COUNT = 30
_STATE_NAMES = ("LOG", "TOTALS", "threshold")


class CheckResult(NamedTuple):
    """The result of checking one program.

    Attributes:
        failure: The kind of failure, which the minimizer preserves, or None if both runs agree.
        detail: The difference or the traceback.
        limitation: The construct that prevented compilation, if there is one.
    """

    failure: str | None = None
    detail: str = ""
    compiled_record_count: int = 0
    limitation: str | None = None


def check_program(program: RandomProgram) -> CheckResult:
    """Run `program` with and without the JIT in this process, and compare pairs, errors, counters and state."""
    expected_effects = _record_effects(program, None)
    history = FunctionHistory()
    try:
        actual_effects = _record_effects(program, history)
    except MismatchError as error:
        return CheckResult("different results in the self-check", str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return CheckResult(
            f"{type(error).__name__} in {frame.name}", "".join(traceback.format_exception(error, limit=-4))
        )
    if actual_effects != expected_effects and _can_interpreter_produce(program, actual_effects):
        expected_effects = actual_effects
    for name, expected_items in expected_effects.items():
        for expected, actual in zip_longest(expected_items, actual_effects[name]):
            if expected != actual:
                return CheckResult(f"different {name}", f"interpreted: {expected}\ncompiled:    {actual}")
    return CheckResult(None, "", history.compiled_record_count, history.failure)


def _can_interpreter_produce(program: RandomProgram, effects: dict[str, list[str]]) -> bool:
    """Return whether `program` has `effects` at other addresses. A NaN's hash is its address: see `min({nan, 1})`."""
    retained_floats = []
    for run_index in range(_MAX_RERUN_COUNT):
        retained_floats += [index + 0.5 for index in range(100 + run_index)]  # New floats then get other addresses.
        if _record_effects(program, None) == effects:
            return True
    return False


def _record_effects(program: RandomProgram, history: FunctionHistory | None) -> dict[str, list[str]]:
    """Run a new instance of `program`, with the JIT unless `history` is None, and return the reprs of its effects."""
    module_globals = program.load_module()
    function = module_globals["function"]
    instance = getattr(function, "__self__", None)
    batches = [_create_batch(program, records) for records in program.copy_batches()]
    outcome = run_function(
        function, batches, history, has_context=instance is not None, batch_bytes=program.output_batch_bytes
    )
    effects = {
        "errors": outcome.errors,
        "pairs": outcome.pairs,
        "counters": outcome.counters.items(),
        "state": [*map(module_globals.get, _STATE_NAMES), getattr(instance, "__dict__", None)],
    }
    return {name: [_remove_addresses(str(item)) for item in items] for name, items in effects.items()}


def _remove_addresses(text: str) -> str:
    """Return the repr `text` without its dependence on addresses. The order of a set with a NaN depends on one."""
    text = re.sub(" at 0x[0-9a-f]+", "", text)
    may_have_set_with_nan = "nan" in text and "{" in text
    return "".join(sorted(text)) if may_have_set_with_nan else text


def _create_batch(program: RandomProgram, records: list[tuple[object, object]]):
    keys, values = map(list, zip(*records, strict=True))
    if not program.is_reducer:
        return ObjectBatch(keys, values) if program.has_object_batches else as_batch(ObjectBatch(keys, values))
    members = ObjectBatch([key for key, group in records for _ in group], [item for group in values for item in group])
    offsets = np.array(list(accumulate(map(len, values), initial=0)))
    return GroupBatch(as_batch(ObjectBatch(keys, keys)).keys, offsets, as_batch(members))


def reduce_compile_time() -> None:
    """Disable LLVM's optimizer, and link each hand-written kernel instead of compiling it into every program."""

    def get_linkage(kernel: Kernel) -> Linkage:
        return Linkage.EXTERNAL if kernel.function.__module__.startswith("mapfold.") else Linkage.INTERNAL

    machine._OPTIMIZATION_LEVEL = 0
    code_cache._delete_expired_files = lambda directory: None  # The scan is slow with an entry for each program.
    Kernel.linkage = property(get_linkage, lambda kernel, linkage: None)


def _serve_checks(connection: Connection, unoptimized_cache_directory: str | None) -> None:
    if unoptimized_cache_directory:
        os.environ["XDG_CACHE_HOME"] = os.path.abspath(unoptimized_cache_directory)  # Jobs must not load this code.
        reduce_compile_time()
    os.environ[CHECKS_VARIABLE] = "1"  # A failed self-check or an error in the compiler then raises.
    limit_address_space(_CHECKER_MEMORY_BYTES)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    for program in iter(connection.recv, None):
        signal.setitimer(signal.ITIMER_PROF, _PROGRAM_TIMEOUT_S)  # The default action ends a native loop too.
        connection.send(check_program(program))


class IsolatedChecker:
    """Runs `check_program` in a child process, which is replaced after a crash.

    With an `unoptimized_cache_directory`, the child applies `reduce_compile_time` and caches its code there.
    """

    def __init__(self, unoptimized_cache_directory: str | None = None) -> None:
        self._unoptimized_cache_directory = unoptimized_cache_directory
        self._process = None
        self._connection = None
        self._program_count = 0

    def check_program(self, program: RandomProgram) -> CheckResult:
        """Return the result of checking `program`. A crash or a timeout is a failure."""
        if self._process is None:
            self._start_process()
        self._connection.send(program)
        self._program_count += 1
        try:
            check_result = self._connection.recv()
        except EOFError:
            self._process.join()
            exit_code = self._process.exitcode
            self._process = None
            return CheckResult("timeout" if exit_code == -signal.SIGPROF else f"crash with exit code {exit_code}")
        if self._program_count == _PROGRAMS_PER_PROCESS:
            self.close()
        return check_result

    def close(self) -> None:
        """Stop the child process, if there is one."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

    def _start_process(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        arguments = child_connection, self._unoptimized_cache_directory
        self._process = context.Process(target=_serve_checks, args=arguments, daemon=True)
        self._process.start()
        self._program_count = 0
        child_connection.close()
