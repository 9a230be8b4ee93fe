"""Summaries of a job and its attempts, built by replaying the event log."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from mapfold.counters import FILE_INPUT, FILE_OUTPUT, TASK, CounterValues
from mapfold.errors import Failure, ValidationError
from mapfold.history.event_log import LogEntry, read_log
from mapfold.history.run_records import RunRecord, read_run_records
from mapfold.history.store import EVENT_LOG_SUFFIX, HistoryStore
from mapfold.ids import AttemptId
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobStateMachine
from mapfold.stats import AttemptStats

_NO_STATS = AttemptStats()


@dataclass(slots=True)
class AttemptSummary:
    """An attempt's state, times and statistics.

    Attributes:
        id: The attempt id.
        start_time: The Unix time of the launch, or None for an attempt that was reused from a previous run.
        end_time: The Unix time at which the attempt ended.
        state: The name of an `AttemptState`, or "reused".
        is_speculative: Whether the attempt was launched to replace a straggler.
        status: The last status message.
        stats: The last reported measurements.
        counters: The final counter values.
        failure: The reason that the attempt failed or lost its output, if any.
    """

    id: AttemptId
    start_time: float | None
    end_time: float | None = None
    state: str = "running"
    is_speculative: bool = False
    status: str = ""
    stats: AttemptStats = _NO_STATS
    counters: CounterValues = field(default_factory=dict)
    failure: Failure | None = None

    @property
    def duration_s(self) -> float | None:
        return None if self.start_time is None or self.end_time is None else max(self.end_time - self.start_time, 0)

    @property
    def label(self) -> str:
        return f"{self.state} (speculative)" if self.is_speculative else self.state

    @property
    def phase_s(self) -> dict[str, float]:
        """The seconds in each phase. Unmeasured time is worker start-up, and counts as `start`."""
        phase_s = dict(self.stats.phase_s)
        if phase_s:
            unmeasured_s = max((self.duration_s or 0) - sum(phase_s.values()), 0)
            phase_s["start"] = round(phase_s.get("start", 0) + unmeasured_s, 4)
        return phase_s

    @property
    def read_bytes(self) -> int | None:
        """The bytes read from the input or the shuffle."""
        return self._sum_counters((FILE_INPUT, "BYTES_READ"), (TASK, "REDUCE_SHUFFLE_BYTES"))

    @property
    def written_bytes(self) -> int | None:
        """The bytes written to the output and the shuffle."""
        return self._sum_counters((FILE_OUTPUT, "BYTES_WRITTEN"), (TASK, "MAP_OUTPUT_MATERIALIZED_BYTES"))

    def _sum_counters(self, *counter_keys: tuple[str, str]) -> int | None:
        """Return the total of the (group, name) `counter_keys`, or None if the attempt reported no counters."""
        if not self.counters:
            return None
        return sum(self.counters.get(group, {}).get(name, 0) for group, name in counter_keys)


class JobSummary:
    """A job's state, times and attempts, replayed from `entries`. `is_live` is whether its driver is running.

    Attributes:
        job_id: The id of the job.
        state_machine: The scheduler's state at the end of the log.
        attempts: The summary of each attempt, by id.
        state: "running", "succeeded", "failed", "killed" or "lost".
        start_time: The Unix time of the first event.
        end_time: The Unix time of the last event or, for a running job, the current time.
    """

    def __init__(self, job_id: str, entries: Iterable[LogEntry], is_live: bool) -> None:
        self.job_id = job_id
        self.state_machine = JobStateMachine()
        self.attempts: dict[AttemptId, AttemptSummary] = {}
        # The timestamp in the id is the fallback for an empty log.
        creation_time = datetime.strptime(job_id.split("_")[1], "%Y%m%d%H%M%S%f").replace(tzinfo=UTC)
        self.start_time = self.end_time = creation_time.timestamp()
        for index, entry in enumerate(entries):
            if index == 0:
                self.start_time = entry.time
            self.end_time = entry.time
            self._apply_event(entry.event, entry.time)
            if self.state_machine.is_done:
                break
        if self.state_machine.is_done:
            self.state = str(self.state_machine.state)
        elif is_live:
            self.state = "running"
            self.end_time = time.time()
        else:
            self.state = "lost"
        for attempt in self.attempts.values():
            self._set_final_state(attempt)

    @property
    def duration_s(self) -> float:
        return max(self.end_time - self.start_time, 0)

    @property
    def title(self) -> str:
        """The job's name, with its step number if its run has several."""
        job = self.state_machine.job
        return f"{job.name} (step {job.step} of {job.step_count})" if job.step_count > 1 else job.name

    @property
    def input_steps(self) -> Sequence[int]:
        """The numbers of the steps that the job reads. A previous release ran only chains."""
        job = self.state_machine.job
        return range(max(job.step - 1, 1), job.step) if job.input_steps is msgspec.UNSET else job.input_steps

    def _apply_event(self, event: events.Event, timestamp: float) -> None:
        """Update the attempts and the state machine with `event`, which occurred at `timestamp`."""
        # Like the state machine, ignore late reports from attempts that are no longer running.
        running_attempts = self.state_machine.running_attempts
        match event:
            case events.JobStarted(recovered_successes):
                for success in recovered_successes:
                    self.attempts[success.attempt] = AttemptSummary(
                        success.attempt, None, stats=success.stats, counters=success.counters
                    )
            case events.AttemptStarted(attempt) if (
                attempt in running_attempts and self.state_machine.job.step_count > 1
            ):
                self.attempts[attempt].start_time = timestamp  # It may have waited for a slot of another step.
            case events.AttemptProgressed(attempt) if attempt in running_attempts:
                summary = self.attempts[attempt]
                summary.status = event.status
                summary.stats = event.stats
            case events.AttemptSucceeded(attempt) if attempt in running_attempts:
                summary = self.attempts[attempt]
                summary.end_time = timestamp
                summary.stats = event.stats
                summary.counters = event.counters
            case events.AttemptFailed(attempt) if attempt in running_attempts:
                summary = self.attempts[attempt]
                summary.end_time = timestamp
                summary.failure = event.failure
                summary.counters = event.counters
                if event.stats.phase_s:  # A worker that died reports no statistics.
                    summary.stats = event.stats
            case events.AttemptTimedOut(attempt) | events.InputFileSkipped(attempt) if attempt in running_attempts:
                self.attempts[attempt].failure = event.failure
            case events.MapOutputLost(attempt) if attempt in running_attempts:
                for map_attempt in event.map_attempts:
                    self.attempts[map_attempt].failure = event.failure
        for action in self.state_machine.handle_event(event):
            if isinstance(action, events.LaunchAttempt):
                is_speculative = isinstance(event, events.StragglerDetected)
                self.attempts[action.attempt] = AttemptSummary(action.attempt, timestamp, is_speculative=is_speculative)
            elif isinstance(action, events.KillAttempt):
                self.attempts[action.attempt].end_time = timestamp

    def _set_final_state(self, attempt: AttemptSummary) -> None:
        """Set the state that `attempt` has at the end of the log."""
        if attempt.id in self.state_machine.running_attempts:  # Workers do not outlive their driver.
            attempt.state = "running" if self.state == "running" else "killed"
            attempt.end_time = self.end_time
        elif attempt.id in self.state_machine.recovered_attempts:
            attempt.state = "reused"
        else:
            attempt.state = str(self.state_machine.tasks[attempt.id.task].attempts[attempt.id.number])


