"""Gather rows from the chunks of a column. The common types are copied once, straight from their chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.kernels.buffers import IntArray, allocate_column_data
from mapfold.kernels.chunks import CHUNK_SHIFT, ROW_MASK, RowIds, pack_item_chunks, pack_string_chunks
from mapfold.kernels.gather import (
    copy_strings,
    find_common_length,
    gather_words,
    locate_strings,
    locate_uniform_strings,
)
from mapfold.records.columns import concat_columns, estimate_row_sizes

_STRING_TYPES = pa.string(), pa.binary(), pa.large_binary()
_OFFSET_BYTES = 4
_WORD_BYTES = 8


class RowSelection(NamedTuple):
    """Rows that have been located and measured. `gather_rows` copies them to one array."""

    size_bytes: int
    gather_rows: Callable[[], pa.Array]


class ChunkedColumn(ABC):
    """A column of `data_type` whose rows are addressed by the ids of `mapfold.kernels.chunks`."""

    data_type: pa.DataType

    @abstractmethod
    def select_rows(self, row_ids: RowIds, repeat_counts: IntArray | None = None) -> RowSelection:
        """Locate the rows `row_ids`. In the result's size, each counts as often as its element of `repeat_counts`."""

    def gather_rows(self, row_ids: RowIds) -> pa.Array:
        """Return the rows `row_ids` as one array."""
        return self.select_rows(row_ids).gather_rows()


def create_chunked_column(chunks: Sequence[pa.Array]) -> ChunkedColumn:
    """Return the column that consists of `chunks`, whose types may differ."""
    data_type = chunks[0].type
    if all(chunk.type == data_type for chunk in chunks):
        if data_type == pa.null():
            return _NullColumn()
        if not any(chunk.null_count for chunk in chunks):
            if data_type in _STRING_TYPES:
                return _StringColumn(chunks)
            if pa.types.is_primitive(data_type) and data_type.bit_width == 8 * _WORD_BYTES:
                return _WordColumn(chunks)
            if pa.types.is_struct(data_type) and data_type.num_fields:
                return _StructColumn(chunks)
    return _ConcatenatedColumn(chunks)


class _NullColumn(ChunkedColumn):
    """A column of the null type, which has no buffers."""

    data_type = pa.null()

    def select_rows(self, row_ids: RowIds, repeat_counts: IntArray | None = None) -> RowSelection:
        return RowSelection(0, partial(pa.Array.from_buffers, self.data_type, len(row_ids), [None]))


class _WordColumn(ChunkedColumn):
    """Integers, floats or times of 64 bits, without nulls."""

    def __init__(self, chunks: Sequence[pa.Array]) -> None:
        self.data_type = chunks[0].type
        self._chunks = pack_item_chunks(chunks)

    def select_rows(self, row_ids: RowIds, repeat_counts: IntArray | None = None) -> RowSelection:
        row_count = len(row_ids) if repeat_counts is None else int(repeat_counts.sum())
        return RowSelection(_WORD_BYTES * row_count, partial(self.gather_rows, row_ids))

    def gather_rows(self, row_ids: RowIds) -> pa.Array:
        words = np.empty(len(row_ids), np.int64)
        gather_words(self._chunks, row_ids, words)
        return pa.Array.from_buffers(self.data_type, len(row_ids), [None, pa.py_buffer(words)])


class _StringColumn(ChunkedColumn):
    """Text, bytes or encoded objects, without nulls."""

    def __init__(self, chunks: Sequence[pa.Array]) -> None:
        self.data_type = chunks[0].type
        self._has_large_offsets = self.data_type == pa.large_binary()
        self._chunks = pack_string_chunks(chunks)
        self._common_length = 0 if self._has_large_offsets else find_common_length(self._chunks)

    def select_rows(self, row_ids: RowIds, repeat_counts: IntArray | None = None) -> RowSelection:
        views = np.empty(2 * len(row_ids), np.int64)
        if self._common_length:
            data_bytes = locate_uniform_strings(self._chunks, self._common_length, row_ids, views)
        else:
            data_bytes = locate_strings(self._chunks, self._has_large_offsets, row_ids, views)
        size_bytes = data_bytes + _OFFSET_BYTES * len(row_ids)
        if repeat_counts is not None:
            lengths = views[1::2]
            size_bytes = int((lengths + _OFFSET_BYTES) @ repeat_counts)
        return RowSelection(size_bytes, partial(self._copy_strings, views, data_bytes))

    def _copy_strings(self, views: npt.NDArray[np.int64], data_bytes: int) -> pa.Array:
        row_count = len(views) // 2
        offsets = np.empty(row_count + 1, np.int32)
        data = allocate_column_data(data_bytes)
        copy_strings(views, offsets, data)
        offset_buffer = pa.py_buffer(offsets.astype(np.int64) if self._has_large_offsets else offsets)
        return pa.Array.from_buffers(self.data_type, row_count, [None, offset_buffer, pa.py_buffer(data)])


class _StructColumn(ChunkedColumn):
    """Tuples or dicts, without nulls other than in their fields."""

    def __init__(self, chunks: Sequence[pa.StructArray]) -> None:
        self.data_type = chunks[0].type
        self._fields = [
            create_chunked_column([chunk.field(index) for chunk in chunks])
            for index in range(self.data_type.num_fields)
        ]

    def select_rows(self, row_ids: RowIds, repeat_counts: IntArray | None = None) -> RowSelection:
        selections = [field.select_rows(row_ids, repeat_counts) for field in self._fields]

        def gather_rows() -> pa.Array:
            fields = [selection.gather_rows() for selection in selections]
            return pa.Array.from_buffers(self.data_type, len(row_ids), [None], children=fields)

        return RowSelection(sum(selection.size_bytes for selection in selections), gather_rows)


class _ConcatenatedColumn(ChunkedColumn):
    """Chunks that must be converted to a common type, or whose layout, such as a list or a bitmap, is left to Arrow."""

    def __init__(self, chunks: Sequence[pa.Array]) -> None:
        self._column = concat_columns(chunks)
        self._row_sizes = estimate_row_sizes(self._column)
        self._chunk_starts = np.cumsum([0, *map(len, chunks)])
        self.data_type = self._column.type

    def select_rows(self, row_ids: RowIds, repeat_counts: IntArray | None = None) -> RowSelection:
        indices = self._chunk_starts.take(row_ids >> CHUNK_SHIFT) + (row_ids & ROW_MASK)
        row_sizes = self._row_sizes.take(indices)
        size_bytes = row_sizes.sum() if repeat_counts is None else row_sizes @ repeat_counts
        return RowSelection(int(size_bytes), partial(self._column.take, indices))
