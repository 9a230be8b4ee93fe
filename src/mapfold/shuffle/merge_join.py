"""Join two streams of sorted blocks. Neither side of a key must fit in memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.conf.resources import MemoryBudget
from mapfold.kernels.join import JoinRule, Match, Matches, match_sorted_keys
from mapfold.records.batch import Batch
from mapfold.shuffle.grouping import GroupBatch, SpillableGroup, iter_groups, mark_continued_blocks, to_group_batch
from mapfold.shuffle.joined_rows import JoinColumn, gather_matches
from mapfold.shuffle.sorted_block import SortedBlock

_NO_ROWS = Batch(pa.nulls(0), pa.nulls(0))
_NO_GROUPS = GroupBatch(_NO_ROWS.keys, np.zeros(1, np.int64), _NO_ROWS)


class AlignedGroups(NamedTuple):
    """The `matches` of consecutive keys, whose row ranges refer to the members of `left` and `right`."""

    left: GroupBatch
    right: GroupBatch
    matches: Matches


def align_groups(
    left_batches: Iterator[tuple[GroupBatch, bool]], right_batches: Iterator[GroupBatch], rule: JoinRule
) -> Iterator[AlignedGroups]:
    """Match the groups of both sides in key order, and stop once `rule` keeps none of the remaining keys.

    Each of `left_batches` has a flag for whether its last group continues in the next. Right groups are complete.
    """
    right = next(right_batches, _NO_GROUPS)
    right_index = 0
    for left, is_continued in left_batches:
        left_index = 0
        while left_index < len(left) and len(right):
            matches, left_count, right_count = match_sorted_keys(
                left.encoded_keys[left_index:],
                left.offsets[left_index:],
                right.encoded_keys[right_index:],
                right.offsets[right_index:],
            )
            yield AlignedGroups(left, right, matches)
            left_index += left_count
            right_index += right_count
            last_match = Match(*matches[-1])
            if is_continued and left_index == len(left) and last_match.right_start < last_match.right_stop:
                right_index -= 1  # The rest of the left group needs the same right group.
            if right_index == len(right):
                right = next(right_batches, _NO_GROUPS)
                right_index = 0
        if left_index < len(left):
            if not rule.keeps_left_keys:
                return
            yield AlignedGroups(left, right, _match_with_nothing(left, left_index, "left_start"))
    while rule.keeps_right_keys and len(right):
        yield AlignedGroups(_NO_GROUPS, right, _match_with_nothing(right, right_index, "right_start"))
        right = next(right_batches, _NO_GROUPS)
        right_index = 0


def _match_with_nothing(groups: GroupBatch, start_index: int, start_field: str) -> Matches:
    """Return the matches of `groups` from `start_index` on, for the side of `start_field`. The other side is absent."""
    matches = np.zeros((len(groups) - start_index, len(Match._fields)), np.int64)
    column = Match._fields.index(start_field)
    matches[:, column] = groups.offsets[start_index:-1]
    matches[:, column + 1] = groups.offsets[start_index + 1 :]
    return matches


def join_sorted_blocks(
    left_blocks: Iterable[SortedBlock],
    right_blocks: Iterable[SortedBlock],
    rule: JoinRule,
    directory: Path,
    budget: MemoryBudget,
) -> Iterator[Batch]:
    """Yield the joined rows in key order, and left-major within a key.

    The left side is streamed. A right group that exceeds `budget` spills to `directory`.
    """
    left_batches = ((to_group_batch(block), is_continued) for block, is_continued in mark_continued_blocks(left_blocks))
    right_batches = iter_groups(right_blocks, directory, budget.group_bytes)
    previous_right = None
    for left, right, matches in align_groups(left_batches, right_batches, rule):
        [left_rows] = left.iter_member_batches()
        if isinstance(right.members, SpillableGroup):
            yield from _join_large_group(matches, rule, left_rows, right.members, budget.native_batch_bytes)
            continue
        if right is not previous_right:
            right_values = JoinColumn(right.members.values)
            previous_right = right
        right_keys = right.members.keys if rule.keeps_right_keys else None
        for batch, _ in gather_matches(matches, rule, left_rows, right_values, budget.native_batch_bytes, right_keys):
            yield batch


def _join_large_group(
    matches: Matches, rule: JoinRule, left_rows: Batch, right_group: SpillableGroup, batch_bytes: int
) -> Iterator[Batch]:
    """Yield the joined rows of `matches`, of which only the last can include `right_group`."""
    last_match = Match(*matches[-1].tolist())
    reads_group = last_match.right_start < last_match.right_stop and not rule.is_filter
    no_values = JoinColumn(_NO_ROWS.values)
    for batch, _ in gather_matches(matches[: len(matches) - reads_group], rule, left_rows, no_values, batch_bytes):
        yield batch
    if not reads_group:
        return
    left_ranges = [(row, row + 1) for row in range(last_match.left_start, last_match.left_stop)]
    for left_range in left_ranges or [(0, 0)] * rule.keeps_right_keys:
        for right_rows in right_group:
            row_match = np.array([[*left_range, 0, len(right_rows)]])
            right_values = JoinColumn(right_rows.values)
            for batch, _ in gather_matches(row_match, rule, left_rows, right_values, batch_bytes, right_rows.keys):
                yield batch
