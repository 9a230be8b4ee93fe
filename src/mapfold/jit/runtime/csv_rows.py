"""Parse one line as `csv.reader` does with its default dialect."""

from mapfold.jit.runtime.arena import Arena
from mapfold.jit.runtime.lists import ITEMS, MINIMUM_CAPACITY, append_item, create_list
from mapfold.jit.runtime.text import Text, view_text
from mapfold.jit.runtime.text_search import replace_text
from mapfold.kernels.fields import find_bytes
from mapfold.native.intrinsics import VECTOR_BYTES, as_array, match_byte
from mapfold.native.language import Array, GuardError, kernel, linked_kernel, uint8

QUOTE = ord('"')


@kernel
def read_quoted_field(arena: Arena, line: Text, start: int) -> tuple[Text, int]:
    """Return the field whose opening quote is at `start` of `line`, and the offset after its closing quote."""
    data = line.data
    quote = Text(as_array(b'"'), True)
    has_doubled_quote = False
    stop = find_bytes(data, start + 1, len(data), quote.data)
    while stop + 1 < len(data) and data[stop + 1] == QUOTE:
        has_doubled_quote = True
        stop = find_bytes(data, stop + 2, len(data), quote.data)
    if stop == len(data):  # The field continues on the next line.
        raise GuardError
    field = view_text(line, start + 1, stop)
    if has_doubled_quote:
        field = replace_text(arena, field, Text(as_array(b'""'), True), quote, -1)
    return field, stop + 1


@linked_kernel
def parse_row(arena: Arena, line: Text, delimiter: Array[uint8]) -> Array[Text]:
    """Return the fields of `line`, unless it has a line break or a stray quote. `delimiter` is one byte."""
    data = line.data
    for block_start in range(0, len(data), VECTOR_BYTES):
        if match_byte(data, block_start, ord("\n")) | match_byte(data, block_start, ord("\r")):
            raise GuardError
    fields = create_list(arena, Text, MINIMUM_CAPACITY)
    stop = -1 if len(data) > 0 else 0  # An empty line has no fields.
    while stop < len(data):
        start = stop + 1
        if start < len(data) and data[start] == QUOTE:
            field, stop = read_quoted_field(arena, line, start)
            if stop < len(data) and data[stop] != delimiter[0]:
                raise GuardError
        else:
            stop = find_bytes(data, start, len(data), delimiter)
            field = view_text(line, start, stop)
        append_item(arena, fields, field)
    row: Array[Text] = fields[ITEMS]
    return row
