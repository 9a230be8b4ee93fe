"""The merge of a merge group's sorted runs, which a cluster node performs after the group's last map."""

from collections.abc import Iterator
from pathlib import Path

from mapfold.shuffle.reader import Shuffle, ShuffleContext
from mapfold.shuffle.run_metadata import KeyRange
from mapfold.shuffle.sorted_block import SortedBlock
from mapfold.shuffle.sorted_runs import write_run
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.spec import JobSpec, MergeInput, TaskOutput


class _RunMerger(Shuffle):
    """Merges entire runs within the budget, as a reducer merges its segments."""

    def iter_output_blocks(self) -> Iterator[SortedBlock]:
        """Yield the merged rows in blocks of the size that a reducer's budget assumes."""
        segments = self._merge_until_within_budget(self._fetch_segments())
        for block in self._merge_segments(segments, self.context.budget.block_bytes):
            self.context.report("merge", 0)
            yield block


def run_merge(job: JobSpec, merge_input: MergeInput, scratch_directory: Path, tracker: ProgressTracker) -> TaskOutput:
    """Merge the runs of `merge_input` into one ordinary sorted run in `scratch_directory`."""
    runs = merge_input.runs
    context = ShuffleContext(
        job.conf, runs, KeyRange(), scratch_directory, job.budget, tracker.counters, tracker.report_phase
    )
    blocks = _RunMerger(context).iter_output_blocks()
    partition_blocks: Iterator[tuple[int, SortedBlock]] = ((0, block) for block in blocks)
    if runs[0].has_partition_prefixes:
        from mapfold.shuffle.partition_prefix import remove_partition_prefixes  # Slow to import.

        partition_blocks = remove_partition_prefixes(blocks)
    merged_run = write_run(scratch_directory / "merged", partition_blocks, job.conf)
    return TaskOutput([merged_run._replace(source_index=runs[0].source_index)])
