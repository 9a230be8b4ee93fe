"""`per_worker`, which marks a function as a loader, and the memo through which a loader is called."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, update_wrapper
from types import MethodType
from typing import Any, cast


class LoaderMemo:
    """Calls `load_value(function, *args, **kwargs)` once for each distinct call of `get_value`, even among threads."""

    def __init__(self, load_value: Callable[..., Any]) -> None:
        self._locks: dict[Hashable, threading.RLock] = {}
        self._load_once = lru_cache(None, typed=True)(load_value)
        # `lru_cache` does not make concurrent callers wait, so a miss takes a lock and consults a second cache.
        self.get_value = lru_cache(None, typed=True)(self._load_with_lock)

    def _load_with_lock(self, /, *args: Hashable, **kwargs: Hashable) -> Any:
        with self._locks.setdefault((args, *kwargs.items()), threading.RLock()):
            return self._load_once(*args, **kwargs)


_active_memos: list[LoaderMemo] = []


@contextmanager
def use_memo(memo: LoaderMemo) -> Iterator[None]:
    """Route the calls of all loaders, in all threads, through `memo` within the block."""
    _active_memos.append(memo)
    try:
        yield
    finally:
        _active_memos.remove(memo)


def call_loader(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`. A memo with this `load_value` shares its values with no other."""
    return function(*args, **kwargs)


class Loader:
    """A function that `per_worker` has decorated. Pickling it omits its values."""

    __qualname__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        update_wrapper(self, function, updated=())
        self._driver_memo = LoaderMemo(call_loader)

    def __call__(self, /, *args: Hashable, **kwargs: Hashable) -> Any:
        memo = _active_memos[-1] if _active_memos else self._driver_memo
        return memo.get_value(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__


def per_worker[**Parameters, Value](function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Run `function` once in each worker process for each set of arguments, and share its result among the tasks.

    Use it to load a model or a table. Treat the result as read-only, since which tasks share it is unspecified.
    Outside a task, the result is cached as by `functools.cache`, and is never sent to the workers.

    Args:
        function: A function whose arguments, if any, are hashable.

    Returns:
        A callable with the same signature.

    >>> @per_worker
    ... def load_stop_words(language):
    ...     print("loading", language)
    ...     return frozenset(["a", "the"])
    >>> ["the" in load_stop_words("en") for _ in range(2)]
    loading en
    [True, True]
    """
    return cast(Callable[Parameters, Value], Loader(function))
