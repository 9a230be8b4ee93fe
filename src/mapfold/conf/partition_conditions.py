"""Parse and evaluate the conditions that select partitions, such as `day >= 2026-01-01 and country in (NO, SE)`."""

import operator
import re
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from mapfold.errors import ArgumentTypeError, ValidationError

_WORD = r"""(?:'(?:[^']|'')*'|"(?:[^"]|"")*"|[^\s'"(),<>=!]+)"""
_CONDITION = re.compile(
    rf"\s*(?P<column>{_WORD})(?:\s*(?P<operator>[<>!=]=|[<>=])\s*(?P<literal>{_WORD})"
    rf"|\s+(?P<negation>not\s+)?in\s*\(\s*(?P<literals>{_WORD}(?:\s*,\s*{_WORD})*)?\s*\))(?:\s+and\s+(?=\S)|\s*\Z)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
_KEYWORDS = {"null": None, "true": True, "false": False}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

type _Literal = str | Decimal | bool | None


class PartitionCondition(NamedTuple):
    """A test of the partition `column`. `operator` is `in`, `not in`, or an ordering with one of `literals`."""

    column: str
    operator: str
    literals: tuple[_Literal, ...]

    def accepts_value(self, text: str | None) -> bool:
        """Return whether a directory with the decoded value `text` meets the condition. None is the null partition."""
        if self.operator not in _ORDERINGS:
            return any(_is_equal(text, literal) for literal in self.literals) == (self.operator == "in")
        if text is None:
            return False
        [literal] = self.literals
        is_numeric = isinstance(literal, Decimal)
        if is_numeric and not _NUMBER.fullmatch(text):
            raise ValidationError(
                f"the partition {self.column}={text} cannot be compared with the number {literal}. "
                "Quote the number to compare text"
            )
        return bool(_ORDERINGS[self.operator](Decimal(text) if is_numeric else text, literal))  # type: ignore[arg-type]


def _is_equal(text: str | None, literal: _Literal) -> bool:
    if text is None or literal is None:
        return text is literal
    if isinstance(literal, bool):
        return text.lower() == str(literal).lower()
    if isinstance(literal, Decimal):
        return bool(_NUMBER.fullmatch(text)) and Decimal(text) == literal
    return text == literal


def parse_conditions(text: str) -> tuple[PartitionCondition, ...]:
    """Parse `text`, which joins conditions with `and`.

    >>> [tuple(condition) for condition in parse_conditions("day >= 2026-01-01 and zip in (7, '007', null)")]
    [('day', '>=', ('2026-01-01',)), ('zip', 'in', (Decimal('7'), '007', None))]
    """
    conditions = []
    offset = 0
    while offset < len(text.rstrip()):
        match = _CONDITION.match(text, offset)
        if not match:
            raise ValidationError(
                f"expected conditions such as `day >= 2026-01-01 and country in (NO, SE)`, not {text[offset:]!r}"
            )
        symbol = match["operator"] or ("!=" if match["negation"] else "=")
        literals = tuple(map(_parse_literal, re.findall(_WORD, match["literal"] or match["literals"] or "")))
        if symbol in _ORDERINGS and not isinstance(literals[0], str | Decimal):
            raise ValidationError(f"{symbol} needs a number or text, not {match['literal']}")
        operator_name = {"=": "in", "==": "in", "!=": "not in"}.get(symbol, symbol)
        conditions.append(PartitionCondition(_unquote_word(match["column"]), operator_name, literals))
        offset = match.end()
    return tuple(conditions)


def _parse_literal(word: str) -> _Literal:
    if word.lower() in _KEYWORDS:
        return _KEYWORDS[word.lower()]
    return Decimal(word) if _NUMBER.fullmatch(word) else _unquote_word(word)


def _unquote_word(word: str) -> str:
    return word[1:-1].replace(word[0] * 2, word[0]) if word[0] in "'\"" else word


def format_conditions(selection: str | Mapping[str, Any]) -> str:
    """Return valid conditions for `selection`, which is conditions, or a value or several values for each column.

    >>> format_conditions({"day": date(2026, 1, 1), "hour": range(2), "name": "O'Neil"})
    "'day' in ('2026-01-01') and 'hour' in (0, 1) and 'name' in ('O''Neil')"
    """
    if isinstance(selection, str):
        parse_conditions(selection)
        return selection
    if not isinstance(selection, Mapping):
        raise ArgumentTypeError(f"partitions= is a dict from column to values, or a string, not {selection!r}")
    conditions = []
    for column, values in selection.items():
        has_several_values = isinstance(values, Iterable) and not isinstance(values, str | bytes)
        literals = map(_format_literal, values if has_several_values else [values])
        conditions.append(f"{_format_literal(str(column))} in ({', '.join(literals)})")
    return " and ".join(conditions)


def _format_literal(value: Any) -> str:
    if callable(value):
        raise ArgumentTypeError('partitions= takes no function. For a range, pass a string such as "day >= 2026-01-01"')
    if value is None:
        return "null"
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    if not isinstance(value, str | bytes | date) and (_NUMBER.fullmatch(text) or text.lower() in _KEYWORDS):
        return text
    return "'" + text.replace("'", "''") + "'"
