"""HTML builders that escape every string except those of type `HtmlMarkup`."""

from collections.abc import Iterable, Sequence
from html import escape

from mapfold.display.text import escape_control_characters


class HtmlMarkup(str):
    """Markup that is inserted into a page without escaping."""

    __slots__ = ()


def render_tag(selector: str, *children: str, **attributes: str) -> HtmlMarkup:
    """Render an element with `children` and the non-empty `attributes`. `selector` is a tag name with CSS classes.

    >>> print(render_tag("p.note", "<b>", render_tag("i", "&"), title='"'))
    <p class="note" title="&quot;">&lt;b&gt;<i>&amp;</i></p>
    """
    tag_name, *css_classes = selector.split(".")
    attributes = {"class": " ".join(css_classes), **attributes}
    attribute_markup = "".join(f' {name}="{_escape_text(value)}"' for name, value in attributes.items() if value)
    content = "".join(child if isinstance(child, HtmlMarkup) else _escape_text(child) for child in children)
    return HtmlMarkup(f"<{tag_name}{attribute_markup}>{content}</{tag_name}>")


def _escape_text(text: str) -> str:
    return escape(escape_control_characters(text))


def render_note(text: str) -> HtmlMarkup:
    return render_tag("p.note", text)


def render_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> HtmlMarkup:
    """Render `rows` as a table. A name in `columns` that starts with ">" marks a numeric column."""
    css_classes = [".number" if name.startswith(">") else "" for name in columns]

    def render_row(tag_name: str, values: Iterable[str]) -> HtmlMarkup:
        cells = (render_tag(tag_name + css_class, value) for css_class, value in zip(css_classes, values, strict=True))
        return render_tag("tr", *cells)

    header = render_row("th", (name.lstrip(">") for name in columns))
    return render_tag("div.scroll", render_tag("table", header, *(render_row("td", row) for row in rows)))


def render_bar(value: float, max_value: float, css_class: str) -> HtmlMarkup:
    """Render a bar whose width is `value` relative to `max_value`, in the colour of `css_class`."""
    return render_tag("div.bar", render_tag(f"i.{css_class}", style=f"width:{value / (max_value or 1):.1%}"))
