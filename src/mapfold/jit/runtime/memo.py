"""Bounded memo tables for the library calls that take microseconds, on arguments that repeat in typical input."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from types import BuiltinMethodType
from typing import Any
from weakref import WeakValueDictionary

# Pure functions of one str, written in Python, whose results are immutable.
_FUNCTION_NAMES = {
    "html": "unescape",
    "ipaddress": "IPv4Address IPv4Network IPv6Address IPv6Network ip_address ip_network",
    "urllib.parse": "quote quote_plus unquote unquote_plus urlparse urlsplit",
}
# Properties of the results of those functions, also written in Python.
_PROPERTY_NAMES = ("hostname", "is_global", "is_loopback", "is_multicast", "is_private", "is_reserved", "port")

_ENTRY_BYTES = 200
_BYTES_PER_CHARACTER = 5  # The key's own, and those of the parts that a parser makes of the key.


class MemoTable(dict[Any, Any]):
    """The results of `function` by argument. A hit is one dict lookup, and a table beyond `limit_bytes` is emptied."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.limit_bytes = 0
        self._function = function
        self._size_bytes = 0

    def __missing__(self, argument: Any) -> Any:
        result = self._function(argument)
        if self._size_bytes > self.limit_bytes:
            self.clear()
            self._size_bytes = 0
        strings = argument if isinstance(argument, tuple) else [argument]
        self._size_bytes += _ENTRY_BYTES + _BYTES_PER_CHARACTER * sum(
            len(item) for item in strings if type(item) is str
        )
        self[argument] = result
        return result


# Call sites share a table, which is freed with the last compiled function that uses it.
_MEMOS: WeakValueDictionary[object, MemoTable] = WeakValueDictionary()


def limit_memos(objects: Iterable[object], limit_bytes: int) -> int:
    """Divide `limit_bytes` among the tables of the memoized callables in `objects`, and return the bytes assigned."""
    owners = [method.__self__ for method in objects if type(method) is BuiltinMethodType]
    memos = {id(owner): owner for owner in owners if type(owner) is MemoTable}
    for memo in memos.values():
        memo.limit_bytes = limit_bytes // len(memos)
    return limit_bytes if memos else 0


def memoize_function(function: Any) -> Callable[[str], Any] | None:
    """Return a memoized version of the library's `function` for one str argument, or None if unlisted."""
    names = _FUNCTION_NAMES.get(getattr(function, "__module__", ""), "").split()
    if getattr(function, "__name__", None) not in names:
        return None
    return _MEMOS.setdefault(function, MemoTable(function)).__getitem__


def memoize_property(name: str) -> Callable[[Any], Any] | None:
    """Return a memoized getter of the attribute `name` of an opaque object, or None if `name` is unlisted."""
    return _MEMOS.setdefault(name, MemoTable(attrgetter(name))).__getitem__ if name in _PROPERTY_NAMES else None
