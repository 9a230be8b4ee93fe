"""Write a task's part file of the job's output."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from mapfold.conf.configuration import Configuration
from mapfold.formats.hadoop import declared_classes
from mapfold.formats.intermediate import IntermediateOutputFormat
from mapfold.records.batch import Batch
from mapfold.records.collector import Collector
from mapfold.task.attempt_state import RunningAttempt

type BatchConsumer = Callable[[Batch], None]


class _RowLimitError(Exception):
    """Stops an operator that produces more rows than are needed, possibly from one input record or one join key."""


@contextmanager
def open_part_writer(attempt: RunningAttempt, row_limit: int | None = None) -> Iterator[Collector]:
    """Yield a collector that writes to the part file of `attempt`, and raises for a batch after `row_limit` rows."""
    job = attempt.job
    writer = job.output_format.writer(attempt.work_directory / job.get_part_name(attempt.id.task), job.conf)
    with close_on_exit(writer.close):
        sink: BatchConsumer = writer.write_batch
        if job.is_final_step:
            sink = add_class_check(sink, job.conf, "output")
        if row_limit is not None:
            sink = _add_row_limit(sink, row_limit)
        # A later step pays a fixed cost for each block of an intermediate.
        is_intermediate = isinstance(job.output_format, IntermediateOutputFormat)
        yield Collector(sink, job.budget.native_batch_bytes if is_intermediate else job.budget.batch_bytes)


def _add_row_limit(sink: BatchConsumer, row_limit: int) -> BatchConsumer:
    row_count = 0

    def write_batch(batch: Batch) -> None:
        nonlocal row_count
        if row_count >= row_limit:
            raise _RowLimitError
        sink(batch)
        row_count += len(batch)

    return write_batch


def has_enough_rows(collector: Collector, row_limit: int | None) -> bool:
    return row_limit is not None and collector.pair_count + collector.buffered_count >= row_limit


@contextmanager
def suppress_errors_after_limit(collector: Collector, row_limit: int | None) -> Iterator[None]:
    """Suppress an exception of the block if `collector` has received `row_limit` rows before it."""
    try:
        yield
    except Exception:
        if not has_enough_rows(collector, row_limit):
            raise
        with suppress(_RowLimitError):
            collector.flush()


def add_class_check(sink: BatchConsumer, conf: Configuration, stage: Literal["map", "output"]) -> BatchConsumer:
    """Wrap `sink` in a check of the key and value classes, if `conf` declares any for `stage`."""
    check_classes = declared_classes.make_class_checker(conf, stage)
    if check_classes is None:
        return sink
    return lambda batch: sink(check_classes(batch))


@contextmanager
def close_on_exit(close: Callable[[], None]) -> Iterator[None]:
    """Call `close` after the block. If the block raises, suppress any exception from `close`."""
    try:
        yield
    except BaseException:
        with suppress(Exception):
            close()
        raise
    close()
