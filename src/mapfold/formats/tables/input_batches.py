"""Build input batches of (offset, row) records from named columns."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from mapfold.formats.tables.schema import DeclaredColumns
from mapfold.formats.tables.text_values import UNSCALED_DECIMAL
from mapfold.kernels.buffers import IntArray
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.column_types import OBJECT_TYPE, is_tuple_type
from mapfold.records.columns import arrow_to_list, to_list


def make_input_batch(
    names: Sequence[str], columns: Sequence[pa.Array], file: str, offsets: IntArray
) -> Batch | ObjectBatch:
    """Return a batch whose keys are `offsets` and whose values are rows of the named `columns`.

    No column may be `OBJECT_TYPE`, because the data comes from the user's `file`.
    """
    rows = pa.StructArray.from_arrays(columns, names)
    if is_tuple_type(rows.type):  # Columns named 0, 1, 2 would reach the mapper as a tuple.
        return ObjectBatch(offsets.tolist(), arrow_to_list(rows), file, offsets)
    return Batch(pa.array(offsets), rows, file, offsets)


def build_text_input_batch(
    columns: Mapping[str, pa.Array], types: DeclaredColumns, file: str, offsets: IntArray
) -> Batch | ObjectBatch:
    """Return `make_input_batch` for `columns` that were parsed from text, or Python rows if Arrow cannot store one.

    Arrow cannot store unscaled decimals, or strings with surrogates, which `to_column` stores as `OBJECT_TYPE`.
    """
    object_columns: dict[str, list[Any]] = {}
    for name, column in columns.items():
        if types.get(name) == UNSCALED_DECIMAL:
            object_columns[name] = [text and Decimal(text) for text in column.to_pylist()]
        elif column.type == OBJECT_TYPE and types.get(name) != OBJECT_TYPE:
            object_columns[name] = to_list(column)
    if not object_columns:
        return make_input_batch(list(columns), list(columns.values()), file, offsets)
    column_values = [
        object_columns[name] if name in object_columns else arrow_to_list(column) for name, column in columns.items()
    ]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*column_values, strict=True)]
    return ObjectBatch(offsets.tolist(), rows, file, offsets)
