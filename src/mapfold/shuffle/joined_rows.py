"""Gather the rows of a join's matches into batches of `(key, (left, right))`, with a typed column for each side."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pyarrow as pa

from mapfold.kernels.chunks import RowIds
from mapfold.kernels.join import JoinRule, Matches, MatchExpander
from mapfold.records.batch import ROW_OVERHEAD_BYTES, Batch
from mapfold.records.column_types import make_tuple_column
from mapfold.records.columns import concat_columns
from mapfold.shuffle.chunked_column import ChunkedColumn, RowSelection, create_chunked_column

type JoinType = Literal["inner", "left", "right", "full", "semi", "anti"]

JOIN_RULES: dict[str, JoinRule] = {
    "inner": JoinRule(keeps_common_keys=True, keeps_left_keys=False, keeps_right_keys=False),
    "left": JoinRule(keeps_common_keys=True, keeps_left_keys=True, keeps_right_keys=False),
    "right": JoinRule(keeps_common_keys=True, keeps_left_keys=False, keeps_right_keys=True),
    "full": JoinRule(keeps_common_keys=True, keeps_left_keys=True, keeps_right_keys=True),
    "semi": JoinRule(keeps_common_keys=True, keeps_left_keys=False, keeps_right_keys=False, is_filter=True),
    "anti": JoinRule(keeps_common_keys=False, keeps_left_keys=True, keeps_right_keys=False, is_filter=True),
}


class JoinColumn:
    """The keys or values of one side of a join, in which the row -1 is None.

    With `ends_with_none`, the last row of `array` is that None, so that `array` is never copied.
    """

    def __init__(self, array: pa.Array, ends_with_none: bool = False) -> None:
        self.array = array
        self._ends_with_none = ends_with_none

    def select_rows(self, rows: RowIds) -> RowSelection:
        """Locate `rows`, which are not empty. Consecutive rows need no copy."""
        if rows.min() < 0:
            if rows.max() < 0:
                return RowSelection(0, partial(pa.nulls, len(rows)))
            none_row = len(self.array) - self._ends_with_none
            return self._nullable_column.select_rows(np.where(rows < 0, none_row, rows))
        if rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
            row_slice = self.array.slice(rows[0], len(rows))
            return RowSelection(row_slice.nbytes, lambda: row_slice)
        return self._column.select_rows(rows)

    @cached_property
    def _column(self) -> ChunkedColumn:
        return create_chunked_column([self.array])

    @cached_property
    def _nullable_column(self) -> ChunkedColumn:
        if self._ends_with_none:
            return self._column
        return create_chunked_column([concat_columns([self.array, pa.nulls(1)])])


def gather_matches(
    matches: Matches,
    rule: JoinRule,
    left: Batch,
    right_values: JoinColumn,
    batch_bytes: int,
    right_keys: pa.Array | None = None,
) -> Iterator[tuple[Batch, RowIds]]:
    """Yield batches of about `batch_bytes` for the `matches` that `rule` keeps, each with its indices in `left`.

    A joined row has the key of its left row or, if there is none, its element of `right_keys`.
    """
    left_keys = JoinColumn(left.keys)
    left_values = JoinColumn(left.values)

    def select_keys(left_rows: RowIds, right_rows: RowIds) -> RowSelection:
        if right_keys is None or left_rows.min() >= 0:
            return left_keys.select_rows(left_rows)
        if left_rows.max() < 0:
            return JoinColumn(right_keys).select_rows(right_rows)
        all_keys = JoinColumn(concat_columns([left.keys, right_keys]))
        return all_keys.select_rows(np.where(left_rows < 0, right_rows + len(left), left_rows))

    for pairs in MatchExpander(matches, rule, max(batch_bytes // ROW_OVERHEAD_BYTES, 1)):
        pending_pairs = [pairs]  # A stack: a recursive closure would be a reference cycle that retains `left`.
        while pending_pairs:
            left_rows, right_rows = pending_pairs.pop()
            selections = [select_keys(left_rows, right_rows), left_values.select_rows(left_rows)]
            if not rule.is_filter:
                selections.append(right_values.select_rows(right_rows))
            size_bytes = sum(selection.size_bytes for selection in selections)
            if size_bytes > 2 * batch_bytes and len(left_rows) > 1:
                slice_length = math.ceil(len(left_rows) * batch_bytes / size_bytes)
                slices = [slice(start, start + slice_length) for start in range(0, len(left_rows), slice_length)]
                pending_pairs += [(left_rows[rows], right_rows[rows]) for rows in reversed(slices)]
                continue
            keys, *values = [selection.gather_rows() for selection in selections]
            yield Batch(keys, values[0] if rule.is_filter else make_tuple_column(values)), left_rows
