"""Join and inspect lines of JSON without parsing them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.kernels.buffers import ByteArray, unpack_binary
from mapfold.native.intrinsics import VECTOR_BYTES, append_bytes, count_set_bits, match_byte
from mapfold.native.language import Array, int32, int64, kernel, uint8


class JoinedLines(NamedTuple):
    """Lines of JSON, as `join_lines` returns them.

    Attributes:
        text: The lines, each followed by an LF.
        are_objects: Whether every line starts with `{` and ends with `}`.
        deep_indices: The indices of the lines that have enough bytes and brackets to exceed the depth limit.
    """

    text: ByteArray
    are_objects: bool
    deep_indices: list[int]


def join_lines(lines: pa.StringArray, max_depth: int) -> JoinedLines:
    """Join `lines`, and find those that may be nested more than `max_depth` levels deep."""
    offsets, data = unpack_binary(lines)
    text_bytes = len(data) + len(lines)
    text = np.empty(text_bytes + VECTOR_BYTES, np.uint8)
    deep_indices = np.empty(len(lines), np.int64)
    object_count, deep_count = _join_lines(offsets, data, max_depth, text, deep_indices)
    return JoinedLines(text[:text_bytes], object_count == len(lines), deep_indices[:deep_count].tolist())


@kernel
def _join_lines(
    offsets: Array[int32], data: Array[uint8], max_depth: int, text: Array[uint8], deep_indices: Array[int64]
) -> tuple[int, int]:
    """Fill `text` and `deep_indices`. Return the number of lines in braces, and the number of deep indices."""
    object_count = 0
    deep_count = 0
    text_bytes = 0
    for line_index in range(len(offsets) - 1):
        line = data[offsets[line_index] : offsets[line_index + 1]]
        if len(line) > 0 and line[0] == ord("{") and line[len(line) - 1] == ord("}"):
            object_count += 1
        if len(line) > 2 * max_depth and _count_opening_brackets(line) > max_depth:
            deep_indices[deep_count] = line_index
            deep_count += 1
        text_bytes = append_bytes(text, text_bytes, line)
        text[text_bytes] = ord("\n")
        text_bytes += 1
    return object_count, deep_count


@kernel
def _count_opening_brackets(line: Array[uint8]) -> int:
    bracket_count = 0
    for offset in range(0, len(line), VECTOR_BYTES):
        bracket_count += count_set_bits(match_byte(line, offset, ord("[")) | match_byte(line, offset, ord("{")))
    return bracket_count
