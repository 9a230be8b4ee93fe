"""Read a bounded sample from several regions of a job's input. All trials receive the same records."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from mapfold.check.sample import InputSample, SampleSegment, slice_records
from mapfold.check.trial_runner import copy_conf_with, make_map_only, run_trial
from mapfold.codecs.compressed_files import is_compressed
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.check import SAMPLE_BYTES, SAMPLE_RECORDS
from mapfold.conf.settings.text import SPLIT_BZIP2
from mapfold.driver.map_planner import Input, plan_maps
from mapfold.formats.input import FileInputFormat, InputFormat, RecordReader, Split, as_reader, batch_pairs
from mapfold.formats.text.compressed_splits import MIN_COMPRESSED_SPLIT_BYTES
from mapfold.plan.graph import JobRequest
from mapfold.records.pickling import collect_classes, dumps
from mapfold.task.input_iterator import RecordBatch
from mapfold.task.spec import InputSource
from mapfold.udf.base import MapperCode, UserCode

logger = logging.getLogger(__name__)

# The sample has this many segments of a large input, and up to the maximum if they have few records.
_SEGMENT_COUNT = 16
_MAX_SEGMENT_COUNT = 64
_MIN_SPLIT_BYTES = 4 << 10
_BATCH_BYTES = 64 << 10


class _SampleSize(NamedTuple):
    """A size or a size limit: a `record_count`, and the pickled `size_bytes`."""

    record_count: int
    size_bytes: int

    def divide_by(self, divisor: int) -> _SampleSize:
        return _SampleSize(math.ceil(self.record_count / divisor), math.ceil(self.size_bytes / divisor))


class _SourceSplits(NamedTuple):
    """An input `source` with all of its `splits`."""

    source: InputSource
    splits: list[Split]


def sample_inputs(job: JobRequest, inputs: Sequence[Any], check_directory: Path) -> list[InputSample]:
    """Return a sample of each of `inputs`. Splits are read in a task, since a reader can be user code."""
    planned_inputs: list[Input | _SourceSplits] = []
    for is_in_memory, group in groupby(inputs, lambda item: isinstance(item, Input) and item.locations is None):
        items = list(group)
        planned_inputs += items if is_in_memory else _plan_sample_splits(job, items, check_directory)
    total_limit = _SampleSize(SAMPLE_RECORDS.get_value(job.conf), SAMPLE_BYTES.get_value(job.conf))
    limit = total_limit.divide_by(len(planned_inputs))
    logger.debug("sampling %d inputs, each up to %s", len(planned_inputs), limit)
    sampling_inputs = [
        Input(_CandidateSplits(item.splits, limit), format=_SamplingInputFormat(item.source.format))
        for item in planned_inputs
        if isinstance(item, _SourceSplits)
    ]
    sampling_job = make_map_only(job._replace(code=UserCode()))
    results = iter(run_trial(sampling_job, sampling_inputs, check_directory).outputs[None] if sampling_inputs else ())
    samples = []
    for item in planned_inputs:
        if isinstance(item, Input):
            samples.append(_sample_memory_input(item, item.mapper or job.code.mapper, limit))
        else:
            is_full_input, segments = next(results)
            samples.append(InputSample(segments, item.source.mapper, is_full_input, item.source.format))
    return samples


def _plan_sample_splits(job: JobRequest, inputs: Sequence[Any], check_directory: Path) -> list[_SourceSplits]:
    """Compute the splits of `inputs`, at a size that yields enough splits to sample from."""

    def plan_splits(split_bytes: int) -> list[_SourceSplits]:
        # With these settings, no split starts inside a compressed file, where seeking is slow.
        conf = copy_conf_with(job.conf, {settings.SPLIT_MAX.name: split_bytes, SPLIT_BZIP2.name: False})
        sources, map_inputs = plan_maps(inputs, job.input_format, job.code.mapper, conf, check_directory)
        source_splits = [_SourceSplits(source, []) for source in sources]
        for map_input in map_inputs:
            source_splits[map_input.source_index].splits.extend(map_input.splits)
        return source_splits

    max_split_bytes = settings.SPLIT_MAX.get_value(job.conf) or 1 << 60
    source_splits = plan_splits(max_split_bytes)
    input_sizes = [
        sum(split.length for split in splits)
        for source, splits in source_splits
        if isinstance(source.format, FileInputFormat)
    ]
    if not input_sizes or min(len(splits) for _, splits in source_splits) >= _SEGMENT_COUNT:
        return source_splits
    # The smallest input determines the size, unless the largest would then have too many splits.
    split_bytes = max(min(input_sizes) // _SEGMENT_COUNT, max(input_sizes) // _SEGMENT_COUNT**3, _MIN_SPLIT_BYTES)
    return plan_splits(min(max_split_bytes, split_bytes))


def _select_split_indices(split_count: int) -> list[int]:
    """Return indices below `split_count` in bit-reversed order (0, 1/2, 1/4, 3/4), so any prefix covers the range."""
    numerators = sorted(range(_MAX_SEGMENT_COUNT), key=lambda number: f"{number:016b}"[::-1])
    return list(dict.fromkeys(numerator * split_count // _MAX_SEGMENT_COUNT for numerator in numerators))


class _CandidateSplits(Split):
    """The input of one sampling task: the candidate `splits` by index, and the size `limit` of the sample."""

    def __init__(self, splits: Sequence[Split], limit: _SampleSize) -> None:
        super().__init__("")
        self.splits = {index: splits[index] for index in _select_split_indices(len(splits)) if splits}
        self.total_split_count = len(splits)
        self.limit = limit

    def release(self) -> None:
        for split in self.splits.values():
            split.release()


class _SamplingInputFormat(InputFormat):
    """Yields one pair for each input: whether the sample is the entire input, and the sample's segments."""

    def __init__(self, input_format: InputFormat) -> None:
        self.input_format = input_format

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        return inputs

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        assert isinstance(split, _CandidateSplits)
        return _SampleReader(self.input_format, split, conf)


