"""The reduce side of the shuffle: fetch the maps' sorted runs and merge them."""

import itertools
import logging
import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB, MemoryBudget
from mapfold.counters import Counters
from mapfold.fs.paths import parse_url
from mapfold.fs.registry import open_file
from mapfold.records.scratch_files import CorruptBlockError
from mapfold.shuffle.keyed_batch import KeyedBatch
from mapfold.shuffle.merge import merge_sorted
from mapfold.shuffle.run_index import copy_segment
from mapfold.shuffle.run_metadata import FetchFailedError, KeyRange, SortedRun
from mapfold.shuffle.sorted_block import SortedBlock
from mapfold.shuffle.sorted_runs import RunSegment, find_segment, write_run

logger = logging.getLogger(__name__)

# A merge round of this size is merged within the CPU cache.
_MERGE_ROUND_BYTES = 16 * MIB


@dataclass(frozen=True)
class ShuffleContext:
    """The parameters of one reduce attempt's shuffle.

    Attributes:
        conf: The job's configuration.
        runs: The sorted runs of all maps, in input order. Each has a `path`, and the id of the `attempt` that wrote it.
        key_range: The partition and the range of keys that this reducer reads.
        folder: The attempt's scratch directory.
        budget: The attempt's memory budget.
        counters: The attempt's counters.
        report: The progress callback, which takes the phase (`copy`, `sort` or `reduce`) and a fraction from 0 to 1.
    """

    conf: Configuration
    runs: Sequence[SortedRun]
    key_range: KeyRange
    folder: Path
    budget: MemoryBudget
    counters: Counters
    report: Callable[[str, float], None]


