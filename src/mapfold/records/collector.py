"""Convert pairs of Python objects to batches. Every pair that user code emits passes through a `Collector`."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np

from mapfold.errors import RowError
from mapfold.kernels.buffers import IntArray
from mapfold.kernels.column_builder import PairBuilder, clear_pair_builder
from mapfold.records.batch import Batch, iter_batches
from mapfold.records.column_export import export_column, export_value_column
from mapfold.records.pair_buffer import PairBuffer

# A batch that a caller has built is sliced only if it exceeds `limit_bytes` by this factor.
_MAX_BATCH_SIZE_FACTOR = 4


class Collector(PairBuffer):
    """Sends the pairs and the batches that it receives to `sink`, in order, as batches of about `limit_bytes`.

    Attributes:
        pair_count: The number of pairs that the sink has received.
        failure: The error that has caused a loss of pairs. It fails the attempt even if user code catches it.
        failed_record_index: The input record to which `failure` is attributed.
    """

    def __init__(
        self,
        sink: Callable[[Batch], None],
        limit_bytes: int,
        normalize_key: Callable[[Any], Any] | None = None,
        lock: threading.RLock | None = None,
    ) -> None:
        super().__init__(limit_bytes, normalize_key, lock)
        self.pair_count = 0
        self.failure: BaseException | None = None
        self.failed_record_index: int | None = None
        self._sink = sink
        self._limit_bytes = limit_bytes
        self._flushed_source_rows: IntArray = np.arange(0)
        self._owner_variables = copy_context()  # The decimal context and NumPy's error state, for the sink.

    def create_similar(self, sink: Callable[[Batch], None]) -> Collector:
        """Return an empty collector for `sink`, with this one's limit, key normalization and transactions."""
        collector = Collector(sink, self._limit_bytes, self._normalize_key)
        collector.transactions = self.transactions
        return collector

    def write_batch(self, keys: Any, values: Any) -> None:
        """Write a copy of the arrays `keys` and `values`, after the pairs that are already buffered."""
        batches = iter_batches(keys, values, self._normalize_key, self._limit_bytes)
        if not (self._transactions and self._transactions.defer_write(self._flush_and_send, batches)):
            self._flush_and_send(batches)

    def _flush_and_send(self, batches: Iterable[Batch]) -> None:
        with self.lock:
            if self._reentrant_writes is not None:
                self._check_thread()
                self._reentrant_writes.append(partial(self._flush_and_send, batches))
                return
            self.flush()
            for batch in batches:
                self.send_batch(batch)

    def flush(self) -> None:
        """Send all buffered pairs to the sink."""
        with self._defer_reentrant_writes():
            self._check_thread()
            builder = self.builder
            if not builder.row_count:
                return
            source_rows = np.array(builder.source_rows[: 0 if self.is_shared else builder.row_count])
            try:
                batch = build_batch(builder)
            except BaseException as error:
                self.failure = self.failure or error  # A thread's exception may go unnoticed, and these pairs are lost.
                raise
            finally:
                clear_pair_builder(builder)
            self._flushed_source_rows = source_rows
            try:
                self.send_batch(batch, source_rows if len(source_rows) else None)
            finally:
                self._flushed_source_rows = source_rows[:0]

    def send_batch(self, batch: Batch, source_rows: Sequence[int] | IntArray | None = None) -> None:
        """Send `batch` to the sink without a copy. `source_rows` has the input record of each of its rows."""
        with self._defer_reentrant_writes():
            self._check_thread()
            if self.failure is not None:
                return  # The attempt has already failed, and the user's `cleanup` should still finish.
            for first_row, batch_slice in batch.split_by_size(_MAX_BATCH_SIZE_FACTOR * self._limit_bytes):
                try:
                    if threading.get_ident() == self._owner_thread_id:
                        self._sink(batch_slice)
                    else:
                        self._owner_variables.copy().run(self._sink, batch_slice)
                except BaseException as error:
                    self.failure = error
                    if isinstance(error, RowError) and error.row is not None and source_rows is not None:
                        record_index = int(source_rows[first_row + error.row])
                        self.failed_record_index = None if record_index < 0 else record_index
                    raise
                self.pair_count += len(batch_slice)

    @contextmanager
    def capture_batches(self) -> Iterator[list[Batch]]:
        """Divert the block's pairs from the sink to a list, without transactions, and do not count them."""
        self.flush()
        batches: list[Batch] = []
        saved_state = self._sink, self.transactions, self.pair_count, self.builder.record_count
        self._sink = batches.append
        self.transactions = None
        try:
            yield batches
            self.flush()
        finally:
            clear_pair_builder(self.builder)
            self._sink, self.transactions, self.pair_count, self.builder.record_count = saved_state

    def get_source_rows(self) -> IntArray:
        """Return the input record of each pair that `flush` is sending. Pairs without a known record are omitted."""
        return self._flushed_source_rows[self._flushed_source_rows >= 0]

    def end_records(self) -> None:
        """Flush, restart the record indices at 0, and raise `failure` if there is one."""
        with self.lock:
            self.flush()
            # Any remaining pairs were written by the sink's user code, and belong to no record of the next batch.
            np.asarray(self.builder.source_rows)[: self.builder.row_count] = -1
            self.builder.record_count = 0
        if self.failure is not None:
            raise self.failure

    def close(self) -> None:
        """Release the sink, since a reference cycle through the sink would retain buffers until a full collection."""
        del self._sink


def build_batch(pairs: PairBuilder) -> Batch:
    """Return a copy of the pairs in `pairs`."""
    return Batch(export_column(pairs.keys, pairs.row_count), export_value_column(pairs.values, pairs.row_count))
