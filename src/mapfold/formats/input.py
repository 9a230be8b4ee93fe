"""The interfaces of input formats: splits, record readers and the splitting of files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB, get_worker_count
from mapfold.errors import InputError
from mapfold.fs.listing import get_block_sizes, get_modification_times, list_inputs
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.collector import Collector

_SPLITS_PER_WORKER = 4
_LARGE_SPLITS_PER_WORKER = 2
_MIN_LARGE_SPLIT_BYTES = 32 * MIB
_MAX_SPLIT_BYTES = 256 * MIB  # A larger split would make a retry slow.
# As in Hadoop, the last split may exceed the split size by 10%, which avoids a tiny final split.
_SPLIT_SLOP = 1.1


@dataclass(frozen=True)
class Split:
    """The input of one map task. A subclass may add fields.

    Attributes:
        path: The path or URL of the file, or any name for an input that is not a file.
        start: The byte offset at which the split starts.
        length: The length of the split in bytes.
    """

    path: str
    start: int = 0
    length: int = 0

    def files(self) -> Sequence[str]:
        """Return the paths that this split reads, which the job's output must not overwrite."""
        return [self.path]

    def release(self) -> None:
        """Release the driver's resources for this split, such as a database snapshot. Must be idempotent."""


class RecordReader:
    """Reads the records of one split. A subclass implements `__iter__`, or `batches` to yield Arrow columns.

    >>> class SquareReader(RecordReader):
    ...     def __iter__(self):
    ...         return ((number, number**2) for number in range(3))
    >>> [list(batch) for batch in SquareReader().batches(1 << 20)]
    [[(0, 0), (1, 1), (2, 4)]]
    """

    records_read = 0  # Counts as task progress while a batch fills slowly.
    on_bad_record: Callable[[InputError, Any], None] | None = None

    def set_aside(self, error: InputError, record: Any) -> None:
        """Skip a record that cannot be parsed.

        Args:
            error: The parse error, with the record's offset.
            record: The unparsed record, which is saved under `_bad_records/`.

        Raises:
            InputError: `error`, unless the job allows bad records.
        """
        if self.on_bad_record is None:
            raise error
        self.on_bad_record(error, record)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        """Yield the (key, value) records of the split."""
        if type(self).batches is RecordReader.batches:
            raise NotImplementedError(f"{type(self).__name__} must implement __iter__ or batches")
        for batch in self.batches(MIB):
            yield from batch

    def batches(self, size_bytes: int) -> Iterator[Batch | ObjectBatch]:
        """Yield the records of the split in batches of about `size_bytes`."""
        return batch_pairs(self, size_bytes, reader=self)

    def progress(self) -> float:
        """Return the fraction of the split that has been read, from 0 to 1."""
        return 0.0

    def close(self) -> None:
        """Release the reader's resources. This method is also called after a failure."""


def batch_pairs(
    pairs: Iterable[Any], size_bytes: int, *, reader: RecordReader | None = None, require_tuples: bool = False
) -> Iterator[Batch]:
    """Yield `pairs` in batches of about `size_bytes`.

    Args:
        pairs: The (key, value) records.
        size_bytes: The target size of a batch.
        reader: The reader whose `records_read` counts the pairs, if any.
        require_tuples: Whether to reject a pair that is another sequence of length 2, such as a string.
    """
    reader = RecordReader() if reader is None else reader
    full_batches: list[Batch] = []
    collector = Collector(full_batches.append, size_bytes)
    for pair in pairs:
        if require_tuples:
            collector.write_pair(pair)
        else:
            key, value = pair
            collector.write(key, value)
        reader.records_read += 1
        if full_batches:
            yield from full_batches
            full_batches.clear()
    collector.flush()
    yield from full_batches


class _IterableReader(RecordReader):
    """Adapts an iterable of (key, value) records to `RecordReader`."""

    def __init__(self, records: Iterable[tuple[Any, Any]]) -> None:
        self._records = records

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._records)

    def close(self) -> None:
        if isinstance(self._records, Generator):
            self._records.close()


def as_reader(records: RecordReader | Iterable[tuple[Any, Any]]) -> RecordReader:
    """Return `records` as a `RecordReader`, by wrapping any other iterable."""
    return records if isinstance(records, RecordReader) else _IterableReader(records)


