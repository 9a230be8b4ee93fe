"""Sorted runs whose keys start with their partition number, for map output that a cluster node merges.

Such a run has only partition 0, so a block spans partitions. With a block for each partition, the maps and the merges
would pay the fixed cost of a block once for each pair of a map and a reducer.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.kernels.chunks import Offsets
from mapfold.shuffle.run_metadata import KeyRange
from mapfold.shuffle.sorted_block import SortedBlock

_PREFIX_BYTES = 4


def add_partition_prefixes(blocks: Iterable[SortedBlock], partition_offsets: Offsets) -> Iterator[SortedBlock]:
    """Prefix the group keys of `blocks`, in which partition i starts at the row `partition_offsets[i]`."""
    start = 0
    for block in blocks:
        partitions = np.searchsorted(partition_offsets, start + block.offsets[:-1], "right") - 1
        buffers = [None, pa.py_buffer(partitions.astype(f">u{_PREFIX_BYTES}"))]
        prefixes = pa.Array.from_buffers(pa.binary(_PREFIX_BYTES), len(partitions), buffers).cast(pa.binary())
        keys = block.first_keys if block.keys is None else block.keys  # They no longer equal the group keys.
        yield replace(block, group=pc.binary_join_element_wise(prefixes, block.group, b""), keys=keys)
        start += len(block)


def remove_partition_prefixes(blocks: Iterable[SortedBlock]) -> Iterator[tuple[int, SortedBlock]]:
    """Split `blocks` at partition boundaries, and yield (partition, rows) with the original group keys."""
    for block in blocks:
        group = pc.binary_replace_slice(block.group, 0, _PREFIX_BYTES, b"")
        keys = block.keys
        if block.is_grouped_by_key and keys and keys.type == pa.string() and keys.view(pa.binary()).equals(group):
            keys = None
        original_block = replace(block, group=group, keys=keys)
        start = 0
        while start < len(block):
            partition = int.from_bytes(block.group[block.offsets.searchsorted(start)].as_py()[:_PREFIX_BYTES])
            stop = block.count_rows_before((_encode_partition(partition + 1), b""))
            yield partition, original_block.slice(start, stop)
            start = stop


def get_prefix_range(partition: int) -> KeyRange:
    """Return the range of the prefixed keys of `partition`."""
    return KeyRange(0, _encode_partition(partition), _encode_partition(partition + 1))


def _encode_partition(partition: int) -> bytes:
    return partition.to_bytes(_PREFIX_BYTES)
