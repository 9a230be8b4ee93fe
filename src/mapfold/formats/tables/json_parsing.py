"""Parse lines of JSON, and limit their nesting depth."""

import gc
import json
from itertools import compress
from typing import Any

import msgspec
import pyarrow as pa

from mapfold.errors import InputError, truncated_repr
from mapfold.formats.tables.json_fragments import CONVERSION_HINT
from mapfold.kernels.json_lines import join_lines

# Python's recursion limit allows this many levels, in the parser and in pickle, on every version.
MAX_DEPTH = 256
DEPTH_LIMIT_MESSAGE = f"the JSON is nested more deeply than the limit of {MAX_DEPTH} levels"
CONTAINER_TYPES = {dict, list}
_DECODER = msgspec.json.Decoder()
_LARGE_LEVEL_SIZE = 1 << 16


def parse_json_line(line: str, file: str, offset: int | None = None) -> Any:
    """Parse `line` as JSON. Raise `InputError`, with `file` and `offset`, for an invalid line."""
    try:
        try:
            return _DECODER.decode(line)
        except msgspec.ValidationError:
            raise
        except ValueError:
            return json.loads(line)  # Unlike msgspec, `json` accepts NaN, Infinity and lone surrogates.
    except RecursionError:
        raise InputError(DEPTH_LIMIT_MESSAGE, file, offset) from None
    except json.JSONDecodeError as error:
        message = f"the line is not JSON ({error.msg}, at character {error.pos + 1}): {truncated_repr(line)}"
        if error.pos >= len(line.rstrip()) or line[error.pos] in ",:]}":
            message += ". Is the file truncated, or pretty-printed JSON or an array rather than JSON Lines? "
            message += CONVERSION_HINT
        raise InputError(message, file, offset) from None
    except ValueError:
        raise InputError("a number is outside the range of a float, or has over 4,300 digits", file, offset) from None


def decode_json_lines(lines: pa.StringArray) -> list[Any] | None:
    """Decode each of `lines` as exactly one JSON value. Return None if msgspec rejects one, or one exceeds `MAX_DEPTH`.

    msgspec's `decode_lines` is faster than `decode`, but accepts values that span or share lines.
    """
    joined_lines = join_lines(lines, MAX_DEPTH)
    try:
        # No JSON value contains "}\n{", so such lines contain only complete values. The count detects shared lines.
        values = _DECODER.decode_lines(joined_lines.text.data) if joined_lines.are_objects else []
        if len(values) != len(lines):
            values = list(map(_DECODER.decode, lines.view(pa.binary()).to_pylist()))
    except ValueError, RecursionError:
        return None
    return None if exceeds_max_depth([values[index] for index in joined_lines.deep_indices]) else values


def get_children(values: list[Any]) -> list[Any]:
    """Return the list items and dict values that are directly in the JSON `values`, without a Python loop."""
    if len(values) > _LARGE_LEVEL_SIZE:  # The call would copy all the scalars into its arguments.
        values = list(compress(values, map(CONTAINER_TYPES.__contains__, map(type, values))))
    return gc.get_referents(*values)


def exceeds_max_depth(values: list[Any]) -> bool:
    """Return whether any of the JSON `values` is nested more than `MAX_DEPTH` levels deep."""
    for _ in range(MAX_DEPTH):
        values = get_children(values)
        if not values:
            return False
    return not CONTAINER_TYPES.isdisjoint(map(type, values))
