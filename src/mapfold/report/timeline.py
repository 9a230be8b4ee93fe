"""The report's timeline of attempts. Its size is bounded for any number of attempts."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mapfold.display.html import HtmlMarkup, render_note, render_tag
from mapfold.history.job_summary import AttemptSummary, JobSummary
from mapfold.report.formatting import format_count, format_duration, format_phases

_MAX_ROWS = 40
_MAX_MARKS = 1200
_HEIGHT_PX = 280
_MAX_ROW_HEIGHT_PX = 26
_MAX_TOOLTIP_LINE_LENGTH = 200
# Every other phase has the CSS class "idle".
_COLOURED_PHASES = frozenset(["map", "copy", "sort", "reduce"])
_LEGEND_LABELS = {"idle": "start, commit", "lost": "output lost"}
_LEGEND_ORDER = ["map", "sort", "copy", "reduce", "idle", "running", "failed", "lost", "killed", "speculative"]
_TICK_STEPS_S = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600]
_MAX_TICKS = 10
_SECONDS_PER_DAY = 86_400


class _AttemptInterval(NamedTuple):
    """The interval of `attempt`, from `start_s` to `end_s`, in seconds since the start of the job."""

    start_s: float
    end_s: float
    attempt: AttemptSummary


# The intervals of each mark in one row, by CSS classes and grid column.
type _TimelineRow = defaultdict[tuple[str, int], list[_AttemptInterval]]


def render_timeline(job: JobSummary) -> Iterator[HtmlMarkup]:
    """Render the attempts of `job` on a time axis, with a legend."""
    reused_attempts = []
    intervals = []
    for attempt in job.attempts.values():
        if attempt.start_time is None:
            reused_attempts.append(attempt)
        else:
            start_s = max(attempt.start_time - job.start_time, 0)
            intervals.append(_AttemptInterval(start_s, start_s + (attempt.duration_s or 0), attempt))
    if reused_attempts:
        yield _render_reuse_note(reused_attempts)
    if not intervals:
        yield render_note("No attempt ran.")
        return

    total_s = max(job.duration_s, *(interval.end_s for interval in intervals), 0.001)
    lane_indices = _assign_lanes(intervals)
    lane_count = max(lane_indices) + 1
    row_count = min(lane_count, _MAX_ROWS)
    # Beyond the limit, attempts with the same CSS classes that start in one grid cell are merged into one mark.
    is_merged = len(intervals) > _MAX_MARKS
    rows: list[_TimelineRow] = [defaultdict(list) for _ in range(row_count)]
    for index, (interval, lane_index) in enumerate(zip(intervals, lane_indices, strict=True)):
        column_index = int(interval.start_s / total_s * (_MAX_MARKS // row_count)) if is_merged else index
        rows[lane_index * row_count // lane_count][_get_attempt_classes(interval.attempt), column_index].append(
            interval
        )
    yield render_tag(
        "div.timeline.crowded" if is_merged else "div.timeline",
        *_render_ticks(total_s),
        *(_render_row(row, total_s) for row in rows),
        style=f"--lane:{min(_HEIGHT_PX // row_count, _MAX_ROW_HEIGHT_PX)}px",
    )

    used_classes = {name for row in rows for css_classes, _ in row for name in css_classes.split(".")}
    if not is_merged:
        for interval in intervals:
            used_classes.update(_get_phase_class(phase) for phase, _ in interval.attempt.stats.phase_s)
    yield _render_legend(used_classes, lane_count, is_merged)


def _render_reuse_note(attempts: Sequence[AttemptSummary]) -> HtmlMarkup:
    """Render the counts of the `attempts` that were reused from a previous run."""
    map_count = sum(attempt.id.task.task_type == "map" for attempt in attempts)
    reduce_count = len(attempts) - map_count
    text = f"Reused from a previous run: {format_count(map_count, 'map')} and {format_count(reduce_count, 'reduce')}"
    rerun_count = sum(attempt.state != "reused" for attempt in attempts)
    if rerun_count:
        text += f", of which {rerun_count:,} had to be rerun"
    return render_tag("p.reused", text)


def _render_legend(used_classes: set[str], lane_count: int, is_merged: bool) -> HtmlMarkup:
    entries = [
        render_tag("span", render_tag(f"i.{css_class}"), _LEGEND_LABELS.get(css_class, css_class))
        for css_class in _LEGEND_ORDER
        if css_class in used_classes
    ]
    caption = f"Up to {format_count(lane_count, 'concurrent attempt')}."
    if is_merged:
        caption += " Adjacent attempts are merged."
    return render_tag("p.key", *entries, render_tag("span.note", f"{caption} Hover over a bar for details."))


def _assign_lanes(intervals: Sequence[_AttemptInterval]) -> list[int]:
    """Return a lane index for each of `intervals`, which are in launch order, so that none overlap in a lane."""
    lane_indices = []
    lane_end_heap: list[tuple[float, int]] = []
    for interval in intervals:
        if lane_end_heap and lane_end_heap[0][0] <= interval.start_s:
            _, lane_index = heapq.heappop(lane_end_heap)
        else:
            lane_index = len(lane_end_heap)
        heapq.heappush(lane_end_heap, (interval.end_s, lane_index))
        lane_indices.append(lane_index)
    return lane_indices


def _get_attempt_classes(attempt: AttemptSummary) -> str:
    """Return the dot-separated CSS classes of the mark for `attempt`."""
    css_class = attempt.id.task.task_type if attempt.state == "succeeded" else attempt.state
    return f"{css_class}.speculative" if attempt.is_speculative else css_class


def _get_phase_class(phase: str) -> str:
    return phase if phase in _COLOURED_PHASES else "idle"


def _render_row(row: _TimelineRow, total_s: float) -> HtmlMarkup:
    marks = (_render_mark(css_classes, intervals, total_s) for (css_classes, _), intervals in row.items())
    return render_tag("div.lane", *marks)


def _render_mark(css_classes: str, intervals: Sequence[_AttemptInterval], total_s: float) -> HtmlMarkup:
    """Render one bar that covers `intervals`, on an axis of `total_s` seconds."""
    start_s, _, attempt = intervals[0]
    duration_s = max(interval.end_s for interval in intervals) - start_s
    selector = f"div.mark.{css_classes}"
    style = f"left:{start_s / total_s:.2%};width:{duration_s / total_s:.2%}"
    if len(intervals) > 1:
        return render_tag(selector, style=style, title=f"{attempt.id} and {len(intervals) - 1:,} more: {attempt.label}")
    tooltip_lines = [
        f"{attempt.id} {attempt.label}, {format_duration(duration_s)}",
        format_phases(attempt),
        attempt.status,
        attempt.failure.error if attempt.failure else "",
    ]
    tooltip = "\n".join(line[:_MAX_TOOLTIP_LINE_LENGTH] for line in tooltip_lines if line)
    label = render_tag("b", f"{attempt.id.task.task_type[0]}{attempt.id.task.index}")
    return render_tag(selector, *_render_phase_segments(attempt), label, style=style, title=tooltip)


def _render_phase_segments(attempt: AttemptSummary) -> Iterator[HtmlMarkup]:
    """Render a segment for each phase of `attempt`, in proportion to its duration, if the attempt succeeded."""
    total_s = sum(attempt.phase_s.values())
    if attempt.state != "succeeded" or not total_s:
        return
    for phase, duration_s in attempt.phase_s.items():
        percentage = round(100 * duration_s / total_s)
        if percentage:
            yield render_tag(f"i.{_get_phase_class(phase)}", style=f"flex:{percentage}")


def _render_ticks(total_s: float) -> Iterator[HtmlMarkup]:
    """Render up to `_MAX_TICKS` labels for an axis of `total_s` seconds."""
    multi_day_step_s = _SECONDS_PER_DAY * math.ceil(total_s / (_MAX_TICKS * _SECONDS_PER_DAY))
    step_s = next((step for step in _TICK_STEPS_S if total_s / step <= _MAX_TICKS), multi_day_step_s)
    if step_s >= 3600:
        unit = "h"
    elif step_s >= 60:
        unit = "min"
    else:
        unit = "s"
    seconds_per_unit = {"h": 3600, "min": 60, "s": 1}[unit]
    for index in range(math.ceil(0.97 * total_s / step_s)):  # A label in the last 3% would overflow the axis.
        tick_s = index * step_s
        yield render_tag("span.tick", f"{tick_s / seconds_per_unit:g} {unit}", style=f"left:{tick_s / total_s:.2%}")
