"""The operators that run user code, and `resolve_operator`, which selects one from the type of the code."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.errors import RowError, truncated_repr
from mapfold.records.batch import Batch, as_batch
from mapfold.records.columns import concat_columns
from mapfold.shipping.job_package import get_loaded_job
from mapfold.shuffle.grouping import GroupBatch, SpillableGroup
from mapfold.task.bisection import bisect_failed_rows
from mapfold.task.context import OperatorContext
from mapfold.task.input_iterator import InputIterator, RecordIterator
from mapfold.task.operator_chain import ChainedOperator
from mapfold.task.record_functions import is_jit_enabled
from mapfold.task.spec import JobSpec
from mapfold.task.state_check import reject_undetected_state
from mapfold.udf import statefulness
from mapfold.udf.aggregator_base import Aggregator, HolisticAggregator
from mapfold.udf.base import BatchFunction, Mapper, MapperCode, Reducer, ReducerCode, UserCode
from mapfold.udf.operator import Operator, OutputSink


def resolve_operator(code: MapperCode | ReducerCode | None) -> Operator:
    """Return the operator that runs `code` as a mapper, a combiner or a reducer. None is the identity."""
    match code:
        case None:
            return IdentityOperator()
        case Operator():
            return code
        case Aggregator():
            return AggregateOperator(code)
        case Mapper() | Reducer():
            return ClassOperator(code)
        case type() if issubclass(code, Mapper | Reducer):
            return ClassOperator(code)
        case BatchFunction():
            return BatchFunctionOperator(code)
        case _:
            return RecordFunctionOperator(code)


def find_mutable_state(code: MapperCode | ReducerCode | None) -> str | None:
    """Return a clause that says how `code` can keep state between records or keys, or None if it cannot."""
    return resolve_operator(code).find_mutable_state()


def find_reducer_state(code: ReducerCode | None) -> str | None:
    """Return the result of `find_mutable_state`, or None if the reducer `code` is provably stateless."""
    reason = find_mutable_state(code)
    if reason is None or isinstance(code, Operator):
        return reason
    from mapfold.jit.proofs.statelessness import is_proved_stateless

    return None if is_proved_stateless(code) else reason


class ShuffleOperators(NamedTuple):
    """The operators on the two sides of a job's shuffle.

    Attributes:
        combiner: The operator that map tasks apply to their output, if any.
        reducer: The operator that reduce tasks apply.
        is_self_combining: Whether `combiner` is the built-in reducer, so that map output contains partial results.
    """

    combiner: Operator | None
    reducer: Operator
    is_self_combining: bool = False

    @property
    def has_user_combiner(self) -> bool:
        return self.combiner is not None and not self.is_self_combining


def resolve_shuffle_operators(code: UserCode) -> ShuffleOperators:
    """Return the combiner and the reducer of `code`. A built-in reducer is its own combiner by default."""
    reducer = resolve_operator(code.reducer)
    if isinstance(reducer, ChainedOperator):
        operators = resolve_shuffle_operators(code._replace(reducer=reducer.first))
        return operators._replace(reducer=ChainedOperator(operators.reducer, reducer.second))
    if reducer.aggregator is not None and (code.combiner is None or code.combiner is code.reducer):
        if code.sort_values:
            return ShuffleOperators(None, reducer)
        return ShuffleOperators(
            reducer, AggregateOperator(reducer.aggregator, is_input_prepared=True), is_self_combining=True
        )
    combiner = None if code.combiner is None else resolve_operator(code.combiner)
    return ShuffleOperators(combiner, reducer)


def get_map_aggregator(code: UserCode) -> Aggregator | None:
    """Return the aggregator whose `prepare` the maps of `code` apply to their values, if any."""
    combiner = resolve_shuffle_operators(code).combiner
    return None if combiner is None else combiner.aggregator


def resolve_map_combiner(job: JobSpec) -> Operator | None:
    """Return the combiner that the maps of `job` apply, with its `integer_fold` if the JIT recognizes one."""
    combiner = resolve_shuffle_operators(job.code).combiner
    if isinstance(combiner, ClassOperator | RecordFunctionOperator) and is_jit_enabled(job):
        from mapfold.jit.proofs.folds import find_integer_fold

        combiner.integer_fold = find_integer_fold(job.code.combiner)
    return combiner


class IdentityOperator(Operator):
    """Forwards its input. Unless this starts a chain, a reduce task copies its merged input instead of running it."""

    is_identity = True

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        for batch in batches:
            if not isinstance(batch, GroupBatch):
                emit(as_batch(batch), source_rows=range(len(batch)))
                continue
            for members in batch.members if isinstance(batch.members, SpillableGroup) else [batch.members]:
                emit(Batch(members.keys, members.values))

    def find_mutable_state(self) -> None:
        return None


class ClassOperator(Operator):
    """Runs a subclass or an instance of `Mapper` or `Reducer`."""

    def __init__(self, code: Mapper | Reducer | type[Mapper | Reducer]) -> None:
        self._code = code

    @property
    def name(self) -> str:
        code_class = self._code if isinstance(self._code, type) else type(self._code)
        return code_class.__name__

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        instance = self._code() if isinstance(self._code, type) else self._code
        context.write_all(instance.run(context.user_context))


class _FunctionOperator(Operator):
    """An operator whose statefulness is inferred from the references of its function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @property
    def name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def find_mutable_state(self) -> str | None:
        return statefulness.find_function_state(self._function)

    def monitor_state(self, conf: Configuration) -> AbstractContextManager[None]:
        return reject_undetected_state(self._function, conf, get_loaded_job().user_packages)


