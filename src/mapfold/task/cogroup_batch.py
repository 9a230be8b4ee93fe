"""The records of a cogroup, as objects for the interpreter and as columns for compiled code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mapfold.kernels import column_reader as kinds
from mapfold.kernels.buffers import IntArray
from mapfold.kernels.column_reader import ColumnReader
from mapfold.records.batch import ObjectBatch
from mapfold.records.column_readers import create_range_reader, create_reader
from mapfold.shuffle.grouping import GroupBatch, SpillableGroup
from mapfold.task.progress_counter import ProgressCounter
from mapfold.task.values import create_values_factory


class CogroupSide(NamedTuple):
    """One side of a cogroup. Key `i` has the rows of `groups` from `starts[i]` up to `stops[i]`, which may be none."""

    groups: GroupBatch
    starts: IntArray
    stops: IntArray


@dataclass(frozen=True, slots=True)
class CogroupBatch(ObjectBatch):
    """Records whose values are tuples of the `Values` of each of `sides`."""

    sides: Sequence[CogroupSide] = ()

    @property
    def is_spilled(self) -> bool:
        """Whether a side has a group on disk, which compiled code cannot read."""
        return any(isinstance(side.groups.members, SpillableGroup) for side in self.sides)

    def create_value_reader(self) -> ColumnReader:
        """Return a reader of `values` from which compiled code reads the columns of the sides."""
        return ColumnReader(kind=kinds.TUPLE_KIND, fields=list(map(_create_side_reader, self.sides)))


def _create_side_reader(side: CogroupSide) -> ColumnReader:
    members = side.groups.members
    assert not isinstance(members, SpillableGroup)
    lengths = side.stops - side.starts
    first_row = side.starts[np.argmax(lengths > 0)]  # The ranges that are not empty are consecutive.
    offsets = first_row + np.concatenate([[0], lengths.cumsum()])
    reader = create_range_reader(offsets, create_values_factory(side.groups, ProgressCounter()))
    reader.fields = [create_reader(members.values)]
    return reader
