"""Decide which maps have their output merged on a cluster before the reducers fetch it.

A merge group is a sequence of maps that are adjacent in input order, so merging them preserves the order of values.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from mapfold.conf.resources import MIB

# A fetch costs about as much as another pass over a segment of this size.
_MAX_MERGED_SEGMENT_BYTES = MIB
_TARGET_SEGMENT_BYTES = 8 * MIB
# With fewer reducers or maps in a group, the merge's own fetches would cancel the savings.
_MIN_REDUCE_COUNT = 8
_MIN_GROUP_SIZE = 4
_MIN_GROUPS_PER_SLOT = 2  # The first merges then overlap the maps.
_MAX_GROUP_COUNT = 2048


class MapSummary(NamedTuple):
    """The map task `task_index` reads `size_bytes` from the source at `source_index`."""

    task_index: int
    source_index: int
    size_bytes: int


def plan_merge_groups(maps: Sequence[MapSummary], reduce_count: int, slot_count: int) -> tuple[tuple[int, ...], ...]:
    """Return the task indices of each merge group of `maps`, which are in input order, or no group if none pays.

    `reduce_count` may be an estimate. The groups have similar sizes, and each has one source.

    >>> maps = [MapSummary(index, 0, MIB) for index in range(10)]
    >>> plan_merge_groups(maps, reduce_count=10, slot_count=1)
    ((0, 1, 2, 3, 4), (5, 6, 7, 8, 9))
    >>> plan_merge_groups(maps, reduce_count=2, slot_count=1)
    ()
    """
    total_bytes = sum(summary.size_bytes for summary in maps)
    if reduce_count < _MIN_REDUCE_COUNT or total_bytes > _MAX_MERGED_SEGMENT_BYTES * len(maps) * reduce_count:
        return ()
    group_count = max(total_bytes // (reduce_count * _TARGET_SEGMENT_BYTES), _MIN_GROUPS_PER_SLOT * slot_count)
    group_count = min(group_count, _MAX_GROUP_COUNT, len(maps) // _MIN_GROUP_SIZE)
    if group_count < min(slot_count, _MAX_GROUP_COUNT):  # The merges would leave slots idle.
        return ()
    if group_count > slot_count:
        group_count -= group_count % slot_count
    groups = groupby(
        enumerate(maps), lambda item: (item[1].source_index, math.floor(item[0] * group_count / len(maps)))
    )
    return tuple(tuple(summary.task_index for _, summary in members) for _, members in groups)
