"""Copy the rows of a column builder to the buffers of Arrow arrays."""

from mapfold.kernels.column_builder import ColumnBuilder, end_row, extend_word, put_bytes, read_field
from mapfold.native.intrinsics import are_bytes_equal, copy_array, load_full_word
from mapfold.native.language import Array, int32, int64, kernel, uint8


@kernel
def find_tag_mask(tags: Array[uint8]) -> int:
    """Return a mask in which bit `tag` is set for each of `tags`."""
    tag_mask = 0
    for tag in tags:
        tag_mask |= 1 << tag
    return tag_mask


@kernel
def _has_one_byte_payloads(offsets: Array[int32]) -> bool:
    """Return whether each of `offsets` equals its index."""
    if offsets[len(offsets) - 1] != len(offsets) - 1:
        return False
    difference_mask = 0
    for row, offset in enumerate(offsets):
        difference_mask |= row ^ offset
    return difference_mask == 0


@kernel
def copy_words(column: ColumnBuilder, words: Array[int64]) -> None:
    """Fill `words` from the first rows of `column`. A row without a payload becomes 0."""
    data = column.data
    offsets = column.offsets
    if _has_one_byte_payloads(offsets[: len(words) + 1]):  # Small integers, such as counts. This loop is vectorized.
        for row in range(len(words)):
            words[row] = extend_word(data[row], 1)
        return
    for row in range(len(words)):
        start = offsets[row]
        byte_count = offsets[row + 1] - start
        words[row] = extend_word(load_full_word(data, start), byte_count) if byte_count else 0


@kernel
def copy_tagged_rows(column: ColumnBuilder, offsets: Array[int64], data: Array[uint8]) -> None:
    """Fill a binary array's `offsets` and `data` with the tag and the payload of the first rows of `column`."""
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        payload = column.data[column.offsets[row] : column.offsets[row + 1]]
        data[offsets[row]] = column.tags[row]
        copy_array(data, offsets[row] + 1, payload)
        offsets[row + 1] = offsets[row] + 1 + len(payload)


@kernel
def copy_next_fields(containers: ColumnBuilder, cursors: Array[int32], fields: ColumnBuilder) -> bool:
    """Replace the rows of `fields` with one field of each row of `containers`, and return whether all rows have one.

    `cursors` has the offset of that field's header for each row, and is advanced to the next field.
    """
    data = containers.data
    fields.size = 0
    for row in range(len(cursors)):
        if cursors[row] == containers.offsets[row + 1]:
            return False
        field = read_field(data, cursors[row])
        cursors[row] = field.stop
        put_bytes(fields, data[field.start : field.stop])
        end_row(fields, row, field.tag)
    return True


@kernel
def are_rows_equal(column: ColumnBuilder, row_count: int) -> bool:
    """Return whether the first `row_count` rows of `column` have the same tag and payload."""
    first_payload = column.data[0 : column.offsets[1]]
    for row in range(row_count):
        payload = column.data[column.offsets[row] : column.offsets[row + 1]]
        if column.tags[row] != column.tags[0] or not are_bytes_equal(payload, first_payload):
            return False
    return True
