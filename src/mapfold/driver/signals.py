"""Signal handling in the driver's main thread."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `SystemExit` within the block, unless the program has its own handlers."""

    def raise_system_exit(signal_number: int, frame: object) -> None:
        raise SystemExit(128 + signal_number)

    with ExitStack() as stack:
        for signal_number in _list_handleable_signals("SIGTERM", "SIGHUP"):
            if signal.getsignal(signal_number) == signal.SIG_DFL:
                previous_handler = signal.signal(signal_number, raise_system_exit)
                stack.callback(signal.signal, signal_number, previous_handler)
        yield


@contextmanager
def defer_signals() -> Iterator[None]:
    """Postpone the Python handlers of SIGINT, SIGTERM and SIGHUP until the end of the block.

    A signal mask is insufficient: child processes inherit the mask, and other threads still receive the signal.
    """
    pending_signals: list[int] = []
    try:
        with ExitStack() as stack:
            for signal_number in _list_handleable_signals("SIGINT", "SIGTERM", "SIGHUP"):
                if callable(signal.getsignal(signal_number)):
                    handler = signal.signal(signal_number, lambda number, frame: pending_signals.append(number))
                    stack.callback(signal.signal, signal_number, handler)
            yield
    finally:
        for signal_number in pending_signals:
            signal.raise_signal(signal_number)


def _list_handleable_signals(*names: str) -> list[int]:
    """Return the numbers of the signals in `names` that this platform has, or none outside the main thread."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [getattr(signal, name) for name in names if hasattr(signal, name)]
