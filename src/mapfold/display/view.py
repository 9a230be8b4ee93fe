"""The description of what to display, independent of the medium. All of its strings are plain text."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from mapfold.display.text import format_value, truncate_text

DEFAULT_ROW_COUNT = 10
_MAX_COLUMN_COUNT = 12
_MAX_NARROW_ROW_LENGTH = 40


class Panel(NamedTuple):
    """One table of a view.

    Attributes:
        title: The heading above the table.
        caption: A short remark beside the heading, such as the row count.
        columns: The column names.
        rows: The cells of each row.
        failed_row_index: The row to highlight as the cause of an error.
        error: An error message or a traceback, which is shown below the rows.
    """

    title: str = ""
    caption: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    failed_row_index: int | None = None
    error: str = ""

    @property
    def is_wide(self) -> bool:
        """Whether the panel needs more than an equal share of its section's width."""
        return any(sum(map(len, cells)) > _MAX_NARROW_ROW_LENGTH for cells in self.rows)


class Section(NamedTuple):
    """The `panels` that are shown side by side, under an optional `title`."""

    panels: Sequence[Panel]
    title: str = ""


class View(NamedTuple):
    """A `title`, a one-line `summary`, `sections` of tables, and preformatted `details` below them."""

    title: str
    summary: str = ""
    sections: Sequence[Section] = ()
    details: str = ""


class Displayable(ABC):
    """Base class for an object that IPython displays as its view."""

    @abstractmethod
    def _build_view(self) -> View:
        """Describe this object. IPython calls this implicitly, so it must not start expensive work."""

    def _repr_html_(self) -> str:
        from mapfold.display.notebook import render_html

        return render_html(self._build_view())

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(format_view(self._build_view()))


def tabulate_pairs(pairs: Sequence[tuple[Any, Any]], title: str = "", caption: str = "") -> Panel:
    """Return a panel with a key and a value column for `pairs`."""
    rows = [(format_value(key), format_value(value)) for key, value in pairs]
    return Panel(title, caption, ("key", "value"), rows)


def tabulate_elements(elements: Sequence[Any], title: str = "", caption: str = "") -> Panel:
    """Return a panel for `elements`, with a column for each field if all are pairs, or dicts with the same keys."""
    if all(type(element) is tuple and len(element) == 2 for element in elements):
        return tabulate_pairs(elements, title, caption)
    first_element = elements[0]
    is_table = all(type(element) is dict and element.keys() == first_element.keys() for element in elements)
    if not is_table or not 0 < len(first_element) <= _MAX_COLUMN_COUNT:
        return Panel(title, caption, ("value",), [(format_value(element),) for element in elements])
    columns = [truncate_text(name) if isinstance(name, str) else format_value(name) for name in first_element]
    rows = [[format_value(element[name]) for name in first_element] for element in elements]
    return Panel(title, caption, columns, rows)


def format_view(view: View) -> str:
    """Format `view` as text tables that fit the terminal's width."""
    from mapfold.display.terminal import render_text  # Importing rich would delay every job's start.

    return render_text(view)


def show_view(view: View) -> None:
    """Display `view` now: as HTML in a notebook, and otherwise on stdout."""
    if not is_notebook():
        print(format_view(view))
        return
    from mapfold.display.notebook import NotebookOutput, render_html

    NotebookOutput().set_content(render_html(view), format_view(view))


def get_ipython_shell() -> object | None:
    """Return the IPython shell that runs this code, if any, without importing IPython."""
    ipython_module = sys.modules.get("IPython")
    return ipython_module and ipython_module.get_ipython()


def is_interactive() -> bool:
    """Return whether this process displays the value of an expression, as IPython and the Python prompt do."""
    return get_ipython_shell() is not None or hasattr(sys, "ps1")


def is_notebook() -> bool:
    """Return whether this process is a Jupyter kernel."""
    return hasattr(get_ipython_shell(), "kernel")
