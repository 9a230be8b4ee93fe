"""The inputs (events) and outputs (actions) of `JobStateMachine`.

Events are the records of the event log. Every tag and field name is pinned, so that renaming a class or an attribute
does not change the log format.
"""

from msgspec import UNSET, Struct, UnsetType, field

from mapfold.counters import CounterValues
from mapfold.errors import Failure
from mapfold.ids import AttemptId
from mapfold.stats import AttemptStats


class JobFingerprints(Struct, frozen=True):
    """Digests of the code, settings and input that a job's results depend on.

    Attributes:
        map: The digest for the map output.
        files: The digest for the map output and the files that tasks write to the output directory.
        reduce: The digest for all of those and the reduce output.
    """

    map: str = field(name="map", default="")
    files: str = field(name="files", default="")
    reduce: str = field(name="reduce", default="")


class _Event(Struct, frozen=True, tag_field="type"):
    """Base class of the events."""


class JobSubmitted(_Event, frozen=True, tag="JobSubmitted"):
    """The first event of every job, with the job's parameters.

    Attributes:
        name: The job's name.
        map_count: The number of map tasks.
        is_map_only: Whether the job has no reduce phase.
        slot_count: The maximum number of concurrent attempts.
        map_failure_limit: The number of failed attempts at which a map task fails.
        reduce_failure_limit: The number of failed attempts at which a reduce task fails.
        bad_record_limit: The number of bad records that the job may skip.
        output: The job's output location, or else the run's only one, with credentials masked.
        run_id: The job id of the run's first step.
        step: The job's number in its run, from 1.
        step_count: The number of steps in the run.
        fingerprints: The digests that decide whether a later run can reuse the results.
        input_steps: The numbers of the steps that the job reads. It is unset in the logs of previous releases.
        merge_groups: The indices of the maps in each merge group, if the cluster merges map output.
    """

    name: str = field(name="name")
    map_count: int = field(name="maps")
    is_map_only: bool = field(name="map_only")
    slot_count: int = field(name="slots")
    map_failure_limit: int = field(name="max_map_failures")
    reduce_failure_limit: int = field(name="max_reduce_failures")
    bad_record_limit: int = field(name="max_bad_records", default=0)
    output: str | None = field(name="output", default=None)
    run_id: str = field(name="run_id", default="")
    step: int = field(name="step", default=1)
    step_count: int = field(name="steps", default=1)
    fingerprints: JobFingerprints = field(name="fingerprints", default=JobFingerprints())
    input_steps: tuple[int, ...] | UnsetType = field(name="input_steps", default=UNSET)
    merge_groups: tuple[tuple[int, ...], ...] | UnsetType = field(name="merge_groups", default=UNSET)


class JobReused(_Event, frozen=True, tag="JobReused"):
    """A previous run's job `origin_job_id` completed this step, with `counters` and `reduce_count` reducers."""

    origin_job_id: str = field(name="origin")
    counters: CounterValues = field(name="counters")
    reduce_count: int = field(name="reduces")


class AttemptSucceeded(_Event, frozen=True, tag="AttemptSucceeded", omit_defaults=True):
    """`attempt` completed its task, with the final `counters` and `stats`.

    `next_map_index` is a pending map whose input is on the node of `attempt`, if the backend knows one.
    """

    attempt: AttemptId = field(name="attempt")
    counters: CounterValues = field(name="counters")
    stats: AttemptStats = field(name="stats", default_factory=AttemptStats)
    next_map_index: int | None = field(name="next_map", default=None)  # Pickling UNSET searches every module.


class ReducesPlanned(_Event, frozen=True, tag="ReducesPlanned"):
    """The driver assigned a key range to each of `reduce_count` reduce tasks.

    `digest` identifies the map output; reduce results with different digests cannot be mixed. `note` explains why
    parallelism was limited.
    """

    reduce_count: int = field(name="count")
    digest: str = field(name="digest", default="")
    note: str | None = field(name="note", default=None)


class JobStarted(_Event, frozen=True, tag="JobStarted"):
    """Scheduling may begin. `recovered_successes` and the reduce `plan` come from a previous run."""

    recovered_successes: tuple[AttemptSucceeded, ...] = field(name="recovered", default=())
    plan: ReducesPlanned | None = field(name="plan", default=None)


class AttemptStarted(_Event, frozen=True, tag="AttemptStarted"):
    """The backend accepted `attempt`."""

    attempt: AttemptId = field(name="attempt")


