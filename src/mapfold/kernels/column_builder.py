"""Append keys and values to column builders, one at a time.

A builder has no type. Each row is a tag and a payload, and the Arrow type is selected when the rows are exported. The
payload of a container is its fields, each with a 4-byte header that contains the field's tag and payload size. Tags:

    None                      no payload
    bool, int, float          a word (for a float, its bits), without the high bytes that repeat its sign
    date, datetime            a word: the days or microseconds since 1970
    text, bytes, pickle       the bytes
    tuple, list, set          a field for each item
    dict                      a field for each key and for each value, alternating
    named tuple, instance     a field that identifies the class, and a field for each attribute

Each `put_*` function appends a payload and returns its tag, or raises `GuardError` if the builder is full.
"""

from datetime import date
from typing import NamedTuple

import numpy as np

from mapfold.kernels.buffers import MAX_COLUMN_BYTES, MAX_RECORD_BYTES
from mapfold.native.intrinsics import append_bytes, count_leading_zeros, float_to_bits, load_word, store_word
from mapfold.native.language import Array, GuardError, NativeStruct, int32, kernel, uint8

NONE_TAG = 0
BOOL_TAG = 1
INT_TAG = 2
FLOAT_TAG = 3
TEXT_TAG = 4
BYTES_TAG = 5
DATE_TAG = 6
DATETIME_TAG = 7
PICKLE_TAG = 8
TUPLE_TAG = 9
LIST_TAG = 10
SET_TAG = 11
FROZENSET_TAG = 12
DICT_TAG = 13
NAMED_TUPLE_TAG = 14
INSTANCE_TAG = 15

EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
MAX_FIELDS = 64  # Of the tuples or dicts that become a struct.
MAX_DEPTH = 24  # Of nested containers. Arrow's IPC format allows 64 levels in total.
HEADER_BYTES = 4
TAG_BITS = 4  # The other 28 bits of a header represent any size below `MAX_RECORD_BYTES`.
_PADDING_BYTES = 32  # `append_bytes` and `store_word` write past the end of a payload.
_INITIAL_ROW_COUNT = 64  # A task can have thousands of builders, for its named outputs.


class ColumnBuilder(NativeStruct):
    """The rows of one column. Row `i` has the tag `tags[i]` and the payload `data[offsets[i] : offsets[i + 1]]`.

    Attributes:
        size: The number of bytes in `data`, including those of an unfinished row.
        required_bytes: The `size` that an append did not reach because `data` is too short, or 0.
    """

    tags: Array[uint8]
    offsets: Array[int32]
    data: Array[uint8]
    size: int
    required_bytes: int


class PairBuilder(NativeStruct):
    """The keys and values of `row_count` pairs.

    Attributes:
        source_rows: The index of the input record that produced each pair, or -1.
        record_count: The number of input records that have begun, and so the index of the next one.
        limit_bytes: The size of the keys and values at which the builder accepts no further pair.
        is_full: Whether `begin_pair` has failed.
    """

    keys: ColumnBuilder
    values: ColumnBuilder
    source_rows: Array[int32]
    row_count: int
    record_count: int
    limit_bytes: int
    is_full: bool


class EncodedField(NamedTuple):
    """One item of a container, with the payload `data[start:stop]`."""

    tag: int
    start: int
    stop: int


@kernel
def _reserve_bytes(column: ColumnBuilder, byte_count: int) -> None:
    if column.size + byte_count + _PADDING_BYTES > len(column.data):
        column.required_bytes = column.size + byte_count
        raise GuardError


@kernel
def put_int(column: ColumnBuilder, value: int) -> int:
    _reserve_bytes(column, 8)
    size = column.size
    store_word(column.data, size, value)
    column.size = size + ((72 - count_leading_zeros(value ^ (value >> 63))) >> 3)
    return INT_TAG


@kernel
def put_float(column: ColumnBuilder, value: float) -> int:
    put_int(column, float_to_bits(value))
    return FLOAT_TAG


@kernel
def put_bool(column: ColumnBuilder, value: bool) -> int:
    put_int(column, int(value))
    return BOOL_TAG


@kernel
def put_bytes(column: ColumnBuilder, value: Array[uint8]) -> int:
    _reserve_bytes(column, len(value))
    column.size = append_bytes(column.data, column.size, value)
    return BYTES_TAG


@kernel
def put_text(column: ColumnBuilder, utf8: Array[uint8]) -> int:
    put_bytes(column, utf8)
    return TEXT_TAG


@kernel
def begin_field(column: ColumnBuilder) -> int:
    """Begin an item of a container, and return the `start` to pass to `end_field` after its payload."""
    _reserve_bytes(column, HEADER_BYTES)
    column.size += HEADER_BYTES
    return column.size


@kernel
def end_field(column: ColumnBuilder, start: int, tag: int) -> None:
    """Write the header of the field whose payload began at `start`."""
    header = (column.size - start) << TAG_BITS | tag
    data = column.data
    for index in range(HEADER_BYTES):
        data[start - HEADER_BYTES + index] = header >> 8 * index


@kernel
def end_row(column: ColumnBuilder, row: int, tag: int) -> None:
    """Make the bytes since the previous row the payload of `row`."""
    column.offsets[row + 1] = column.size
    column.tags[row] = tag


