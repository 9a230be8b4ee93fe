"""Run the mapper, combiner or reducer of an mrjob step in compiled code, if it writes with the JSON protocol."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from mrjob.job import MRJob
from mrjob.protocol import StandardJSONProtocol, StandardJSONValueProtocol, TextValueProtocol

from mapfold.adapters.mrjob.task_environment import ReporterStream
from mapfold.conf.settings.streaming import REPORTER_PREFIX
from mapfold.jit.compiler import InputColumns
from mapfold.jit.emitter import Emitter
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runner import ExecutionEnvironment, FunctionHistory, InterpreterCallbacks, TieredRunner
from mapfold.jit.task_io.context import TaskInterface
from mapfold.jit.types import BOOL, FLOAT, INT, NEVER, NONE, OBJECT, STR, ListType, TupleType, Type, UnionType
from mapfold.jit.values import Value, create_tuple
from mapfold.kernels.chunks import Offsets
from mapfold.kernels.column_reader import ColumnReader
from mapfold.kernels.record_loop import BatchReader, call_for_records
from mapfold.records.batch import Batch
from mapfold.records.collector import Collector
from mapfold.records.column_readers import create_range_reader, create_reader
from mapfold.shuffle.grouping import GroupBatch, RepeatedKeyRows
from mapfold.task.context import OperatorContext, context
from mapfold.task.progress_counter import ProgressCounter
from mapfold.task.values import create_values_factory

# Each deoptimization flushes the compiled pairs to the protocol, to keep their order.
_RECORDS_PER_DEOPTIMIZATION = 256
_PLAIN_COUNTER_NAME = re.compile(r"\w([\w .:/-]*\w)?")  # Such a name survives a `reporter:counter:` line unchanged.


# `interpret_rows(start, stop)` runs mrjob's protocols and the job's method on a range of the lines or groups.
type RowInterpreter = Callable[[int, int], None]


class CompiledMethod:
    """Applies a job's `method` to input in `input_protocol`, and sends batches of unencoded pairs to `sink`."""

    def __init__(
        self,
        method: Callable[..., Any],
        input_protocol: type,
        sink: Callable[[Batch], None],
        operator_context: OperatorContext,
        stderr: ReporterStream,
    ) -> None:
        call_method = _CALLERS[input_protocol]

        def process_record(input_key: Any, input_value: Any) -> Iterator[tuple[Any, Any]]:
            for key, value in call_method(method, input_key, input_value) or ():
                yield require_json_types(key), require_json_types(value)

        process_record.__wrapped__ = method  # type: ignore[attr-defined]
        budget = operator_context.job.budget
        self.history = FunctionHistory(records_per_deoptimization=_RECORDS_PER_DEOPTIMIZATION)
        self._process_record = process_record
        self._stderr = stderr
        self._advance_progress = operator_context.advance_progress
        self._collector = Collector(sink, budget.batch_bytes)
        task = TaskInterface(operator_context.user_context, context)
        environment = ExecutionEnvironment(self._collector, operator_context.counters, task, budget.jit_bytes)
        self._runner = TieredRunner(process_record, (), environment, self.history)

    def map_lines(self, lines: pa.BinaryArray, interpret_rows: RowInterpreter) -> None:
        """Apply the mapper to `lines`."""
        reader = create_reader(lines.view(pa.string()))
        self._run_batch(InputColumns(len(lines), reader, reader), reader, interpret_rows)

    def reduce_groups(self, keys: pa.Array, offsets: Offsets, values: pa.Array, interpret_rows: RowInterpreter) -> None:
        """Apply the combiner or reducer to each of `keys`, with the `values` between its `offsets`."""
        groups = GroupBatch(keys, offsets, RepeatedKeyRows(keys, offsets, values))
        group_reader = create_range_reader(offsets, create_values_factory(groups, ProgressCounter()))
        columns = InputColumns(len(keys), create_reader(keys), create_reader(values), offsets)
        self._run_batch(columns, group_reader, interpret_rows)

    def _run_batch(self, columns: InputColumns, object_reader: ColumnReader, interpret_rows: RowInterpreter) -> None:
        """Process `columns`. For the self-check, `object_reader` has the second argument of each record."""
        collector = self._collector
        row_count = columns.record_count
        records = BatchReader(keys=columns.keys, values=object_reader, row_count=row_count, writer=collector.writer)

        def run_records(stop_row: int) -> None:
            collector.flush()
            if collector.record_count < stop_row:
                interpret_rows(collector.record_count, stop_row)
            collector.builder.record_count = stop_row
            self._stderr.process_buffered_lines()

        def check_records(stop_row: int) -> None:
            call_for_records(self._process_record, None, records, stop_row)
            self._stderr.process_buffered_lines()

        self._stderr.process_buffered_lines()  # Earlier increments must not count as the self-check's.
        if row_count and not self.history.failure:
            self._runner.run_batch(columns, InterpreterCallbacks(run_records, check_records), lambda: False)
        run_records(row_count)
        collector.end_records()
        self._advance_progress()


