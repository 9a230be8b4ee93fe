"""Convert users' values and text to strings that are bounded in length and safe to display."""

import re
import reprlib
from itertools import islice
from typing import Any

from mapfold.errors import redact_ends

_MAX_VALUE_LENGTH = 200
# Control characters except tab and line feed, bidirectional formatting characters, and surrogates.
_UNSAFE_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    r"""Return `text` with every character that could control a terminal replaced by its escape sequence.

    >>> print(escape_control_characters("\x1b[2Jé"))
    \x1b[2Jé
    """
    return _UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def truncate_text(text: str, max_length: int = _MAX_VALUE_LENGTH) -> str:
    """Mask the secrets in `text`, and replace whatever follows its first `max_length` characters with an ellipsis."""
    text = redact_ends(text, max_length)
    return text if len(text) <= max_length else f"{text[:max_length]}…"


class _CellRepr(reprlib.Repr):
    """A bounded repr that preserves the order of a dict's items and the start of a long value."""

    def repr_str(self, value: str, level: int) -> str:
        return repr(truncate_text(value))

    def repr_bytes(self, value: bytes, level: int) -> str:
        return repr(value[:_MAX_VALUE_LENGTH])

    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        shown_items = islice(value.items(), self.maxdict if level > 0 else 0)
        texts = [f"{self.repr1(key, level - 1)}: {self.repr1(member, level - 1)}" for key, member in shown_items]
        if len(texts) < len(value):
            texts.append(self.fillvalue)
        return f"{{{', '.join(texts)}}}"


# The limit for other objects is high because `truncate_text` must see a secret in full to mask it.
_CELL_REPR = _CellRepr(maxlevel=3, maxtuple=10, maxlist=10, maxdict=10, maxother=20_000, fillvalue="…")


def format_value(value: object) -> str:
    """Return the repr of `value` for a table cell: on one line, truncated, and with secrets masked.

    >>> print(format_value({"word": "a", "offsets": list(range(1000))}))
    {'word': 'a', 'offsets': [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, …]}
    """
    return truncate_text(_CELL_REPR.repr(value).replace("\n", " "))
