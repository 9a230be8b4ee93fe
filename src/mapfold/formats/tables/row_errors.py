"""Apply vectorized converters to columns, and locate the rows that make them fail."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.errors import RowError
from mapfold.kernels.buffers import IntArray

type ColumnValues = pa.Array | list[Any]
type ColumnConverter = Callable[[ColumnValues], pa.Array]

CONVERSION_ERRORS = ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError


def convert_column(name: str, column: pa.Array, convert_values: ColumnConverter, hint: str = "") -> pa.Array:
    """Return `convert_values(column)`, or raise `RowError` for the first invalid row, with `name` and `hint`."""

    def get_prefix_error(row_count: int) -> Exception | None:
        try:
            convert_values(column[:row_count])
        except CONVERSION_ERRORS as error:
            return error
        return None

    try:
        return convert_values(column)
    except CONVERSION_ERRORS:
        row_counts = range(1, len(column))
        row_index = bisect_left(row_counts, True, key=lambda row_count: get_prefix_error(row_count) is not None)
    raise RowError(f"in the column {name!r}: {get_prefix_error(row_index + 1)}{hint}", row_index)


def convert_rows(
    columns: Mapping[str, ColumnValues],
    converters: Mapping[str, ColumnConverter],
    reject_row: Callable[[int, str], None],
) -> tuple[IntArray | slice, list[pa.Array]]:
    """Apply `converters` to `columns` by name. Return the indices of the valid rows, and their converted columns.

    `reject_row` is called once for each invalid row, in order, with the row's index and the error message.
    """
    with suppress(*CONVERSION_ERRORS):
        converted_columns = [
            converters[name](values) if name in converters else values for name, values in columns.items()
        ]
        return slice(None), converted_columns
    row_count = len(next(iter(columns.values())))
    is_valid = np.ones(row_count, bool)
    errors_by_column = [
        _iter_conversion_errors(name, values, converters[name])
        for name, values in columns.items()
        if name in converters
    ]
    for row_index, message in heapq.merge(*errors_by_column, key=itemgetter(0)):
        if is_valid[row_index]:
            is_valid[row_index] = False
            reject_row(row_index, message)
    valid_indices = np.flatnonzero(is_valid)
    converted_columns = []
    for name, values in columns.items():
        if isinstance(values, list):
            valid_values = [values[index] for index in valid_indices]
        else:
            valid_values = values.take(valid_indices)
        converted_columns.append(converters[name](valid_values) if name in converters else valid_values)
    return valid_indices, converted_columns


def _iter_conversion_errors(
    name: str, values: ColumnValues, convert_values: ColumnConverter
) -> Iterator[tuple[int, str]]:
    """Yield the index and error message of each of `values` that `convert_values` rejects.

    Failing ranges are bisected, which takes fewer than two calls per value.
    """
    pending_ranges = [(0, len(values))]
    while pending_ranges:
        start, stop = pending_ranges.pop()
        try:
            convert_values(values[start:stop])
        except CONVERSION_ERRORS as error:
            if stop - start > 1:
                middle_row = (start + stop) // 2
                pending_ranges += [(middle_row, stop), (start, middle_row)]
                continue
            message = f"in the column {name!r}: {error}"
            if "zone offset" in str(error):
                message += " The type `zoned` accepts timestamps with a time zone, and `datetime` those without."
            yield start, message
