"""Validation of a JSON document, which also lists its values so that only those that are read need decoding."""

from typing import NamedTuple

from mapfold.jit.runtime.arena import Arena, allocate_array, view_free_items
from mapfold.jit.runtime.text import Text
from mapfold.jit.runtime.text_search import has_prefix
from mapfold.native.intrinsics import VECTOR_BYTES, as_array, count_trailing_zeros, match_byte, match_range
from mapfold.native.language import Array, GuardError, kernel, linked_kernel, uint8

# The kinds of nodes.
NULL = 0
FALSE = 1
TRUE = 2
INTEGER = 3
FLOAT = 4
STRING = 5
ESCAPED_STRING = 6
ARRAY = 7
OBJECT = 8

MAX_DEPTH = 64
MAX_NUMBER_BYTES = 600  # `json.loads` rejects an integer with more digits than a limit that is at least 640.
END_OF_DATA = -1
ESCAPE_LETTERS = b'"\\/bfnrt'
ESCAPED_BYTES = b'"\\/\b\f\n\r\t'


class JsonNode(NamedTuple):
    """A value or a key. In an array of nodes, each is followed by its descendants; a key is followed by its value."""

    kind: int
    node_count: int  # Including this node.
    source: Array[uint8]  # Without the quotes of a string.


@kernel
def peek_byte(data: Array[uint8], offset: int) -> int:
    """Return the byte at `offset` of `data`, or `END_OF_DATA`."""
    return data[offset] if offset < len(data) else END_OF_DATA


@kernel
def skip_whitespace(data: Array[uint8], offset: int) -> int:
    """Return the offset of the first byte of `data` from `offset` that is not whitespace."""
    while offset < len(data) and data[offset] <= ord(" ") and data[offset] in (0x20, 0x09, 0x0A, 0x0D):
        offset += 1
    return offset


@kernel
def skip_digits(data: Array[uint8], start: int) -> int:
    """Return the end offset of the digits at `start` of `data`, of which there must be at least one."""
    offset = start
    while ord("0") <= peek_byte(data, offset) <= ord("9"):
        offset += 1
    if offset == start:
        raise GuardError
    return offset


@linked_kernel
def read_escape(data: Array[uint8], offset: int) -> tuple[int, int]:
    """Return the UTF-16 code unit and the end offset of the escape sequence at `offset` of `data`."""
    letter = peek_byte(data, offset + 1)
    for index, escape_letter in enumerate(ESCAPE_LETTERS):
        if letter == escape_letter:
            return ESCAPED_BYTES[index], offset + 2
    if letter != ord("u") or offset + 6 > len(data):
        raise GuardError
    code_unit = 0
    for digit in data[offset + 2 : offset + 6]:
        if ord("0") <= digit <= ord("9"):
            code_unit = code_unit * 16 + digit - ord("0")
        elif ord("a") <= digit | 0x20 <= ord("f"):
            code_unit = code_unit * 16 + (digit | 0x20) - ord("a") + 10
        else:
            raise GuardError
    return code_unit, offset + 6


@kernel
def scan_string(data: Array[uint8], start: int, nodes: Array[JsonNode]) -> int:
    """Store the string whose opening quote is at `start` of `data` in `nodes[0]`, and return its end offset."""
    kind = STRING
    offset = start + 1
    while offset < len(data):
        special_mask = match_byte(data, offset, ord('"')) | match_byte(data, offset, ord("\\"))
        special_mask |= match_range(data, offset, 0x00, 0x1F)
        if special_mask == 0:
            offset += VECTOR_BYTES
            continue
        offset += count_trailing_zeros(special_mask)
        if peek_byte(data, offset) == ord('"'):
            nodes[0] = JsonNode(kind, 1, data[start + 1 : offset])
            return offset + 1
        if peek_byte(data, offset) != ord("\\"):
            break
        kind = ESCAPED_STRING
        offset = read_escape(data, offset)[1]
    raise GuardError


@kernel
def scan_number(data: Array[uint8], start: int) -> tuple[int, int]:
    """Return the kind and the end offset of the number at `start` of `data`."""
    offset = start + int(peek_byte(data, start) == ord("-"))
    offset = offset + 1 if peek_byte(data, offset) == ord("0") else skip_digits(data, offset)
    integer_stop = offset
    if peek_byte(data, offset) == ord("."):
        offset = skip_digits(data, offset + 1)
    if peek_byte(data, offset) in (ord("e"), ord("E")):
        offset = skip_digits(data, offset + 1 + int(peek_byte(data, offset + 1) in (ord("+"), ord("-"))))
    if offset - start > MAX_NUMBER_BYTES:
        raise GuardError
    return (INTEGER if offset == integer_stop else FLOAT), offset


@kernel
def scan_literal(data: Array[uint8], start: int) -> tuple[int, int]:
    """Return the kind and the end offset of the keyword or number at `start` of `data`."""
    if peek_byte(data, start) <= ord("9"):
        return scan_number(data, start)
    if has_prefix(data[start:], as_array(b"null")):
        return NULL, start + 4
    if has_prefix(data[start:], as_array(b"true")):
        return TRUE, start + 4
    if has_prefix(data[start:], as_array(b"false")):
        return FALSE, start + 5
    raise GuardError


@kernel
def skip_delimiter(data: Array[uint8], offset: int, delimiter: int) -> int:
    """Return the offset after the `delimiter` at `offset` of `data` and any whitespace after that."""
    if peek_byte(data, offset) != delimiter:
        raise GuardError
    return skip_whitespace(data, offset + 1)


@kernel
def scan_value(data: Array[uint8], start: int, nodes: Array[JsonNode], depth: int) -> int:
    """Store the value at `start` of `data` and its descendants in `nodes`, and return the value's end offset."""
    first_byte = peek_byte(data, start)
    if first_byte == ord('"'):
        return scan_string(data, start, nodes)
    if first_byte not in (ord("{"), ord("[")):
        kind, offset = scan_literal(data, start)
        nodes[0] = JsonNode(kind, 1, data[start:offset])
        return offset
    if depth == MAX_DEPTH:
        raise GuardError
    kind = OBJECT if first_byte == ord("{") else ARRAY
    node_count = 1
    offset = skip_whitespace(data, start + 1)
    while peek_byte(data, offset) != (ord("}") if kind == OBJECT else ord("]")):
        if node_count > 1:
            offset = skip_delimiter(data, offset, ord(","))
        if kind == OBJECT:
            if peek_byte(data, offset) != ord('"'):
                raise GuardError
            offset = skip_whitespace(data, scan_string(data, offset, nodes[node_count:]))
            offset = skip_delimiter(data, offset, ord(":"))
            node_count += 1
        offset = skip_whitespace(data, scan_value(data, offset, nodes[node_count:], depth + 1))
        node_count += nodes[node_count].node_count
    nodes[0] = JsonNode(kind, node_count, data[start : offset + 1])
    return offset + 1


@linked_kernel
def scan_document(arena: Arena, document: Text) -> Array[JsonNode]:
    """Return the nodes of `document`. Raise `GuardError` if `json.loads` might reject any part of it."""
    data = document.data
    nodes = view_free_items(arena, JsonNode)
    if len(nodes) <= len(data):  # Each node consumes a byte.
        raise GuardError
    if skip_whitespace(data, scan_value(data, skip_whitespace(data, 0), nodes, 0)) != len(data):
        raise GuardError
    return allocate_array(arena, JsonNode, nodes[0].node_count)
