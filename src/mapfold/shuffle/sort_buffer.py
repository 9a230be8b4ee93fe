"""The map side of the shuffle: buffer rows, and spill them as a sorted run whenever the buffer is full."""

import logging
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from mapfold.conf import settings
from mapfold.conf.resources import MemoryBudget
from mapfold.counters import Counters
from mapfold.kernels.buffers import IntArray
from mapfold.shuffle.block_gather import BlockGatherer
from mapfold.shuffle.keyed_batch import KeyedBatch
from mapfold.shuffle.range_partition import KeySample
from mapfold.shuffle.row_sort import sort_rows
from mapfold.shuffle.run_metadata import KEY_PREFIX_BYTES, SortedRun
from mapfold.shuffle.sorted_block import SortedBlock
from mapfold.shuffle.sorted_runs import write_run

logger = logging.getLogger(__name__)

_MAX_SAMPLES_PER_RUN = 64


class SortBuffer:
    """Spills rows to `directory` as sorted runs, and leaves the merging of the runs to the reducer.

    If a cluster node merges the runs first (`is_merged_on_node`), their keys have partition prefixes.

    Attributes:
        runs: The sorted runs written so far.
        samples: Key samples of those runs, if the rows have no partition numbers.
    """

    def __init__(
        self,
        directory: Path,
        conf: Mapping[str, str],
        budget: MemoryBudget,
        counters: Counters,
        is_merged_on_node: bool = False,
    ) -> None:
        self.runs: list[SortedRun] = []
        self.samples: list[KeySample] = []
        self._directory = directory
        self._conf = conf
        self._budget = budget
        self._is_merged_on_node = is_merged_on_node
        reduce_count = settings.REDUCES.get_value(conf)
        self._partition_count = reduce_count if isinstance(reduce_count, int) else 0
        self._spilled_records = counters.get_task_counter("SPILLED_RECORDS")
        self._materialized_bytes = counters.get_task_counter("MAP_OUTPUT_MATERIALIZED_BYTES")
        self._batches: list[KeyedBatch] = []
        self._partitions: list[IntArray] = []
        self._buffered_bytes = 0

    def add(self, rows: KeyedBatch, partitions: IntArray | None) -> None:
        """Buffer `rows`, with their partition numbers. `partitions` is always None if there is one partition."""
        if not len(rows):
            return
        self._batches.append(rows)
        if partitions is not None:
            self._partitions.append(partitions)
        self._buffered_bytes += rows.memory_bytes
        if self._buffered_bytes >= self._budget.sort_bytes:
            self.spill()

    def spill(self) -> None:
        """Sort the buffered rows, if there are any, and write them as one sorted run."""
        if not self._batches:
            return
        batches = self._batches
        partitions = self._partitions or None
        buffered_bytes = self._buffered_bytes
        self._batches = []
        self._partitions = []
        self._buffered_bytes = 0
        rows, partition_offsets = sort_rows([batch.group for batch in batches], partitions)
        row_count = len(rows.row_ids)
        blocks = BlockGatherer(batches).iter_blocks(rows, self._budget.block_bytes)
        if partitions is None:
            blocks = self._sample_blocks(blocks, row_count, buffered_bytes, seed=batches[0].group[0].as_py())
        has_prefixes = self._is_merged_on_node and partitions is not None
        if has_prefixes:
            from mapfold.shuffle.partition_prefix import add_partition_prefixes  # Slow to import.

            blocks = add_partition_prefixes(blocks, partition_offsets)
        row_counts = [row_count] if has_prefixes else np.diff(partition_offsets).tolist()
        run = write_run(self._directory / f"run-{len(self.runs)}", _split_by_partition(blocks, row_counts), self._conf)
        logger.debug("spilled run %d: %d rows, %d bytes", len(self.runs), row_count, run.size_bytes)
        self.runs.append(run._replace(has_partition_prefixes=has_prefixes))
        self._spilled_records.increment(row_count)
        self._materialized_bytes.increment(run.size_bytes)

    def _sample_blocks(
        self, blocks: Iterable[SortedBlock], row_count: int, size_bytes: int, seed: bytes
    ) -> Iterator[SortedBlock]:
        """Yield `blocks`, of `row_count` rows and about `size_bytes`, and sample their keys at even byte intervals."""
        sample_count = max(min(_MAX_SAMPLES_PER_RUN, math.isqrt(row_count)), min(4 * self._partition_count, row_count))
        interval_bytes = size_bytes // sample_count
        # With a fixed phase, similar runs would yield the same quantiles, which would limit the possible split points.
        sample_offset = interval_bytes * zlib.crc32(seed) >> 32
        for block in blocks:
            while sample_offset < block.memory_bytes:
                group_index = block.offsets.searchsorted(sample_offset * len(block) // block.memory_bytes, "right") - 1
                self.samples.append(KeySample(block.group[group_index].as_py()[:KEY_PREFIX_BYTES], interval_bytes))
                sample_offset += interval_bytes
            sample_offset -= block.memory_bytes
            yield block


def _split_by_partition(blocks: Iterator[SortedBlock], row_counts: list[int]) -> Iterator[tuple[int, SortedBlock]]:
    """Split `blocks` at partition boundaries, and yield (partition, rows). Partition i has `row_counts[i]` rows."""
    start = 0
    block_length = 0
    for partition, remaining_row_count in enumerate(row_counts):
        while remaining_row_count:
            if start == block_length:
                block = next(blocks)
                start = 0
                block_length = len(block)
            slice_length = min(remaining_row_count, block_length - start)
            yield partition, block.slice(start, start + slice_length)
            start += slice_length
            remaining_row_count -= slice_length
