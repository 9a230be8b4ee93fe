"""Build the operator that runs a chain of element-wise steps."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.counters import Counter
from mapfold.jit.proofs.binary_folds import BinaryFold, find_binary_fold
from mapfold.kernels.buffers import IntArray
from mapfold.records.batch import Batch
from mapfold.records.collector import Collector
from mapfold.task.context import OperatorContext
from mapfold.task.fusion.batch_operator import MapBatchesOperator
from mapfold.task.fusion.partial_compilation import PartlyCompiledOperator, RecordChainOperator
from mapfold.task.fusion.projection import Projection, project_batch
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind
from mapfold.task.input_iterator import InputIterator, RecordIterator
from mapfold.task.operator_chain import ChainedOperator
from mapfold.task.operator_runner import run_operator
from mapfold.task.operators import resolve_operator
from mapfold.task.output_combiner import OutputCombiner
from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.base import MapperCode, ReducerCode
from mapfold.udf.operator import Operator, OutputSink

_MAX_FLAT_MAP_COUNT = 16  # Each is a loop, and Python rejects a function with 20 nested blocks.


class FusedOperator(Operator):
    """Runs the steps of `chain` on whole columns if it can, and otherwise as one record function.

    A `Dataset` declares its functions stateless: as in PySpark, the division of the input among tasks is unspecified.
    """

    def __init__(self, chain: StepChain) -> None:
        self.chain = chain
        self._record_operator = PartlyCompiledOperator(chain)
        self._selectors: dict[int, RecordChainOperator] = {}  # By step count, which can depend on the input's types.

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedOperator, (self.chain,)  # The generated function belongs in no package and no fingerprint.

    @property
    def name(self) -> str:
        return self.chain.name

    @property
    def function(self) -> Callable[[Any, Any], Any]:
        """The record function that applies the steps."""
        return self._record_operator.function

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        for batch in batches:
            projection = project_batch(self.chain, batch) if isinstance(batch, Batch) else None
            if projection is None:
                batches.unread_batch()
                self._record_operator.run(batches, emit, context)
                return
            if projection.selector is None:
                emit(Batch(projection.keys, projection.values), source_rows=range(len(batch)))
            else:
                self._emit_selected_rows(batch, projection, batches.collector, context)

    def find_mutable_state(self) -> None:
        return None

    @cached_property
    def integer_fold(self) -> Aggregator | None:  # type: ignore[override]  # A cached property is writable.
        return None if self._fold is None else self._fold.aggregator

    def can_fold(self, values: pa.Array) -> bool:
        return self._fold is not None and self._fold.accepts_values(values)

    @cached_property
    def _fold(self) -> BinaryFold | None:
        match self.chain.steps:
            case [Step(StepKind.REDUCE_BY_KEY, function)]:
                return find_binary_fold(function)
        return None

    def _emit_selected_rows(
        self, batch: Batch, projection: Projection, output: Collector, context: OperatorContext
    ) -> None:
        """Run the selector of `projection` on `batch`, and send the rows that it keeps to `output`."""
        unsent_rows: IntArray = np.arange(0)

        def gather_rows(selection: Batch) -> None:
            nonlocal unsent_rows  # The collector sends the pairs of one flush in several slices if they are large.
            rows = unsent_rows if len(unsent_rows) else collector.get_source_rows()
            rows, unsent_rows = np.split(rows, [len(selection)])
            keys = selection.keys if projection.keys is None else projection.keys.take(rows)
            values = projection.values if len(rows) == len(batch) else projection.values.take(rows)
            output.send_batch(Batch(keys, values), rows)

        assert projection.selector is not None
        selector = self._selectors.setdefault(len(projection.selector.steps), RecordChainOperator(projection.selector))
        collector = output.create_similar(gather_rows)
        run_operator(selector, context.running_attempt, RecordIterator([batch], collector, Counter()))
        collector.close()


def fuse_steps(chain: StepChain) -> Operator:
    """Return the operator that runs `chain` as a mapper, or as a combiner or a reducer on `(key, values)` elements."""
    return chain_operators(*_iter_operators(chain))


def chain_operators(first: MapperCode | ReducerCode | None, *others: Operator) -> Operator:
    """Return the operator that runs `first`, and then each of the stateless mappers `others` on the previous output."""
    operator = resolve_operator(first)
    if not others:
        return operator
    if isinstance(others[-1], OutputCombiner):  # Its table must outlast the batches.
        return OutputCombiner(others[-1].combiner, chain_operators(operator, *others[:-1]))
    if isinstance(operator, ChainedOperator):
        return chain_operators(operator.first, operator.second, *others)
    return ChainedOperator(operator, chain_operators(*others))


def _iter_operators(chain: StepChain) -> Iterator[Operator]:
    """Yield the operators of `chain`, divided at each `MAP_BATCHES` step and where its loops nest too deeply."""
    steps: list[Step] = []
    for step in chain.steps:
        is_batch_step = step.kind is StepKind.MAP_BATCHES
        if is_batch_step or sum(item.kind is StepKind.FLAT_MAP for item in steps) == _MAX_FLAT_MAP_COUNT:
            assert chain.output_layout is not Layout.TAGGED_PAIR, "the input keys do not pass a division"
            if steps or chain.input_layout is not Layout.VALUE:
                yield FusedOperator(chain._replace(steps=tuple(steps), output_layout=Layout.VALUE))
            producer = step if is_batch_step else steps[-1]
            chain = chain._replace(input_layout=Layout.VALUE, producer=producer)
            steps = []
        if is_batch_step:
            yield MapBatchesOperator(step)
        else:
            steps.append(step)
    if steps or not chain.steps or chain.output_layout is not Layout.VALUE:
        yield FusedOperator(chain._replace(steps=tuple(steps)))
