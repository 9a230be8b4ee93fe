"""Remove the records that skipping mode has found from the input of a map."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from mapfold.errors import NonRetryableError, truncated_repr
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.error_report import RecordLocation, make_failure
from mapfold.task.input_iterator import RecordBatch
from mapfold.task.spec import SkippingMode


def skip_fatal_records(
    attempt: RunningAttempt, mode: SkippingMode, causes: Mapping[int, str], batches: Iterator[RecordBatch]
) -> Iterator[RecordBatch]:
    """Yield `batches` without the records whose indices are in `causes`, and log those as bad records of `attempt`.

    If the job allows no bad records, fail at the first with the failure of `mode`.
    """
    pending_indices = sorted(causes, reverse=True)
    first_index = 0
    for batch in batches:
        start_row = 0
        while pending_indices and pending_indices[-1] < first_index + len(batch):
            index = pending_indices.pop()
            row = index - first_index
            if start_row < row:
                yield batch.slice(start_row, row)
            _skip_row(attempt, mode, batch.slice(row, row + 1), NonRetryableError(causes[index]))
            start_row = row + 1
        if start_row < len(batch):
            yield batch.slice(start_row, len(batch))
        first_index += len(batch)


def _skip_row(attempt: RunningAttempt, mode: SkippingMode, row_batch: RecordBatch, error: Exception) -> None:
    """Log the only record of `row_batch` with `error`, or raise `error` at that record if it exceeds the limit."""
    [(key, value)] = row_batch
    offset = None if row_batch.offsets is None else int(row_batch.offsets[0])
    record = value if type(key) is int and key == offset else (key, value)
    try:
        if attempt.bad_records is None:
            raise error
        attempt.bad_records.skip_record(error, record, row_batch.file, offset)
    except NonRetryableError:
        failure = make_failure(error, RecordLocation(row_batch.file, offset, truncated_repr(record)))
        if attempt.bad_records is None:
            failure = replace(failure, error=mode.failure.error, traceback=mode.failure.traceback)
        attempt.tracker.input_failure = failure
        raise
    attempt.counters.get_task_counter("MAP_INPUT_RECORDS").increment()
