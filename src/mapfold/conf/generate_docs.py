"""The reference page, from the declarations: `python -m mapfold.conf.generate_docs > docs/settings.md`."""

import inspect
import json
from typing import Any, get_args, get_origin

from mapfold.conf import parsers
from mapfold.conf.settings import SECTIONS
from mapfold.conf.settings.base import Setting

_HEAD = """# Settings

Every setting that Mapfold reads. [Configuration](configuration.md) tells how to set one. A size is a number of
bytes, with an optional binary unit such as `512m`; a list has commas between its items.

<!-- Made by `python -m mapfold.conf.generate_docs > docs/settings.md`. Edit src/mapfold/conf/settings/ instead. -->
"""
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "list", tuple: "list"}


def render_settings_page() -> str:
    lines = [_HEAD]
    for section in SECTIONS:
        # By name, since a module may have imported another's setting.
        source = inspect.getsource(section)
        found = [item for item in vars(section).values() if isinstance(item, Setting) and f'"{item.name}"' in source]
        title = (section.__doc__ or "").splitlines()[0].rstrip(".")
        lines += [f"## {title}", "", "| Name | Type | Default | Meaning |", "| --- | --- | --- | --- |"]
        lines += [*map(_row, found), ""]
    return "\n".join(lines)


def _row(setting: Setting[Any]) -> str:
    # As in JSON, so that a tab can be seen.
    text = setting.default_text
    default = f"`{text if text.isprintable() else json.dumps(text)[1:-1]}`" if text else ""
    cells = f"`{setting.name}`", _type(setting), default, setting.description
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _type(setting: Setting[Any]) -> str:
    if (parser := inspect.unwrap(setting.parser)) is parsers.parse_size:
        return "size"
    returned = getattr(parser, "__annotations__", {}).get("return")
    kinds = [returned, get_origin(returned), *get_args(returned), type(setting.default)]
    return next((_TYPES[kind] for kind in kinds if kind in _TYPES), "text")


if __name__ == "__main__":
    print(render_settings_page(), end="")