def find_live_job_ids(history: HistoryStore) -> set[str]:
    """Return the ids of the jobs in `history` whose driver is running."""
    return {job_id for record in read_run_records(history) if record.is_live for job_id in record.job_ids}


def find_run_record(history: HistoryStore, job_id: str) -> RunRecord | None:
    """Return the record of the run that contains `job_id`, or None if `history` no longer has that record."""
    return next((record for record in read_run_records(history) if job_id in record.job_ids), None)


def read_job_summary(history: HistoryStore, job_id: str, live_job_ids: Collection[str] | None = None) -> JobSummary:
    """Replay the log of `job_id`. Pass `live_job_ids` to avoid rereading the run records for each of many jobs."""
    # Liveness is read before the log. Otherwise a job that finishes in between would be reported as lost.
    if live_job_ids is None:
        live_job_ids = find_live_job_ids(history)
    try:
        return JobSummary(job_id, history.read_entries(job_id), job_id in live_job_ids)
    except (ValueError, LookupError, msgspec.DecodeError) as error:
        raise ValidationError(f"cannot read {history.get_path(job_id, EVENT_LOG_SUFFIX)}: {error}") from None


def read_run_summaries(history: HistoryStore, job: JobSummary) -> list[JobSummary]:
    """Return the last job of each step of the run of `job` that has a log in `history`, in step order."""
    run_id = job.state_machine.job.run_id
    job_ids_by_step = {}
    for job_id in history.list_job_ids():
        submitted_event = _read_submitted_event(history, job_id) if job_id >= run_id else None
        if submitted_event and submitted_event.run_id == run_id:
            job_ids_by_step[submitted_event.step] = job_id
    live_job_ids = find_live_job_ids(history)
    return [read_job_summary(history, job_id, live_job_ids) for _, job_id in sorted(job_ids_by_step.items())]


def _read_submitted_event(history: HistoryStore, job_id: str) -> events.JobSubmitted | None:
    with suppress(OSError, ValueError), open(history.get_path(job_id, EVENT_LOG_SUFFIX), "rb") as file:
        entry = next(read_log(file), None)
        if entry and isinstance(entry.event, events.JobSubmitted):
            return entry.event
    return None


def _find_latest_job(history: HistoryStore, last_job_id: str) -> str:
    """Return the step that has failed the run of `last_job_id`, or else `last_job_id`, which ran beside that step."""
    with suppress(OSError, ValueError):
        last_job = read_job_summary(history, last_job_id)
        if last_job.state_machine.job.step_count > 1:
            run_jobs = read_run_summaries(history, last_job)
            return next((job.job_id for job in run_jobs if job.state == "failed"), last_job_id)
    return last_job_id


def find_job(history: HistoryStore, id_fragment: str | None) -> str:
    """Return the only job id in `history` that contains `id_fragment`, or the latest if `id_fragment` is None."""
    logged_ids = history.list_job_ids()
    if id_fragment is None:
        if not logged_ids:
            raise ValidationError(f"there are no jobs in {history.directory}")
        return _find_latest_job(history, logged_ids[-1])
    # A driver that died early has a run record but no event log.
    job_ids = {*logged_ids, *(record.run_id for record in read_run_records(history))}
    matches = sorted(job_id for job_id in job_ids if id_fragment and id_fragment in job_id)
    if not matches:
        raise ValidationError(f"no job in {history.directory} matches {id_fragment!r}; see `mapfold job list`")
    if len(matches) > 1:
        raise ValidationError(f"{id_fragment!r} matches {len(matches)} jobs, such as {matches[-2]} and {matches[-1]}")
    return matches[0]
