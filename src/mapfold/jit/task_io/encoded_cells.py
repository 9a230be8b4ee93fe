"""Read the rows of a column of mixed or nested values directly from their tags and payloads.

`kernels.column_builder` defines the encoding. The first rows predict the types, and guards check each tag.
"""

from collections import defaultdict
from collections.abc import Buffer, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, cast

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects.tables import MAX_TUPLE_LENGTH
from mapfold.jit.records import RecordType
from mapfold.jit.task_io.record_loop import validate_text
from mapfold.jit.types import BOOL, BYTES, FLOAT, INT, STR, SimpleType, TupleType
from mapfold.jit.values import NONE_VALUE, Consumer, Value, create_tuple
from mapfold.kernels import column_builder as tags
from mapfold.kernels.column_builder import extend_word, read_field
from mapfold.kernels.column_reader import ColumnReader
from mapfold.native.intrinsics import are_bytes_equal, bits_to_float, load_word
from mapfold.native.language import Array, GuardError, kernel, uint8
from mapfold.records.class_layouts import load_class_header

_SCALAR_TAGS = (tags.NONE_TAG, tags.BOOL_TAG, tags.INT_TAG, tags.FLOAT_TAG, tags.TEXT_TAG, tags.BYTES_TAG)
_MAX_OBSERVED_FIELD_COUNT = 2 * MAX_TUPLE_LENGTH  # The first items of a list predict the types of the others.
_RECORD_TAGS = (tags.NAMED_TUPLE_TAG, tags.INSTANCE_TAG)


class EncodedCell(NamedTuple):
    """The type `tag` and the `payload` of one encoded value."""

    tag: int
    payload: Array[uint8]


_CELL = SimpleType(EncodedCell, "EncodedCell", "")


@kernel
def read_row_cell(reader: ColumnReader, row: int) -> EncodedCell:
    start = reader.integers[row]
    return EncodedCell(reader.data[start], reader.data[start + 1 : reader.integers[row + 1]])


@kernel
def split_first_field(payload: Array[uint8]) -> tuple[EncodedCell, Array[uint8]]:
    """Return the first field of a container's `payload`, and the remaining fields."""
    field = read_field(payload, 0)
    if field.stop > len(payload):
        raise GuardError
    return EncodedCell(field.tag, payload[field.start : field.stop]), payload[field.stop :]


@kernel
def read_cell_word(cell: EncodedCell) -> int:
    return extend_word(load_word(cell.payload, 0), len(cell.payload))


class ObservedCell(NamedTuple):
    """An encoded value that serves as type feedback."""

    tag: int
    payload: bytes

    def list_fields(self) -> list[ObservedCell]:
        """Return the fields of a container, up to `_MAX_OBSERVED_FIELD_COUNT`."""
        fields: list[ObservedCell] = []
        offset = 0
        while offset < len(self.payload) and len(fields) < _MAX_OBSERVED_FIELD_COUNT:
            # A call of the kernel `read_field` would take ten times as long.
            start = offset + tags.HEADER_BYTES
            size_bytes, tag = divmod(int.from_bytes(self.payload[offset:start], "little"), 1 << tags.TAG_BITS)
            offset = start + size_bytes
            fields.append(ObservedCell(tag, self.payload[start:offset]))
        return fields


def collect_observed_cells(reader: ColumnReader, row_count: int) -> list[ObservedCell]:
    """Return the first `row_count` rows of the encoded column of `reader`, except nulls."""
    data = memoryview(cast(Buffer, reader.data)).cast("B")
    row_ranges = pairwise(map(int, reader.integers[: row_count + 1]))
    return [ObservedCell(data[start], bytes(data[start + 1 : stop])) for start, stop in row_ranges if start < stop]


def are_cells_native(observed_cells: Sequence[ObservedCell]) -> bool:
    """Return whether `observed_cells` consist of scalars, lists, and tuples and instances that each have one layout."""
    for tag, tag_cells in _group_by_tag(observed_cells).items():
        if tag in _SCALAR_TAGS:
            continue
        if tag not in (tags.LIST_TAG, tags.TUPLE_TAG, *_RECORD_TAGS):
            return False
        field_lists = [observed_cell.list_fields() for observed_cell in tag_cells]
        if tag == tags.LIST_TAG:
            columns: list[Sequence[ObservedCell]] = [[field for fields in field_lists for field in fields]]
        elif len(set(map(len, field_lists))) > 1 or len(field_lists[0]) > MAX_TUPLE_LENGTH:
            return False
        else:
            columns = list(zip(*field_lists, strict=True))
        if (tag in _RECORD_TAGS and len(set(columns[0])) > 1) or not all(map(are_cells_native, columns)):
            return False
    return bool(observed_cells)


