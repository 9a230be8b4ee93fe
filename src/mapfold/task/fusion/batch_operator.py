"""The operator of `Dataset.map_batches`."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import repeat
from typing import Any

import pyarrow as pa

from mapfold.errors import ArgumentTypeError, truncated_repr
from mapfold.records.batch import Batch, ObjectBatch, as_batch
from mapfold.records.batch_arguments import to_batch_argument
from mapfold.records.columns import arrow_to_list, to_list
from mapfold.task.context import OperatorContext
from mapfold.task.fusion.code_generator import create_step_note
from mapfold.task.fusion.steps import Step
from mapfold.task.input_iterator import InputIterator, RecordIterator
from mapfold.udf.base import BatchFunction
from mapfold.udf.operator import Operator, OutputSink


class MapBatchesOperator(Operator):
    """Calls the function of `step` on lists of elements, or on Arrow arrays if it is a `batch` function.

    The input and the output have the layout `VALUE`.
    """

    def __init__(self, step: Step) -> None:
        self._step = step

    @property
    def name(self) -> str:
        return self._step.name

    def find_mutable_state(self) -> None:
        return None

    def run(self, batches: InputIterator[Any], emit: OutputSink, context: OperatorContext) -> None:
        assert isinstance(batches, RecordIterator)
        for batch in batches:
            batch_size = self._step.batch_size or max(len(batch), 1)
            for start in range(0, len(batch), batch_size):
                rows = range(start, min(start + batch_size, len(batch)))
                process_rows = partial(self._process_rows, batch, context)
                if context.bad_records:
                    context.bad_records.run_rows(process_rows, rows, batches)
                else:
                    batches.failed_row_range = rows
                    process_rows(rows)
                context.progress()

    def _process_rows(self, batch: Batch | ObjectBatch, context: OperatorContext, rows: range) -> None:
        """Write the result of the function for `rows` of `batch`."""
        function = self._step.function
        assert function is not None
        batch = batch.slice(rows.start, rows.stop)
        if isinstance(function, BatchFunction):
            elements = to_batch_argument(as_batch(batch).values)
        else:
            elements = batch.values if isinstance(batch, ObjectBatch) else to_list(batch.values)
        try:
            context.write_all(zip(repeat(None), _to_elements(function(elements)), strict=False))
        except Exception as error:
            error.add_note(create_step_note(self._step, "elements", elements))
            raise


def _to_elements(result: Any) -> Iterable[Any]:
    """Return the elements in the `result` of a function. Those of a table are its rows, as dicts."""
    if isinstance(result, pa.Array):
        return to_list(result)
    if hasattr(result, "__arrow_c_stream__"):
        # pandas would add an index that is not the default one as a column.
        table = result.reset_index(drop=True) if hasattr(result, "reset_index") else result
        return [element for chunk in pa.chunked_array(table).chunks for element in arrow_to_list(chunk)]
    if getattr(result, "ndim", None) == 1 and hasattr(result, "tolist"):
        result = result.tolist()
    if not isinstance(result, Iterable) or isinstance(result, str | bytes | Mapping):
        raise ArgumentTypeError(f"the function must return an iterable of elements, not {truncated_repr(result)}")
    return result
