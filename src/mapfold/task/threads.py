"""Associate each thread that user code starts with its operator and its record.

Python passes no state from a thread to the threads that it starts, so `Thread.start` and `ThreadPoolExecutor.submit`
are wrapped. Outside an operator, the wrappers only call the originals.
"""

import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any

from mapfold.records.transactions import thread_state, use_transaction
from mapfold.udf.user_modules import is_user_module

if TYPE_CHECKING:
    from mapfold.task.context import Context

_MIN_PRUNE_COUNT = 64


class OperatorScope:
    """One run of a mapper, combiner or reducer, with the threads and executor calls that it has started."""

    def __init__(self, context: Context, user_packages: Collection[str]) -> None:
        self.context: Context | None = context  # None after the operator has finished.
        self.task_scope = _task_scopes[0] if _task_scopes else None  # For a combiner, its mapper's scope.
        self._user_packages = user_packages
        self._threads: set[threading.Thread] = set()
        self._prune_count = _MIN_PRUNE_COUNT
        self._futures: set[Future[Any]] = set()

    def is_user_thread(self, thread: threading.Thread) -> bool:
        """Return whether the class or the target of `thread` is user code."""
        target = vars(thread).get("_target") or thread
        while isinstance(target, partial):
            target = target.func
        if getattr(target, "__self__", None) is self.context:
            return True
        return is_user_module(getattr(target, "__module__", "builtins"), self._user_packages)

    def add_thread(self, thread: threading.Thread) -> None:
        self._threads.add(thread)
        if len(self._threads) > self._prune_count:
            self._threads.difference_update(
                [other_thread for other_thread in self._threads.copy() if not other_thread.is_alive()]
            )
            self._prune_count = 2 * len(self._threads) + _MIN_PRUNE_COUNT

    def add_future(self, future: Future[Any]) -> None:
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)

    def wait_for_threads(self) -> None:
        """Wait for non-daemon threads and submitted calls, as the interpreter does at exit."""
        while self._threads or self._futures:
            for thread in self._threads.copy():
                thread.join()
                self._threads.discard(thread)
            for future in self._futures.copy():
                with suppress(CancelledError):
                    future.exception()
                self._futures.discard(future)


class _ThreadScope(threading.local):
    """The operator scope of each thread."""

    scope: OperatorScope | None = None
    # A library's thread may outlive the combiner that started it, and then run the mapper's callbacks.
    is_library_thread = False
    is_submitting = False


_thread_scope = _ThreadScope()
_task_scopes: list[OperatorScope] = []  # The mapper's or reducer's scope first, then those of nested combiners.


def get_task_context() -> Context | None:
    """Return the context of the running mapper or reducer."""
    return _task_scopes[0].context if _task_scopes else None


def get_scope() -> OperatorScope | None:
    """Return the scope of the calling thread. The default is the mapper's or reducer's, never a combiner's."""
    scope = _thread_scope.scope
    if scope is None:
        return _task_scopes[0] if _task_scopes else None
    if scope.context is None and _thread_scope.is_library_thread:
        return scope.task_scope or scope
    return scope


@contextmanager
def enter_scope(scope: OperatorScope) -> Iterator[None]:
    """Assign `scope` to the calling thread, and to the threads that it starts."""
    _install_wrappers()
    _task_scopes.append(scope)
    try:
        with _use_scope(scope):
            yield
    finally:
        _task_scopes.remove(scope)
        scope.context = None


@contextmanager
def _use_scope(scope: OperatorScope, is_library_thread: bool = False) -> Iterator[None]:
    previous_scope = _thread_scope.scope
    was_library_thread = _thread_scope.is_library_thread
    _thread_scope.scope = scope
    _thread_scope.is_library_thread = is_library_thread
    try:
        yield
    finally:
        _thread_scope.scope = previous_scope
        _thread_scope.is_library_thread = was_library_thread


@contextmanager
def restore_thread_methods() -> Iterator[None]:
    """Remove on exit the wrappers that the block has installed, for a process that is not a worker."""
    original_start = threading.Thread.start
    original_submit = ThreadPoolExecutor.submit
    were_wrappers_installed = _install_wrappers.cache_info().currsize > 0
    try:
        yield
    finally:
        if not were_wrappers_installed:
            threading.Thread.start = original_start  # type: ignore[method-assign]
            ThreadPoolExecutor.submit = original_submit  # type: ignore[method-assign]
            _install_wrappers.cache_clear()


@cache
def _install_wrappers() -> None:
    original_start = threading.Thread.start
    original_submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(original_start)
    def start_thread(thread: threading.Thread) -> None:
        scope = _thread_scope.scope and get_scope()
        if scope is None or _thread_scope.is_submitting:  # An executor's thread gets its scope with each call.
            original_start(thread)
            return
        is_user_thread = scope.is_user_thread(thread)
        transaction = thread_state.transaction
        original_run = thread.run

        def run_in_scope() -> None:
            vars(thread).pop("run", None)  # Breaks the reference cycle.
            with _use_scope(scope, not is_user_thread), use_transaction(transaction, is_inherited=True):
                original_run()

        vars(thread)["run"] = run_in_scope
        original_start(thread)
        if is_user_thread and not thread.daemon:
            scope.add_thread(thread)

    @wraps(original_submit)
    def submit_call(
        executor: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        scope = _thread_scope.scope and get_scope()
        if scope is None or type(executor).__name__ == "InterpreterPoolExecutor":  # That subclass pickles `function`.
            return original_submit(executor, function, *args, **kwargs)
        transaction = thread_state.transaction
        is_inherited = thread_state.is_inherited

        def call_in_scope() -> Any:
            with _use_scope(scope), use_transaction(transaction, is_inherited):
                return function(*args, **kwargs)

        _thread_scope.is_submitting = True
        try:
            future = original_submit(executor, call_in_scope)
        finally:
            _thread_scope.is_submitting = False
        scope.add_future(future)
        return future

    threading.Thread.start = start_thread  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_call  # type: ignore[method-assign, assignment]
