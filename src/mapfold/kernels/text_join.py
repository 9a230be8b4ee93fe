"""Join columns of text, row by row, and find rows that the joined text could not represent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import allocate_column_data, pack_binary, unpack_binary
from mapfold.native.intrinsics import (
    VECTOR_BYTES,
    append_bytes,
    as_array,
    count_trailing_zeros,
    match_byte,
    match_range,
)
from mapfold.native.language import Array, inline_kernel, int32, kernel, uint8

_NO_BYTES = np.empty(0, np.uint8)


class _TextColumn(NamedTuple):
    """The buffers of a text column. `validity` has a byte for each row, or is empty if no row is null."""

    offsets: Array[int32]
    data: Array[uint8]
    validity: Array[uint8]


def _view_column(column: pa.Array) -> _TextColumn:
    """Return the buffers of `column`, whose type is string, binary or null."""
    if column.null_count == len(column):
        return _TextColumn(np.zeros(len(column) + 1, np.int32), _NO_BYTES, np.zeros(len(column), np.uint8))
    if not column.null_count:
        return _TextColumn(*unpack_binary(column), _NO_BYTES)
    validity = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return _TextColumn(*unpack_binary(column), validity[column.offset :])


@inline_kernel
def _is_valid(column: _TextColumn, row: int) -> bool:
    return len(column.validity) == 0 or column.validity[row] != 0


@inline_kernel
def _get_text(column: _TextColumn, row: int) -> Array[uint8]:
    return column.data[column.offsets[row] : column.offsets[row + 1]]


@kernel
def _write_lines(
    keys: _TextColumn, separator: Array[uint8], values: _TextColumn, offsets: Array[int32], data: Array[uint8]
) -> None:
    end = 0
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        has_key = _is_valid(keys, row)
        has_value = _is_valid(values, row)
        if has_key:
            end = append_bytes(data, end, _get_text(keys, row))
        if has_key and has_value:
            for byte in separator:
                data[end] = byte
                end += 1
        if has_value:
            end = append_bytes(data, end, _get_text(values, row))
        if has_key or has_value:
            data[end] = ord("\n")
            end += 1
        offsets[row + 1] = end


def join_lines(keys: pa.Array, separator: bytes = b"", values: pa.Array | None = None) -> pa.BinaryArray:
    r"""Return key, `separator`, value and LF for each row. A null is omitted with the separator, and two give no line.

    >>> join_lines(pa.array(["a", "b", None]), b"=", pa.array(["1", None, None])).to_pylist()
    [b'a=1\n', b'b\n', b'']
    """
    key_column = _view_column(keys)
    value_column = _view_column(pa.nulls(len(keys)) if values is None else values)
    offsets = np.empty(len(keys) + 1, np.int32)
    data = allocate_column_data(len(key_column.data) + len(value_column.data) + len(keys) * (len(separator) + 1))
    _write_lines(key_column, as_array(separator), value_column, offsets, data)
    return pack_binary(offsets, data)


@kernel
def _write_fields(
    fields: Array[_TextColumn], literals: Array[Array[uint8]], offsets: Array[int32], data: Array[uint8]
) -> None:
    end = 0
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        end = append_bytes(data, end, literals[0])
        for field_index, field in enumerate(fields):
            end = append_bytes(data, end, _get_text(field, row))
            end = append_bytes(data, end, literals[field_index + 1])
        offsets[row + 1] = end


def join_fields(fields: Sequence[pa.BinaryArray], literals: Sequence[bytes]) -> pa.BinaryArray:
    """Return for each row its `fields`, which have no nulls, with one of `literals` before, between and after them.

    >>> join_fields([pa.array([b"a", b"b"]), pa.array([b"1", b"2"])], [b"(", b", ", b")"]).to_pylist()
    [b'(a, 1)', b'(b, 2)']
    """
    row_count = len(fields[0])
    columns = list(map(_view_column, fields))
    offsets = np.empty(row_count + 1, np.int32)
    data = allocate_column_data(sum(len(column.data) for column in columns) + row_count * sum(map(len, literals)))
    _write_fields(columns, list(map(as_array, literals)), offsets, data)
    return pack_binary(offsets, data)


@kernel
def _find_line_break_row(column: _TextColumn) -> int:
    row = 0
    for vector_start in range(0, len(column.data), VECTOR_BYTES):
        match_mask = match_byte(column.data, vector_start, ord("\n")) | match_byte(column.data, vector_start, ord("\r"))
        while match_mask:
            while column.offsets[row + 1] <= vector_start + count_trailing_zeros(match_mask):
                row += 1
            if _is_valid(column, row):  # A null may occupy bytes.
                return row
            match_mask &= match_mask - 1
    return -1


def find_line_break_row(column: pa.Array) -> int | None:
    """Return the index of the first row of `column` that contains LF or CR, or None."""
    row = _find_line_break_row(_view_column(column))
    return None if row < 0 else row


@kernel
def needs_json_escapes(data: Array[uint8]) -> bool:
    """Return whether `data` contains a byte that a JSON string must escape."""
    match_mask = 0
    for offset in range(0, len(data), VECTOR_BYTES):
        match_mask |= match_range(data, offset, 0, 0x1F)
        match_mask |= match_byte(data, offset, ord('"')) | match_byte(data, offset, ord("\\"))
    return match_mask != 0