def read_encoded_row(emitter: Emitter, reader_code: str, row: str, observed_cells: Sequence[ObservedCell]) -> Value:
    """Return `row` of an encoded column, guarded to have the layout of one of the native `observed_cells`."""
    return _decode_cell(emitter, emitter.call_kernel(read_row_cell, [reader_code, row], _CELL), observed_cells)


def _group_by_tag(observed_cells: Sequence[ObservedCell]) -> dict[int, list[ObservedCell]]:
    cells_by_tag = defaultdict(list)
    for observed_cell in observed_cells:
        cells_by_tag[observed_cell.tag].append(observed_cell)
    return dict(sorted(cells_by_tag.items()))  # Other cells of the same types then produce the same code.


def _decode_cell(emitter: Emitter, cell: Value, observed_cells: Sequence[ObservedCell]) -> Value:
    cells_by_tag = _group_by_tag(observed_cells)
    conditions = [f"{cell.code}.tag == {tag}" for tag in cells_by_tag]
    emitter.guard(" or ".join(conditions))
    alternatives = [partial(_decode_payload, emitter, cell, tag_cells) for tag_cells in cells_by_tag.values()]
    return emitter.select_first(conditions[:-1], alternatives)


def _decode_payload(emitter: Emitter, cell: Value, observed_cells: Sequence[ObservedCell]) -> Value:
    """Decode `cell`, which has the tag of all `observed_cells`."""
    payload = f"{cell.code}.payload"
    match observed_cells[0].tag:
        case tags.NONE_TAG:
            return NONE_VALUE
        case tags.BOOL_TAG:
            return emitter.assign(f"{emitter.call_kernel(read_cell_word, [cell], INT).code} != 0", BOOL)
        case tags.INT_TAG:
            return emitter.call_kernel(read_cell_word, [cell], INT)
        case tags.FLOAT_TAG:
            bits = emitter.call_kernel(read_cell_word, [cell], INT)
            return emitter.assign(f"{emitter.add_global(bits_to_float)}({bits.code})", FLOAT)
        case tags.TEXT_TAG:
            return emitter.call_kernel(validate_text, [payload], STR)
        case tags.BYTES_TAG:
            return emitter.assign(payload, BYTES)
        case tags.LIST_TAG:
            observed_items = [field for observed_cell in observed_cells for field in observed_cell.list_fields()]
            return emitter.call(
                list, [emitter.create_iterator(partial(_produce_items, emitter, payload, observed_items))]
            )
    return _decode_fields(emitter, payload, observed_cells)


def _produce_items(emitter: Emitter, payload: str, observed_cells: Sequence[ObservedCell], consume: Consumer) -> None:
    remainder = emitter.assign(payload, BYTES)
    with emitter.open_loop(f"while len({remainder.code}):"):
        consume(_decode_cell(emitter, _take_field(emitter, remainder), observed_cells))


def _take_field(emitter: Emitter, remainder: Value) -> Value:
    """Return the first field of the payload in the kernel variable `remainder`, and advance `remainder`."""
    name = emitter.create_name("cell")
    emitter.emit(f"{name}, {remainder.code} = {emitter.add_global(split_first_field)}({remainder.code})")
    return Value(name, _CELL)


def _decode_fields(emitter: Emitter, payload: str, observed_cells: Sequence[ObservedCell]) -> Value:
    """Decode a tuple or an instance."""
    tag = observed_cells[0].tag
    remainder = emitter.assign(payload, BYTES)
    columns = list(zip(*(observed_cell.list_fields() for observed_cell in observed_cells), strict=True))
    header = b""
    if tag != tags.TUPLE_TAG:
        header = columns.pop(0)[0].payload
        arguments = f"{_take_field(emitter, remainder).code}.payload, {load_header(emitter, header).code}"
        emitter.guard(f"{emitter.add_global(are_bytes_equal)}({arguments})")
    fields = create_tuple([_decode_cell(emitter, _take_field(emitter, remainder), column) for column in columns])
    emitter.guard(f"len({remainder.code}) == 0")
    if tag == tags.TUPLE_TAG:
        return fields
    record_class, names = load_class_header(header)
    assert isinstance(fields.type, TupleType)
    return emitter.assign(
        fields.code, RecordType(record_class, names or getattr(record_class, "_fields", ()), fields.type, header)
    )


def load_header(emitter: Emitter, header: bytes) -> Value:
    """Return a class's `header` as a value that is not in the kernel's source, since it differs between runs."""
    return emitter.unbox(emitter.load_object(header), BYTES)