def _call_with_text(mapper: Callable[..., Any], _: Any, line: str) -> Any:
    return mapper(None, line.rstrip("\r\n"))


def _call_with_json(mapper: Callable[..., Any], _: Any, line: str) -> Any:
    return mapper(None, json.loads(line.rstrip("\r\n")))


def _call_with_group(reducer: Callable[..., Any], key: Any, values: Any) -> Any:
    return reducer(key, iter(values))


# The compiled equivalent of each input protocol. The keys and values of JSON pairs are decoded beforehand.
_CALLERS: dict[type, Callable[[Any, Any, Any], Any]] = {
    TextValueProtocol: _call_with_text,
    StandardJSONValueProtocol: _call_with_json,
    StandardJSONProtocol: _call_with_group,
}


def require_json_types(item: Any) -> Any:
    """Return `item`. Compiled code deoptimizes if JSON may reject it, so that the error names the right line."""
    return item


@add_rule(require_json_types)
def _translate_json_check(emitter: Emitter, call: Call) -> Value:
    return _require_json_value(emitter, call.arguments[0])


def _require_json_value(emitter: Emitter, item: Value) -> Value:
    if _is_json_type(item.type):
        return item
    if isinstance(item.type, TupleType):
        return create_tuple([_require_json_value(emitter, field) for field in item.items])
    if isinstance(item.type, UnionType):
        return emitter.split_union(item, partial(_require_json_value, emitter))
    if item.type != OBJECT:
        emitter.deoptimize(f"writing a {item.type.python_type.__name__} with the JSON protocol")
    return emitter.unbox(item, UnionType((STR, INT, FLOAT)))


def _is_json_type(item_type: Type) -> bool:
    if isinstance(item_type, ListType):
        return _is_json_type(item_type.item)
    if isinstance(item_type, TupleType):
        return all(map(_is_json_type, item_type.items))
    if isinstance(item_type, UnionType):
        return all(map(_is_json_type, item_type.members))
    return item_type in (BOOL, FLOAT, INT, NEVER, NONE, STR)


@add_rule(MRJob.increment_counter)
def _translate_increment(emitter: Emitter, call: Call) -> Value | None:
    """Increment the task's counter directly, in place of writing a line for the stderr parser."""
    names = call.arguments[1:3]
    amounts = [*call.arguments[3:], *call.keywords.values()]
    if len(names) != 2 or len(amounts) > 1 or call.keywords.keys() - {"amount"}:
        return None
    if not all(
        name.type == STR and name.is_constant and _PLAIN_COUNTER_NAME.fullmatch(name.constant) for name in names
    ):
        emitter.deoptimize("a counter whose name is computed or has special characters")
    if REPORTER_PREFIX.get_value(context().conf) != REPORTER_PREFIX.default:
        emitter.deoptimize(f"a counter under a custom {REPORTER_PREFIX.name}")
    counter = emitter.call_method(emitter.call(emitter.load_constant(context), []), "counter", names)
    return emitter.call_method(counter, "increment", amounts)
