"""The functions that the calls of `Dataset` apply to elements, where the user passes none."""

import sys
from typing import Any

# No key of the user's starts with one of these in practice, so a dict or a list does not equal a tuple.
_DICT_MARKER = b"\xffmapfold.dict"
_LIST_MARKER = b"\xffmapfold.list"


def keep_element(element: Any) -> Any:
    return element


def keep_first(left: Any, right: Any) -> Any:
    return left


def compute_identity(element: Any) -> Any:
    """Return a key that is equal for equal values of `element`, which may contain dicts and lists.

    >>> compute_identity({"a": 1, "b": [2]}) == compute_identity({"b": [2], "a": 1}), compute_identity((1, "a"))
    (True, (1, 'a'))
    """
    if isinstance(element, dict):
        return _DICT_MARKER, *[(name, *_encode_member(element[name])) for name in sorted(element)]
    if isinstance(element, list):
        return _LIST_MARKER, *[(None, *_encode_member(member)) for member in element]
    if isinstance(element, tuple):
        return tuple(map(compute_identity, element))
    return element


def _encode_member(member: Any) -> tuple[Any, ...]:
    """Return the key fields of `member`. Each JSON type has its own index, because a key has one type at an index."""
    if isinstance(member, str):
        return (member,)
    if isinstance(member, float):
        return None, member + 0.0, 0  # The sum is 0.0 for -0.0.
    if isinstance(member, int) and member.bit_length() < sys.float_info.max_exp:
        return None, float(member), member - int(float(member))
    if isinstance(member, dict | list):
        return None, None, None, compute_identity(member)
    return None, None, None, None, compute_identity(member)
