"""Read the rows of an Arrow column in native code. A caller checks `kind` before it uses a typed getter."""

from mapfold.native.language import Array, Borrowed, NativeStruct, float64, inline_kernel, int32, int64, uint8

NULL_KIND = 0
BOOL_KIND = 1
INT_KIND = 2
FLOAT_KIND = 3
TEXT_KIND = 4
BYTES_KIND = 5
TUPLE_KIND = 6
DICT_KIND = 7
# The rows of these kinds exist only as Python objects.
LIST_KIND = 8  # `source[row]`
FUNCTION_KIND = 9  # `source(row)`
RANGE_KIND = 10  # `source(integers[row], integers[row + 1])`


class ColumnReader(NativeStruct):
    """The buffers of one column. Those that its `kind` does not use are empty.

    Attributes:
        validity: The bitmap of the rows that are not null, which is empty if no row is null.
        bit_offset: The index of the first row in `validity`, and in the `data` of a boolean column.
        offsets: For text and bytes, row `i` is `data[offsets[i] : offsets[i + 1]]`.
        fields: The readers of the fields of a tuple or a dict.
        names: The keys of a dict.
        source: For a dict, a template that has its keys. For the kinds of Python objects, see their constants.
    """

    kind: int
    validity: Array[uint8]
    bit_offset: int
    integers: Array[int64]
    floats: Array[float64]
    offsets: Array[int32]
    data: Array[uint8]
    fields: Array[ColumnReader]
    names: Array[Borrowed]
    source: Borrowed


@inline_kernel
def _read_bit(bitmap: Array[uint8], index: int) -> bool:
    return bitmap[index >> 3] >> (index & 7) & 1 != 0


@inline_kernel
def is_null(reader: ColumnReader, row: int) -> bool:
    return len(reader.validity) != 0 and not _read_bit(reader.validity, reader.bit_offset + row)


@inline_kernel
def read_bool(reader: ColumnReader, row: int) -> bool:
    return _read_bit(reader.data, reader.bit_offset + row)


@inline_kernel
def read_int(reader: ColumnReader, row: int) -> int:
    return reader.integers[row]


@inline_kernel
def read_float(reader: ColumnReader, row: int) -> float:
    return reader.floats[row]


@inline_kernel
def read_bytes(reader: ColumnReader, row: int) -> Array[uint8]:
    """Return the bytes of `row`. Those of a text column can be invalid UTF-8, under `surrogateescape`."""
    return reader.data[reader.offsets[row] : reader.offsets[row + 1]]


@inline_kernel
def get_field(reader: ColumnReader, index: int) -> ColumnReader:
    return reader.fields[index]
