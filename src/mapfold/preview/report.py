"""The outcome of a preview, and its presentation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from mapfold.counters import CounterValues, get_bad_record_count
from mapfold.display.text import format_value, truncate_text
from mapfold.display.view import Displayable, Panel, Section, View, format_view, tabulate_pairs
from mapfold.driver.console import format_count, format_user_counters
from mapfold.errors import Failure, truncated_repr

SHOWN_VALUE_COUNT = 11  # One more than a cell displays, which then ends with an ellipsis.
_MAX_NAMED_OUTPUTS = 4
# The title of each stage, and the noun for its rows.
_STAGES = ("Input", "record"), ("Map output", "pair"), ("Groups", "group"), ("Results", "pair")


class GroupSample(NamedTuple):
    """The `value_count` of one group, and its `first_values`."""

    value_count: int
    first_values: list[Any]

    def __repr__(self) -> str:
        values_text = format_value(self.first_values)
        is_complete = self.value_count < SHOWN_VALUE_COUNT
        return values_text if is_complete else f"{self.value_count:,} values: {values_text}"


@dataclass
class PreviewStep:
    """The sample at each stage of one job. A stage is None if the job lacks it, or failed before completing it.

    Attributes:
        name: The job's name.
        is_map_only: Whether the job has no reduce phase.
        records: The input pairs.
        map_output: The pairs that the mapper wrote.
        groups: Each key that the reducer received, with its `value_count` and `first_values`.
        results: The pairs that the reducer wrote.
        named_outputs: The pairs of each named output.
        failure: The error that ended the preview, if any.
    """

    name: str
    is_map_only: bool
    records: list[tuple[Any, Any]] | None = None
    map_output: list[tuple[Any, Any]] | None = None
    groups: list[tuple[Any, GroupSample]] | None = None
    results: list[tuple[Any, Any]] | None = None
    named_outputs: dict[str, list[tuple[Any, Any]]] = field(default_factory=dict)
    failure: Failure | None = None


@dataclass(frozen=True, repr=False)
class Preview(Displayable):
    """What a job or a chain did with a sample. A notebook displays it as HTML, and `str` returns text tables.

    Attributes:
        steps: The stages of each job that ran.
        counters: The sums over the sample, as `{group: {name: value}}`.
        is_full_input: Whether every input record passed through every stage.
        row_count: The number of rows that each stage displays.
    """

    steps: list[PreviewStep]
    counters: CounterValues
    is_full_input: bool
    row_count: int

    @property
    def failure(self) -> Failure | None:
        """The error that ended the preview, with its record, or None."""
        return self.steps[-1].failure

    def __repr__(self) -> str:
        return format_view(self._build_view())

    def _build_view(self) -> View:
        sections = []
        for number, step in enumerate(self.steps, 1):
            title = f"Step {number}: {truncate_text(step.name)}" if len(self.steps) > 1 else ""
            sections.append(Section(_tabulate_stages(step, self.row_count), title))
            if step.named_outputs:
                sections.append(Section(_tabulate_named_outputs(step.named_outputs, self.row_count)))
        record_count = format_count(len(self.steps[0].records or ()), "record")
        if self.failure:
            summary = f"failed on a sample of {record_count}"
        elif self.is_full_input:
            summary = f"a sample of {record_count}, which is the whole input"
        else:
            summary = f"a sample of {record_count}, so totals are partial"
        bad_record_count = get_bad_record_count(self.counters)
        if bad_record_count:
            summary += f"; {format_count(bad_record_count, 'bad record')} skipped"
        details = "\n".join(map(truncate_text, format_user_counters(self.counters)))
        return View(f"Preview of {truncate_text(self.steps[0].name)}", summary, sections, details)


def _tabulate_stages(step: PreviewStep, row_count: int) -> list[Panel]:
    """Return a panel for each completed stage of `step`, followed by one for its failure."""
    stages = [step.records, step.map_output, *([] if step.is_map_only else [step.groups, step.results])]
    completed_stages = [pairs for pairs in stages if pairs is not None]
    panels = []
    for (title, noun), pairs in zip(_STAGES, completed_stages, strict=False):
        is_last_stage = pairs is completed_stages[-1]
        failed_index = _find_failed_pair(pairs, step.failure) if step.failure and is_last_stage else None
        start = max((failed_index or 0) - row_count + 1, 0)  # The failed row must be among those shown.
        panel = _tabulate_range(pairs, start, row_count, title, noun)
        panels.append(panel._replace(failed_row_index=None if failed_index is None else failed_index - start))
    if step.failure:
        title, _ = _STAGES[len(panels)]
        panels.append(Panel(title, "failed", error=str(step.failure)))
    return panels


def _tabulate_named_outputs(outputs: Mapping[str, list[tuple[Any, Any]]], row_count: int) -> list[Panel]:
    shown_outputs = islice(outputs.items(), _MAX_NAMED_OUTPUTS)
    panels = [_tabulate_range(pairs, 0, row_count, f"Output {name}", "pair") for name, pairs in shown_outputs]
    if len(outputs) > len(panels):
        panels.append(Panel(caption=f"and {format_count(len(outputs) - len(panels), 'more output')}"))
    return panels


def _tabulate_range(pairs: Sequence[tuple[Any, Any]], start: int, row_count: int, title: str, noun: str) -> Panel:
    shown_pairs = pairs[start : start + row_count]
    caption = format_count(len(pairs), noun)
    if len(shown_pairs) < len(pairs):
        caption = f"{start + 1}-{start + len(shown_pairs)} of {len(pairs):,}"
    panel = tabulate_pairs(shown_pairs, title, caption)
    return panel._replace(columns=("key", "values")) if noun == "group" else panel


def _find_failed_pair(pairs: Sequence[tuple[Any, Any]], failure: Failure) -> int | None:
    """Return the index of the pair or the group that `failure` describes, if it is among `pairs`."""
    for index, (key, value) in enumerate(pairs):
        if isinstance(value, GroupSample):
            is_match = (failure.record or "").startswith(f"key {truncated_repr(key)}, ")
        elif type(key) is int and key == failure.offset:  # A failure omits a key that equals the offset.
            is_match = failure.record == truncated_repr(value)
        else:
            is_match = failure.record == truncated_repr((key, value))
        if is_match:
            return index
    return None
