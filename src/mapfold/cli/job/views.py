"""The read-only subcommands. Each builds a `CommandOutput`, which has a JSON form and a text form."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mapfold.display.text import escape_control_characters
from mapfold.errors import ValidationError
from mapfold.history.job_summary import AttemptSummary, JobSummary, find_live_job_ids, find_run_record, read_job_summary
from mapfold.history.store import HistoryStore
from mapfold.history.task_logs import read_task_logs
from mapfold.ids import AttemptId, TaskId
from mapfold.report import formatting
from mapfold.report.formatting import format_duration, format_timestamp
from mapfold.scheduler.progress import compute_progress, get_progress_fraction

MAX_LISTED_JOBS = 20


class CommandOutput(NamedTuple):
    """A subcommand's result: `fields` for `--json`, and `lines` for the terminal."""

    fields: dict[str, Any]
    lines: list[str]


def list_jobs(history: HistoryStore, includes_all_jobs: bool) -> CommandOutput:
    """List the latest jobs in `history` and the running ones, or every job if `includes_all_jobs` is set."""
    job_ids = history.list_job_ids()[::-1]
    live_job_ids = find_live_job_ids(history)
    job_fields = []
    rows = []
    for index, job_id in enumerate(job_ids):
        if not (includes_all_jobs or index < MAX_LISTED_JOBS or job_id in live_job_ids):
            continue
        try:
            job = read_job_summary(history, job_id, live_job_ids)
        except FileNotFoundError:  # A new run has pruned the job's log.
            continue
        except (OSError, ValueError) as error:
            job_fields.append({"job_id": job_id, "state": "unreadable", "error": str(error)})
            rows.append([job_id, "unreadable", "-", "-", "-", "-", ""])
            continue
        job_fields.append(_build_job_fields(job))
        time_cells = [format_timestamp(job.start_time), format_duration(job.duration_s)]
        rows.append([job_id, job.state, *time_cells, *_format_progress(job), job.title])
    lines = list(_format_table(["job", "state", "started", ">took", ">map", ">reduce", "name"], rows))
    if not includes_all_jobs and len(job_ids) > len(rows):
        lines.append(f"and {formatting.format_count(len(job_ids) - len(rows), 'older job')}; see --all")
    return CommandOutput({"jobs": job_fields}, lines if rows else [f"there are no jobs in {history.directory}"])


def build_status_view(history: HistoryStore, job_id: str) -> CommandOutput:
    """Describe the state, progress and failure of `job_id`."""
    job = read_job_summary(history, job_id)
    record = find_run_record(history, job_id)
    state_machine = job.state_machine
    map_progress, reduce_progress = _format_progress(job)
    retained_scratch = record.scratch_directory if record and not record.is_live and record.has_scratch else None
    failed_task_name = state_machine.failed_task.id.short_name if state_machine.failed_task else None
    reports = list(state_machine.running_attempts.values()) if job.state == "running" else []
    labelled_values = [
        ("job", job_id),
        ("name", job.title),
        ("state", job.state),
        ("started", format_timestamp(job.start_time)),
        ("took", format_duration(job.duration_s)),
        ("maps", f"{map_progress} of {state_machine.job.map_count:,}"),
        ("reduces", f"{reduce_progress} of {state_machine.reduce_count:,}" if state_machine.reduce_count else None),
        ("attempts", formatting.format_state_counts(job.attempts.values())),
        *(
            ("running", f"{report.attempt} {get_progress_fraction(report):4.0%} {report.phase}  {report.status}")
            for report in reports
        ),
        ("output", state_machine.job.output),
        *(("note", note) for note in formatting.list_job_notes(job)),
        ("kept", retained_scratch),
        ("failed in", failed_task_name),
    ]
    lines = [f"{label:<10}{_escape_cell(value)}".rstrip() for label, value in labelled_values if value]
    if job.state == "failed":
        lines += ["", str(state_machine.failure)]
    fields = {
        **_build_job_fields(job),
        "running": [
            {
                "attempt": str(report.attempt),
                "phase": report.phase,
                "progress": get_progress_fraction(report),
                "status": report.status,
            }
            for report in reports
        ],
        "failed_task": failed_task_name,
        "failure": state_machine.failure,
        "kept": retained_scratch,
        "counters": state_machine.counters,
    }
    return CommandOutput(fields, lines)


def build_counters_view(history: HistoryStore, job_id: str) -> CommandOutput:
    """List the counters of `job_id`, summed over its successful tasks."""
    counters = read_job_summary(history, job_id).state_machine.counters
    lines = []
    for group, counts in counters.items():
        lines.append(_escape_cell(group))
        lines += [f"{count:17,}  {_escape_cell(name)}" for name, count in counts.items()]
    return CommandOutput({"job_id": job_id, "counters": counters}, lines or [f"no task of {job_id} has succeeded"])


