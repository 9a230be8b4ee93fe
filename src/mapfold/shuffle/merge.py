"""A k-way merge of sorted sources, in rounds of many blocks.

A round repeatedly reads a block from the source whose last row is lowest. No unread row can precede that row, so a
kernel merges all groups up to it. At most one block of each source remains for the next round.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import pairwise

from mapfold.kernels.merge import expand_groups, merge_strings
from mapfold.shuffle.block_gather import BlockGatherer, GroupedRows
from mapfold.shuffle.keyed_batch import SortPosition
from mapfold.shuffle.sorted_block import SortedBlock


def merge_sorted(sources: Sequence[Iterator[SortedBlock]], round_bytes: int, block_bytes: int) -> Iterator[SortedBlock]:
    """Yield the rows of `sources` in sorted order, in blocks of about `block_bytes`.

    Each round reads about `round_bytes`. Equal rows keep the order of their sources. No block may be empty.
    """
    if len(sources) == 1:
        yield from sources[0]
        return
    buffers: list[list[SortedBlock]] = [[] for _ in sources]
    last_row_heap: list[tuple[SortPosition, int]] = []  # A heap of the last row read from each unfinished source.

    def read_next_block(source_index: int) -> int:
        """Buffer the next block of a source, and return its size in bytes, or 0 at the end of the source."""
        block = next(sources[source_index], None)
        if block is None:
            return 0
        buffers[source_index].append(block)
        heapq.heappush(last_row_heap, (block.get_last_position(), source_index))
        return block.memory_bytes

    for source_index in range(len(sources)):
        read_next_block(source_index)
    while last_row_heap:
        read_bytes = 0
        while last_row_heap and read_bytes < round_bytes:
            read_bytes += read_next_block(heapq.heappop(last_row_heap)[1])
        upper_bound = last_row_heap[0] if last_row_heap else None
        yield from _merge_blocks(_pop_ready_blocks(buffers, upper_bound), block_bytes)


def _pop_ready_blocks(
    buffers: list[list[SortedBlock]], upper_bound: tuple[SortPosition, int] | None
) -> list[SortedBlock]:
    """Remove and return the rows of `buffers` up to `upper_bound`, a sort position and its source, or all if None."""
    ready_blocks: list[SortedBlock] = []
    for source_index, blocks in enumerate(buffers):
        remaining_blocks: list[SortedBlock] = []
        if blocks and upper_bound is not None:
            # Only the last block can extend past the bound. For stability, equal rows of later sources remain.
            bound_position, bound_source_index = upper_bound
            last_block = blocks.pop()
            split_index = last_block.count_rows_before(bound_position, is_inclusive=source_index <= bound_source_index)
            if split_index:
                blocks.append(last_block.slice(0, split_index))
            if split_index < len(last_block):
                remaining_blocks.append(last_block.slice(split_index, len(last_block)))
        ready_blocks += blocks
        buffers[source_index] = remaining_blocks
    return ready_blocks


def _precedes(block: SortedBlock, next_block: SortedBlock) -> bool:
    """Return whether no row of `next_block` sorts before the last row of `block`."""
    return next_block.count_rows_before(block.get_last_position()) == 0


def _merge_blocks(blocks: list[SortedBlock], block_bytes: int) -> Iterator[SortedBlock]:
    """Return the rows of `blocks` in sorted blocks of about `block_bytes`. Each comparison moves an entire group."""
    if all(_precedes(block, next_block) for block, next_block in pairwise(blocks)):
        return iter(blocks)  # As for the rows of one hot key, or for the parts of a sorted intermediate.
    group_ids, offsets = merge_strings([block.group for block in blocks])
    first_group_ids = group_ids if len(offsets) > len(group_ids) else group_ids.take(offsets[:-1])
    if any(block.has_repeated_groups for block in blocks):
        row_ids, row_offsets = expand_groups([block.offsets for block in blocks], group_ids)
        rows = GroupedRows(row_ids, row_offsets.take(offsets), first_group_ids)
    else:
        rows = GroupedRows(group_ids, offsets, first_group_ids)
    return BlockGatherer(blocks).iter_blocks(rows, block_bytes)
