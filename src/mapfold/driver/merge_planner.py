"""Assign a step's maps to merge groups, if its backend merges map output."""

import pickle
from collections.abc import Collection, Sequence, Set
from itertools import groupby

from mapfold.conf import settings
from mapfold.conf.resources import get_worker_count
from mapfold.ids import TaskId
from mapfold.shuffle.merge_groups import MapSummary, plan_merge_groups
from mapfold.shuffle.range_partition import KeySample, choose_range_count
from mapfold.task.spec import JobSpec, MapInput, MergeMembership


class MergePlan:
    """The merge groups of the job `job_spec`, from the pickled `map_inputs` of the task indices in `input_order`.

    The maps at `recovered_indices` are never launched, so only the adjacent maps between them are merged.

    Attributes:
        groups: The task indices of each group, in input order. It is empty if the job merges nothing.
    """

    def __init__(
        self,
        job_spec: JobSpec,
        map_inputs: Sequence[bytes],
        input_order: Sequence[int],
        recovered_indices: Collection[int] = (),
    ) -> None:
        self.groups: tuple[tuple[int, ...], ...] = ()
        if job_spec.partition_count and input_order:
            maps = [_summarize_map(index, pickle.loads(map_inputs[index])) for index in input_order]
            slot_count = get_worker_count(job_spec.conf)
            reduce_count = settings.REDUCES.get_value(job_spec.conf)
            if not isinstance(reduce_count, int):  # Assume that the map output is as large as the input.
                input_sample = KeySample(b"", sum(summary.size_bytes for summary in maps))
                reduce_count = choose_range_count([input_sample], slot_count, job_spec.budget)
            self.groups = plan_merge_groups(maps, reduce_count, slot_count)
        pending_groups = (
            tuple(task_indices)
            for group in self.groups
            for is_recovered, task_indices in groupby(group, recovered_indices.__contains__)
            if not is_recovered
        )
        self._memberships = {
            task_index: MergeMembership(group_index, member_index, len(group))
            for group_index, group in enumerate(pending_groups)
            for member_index, task_index in enumerate(group)
        }

    def get_membership(self, task: TaskId) -> MergeMembership | None:
        return self._memberships.get(task.index) if task.task_type == "map" else None

    def expand_groups(self, task_indices: Set[int]) -> list[int]:
        """Return all task indices of the groups that contain one of `task_indices`."""
        return [index for group in self.groups if not task_indices.isdisjoint(group) for index in group]


def _summarize_map(task_index: int, map_input: MapInput) -> MapSummary:
    return MapSummary(task_index, map_input.source_index, sum(split.length for split in map_input.splits))