class RecordFunctionOperator(_FunctionOperator):
    """Calls a function for each record or group."""

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        context.apply_function(self._function)


class BatchFunctionOperator(_FunctionOperator):
    """Calls a `batch` function with the Arrow arrays of each input batch."""

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        def process_batch(keys: pa.Array, values: pa.Array) -> None:
            for output_keys, output_values in self._iter_results(keys, values):
                context.write_batch(output_keys, output_values)

        for keys, values in batches.iter_arrays():
            if context.bad_records and isinstance(batches, RecordIterator):
                context.bad_records.run_batch(process_batch, keys, values, batches)
                continue
            try:
                process_batch(keys, values)
            except Exception as error:
                if error is not batches.collector.failure:
                    batches.failed_row_range = self._find_failed_rows(keys, values, error)
                raise

    def _iter_results(self, keys: pa.Array, values: pa.Array) -> Iterator[tuple[Any, Any]]:
        """Call the function, and yield each `(keys, values)` tuple that it returns or yields."""
        result = self._function(keys, values)
        if result is None:
            return
        outputs = result if isinstance(result, Iterator | list) else [result]
        for output in outputs:
            if not isinstance(output, tuple) or len(output) != 2:
                raise RowError(f"a batch function must return or yield (keys, values), not {truncated_repr(output)}")
            yield output

    def _find_failed_rows(self, keys: pa.Array, values: pa.Array, error: Exception) -> range:
        """Return the first minimal range of rows on which the function raises an exception of `error`'s type."""

        def run_rows(rows: range) -> Exception | None:
            try:
                for _ in self._iter_results(keys[rows.start : rows.stop], values[rows.start : rows.stop]):
                    pass
            except Exception as rows_error:
                if type(rows_error) is type(error):
                    return rows_error
            return None

        failed_rows, _ = next(bisect_failed_rows(range(len(keys)), error, run_rows))
        return failed_rows


class AggregateOperator(Operator):
    """Runs a built-in reducer. With `is_input_prepared`, the map tasks have already applied its `prepare`."""

    def __init__(self, aggregator: Aggregator, is_input_prepared: bool = False) -> None:
        self.aggregator = None if isinstance(aggregator, HolisticAggregator) else aggregator
        self._reducer = aggregator
        self._is_input_prepared = is_input_prepared

    @property
    def name(self) -> str:
        return repr(self._reducer)

    def run(self, batches: InputIterator[GroupBatch], emit: OutputSink, context: OperatorContext) -> None:
        for groups in batches:
            results = self._reducer.finish(self._fold_groups(groups, context))
            emit(Batch(groups.keys, results), source_rows=range(len(groups)))

    def find_mutable_state(self) -> None:
        return None

    def _fold_groups(self, groups: GroupBatch, context: OperatorContext) -> pa.Array:
        if isinstance(groups.members, SpillableGroup):
            if isinstance(self._reducer, HolisticAggregator):
                limit_bytes = context.job.budget.group_bytes
                return self._reducer.fold_large_group(groups.members, context.scratch_directory, limit_bytes)
            return self._fold_spillable_group(groups.members)
        group_indices = np.repeat(np.arange(len(groups)), np.diff(groups.offsets))
        return self._reducer.fold(self._prepare_values(groups.members.values), group_indices, len(groups))

    def _fold_spillable_group(self, group: SpillableGroup) -> pa.Array:
        partial_results: list[pa.Array] = []
        for batch in group:
            values = concat_columns([*partial_results, self._prepare_values(batch.values)])
            partial_results = [self._reducer.fold(values, np.zeros(len(values), np.int64), 1)]
        return partial_results[0]

    def _prepare_values(self, values: pa.Array) -> pa.Array:
        return values if self._is_input_prepared else self._reducer.prepare(values)
