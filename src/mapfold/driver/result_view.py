"""Describe a `Result` for display: its first pairs, and a summary of its run."""

from itertools import islice
from typing import TYPE_CHECKING

from mapfold.counters import get_bad_file_count, get_bad_record_count
from mapfold.display.text import truncate_text
from mapfold.display.view import DEFAULT_ROW_COUNT, Panel, Section, View, tabulate_elements, tabulate_pairs
from mapfold.driver.console import format_count, format_user_counters

if TYPE_CHECKING:
    from mapfold.driver.result import Result


def build_result_view(result: Result) -> View:
    """Return the view of `result`, for which only the start of its output is read."""
    facts = [f"{format_count(len(result.steps), 'job')} in {result.seconds:.1f} s"]
    bad_record_count = get_bad_record_count(result.counters)
    if bad_record_count:
        facts.append(f"{format_count(bad_record_count, 'bad record')} skipped")
    bad_file_count = get_bad_file_count(result.counters)
    if bad_file_count:
        facts.append(f"{format_count(bad_file_count, 'unreadable file')} skipped")
    if result.output:
        facts.append(f"output in {result.output}")
    title = f"Result of {truncate_text(result.steps[-1].name)}"
    details = "\n".join(map(truncate_text, format_user_counters(result.counters)))
    return View(title, ", ".join(facts), [Section([_tabulate_first_pairs(result)])], details)


def _tabulate_first_pairs(result: Result) -> Panel:
    try:
        pairs = list(islice(result.read(), DEFAULT_ROW_COUNT + 1))
    except Exception as error:  # The output may have been deleted, or its format may have no reader.
        return Panel(caption="the output cannot be read", error=truncate_text(f"{type(error).__name__}: {error}", 1000))
    shown_pairs = pairs[:DEFAULT_ROW_COUNT]
    caption = ("first " if len(pairs) > len(shown_pairs) else "") + format_count(len(shown_pairs), "row")
    if all(key is None and type(value) is dict for key, value in shown_pairs):
        return tabulate_elements([value for _, value in shown_pairs], caption=caption)
    return tabulate_pairs(shown_pairs, caption=caption)
