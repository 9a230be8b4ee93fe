"""Defer a mapper's output for one record, so that the output can be discarded if the mapper raises."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import index
from typing import Any

from mapfold.counters import Counter
from mapfold.errors import NonRetryableError


class RecordTransaction:
    """The writes and counter increments for one record, from any thread that works on that record."""

    __slots__ = "_increments", "_is_committed", "_is_rolled_back", "_lock", "writes"

    def __init__(self) -> None:
        self.writes: list[tuple[Any, ...]] = []
        self._increments: dict[Counter, int] = {}
        self._is_committed = False
        self._is_rolled_back = False
        self._lock = threading.Lock()

    def defer_write(self, write: tuple[Any, ...]) -> bool:
        """Store `write`, a function and its arguments. Return False if the transaction is already committed."""
        if self._is_committed:
            return False
        with self._lock:
            if not (self._is_committed or self._is_rolled_back):
                self.writes.append(write)
            return not self._is_committed

    def increment_counter(self, counter: Counter, amount: int) -> None:
        with self._lock:
            if not self._is_rolled_back:
                counter.increment(amount)
                self._increments[counter] = self._increments.get(counter, 0) + amount

    def commit(self) -> None:
        with self._lock:  # A later write for this record waits, and so keeps its order.
            for write, *arguments in self.writes:
                write(*arguments)
            self.writes.clear()
            self._is_committed = True

    def roll_back(self) -> None:
        with self._lock:
            self._is_rolled_back = True
            self.writes.clear()
            for counter, amount in self._increments.items():
                counter.increment(-amount)

    @property
    def is_rolled_back(self) -> bool:
        return self._is_rolled_back


class _ThreadState(threading.local):
    """The transaction of each thread."""

    transaction: RecordTransaction | None = None
    # The thread was started during the record, but may also process later records.
    is_inherited = False


thread_state = _ThreadState()


@contextmanager
def use_transaction(transaction: RecordTransaction | None, is_inherited: bool = False) -> Iterator[None]:
    """Make the calling thread's writes part of `transaction`."""
    previous_transaction = thread_state.transaction
    was_inherited = thread_state.is_inherited
    thread_state.transaction = transaction
    thread_state.is_inherited = is_inherited
    try:
        yield
    finally:
        thread_state.transaction = previous_transaction
        thread_state.is_inherited = was_inherited


class TransactionManager:
    """The transactions of one attempt, shared by its collectors and its user counters."""

    def __init__(self) -> None:
        self.writes: list[tuple[Any, ...]] | None = None  # The latest transaction's writes, which count as progress.
        self.failure: NonRetryableError | None = None

    def run_transaction(self, process_record: Callable[[], None]) -> Exception | None:
        """Call `process_record` and commit its writes, or roll them back and return the exception that it raised."""
        transaction = RecordTransaction()
        self.writes = transaction.writes
        outer_transaction = thread_state.transaction
        thread_state.transaction = transaction
        try:
            process_record()
        except MemoryError:
            raise  # `MemoryError` indicates a resource shortage, not a bad record.
        except Exception as error:
            transaction.roll_back()
            return error
        finally:
            thread_state.transaction = outer_transaction
        transaction.commit()
        return None

    def defer_write(self, *write: Any) -> bool:
        """Add `write` to the calling thread's transaction. Return False if the caller must perform `write` now."""
        transaction = self._get_transaction()
        return transaction is not None and transaction.defer_write(write)

    def increment_counter(self, counter: Counter, amount: int) -> None:
        transaction = self._get_transaction()
        if transaction is None:
            counter.increment(amount)
        else:
            transaction.increment_counter(counter, amount)

    def _get_transaction(self) -> RecordTransaction | None:
        transaction = thread_state.transaction
        if transaction is not None and thread_state.is_inherited and transaction.is_rolled_back:
            self.failure = NonRetryableError(
                f"the thread {threading.current_thread().name!r} was started during a bad record and wrote after that "
                "record was skipped, so its output may belong to that record or to a later one. Join the thread "
                "before the mapper raises, start it in Mapper.setup, or use a ThreadPoolExecutor"
            )
            raise self.failure
        return transaction


class TransactionalCounter(Counter):
    """A view of `counter` whose increments are undone if their record is skipped."""

    __slots__ = "_counter", "_transactions"

    def __init__(self, counter: Counter, transactions: TransactionManager) -> None:
        self._counter = counter
        self._transactions = transactions

    def increment(self, amount: int = 1) -> None:
        self._transactions.increment_counter(self._counter, index(amount))
