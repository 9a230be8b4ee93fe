"""The typed format of data between the steps of a chain, and of the result of a job that has no output path.

The files contain pickles, so no setting selects this format: it reads only what Mapfold has written for this user. A
part file is a `BatchFile`. Its footer has blocks for the offsets, the format version and the row counts, and in a
sorted part the index of `shuffle.stored_runs`. Splits are aligned to blocks.
"""

import os
import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from msgspec import msgpack

from mapfold.commit.base import Committer
from mapfold.commit.file_committer import FileCommitter
from mapfold.conf.configuration import Configuration
from mapfold.formats.input import FileInputFormat, RecordReader, Split
from mapfold.formats.output import FileOutputFormat, Output, RecordWriter
from mapfold.fs.paths import parse_url
from mapfold.fs.registry import open_file
from mapfold.kernels.buffers import wrap_numbers
from mapfold.records.batch import Batch
from mapfold.records.batch_file import BatchFile
from mapfold.records.batch_footer import TRAILER_BYTES, read_footer
from mapfold.records.block_framing import read_payload
from mapfold.records.block_io import read_block
from mapfold.records.scratch_files import CorruptBlockError, open_scratch

_FORMAT_VERSION = 1


class PartFooter(NamedTuple):
    """The footer of a part file.

    Attributes:
        offsets: The offset of each block, followed by the end offset of the last.
        row_counts: The number of rows in each block.
        index_offset: The offset of the index, or None if the part is not sorted.
    """

    offsets: list[int]
    row_counts: list[int]
    index_offset: int | None


@dataclass(frozen=True)
class _IndexedSplit(Split):
    """A split whose first row has the index `first_row_index` in all of the input's parts."""

    first_row_index: int = 0


class IntermediateInputFormat(FileInputFormat):
    """Reads the part files of `IntermediateOutputFormat`.

    With `with_indices`, the key of each row is its index in all of the parts. With `row_limit`, only that many rows are
    read.
    """

    def __init__(self, with_indices: bool = False, row_limit: int | None = None) -> None:
        self.row_limit = row_limit
        self.with_indices = with_indices

    def splittable(self, path: str, conf: Configuration) -> bool:
        return True

    def splits(self, inputs: Sequence[Any], conf: Configuration) -> Sequence[Split]:
        footers = {path: load_part_footer(path, conf) for path in inputs}
        splits: list[Split] = []
        row_index = 0
        for split in self.split_files([(path, footers[path].offsets[-1]) for path in inputs], conf):
            offsets, row_counts, _ = footers[split.path]
            first_block = bisect_left(offsets, split.start)
            stop_block = bisect_left(offsets, split.start + split.length)
            location = split.path, offsets[first_block], offsets[stop_block] - offsets[first_block]
            splits.append(_IndexedSplit(*location, row_index))
            row_index += sum(row_counts[first_block:stop_block])
            if self.row_limit is not None and row_index >= self.row_limit:
                break
        return splits

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return _IntermediateReader(split, conf, self.with_indices, self.row_limit)


def open_part(path: str, conf: Configuration) -> IO[bytes]:
    """Open the part file at `path`, which is a scratch file or a URL."""
    return open_file(path, conf) if parse_url(path) else open_scratch(path)


def load_part_footer(path: str, conf: Configuration) -> PartFooter:
    """Read the footer of the part file at `path`. Raise `CorruptBlockError` if it has another format version."""
    with open_part(path, conf) as file:
        offsets = read_footer(file)
        version = msgpack.decode(read_payload(file, file.tell()))
        if version != _FORMAT_VERSION:
            raise CorruptBlockError(f"{path} has the format version {version}, not {_FORMAT_VERSION}", [path])
        row_counts = msgpack.decode(read_payload(file, file.tell()))
        end_offset = file.tell()
        has_index = end_offset + TRAILER_BYTES < file.seek(0, os.SEEK_END)
    return PartFooter(offsets, row_counts, end_offset if has_index else None)


def count_rows(path: str, conf: Configuration) -> int:
    """Return the number of rows in the part file at `path`, without reading them."""
    return sum(load_part_footer(path, conf).row_counts)


class _IntermediateReader(RecordReader):
    """Reads the blocks of one `split` of an intermediate part file, with the options of `IntermediateInputFormat`."""

    def __init__(
        self, split: Split, conf: Configuration, with_indices: bool = False, row_limit: int | None = None
    ) -> None:
        self._with_indices = with_indices
        self._row_limit = sys.maxsize if row_limit is None else row_limit
        self._split = split
        self._conf = conf
        self._offset = split.start

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        row_index = self._split.first_row_index if isinstance(self._split, _IndexedSplit) else 0
        with open_part(self._split.path, self._conf) as file:
            while self._offset < self._split.start + self._split.length and row_index < self._row_limit:
                batch = Batch(**read_block(file, self._offset))
                if row_index + len(batch) > self._row_limit:
                    batch = batch.slice(0, self._row_limit - row_index)
                if self._with_indices:
                    batch = Batch(wrap_numbers(np.arange(row_index, row_index + len(batch))), batch.values)
                row_index += len(batch)
                yield batch
                self._offset = file.tell()

    def progress(self) -> float:
        return (self._offset - self._split.start) / max(self._split.length, 1)


class IntermediateOutputFormat(FileOutputFormat):
    """An output format that stores batches without converting their keys and values."""

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return IntermediateWriter(path)

    def reader(self, path: str, conf: Configuration) -> RecordReader:
        return _IntermediateReader(Split(path, 0, load_part_footer(path, conf).offsets[-1]), conf)

    def committer(self, output: Output, conf: Configuration) -> Committer:
        if parse_url(output.location):
            return super().committer(output, conf)
        committer = _ScratchCommitter(output.location, output.job_id)
        committer.is_driver_local = Path(output.location).parent == output.scratch
        return committer


class _ScratchCommitter(FileCommitter):
    """A file committer for an output in the run's local scratch directory."""

    def __init__(self, output: str, job_id: str) -> None:
        super().__init__(output, job_id)
        self._store.is_durable = False  # A resumed run verifies the files, and each fsync would delay the next step.


class IntermediateWriter(RecordWriter):
    """Writes batches to the intermediate part file at `path`."""

    def __init__(self, path: Path) -> None:
        self._batch_file = BatchFile.create(path)
        self._row_counts: list[int] = []

    def write_batch(self, batch: Batch) -> None:
        self._batch_file.append_batch(batch)
        self._row_counts.append(len(batch))

    def build_footer_payloads(self) -> list[bytes]:
        """Return the payloads of the footer's blocks that follow the offsets."""
        return [msgpack.encode(_FORMAT_VERSION), msgpack.encode(self._row_counts)]

    def close(self) -> None:
        with self._batch_file:
            self._batch_file.write_footer(self.build_footer_payloads())
