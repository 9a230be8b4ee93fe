"""Identifiers of jobs, tasks and attempts.

`TaskId` and `AttemptId` are written to the event log as arrays, so the order of their fields is part of its format.
"""

import os
import re
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from mapfold.errors import ValidationError

type TaskType = Literal["map", "reduce"]

TASK_TYPES: tuple[TaskType, ...] = ("map", "reduce")


def new_job_id() -> str:
    """Return a unique job id. Job ids sort by creation time."""
    return f"job_{datetime.now(UTC):%Y%m%d%H%M%S%f}_{os.urandom(3).hex()}"


class TaskId(Struct, frozen=True, order=True, array_like=True):
    """Identifies a task within its job, by its `task_type` and its `index` among the tasks of that type."""

    task_type: TaskType
    index: int

    def __str__(self) -> str:
        return f"{self.task_type} {self.index}"

    @property
    def short_name(self) -> str:
        """The name in Hadoop's part file style, such as `m-00003`."""
        return f"{self.task_type[0]}-{self.index:05d}"

    @classmethod
    def parse(cls, name: str) -> TaskId:
        """Parse a task `name` such as `m-00003`, `reduce 2` or `r0`."""
        match = re.fullmatch(r"(m|map|r|reduce)[-_ ]?([0-9]+)", name)
        if match is None:
            raise ValidationError(f"expected a task such as m-00003 or r-00000, not {name!r}")
        return cls("map" if match[1].startswith("m") else "reduce", int(match[2]))

    def get_part_name(self, basename: str, includes_task_type: bool = True) -> str:
        """Return the part file name: `BASENAME-m-00003`, or `BASENAME-00003` without `includes_task_type`."""
        return f"{basename}-{self.short_name}" if includes_task_type else f"{basename}-{self.index:05d}"


class AttemptId(Struct, frozen=True, order=True, array_like=True):
    """Identifies an attempt within its job, by its `task` and its attempt `number`, which starts at 0."""

    task: TaskId
    number: int

    def __str__(self) -> str:
        return f"{self.task.task_type[0]}_{self.task.index:06d}_{self.number}"

    @property
    def qualified_name(self) -> str:
        """The attempt's name, prefixed with the job id if this id has one."""
        return str(self)

    def with_job_id(self, job_id: str) -> QualifiedAttemptId:
        """Return the id of this attempt in the job `job_id`."""
        return QualifiedAttemptId(self.task, self.number, job_id)

    def without_job_id(self) -> AttemptId:
        """Return the id that identifies this attempt within its job."""
        return AttemptId(self.task, self.number)

    def is_in_job(self, job_id: str) -> bool:
        """Return whether this id is qualified with `job_id`."""
        return self == self.with_job_id(job_id)


class QualifiedAttemptId(AttemptId, frozen=True, order=True, array_like=True):
    """Identifies an attempt across jobs, by adding the `job_id`.

    A backend serves all steps of a run, so it receives and reports these ids. The job id fences a late report from a
    previous step, whose attempt may have the same task and number as a running one.
    """

    job_id: str

    @property
    def qualified_name(self) -> str:
        return f"{self.job_id}-{self}"
