"""Write progress, task output and the final summary to stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from mapfold.counters import (
    FILE_INPUT,
    FILE_OUTPUT,
    JOB,
    MAPFOLD,
    TASK,
    CounterValues,
    get_bad_file_count,
    get_bad_record_count,
)
from mapfold.display.view import is_notebook
from mapfold.scheduler.job_state import JobState

if TYPE_CHECKING:
    from rich.table import Table

    from mapfold.driver.result import Result, StepResult
    from mapfold.scheduler.progress import Progress

_DISPLAY_DELAY_S = 0.5  # A shorter job displays no progress.
_LINE_INTERVAL_S = 2
_MAX_USER_COUNTERS = 20
_MAX_PROFILE_LINES = 10

type _ProgressCallback = Callable[[Progress], None]


def write_stderr(text: str) -> None:
    """Write `text` through `sys.stderr`, which a notebook displays and the progress bars redirect."""
    with suppress(OSError, ValueError, AttributeError):  # A closed stderr must not fail the job.
        sys.stderr.write(text)
        sys.stderr.flush()


def print_stderr(text: str) -> None:
    """Write `text` and a newline to stderr."""
    write_stderr(f"{text}\n")


@contextmanager
def show_progress(is_quiet: bool) -> Iterator[_ProgressCallback]:
    """Yield a callback that displays progress, unless `is_quiet`: as bars in a notebook or a terminal, or as lines."""
    display_time = time.monotonic() + _DISPLAY_DELAY_S
    update_display: _ProgressCallback | None = None

    def report_progress(progress: Progress) -> None:
        nonlocal update_display
        if is_quiet or time.monotonic() < display_time:
            return
        if update_display is None:
            update_display = stack.enter_context(_open_progress_display())
        update_display(progress)

    with ExitStack() as stack:
        yield report_progress


def _open_progress_display() -> AbstractContextManager[_ProgressCallback]:
    if is_notebook():
        return _open_notebook_bars()
    if sys.stderr is not None and sys.stderr.isatty():
        return _open_terminal_bars()
    return nullcontext(_create_line_printer())


@contextmanager
def _open_notebook_bars() -> Iterator[_ProgressCallback]:
    from mapfold.display.notebook import NotebookOutput, render_progress

    output = NotebookOutput()

    def update_bars(progress: Progress) -> None:
        html = render_progress(_format_title(progress), _list_bars(progress))
        output.set_content(html, _format_progress_line(progress))

    try:
        yield update_bars
    finally:
        output.set_content("", "")


@contextmanager
def _open_terminal_bars() -> Iterator[_ProgressCallback]:
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live_display:
        yield lambda progress: live_display.update(_render_progress_bars(progress), refresh=True)


def _create_line_printer() -> _ProgressCallback:
    next_line_time = 0.0
    previous_line = ""

    def print_line(progress: Progress) -> None:
        nonlocal next_line_time, previous_line
        line = _format_progress_line(progress)
        if line != previous_line and time.monotonic() >= next_line_time:
            print_stderr(line)
            previous_line = line
            next_line_time = time.monotonic() + _LINE_INTERVAL_S

    return print_line


def show_summary(result: Result, is_resume_requested: bool) -> None:
    """Print the summary of `result`. With `is_resume_requested`, also report if no task was reused."""
    lines = [line for step in result.steps for line in _format_step_summary(step)]
    if is_resume_requested and not any(step.reused_maps or step.reused_reduces for step in result.steps):
        lines.append("  reused nothing: no previous run had reusable tasks with this code, input and settings")
    bad_record_count = get_bad_record_count(result.counters)
    if bad_record_count:
        location = f"{result.output.rstrip('/')}/_bad_records" if result.output else "result.bad_records()"
        lines.append(f"  skipped {format_count(bad_record_count, 'bad record')}, saved in {location}")
    bad_file_count = get_bad_file_count(result.counters)
    if bad_file_count:
        location = f"{result.output.rstrip('/')}/_bad_files" if result.output else "result.bad_files()"
        lines.append(f"  skipped {format_count(bad_file_count, 'unreadable file')}, listed in {location}")
    if result.output:
        lines.append(f"  output: {result.output}")
    print_summary = print if is_notebook() else print_stderr  # A notebook styles stderr as an error.
    print_summary("\n".join(lines))


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in `1 map` or `1,200 maps`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_size(size_bytes: int) -> str:
    """Format `size_bytes` in decimal units, as in `1.5 MB`."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes} B"


