"""Compiling record functions."""

from typing import Literal

from mapfold.conf.settings.base import Setting

type Mode = Literal["auto", "on", "off"]

_MODES: dict[str, Mode] = {"auto": "auto", "on": "on", "off": "off"}


def _parse_mode(text: str) -> Mode:
    mode = _MODES.get(text.strip().lower())
    if mode is None:
        raise ValueError("expected auto, on or off")
    return mode


MODE = Setting[Mode](
    "mapfold.jit",
    _parse_mode,
    "auto",
    "When to compile record functions to machine code: `auto` if the input is large enough to repay the compilation, "
    "`on` or `off`. The result is the same.",
)
