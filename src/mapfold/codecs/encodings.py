"""Reject a file whose first bytes contradict `mapfold.input.encoding`. The encoding is never switched silently."""

import codecs
import re
from collections.abc import Mapping

from mapfold.codecs.signatures import HEAD_BYTES
from mapfold.conf.settings import DELIMITER, ENCODING
from mapfold.errors import InputError

# UTF-32 comes first, because its little-endian BOM starts with UTF-16's.
_WIDE_ENCODINGS = "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"
_BYTE_ORDER_MARKS = {encoding: "\ufeff".encode(encoding) for encoding in ("utf-8", *_WIDE_ENCODINGS)}
_NON_TEXT_CHARACTER = re.compile("[\x00\x02-\x08\x0e-\x19\ufffe\uffff]")
_CONTROL_BYTE = re.compile(rb"[\x01-\x09\x0b\x0c\x0e-\x1f]")


def check_encoding(head: bytes, path: str, conf: Mapping[str, str]) -> None:
    """Raise `InputError` if `head`, the start of the file at `path`, is not in the configured encoding."""
    if b"\0" not in head and not head.startswith(tuple(_BYTE_ORDER_MARKS.values())):
        return
    bom_encoding = next((name for name, bom in _BYTE_ORDER_MARKS.items() if head.startswith(bom)), None)
    configured_encoding = ENCODING.get_value(conf).removesuffix("-sig")
    if bom_encoding:
        family = bom_encoding[:6]
        if configured_encoding not in (bom_encoding, family):
            raise InputError(
                f"the file starts with {family.upper()}'s byte order mark, but {ENCODING.name} is "
                f"{configured_encoding}. Set {ENCODING.name}={family}",
                path,
                0,
            )
        return
    if (configured_encoding == "utf-8" and ENCODING.name in conf) or "\0" in (DELIMITER.get_value(conf) or ""):
        return  # The job declares that these NUL bytes are data.
    if configured_encoding in _WIDE_ENCODINGS and "\n" in _decode_head(head, configured_encoding):
        return
    for encoding in _WIDE_ENCODINGS:
        if _is_wide_text(head, encoding):
            if encoding != configured_encoding:
                raise InputError(
                    f"the file is {encoding.upper()} without a byte order mark, but {ENCODING.name} is "
                    f"{configured_encoding}. Set {ENCODING.name}={encoding}, or to utf-8 explicitly if the NUL "
                    "bytes are data",
                    path,
                    0,
                )
            return


def _decode_head(head: bytes, encoding: str) -> str:
    """Return `head` as text, or "" if it is not valid in `encoding`."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head, final=len(head) < HEAD_BYTES)
    except UnicodeDecodeError:
        return ""


def _is_wide_text(head: bytes, encoding: str) -> bool:
    """Return whether `head` is text in `encoding`, and not plausible as UTF-8 with a few NUL characters."""
    text = _decode_head(head, encoding)
    if len(text) < 2 or _NON_TEXT_CHARACTER.search(text):
        return False
    latin_character_count = len(text.encode("latin-1", "ignore"))
    if 2 * latin_character_count > len(text):
        return True
    # Other scripts: every line feed is aligned to a code unit, and the other bytes are not UTF-8 text.
    if not 0 < text.count("\n") == head.count("\n".encode(encoding)):
        return False
    return not _decode_head(head, "utf-8") or 5 * len(_CONTROL_BYTE.findall(head)) > len(head) - head.count(0)
