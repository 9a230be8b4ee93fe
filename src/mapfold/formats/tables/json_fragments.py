"""Distinguish a JSON value that spans several lines from a series of corrupt lines."""

import json
from enum import Enum, auto

from mapfold.errors import InputError

CONVERSION_HINT = "Convert the file to one value per line, as `jq -c '.[]'` does for an array and `jq -c .` for objects"
MAX_OPEN_LINES = 8
# Only the syntax matters, so objects and numbers are not built.
_decode_syntax = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len).decode


class _JsonSyntaxState(Enum):
    """The result of parsing text as one JSON value."""

    COMPLETE = auto()
    TRUNCATED = auto()
    INVALID = auto()


class MultilineJsonDetector:
    """Detects a JSON value that spans lines of `file`, whose inner lines might otherwise parse as records.

    The evidence is a line such as `"id": 1,` or `]`, which cannot start a value but continues a truncated one.
    """

    def __init__(self, file: str) -> None:
        self._file = file
        self._open_lines: list[tuple[int, str]] = []

    @property
    def is_open(self) -> bool:
        """Whether the latest lines are the start of a value."""
        return bool(self._open_lines)

    def check_line(self, offset: int, line: str) -> None:
        """Process the next non-blank `line`, and raise `InputError` if `line` is part of a multi-line value."""
        line_syntax = _classify_syntax(line)
        lines = [*self._open_lines, (offset, line)]
        self._open_lines = [(offset, line)] if line_syntax is _JsonSyntaxState.TRUNCATED else []
        if len(lines) == 1:
            return
        text = "\n".join(line for _, line in lines)
        joined_syntax = _classify_syntax(text)
        if joined_syntax is _JsonSyntaxState.COMPLETE and len(lines) == 2 and text.lstrip().startswith("{"):
            return  # One record with a stray line break: neither half parses as a record.
        if joined_syntax is not _JsonSyntaxState.INVALID and line_syntax is _JsonSyntaxState.INVALID:
            raise InputError(
                "a JSON value spans several lines: the file is an array or is pretty-printed, not JSON Lines. "
                f"{CONVERSION_HINT}",
                self._file,
                lines[0][0],
            )
        if joined_syntax is _JsonSyntaxState.TRUNCATED and len(lines) <= MAX_OPEN_LINES:
            self._open_lines = lines


def _classify_syntax(text: str) -> _JsonSyntaxState:
    try:
        _decode_syntax(text)
    except json.JSONDecodeError as error:
        return _JsonSyntaxState.TRUNCATED if error.pos >= len(text.rstrip()) else _JsonSyntaxState.INVALID
    except RecursionError:
        return _JsonSyntaxState.INVALID
    return _JsonSyntaxState.COMPLETE