class Shuffle:
    """Provides a reducer's input in sorted order. Override `fetch` or `rows` to customize it.

    Args:
        context: The attempt's parameters, available as `self.context`.
    """

    def __init__(self, context: ShuffleContext) -> None:
        self.context = context
        self._file_numbers = itertools.count()

    def fetch(self, run: SortedRun) -> SortedRun:
        """Make a map's sorted run readable on this machine. The default does nothing.

        Args:
            run: One element of `self.context.runs`.

        Returns:
            `run`, or `run._replace(path=...)` with the path of a local copy.
        """
        return run

    def rows(self) -> Iterator[KeyedBatch]:
        """Fetch and merge all sorted runs.

        Yields:
            Non-empty batches of the reducer's rows, in sorted order. Rows with equal sort keys are in input order.
        """
        for block in self._iter_merged_blocks():
            yield block.to_rows()

    def _iter_merged_blocks(self) -> Iterator[SortedBlock]:
        segments = self._merge_until_within_budget(self._fetch_segments())
        total_bytes = sum(sum(segment.memory_sizes) for segment in segments)
        consumed_bytes = 0
        budget = self.context.budget
        for block in self._merge_segments(segments, max(budget.batch_bytes, budget.block_bytes)):
            self.context.report("reduce", min(consumed_bytes / total_bytes, 1))
            consumed_bytes += block.memory_bytes
            yield block

    def _fetch_segments(self) -> list[RunSegment]:
        """Run the copy phase, and return the non-empty segment of each sorted run."""
        context = self.context
        segments = []
        failed_runs = []
        errors = []
        for index, run in enumerate(context.runs):
            context.report("copy", index / len(context.runs))
            try:
                local_run = self._download_segment(run) if run.is_local and parse_url(run.path) else self.fetch(run)
                segment = None if local_run is None else find_segment(local_run, context.key_range)
            except CorruptBlockError as error:
                failed_runs.append(run)
                errors.append(error)
                continue
            if segment is not None and segment.offsets:
                segments.append(segment)
        if errors:  # Report all failed runs, so that their maps are re-executed together.
            attempts = [run.attempt for run in failed_runs]
            raise FetchFailedError(str(errors[0]), attempts, [run.path for run in failed_runs])
        shuffle_bytes = sum(segment.size_bytes for segment in segments)
        context.counters.get_task_counter("REDUCE_SHUFFLE_BYTES").increment(shuffle_bytes)
        return segments

    def _download_segment(self, run: SortedRun) -> SortedRun | None:
        """Copy the reducer's blocks of `run`, a stored run at a URL, to the scratch directory, if there are any."""
        context = self.context
        with open_file(run.path, context.conf) as source:
            return copy_segment(source, run, context.key_range, context.folder / f"copy-{next(self._file_numbers)}")

    def _merge_until_within_budget(self, segments: list[RunSegment]) -> list[RunSegment]:
        """Merge adjacent `segments` on disk until one block of each fits in the merge budget."""
        while not self._can_merge_in_one_pass(segments):
            groups = self._group_segments(segments)
            logger.debug("intermediate merge pass: %d segments in %d groups", len(segments), len(groups))
            segments = []
            for index, group in enumerate(groups):
                self.context.report("sort", index / len(groups))
                remaining_segments = list(itertools.chain.from_iterable(groups[index + 1 :]))
                merge_count = self._compute_min_merge_count(segments, group, remaining_segments)
                segments += self._merge_to_disk(group[:merge_count]) if merge_count > 1 else group[:merge_count]
                segments += group[merge_count:]
                if self._can_merge_in_one_pass(segments + remaining_segments):
                    return segments + remaining_segments
        return segments

    def _compute_min_merge_count(
        self, preceding_segments: list[RunSegment], group: list[RunSegment], following_segments: list[RunSegment]
    ) -> int:
        """Return the length of the shortest prefix of `group` whose merge lets all segments merge in one pass.

        `preceding_segments` and `following_segments` surround `group`. Returns `len(group)` if no prefix suffices.
        """

        def is_merge_count_sufficient(merge_count: int) -> bool:
            return self._can_merge_in_one_pass(
                [*preceding_segments, group[0], *group[merge_count:], *following_segments]
            )

        if len(group) <= 2 or not is_merge_count_sufficient(len(group)):
            return len(group)
        return bisect_left(range(len(group)), True, 2, key=is_merge_count_sufficient)

    def _can_merge_in_one_pass(self, segments: list[RunSegment]) -> bool:
        return len(self._group_segments(segments)) == 1

    def _group_segments(self, segments: list[RunSegment]) -> list[list[RunSegment]]:
        """Split `segments` into consecutive groups that each fit in the merge budget, or have two segments."""
        budget = self.context.budget
        groups: list[list[RunSegment]] = [[]]
        group_bytes = 0
        for segment in segments:
            group_bytes += segment.largest_block_bytes
            group_size = len(groups[-1])
            if group_size >= 2 and (group_bytes > budget.merge_bytes or group_size == budget.merge_limit_runs):
                groups.append([])
                group_bytes = segment.largest_block_bytes
            groups[-1].append(segment)
        return groups

    def _merge_to_disk(self, segments: list[RunSegment]) -> list[RunSegment]:
        """Merge `segments` into a new sorted run, and return its segment unless that is empty."""
        context = self.context

        def iter_counted_blocks() -> Iterator[tuple[int, SortedBlock]]:
            for block in self._merge_segments(segments, context.budget.block_bytes):
                context.counters.get_task_counter("SPILLED_RECORDS").increment(len(block))
                yield 0, block

        merged_path = context.folder / f"merge-{next(self._file_numbers)}"
        merged_segment = find_segment(write_run(merged_path, iter_counted_blocks(), context.conf), KeyRange())
        context.counters.get_task_counter("MERGED_MAP_OUTPUTS").increment(len(segments))
        for segment in segments:
            if Path(segment.run.path).parent == context.folder:  # Other reducers read the files elsewhere.
                os.remove(segment.run.path)
        return [merged_segment] if merged_segment.offsets else []

    def _merge_segments(self, segments: list[RunSegment], block_bytes: int) -> Iterator[SortedBlock]:
        # Every round slices every segment, so a round should consume about one block of each.
        target_bytes = max(_MERGE_ROUND_BYTES, sum(segment.largest_block_bytes for segment in segments))
        round_bytes = max(min(target_bytes, self.context.budget.merge_bytes // 2), 1)
        return merge_sorted([segment.iter_blocks() for segment in segments], round_bytes, block_bytes)


def fetch_segments(shuffle: Shuffle) -> list[RunSegment]:
    """Return the non-empty segment of each sorted run of `shuffle`, without merging them."""
    return shuffle._fetch_segments()


def iter_sorted_blocks(shuffle: Shuffle) -> Iterator[SortedBlock]:
    """Return the rows of `shuffle` as blocks. Unless `rows` is overridden, repeated keys are never expanded."""
    if getattr(shuffle.rows, "__func__", None) is Shuffle.rows:
        return shuffle._iter_merged_blocks()
    return (SortedBlock.from_rows(rows) for rows in shuffle.rows() if len(rows))
