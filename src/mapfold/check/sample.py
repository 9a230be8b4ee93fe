"""The sample of an input, and its division into large or small splits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.driver.map_planner import Input
from mapfold.formats.input import FileInputFormat, InputFormat, RecordReader, Split
from mapfold.records.batch import ObjectBatch
from mapfold.task.input_iterator import RecordBatch
from mapfold.task.operators import find_mutable_state
from mapfold.udf.base import MapperCode

# The approximate number of small splits, unless the sample has more segments.
_SMALL_SPLIT_COUNT = 6
# Any further segment becomes a single small split.
_MAX_DIVIDED_SEGMENTS = 16


def slice_records(batch: RecordBatch, start: int, stop: int, path: str) -> RecordBatch:
    """Copy rows `start` to `stop` of `batch`, to pickle them without the other rows. `path` is the default file."""
    batch_slice = replace(batch.slice(start, stop), file=batch.file or path or None)
    if isinstance(batch_slice, ObjectBatch):
        return batch_slice
    keys = pa.concat_arrays([batch_slice.keys])
    return replace(batch_slice, keys=keys, values=pa.concat_arrays([batch_slice.values]))


class SampleSegment(NamedTuple):
    """Consecutive record `batches` of one split of the file `path`, which is empty for an input without files."""

    path: str
    batches: list[RecordBatch]
    is_splittable: bool

    @property
    def record_count(self) -> int:
        return sum(map(len, self.batches))

    def split_unevenly(self, segment_count: int) -> Iterator[SampleSegment]:
        """Yield up to `segment_count` segments of unequal length. Equal lengths would hide an average of averages."""
        numerators = [index**2 for index in range(segment_count + 1)]
        boundaries = sorted({math.ceil(self.record_count * numerator / segment_count**2) for numerator in numerators})
        for start, stop in pairwise(boundaries if len(boundaries) > 1 else [0, 0]):
            batches = []
            first_row_index = 0
            for batch in self.batches:
                if start < first_row_index + len(batch) and stop > first_row_index:
                    batches.append(
                        slice_records(batch, max(start - first_row_index, 0), stop - first_row_index, self.path)
                    )
                first_row_index += len(batch)
            path = batches[0].file if batches else self.path
            yield SampleSegment(path or "", batches, True)


class InputSample(NamedTuple):
    """The sample of one input.

    Attributes:
        segments: The sampled records, in input order.
        mapper: The mapper for this input.
        is_full_input: Whether `segments` contain every record of the input.
        input_format: The format that read the records, whose code is shipped with the job.
        classes: The classes of the records' objects, which are shipped with the job.
    """

    segments: list[SampleSegment]
    mapper: MapperCode | None
    is_full_input: bool
    input_format: InputFormat | None
    classes: tuple[type, ...] = ()

    def to_large_splits(self) -> Input:
        """Build an input with the fewest maps of any real run: one per file, or one in all for a stateless mapper."""
        is_combined = isinstance(self.input_format, FileInputFormat) and not find_mutable_state(self.mapper)

        def get_map_key(indexed_segment: tuple[int, SampleSegment]) -> str | int | None:
            index, segment = indexed_segment
            if is_combined:
                return None
            return segment.path if segment.is_splittable else index

        groups = groupby(enumerate(self.segments), get_map_key)
        return self._build_input([[segment for _, segment in group] for _, group in groups])

    def to_small_splits(self) -> Input:
        """Build an input that divides each splittable segment among several maps."""
        splits_per_segment = max(_SMALL_SPLIT_COUNT // max(len(self.segments), 1), 2)
        small_segments: list[SampleSegment] = []
        for index, segment in enumerate(self.segments):
            if segment.is_splittable and index < _MAX_DIVIDED_SEGMENTS:
                small_segments += segment.split_unevenly(splits_per_segment)
            else:
                small_segments.append(segment)
        return self._build_input([[segment] for segment in small_segments])

    def _build_input(self, segments_by_map: list[list[SampleSegment]]) -> Input:
        splits = []
        for segments in segments_by_map:
            batches = [batch for segment in segments for batch in segment.batches]
            splits.append(_ReplaySplit(segments[0].path, 0, 0, batches, self.classes))
        return Input([splits], format=_ReplayInputFormat(self.input_format), mapper=self.mapper)


@dataclass(frozen=True)
class _ReplaySplit(Split):
    """A split that contains its record `batches`, and the `classes` of their objects."""

    batches: Sequence[RecordBatch] = ()
    classes: tuple[type, ...] = ()


class _ReplayInputFormat(InputFormat):
    """Reads `_ReplaySplit`s. The reference to `original_format` ships that format's code with the job."""

    def __init__(self, original_format: InputFormat | None) -> None:
        self.original_format = original_format

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        return [split for splits in inputs for split in splits]

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        assert isinstance(split, _ReplaySplit)
        return _ReplayReader(split.batches)


class _ReplayReader(RecordReader):
    """Yields `batches`, which are already in memory."""

    def __init__(self, batches: Sequence[RecordBatch]) -> None:
        self._batches = batches

    def batches(self, size_bytes: int) -> Iterator[RecordBatch]:
        return iter(self._batches)