@kernel
def begin_pair(pairs: PairBuilder) -> None:
    """Raise `GuardError` unless `pairs` accepts another pair."""
    if pairs.row_count >= len(pairs.source_rows) or pairs.keys.size + pairs.values.size >= pairs.limit_bytes:
        pairs.is_full = True
        raise GuardError


@kernel
def end_pair(pairs: PairBuilder, key_tag: int, value_tag: int) -> None:
    """Complete the pair whose payloads have been appended to `pairs.keys` and `pairs.values`."""
    row = pairs.row_count
    pairs.row_count = row + 1
    pairs.source_rows[row] = pairs.record_count - 1
    end_row(pairs.keys, row, key_tag)
    end_row(pairs.values, row, value_tag)


@kernel
def needs_capacity(pairs: PairBuilder) -> bool:
    """Return whether an append has failed because `pairs` is full. `grow_pair_builder` resets this."""
    return pairs.is_full or pairs.keys.required_bytes > 0 or pairs.values.required_bytes > 0


@kernel
def truncate_pairs(pairs: PairBuilder, row_count: int) -> None:
    """Keep the first `row_count` pairs, and discard the others and any unfinished pair."""
    pairs.row_count = row_count
    pairs.keys.size = pairs.keys.offsets[row_count]
    pairs.values.size = pairs.values.offsets[row_count]


@kernel
def begin_record(pairs: PairBuilder) -> int:
    """Attribute further pairs to the next input record, and return the `first_row` for `roll_back_record`."""
    pairs.record_count += 1
    return pairs.row_count


@kernel
def roll_back_record(pairs: PairBuilder, first_row: int) -> None:
    """Undo `begin_record`, and discard the pairs of that record."""
    pairs.record_count -= 1
    truncate_pairs(pairs, first_row)


@kernel
def extend_word(word: int, byte_count: int) -> int:
    """Return the number whose payload is the low `byte_count` bytes of `word`. That count is from 1 to 8."""
    shift = -8 * byte_count & 63
    return word << shift >> shift


@kernel
def read_field(data: Array[uint8], offset: int) -> EncodedField:
    """Return the field whose header is at `offset` in `data`."""
    header = load_word(data, offset) & 0xFFFFFFFF
    start = offset + HEADER_BYTES
    return EncodedField(header & (1 << TAG_BITS) - 1, start, start + (header >> TAG_BITS))


def create_column_builder(row_count: int, size_bytes: int) -> ColumnBuilder:
    """Return an empty builder with a capacity of `row_count` rows and `size_bytes` bytes of payload."""
    offsets = np.empty(row_count + 1, np.int32)
    offsets[0] = 0
    data = np.empty(size_bytes + _PADDING_BYTES, np.uint8)
    return ColumnBuilder(tags=np.empty(row_count, np.uint8), offsets=offsets, data=data, size=0, required_bytes=0)


def create_pair_builder(limit_bytes: int, max_row_count: int) -> PairBuilder:
    """Return a small empty builder that `grow_pair_builder` can enlarge up to `limit_bytes` or `max_row_count`."""
    row_count = min(_INITIAL_ROW_COUNT, max_row_count)
    return PairBuilder(
        keys=create_column_builder(row_count, 16 * row_count),
        values=create_column_builder(row_count, 16 * row_count),
        source_rows=np.empty(row_count, np.int32),
        row_count=0,
        record_count=0,
        limit_bytes=limit_bytes,
        is_full=False,
    )


def grow_data(column: ColumnBuilder, row: int) -> bool:
    """Enlarge `column.data` for the append to `row` that has failed. Return False if that row is too large."""
    required_bytes = column.required_bytes
    column.required_bytes = 0
    row_start = int(column.offsets[row])
    max_bytes = min(row_start + MAX_RECORD_BYTES - 1, MAX_COLUMN_BYTES)
    if required_bytes > max_bytes:
        return False
    size_bytes = min(max(required_bytes, 2 * len(column.data)), max_bytes)
    column.data = _copy_prefix(column.data, row_start, size_bytes + _PADDING_BYTES)
    return True


def grow_pair_builder(pairs: PairBuilder, max_row_count: int) -> bool:
    """Enlarge the arrays for the append that has failed. Return False if `pairs` is at one of its limits."""
    row_count = pairs.row_count
    for column in pairs.keys, pairs.values:
        if column.required_bytes:
            return grow_data(column, row_count)
    pairs.is_full = False
    if len(pairs.source_rows) >= max_row_count:
        return False
    capacity = min(8 * len(pairs.source_rows), max_row_count)
    for column in pairs.keys, pairs.values:
        column.tags = _copy_prefix(column.tags, row_count, capacity)
        column.offsets = _copy_prefix(column.offsets, row_count + 1, capacity + 1)
    pairs.source_rows = _copy_prefix(pairs.source_rows, row_count, capacity)
    return True


def clear_pair_builder(pairs: PairBuilder) -> None:
    """Discard all pairs, and release a buffer that has grown for an unusually large one."""
    pairs.row_count = 0
    for column in pairs.keys, pairs.values:
        column.size = 0
        if len(column.data) > 4 * pairs.limit_bytes + _PADDING_BYTES:
            column.data = np.empty(pairs.limit_bytes + _PADDING_BYTES, np.uint8)


def _copy_prefix[T](array: Array[T], item_count: int, capacity: int) -> Array[T]:
    """Return an array of `capacity` items that starts with the first `item_count` items of `array`."""
    new_array = np.empty_like(array, shape=capacity)
    new_array[:item_count] = array[:item_count]
    return new_array
