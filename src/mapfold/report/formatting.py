"""Plain-text formatting that `mapfold job` and the HTML report share."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from mapfold.counters import get_bad_record_count
from mapfold.driver.console import format_count as format_count
from mapfold.driver.console import format_size
from mapfold.history.job_summary import AttemptSummary, JobSummary

ATTEMPT_COLUMNS = ["attempt", "state", ">start", ">took", ">cpu", ">peak memory", ">read", ">wrote", "phases"]


def format_optional_size(size_bytes: int | None) -> str:
    """Format `size_bytes` with a unit, or return "-" for None."""
    return "-" if size_bytes is None else format_size(size_bytes)


def format_duration(duration_s: float | None) -> str:
    """Format `duration_s` in the most suitable units, or return "-" for None.

    >>> [format_duration(seconds) for seconds in (0.0421, 7.25, 119.7, 7500)]
    ['42 ms', '7.2 s', '2 min 00 s', '2 h 05 min']
    """
    if duration_s is None:
        return "-"
    if duration_s < 1:
        return f"{duration_s * 1000:.0f} ms"
    if duration_s < 60:
        return f"{duration_s:.1f} s"
    minutes, remaining_s = divmod(round(duration_s), 60)
    if minutes < 60:
        return f"{minutes} min {remaining_s:02} s"
    return f"{minutes // 60} h {minutes % 60:02} min"


def format_timestamp(timestamp: float) -> str:
    """Format the Unix time `timestamp` in the local time zone."""
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"


def format_phases(attempt: AttemptSummary) -> str:
    """List the duration of each phase of `attempt` that took at least a millisecond."""
    return ", ".join(
        f"{phase} {format_duration(duration_s)}" for phase, duration_s in attempt.phase_s.items() if duration_s >= 0.001
    )


def format_attempt_row(job: JobSummary, attempt: AttemptSummary) -> list[str]:
    """Return the `ATTEMPT_COLUMNS` cells for `attempt` of `job`.

    An attempt that was killed, or whose worker died, shows the statistics of its last progress report.
    """
    stats = attempt.stats
    start_s = None if attempt.start_time is None else max(attempt.start_time - job.start_time, 0)
    cpu_s = stats.cpu_s if stats.phase_s else None
    durations = map(format_duration, (start_s, attempt.duration_s, cpu_s))
    sizes = map(format_optional_size, (stats.peak_bytes or None, attempt.read_bytes, attempt.written_bytes))
    return [str(attempt.id), attempt.label, *durations, *sizes, format_phases(attempt)]


def format_state_counts(attempts: Iterable[AttemptSummary]) -> str:
    """List the number of `attempts` in each state, most frequent first."""
    state_counts = Counter(attempt.state for attempt in attempts)
    return ", ".join(f"{count:,} {state}" for state, count in state_counts.most_common())


def list_job_notes(job: JobSummary) -> list[str]:
    """Return the notes on `job`: a lost driver, a reused step, the reduce plan and skipped records."""
    state_machine = job.state_machine
    notes = []
    if job.state == "lost":
        notes.append("the driver exited before the job finished, so the times end at its last event")
    if state_machine.reuse_event:
        notes.append(f"a previous run finished this step, as {state_machine.reuse_event.origin_job_id}")
    if state_machine.plan and state_machine.plan.note is not None:
        notes.append(state_machine.plan.note)
    bad_record_count = get_bad_record_count(state_machine.counters)
    if bad_record_count:
        notes.append(f"{format_count(bad_record_count, 'bad record')} skipped")
    return notes
