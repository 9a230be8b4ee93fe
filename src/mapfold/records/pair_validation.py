"""Check that the result of a record function consists of (key, value) pairs."""

from collections.abc import Iterable, Mapping
from typing import Any

from mapfold.errors import RowError, truncated_repr


def validate_pairs(result: Any) -> Iterable[Any]:
    """Return `result`, or raise `RowError` if it cannot be an iterable of pairs."""
    if isinstance(result, tuple):
        if all(isinstance(item, tuple) for item in result):
            return result
    elif isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping):
        return result
    raise RowError(
        f"the function returned {truncated_repr(result)}, which is not an iterable of pairs. Use `yield key, value`"
    )


def bind_write_arguments(key: Any, value: Any) -> tuple[Any, Any]:
    """Return the arguments of a call of `write`. Python raises the usual `TypeError` if they do not match."""
    return key, value


bind_write_arguments.__qualname__ = "write"


def validate_pair(pair: Any) -> tuple[Any, Any]:
    """Return `pair` as an exact tuple, or raise `RowError` if it is not a tuple of two items."""
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise RowError(f"expected a (key, value) tuple, but got {truncated_repr(pair)}")
    key, value = pair
    return key, value
