"""Bound the decoded size of each page of a Parquet column chunk, which Arrow does not expose.

A page header is the `PageHeader` struct of parquet.thrift, in Thrift's compact protocol.
"""

import io
import os
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_TRUE = 1
_FALSE = 2
_INT16 = 4
_INT32 = 5
_INT64 = 6
_BINARY = 8
_STRUCT = 12
_MAX_DEPTH = 4
# Field ids of PageHeader.
_UNCOMPRESSED_SIZE = 2
_COMPRESSED_SIZE = 3
_DATA_PAGE = 5
_DICTIONARY_PAGE = 7
_DATA_PAGE_V2 = 8
_DICTIONARY_ENCODINGS = 2, 8
_RLE_ENCODING = 3
_DELTA_BYTE_ARRAY_ENCODING = 7
_VALUE_OVERHEAD_BYTES = 8


class PageSize(NamedTuple):
    """The `row_count` of a data page, and an upper bound on its `decoded_bytes`."""

    row_count: int
    decoded_bytes: int


def measure_pages(file: IO[bytes], chunk: pq.ColumnChunkMetaData, column: pq.ColumnSchema) -> list[PageSize] | None:
    """Return an upper bound for each data page of `chunk` of `column` in `file`.

    Returns None if the pages give no bound or cannot be parsed. Arrow reports corruption when it reads them.
    """
    try:
        return list(_iter_page_sizes(file, chunk, column))
    except LookupError, TypeError, ValueError, OverflowError, NotImplementedError:
        return None


def _iter_page_sizes(file: IO[bytes], chunk: pq.ColumnChunkMetaData, column: pq.ColumnSchema) -> Iterator[PageSize]:
    offset = min(chunk.data_page_offset or chunk.dictionary_page_offset, chunk.dictionary_page_offset or 2**63)
    remaining_value_count = chunk.num_values
    entry_bytes = 0
    while remaining_value_count > 0:
        file.seek(offset)
        header = _read_struct(file)
        if not 0 <= header[_COMPRESSED_SIZE] <= chunk.total_compressed_size:
            raise ValueError("the page size is out of range")
        offset = file.tell() + header[_COMPRESSED_SIZE]
        if _DICTIONARY_PAGE in header:
            if column.physical_type == "BYTE_ARRAY":
                entry_bytes = _find_longest_entry(_read_page(file, header, chunk))
            continue
        if _DATA_PAGE_V2 in header:
            value_count, row_count, encoding = (header[_DATA_PAGE_V2][field_id] for field_id in (1, 3, 4))
        else:
            value_count, encoding, level_encoding = (header[_DATA_PAGE][field_id] for field_id in (1, 2, 4))
            row_count = value_count
            if column.max_repetition_level:
                if level_encoding != _RLE_ENCODING:
                    raise ValueError("the repetition levels have a deprecated encoding")
                bit_width = column.max_repetition_level.bit_length()
                row_count = _count_rows(_read_page(file, header, chunk), value_count, bit_width)
        if encoding == _DELTA_BYTE_ARRAY_ENCODING and column.physical_type == "BYTE_ARRAY":
            raise ValueError("shared prefixes may expand to any size")
        value_bytes = max(column.length, _VALUE_OVERHEAD_BYTES)
        stored_bytes = value_count * entry_bytes if encoding in _DICTIONARY_ENCODINGS else header[_UNCOMPRESSED_SIZE]
        remaining_value_count -= value_count
        yield PageSize(row_count, stored_bytes + value_count * value_bytes)


def _read_page(file: IO[bytes], header: dict[int, Any], chunk: pq.ColumnChunkMetaData) -> memoryview:
    data = file.read(header[_COMPRESSED_SIZE])
    if chunk.compression == "UNCOMPRESSED":
        return memoryview(data)
    if header[_UNCOMPRESSED_SIZE] > chunk.total_uncompressed_size:
        raise ValueError("the page size is out of range")
    codec = pa.Codec("lz4_raw" if chunk.compression == "LZ4" else chunk.compression)
    try:
        return memoryview(codec.decompress(data, header[_UNCOMPRESSED_SIZE])).cast("B")
    except OSError as error:  # Corruption, or Hadoop's framing of LZ4.
        raise ValueError(str(error)) from None


def _find_longest_entry(page: memoryview) -> int:
    """Return the greatest length in the dictionary `page`, in which each entry follows its 32-bit length."""
    # In text, two zero bytes and then another byte mark the end of a length. The lengths are then verified.
    data = np.frombuffer(page, np.uint8)
    is_zero = data == 0
    starts = np.flatnonzero(is_zero[2:-2] & is_zero[3:-1] & ~is_zero[4:])
    lengths = data[starts] + 256 * data[starts + 1].astype(np.int64)
    if len(starts) and np.array_equal(np.append(starts, len(data)), np.append(0, starts + 4 + lengths)):
        return int(lengths.max())
    max_length = 0
    offset = 0
    while offset < len(page):
        length = int.from_bytes(page[offset : offset + 4], "little")
        max_length = max(max_length, length)
        offset += 4 + length
    return max_length


def _count_rows(page: memoryview, value_count: int, bit_width: int) -> int:
    """Count the zeros in the repetition levels that start `page`, in Parquet's hybrid of runs and bit packing."""
    levels = io.BytesIO(page[4 : 4 + int.from_bytes(page[:4], "little")])
    packed_groups = []
    row_count = 0
    packed_count = 0
    while value_count > 0:
        run_length, is_packed = divmod(_read_unsigned_varint(levels), 2)
        level_count = min(8 * run_length if is_packed else run_length, value_count)
        value_count -= level_count
        if is_packed:
            packed_groups.append(levels.read(run_length * bit_width))
            packed_count += level_count
        elif not levels.read(1)[0]:
            row_count += level_count
    bits = np.unpackbits(np.frombuffer(b"".join(packed_groups), np.uint8), bitorder="little")
    is_repeated = np.logical_or.reduce(bits[: packed_count * bit_width].reshape(-1, bit_width).T)
    return row_count + packed_count - int(np.count_nonzero(is_repeated))


def _read_struct(file: IO[bytes], depth: int = 0) -> dict[int, Any]:
    """Read a Thrift struct at nesting `depth` from `file`, and return its integer and struct fields by id."""
    fields: dict[int, Any] = {}
    field_id = 0
    while True:
        id_delta, field_type = divmod(file.read(1)[0], 16)
        if not field_type:
            return fields
        field_id = field_id + id_delta if id_delta else _read_signed_varint(file)
        if field_type in (_INT16, _INT32, _INT64):
            fields[field_id] = _read_signed_varint(file)
        elif field_type == _STRUCT and depth < _MAX_DEPTH:
            fields[field_id] = _read_struct(file, depth + 1)
        elif field_type == _BINARY:
            file.seek(_read_unsigned_varint(file), os.SEEK_CUR)
        elif field_type not in (_TRUE, _FALSE):
            raise ValueError(f"unexpected Thrift type {field_type}")


def _read_unsigned_varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a varint is longer than 64 bits")


def _read_signed_varint(file: IO[bytes]) -> int:
    zigzag = _read_unsigned_varint(file)
    return (zigzag >> 1) ^ -(zigzag & 1)
