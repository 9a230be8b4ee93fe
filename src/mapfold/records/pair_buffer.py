"""Append pairs of Python objects to a `PairBuilder`, from any thread and within the transaction of their record."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from mapfold.counters import reject_forked_write
from mapfold.errors import RowError, truncated_repr
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.kernels.column_builder import create_pair_builder, grow_pair_builder, needs_capacity
from mapfold.kernels.object_encoder import EncodedValue
from mapfold.kernels.object_writer import (
    APPENDED,
    BUILDER_FULL,
    KEY_REJECTED,
    NO_THREAD,
    PairWriter,
    write_pair_builtin,
    write_result_builtin,
)
from mapfold.native.language import create_builtin
from mapfold.records.batch import ROW_OVERHEAD_BYTES
from mapfold.records.pair_validation import bind_write_arguments, validate_pair, validate_pairs
from mapfold.records.transactions import TransactionManager
from mapfold.records.value_encoder import ValueEncoder, is_small_scalar


class PairBuffer(ABC):
    """Buffers pairs, and calls `flush` when they reach about `limit_bytes`.

    `normalize_key` converts a key that is not an immutable built-in value.

    Any thread may write. The owner, which is the thread that created the buffer, appends in native code without
    `lock`; that code runs no bytecode, so the GIL makes it atomic. Everything else happens under the lock. The first
    write of another thread disables the owner's fast path.

    Attributes:
        builder: The pairs that have not been flushed.
        writer: The state of the kernels that append objects to `builder`.
        is_shared: Whether a thread other than the owner has written, in which case source records are unknown.
    """

    def __init__(
        self, limit_bytes: int, normalize_key: Callable[[Any], Any] | None, lock: threading.RLock | None
    ) -> None:
        self.lock = lock or threading.RLock()
        self.is_shared = False
        self._max_row_count = max(limit_bytes // ROW_OVERHEAD_BYTES, 1)
        self._normalize_key = normalize_key
        self._transactions: TransactionManager | None = None
        self._owner_thread_id = threading.get_ident()
        self._accepts_threads = True
        self._is_forked = False
        self._reentrant_writes: list[Callable[[], None]] | None = None  # A list only in `_defer_reentrant_writes`.

        self.builder = create_pair_builder(limit_bytes, self._max_row_count)
        proxy = weakref.proxy(self)  # A reference cycle would retain the sink's buffers until a full collection.
        self.writer = PairWriter(
            pairs=self.builder,
            thread_id=self._owner_thread_id,
            encode_key=partial(PairBuffer._encode_key, proxy),
            encode_value=partial(PairBuffer._encode_value, proxy),
            write_generic=partial(PairBuffer._write_generic, proxy),
            bind_arguments=bind_write_arguments,
            validate_pair=validate_pair,
            validate_pairs=validate_pairs,
        )

    @abstractmethod
    def flush(self) -> None:
        """Consume and clear the pairs in `builder`."""

    @cached_property
    def write(self) -> Callable[[Any, Any], None]:
        """The builtin `write(key, value)`, which buffers one pair."""
        return create_builtin(write_pair_builtin, self.writer, "write")

    @cached_property
    def write_all(self) -> Callable[[Any], None]:
        """The builtin `write_all(result)`, for the result of a record function: an iterable of pairs, or None."""
        return create_builtin(write_result_builtin, self.writer, "write_all")

    @cached_property
    def _encoder(self) -> ValueEncoder:
        return ValueEncoder()

    @cached_property
    def _append_objects(self) -> Callable[[Any, Any], int]:
        append_objects = self._encoder.create_appender(self.builder)
        self.writer.append_objects = append_objects
        return append_objects

    @property
    def transactions(self) -> TransactionManager | None:
        """The manager that defers the writes of each record until that record has succeeded."""
        return self._transactions

    @transactions.setter
    def transactions(self, transactions: TransactionManager | None) -> None:
        self._transactions = transactions
        self._update_fast_path()

    @property
    def record_count(self) -> int:
        """The number of input records of the current input batch that have begun."""
        return self.builder.record_count

    @property
    def buffered_count(self) -> int:
        """The number of pairs that have not been flushed."""
        return self.builder.row_count

    @property
    def deferred_count(self) -> int:
        """The number of writes in the latest transaction that await its commit."""
        return len(self._transactions.writes or ()) if self._transactions else 0

    @property
    def needs_capacity(self) -> bool:
        """Whether an append has failed because `builder` is full."""
        return needs_capacity(self.builder)

    def reserve_capacity(self) -> bool:
        """Enlarge or flush `builder` after a failed append. Return False if `builder` is empty and cannot grow."""
        with self._defer_reentrant_writes():
            # A finalizer may have flushed the builder since the append failed.
            if not self.needs_capacity or grow_pair_builder(self.builder, self._max_row_count):
                return True
            has_pairs = self.builder.row_count > 0
            self.flush()
            return has_pairs

    @contextmanager
    def _defer_reentrant_writes(self) -> Iterator[None]:
        """Hold the lock, and postpone the calling thread's writes until the end of the outermost such block.

        A finalizer, a signal handler or a key function can write while `builder` or the sink is inconsistent.
        """
        with self.lock:
            if self._reentrant_writes is not None:
                yield
                return
            writes = self._reentrant_writes = []
            self._update_fast_path()
            try:
                yield
            finally:
                self._reentrant_writes = None
                self._update_fast_path()
            for write in writes:
                write()

    def _write_generic(self, key: Any, value: Any) -> None:
        """Write a pair that the fast path has not appended."""
        if self._transactions:
            key, value = self._snapshot_pair(key, value)
            if self._transactions.defer_write(self._write_generic, key, value):
                return
        elif self.writer.thread_id == threading.get_ident() and self.needs_capacity:
            self._reserve_pair_capacity(key)
            self.write(key, value)  # Retrying the fast path avoids compiling the encoder for a job of scalars.
            return
        with self.lock:
            if self._reentrant_writes is None:
                self.append_pair(key, value, can_reserve_capacity=True)
            else:
                self._check_thread()
                self._reentrant_writes.append(partial(self.write, *self._snapshot_pair(key, value)))

    def _snapshot_pair(self, key: Any, value: Any) -> tuple[Any, Any]:
        """Return `key` and `value` in a form that later mutations do not affect."""
        return (
            key if is_small_scalar(key) else self._encode_key(key),
            value if is_small_scalar(value) else self._encode_value(value),
        )

    def append_pair(self, key: Any, value: Any, can_reserve_capacity: bool = False) -> bool:
        """Append a pair of any types to `builder`, outside any transaction. The caller holds the lock.

        Return False if `builder` is full, unless `can_reserve_capacity` allows enlarging or flushing it.
        """
        self._check_thread()
        original_key = key
        while True:
            status = self._append_objects(key, value)
            if status == APPENDED:
                return True
            if status == BUILDER_FULL:
                if not can_reserve_capacity:
                    return False
                self._reserve_pair_capacity(original_key)
            elif status == KEY_REJECTED:
                key = self._encode_key(key)
            else:
                value = self._encode_value(value)

    def _encode_key(self, key: Any) -> EncodedValue:
        if self._normalize_key is None or type(key) is EncodedValue:
            return self._encode_value(key)
        return self._encode_value(self._normalize_key(key))

    def _encode_value(self, value: Any) -> EncodedValue:
        with self.lock:
            return self._encoder.encode_value(value)

    def _reserve_pair_capacity(self, key: Any) -> None:
        if not self.reserve_capacity():
            raise RowError(
                f"the pair with the key {truncated_repr(key)} is over the limit of {MAX_RECORD_BYTES >> 20} MiB"
            )

    def write_pair(self, pair: Any) -> None:
        """Write `pair`, or raise `RowError` if it is not a `(key, value)` tuple."""
        self.write(*validate_pair(pair))

    def set_owner(self, thread_id: int) -> None:
        """Make the thread `thread_id` the owner."""
        self._owner_thread_id = thread_id
        self._update_fast_path()

    def reject_threads(self) -> None:
        """Wait for a write in progress, and make later writes raise unless they come from the owner."""
        with self.lock:
            self._accepts_threads = False

    def disable_after_fork(self) -> None:
        """Make every write raise. Call this method in a forked child."""
        self.lock = threading.RLock()  # A thread that does not exist in the child may hold the parent's lock.
        self._is_forked = True
        self._transactions = None
        self.set_owner(NO_THREAD)

    def _update_fast_path(self) -> None:
        is_disabled = self.is_shared or self._transactions or self._reentrant_writes is not None
        self.writer.thread_id = NO_THREAD if is_disabled else self._owner_thread_id

    def _check_thread(self) -> None:
        """Raise if the calling thread may not use the buffer. The caller holds the lock."""
        if threading.get_ident() == self._owner_thread_id:
            return
        if self._is_forked:
            reject_forked_write()
        if not self._accepts_threads:
            raise RuntimeError("a thread wrote a pair after its task had ended. Join the thread in Mapper.cleanup")
        self.is_shared = True
        self._update_fast_path()
