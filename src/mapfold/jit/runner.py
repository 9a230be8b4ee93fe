"""Decide, for each batch and each record, between compiled code and the interpreter."""

import logging
import os
from collections import Counter as Histogram
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mapfold.counters import Counters
from mapfold.jit.compiler import CompiledFunction, InputColumns, compile_function, locate_function
from mapfold.jit.emitter import Limitation
from mapfold.jit.executor import NativeExecutor
from mapfold.jit.self_check import verify_function
from mapfold.jit.task_io.columns import merge_shapes
from mapfold.jit.task_io.context import TaskInterface
from mapfold.jit.translator import FunctionSizeError, NotCompilableError
from mapfold.native.loader import CHECKS_VARIABLE
from mapfold.records.collector import Collector
from mapfold.stats import CompilationNote, get_function_name

logger = logging.getLogger(__name__)

_MAX_COMPILATION_COUNT = 8
_TOLERATED_DEOPTIMIZATION_COUNT = 1000


@dataclass
class FunctionHistory:
    """The compilation statistics of a function, over all of its runs in one attempt. A combiner runs many times.

    Attributes:
        records_per_deoptimization: The number of records on which compiled code saves what one deoptimization costs.
        variants: The code for each shape of input.
        instance: The object whose method the variants were compiled for, if the function is a method.
        limitation_counts: The number of records that have deoptimized at each construct. None is for failed guards.
        failure: The reason for the permanent fallback to the interpreter, if any.
        reported_counts: The compiled and the deoptimized records that the task's counters already include.
    """

    records_per_deoptimization: int = 32
    variants: list[CompiledFunction] = field(default_factory=list)
    instance: object = None
    compilation_count: int = 0
    compiled_record_count: int = 0
    deoptimized_record_count: int = 0
    spilled_group_count: int = 0
    limitation_counts: Histogram[Limitation | None] = field(default_factory=Histogram)
    failure: str | None = None
    reported_counts: tuple[int, int] = (0, 0)

    def describe_deoptimizations(self) -> str:
        """Return a phrase that names the most frequent cause of deoptimization, or "" if there has been none."""
        if not self.limitation_counts:
            return ""
        [(limitation, _)] = self.limitation_counts.most_common(1)
        return f"mostly at {limitation}" if limitation else "mostly on an exception or an unusual value"

    def create_note(self, role: str, function: object) -> CompilationNote:
        """Return what the job's summary says about `function`, which has `role`."""
        name = get_function_name(function)
        return CompilationNote(role, name, not self.failure, self.failure or self.describe_deoptimizations())


class ExecutionEnvironment(NamedTuple):
    """The destinations of a function's pairs and counters, its task, and the memory limit of its temporaries."""

    collector: Collector
    counters: Counters
    task: TaskInterface | None
    memory_bytes: int


class InterpreterCallbacks(NamedTuple):
    """Two functions that interpret the records from the collector's `record_count` up to their argument.

    `run_records` handles bad records as the job says, and `check_records` lets every exception propagate.
    """

    run_records: Callable[[int], None]
    check_records: Callable[[int], None]


