"""Apply a user's key function or partitioner to every row of a column."""

from collections.abc import Callable
from functools import cached_property, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mapfold.errors import RowError, truncated_repr
from mapfold.records.batch import as_column
from mapfold.records.batch_arguments import to_batch_argument
from mapfold.records.column_types import has_object_field, is_tuple_type
from mapfold.records.columns import to_list
from mapfold.records.keys import Descending
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.record_functions import CompilationTrigger
from mapfold.udf.base import BatchFunction

if TYPE_CHECKING:
    from mapfold.jit.key_functions import CompiledKeyFunction

# The result has one key for each row. It is a list, a column, or a tuple or `Descending` of columns.
type ColumnFunction = Callable[[pa.Array], Any]


def resolve_key_function(
    function: Callable[..., Any], *extra_arguments: object, attempt: RunningAttempt | None = None
) -> ColumnFunction:
    """Return a function that computes `function(row, *extra_arguments)` for every row of a column.

    With `attempt`, the JIT may compile `function`.
    """
    if isinstance(function, BatchFunction):
        return partial(_apply_batch_function, function, extra_arguments)
    if type(function) is itemgetter and not extra_arguments:
        match function.__reduce__():
            case _, (int(field_index),):
                return partial(_select_field, field_index)
    if attempt is not None:
        return _AdaptiveKeyFunction(function, extra_arguments, attempt)
    return partial(_apply_record_function, function, extra_arguments)


class _AdaptiveKeyFunction:
    """Applies a record function in compiled code, for supported columns after the compilation threshold."""

    def __init__(
        self, function: Callable[..., Any], extra_arguments: tuple[object, ...], attempt: RunningAttempt
    ) -> None:
        self._function = function
        self._extra_arguments = extra_arguments
        self._attempt = attempt
        self._trigger = CompilationTrigger(attempt.job)

    def __call__(self, column: pa.Array) -> Any:
        keys = None
        if self._trigger.add_input(column):
            keys = self._compiled_function.compute_keys(column)
            role = "partitioner" if self._extra_arguments else "key function"
            note = self._compiled_function.history.create_note(role, self._function)
            self._attempt.tracker.add_compilation_note(note)
        return _apply_record_function(self._function, self._extra_arguments, column) if keys is None else keys

    @cached_property
    def _compiled_function(self) -> CompiledKeyFunction:
        from mapfold.jit.key_functions import CompiledKeyFunction  # The import takes longer than a small task.

        return CompiledKeyFunction(self._function, self._extra_arguments, self._attempt.job.budget.jit_bytes)


def _apply_record_function(
    function: Callable[..., Any], extra_arguments: tuple[object, ...], column: pa.Array
) -> list[Any]:
    results: list[Any] = []
    try:
        for item in to_list(column):
            # A call without unpacking is faster.
            results.append(function(item, *extra_arguments) if extra_arguments else function(item))
    except Exception as error:
        failed_row = len(results)
        error.add_note(f"The function received {truncated_repr(to_list(column)[failed_row])}.")
        raise RowError("a key function failed", failed_row) from error
    return results


def _apply_batch_function(function: BatchFunction, extra_arguments: tuple[object, ...], column: pa.Array) -> Any:
    return _to_key_columns(function(to_batch_argument(column), *extra_arguments), len(column))


def _select_field(field_index: int, column: pa.Array) -> Any:
    """Apply `itemgetter(field_index)` to `column`. A scalar field of a tuple column needs no Python objects."""
    column_type = column.type
    is_tuple_column = is_tuple_type(column_type) and not column.null_count
    if is_tuple_column and -column_type.num_fields <= field_index < column_type.num_fields:
        field = column.flatten()[field_index]
        if not (pa.types.is_nested(field.type) or has_object_field(field.type)):
            return field
    return _apply_record_function(itemgetter(field_index), (), column)


def _to_key_columns(result: Any, row_count: int) -> Any:
    """Convert each leaf of a batch function's `result` to a column of `row_count` rows."""
    if type(result) is Descending:
        return Descending(_to_key_columns(result.key, row_count))
    if type(result) is tuple and result:
        return tuple(_to_key_columns(field, row_count) for field in result)
    return as_column(result, row_count)
