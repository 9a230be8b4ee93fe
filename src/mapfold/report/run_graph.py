"""Draw the steps of a run, and the data flow between them, as an SVG image."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mapfold.counters import TASK
from mapfold.display.html import HtmlMarkup, render_note, render_tag
from mapfold.history.job_summary import JobSummary
from mapfold.report.formatting import format_count, format_duration

_NODE_WIDTH = 220
_NODE_HEIGHT = 44
_COLUMN_WIDTH = 250
_ROW_HEIGHT = 72
_MAX_LABEL_LENGTH = 30

type _Point = tuple[int, int]


def render_run_graph(run_jobs: Sequence[JobSummary], current_job: JobSummary) -> Iterator[HtmlMarkup]:
    """Render `run_jobs`, which are in step order, with each step below its inputs and `current_job` highlighted."""
    step_count = current_job.state_machine.job.step_count
    if step_count == 1 or not run_jobs:
        return
    positions = _compute_positions(run_jobs)
    edges = [
        _render_edge(positions[input_step], positions[job.state_machine.job.step])
        for job in run_jobs
        for input_step in job.input_steps
        if input_step in positions
    ]
    nodes = [
        _render_node(job, positions[job.state_machine.job.step], job.job_id == current_job.job_id) for job in run_jobs
    ]
    width = max(x for x, _ in positions.values()) + _COLUMN_WIDTH + _COLUMN_WIDTH // 2
    height = max(y for _, y in positions.values()) + _NODE_HEIGHT + 2
    yield render_tag("div.scroll", render_tag("svg.graph", *edges, *nodes, width=str(width), height=str(height)))
    if len(run_jobs) < step_count:
        yield render_note(f"Not shown: {format_count(step_count - len(run_jobs), 'step')} without an event log.")


def _compute_positions(run_jobs: Sequence[JobSummary]) -> dict[int, _Point]:
    """Return the top left corner of each of `run_jobs`, by step number."""
    depths: dict[int, int] = {}
    row_lengths = Counter[int]()
    positions = {}
    for job in run_jobs:
        step = job.state_machine.job.step
        depth = depths[step] = 1 + max((depths.get(input_step, -1) for input_step in job.input_steps), default=-1)
        positions[step] = (2 + row_lengths[depth] * _COLUMN_WIDTH, 2 + depth * _ROW_HEIGHT)
        row_lengths[depth] += 1
    return positions


def _render_edge(source: _Point, target: _Point) -> HtmlMarkup:
    """Render the flow from the node at `source` to that at `target`. A long edge bypasses the nodes between them."""
    start_x = source[0] + _NODE_WIDTH // 2
    start_y = source[1] + _NODE_HEIGHT
    end_x = target[0] + _NODE_WIDTH // 2
    end_y = target[1]
    if target[1] - source[1] == _ROW_HEIGHT:
        middle_y = (start_y + end_y) // 2
        return render_tag("path", d=f"M{start_x} {start_y}C{start_x} {middle_y} {end_x} {middle_y} {end_x} {end_y}")
    gutter_x = source[0] + (_NODE_WIDTH + _COLUMN_WIDTH) // 2
    return render_tag("path", d=f"M{start_x} {start_y}v8H{gutter_x}V{end_y - 8}H{end_x}v8")


def _render_node(job: JobSummary, position: _Point, is_current: bool) -> HtmlMarkup:
    state_machine = job.state_machine
    label = f"{state_machine.job.step}. {state_machine.job.name}"
    short_label = label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…"
    counter_name = f"{state_machine.output_task_type.upper()}_OUTPUT_RECORDS"
    record_count = state_machine.counters.get(TASK, {}).get(counter_name, 0)
    detail = "reused" if state_machine.reuse_event else job.state
    if detail == "succeeded":
        detail = f"{format_duration(job.duration_s)}, {format_count(record_count, 'record')}"
    return render_tag(
        f"g.is-{job.state}{'.current' if is_current else ''}",
        render_tag("title", f"{label} ({job.job_id})"),
        render_tag("rect", width=str(_NODE_WIDTH), height=str(_NODE_HEIGHT), rx="6"),
        render_tag("text", short_label, x="10", y="18"),
        render_tag("text.detail", detail, x="10", y="35"),
        transform=f"translate({position[0]} {position[1]})",
    )