class TieredRunner:
    """Runs `function(key, value, *extra_arguments)` in compiled code until too many records deoptimize."""

    def __init__(
        self,
        function: Callable[..., Any],
        extra_arguments: tuple[object, ...],
        environment: ExecutionEnvironment,
        history: FunctionHistory,
    ) -> None:
        self._function = function
        self._extra_arguments = extra_arguments
        self._environment = environment
        self._history = history
        self._executor: NativeExecutor | None = None
        self._checked_stop_row = 0  # The end of the records that the last self-check has tried.
        self._should_retry = False  # Whether the last failure to compile may depend on the function's first call.
        instance = getattr(function, "__self__", None)
        if instance is not history.instance:
            history.variants = [
                variant for variant in history.variants if not variant.translation.bindings.depends_on(history.instance)
            ]
            history.compilation_count = len(history.variants)
            history.instance = instance

    def run_batch(
        self, columns: InputColumns, interpreter: InterpreterCallbacks, has_batch_ended: Callable[[], bool]
    ) -> None:
        """Process the records of `columns` from the collector's `record_count` on, and return early after a failure.

        The caller interprets what remains. `has_batch_ended` tells whether user code has advanced the input.
        """
        history = self._history
        collector = self._environment.collector
        executor = self._prepare_executor(columns, interpreter)
        if executor is None and self._should_retry and collector.record_count + 1 < columns.record_count:
            # The first call may load a table or import a module, after which the function can be compiled.
            interpreter.run_records(collector.record_count + 1)
            if has_batch_ended():
                return
            history.failure = None
            executor = self._prepare_executor(columns, interpreter)
            history.deoptimized_record_count += executor is not None
        while executor is not None:
            start_row = collector.record_count
            is_complete = executor.run_records(columns.record_count)
            history.compiled_record_count += collector.record_count - start_row
            if is_complete:
                return
            history.deoptimized_record_count += 1
            history.limitation_counts[executor.last_limitation] += 1
            interpreter.run_records(collector.record_count + 1)
            if self._has_too_many_deoptimizations():
                history.failure = f"too many records deoptimized, {history.describe_deoptimizations()}"
            if history.failure or has_batch_ended() or collector.record_count == columns.record_count:
                return
            needs_check = not executor.function.is_verified and collector.record_count >= self._checked_stop_row
            if needs_check or executor.function.translation.bindings.find_change():
                executor = self._prepare_executor(columns, interpreter)

    def _has_too_many_deoptimizations(self) -> bool:
        history = self._history
        surplus_count = history.deoptimized_record_count - _TOLERATED_DEOPTIMIZATION_COUNT
        return surplus_count * history.records_per_deoptimization > history.compiled_record_count

    def _prepare_executor(self, columns: InputColumns, interpreter: InterpreterCallbacks) -> NativeExecutor | None:
        """Return the executor of verified code for `columns`, or record in the history why there is none."""
        collector, counters, _, memory_bytes = self._environment
        collector.flush()  # An error in the sink must not be mistaken for the compiler's.
        try:
            function = self._select_variant(columns)
            if self._executor is None or self._executor.function is not function:
                self._executor = NativeExecutor(function, collector, counters.get_counter, memory_bytes)
            self._executor.load_batch(columns)
            if not function.is_verified:
                self._checked_stop_row = verify_function(
                    self._executor, columns, collector, counters, interpreter.check_records
                )
        except NotCompilableError as error:
            self._history.failure = str(error)
            self._should_retry = not (self._history.variants or isinstance(error, FunctionSizeError))
            return None
        except Exception as error:
            if os.environ.get(CHECKS_VARIABLE):
                raise
            self._should_retry = False
            self._history.failure = f"an error in the compiler: {error}"
            file, line = locate_function(self._function)
            logger.warning("the function at %s:%d runs in the interpreter after %s", file, line, self._history.failure)
            return None
        return self._executor

    def _select_variant(self, columns: InputColumns) -> CompiledFunction:
        history = self._history
        shape = columns.describe_shape()
        reason = "the types of the input keep changing"
        for variant in history.variants:
            merged_shape = merge_shapes(variant.shape, shape)
            if merged_shape is not None:
                change = variant.translation.bindings.find_change()
                if merged_shape == variant.shape and not change:
                    return variant
                history.variants.remove(variant)
                shape = merged_shape
                reason = change or reason
                break
        if history.compilation_count == _MAX_COMPILATION_COUNT:
            raise NotCompilableError(Limitation(locate_function(self._function), reason))
        history.compilation_count += 1
        variant = compile_function(self._function, self._extra_arguments, columns, shape, self._environment.task)
        history.variants.append(variant)
        return variant
