"""Hadoop's `TokenCounterMapper` and `RegexMapper`, which the bundled jobs and Streaming share."""

import re
from collections.abc import Callable, Iterator

import pyarrow as pa

from mapfold.errors import InputError
from mapfold.kernels.words import split_words
from mapfold.udf.base import batch


def require_text(values: pa.Array) -> pa.Array:
    """Return `values`, which must be a string column without nulls, or raise InputError."""
    if values.type != pa.string() or values.null_count:
        raise InputError(f"this job takes text, but the input format yields {values.type}")
    return values


@batch
def tokenize_lines(offsets: pa.Array, lines: pa.Array) -> tuple[pa.Array, int]:
    """Emit (word, 1) for each word of `lines`."""
    return split_words(require_text(lines)), 1


def make_regex_mapper(
    pattern: re.Pattern[str], group_index: int
) -> Callable[[object, object], Iterator[tuple[str, int]]]:
    """Create a mapper that emits (text, 1) for the capture group `group_index` of each match of `pattern`."""

    def emit_matches(offset: object, line: object) -> Iterator[tuple[str, int]]:
        for match in pattern.finditer(str(line)):
            text = match[group_index]
            if text is not None:
                yield text, 1

    return emit_matches
