"""Split CSV rows into Arrow columns, removing quotes and decoding escape sequences."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import ByteArray, IntArray, unpack_binary
from mapfold.native.intrinsics import (
    VECTOR_BYTES,
    append_bytes,
    are_bytes_equal,
    as_array,
    count_trailing_zeros,
    match_byte,
)
from mapfold.native.language import Array, NativeStruct, int16, int32, int64, kernel, uint8

_NO_BYTE = -1


class FieldSyntax(NativeStruct):
    """The syntax of a row's fields, as `make_field_syntax` returns it.

    Attributes:
        delimiter: The bytes between fields.
        delimiter_character: The first character of `delimiter`, which `escape` makes literal.
        quote: The byte around a quoted field, or `_NO_BYTE`.
        escape: The first byte of an escape sequence, or `_NO_BYTE`.
        unescaped_bytes: For each byte, its meaning after `escape`, or `_NO_BYTE` if both bytes are literal.
        null_offsets: The offsets in `null_data` of the values that represent null.
        null_data: The bytes of these values.
    """

    delimiter: Array[uint8]
    delimiter_character: Array[uint8]
    quote: int
    escape: int
    unescaped_bytes: Array[int16]
    null_offsets: Array[int32]
    null_data: Array[uint8]


def make_field_syntax(
    delimiter: str, quote: str, escape: str, characters_by_escape: Mapping[str, str], null_values: Collection[str]
) -> FieldSyntax:
    """Return the syntax of UTF-8 rows. `quote` and `escape` are one ASCII character, or empty.

    `characters_by_escape` maps an ASCII character to its meaning after `escape`.
    """
    unescaped_bytes = np.full(256, _NO_BYTE, np.int16)
    for escaped_character, character in characters_by_escape.items():
        unescaped_bytes[ord(escaped_character)] = ord(character)
    encoded_nulls = pa.array([value.encode(errors="surrogatepass") for value in null_values], pa.binary())
    null_offsets, null_data = unpack_binary(encoded_nulls)
    return FieldSyntax(
        delimiter=as_array(delimiter.encode()),
        delimiter_character=as_array(delimiter[0].encode()),
        quote=ord(quote) if quote else _NO_BYTE,
        escape=ord(escape) if escape else _NO_BYTE,
        unescaped_bytes=unescaped_bytes,
        null_offsets=null_offsets,
        null_data=null_data,
    )


def split_rows(
    syntax: FieldSyntax, data: ByteArray, starts: IntArray, stops: IntArray, column_count: int
) -> tuple[pa.StringArray, IntArray]:
    """Split the rows `data[start:stop]`, which do not overlap, into `column_count` fields. UTF-8 is not validated.

    Returns:
        The fields in column-major order, and each row's field count, which is at most `column_count + 1`.
        An empty row has one null field. The fields that a row lacks are null too.
    """
    cell_count = len(starts) * column_count
    field_counts = np.zeros(len(starts), np.int64)
    null_bitmap = np.zeros(cell_count // 8 + 1, np.uint8)
    offsets = np.empty(cell_count + 1, np.int32)
    text = np.empty(len(data) + VECTOR_BYTES, np.uint8)
    null_count = _split_rows(syntax, data, starts.copy(), stops, column_count, field_counts, null_bitmap, offsets, text)
    validity = pa.py_buffer(~null_bitmap) if null_count else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])]
    return pa.Array.from_buffers(pa.string(), cell_count, buffers, null_count), field_counts


@kernel
def _split_rows(
    syntax: FieldSyntax,
    data: Array[uint8],
    cursors: Array[int64],
    stops: Array[int64],
    column_count: int,
    field_counts: Array[int64],
    null_bitmap: Array[uint8],
    offsets: Array[int32],
    text: Array[uint8],
) -> int:
    """Copy one column at a time to `text`, advancing each row's entry in `cursors`. Return the number of nulls.

    In this order the output is sequential, consecutive fields are independent, and branches are predictable.
    """
    cell_index = 0
    null_count = 0
    text_bytes = 0
    offsets[0] = 0
    for column_index in range(column_count):
        for row_index, start in enumerate(cursors):
            row_stop = stops[row_index]
            is_null = True
            if start <= row_stop:
                stop, next_text_bytes = _copy_field(syntax, data, start, row_stop, text, text_bytes)
                cursors[row_index] = stop + len(syntax.delimiter)
                field_counts[row_index] = column_index + 1 + int(stop < row_stop)
                is_null = (start == row_stop and column_index == 0) or _is_null_value(syntax, data[start:stop])
                if not is_null:
                    text_bytes = next_text_bytes
            if is_null:
                null_bitmap[cell_index >> 3] |= 1 << (cell_index & 7)
                null_count += 1
            cell_index += 1
            offsets[cell_index] = text_bytes
    return null_count


@kernel
def _copy_field(
    syntax: FieldSyntax, data: Array[uint8], start: int, row_stop: int, text: Array[uint8], text_start: int
) -> tuple[int, int]:
    """Copy the field at `start` in `data` to `text_start` in `text`. Return the field's end in each of the two."""
    is_quoted = start < row_stop and data[start] == syntax.quote
    position = start + int(is_quoted)
    text_stop = text_start
    while True:
        terminator = syntax.quote if is_quoted else syntax.delimiter[0]
        escape = terminator if syntax.escape == _NO_BYTE else syntax.escape
        match_offset = find_either_byte(data, position, row_stop, terminator, escape)
        text_stop = append_bytes(text, text_stop, data[position:match_offset])
        position = match_offset + 1
        if match_offset == row_stop:
            if not is_quoted:
                return row_stop, text_stop
            # The quote is never closed, so it is a literal character.
            is_quoted = False
            position = start
            text_stop = text_start
            continue
        byte = data[match_offset]
        if byte != terminator:
            byte, position = _decode_escape(syntax, data, match_offset, row_stop)
        elif not is_quoted:
            if len(syntax.delimiter) == 1 or _has_prefix(data[match_offset:row_stop], syntax.delimiter):
                return match_offset, text_stop
        elif position < row_stop and data[position] == terminator:
            position += 1
        else:
            is_quoted = False
            continue
        text[text_stop] = byte
        text_stop += 1