def _format_title(progress: Progress) -> str:
    return f"{progress.name} (step {progress.step} of {progress.steps})" if progress.steps > 1 else progress.name


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _format_progress_line(progress: Progress) -> str:
    reduce_text = "" if progress.map_only else f", reduce {progress.reduce:.0%}"
    details = "".join(f" [{text}]" for text in (progress.phase, progress.status) if text)
    return _replace_unprintable(f"{_format_title(progress)}: map {progress.map:.0%}{reduce_text}{details}")


def _list_bars(progress: Progress) -> list[tuple[str, float, str]]:
    """Return the label, the completed fraction and the status text of each phase of `progress`."""
    status = f"{progress.phase}  {_replace_unprintable(progress.status)}"
    bars = [("map", progress.map, status if progress.state == JobState.MAPPING else "")]
    if not progress.map_only:
        bars.append(("reduce", progress.reduce, status if progress.state == JobState.REDUCING else ""))
    return bars


def _render_progress_bars(progress: Progress) -> Table:
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    table = Table.grid(padding=(0, 1))
    table.title = _replace_unprintable(_format_title(progress))
    table.title_justify = "left"
    table.title_style = "bold"
    for label, fraction, status in _list_bars(progress):
        table.add_row(label, ProgressBar(1, fraction, width=30), f"{fraction:4.0%}", status)
    return table


def _format_step_summary(step: StepResult) -> Iterator[str]:
    task_counts = [format_count(step.maps, "map")]
    if step.reduces:
        task_counts.append(format_count(step.reduces, "reduce"))
    if step.failed_attempts:
        task_counts.append(format_count(step.failed_attempts, "failed attempt"))
    yield f"{_replace_unprintable(step.name)}: succeeded in {step.seconds:.1f} s ({', '.join(task_counts)})"
    yield _format_io_summary(step)
    if step.reused_maps or step.reused_reduces:
        yield f"  reused {format_count(step.reused_maps, 'map')} and {format_count(step.reused_reduces, 'reduce')}"
    if step.profile:
        yield "  total s   self s      calls  in the tasks that were profiled"
    for entry in step.profile[:_MAX_PROFILE_LINES]:
        timing = f"{entry.total_s:7.3f} {entry.self_time_s:8.3f} {entry.call_count:10,}"
        yield f"  {timing}  {entry.name} ({entry.source_location})"
    yield from (f"  {_replace_unprintable(str(note))}" for note in step.compilation)
    if step.note:
        yield f"  {step.note}"
    yield from (f"  {line}" for line in format_user_counters(step.counters))


def _format_io_summary(step: StepResult) -> str:
    task_counters = step.counters.get(TASK, {})
    output_counter = "REDUCE_OUTPUT_RECORDS" if step.reduces else "MAP_OUTPUT_RECORDS"
    input_count_text = format_count(task_counters.get("MAP_INPUT_RECORDS", 0), "record")
    output_count_text = format_count(task_counters.get(output_counter, 0), "record")
    input_size = format_size(step.counters.get(FILE_INPUT, {}).get("BYTES_READ", 0))
    output_size = format_size(step.counters.get(FILE_OUTPUT, {}).get("BYTES_WRITTEN", 0))
    return f"  read {input_count_text} ({input_size}), wrote {output_count_text} ({output_size})"


def format_user_counters(totals: CounterValues) -> Iterator[str]:
    """Yield a line for each counter in `totals` that user code has created, up to a limit."""
    lines = [
        _replace_unprintable(f"{group}.{name} = {value:,}")
        for group, counters in totals.items()
        if group not in (JOB, TASK, FILE_INPUT, FILE_OUTPUT, MAPFOLD)
        for name, value in counters.items()
    ]
    yield from lines[:_MAX_USER_COUNTERS]
    if len(lines) > _MAX_USER_COUNTERS:
        yield f"and {format_count(len(lines) - _MAX_USER_COUNTERS, 'more counter')}"
