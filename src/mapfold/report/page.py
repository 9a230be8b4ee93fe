"""The report page of a job. It has no scripts or external resources, and every section has a size limit."""

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from statistics import median_low

from mapfold.counters import FILE_INPUT, FILE_OUTPUT, TASK
from mapfold.display.html import HtmlMarkup, render_bar, render_note, render_table, render_tag
from mapfold.errors import Failure
from mapfold.history.job_summary import AttemptSummary, JobSummary
from mapfold.report import formatting
from mapfold.report.formatting import format_count, format_duration, format_optional_size
from mapfold.report.run_graph import render_run_graph
from mapfold.report.timeline import render_timeline
from mapfold.scheduler.events import AttemptSucceeded
from mapfold.stats import merge_compilation_notes, merge_profiles

_MAX_FAILURES = 20
_MAX_EXPANDED_FAILURES = 3
_MAX_ATTEMPTS_PER_FAILURE = 4
_MAX_PARTITIONS = 12
_MAX_HOT_KEYS = 10
_MAX_SLOWEST_ATTEMPTS = 5
_MAX_FUNCTIONS = 20
_MAX_COUNTERS = 500
_META_TAGS = HtmlMarkup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def write_report(job: JobSummary, run_jobs: Sequence[JobSummary], path: str) -> None:
    """Write `render_page(job, run_jobs)` to `path`. It shows records, so even an existing file gets mode 0600."""
    content = render_page(job, run_jobs).encode()
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if os.path.isfile(path):
            os.chmod(path, 0o600)
        file.write(content)


def render_page(job: JobSummary, run_jobs: Sequence[JobSummary] = ()) -> str:
    """Return the complete HTML document for `job`, with the graph of the `run_jobs` of its run."""
    style = render_tag("style", HtmlMarkup(files(__package__).joinpath("report.css").read_text("utf-8")))
    head = render_tag("head", _META_TAGS, render_tag("title", f"{job.title}: {job.state}"), style)
    body = render_tag(
        "body",
        _render_header(job),
        _render_section("Steps", render_run_graph(run_jobs, job)),
        _render_section("Timeline", render_timeline(job)),
        _render_section("Failures", _render_failures(job)),
        render_tag(
            "div.pair",
            _render_section("Partitions", _render_partitions(job)),
            _render_section("Hottest keys", _render_hot_keys(job)),
        ),
        _render_section("Slowest attempts", _render_slowest_attempts(job)),
        _render_section("Compilation", _render_compilation(job)),
        _render_section("Profile", _render_profile(job)),
        _render_section("Counters", _render_counters(job)),
    )
    return "<!doctype html>\n" + render_tag("html", head, body, lang="en")


def _render_section(title: str, content: Iterable[HtmlMarkup]) -> str:
    """Render a section with `title`, or return an empty string if `content` is empty."""
    elements = list(content)
    return render_tag("section", render_tag("h2", title), *elements) if elements else ""


def _render_header(job: JobSummary) -> HtmlMarkup:
    subtitle_fields = [job.job_id, f"started {formatting.format_timestamp(job.start_time)}"]
    if job.state_machine.job.output:
        subtitle_fields.append(f"to {job.state_machine.job.output}")
    notes = [render_tag("p", f"{note[0].upper()}{note[1:]}.") for note in formatting.list_job_notes(job)]
    metrics = [
        render_tag("div", render_tag("dt", label), render_tag("dd", value), render_tag("dd.note", detail))
        for label, value, detail in _list_job_metrics(job)
    ]
    return render_tag(
        "header",
        render_tag("h1", job.title, render_tag(f"span.state.is-{job.state}", job.state)),
        render_note(" · ".join(subtitle_fields)),
        *notes,
        render_tag("dl", *metrics),
    )


def _list_job_metrics(job: JobSummary) -> list[tuple[str, str, str]]:
    """Return the label, value and detail of each metric in the header of the report of `job`."""
    state_machine = job.state_machine
    counters = state_machine.counters
    task_counters = counters.get(TASK, {})
    output_counter = "MAP_OUTPUT_RECORDS" if state_machine.job.is_map_only else "REDUCE_OUTPUT_RECORDS"
    read_bytes = counters.get(FILE_INPUT, {}).get("BYTES_READ", 0)
    written_bytes = counters.get(FILE_OUTPUT, {}).get("BYTES_WRITTEN", 0)
    launched_attempts = _list_launched_attempts(job)
    cpu_s = sum(attempt.stats.cpu_s for attempt in launched_attempts)
    peak_bytes = max((attempt.stats.peak_bytes for attempt in launched_attempts), default=0)
    return [
        ("Took", format_duration(job.duration_s), f"{format_duration(cpu_s)} of CPU"),
        ("Tasks", format_count(state_machine.job.map_count, "map"), format_count(state_machine.reduce_count, "reduce")),
        ("Attempts", f"{len(job.attempts):,}", formatting.format_state_counts(job.attempts.values())),
        ("Read", format_optional_size(read_bytes), format_count(task_counters.get("MAP_INPUT_RECORDS", 0), "record")),
        ("Wrote", format_optional_size(written_bytes), format_count(task_counters.get(output_counter, 0), "record")),
        ("Peak memory", format_optional_size(peak_bytes or None), "of one worker"),
    ]