class _SampleReader(RecordReader):
    """Reads the first records of each candidate split, until the sample reaches its limit."""

    def __init__(self, input_format: InputFormat, candidates: _CandidateSplits, conf: Configuration) -> None:
        self._input_format = input_format
        self._candidates = candidates
        self._conf = conf

    def __iter__(self) -> Iterator[tuple[bool, list[SampleSegment]]]:
        remaining_limit = self._candidates.limit
        splits = self._candidates.splits
        segments: dict[int, SampleSegment] = {}
        is_full_input = True
        for read_count, (index, split) in enumerate(splits.items()):
            if min(remaining_limit) <= 0:
                break
            # Divide the remaining limit evenly, but leave enough for a sequence of consecutive records.
            limit = remaining_limit.divide_by(min(len(splits) - read_count, max(_SEGMENT_COUNT - read_count, 1)))
            with closing(as_reader(self._input_format.reader(split, self._conf))) as reader:
                reader.on_bad_record = self.on_bad_record
                batches, size, is_exhausted = _read_prefix(reader.batches(_BATCH_BYTES), limit, split.path)
            segments[index] = SampleSegment(split.path, batches, _is_splittable(self._input_format, split, self._conf))
            remaining_limit = _SampleSize(
                remaining_limit.record_count - size.record_count, remaining_limit.size_bytes - size.size_bytes
            )
            is_full_input &= is_exhausted
        is_full_input &= len(segments) == self._candidates.total_split_count
        yield is_full_input, [segments[index] for index in sorted(segments)]


def _read_prefix(
    batches: Iterable[RecordBatch], limit: _SampleSize, path: str
) -> tuple[list[RecordBatch], _SampleSize, bool]:
    """Return the first records of `batches` up to `limit`, their size, and whether `batches` has no other records."""
    prefix: list[RecordBatch] = []
    record_count = 0
    size_bytes = 0
    for batch in filter(len, batches):
        if record_count == limit.record_count or size_bytes >= limit.size_bytes:
            return prefix, _SampleSize(record_count, size_bytes), False
        batch_slice = slice_records(batch, 0, limit.record_count - record_count, path)
        max_row_count = len(batch_slice) * (limit.size_bytes - size_bytes) // len(dumps(batch_slice))
        if max_row_count < len(batch_slice):
            batch_slice = slice_records(batch_slice, 0, max_row_count + 1, path)
        prefix.append(batch_slice)
        record_count += len(batch_slice)
        size_bytes += len(dumps(batch_slice))
        if len(batch_slice) < len(batch):
            return prefix, _SampleSize(record_count, size_bytes), False
    return prefix, _SampleSize(record_count, size_bytes), True


def _is_splittable(input_format: InputFormat, split: Split, conf: Configuration) -> bool:
    """Return whether a real run could divide `split` among several maps. If not, a mapper may depend on its bounds."""
    if not isinstance(input_format, FileInputFormat):
        return input_format.has_variable_splits
    path = split.path
    if is_compressed(path) and split.length >= 2 * MIN_COMPRESSED_SPLIT_BYTES:
        path = path.rpartition(".")[0]  # A large compressed file is split like an uncompressed one.
    return input_format.splittable(path, conf) and split.length > settings.SPLIT_MIN.get_value(conf)


def _sample_memory_input(memory_input: Input, mapper: MapperCode | None, limit: _SampleSize) -> InputSample:
    """Sample `memory_input` up to `limit`: several ranges of a sequence, or the start of another iterable."""
    items = memory_input.values if memory_input.pairs is None else memory_input.pairs
    if not isinstance(items, Sequence) or len(items) <= limit.record_count:
        return sample_pairs([memory_input.iter_records()], mapper, limit)
    range_length = max(limit.record_count // _SEGMENT_COUNT, 1)
    pair_ranges = []
    for range_index in range(min(_SEGMENT_COUNT, limit.record_count)):
        start = len(items) * range_index // _SEGMENT_COUNT
        indices = range(start, start + range_length)
        pair_ranges.append([(index, items[index]) if memory_input.pairs is None else items[index] for index in indices])
    return sample_pairs(pair_ranges, mapper, limit.divide_by(len(pair_ranges)))._replace(is_full_input=False)


def sample_pairs(
    pair_ranges: Iterable[Iterable[Any]], mapper: MapperCode | None, limit: _SampleSize | None = None
) -> InputSample:
    """Build a sample of one segment from `pair_ranges`, each truncated to `limit`."""
    classes: dict[str, type] = {}
    batches: list[RecordBatch] = []
    is_full_input = True
    with collect_classes(classes):
        for pairs in pair_ranges:
            if limit is None:
                batches += batch_pairs(pairs, _BATCH_BYTES, require_tuples=True)
            else:
                range_batches = batch_pairs(islice(pairs, limit.record_count + 1), _BATCH_BYTES, require_tuples=True)
                prefix, _, is_exhausted = _read_prefix(range_batches, limit, "")
                batches += prefix
                is_full_input &= is_exhausted
    return InputSample([SampleSegment("", batches, True)], mapper, is_full_input, None, tuple(classes.values()))
