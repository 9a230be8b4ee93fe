"""A map attempt: read splits, run the mapper, and write sorted runs or, in a map-only job, a part file."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from mapfold.conf import settings
from mapfold.counters import BAD_FILES, FILE_INPUT, MAPFOLD
from mapfold.errors import InputError
from mapfold.formats.input import Split, as_reader
from mapfold.formats.intermediate import IntermediateInputFormat
from mapfold.formats.text.combine_input import get_file_splits
from mapfold.formats.text.input import LineReader
from mapfold.records.batch import Batch
from mapfold.records.collector import Collector
from mapfold.records.keys import normalize_key
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.bad_files import describe_unreadable_file, iter_readable_splits
from mapfold.task.error_report import make_failure
from mapfold.task.input_iterator import RecordBatch, RecordIterator
from mapfold.task.input_versions import monitor_input_versions
from mapfold.task.map_output import MapOutputCollector
from mapfold.task.operator_runner import enter_operator_scope, run_operator
from mapfold.task.operators import resolve_operator
from mapfold.task.output_writer import add_class_check, has_enough_rows, open_part_writer, suppress_errors_after_limit
from mapfold.task.spec import InputSource, MapInput, TaskOutput, override_conf

# With a row limit, small batches let a task stop soon after the limit.
_ROW_LIMIT_BATCH_BYTES = 16 << 10

type BatchFilter = Callable[[Iterator[RecordBatch]], Iterator[RecordBatch]]


def run_map(attempt: RunningAttempt, map_input: MapInput, filter_batches: BatchFilter = iter) -> TaskOutput:
    """Run `attempt` over the records of `map_input` that `filter_batches` passes."""
    job = attempt.job
    if job.partition_count == 0:
        with open_part_writer(attempt, map_input.row_limit) as collector:
            run_mapper(attempt, map_input, collector, filter_batches)
        return TaskOutput()
    map_output = MapOutputCollector(attempt)
    sink = add_class_check(map_output.add_batch, job.conf, "map")
    collector = Collector(sink, job.budget.native_batch_bytes, normalize_key)
    run_mapper(attempt, map_input, collector, filter_batches)
    attempt.tracker.report_phase("sort", 1)
    # The final flush calls key functions and the partitioner, which may use `mapfold.context()`.
    empty_input = RecordIterator([], collector, attempt.counters.get_task_counter("MAP_INPUT_RECORDS"))
    with enter_operator_scope(attempt, empty_input):
        output = map_output.finish()
    return output._replace(runs=[run._replace(source_index=map_input.source_index) for run in output.runs])


def run_mapper(attempt: RunningAttempt, map_input: MapInput, collector: Collector, filter_batches: BatchFilter) -> None:
    """Write the output of the mapper of `attempt` to `collector`. See `run_map`."""
    splits = list(iter_readable_splits(map_input.splits, map_input.bad_files))
    for file_split in (item for split in map_input.splits for item in get_file_splits(split)):
        if file_split.path in map_input.bad_files and not file_split.start:
            attempt.counters.get_counter(MAPFOLD, BAD_FILES).increment()
    record_counter = attempt.counters.get_task_counter("MAP_INPUT_RECORDS")
    if not splits:
        return
    job = attempt.job
    source = job.sources[map_input.source_index]
    attempt.tracker.input_file = _get_display_path(source, splits[0])  # `Mapper.setup` precedes any read.
    collector.transactions = attempt.transactions
    with (
        monitor_input_versions(map_input.versions, job.conf, job.is_remote),
        closing(_detect_bad_files(attempt, source, map_input, splits)) as all_batches,
    ):
        batches = filter_batches(all_batches)
        if map_input.row_limit is not None:
            batches = _stop_at_limit(batches, collector, map_input.row_limit)
        records = RecordIterator(batches, collector, record_counter)
        with suppress_errors_after_limit(collector, map_input.row_limit):
            run_operator(resolve_operator(source.mapper), attempt, records)
    attempt.counters.get_task_counter("MAP_OUTPUT_RECORDS").increment(
        collector.pair_count + attempt.combined_pair_count
    )


def _stop_at_limit(batches: Iterator[RecordBatch], collector: Collector, row_limit: int) -> Iterator[RecordBatch]:
    """Yield `batches` until `collector` has received `row_limit` pairs."""
    for batch in batches:
        yield batch
        if has_enough_rows(collector, row_limit):
            return


def _get_display_path(source: InputSource, split: Split) -> str | None:
    """Return the path of `split`, or None for a scratch file of intermediate or in-memory input."""
    if isinstance(source.format, IntermediateInputFormat):
        return None
    return split.path or None


def _detect_bad_files(
    attempt: RunningAttempt, source: InputSource, map_input: MapInput, splits: list[Split]
) -> Generator[RecordBatch]:
    """Yield the batches of the `splits` of `map_input`, and record an unreadable file if the job may skip any.

    The mapper's exceptions do not pass through this generator.
    """
    tracker = attempt.tracker
    try:
        yield from _read_splits(attempt, source, map_input._replace(splits=splits))
    except (InputError, PermissionError) as error:
        unreadable_file = describe_unreadable_file(error, tracker.input_file)
        is_record_limit = attempt.bad_records is not None and attempt.bad_records.is_limit_exceeded
        if unreadable_file and not is_record_limit and settings.BAD_FILES_MAX.get_value(attempt.job.conf):
            path, _ = unreadable_file
            paths = map_input.list_files()
            if path in paths and not isinstance(source.format, IntermediateInputFormat):
                failure = make_failure(error, input_file=path)
                tracker.input_failure = replace(failure, retry=False, bad_file_index=paths.index(path))
        raise


def _read_splits(attempt: RunningAttempt, source: InputSource, map_input: MapInput) -> Generator[RecordBatch]:
    """Yield the batches of the splits of `map_input`, and report the progress and the bytes read."""
    splits = map_input.splits
    tracker = attempt.tracker
    budget = attempt.job.budget
    conf = override_conf(attempt.job.conf, source.conf_overrides)
    bytes_read_counter = attempt.counters.get_counter(FILE_INPUT, "BYTES_READ")
    for split_index, split in enumerate(splits):
        counted_bytes = 0
        tracker.input_file = _get_display_path(source, split)
        tracker.report_phase("map", split_index / len(splits))
        with closing(as_reader(source.format.reader(split, conf))) as reader:
            tracker.reader = reader
            if attempt.bad_records:
                reader.on_bad_record = partial(attempt.bad_records.skip_record, file=split.path)
            batch_bytes = budget.native_batch_bytes if isinstance(reader, LineReader) else budget.batch_bytes
            slice_bytes = budget.native_batch_bytes
            if map_input.row_limit is not None:
                batch_bytes = slice_bytes = min(batch_bytes, _ROW_LIMIT_BATCH_BYTES)
            for batch in reader.batches(batch_bytes):
                tracker.input_file = batch.file or tracker.input_file
                if isinstance(batch, Batch):
                    for _, batch_slice in batch.split_by_size(slice_bytes):
                        yield batch_slice
                elif len(batch):
                    yield batch
                split_fraction = reader.progress()
                tracker.report_phase("map", (split_index + split_fraction) / len(splits))
                read_bytes = int(split.length * split_fraction)
                bytes_read_counter.increment(read_bytes - counted_bytes)
                counted_bytes = read_bytes
        bytes_read_counter.increment(split.length - counted_bytes)
