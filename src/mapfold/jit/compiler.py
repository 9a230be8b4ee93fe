"""Compile a record function for the columns of one input batch."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

from mapfold.jit.emitter import Emitter, SourceLine
from mapfold.jit.task_io.columns import ColumnShape, CompiledColumn, GroupType, describe_column, read_cell
from mapfold.jit.task_io.context import TaskInterface
from mapfold.jit.task_io.output import write_result
from mapfold.jit.task_io.record_loop import LoopState
from mapfold.jit.translator import ENTRY_POINT_NAME, Translation, translate_record
from mapfold.kernels import column_reader as kinds
from mapfold.kernels.buffers import IntArray
from mapfold.kernels.column_reader import ColumnReader
from mapfold.kernels.object_reader import read_rows
from mapfold.native.language import compile_source

logger = logging.getLogger(__name__)

_SAMPLE_ROW_COUNT = 100


class InputColumns(NamedTuple):
    """One batch of `record_count` records or groups, with the fields that `LoopState` describes."""

    record_count: int
    keys: ColumnReader
    values: ColumnReader
    group_offsets: IntArray | None = None
    full_keys: ColumnReader | None = None
    input_file: str | None = None

    @property
    def value_count(self) -> int:
        return self.record_count if self.group_offsets is None else int(self.group_offsets[-1])

    def describe_shape(self) -> ColumnShape:
        """Return the shapes of all the columns, as the fields of a tuple."""
        readers = filter(None, [self.keys, self.values, self.full_keys])
        return ColumnShape(kinds.TUPLE_KIND, is_nullable=False, fields=tuple(map(describe_column, readers)))


@dataclass
class CompiledFunction:
    """The machine code of a record function, for input of `shape`.

    Attributes:
        run_records: The kernel `run_records` of `record_loop`, specialized for the function.
        is_verified: Whether the code has reproduced the interpreter's result for some records.
    """

    shape: ColumnShape
    translation: Translation
    run_records: Callable[[LoopState, int], bool]
    is_verified: bool = False


def compile_function(
    function: Callable[..., Any],
    extra_arguments: tuple[object, ...],
    columns: InputColumns,
    shape: ColumnShape,
    task: TaskInterface | None,
) -> CompiledFunction:
    """Compile `function(key, value, *extra_arguments)` for input of `shape`, with type feedback from `columns`.

    Raises:
        NotCompilableError: Every record would deoptimize.
    """
    has_groups = columns.group_offsets is not None
    emit_record = partial(_emit_record, function, extra_arguments, _create_columns(columns, shape), has_groups)
    translation = translate_record(emit_record, locate_function(function), task, list(_iter_json_documents(columns)))
    logger.debug("translated %r:\n%s", function, translation.source)
    namespace_items = _IdentityKey(tuple(translation.namespace.items()))
    return CompiledFunction(shape, translation, _define_kernel(translation.source, namespace_items))


def locate_function(function: Callable[..., Any]) -> SourceLine:
    """Return the first line of `function`, if it is known."""
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    return SourceLine(code.co_filename, code.co_firstlineno) if code else SourceLine("<unknown>", 0)


class _IdentityKey(tuple[tuple[str, Any], ...]):
    """The items of a namespace as a cache key. They include NumPy tables, which `==` does not compare as a whole."""

    def __hash__(self) -> int:
        return len(self)

    def __eq__(self, other: Any) -> bool:
        return len(self) == len(other) and all(map(_is_same_global, self, other, strict=True))


def _is_same_global(first: tuple[str, Any], second: tuple[str, Any]) -> bool:
    return first[1] is second[1] or (type(first[1]) is type(second[1]) is bytes and first == second)


@lru_cache(maxsize=64)
def _define_kernel(source: str, namespace_items: _IdentityKey) -> Callable[[LoopState, int], bool]:
    """Return the entry point of `source`. Each attempt has its own copy of a function, which translates the same."""
    entry_point: Callable[[LoopState, int], bool] = compile_source(source, dict(namespace_items))[ENTRY_POINT_NAME]
    return entry_point


def _emit_record(
    function: Callable[..., Any],
    extra_arguments: tuple[object, ...],
    columns: Sequence[CompiledColumn],
    has_groups: bool,
    emitter: Emitter,
) -> None:
    keys, values, *full_keys = columns
    key = read_cell(emitter, keys, "row")
    if has_groups:
        group_type = GroupType(values, full_keys[0] if full_keys else None)
        value = emitter.assign("(state.group_offsets[row], state.group_offsets[row + 1])", group_type)
    else:
        value = read_cell(emitter, values, "row")
    arguments = [key, value, *map(emitter.load_constant, extra_arguments)]
    write_result(emitter, emitter.call(emitter.load_constant(function), arguments))


def _create_columns(columns: InputColumns, shape: ColumnShape) -> list[CompiledColumn]:
    """Return the key, value and, if `shape` has one, full key column, with type feedback from `columns`."""
    sources = [
        ("state.keys", columns.keys, columns.record_count),
        ("state.values", columns.values, columns.value_count),
        ("state.full_keys", columns.full_keys, columns.value_count),
    ]
    return [
        CompiledColumn(code, column_shape, reader, min(row_count, _SAMPLE_ROW_COUNT))
        for (code, reader, row_count), column_shape in zip(sources, shape.fields, strict=False)
    ]


def _iter_json_documents(columns: InputColumns) -> Iterator[object]:
    """Yield the JSON containers in the first values of `columns`, which the function may be about to parse."""
    for value in read_rows(columns.values, 0, min(columns.value_count, _SAMPLE_ROW_COUNT)):
        fields = value.values() if type(value) is dict else value if type(value) is tuple else [value]
        for field in islice(fields, _SAMPLE_ROW_COUNT):
            for part in field.split("\t") if type(field) is str else ():
                if part.lstrip().startswith(("{", "[")):
                    with suppress(ValueError, RecursionError):
                        yield json.loads(part)
