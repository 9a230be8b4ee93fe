"""Render views and progress bars as HTML, and send them to a Jupyter front end."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from uuid import uuid4

from mapfold.display.html import HtmlMarkup, render_bar, render_tag
from mapfold.display.view import Panel, Section, View

# MathJax 2 and 3 skip an element with these classes. Otherwise they would typeset the text between two `$`.
_ROOT_SELECTOR = "div.mapfold.tex2jax_ignore.mathjax_ignore"


class NotebookOutput:
    """An output of the running cell. The first `set_content` creates the output, and later calls replace it."""

    def __init__(self) -> None:
        self._display_id = uuid4().hex
        self._is_created = False

    def set_content(self, html: str, text: str) -> None:
        """Display `html`, or `text` in a front end without HTML."""
        mime_bundle = {"text/html": html, "text/plain": text}
        display = import_module("IPython.display").display
        display(mime_bundle, raw=True, display_id=self._display_id, update=self._is_created)
        self._is_created = True


def render_html(view: View) -> str:
    """Render `view` as a self-contained fragment that inherits the page's theme."""
    children = [_render_heading("div.mapfold-title", view.title, view.summary), *map(_render_section, view.sections)]
    if view.details:
        children.append(render_tag("pre.mapfold-details", view.details))
    return _render_root(*children)


def render_progress(title: str, bars: Iterable[tuple[str, float, str]]) -> str:
    """Render `title` above `bars`, each of which is a label, a completed fraction and a status text."""
    cells = []
    for label, fraction, status in bars:
        cells += [
            render_tag("span", label),
            render_bar(fraction, 1, "mapfold-fill"),
            render_tag("span.mapfold-percent", f"{fraction:.0%}"),
            render_tag("span.mapfold-caption", status),
        ]
    return _render_root(_render_heading("div.mapfold-title", title, ""), render_tag("div.mapfold-progress", *cells))


@cache
def _render_style() -> HtmlMarkup:
    return render_tag("style", HtmlMarkup(Path(__file__).with_name("view.css").read_text("utf-8")))


def _render_root(*children: HtmlMarkup) -> str:
    return str(render_tag(_ROOT_SELECTOR, _render_style(), *children))


def _render_heading(selector: str, title: str, caption: str) -> HtmlMarkup:
    return render_tag(selector, render_tag("b", title), " ", render_tag("span.mapfold-caption", caption))


def _render_section(section: Section) -> HtmlMarkup:
    heading = [_render_heading("div.mapfold-section", section.title, "")] if section.title else []
    return render_tag("div", *heading, render_tag("div.mapfold-panels", *map(_render_panel, section.panels)))


def _render_panel(panel: Panel) -> HtmlMarkup:
    children = []
    if panel.title or panel.caption:
        children.append(_render_heading("div.mapfold-heading", panel.title, panel.caption))
    if panel.rows:
        header = render_tag("tr", *(render_tag("th", name) for name in panel.columns))
        rows = (_render_row(cells, index == panel.failed_row_index) for index, cells in enumerate(panel.rows))
        children.append(render_tag("table", render_tag("thead", header), render_tag("tbody", *rows)))
    if panel.error:
        children.append(render_tag("pre", panel.error))
    variant_class = ".mapfold-wide.mapfold-error" if panel.error else ".mapfold-wide" if panel.is_wide else ""
    return render_tag(f"div.mapfold-panel{variant_class}", *children)


def _render_row(cells: Sequence[str], is_failed: bool) -> HtmlMarkup:
    # The tooltip shows what the column's width hides.
    cell_tags = (render_tag("td", render_tag("code", cell), title=cell) for cell in cells)
    return render_tag("tr.mapfold-failed" if is_failed else "tr", *cell_tags)
