"""Parse the string values of settings. Each parser raises `ValidationError` with the syntax that it expects."""

import codecs
import re
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Literal

from mapfold.errors import ValidationError

_NANOSECONDS_PER_UNIT = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86400 * 10**9,
}
_MAX_RANGE_END = 2**31 - 1


def parse_integer(text: str) -> int:
    """Parse `text` as a decimal integer, or as a hexadecimal one if it starts with `0x`."""
    match = re.fullmatch(r"[-+]?(?:[0-9]+|(0x)[0-9a-f]+)", text.strip().lower())
    if match is None:
        raise ValidationError("expected an integer")
    return int(match[0], 16 if match[1] else 10)


def require_minimum(minimum: int, parser: Callable[[str], int] = parse_integer) -> Callable[[str], int]:
    """Return a version of `parser` that rejects values below `minimum`."""

    @wraps(parser)
    def parse_bounded_integer(text: str) -> int:
        number = parser(text)
        if number < minimum:
            raise ValidationError(f"expected at least {minimum}")
        return number

    return parse_bounded_integer


def parse_float(text: str) -> float:
    try:
        return float(re.sub(r"(?<=[0-9.])[fFdD]$", "", text.strip()))  # Accept Java's suffixes, as in 0.8f.
    except ValueError:
        raise ValidationError("expected a number") from None


def parse_boolean(text: str) -> bool:
    literal = text.strip().lower()
    if literal not in ("true", "false"):
        raise ValidationError("expected true or false")
    return literal == "true"


def parse_size(text: str) -> int:
    """Parse `text` as a number of bytes, with an optional binary unit.

    >>> parse_size("512m"), parse_size("1.5 GiB"), parse_size("100")
    (536870912, 1610612736, 100)
    """
    unit_pattern = r"(?:(?=([kmgtpe]))(?:.i?|kilo|mega|giga|tera|peta|exa))?(?:b|bytes?)?"
    match = re.fullmatch(rf"([0-9]+)(\.[0-9]+)?\s*{unit_pattern}", text.strip().lower())
    if match is None:
        raise ValidationError("expected a size, such as 4096, 512m or 2g")
    unit_bytes: int = 1024 ** " kmgtpe".index(match[3] or " ")
    return int(match[1]) * unit_bytes + int(float(match[2] or 0) * unit_bytes)


def parse_reducer_count(text: str) -> int | Literal["auto"]:
    if text.strip() == "auto":
        return "auto"
    if not re.fullmatch(r"[0-9]+", text.strip()):
        raise ValidationError("expected a number of reducers, 0 for none, or auto")
    return int(text)


def parse_encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise ValidationError("expected a text encoding that Python supports, such as utf-8 or latin-1") from None
    return codecs.lookup(text).name


def parse_error_handler(text: str) -> str:
    try:
        codecs.lookup_error(text)
    except LookupError:
        raise ValidationError(
            "expected strict, replace, surrogateescape or another handler that open() accepts"
        ) from None
    return text


def parse_file_name(text: str) -> str:
    if not text or text[0] in "._" or re.search(r"[/\\\0]", text):
        raise ValidationError("expected a file name with no directory that does not start with . or _")
    return text


def parse_strings(text: str) -> list[str]:
    """Split `text` at commas and line breaks, and return the stripped, non-empty items.

    >>> parse_strings(" a, b c,,\\n d ")
    ['a', 'b c', 'd']
    """
    items = (item.strip() for item in re.split(r"[,\n]", text))
    return [item for item in items if item]


def parse_integers(text: str) -> list[int]:
    return [parse_integer(item) for item in parse_strings(text)]


def parse_duration(text: str, unit: str = "ms") -> timedelta:
    """Parse `text` as an integer with a time unit, which defaults to `unit`."""
    match = re.fullmatch(r"([-+]?[0-9]+)([a-z]*)", text.strip().lower())
    if not match or (match[2] or unit) not in _NANOSECONDS_PER_UNIT:
        raise ValidationError(f"expected an integer and one of {', '.join(_NANOSECONDS_PER_UNIT)}")
    try:
        return timedelta(microseconds=int(match[1]) * _NANOSECONDS_PER_UNIT[match[2] or unit] // 1000)
    except OverflowError:
        raise ValidationError("expected a shorter duration") from None


def parse_ranges(text: str) -> list[range]:
    """Parse `text` as a list of integers and inclusive ranges. Either end of a range may be omitted.

    >>> parse_ranges("-3, 7")
    [range(0, 4), range(7, 8)]
    """
    return [_parse_range(item) for item in parse_strings(text)]


def _parse_range(text: str) -> range:
    match = re.fullmatch(r"([0-9]*)\s*(?:(-)\s*([0-9]*))?", text)
    if match:
        start_text, dash, end_text = match.groups()
        start = int(start_text or 0)
        end = int(end_text or _MAX_RANGE_END) if dash else start
        if start <= end:
            return range(start, end + 1)
    raise ValidationError("expected integers and ascending ranges, such as 1-3,7,10-")
