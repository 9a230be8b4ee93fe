"""Sorted runs: files of sorted blocks with a sparse index.

A sorted run ends with its `run_index`, so a reducer reads only the blocks that overlap its partition and key range.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from mapfold.conf import settings
from mapfold.records.block_io import read_block, write_block
from mapfold.records.scratch_files import CorruptBlockError, annotate_scratch_errors, open_scratch
from mapfold.shuffle.run_index import IndexEntry, read_index, write_index
from mapfold.shuffle.run_metadata import KEY_PREFIX_BYTES, FetchFailedError, KeyRange, SortedRun
from mapfold.shuffle.sorted_block import SortedBlock

# Joining small blocks costs a copy, but the page cache takes large writes much faster.
_WRITE_BUFFER_BYTES = 1 << 20


class RunSegment(NamedTuple):
    """The blocks of `run`, at `offsets`, that overlap `key_range`, with their `memory_sizes` and `row_counts`."""

    run: SortedRun
    offsets: list[int]
    key_range: KeyRange
    size_bytes: int
    memory_sizes: list[int]
    largest_block_bytes: int
    row_counts: list[int]

    def select_block(self, index: int) -> RunSegment:
        """Return the segment of only the block at `index`."""
        blocks = slice(index, index + 1)
        return self._replace(
            offsets=self.offsets[blocks], memory_sizes=self.memory_sizes[blocks], row_counts=self.row_counts[blocks]
        )

    def iter_blocks(self) -> Iterator[SortedBlock]:
        """Read one block at a time, and yield its rows that are in the key range, if there are any."""
        for offset, memory_bytes in zip(self.offsets, self.memory_sizes, strict=True):
            # Reopen for each block: a merge may have more inputs than the process may have open files.
            with _open_run(self.run) as file:
                block = SortedBlock.from_columns(read_block(file, offset), memory_bytes)
                if offset != self.offsets[-1] and hasattr(os, "posix_fadvise"):
                    # Reopening defeats the kernel's readahead, so prefetch the next block explicitly.
                    end_offset = file.tell()
                    os.posix_fadvise(file.fileno(), end_offset, end_offset - offset, os.POSIX_FADV_WILLNEED)
            start = 0
            stop = len(block)
            if offset == self.offsets[0]:
                start = block.count_rows_before((self.key_range.low, b""))
            if offset == self.offsets[-1] and self.key_range.high is not None:
                stop = block.count_rows_before((self.key_range.high, b""))
            if start < stop:
                yield block.slice(start, stop)


def write_run(path: Path, blocks: Iterable[tuple[int, SortedBlock]], conf: Mapping[str, str]) -> SortedRun:
    """Write `blocks`, which are (partition, block) pairs sorted by partition and key, to a new file at `path`."""
    codec = _select_codec(conf)
    digest = hashlib.blake2b(digest_size=16)
    index_entries: list[IndexEntry] = []
    offset = 0
    with annotate_scratch_errors(path.parent), open(path, "xb", _WRITE_BUFFER_BYTES) as file:
        for partition, block in blocks:
            size_bytes, checksum = write_block(file, block.to_columns(), codec)
            digest.update(f"{partition} {size_bytes} {checksum},".encode())
            memory_bytes = max(block.memory_bytes, size_bytes)  # A slice may have the largest rows of its block.
            outer_keys = get_outer_keys(block.group)
            index_entries.append(IndexEntry(partition, offset, size_bytes, memory_bytes, len(block), *outer_keys))
            offset += size_bytes
        index_offset = write_index(file, index_entries)
        return SortedRun(str(path), index_offset, file.tell(), digest.digest())


def get_outer_keys(encoded_keys: pa.BinaryArray) -> tuple[bytes, bytes]:
    """Return the prefixes of the first and the last of `encoded_keys`, for an `IndexEntry`."""
    return encoded_keys[0].as_py()[:KEY_PREFIX_BYTES], encoded_keys[-1].as_py()[:KEY_PREFIX_BYTES]


def find_segment(run: SortedRun, key_range: KeyRange) -> RunSegment:
    """Return the blocks of the local `run` that overlap `key_range`."""
    with _open_run(run) as file:
        entries = read_index(file, run.index_offset, key_range)
    memory_sizes = [entry.memory_bytes for entry in entries]
    return RunSegment(
        run,
        offsets=[entry.offset for entry in entries],
        key_range=key_range,
        size_bytes=sum(entry.size_bytes for entry in entries),
        memory_sizes=memory_sizes,
        largest_block_bytes=max(memory_sizes, default=0),
        row_counts=[entry.row_count for entry in entries],
    )


@contextmanager
def _open_run(run: SortedRun) -> Iterator[IO[bytes]]:
    """Open the local file of `run`, and attribute a missing file or a corrupt block to the attempt that wrote it."""
    try:
        with open_scratch(run.path) as file:
            yield file
    except CorruptBlockError as error:
        raise FetchFailedError(str(error), [run.attempt], [run.path]) from None


def _select_codec(conf: Mapping[str, str]) -> str | None:
    """Return the Arrow IPC codec that is closest to the map output codec of `conf`, or None for no compression."""
    if not settings.COMPRESS_MAP_OUTPUT.get_value(conf):
        return None
    return "lz4" if re.search("(?i)lz4|snappy|lzo", settings.MAP_OUTPUT_CODEC.get_value(conf)) else "zstd"
