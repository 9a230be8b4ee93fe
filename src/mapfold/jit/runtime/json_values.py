"""Access to the values of a scanned JSON document. A value is the array of its node and its descendants."""

from collections.abc import Iterator

from mapfold.jit.runtime.arena import Arena, reserve_bytes
from mapfold.jit.runtime.json_scanner import ESCAPED_STRING, JsonNode, read_escape
from mapfold.jit.runtime.lists import normalize_index
from mapfold.jit.runtime.text import Text, commit_text, encode_character
from mapfold.jit.runtime.text_search import has_prefix
from mapfold.native.intrinsics import are_bytes_equal, as_array
from mapfold.native.language import Array, GuardError, kernel, linked_kernel, uint8


@linked_kernel
def unescape_string(arena: Arena, source: Array[uint8]) -> Text:
    """Return the string that `source` denotes, unless it has a lone surrogate."""
    output = reserve_bytes(arena, len(source))
    size_bytes = 0
    offset = 0
    while offset < len(source):
        if source[offset] != ord("\\"):
            output[size_bytes] = source[offset]
            size_bytes += 1
            offset += 1
            continue
        code_point, offset = read_escape(source, offset)
        if 0xD800 <= code_point < 0xDC00 and has_prefix(source[offset:], as_array(b"\\u")):
            low_surrogate, offset = read_escape(source, offset)
            if not 0xDC00 <= low_surrogate < 0xE000:
                raise GuardError
            code_point = 0x10000 + ((code_point & 0x3FF) << 10 | low_surrogate & 0x3FF)
        size_bytes = encode_character(output, size_bytes, code_point)
    return commit_text(arena, size_bytes, False)


@kernel
def read_string(arena: Arena, node: JsonNode) -> Text:
    """Return the string of `node`."""
    return unescape_string(arena, node.source) if node.kind == ESCAPED_STRING else Text(node.source, False)


@kernel
def iterate_children(container: Array[JsonNode]) -> Iterator[Array[JsonNode]]:
    """Yield each item of the JSON array `container`."""
    stop = 1
    while stop < len(container):
        start = stop
        stop += container[start].node_count
        yield container[start:stop]


@linked_kernel
def count_children(container: Array[JsonNode]) -> int:
    """Return the length of the JSON array `container`."""
    child_count = 0
    for _ in iterate_children(container):
        child_count += 1
    return child_count


@linked_kernel
def get_child(container: Array[JsonNode], index: int) -> Array[JsonNode]:
    """Return the item `index` of the JSON array `container`."""
    if index < 0:
        index = normalize_index(index, count_children(container))
    for child in iterate_children(container):
        if index == 0:
            return child
        index -= 1
    raise GuardError


@linked_kernel
def find_member(arena: Arena, container: Array[JsonNode], key: Text) -> Array[JsonNode]:
    """Return the value of the last member named `key` in the JSON object `container`, or an empty array."""
    member = container[:0]
    key_index = 1
    while key_index < len(container):
        stop = key_index + 1 + container[key_index + 1].node_count
        if are_bytes_equal(read_string(arena, container[key_index]).data, key.data):
            member = container[key_index + 1 : stop]
        key_index = stop
    return member
