"""Skip the records on which a mapper raises or that a reader cannot parse, and log them to a file."""

import json
import threading
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from mapfold.conf import settings
from mapfold.counters import BAD_RECORDS, MAPFOLD, Counters
from mapfold.errors import InputError
from mapfold.records.scratch_files import annotate_scratch_errors
from mapfold.records.transactions import TransactionManager
from mapfold.task.bisection import bisect_failed_rows
from mapfold.task.error_report import make_failure
from mapfold.task.input_iterator import RecordIterator
from mapfold.task.spec import BAD_RECORDS_FILE


class BadRecordHandler:
    """Runs a mapper in one transaction for each record, so that the output of a skipped record is discarded."""

    def __init__(self, scratch_directory: Path, max_bad_records: int, counters: Counters) -> None:
        self.transactions = TransactionManager()
        self.is_limit_exceeded = False
        self._path = scratch_directory / BAD_RECORDS_FILE
        self._max_bad_records = max_bad_records
        self._counters = counters
        self._record_indices = count()
        self._lock = threading.Lock()
        self._task_thread_id = threading.get_ident()

    def skip_record(self, error: Exception, record: Any, file: str | None = None, offset: int | None = None) -> None:
        """Log `record` with its `error`, `file` and `offset`. Raise `error` if this task alone exceeds the limit."""
        if next(self._record_indices) >= self._max_bad_records:
            self.is_limit_exceeded = True
            error.add_note(
                f"The number of bad records exceeds {settings.BAD_RECORDS_MAX.name} ({self._max_bad_records})."
            )
            raise error
        self._counters.get_counter(MAPFOLD, BAD_RECORDS).increment()
        if isinstance(error, InputError):
            file = error.file or file
            if error.offset is not None:
                offset = error.offset
        entry = {"file": file, "offset": offset, "error": make_failure(error).error, "record": _format_record(record)}
        with (
            self._lock,
            annotate_scratch_errors(self._path.parent),
            open(self._path, "a", encoding="ascii", newline="\n") as log_file,
        ):
            print(json.dumps(entry), file=log_file)

    def wrap_function(self, function: Callable[..., Any], records: RecordIterator) -> Callable[..., None]:
        """Return a wrapper that writes the output of `function`, or skips the current record if it raises."""

        def call_in_transaction(*arguments: Any) -> None:
            error = self.transactions.run_transaction(lambda: records.collector.write_all(function(*arguments)))
            if error is None:
                return
            if threading.get_ident() == self._task_thread_id:
                self._skip_row(error, records, records.collector.record_count - 1)
            elif len(arguments) > 1:  # In another thread, `records` may have advanced past the failed record.
                self.skip_record(error, arguments[:2])
            else:
                self.skip_record(error, arguments[0] if arguments else None)

        return call_in_transaction

    def run_batch(
        self,
        process_batch: Callable[[pa.Array, pa.Array], None],
        keys: pa.Array,
        values: pa.Array,
        records: RecordIterator,
    ) -> None:
        """Call `process_batch` on `keys` and `values`. On an error, bisect the batch and skip each failing row."""

        def process_rows(rows: range) -> None:
            process_batch(keys[rows.start : rows.stop], values[rows.start : rows.stop])

        self.run_rows(process_rows, range(len(keys)), records)

    def run_rows(self, process_rows: Callable[[range], None], all_rows: range, records: RecordIterator) -> None:
        """Call `process_rows` on `all_rows` of the current batch. On an error, bisect and skip each failing row."""

        def run_rows(rows: range) -> Exception | None:
            return self.transactions.run_transaction(partial(process_rows, rows))

        batch_error = run_rows(all_rows)
        if batch_error is not None:
            for rows, error in bisect_failed_rows(all_rows, batch_error, run_rows):
                if len(rows) == 1:  # Otherwise both halves have succeeded, and their output is written.
                    records.failed_row_range = rows
                    self._skip_row(error, records, rows.start)
        records.failed_row_range = None

    def _skip_row(self, error: Exception, records: RecordIterator, row: int) -> None:
        file, offset, record = records.get_record(row)
        self.skip_record(error, record, file, offset)


def _format_record(record: Any) -> str:
    if isinstance(record, bytes):
        return record.decode(errors="surrogateescape")
    return record if isinstance(record, str) else repr(record)
