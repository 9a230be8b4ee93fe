"""The index of a sorted run, which has an `IndexEntry` for each block.

A large index has two levels, so that each reducer reads only the pages for its key range. The pages then follow the
data, and the run's last block describes the pages. Index blocks are MessagePack, so a node agent needs no Arrow.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import batched
from operator import attrgetter
from pathlib import Path
from typing import IO

from msgspec import Struct, msgpack, structs

from mapfold.fs.range_reader import copy_bytes
from mapfold.records.block_framing import read_payload, write_payload
from mapfold.records.scratch_files import annotate_scratch_errors
from mapfold.shuffle.run_metadata import KeyRange, SortedRun

ENTRIES_PER_PAGE = 1024


class IndexEntry(Struct, array_like=True, gc=False):
    """The location and the size of a block, and the prefixes of its first and last group key."""

    partition: int
    offset: int
    size_bytes: int
    memory_bytes: int
    row_count: int
    first_key: bytes
    last_key: bytes


class _IndexBlock(Struct, array_like=True):
    """The `entries` of data blocks, or of pages if `has_pages`. A page's entry is its last one, with its `offset`."""

    entries: Sequence[IndexEntry]
    has_pages: bool = False


_DECODER = msgpack.Decoder(_IndexBlock)


def encode_index(entries: Sequence[IndexEntry]) -> bytes:
    """Return the payload of an index with `entries` and one level."""
    return msgpack.encode(_IndexBlock(entries))


def write_index(file: IO[bytes], entries: Sequence[IndexEntry]) -> int:
    """Append an index with `entries` to `file`, and return the offset of its last block."""
    root = _IndexBlock(entries)
    if len(entries) > ENTRIES_PER_PAGE:
        page_entries = []
        for page in batched(entries, ENTRIES_PER_PAGE, strict=False):
            page_entries.append(structs.replace(page[-1], offset=file.tell()))
            write_payload(file, [encode_index(page)])
        root = _IndexBlock(page_entries, has_pages=True)
    index_offset = file.tell()
    write_payload(file, [msgpack.encode(root)])
    return index_offset


def read_index(file: IO[bytes], index_offset: int, key_range: KeyRange) -> Sequence[IndexEntry]:
    """Return the entries of the index at `index_offset` in `file` whose blocks may contain rows of `key_range`."""
    low = key_range.partition, key_range.low
    high = (key_range.partition + 1, b"") if key_range.high is None else (key_range.partition, key_range.high)
    get_last_position = attrgetter("partition", "last_key")
    root = _DECODER.decode(read_payload(file, index_offset))
    entries = root.entries
    if root.has_pages:
        first_page_index = bisect_left(entries, low, key=get_last_position)
        pages = entries[first_page_index : bisect_left(entries, high, key=get_last_position) + 1]
        entries = [entry for page in pages for entry in _DECODER.decode(read_payload(file, page.offset)).entries]
    stop = bisect_left(entries, high, key=attrgetter("partition", "first_key"))
    return entries[bisect_left(entries, low, key=get_last_position) : stop]


def copy_segment(source: IO[bytes], run: SortedRun, key_range: KeyRange, path: Path) -> SortedRun | None:
    """Copy the blocks of `run` that overlap `key_range` from `source` to a new sorted run at `path`.

    Returns None if no block overlaps.
    """
    entries = read_index(source, run.index_offset, key_range)
    if not entries:
        return None
    start = source.seek(entries[0].offset)
    segment_bytes = sum(entry.size_bytes for entry in entries)
    with annotate_scratch_errors(path.parent), open(path, "xb") as file:
        copy_bytes(source, file, segment_bytes)  # A truncated copy fails its checksums.
        index = encode_index([structs.replace(entry, offset=entry.offset - start) for entry in entries])
        index_bytes = write_payload(file, [index]).size_bytes
    return run._replace(path=str(path), index_offset=segment_bytes, size_bytes=segment_bytes + index_bytes)