def _list_launched_attempts(job: JobSummary) -> list[AttemptSummary]:
    """Return the attempts of `job`, except those that were reused from a previous run."""
    return [attempt for attempt in job.attempts.values() if attempt.start_time is not None]


def _list_success_events(job: JobSummary, task_type: str) -> list[AttemptSucceeded]:
    """Return the success event of each finished task of `job` whose type is `task_type`."""
    return [success for success in job.state_machine.successful_attempts if success.attempt.task.task_type == task_type]


def _render_failures(job: JobSummary) -> Iterator[HtmlMarkup]:
    """Render each distinct failure of `job` once, starting with the one that failed the job."""
    fatal_failure = job.state_machine.failure if job.state == "failed" else None
    attempts_by_failure: defaultdict[Failure, list[AttemptSummary]] = defaultdict(list)
    if fatal_failure:
        attempts_by_failure[fatal_failure] = []
    for attempt in job.attempts.values():
        if attempt.failure:
            attempts_by_failure[attempt.failure].append(attempt)
    for index, (failure, attempts) in enumerate(list(attempts_by_failure.items())[:_MAX_FAILURES]):
        if failure == fatal_failure:
            outcome = "failed the job"
        elif all(job.state_machine.tasks[attempt.id.task].successful_attempt for attempt in attempts):
            outcome = "another attempt succeeded"
        else:
            outcome = ""
        yield _render_failure(failure, attempts, outcome, is_expanded=index < _MAX_EXPANDED_FAILURES)
    if len(attempts_by_failure) > _MAX_FAILURES:
        yield render_note(f"And {len(attempts_by_failure) - _MAX_FAILURES:,} more, which `mapfold job history` lists.")


def _render_failure(
    failure: Failure, attempts: Sequence[AttemptSummary], outcome: str, is_expanded: bool
) -> HtmlMarkup:
    """Render `failure` as a collapsible element whose summary lists `attempts` and `outcome`."""
    attempt_ids = ", ".join(str(attempt.id) for attempt in attempts[:_MAX_ATTEMPTS_PER_FAILURE])
    if len(attempts) > _MAX_ATTEMPTS_PER_FAILURE:
        attempt_ids += f" and {len(attempts) - _MAX_ATTEMPTS_PER_FAILURE:,} more"
    caption = " · ".join(filter(None, [attempt_ids, outcome]))
    status = attempts[-1].status if attempts else ""
    fields = {"file": failure.file, "offset": failure.offset, "record": failure.record, "status": status or None}
    definitions = []
    for name, value in fields.items():
        if value is not None:
            definitions += [render_tag("dt", name), render_tag("dd", render_tag("code", str(value)))]
    traceback = render_tag("pre", failure.traceback.rstrip()) if failure.traceback else ""
    return render_tag(
        "details",
        render_tag("summary", render_tag("code", failure.error), render_tag("span.note", caption)),
        render_tag("div.pair", render_tag("dl", *definitions), traceback),
        open="open" if is_expanded else "",
    )


def _render_partitions(job: JobSummary) -> Iterator[HtmlMarkup]:
    """Render the input sizes of the largest finished reduce tasks of `job`."""
    counter_names = ("REDUCE_SHUFFLE_BYTES", "REDUCE_INPUT_RECORDS", "REDUCE_INPUT_GROUPS")
    counts_by_task = {
        success.attempt.task: [success.counters.get(TASK, {}).get(name, 0) for name in counter_names]
        for success in _list_success_events(job, "reduce")
    }
    if not counts_by_task:
        return
    sizes_bytes = [counts[0] for counts in counts_by_task.values()]
    rows = []
    for task in sorted(heapq.nlargest(_MAX_PARTITIONS, counts_by_task, key=counts_by_task.__getitem__)):
        size_bytes, record_count, group_count = counts_by_task[task]
        name = render_tag("code", task.short_name)
        bar = render_bar(size_bytes, max(sizes_bytes), "reduce")
        rows.append([name, bar, format_optional_size(size_bytes), f"{record_count:,}", f"{group_count:,}"])
    yield render_table(["reducer", "", ">size", ">records", ">keys"], rows)
    min_size, median_size, max_size = map(
        format_optional_size, (min(sizes_bytes), median_low(sizes_bytes), max(sizes_bytes))
    )
    note = f"Input per reducer: from {min_size} to {max_size}, median {median_size}."
    if len(rows) < len(sizes_bytes):
        note = f"The {len(rows)} largest of {len(sizes_bytes):,}. {note}"
    unfinished_count = job.state_machine.reduce_count - len(sizes_bytes)
    if unfinished_count:
        note += f" Not finished: {unfinished_count:,}."
    yield render_note(note)


