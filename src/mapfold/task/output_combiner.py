"""Combine a reduce task's output by key before it is stored, when the next job only aggregates it."""

from typing import Any

from mapfold.records.batch import Batch
from mapfold.records.collector import Collector
from mapfold.records.key_types import KeyTypes
from mapfold.records.keys import normalize_key
from mapfold.task.combiner import Combiner
from mapfold.task.context import OperatorContext
from mapfold.task.hash_aggregation import HashAggregator
from mapfold.task.input_iterator import InputIterator
from mapfold.task.key_extractor import KeyExtractor
from mapfold.task.operator_runner import run_operator
from mapfold.task.operators import resolve_operator
from mapfold.udf.base import ReducerCode, UserCode
from mapfold.udf.operator import Operator, OutputSink


class OutputCombiner(Operator):
    """Applies `combiner` to the output of `producer`, as a map task would. The order of each key's values is kept.

    `producer` is the identity by default. At the end of `chain_operators`, it is all the preceding operators.
    """

    def __init__(self, combiner: ReducerCode, producer: Operator | None = None) -> None:
        self.combiner = combiner
        self.producer = producer

    @property
    def name(self) -> str:
        return f"combine with {resolve_operator(self.combiner).name}"

    def find_mutable_state(self) -> str | None:
        return resolve_operator(self.producer).find_mutable_state()

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        attempt = context.running_attempt
        budget = attempt.job.budget
        operator = resolve_operator(self.combiner)
        key_types = KeyTypes()
        key_extractor = KeyExtractor(UserCode(), 1, key_types)
        table = HashAggregator(Combiner(operator, attempt, key_types), key_extractor, emit, budget.combine_bytes)

        def add_batch(batch: Batch) -> None:
            values = batch.values if operator.aggregator is None else operator.aggregator.prepare(batch.values)
            table.add(Batch(batch.keys, values))

        with batches.redirect_output(Collector(add_batch, budget.native_batch_bytes, normalize_key)):
            run_operator(resolve_operator(self.producer), attempt, batches)
        table.flush()
