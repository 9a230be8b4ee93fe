"""Parse blocks of CSV rows into Arrow columns."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.conf.settings import tables
from mapfold.errors import ValidationError
from mapfold.formats.tables.csv_dialect import decode_fields
from mapfold.formats.tables.csv_scanner import CsvRowBlock
from mapfold.formats.tables.text_values import COMMON_NULL_VALUES, parse_text
from mapfold.kernels.buffers import ByteArray, IntArray, unpack_binary
from mapfold.kernels.csv_fields import FieldSyntax, split_rows
from mapfold.kernels.ranges import copy_ranges
from mapfold.kernels.utf8 import is_utf8, is_valid_utf8
from mapfold.records.column_types import OBJECT_TYPE
from mapfold.records.columns import to_column, to_list


def parse_block(
    block: CsvRowBlock, syntax: FieldSyntax, column_count: int, encoding: str, errors: str
) -> tuple[IntArray, list[pa.Array]]:
    """Return the indices and text columns of the rows in `block` that can be decoded and have `column_count` fields.

    `encoding` and `errors` are the arguments of `bytes.decode`.
    """
    data = np.frombuffer(block.data, np.uint8)
    if encoding == "utf-8" and is_valid_utf8(data[block.starts[0] : block.stops[-1]]):
        return _split_valid_rows(syntax, data, block.starts, block.stops, column_count)
    rows = _transcode_rows(block, encoding, errors)
    offsets, data = unpack_binary(rows.drop_null())
    offsets = offsets.astype(np.int64)
    row_indices, columns = _split_valid_rows(syntax, data, offsets[:-1], offsets[1:], column_count)
    columns = [column if is_utf8(column) else to_column(decode_fields(column), str) for column in columns]
    return np.flatnonzero(rows.is_valid())[row_indices], columns


def _split_valid_rows(
    syntax: FieldSyntax, data: ByteArray, starts: IntArray, stops: IntArray, column_count: int
) -> tuple[IntArray, list[pa.Array]]:
    """Return the indices and the columns of the rows `data[start:stop]` that have `column_count` fields."""
    # Omitting the rows that are too short bounds the number of cells by the size of `data`.
    row_indices = np.flatnonzero(stops - starts >= column_count - 1)
    row_count = len(row_indices)
    if row_count < len(starts):
        starts = starts[row_indices]
        stops = stops[row_indices]
    cells, field_counts = split_rows(syntax, data, starts, stops, column_count)
    columns = [cells.slice(column_index * row_count, row_count) for column_index in range(column_count)]
    is_valid = field_counts == column_count
    if is_valid.all():
        return row_indices, columns
    return row_indices[is_valid], [column.filter(is_valid) for column in columns]


def _transcode_rows(block: CsvRowBlock, encoding: str, errors: str) -> pa.BinaryArray:
    """Return the rows of `block` in UTF-8, with null for a row that cannot be decoded from `encoding`."""

    def transcode_bytes(data: bytes) -> bytes | None:
        with suppress(UnicodeDecodeError):
            return data.decode(encoding, errors).encode(errors="surrogatepass")
        return None

    # A call for each row would take several times as long, so NULs mark the rows' ends in a single call.
    if b"\0" not in block.data:
        first_start = block.starts[0]
        marked_data = np.append(np.frombuffer(block.data, np.uint8)[first_start : block.stops[-1]], np.uint8(0))
        marked_data[block.stops - first_start] = 0
        utf8_data = np.frombuffer(transcode_bytes(marked_data.tobytes()) or b"", np.uint8)
        stops = np.flatnonzero(utf8_data == 0)
        if len(stops) == len(block.stops):
            line_break_bytes = block.starts[1:] - block.stops[:-1]
            return copy_ranges(utf8_data, np.append(0, stops[:-1] + line_break_bytes), stops)
    rows = copy_ranges(block.data, block.starts, block.stops).to_pylist()
    return pa.array(map(transcode_bytes, rows), pa.binary())


def get_row_bytes(block: CsvRowBlock, offset: int) -> bytes:
    """Return the row of `block` that begins at the file `offset`."""
    start = offset - block.position
    return block.data[start : block.stops[block.starts.searchsorted(start)]]


def convert_text_column(text: pa.Array, data_type: pa.DataType, null_values: pa.Array) -> pa.Array:
    """Parse `text` as `data_type`. A field in `null_values` becomes null, even if quoted."""
    if text.type == OBJECT_TYPE:
        return convert_text_column(pa.array(to_list(text), pa.string()), data_type, null_values)
    if data_type in (pa.binary(), OBJECT_TYPE):
        return text.cast(pa.binary())
    text = pc.ascii_trim_whitespace(text)
    is_null = pc.is_in(text, null_values) if len(null_values) > 1 else pc.equal(text, null_values[0])
    text = pc.if_else(is_null, pa.scalar(None, pa.string()), text)
    try:
        return parse_text(text, data_type)
    except ValueError as error:
        if len(text) > 1 or text[0].as_py() not in COMMON_NULL_VALUES:
            raise
        raise ValidationError(
            f"{error}. If {text[0].as_py()} represents a missing value, list that text in `null_values` "
            f"({tables.CSV_NULL_VALUES.name})"
        ) from None
