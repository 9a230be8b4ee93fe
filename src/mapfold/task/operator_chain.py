"""Run one operator on the output of another in the same task, as Hadoop's `ChainMapper` and `ChainReducer` do."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from mapfold.conf.configuration import Configuration
from mapfold.counters import Counter
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.collector import Collector
from mapfold.task.context import OperatorContext
from mapfold.task.input_iterator import InputIterator, RecordIterator
from mapfold.task.operator_runner import run_operator
from mapfold.udf.operator import Operator, OutputSink


class ChainedOperator(Operator):
    """Runs `first` once, and `second` as a mapper on each of its output batches. `second` must be stateless."""

    def __init__(self, first: Operator, second: Operator) -> None:
        self.first = first
        self.second = second

    @property
    def name(self) -> str:
        return f"{self.first.name}.{self.second.name}"

    def find_mutable_state(self) -> str | None:
        return self.first.find_mutable_state()

    def monitor_state(self, conf: Configuration) -> AbstractContextManager[None]:
        return self.first.monitor_state(conf)

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        attempt = context.running_attempt
        output_collector = batches.collector

        def run_second(batch: Batch) -> None:
            records = RecordIterator([_add_input_offsets(batch, batches)], output_collector, Counter())
            run_operator(self.second, attempt, records)

        with batches.redirect_output(Collector(run_second, attempt.job.budget.native_batch_bytes)):
            run_operator(self.first, attempt, batches)


def _add_input_offsets(batch: Batch, batches: InputIterator[Any]) -> Batch:
    """Return `batch` with the file and the offsets of the records of `batches` that it came from, if they are known."""
    input_batch = batches.current_batch
    source_rows = batches.collector.get_source_rows()
    if not isinstance(input_batch, Batch | ObjectBatch) or input_batch.offsets is None:
        return batch
    offsets = input_batch.offsets[source_rows] if len(source_rows) == len(batch) else None
    return replace(batch, file=input_batch.file, offsets=offsets)
