"""Read Parquet in batches of bounded size.

Arrow reads a number of rows, whatever their size. The size of the previous rows suggests that number, and an upper
bound on the size of the next rows limits it. The bound comes from the footer, the dictionaries and the page headers.
"""

from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.conf.resources import MIB
from mapfold.formats.tables.parquet_pages import measure_pages
from mapfold.formats.tables.parquet_types import ParquetRowStream, get_canonical_type

_FIRST_READ_ROWS = 16
_MIN_ROW_BYTES = 16
_UNBOUNDED_READ_ROWS = 32  # For pages that give no bound, such as those of prefix-encoded strings.
_MAX_PENDING_READS = 512
_MAX_OVERSHOOT = 16
# With only these encodings, each string is stored in full.
_UNSHARED_ENCODINGS = frozenset(["PLAIN", "RLE", "BIT_PACKED", "DELTA_LENGTH_BYTE_ARRAY"])


def read_batches(
    file: IO[bytes],
    parquet_file: pq.ParquetFile,
    row_group_indices: Sequence[int],
    leaf_indices: Sequence[int],
    size_bytes: int,
) -> Iterator[pa.RecordBatch]:
    """Yield the columns `leaf_indices` of `row_group_indices` in canonical types, in batches of `size_bytes`."""
    pending_batches: list[pa.RecordBatch] = []
    pending_bytes = 0
    for rows, rows_bytes in _read_bounded_batches(file, parquet_file, row_group_indices, leaf_indices, size_bytes):
        if pending_batches and (pending_bytes + rows_bytes > size_bytes or len(pending_batches) == _MAX_PENDING_READS):
            yield _drain_batches(pending_batches)
            pending_bytes = 0
        pending_batches.append(rows)
        pending_bytes += rows_bytes
        if 2 * pending_bytes >= size_bytes:
            yield _drain_batches(pending_batches)
            pending_bytes = 0
    if pending_batches:
        yield _drain_batches(pending_batches)


def _drain_batches(pending_batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Return one batch of all the rows, and empty `pending_batches`."""
    rows = pending_batches[0] if len(pending_batches) == 1 else pa.concat_batches(pending_batches)
    pending_batches.clear()
    return rows


def _read_bounded_batches(
    file: IO[bytes],
    parquet_file: pq.ParquetFile,
    row_group_indices: Sequence[int],
    leaf_indices: Sequence[int],
    size_bytes: int,
) -> Iterator[tuple[pa.RecordBatch, int]]:
    stream = ParquetRowStream(parquet_file, row_group_indices, leaf_indices)
    canonical_schema = None
    needs_cast = False
    target_row_count = _FIRST_READ_ROWS
    for row_group_index in row_group_indices:
        size_bound = _RowGroupSizeBound(
            file, parquet_file, row_group_index, leaf_indices, max(_MAX_OVERSHOOT * size_bytes, MIB)
        )
        row_index = 0
        while row_index < size_bound.row_count:
            rows = stream.read_rows(min(target_row_count, size_bound.count_safe_rows(row_index)))
            if canonical_schema is None:
                canonical_schema = pa.schema(field.with_type(get_canonical_type(field.type)) for field in rows.schema)
                needs_cast = canonical_schema != rows.schema
            if needs_cast:
                rows = rows.cast(canonical_schema)
            rows_bytes = max(rows.get_total_buffer_size(), _MIN_ROW_BYTES * len(rows))
            target_row_count = size_bytes * len(rows) // rows_bytes + 1
            row_index += len(rows)
            yield rows, rows_bytes


class _RowGroupSizeBound:
    """An upper bound on the decoded size of the variable-length values in each range of a row group's rows.

    Within a page the bound is an average, so a read may exceed the limit by the pages at its two ends.
    """

    def __init__(
        self,
        file: IO[bytes],
        parquet_file: pq.ParquetFile,
        row_group_index: int,
        leaf_indices: Sequence[int],
        limit_bytes: int,
    ) -> None:
        self._file = file
        self._limit_bytes = limit_bytes
        self._metadata = parquet_file.metadata.row_group(row_group_index)
        self.row_count: int = self._metadata.num_rows
        self._max_read_row_count = self.row_count
        self._safe_stop = 0
        columns = {leaf_index: parquet_file.schema.column(leaf_index) for leaf_index in leaf_indices}
        variable_columns = {
            leaf_index: column
            for leaf_index, column in columns.items()
            if column.max_repetition_level or column.physical_type == "BYTE_ARRAY"
        }
        self._negligible_bytes = limit_bytes // max(len(variable_columns), 1)
        optional_curves = [self._build_curve(leaf_index, column) for leaf_index, column in variable_columns.items()]
        curves = [curve for curve in optional_curves if curve is not None]
        self._row_indices = np.unique(
            np.concatenate([[0, self.row_count], *(row_indices for row_indices, _ in curves)])
        )
        self._total_bytes = self._row_indices.astype(
            np.float64
        )  # Strictly increasing, so that the curve has an inverse.
        for row_indices, total_bytes in curves:
            self._total_bytes += np.interp(self._row_indices, row_indices, total_bytes)

    def count_safe_rows(self, start: int) -> int:
        """Return how many rows from the index `start` stay within the limit. The result is at least 1."""
        if self._safe_stop < min(start + self._max_read_row_count, self.row_count):  # Otherwise the last bound applies.
            start_bytes = np.interp(start, self._row_indices, self._total_bytes)
            self._safe_stop = int(np.interp(start_bytes + self._limit_bytes, self._total_bytes, self._row_indices))
        return max(min(self._safe_stop - start, self._max_read_row_count, self.row_count - start), 1)

    def _build_curve(self, leaf_index: int, column: pq.ColumnSchema) -> npt.NDArray[np.int64] | None:
        """Return the cumulative rows and bytes at each page of `column`, or None if no curve is needed."""
        chunk = self._metadata.column(leaf_index)
        value_bytes = max(column.length, 8)
        if column.physical_type == "BYTE_ARRAY" and not _UNSHARED_ENCODINGS.issuperset(chunk.encodings):
            value_bytes = chunk.total_uncompressed_size
        if chunk.total_uncompressed_size + value_bytes * chunk.num_values <= self._negligible_bytes:
            return None
        pages = measure_pages(self._file, chunk, column)
        # The large lists of a page may all be in a few of its rows.
        if not pages or (column.max_repetition_level and max(size for _, size in pages) > self._limit_bytes):
            self._max_read_row_count = _UNBOUNDED_READ_ROWS
            return None
        return np.cumsum([(0, 0), *pages], axis=0).T