def build_logs_view(history: HistoryStore, job_id: str, task: TaskId | None) -> CommandOutput:
    """Show the stdout and stderr of each attempt of `task`, or of every task of `job_id` if `task` is None."""
    if task and task not in read_job_summary(history, job_id).state_machine.tasks:
        raise ValidationError(f"{job_id} has no {task}")
    chunks_by_attempt: defaultdict[AttemptId, list[str]] = defaultdict(list)
    for attempt, text in read_task_logs(history, job_id):
        if task in (None, attempt.task):
            chunks_by_attempt[attempt].append(text)
    logs = {str(attempt): "".join(chunks_by_attempt[attempt]) for attempt in sorted(chunks_by_attempt)}
    lines = [f"== {attempt} ==\n" + text.removesuffix("\n") for attempt, text in logs.items()]
    return CommandOutput(
        {"job_id": job_id, "printed": logs}, lines or [f"{task or 'the tasks'} of {job_id} printed nothing"]
    )


def build_attempts_view(history: HistoryStore, job_id: str) -> CommandOutput:
    """List each attempt of `job_id`, with its times, statistics and failure."""
    job = read_job_summary(history, job_id)
    attempts = [job.attempts[attempt_id] for attempt_id in sorted(job.attempts)]
    rows = [formatting.format_attempt_row(job, attempt) for attempt in attempts]
    header_line, *attempt_lines = _format_table(formatting.ATTEMPT_COLUMNS, rows)
    lines = [f"{job_id} {job.state}: {_escape_cell(job.title)}", *formatting.list_job_notes(job)]
    if attempts:
        lines.append(header_line)
    for attempt, line in zip(attempts, attempt_lines, strict=True):
        lines.append(line)
        if attempt.failure:
            lines.append("    " + str(attempt.failure).replace("\n", "\n    "))
    return CommandOutput({**_build_job_fields(job), "attempts": list(map(_build_attempt_fields, attempts))}, lines)


def _build_attempt_fields(attempt: AttemptSummary) -> dict[str, Any]:
    """Return the `--json` object for `attempt`."""
    has_stats = bool(attempt.stats.phase_s)
    return {
        "attempt": str(attempt.id),
        "task": attempt.id.task.short_name,
        "state": attempt.state,
        "speculative": attempt.is_speculative,
        "started": attempt.start_time,
        "seconds": attempt.duration_s,
        "read_bytes": attempt.read_bytes,
        "written_bytes": attempt.written_bytes,
        "status": attempt.status,
        "failure": attempt.failure,
        "cpu_s": attempt.stats.cpu_s if has_stats else None,
        "peak_bytes": attempt.stats.peak_bytes if has_stats else None,
        "phase_s": attempt.phase_s,
    }


def _build_job_fields(job: JobSummary) -> dict[str, Any]:
    """Return the `--json` fields that `list`, `status` and `history` all print for `job`."""
    state_machine = job.state_machine
    submission = state_machine.job
    progress = compute_progress(state_machine)
    return {
        "job_id": job.job_id,
        "state": job.state,
        "started": job.start_time,
        "seconds": job.duration_s,
        "name": submission.name,
        "run_id": submission.run_id,
        "step": submission.step,
        "steps": submission.step_count,
        "output": submission.output,
        "maps": submission.map_count,
        "reduces": state_machine.reduce_count,
        "failed_attempts": state_machine.failed_attempt_count,
        "progress": {"map": progress.map, "reduce": progress.reduce},
    }


def _format_progress(job: JobSummary) -> tuple[str, str]:
    """Return the map and reduce progress of `job` as percentages, with "-" for one that does not apply."""
    progress = compute_progress(job.state_machine)
    is_submitted = bool(job.state_machine.job.slot_count)
    map_progress = f"{progress.map:.0%}" if is_submitted else "-"
    reduce_progress = "-" if progress.map_only else f"{progress.reduce:.0%}"
    return map_progress, reduce_progress


def _escape_cell(text: str) -> str:
    """Escape `text` so that it prints on one line."""
    return escape_control_characters(text).replace("\n", r"\n").replace("\t", r"\t")


def _format_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yield a header line and a line for each of `rows`. A name in `columns` that starts with ">" is right-aligned."""
    table = [[name.lstrip(">").upper() for name in columns]]
    table += [list(map(_escape_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    widths[-1] = 0
    for row in table:
        cells = [
            cell.rjust(width) if name.startswith(">") else cell.ljust(width)
            for name, width, cell in zip(columns, widths, row, strict=True)
        ]
        yield "  ".join(cells).rstrip()