class InputFormat(ABC):
    """Divides a job's inputs into splits, in the driver, and reads each split, in a worker."""

    yields_table_rows = False
    """Whether each value is a complete table row, whose key is only its position."""

    has_variable_splits = False
    """Whether split boundaries depend on the settings, so that `--check` varies them. Implied for file formats."""

    @abstractmethod
    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        """Divide the inputs into splits. Raise an exception to reject the job.

        Args:
            inputs: The inputs that were passed to `run`.
            conf: The job's configuration.

        Returns:
            Splits that contain every record exactly once, in input order.
        """

    @abstractmethod
    def reader(self, split: Split, conf: Configuration) -> RecordReader | Iterable[tuple[Any, Any]]:
        """Return a `RecordReader` for `split`, or any iterable of its (key, value) records."""

    def version(self, splits: Sequence[Split], conf: Configuration) -> object:
        """Return a value that changes when the records of `splits` do, or None to make a resumed run reread them."""
        return None


class FileInputFormat(InputFormat):
    """An input format for files, directories and globs. A subclass implements `reader`."""

    def splittable(self, path: str, conf: Configuration) -> bool:
        """Return whether `reader` can start at any offset of `path`. If not, the file is a single split."""
        return False

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        return self.split_files(list_inputs(inputs, conf), conf)

    def version(self, splits: Sequence[Split], conf: Configuration) -> object:
        """Return the size and mtime of each file of `splits`, and their total length, which detects a repeated file."""
        files = list(dict.fromkeys(file for split in splits for file in split.files()))
        return list(zip(files, get_modification_times(files, conf), strict=True)), sum(split.length for split in splits)

    def split_files(self, files: Sequence[tuple[str, int]], conf: Configuration) -> list[Split]:
        """Divide `files`, given as (path, length), into splits.

        These are Hadoop's splits, with two exceptions in which the size depends on the worker count: a file that
        has no block size, and an HDFS file whose blocks would leave workers idle.
        """
        min_bytes = settings.SPLIT_MIN.get_value(conf)
        max_bytes = settings.SPLIT_MAX.get_value(conf)
        local_block_bytes = settings.BLOCK_SIZE.get_value(conf)
        block_sizes = get_block_sizes((path for path, _ in files), conf)
        total_bytes = sum(length for _, length in files)
        target_bytes = compute_split_size(total_bytes, conf)
        target_split_count = _SPLITS_PER_WORKER * get_worker_count(conf)
        splits = []
        for path, length in files:
            balanced_bytes = math.ceil(length / max(round(length / target_bytes), 1))
            block_bytes = block_sizes.get(path)
            if not block_bytes:
                block_bytes = local_block_bytes or balanced_bytes
            elif total_bytes < block_bytes * target_split_count:
                block_bytes = min(block_bytes, balanced_bytes)
            split_bytes = max(min_bytes, min(math.inf if max_bytes is None else max_bytes, block_bytes), 1)
            start = 0
            while (length - start) / split_bytes > _SPLIT_SLOP and self.splittable(path, conf):
                splits.append(Split(path, start, int(split_bytes)))
                start += int(split_bytes)
            splits.append(Split(path, start, length - start))
        return splits


def compute_split_size(total_bytes: int, conf: Configuration) -> float:
    """Return a split size of 1 to 256 MiB that gives each worker an equal number of splits of `total_bytes`.

    A large input gets few splits, because each map sorts and writes its distinct keys again. A small one gets more,
    which balance a slow mapper across the workers.

    >>> conf = Configuration({"mapfold.workers": 2})
    >>> [compute_split_size(size_mib * MIB, conf) / MIB for size_mib in (1, 80, 400, 1200)]
    [1.0, 10.0, 100.0, 200.0]
    """
    bytes_per_worker = total_bytes / get_worker_count(conf)
    splits_per_worker = _SPLITS_PER_WORKER
    if bytes_per_worker >= _LARGE_SPLITS_PER_WORKER * _MIN_LARGE_SPLIT_BYTES:
        splits_per_worker = max(_LARGE_SPLITS_PER_WORKER, math.ceil(bytes_per_worker / _MAX_SPLIT_BYTES))
    return max(bytes_per_worker / splits_per_worker, MIB)
