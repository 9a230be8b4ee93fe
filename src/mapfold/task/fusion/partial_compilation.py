"""Run a chain as a record function and, if one of its steps cannot be compiled, still compile the steps before it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from mapfold.records.collector import Collector
from mapfold.task.context import OperatorContext
from mapfold.task.fusion.code_generator import generate_function
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind
from mapfold.task.input_iterator import InputIterator
from mapfold.task.operator_chain import ChainedOperator
from mapfold.task.record_functions import CompilationOptions
from mapfold.udf.operator import Operator, OutputSink
from mapfold.udf.statefulness import find_function_state

_MAX_PREFIX_STEP_COUNT = 8  # Each prefix that fails costs a translation, and an interpreted batch.


class RecordChainOperator(Operator):
    """Runs `chain` as one record function, which is generated in the task."""

    def __init__(self, chain: StepChain) -> None:
        self.chain = chain

    @cached_property
    def function(self) -> Callable[[Any, Any], Any]:
        """The record function that applies the steps."""
        return generate_function(self.chain)

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        context.apply_function(self.function, CompilationOptions(self.chain.code_key))


class PartlyCompiledOperator(RecordChainOperator):
    """Runs `chain` with as many of its first steps in compiled code as the JIT accepts."""

    def __init__(self, chain: StepChain) -> None:
        super().__init__(chain)
        self._has_failed = False

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        # A bad record's pairs and counters can be rolled back only if all steps run together.
        if not self._has_failed and not context.bad_records:
            if context.apply_function(self.function, CompilationOptions(self.chain.code_key, has_alternative=True)):
                return
            self._has_failed = True
        while self._has_failed and self._prefixes:
            prefix = self._prefixes[-1]
            prefix.output = batches.collector
            ChainedOperator(prefix, prefix.suffix).run(batches, emit, context)
            if not prefix.has_failed:
                return
            self._prefixes.pop()
        super().run(batches, emit, context)

    @cached_property
    def _prefixes(self) -> list[_PrefixOperator]:
        """The prefixes that have not failed, in ascending order of length."""
        steps = self.chain.steps
        # A prefix runs a batch ahead of the other steps, which would be visible through shared state.
        has_state = any(find_function_state(step.function) for step in steps if step.function)
        if has_state or self.chain.output_layout is Layout.TAGGED_PAIR:
            return []
        step_counts = range(1, min(len(steps), _MAX_PREFIX_STEP_COUNT + 1))
        return [_PrefixOperator(self, step_count) for step_count in step_counts if steps[step_count].function]


class _PrefixOperator(RecordChainOperator):
    """Runs the first `step_count` steps of `whole` in compiled code, for `suffix` to run the others on their output.

    Only scalars and their tuples pass between the two. A record that deoptimizes runs through all the steps at once, so
    its elements are never encoded, and its pairs go directly to `output`.
    """

    output: Collector

    def __init__(self, whole: RecordChainOperator, step_count: int) -> None:
        from mapfold.jit.task_io.output import require_scalars  # The JIT has been loaded by now.

        steps = whole.chain.steps[:step_count]
        last_step = Step(StepKind.MAP, require_scalars, label="")
        super().__init__(whole.chain._replace(steps=(*steps, last_step), output_layout=Layout.VALUE))
        producer = whole.chain._replace(steps=steps).last_producer
        self.suffix = RecordChainOperator(
            whole.chain._replace(steps=whole.chain.steps[step_count:], input_layout=Layout.VALUE, producer=producer)
        )
        self.has_failed = False
        self._whole_function = whole.function

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        def run_all_steps(key: Any, value: Any) -> None:
            if batches.collector.buffered_count:
                batches.collector.flush()
            self.output.write_all(self._whole_function(key, value))

        options = CompilationOptions(self.chain.code_key, has_alternative=True, substitute=run_all_steps)
        self.has_failed = not context.apply_function(self.function, options)
