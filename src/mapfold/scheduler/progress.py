"""Compute a job's progress from its state machine."""

from typing import NamedTuple

from mapfold.ids import TaskId, TaskType
from mapfold.scheduler.events import AttemptProgressed
from mapfold.scheduler.job_state import JobState, JobStateMachine

# The start and the length of each of Hadoop's phases, as fractions of the task.
_PHASE_RANGES = {
    ("map", "map"): (0, 0.95),
    ("map", "sort"): (0.95, 0),
    ("map", "merge"): (1, 0),
    ("map", "commit"): (1, 0),
    ("reduce", "copy"): (0, 1 / 3),
    ("reduce", "sort"): (1 / 3, 1 / 3),
    ("reduce", "reduce"): (2 / 3, 1 / 3),
    ("reduce", "commit"): (1, 0),
}


class Progress(NamedTuple):
    """A snapshot of the progress of the running step.

    Attributes:
        name: The job's name.
        state: The job's state, such as `mapping`, `reducing` or `succeeded`.
        map: The completed fraction of the map phase, from 0 to 1.
        reduce: The completed fraction of the reduce phase, from 0 to 1.
        phase: The phase of one running attempt.
        status: The status message of one running attempt.
        map_only: Whether the job has no reduce phase.
        step: The number of the running step, starting at 1.
        steps: The number of steps in the run.
    """

    name: str = ""
    state: str = JobState.NEW
    map: float = 0.0
    reduce: float = 0.0
    phase: str = ""
    status: str = ""
    map_only: bool = False
    step: int = 1
    steps: int = 1


def get_progress_fraction(report: AttemptProgressed) -> float:
    """Return the fraction of its task that the attempt of `report` has completed."""
    start, length = _PHASE_RANGES.get((report.attempt.task.task_type, report.phase), (0, 0))
    return start + length * min(max(0, report.fraction), 1)  # With this argument order, NaN counts as 0.


def compute_progress(state_machine: JobStateMachine) -> Progress:
    """Return the progress of `state_machine`, in time proportional to the number of running attempts."""
    job = state_machine.job
    map_fraction = 1.0
    if job.map_count and not state_machine.reuse_event:
        map_fraction = _sum_task_progress(state_machine, "map") / job.map_count
    reduce_fraction = float(state_machine.state is JobState.SUCCEEDED)
    if state_machine.plan:
        reduce_fraction = _sum_task_progress(state_machine, "reduce") / state_machine.reduce_count
    reports = state_machine.running_attempts.values()
    return Progress(
        name=job.name,
        state=state_machine.state,
        map=map_fraction,
        reduce=reduce_fraction,
        phase=next((report.phase for report in reports), ""),
        status=next((report.status for report in reports if report.status), ""),
        map_only=job.is_map_only,
    )


def _sum_task_progress(state_machine: JobStateMachine, task_type: TaskType) -> float:
    """Sum the progress of the tasks of `task_type`. A task with a speculative attempt counts its maximum."""
    fractions: dict[TaskId, float] = {}
    for attempt, report in state_machine.running_attempts.items():
        if attempt.task.task_type == task_type:
            fractions[attempt.task] = max(fractions.get(attempt.task, 0), get_progress_fraction(report))
    return state_machine.success_counts[task_type] + sum(fractions.values())
