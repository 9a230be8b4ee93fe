"""Apply a key function or a partitioner to a whole column in compiled code."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.counters import Counters
from mapfold.jit.compiler import InputColumns
from mapfold.jit.emitter import Emitter
from mapfold.jit.records import RecordType
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runner import ExecutionEnvironment, FunctionHistory, InterpreterCallbacks, TieredRunner
from mapfold.jit.types import FLOAT, INT, OBJECT, SCALAR_TYPES, STR, TupleType, UnionType
from mapfold.jit.values import Value, create_tuple
from mapfold.kernels.record_loop import BatchReader, call_for_records
from mapfold.records.batch import Batch
from mapfold.records.collector import Collector
from mapfold.records.column_readers import create_reader
from mapfold.records.column_types import has_object_field
from mapfold.records.keys import Descending

_BATCH_BYTES = 1 << 30  # The keys of one column are one batch.
_MAX_DISCARDED_COLUMN_COUNT = 8


class _DeoptimizedError(Exception):
    """The key function has deoptimized for some row of the column."""


class CompiledKeyFunction:
    """Computes `function(row, *extra_arguments)` for the rows of a column, if no row deoptimizes.

    It runs as a mapper whose pairs are each key without its `Descending` wrappers, and the positions of those.
    """

    def __init__(self, function: Callable[..., Any], extra_arguments: tuple[object, ...], memory_bytes: int) -> None:
        def emit_key(row: Any, _: Any) -> Iterator[tuple[Any, int]]:
            yield split_directions(function(row, *extra_arguments))

        emit_key.__wrapped__ = function  # type: ignore[attr-defined]
        self.history = FunctionHistory()
        self._emit_key = emit_key
        self._discarded_column_count = 0
        self._batches: list[Batch] = []
        self._collector = Collector(self._batches.append, _BATCH_BYTES)
        environment = ExecutionEnvironment(self._collector, Counters(), None, memory_bytes)
        self._runner = TieredRunner(emit_key, (), environment, self.history)

    def compute_keys(self, column: pa.Array) -> Any | None:
        """Return a column, or a tuple or `Descending` of columns. Return None if the interpreter must compute them."""
        if self.history.failure or not len(column):
            return None
        collector = self._collector
        reader = create_reader(column)
        records = BatchReader(keys=reader, values=reader, row_count=len(column), writer=collector.writer)
        interpreter = InterpreterCallbacks(_reject_record, partial(call_for_records, self._emit_key, None, records))
        is_complete = False
        try:
            self._runner.run_batch(InputColumns(len(column), reader, reader), interpreter, lambda: False)
            is_complete = collector.record_count == len(column)
        except _DeoptimizedError:
            pass
        collector.end_records()
        batches = self._batches.copy()
        self._batches.clear()
        if is_complete and len(batches) == 1 and not has_object_field(batches[0].keys.type):
            layouts = pc.unique(batches[0].values).to_pylist()
            if len(layouts) == 1:
                return _restore_directions(batches[0].keys, layouts[0])
        self._discarded_column_count += 1
        if self._discarded_column_count == _MAX_DISCARDED_COLUMN_COUNT:
            self.history.failure = "too many batches had a key that needs the interpreter"
        return None


def split_directions(key: Any) -> tuple[Any, int]:
    """Return `key` without `Descending` wrappers, and a mask: bit 0 if it has one, and bit i + 1 if its field i has."""
    if type(key) is Descending:
        return key.key, 1
    if type(key) is not tuple:
        return key, 0
    mask = sum(2 << index for index, field in enumerate(key) if type(field) is Descending)
    return tuple(field.key if type(field) is Descending else field for field in key), mask


def _restore_directions(keys: pa.Array, mask: int) -> Any:
    if mask <= 1:
        return Descending(keys) if mask else keys
    return tuple(Descending(field) if mask & 2 << index else field for index, field in enumerate(keys.flatten()))


def _reject_record(stop_row: int) -> None:
    raise _DeoptimizedError


@add_rule(Descending)
def _create_descending(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) != 1 or call.keywords or not call.types[0].is_storable:
        return None
    fields = create_tuple(call.arguments)
    assert isinstance(fields.type, TupleType)
    return emitter.assign(fields.code, RecordType(Descending, ("key",), fields.type))


@add_rule(split_directions)
def _split_directions(emitter: Emitter, call: Call) -> Value:
    def unwrap_field(field: Value) -> Value:
        field = emitter.load_attribute(field, "key") if field.type.python_type is Descending else field
        return _require_scalars(emitter, field)

    [key] = call.arguments
    if not isinstance(key.type, TupleType):
        return create_tuple([unwrap_field(key), emitter.load_constant(int(key.type.python_type is Descending))])
    mask = sum(2 << index for index, item in enumerate(key.type.items) if item.python_type is Descending)
    return create_tuple([create_tuple(list(map(unwrap_field, key.items))), emitter.load_constant(mask)])


def _require_scalars(emitter: Emitter, key: Value) -> Value:
    """Return `key`, under a guard that it consists of scalars. The collector would normalize anything else."""
    if isinstance(key.type, TupleType):
        return create_tuple([_require_scalars(emitter, item) for item in key.items])
    if isinstance(key.type, UnionType):
        return emitter.split_union(key, partial(_require_scalars, emitter))
    if key.type == OBJECT:
        return emitter.unbox(key, UnionType((STR, INT, FLOAT)))
    if key.type not in SCALAR_TYPES.values():
        emitter.deoptimize(f"a key that contains a {key.type.python_type.__name__}")
    return key