class AttemptProgressed(_Event, frozen=True, tag="AttemptProgressed"):
    """`attempt` completed `fraction` of `phase`, with the message `status`. `stats` are used if the worker dies."""

    attempt: AttemptId = field(name="attempt")
    phase: str = field(name="phase")
    fraction: float = field(name="fraction")
    status: str = field(name="status")
    stats: AttemptStats = field(name="stats", default=AttemptStats())


class AttemptStalled(_Event, frozen=True, tag="AttemptStalled"):
    """`attempt` stopped making progress. `location` has the record and the stack, for a timeout error."""

    attempt: AttemptId = field(name="attempt")
    location: Failure = field(name="where")


class AttemptFailed(_Event, frozen=True, tag="AttemptFailed"):
    """`attempt` raised an exception or its worker died, as `failure` describes.

    `stats` and `counters` may be partial.
    """

    attempt: AttemptId = field(name="attempt")
    failure: Failure = field(name="failure")
    stats: AttemptStats = field(name="stats", default=AttemptStats())
    counters: CounterValues = field(name="counters", default_factory=dict)


class AttemptTimedOut(_Event, frozen=True, tag="AttemptTimedOut"):
    """`attempt` made no progress for `mapreduce.task.timeout`. `failure` has the message and the stall location."""

    attempt: AttemptId = field(name="attempt")
    failure: Failure = field(name="failure")


class StragglerDetected(_Event, frozen=True, tag="AttemptStraggled"):
    """`attempt` is so slow that a speculative attempt would probably finish first."""

    attempt: AttemptId = field(name="attempt")


class MapOutputLost(_Event, frozen=True, tag="MapOutputLost", omit_defaults=True):
    """The reduce `attempt` could not fetch the output of `map_attempts`, which is missing or corrupt.

    `spares_reducers` is false in the logs of previous releases, which killed all running reduce attempts.
    """

    attempt: AttemptId = field(name="attempt")
    map_attempts: tuple[AttemptId, ...] = field(name="maps")
    failure: Failure = field(name="failure")
    spares_reducers: bool = field(name="spares_reducers", default=False)


class InputFileSkipped(_Event, frozen=True, tag="InputFileSkipped"):
    """`attempt` found the unreadable file of `failure`. The maps at `map_indices` start again without that file."""

    attempt: AttemptId = field(name="attempt")
    map_indices: tuple[int, ...] = field(name="maps")
    failure: Failure = field(name="failure")


class JobCommitted(_Event, frozen=True, tag="JobCommitted"):
    """The committer published the job's output."""


class ActionFailed(_Event, frozen=True, tag="ActionFailed"):
    """The driver or a backend failed to perform an action, as `failure` describes."""

    failure: Failure = field(name="failure")


class KillRequested(_Event, frozen=True, tag="KillRequested"):
    """The job must terminate. `is_resumable` is true if the system, not the user, requested the kill."""

    is_resumable: bool = field(name="keep", default=False)


class RunTerminated(_Event, frozen=True, tag="RunTerminated"):
    """The job is killed for a `reason` outside of it, such as another step's failure, even if it awaits its commit."""

    reason: str = field(name="reason")


class RowLimitReached(_Event, frozen=True, tag="RowLimitReached"):
    """The first `task_count` tasks that write the output have produced enough rows, so the others are skipped."""

    task_count: int = field(name="tasks")


# The events that backends report about one attempt.
AttemptEvent = AttemptProgressed | AttemptStalled | AttemptSucceeded | AttemptFailed

Event = (
    JobSubmitted
    | JobReused
    | JobStarted
    | AttemptStarted
    | AttemptProgressed
    | AttemptStalled
    | AttemptSucceeded
    | AttemptFailed
    | AttemptTimedOut
    | StragglerDetected
    | MapOutputLost
    | InputFileSkipped
    | ReducesPlanned
    | JobCommitted
    | ActionFailed
    | KillRequested
    | RunTerminated
    | RowLimitReached
)


class LaunchAttempt(Struct, frozen=True):
    """Start `attempt` on the backend."""

    attempt: AttemptId


class KillAttempt(Struct, frozen=True):
    """Terminate `attempt` on the backend."""

    attempt: AttemptId


class AbortTask(Struct, frozen=True):
    """Delete the scratch files and the uncommitted output of `attempt`."""

    attempt: AttemptId


class PlanReduces(Struct, frozen=True):
    """Assign key ranges to reduce tasks, and reply with `ReducesPlanned`."""


class CommitJob(Struct, frozen=True):
    """Commit `successful_attempts` and then the job.

    Tasks are not committed earlier, because any of them may be re-executed until the last reduce task succeeds.
    """

    successful_attempts: list[AttemptId]


Action = LaunchAttempt | KillAttempt | AbortTask | PlanReduces | CommitJob
