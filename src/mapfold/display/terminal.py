"""Render views as text tables."""

import io
import shutil
from itertools import batched

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from mapfold.display.text import escape_control_characters
from mapfold.display.view import Panel, View

_DEFAULT_SIZE = (120, 24)
_MIN_PANEL_WIDTH = 28
_PANEL_GAP = 2


def render_text(view: View) -> str:
    """Render `view` for the terminal's width, with no escape sequences."""
    buffer = io.StringIO()
    width = shutil.get_terminal_size(_DEFAULT_SIZE).columns
    console = Console(file=buffer, width=width, color_system=None, force_jupyter=False, force_terminal=False)
    console.print(_make_heading(view.title, view.summary))
    for section in view.sections:
        if section.title:
            console.print(_make_text(f"\n{section.title}"))
        wide_count = sum(panel.is_wide for panel in section.panels)
        fits_one_row = width >= _MIN_PANEL_WIDTH * (len(section.panels) + max(wide_count - 1, 0))
        panels_per_row = len(section.panels) if fits_one_row else 2
        for panels in batched(section.panels, panels_per_row, strict=False):
            grid = Table.grid(padding=(0, _PANEL_GAP))
            grid.add_row(*map(_render_panel, panels))
            console.print("", grid)
        for panel in section.panels:
            if "\n" in panel.error:  # A traceback needs the full width.
                console.print(_make_text(f"\n{panel.error}"))
    if view.details:
        console.print(_make_text(f"\n{view.details}"))
    return "\n".join(line.rstrip() for line in buffer.getvalue().rstrip().split("\n"))


def _make_text(text: str, is_cell: bool = False) -> Text:
    """Wrap `text` so that rich does not interpret it as markup. A cell is truncated, and other text is wrapped."""
    return Text(escape_control_characters(text), no_wrap=is_cell, overflow="ellipsis" if is_cell else "fold")


def _make_heading(title: str, caption: str) -> Text:
    return _make_text(": ".join(filter(None, (title, caption))))


def _render_panel(panel: Panel) -> RenderableType:
    children: list[RenderableType] = []
    if panel.title or panel.caption:
        children.append(_make_heading(panel.title, panel.caption))
    if panel.rows:
        columns = (Column(_make_text(name, is_cell=True)) for name in panel.columns)
        table = Table(*columns, box=box.ROUNDED)
        for index, cells in enumerate(panel.rows):
            marker = "✗ " if index == panel.failed_row_index else ""
            table.add_row(*(_make_text(cell, is_cell=True) for cell in (marker + cells[0], *cells[1:])))
        children.append(table)
    if panel.error:
        children.append(_make_text(panel.error.partition("\n")[0]))
    return Group(*children)