@kernel
def find_either_byte(data: Array[uint8], start: int, stop: int, first_byte: int, second_byte: int) -> int:
    """Return the offset of the first occurrence of either byte in `data[start:stop]`, or `stop` if there is none."""
    for block_start in range(start, stop, VECTOR_BYTES):
        match_mask = match_byte(data, block_start, first_byte) | match_byte(data, block_start, second_byte)
        if match_mask:
            return min(block_start + count_trailing_zeros(match_mask), stop)
    return stop


@kernel
def _decode_escape(syntax: FieldSyntax, data: Array[uint8], offset: int, row_stop: int) -> tuple[int, int]:
    """Return the byte that the escape character at `offset` produces, and the offset of the next byte to read."""
    if offset + 1 < row_stop:
        escaped_byte = data[offset + 1]
        if _has_prefix(data[offset + 1 : row_stop], syntax.delimiter_character):
            return escaped_byte, offset + 2
        if syntax.unescaped_bytes[escaped_byte] != _NO_BYTE:
            return syntax.unescaped_bytes[escaped_byte], offset + 2
    return syntax.escape, offset + 1


@kernel
def _has_prefix(data: Array[uint8], prefix: Array[uint8]) -> bool:
    return len(data) >= len(prefix) and are_bytes_equal(data[0 : len(prefix)], prefix)


@kernel
def _is_null_value(syntax: FieldSyntax, field: Array[uint8]) -> bool:
    """Return whether the raw `field` is unquoted and represents null."""
    for index in range(len(syntax.null_offsets) - 1):
        if are_bytes_equal(field, syntax.null_data[syntax.null_offsets[index] : syntax.null_offsets[index + 1]]):
            return len(field) == 0 or field[0] != syntax.quote
    return False
