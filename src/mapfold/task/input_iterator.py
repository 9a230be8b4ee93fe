"""Iterate over an operator's input, and track the current record for error reports and counters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import pyarrow as pa

from mapfold.counters import Counter
from mapfold.errors import truncated_repr
from mapfold.kernels.column_reader import ColumnReader
from mapfold.kernels.record_loop import BatchReader, call_for_records, read_record_builtin
from mapfold.native.language import create_builtin
from mapfold.records.batch import Batch, ObjectBatch, as_batch
from mapfold.records.batch_arguments import to_batch_argument
from mapfold.records.collector import Collector
from mapfold.records.column_readers import create_list_reader, create_range_reader, create_reader
from mapfold.records.columns import to_list
from mapfold.shuffle.grouping import GroupBatch, SpillableGroup
from mapfold.task.error_report import RecordLocation
from mapfold.task.progress_counter import ProgressCounter
from mapfold.task.values import create_values_factory, iter_group_values

type RecordBatch = Batch | ObjectBatch


class InputIterator[InputBatch: (RecordBatch, GroupBatch)](ABC):
    """One pass over an operator's input batches.

    `records`, `iter_readers` and `iter_arrays` are views of the same pass, and user code may alternate between them.
    Its position in the current batch is `collector.record_count`. For a combiner or a reducer, a record is a
    `(key, values)` group.

    Attributes:
        collector: The collector of the operator's output, which is flushed after each input batch.
        current_batch: The batch that is being processed, or None between batches.
        failed_row_range: The rows of `current_batch` on which a batch function failed.
        records: The remaining input, as Python objects.
    """

    def __init__(self, batches: Iterable[InputBatch], collector: Collector) -> None:
        self.collector = collector
        self.current_batch: InputBatch | None = None
        self.failed_row_range: range | None = None
        self.records = self._iter_records()
        self._batches: Iterator[InputBatch] = self._track_batches(batches)
        self._reader: BatchReader | None = None
        self._unread_batch: InputBatch | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> InputBatch:
        return next(self._batches)

    def _track_batches(self, batches: Iterable[InputBatch]) -> Iterator[InputBatch]:
        self.collector.end_records()
        try:
            for batch in batches:
                self._unread_batch = batch
                while self._unread_batch is not None:
                    self.current_batch = self._unread_batch
                    self._unread_batch = None
                    yield self.current_batch
                    self.finish_batch()
        except Exception as error:
            self.collector.failure = error  # User code may catch it and treat it as the end of the input.
            raise

    def finish_batch(self) -> None:
        """Flush the output for the current batch, and add its consumed records to the input counters."""
        consumed_count = self.collector.record_count
        self.collector.end_records()
        if self.current_batch is not None:
            self._count_records(self.current_batch, consumed_count or len(self.current_batch))
        if self._reader is not None:
            self._reader.row_count = 0  # Ends a loop whose function has advanced the input by iterating its context.
        self._reader = None
        self.current_batch = None
        self.failed_row_range = None

    @contextmanager
    def redirect_output(self, collector: Collector) -> Iterator[None]:
        """Replace the collector for the block, which must start and end between batches, and then close `collector`."""
        output_collector = self.collector
        collector.transactions = output_collector.transactions
        self.collector = collector
        try:
            yield
        finally:
            self.collector = output_collector
            collector.close()

    def unread_batch(self) -> None:
        """End the current batch, and make its unconsumed records the next one."""
        batch = self.current_batch
        consumed_count = self.collector.record_count
        if batch is not None and consumed_count < len(batch):
            self._unread_batch = batch.slice(consumed_count, len(batch)) if consumed_count else batch
        if not consumed_count:
            self.current_batch = None
        self.finish_batch()

    def _iter_records(self) -> Iterator[tuple[Any, Any]]:
        try:
            for records in self.iter_readers():
                yield from iter(create_builtin(read_record_builtin, records, "read_record"), None)
        except Exception as error:
            self.collector.failure = error
            raise

    def iter_readers(self) -> Iterator[BatchReader]:
        """Yield the reader of the current batch for as long as any batch has unconsumed records."""
        try:
            while True:
                if self._reader is not None and self.collector.record_count < self._reader.row_count:
                    yield self._reader
                    continue
                batch = next(self._batches, None)
                if batch is None:
                    return
                keys, values = self._create_column_readers(batch)
                self._reader = BatchReader(keys=keys, values=values, row_count=len(batch), writer=self.collector.writer)
        except Exception as error:
            self.collector.failure = error
            raise

    def apply_function(
        self, function: Callable[..., Any], records: BatchReader, stop_row: int | None = None, context: object = None
    ) -> None:
        """Call `function` on each unconsumed row of `records` below `stop_row`, and write the pairs of its results.

        The arguments are the key and the value, followed by `context` unless that is None.
        """
        call_for_records(function, context, records, records.row_count if stop_row is None else stop_row)

    def apply_to_all(self, function: Callable[..., Any], context: object = None) -> None:
        """Run `apply_function` on all of the remaining input."""
        for records in self.iter_readers():
            self.apply_function(function, records, context=context)

    def iter_arrays(self) -> Iterator[tuple[pa.Array, pa.Array]]:
        """Return an iterator over the remaining input, as the arguments of a batch function."""
        return map(self._to_arrays, iter(self._read_unconsumed_batch, None))

    def _read_unconsumed_batch(self) -> InputBatch | None:
        """Return the next batch, or the remainder of the current one if it was partly consumed as records."""
        if self.collector.record_count:
            self.unread_batch()
        return next(self._batches, None)

    def locate_error(self, error: BaseException | None) -> RecordLocation | None:
        """Return the location of the record that caused `error`, or of the current record if `error` is None."""
        collector = self.collector
        batch = self.current_batch
        if batch is None:
            return None
        if error is not None and error is collector.failure:
            if collector.failed_record_index is None:
                return None
            return self._locate_row(batch, collector.failed_record_index)
        if collector.record_count:
            return self._locate_row(batch, collector.record_count - 1)
        candidate_rows = self.failed_row_range or range(len(batch))
        location = self._locate_row(batch, candidate_rows[0])
        if len(candidate_rows) > 1:
            return location._replace(record=f"one of {len(candidate_rows)}, from {location.record} on")
        return location

    @abstractmethod
    def _create_column_readers(self, batch: InputBatch) -> tuple[ColumnReader, ColumnReader]:
        """Return the readers of the first and the second argument of a record function."""

    @abstractmethod
    def _to_arrays(self, batch: InputBatch) -> tuple[pa.Array, pa.Array]:
        """Convert `batch` to the arguments of a batch function."""

    @abstractmethod
    def _locate_row(self, batch: InputBatch, row: int) -> RecordLocation:
        """Describe `row` of `batch` for an error report."""

    @abstractmethod
    def _count_records(self, batch: InputBatch, consumed_count: int) -> None:
        """Add the first `consumed_count` records of `batch` to the input counters."""


class RecordIterator(InputIterator[RecordBatch]):
    """The input of a mapper."""

    def __init__(self, batches: Iterable[RecordBatch], collector: Collector, record_counter: Counter) -> None:
        super().__init__(batches, collector)
        self._record_counter = record_counter

    def get_record(self, row: int) -> tuple[str | None, int | None, Any]:
        """Return the file, offset and content of `row` in the current batch. A key equal to the offset is omitted."""
        batch = self.current_batch
        assert batch is not None
        [(key, value)] = batch.slice(row, row + 1)
        offset = None if batch.offsets is None else int(batch.offsets[row])
        is_offset_key = type(key) is int and key == offset
        record = value if is_offset_key else (key, value)
        return batch.file, offset, record

    def _create_column_readers(self, batch: RecordBatch) -> tuple[ColumnReader, ColumnReader]:
        if isinstance(batch, ObjectBatch):
            return create_list_reader(batch.keys), create_list_reader(batch.values)
        return create_reader(batch.keys), create_reader(batch.values)

    def _to_arrays(self, batch: RecordBatch) -> tuple[pa.Array, pa.Array]:
        columnar_batch = as_batch(batch)
        return to_batch_argument(columnar_batch.keys), to_batch_argument(columnar_batch.values)

    def _locate_row(self, batch: RecordBatch, row: int) -> RecordLocation:
        file, offset, record = self.get_record(row)
        return RecordLocation(file, offset, truncated_repr(record))

    def _count_records(self, batch: RecordBatch, consumed_count: int) -> None:
        self._record_counter.increment(consumed_count)


class GroupIterator(InputIterator[GroupBatch]):
    """The input of a combiner or a reducer."""

    def __init__(
        self,
        batches: Iterable[GroupBatch],
        collector: Collector,
        group_counter: Counter,
        record_counter: Counter,
        progress: ProgressCounter,
    ) -> None:
        super().__init__(batches, collector)
        self._group_counter = group_counter
        self._record_counter = record_counter
        self._progress = progress

    def _create_column_readers(self, batch: GroupBatch) -> tuple[ColumnReader, ColumnReader]:
        create_values = create_values_factory(batch, self._progress)
        return create_reader(batch.keys), create_range_reader(batch.offsets, create_values)

    def _to_arrays(self, batch: GroupBatch) -> tuple[pa.Array, pa.Array]:
        if isinstance(batch.members, SpillableGroup):
            values = batch.members.concatenate_values()
        else:
            values = to_batch_argument(batch.members.values)
        return to_batch_argument(batch.keys), pa.LargeListArray.from_arrays(batch.offsets, values)

    def _locate_row(self, batch: GroupBatch, row: int) -> RecordLocation:
        [key] = to_list(batch.keys[row : row + 1])
        # A separate counter, because describing a stalled attempt must not count as its progress.
        values = list(iter_group_values(batch, ProgressCounter()))[row]
        return RecordLocation(record=f"key {truncated_repr(key)}, {values!r}")

    def _count_records(self, batch: GroupBatch, consumed_count: int) -> None:
        self._group_counter.increment(consumed_count)
        self._record_counter.increment(int(batch.offsets[consumed_count]))
