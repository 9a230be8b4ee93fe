"""Pickle reducers for standard-library objects that a worker could not otherwise reconstruct.

Cached functions and typing constructs pickle by name, which cannot be resolved if a script defines them. The infinite
iterators of `itertools` have not been picklable since Python 3.14.
"""

import builtins
import copy
import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import count, cycle, islice, repeat
from operator import length_hint
from typing import Any, NewType, ParamSpec, TypeAliasType, TypeVarTuple

from mapfold.udf.lazy_imports import get_alias_value
from mapfold.udf.loaders import Loader
from mapfold.udf.private_apis import get_iterator_fields

type CopyFactory = Callable[[], object]

CACHED_FUNCTION = type(lru_cache(len))


def _reduce_count(counter: count[Any]) -> CopyFactory:
    match = re.fullmatch(r"count\((-?[0-9]+)\)", repr(counter))
    if match:  # With a step of 1 the position is a C integer, which only `repr` shows.
        return partial(count, int(match[1]))
    return partial(count, *get_iterator_fields(counter))


def _reduce_repeat(iterator: repeat[Any]) -> CopyFactory:
    element = get_iterator_fields(iterator)[-1]
    remaining_count = length_hint(iterator, -1)
    if remaining_count < 0:
        return partial(repeat, element)
    return partial(repeat, element, remaining_count)


def _reduce_cycle(iterator: cycle[Any]) -> CopyFactory:
    *sources, saved_items = get_iterator_fields(iterator)
    if sources:
        return partial(cycle, [*copy.copy(sources[0]), *saved_items])
    return partial(cycle, list(islice(iterator, len(saved_items))))  # A complete period leaves its position unchanged.


def _reduce_cached_function(function: Any) -> CopyFactory:
    return partial(_create_cached_function, function.__wrapped__, function.cache_parameters())


def _create_cached_function(function: Callable[..., Any], cache_parameters: dict[str, Any]) -> object:
    return lru_cache(**cache_parameters)(function)


def _reduce_type_alias(alias: TypeAliasType) -> CopyFactory:
    return partial(TypeAliasType, alias.__name__, get_alias_value(alias), type_params=alias.__type_params__)


def _reduce_sentinel(sentinel: Any) -> CopyFactory:
    return partial(sentinel.__class__, sentinel.__name__, repr=repr(sentinel))


# Each maps a type to a function that returns a picklable factory of copies of an instance.
ITERATOR_REDUCERS: dict[type | None, Callable[[Any], CopyFactory]] = {
    count: _reduce_count,
    repeat: _reduce_repeat,
    cycle: _reduce_cycle,
}
CUSTOM_REDUCERS: dict[type | None, Callable[[Any], CopyFactory]] = {
    CACHED_FUNCTION: _reduce_cached_function,
    Loader: lambda loader: partial(Loader, loader.__wrapped__),
    TypeAliasType: _reduce_type_alias,
    NewType: lambda new_type: partial(NewType, new_type.__name__, new_type.__supertype__),
    ParamSpec: lambda variable: partial(ParamSpec, variable.__name__),
    TypeVarTuple: lambda variable: partial(TypeVarTuple, variable.__name__),
    vars(builtins).get("sentinel"): _reduce_sentinel,  # Added in Python 3.15.
    **ITERATOR_REDUCERS,
}