def _render_hot_keys(job: JobSummary) -> Iterator[HtmlMarkup]:
    """Render the most frequent map output keys of `job`."""
    key_counts: Counter[str] = Counter()
    pair_count = 0
    is_exact = True
    for success in _list_success_events(job, "map"):
        output_count = success.counters.get(TASK, {}).get("MAP_OUTPUT_RECORDS", 0)
        pair_count += output_count
        if success.stats.is_sampled or sum(count for _, count in success.stats.hot_keys) != output_count:
            is_exact = False
        for key, count in success.stats.hot_keys:
            key_counts[key] += count
    hot_keys = key_counts.most_common(_MAX_HOT_KEYS)
    if not hot_keys:
        return
    _, max_count = hot_keys[0]
    count_prefix = "" if is_exact else "≈ "
    rows = []
    for key, count in hot_keys:
        fraction = min(count / (pair_count or 1), 1)
        bar = render_bar(count, max_count, "map")
        rows.append([render_tag("code", key), bar, f"{count_prefix}{count:,}", f"{fraction:.1%}"])
    yield render_table(["key", "", ">pairs", ">share"], rows)
    accuracy_text = "Exact counts" if is_exact else "Estimates, from a sample of each map"
    yield render_note(f"{accuracy_text}. Maps wrote {format_count(pair_count, 'pair')}.")


def _render_slowest_attempts(job: JobSummary) -> Iterator[HtmlMarkup]:
    attempts = heapq.nlargest(
        _MAX_SLOWEST_ATTEMPTS, _list_launched_attempts(job), key=lambda attempt: attempt.duration_s or 0
    )
    if not attempts:
        return
    rows = []
    for attempt in attempts:
        attempt_id, *cells = formatting.format_attempt_row(job, attempt)
        rows.append([render_tag("code", attempt_id), *cells, attempt.status])
    status_column = "status" if any(attempt.status for attempt in attempts) else ""
    yield render_table([*formatting.ATTEMPT_COLUMNS, status_column], rows)


def _render_compilation(job: JobSummary) -> Iterator[HtmlMarkup]:
    """Render a table of the compiled and interpreted functions of `job`, with the reason for each."""
    notes = merge_compilation_notes(success.stats for success in job.state_machine.successful_attempts)
    rows = [
        [note.role, render_tag("code", note.name), "compiled" if note.is_compiled else "interpreted", note.detail]
        for note in notes
    ]
    if rows:
        yield render_table(["role", "function", "ran", "reason"], rows)


def _render_profile(job: JobSummary) -> Iterator[HtmlMarkup]:
    """Render the user functions with the highest total time, summed over the profiled tasks of `job`."""
    profiled_stats = [success.stats for success in job.state_machine.successful_attempts if success.stats.profile]
    functions = merge_profiles(profiled_stats)[:_MAX_FUNCTIONS]
    if not functions:
        return
    rows = [
        [
            render_tag("code", function.name),
            render_bar(function.total_s, functions[0].total_s, "sort"),
            format_duration(function.total_s),
            format_duration(function.self_time_s),
            f"{function.call_count:,}",
            render_tag("code.note", function.source_location),
        ]
        for function in functions
    ]
    yield render_table(["function", "", ">total", ">own", ">calls", "location"], rows)
    yield render_note(f"Summed over {format_count(len(profiled_stats), 'profiled task')}. Total includes callees.")


def _render_counters(job: JobSummary) -> Iterator[HtmlMarkup]:
    """Render up to `_MAX_COUNTERS` counters of `job`. Built-in groups come first, so they are never omitted."""
    counters = job.state_machine.counters
    group_elements = []
    remaining_count = _MAX_COUNTERS
    for group in sorted(counters, key=lambda group: group not in (TASK, FILE_INPUT, FILE_OUTPUT)):
        lines = [
            render_tag("p", render_tag("code", name), render_tag("span", f"{count:,}"))
            for name, count in list(counters[group].items())[: max(remaining_count, 0)]
        ]
        if lines:
            title = group.removeprefix("org.apache.hadoop.mapreduce.")
            group_elements.append(render_tag("div", render_tag("h3", title), *lines))
        remaining_count -= len(counters[group])
    if group_elements:
        yield render_tag("div.counters", *group_elements)
    if remaining_count < 0:
        yield render_note(f"And {-remaining_count:,} more, which `mapfold job counters` lists.")
