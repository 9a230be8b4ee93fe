"""Divide sorted rows into complete groups, which may be larger than memory."""

import logging
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from mapfold.kernels.chunks import Offsets
from mapfold.records.batch import Batch
from mapfold.records.batch_arguments import make_conversion_error, to_batch_argument
from mapfold.records.batch_file import BatchFile
from mapfold.records.column_types import has_object_field
from mapfold.records.columns import concat_columns, to_list
from mapfold.shuffle.mapped_arrays import concatenate_on_disk
from mapfold.shuffle.sorted_block import SortedBlock, repeat_rows

logger = logging.getLogger(__name__)

_MIN_LIMIT_TO_COPY_RATIO = 4


class SpillableGroup:
    """The batches of one group, which can be read repeatedly. Batches after `limit_bytes` spill to `directory`.

    Attributes:
        row_count: The number of rows in the group.
        batch_start_indices: The index in the group of each batch's first row.
    """

    def __init__(self, directory: Path, limit_bytes: int) -> None:
        self.row_count = 0
        self.batch_start_indices: list[int] = []
        self._directory = directory
        self._limit_bytes = limit_bytes
        self._size_bytes = 0
        self._buffered_batches: list[Batch] = []
        self._spill_file: BatchFile | None = None

    def append(self, batch: Batch) -> None:
        if self._size_bytes <= self._limit_bytes:
            self._buffered_batches.append(batch)
        else:
            if self._spill_file is None:
                logger.debug("a group exceeds %d bytes; spilling it to %s", self._limit_bytes, self._directory)
                self._spill_file = BatchFile.create_temporary(self._directory)
                weakref.finalize(self, self._spill_file.close)  # A reducer may keep its values indefinitely.
            self._spill_file.append_batch(batch)
        self.batch_start_indices.append(self.row_count)
        self.row_count += len(batch)
        self._size_bytes += batch.size_bytes

    def __iter__(self) -> Iterator[Batch]:
        return map(self.read_batch, range(len(self.batch_start_indices)))

    def read_batch(self, index: int) -> Batch:
        """Return the batch at `index`, from memory or from the spill file. This method is thread-safe."""
        if self._spill_file is None or index < len(self._buffered_batches):
            return self._buffered_batches[index]
        return self._spill_file.read_batch(index - len(self._buffered_batches))

    def concatenate_if_small(self) -> Batch | SpillableGroup:
        """Return the rows as one batch, which compiled code can read, or this group if a copy is too large."""
        if self._size_bytes > self._limit_bytes // _MIN_LIMIT_TO_COPY_RATIO:
            return self
        return Batch(concat_columns([batch.keys for batch in self]), concat_columns([batch.values for batch in self]))

    def concatenate_values(self) -> pa.Array:
        """Return the values as one array for a batch function. The array of a spilled group is memory-mapped."""
        if self._spill_file is None:
            return to_batch_argument(concat_columns([batch.values for batch in self]))
        first_values: dict[pa.DataType, pa.Array] = {}
        for batch in self:
            values = to_batch_argument(batch.values)
            if values.type not in first_values:
                first_values[values.type] = values.take([0])
        examples = concat_columns(list(first_values.values()))
        if has_object_field(examples.type):
            raise make_conversion_error(to_list(examples))
        # Concatenation with an empty array of the common type converts the batches in which a field is all None.
        arrays = (concat_columns([examples[:0], to_batch_argument(batch.values)]) for batch in self)
        return concatenate_on_disk(arrays, examples.type, self._directory, large_offsets=self._size_bytes >= 2**31)


@dataclass(frozen=True)
class RepeatedKeyRows:
    """The rows of groups in which all keys are the same: `group_keys[i]` is the key from `offsets[i]` on."""

    group_keys: pa.Array
    offsets: Offsets
    values: pa.Array

    @cached_property
    def keys(self) -> pa.Array:
        """The key of each row, which most reducers never read."""
        return repeat_rows(self.group_keys, self.offsets)


@dataclass(frozen=True, slots=True)
class GroupBatch:
    """Consecutive groups: group i has the key `keys[i]` and the rows from `offsets[i]` up to `offsets[i + 1]`.

    `members` contains the rows, and can be a `SpillableGroup` only if there is exactly one group. Groups
    from a shuffle have their `encoded_keys`.
    """

    keys: pa.Array
    offsets: Offsets
    members: Batch | RepeatedKeyRows | SpillableGroup
    encoded_keys: pa.BinaryArray = None

    def __len__(self) -> int:
        return len(self.keys)

    def iter_member_batches(self) -> Iterator[Batch]:
        """Return the rows as batches. Only a `SpillableGroup` has more than one."""
        members = self.members
        return iter(members if isinstance(members, SpillableGroup) else [Batch(members.keys, members.values)])

    def slice(self, start: int, stop: int) -> GroupBatch:
        """Return the groups from `start` up to `stop`. `members` must not be a `SpillableGroup`."""
        members = cast(Batch | RepeatedKeyRows, self.members)
        rows = slice(self.offsets[start], self.offsets[stop])
        offsets = self.offsets[start : stop + 1] - rows.start
        if isinstance(members, RepeatedKeyRows):
            members = RepeatedKeyRows(members.group_keys[start:stop], offsets, members.values[rows])
        else:
            members = members.slice(rows.start, rows.stop)
        return GroupBatch(self.keys[start:stop], offsets, members)


def mark_continued_blocks(blocks: Iterable[SortedBlock]) -> Iterator[tuple[SortedBlock, bool]]:
    """Yield each of `blocks`, and whether its last group continues in the next block."""
    for block, next_block in pairwise(chain(blocks, [None])):
        assert block is not None
        yield block, next_block is not None and block.group[-1] == next_block.group[0]


def iter_groups(blocks: Iterable[SortedBlock], directory: Path, limit_bytes: int) -> Iterator[GroupBatch]:
    """Yield the complete groups of `blocks`. A group that spans blocks spills to `directory` beyond `limit_bytes`."""
    pending_group: SpillableGroup | None = None
    for block, is_continued in mark_continued_blocks(blocks):
        start = 0
        if pending_group is not None:
            start = int(block.offsets[1])
            pending_group.append(block.slice(0, start).batch)
            if is_continued and block.group_count == 1:
                continue
            first_key = pending_group.read_batch(0).keys[:1]
            offsets = np.array([0, pending_group.row_count])
            yield GroupBatch(first_key, offsets, pending_group.concatenate_if_small(), block.group[:1])
            pending_group = None
        stop = int(block.offsets[-2]) if is_continued else len(block)
        if start < stop:
            yield to_group_batch(block.slice(start, stop))
        if is_continued:
            pending_group = SpillableGroup(directory, limit_bytes)
            pending_group.append(block.slice(stop, len(block)).batch)


def to_group_batch(block: SortedBlock) -> GroupBatch:
    """Return the groups of `block`, of which the first and the last may be incomplete."""
    keys = block.first_keys
    members = RepeatedKeyRows(keys, block.offsets, block.values) if block.is_grouped_by_key else block.batch
    return GroupBatch(keys, block.offsets, members, block.group)
