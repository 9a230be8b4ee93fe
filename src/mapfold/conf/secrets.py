"""Mask passwords and keys in settings and URLs before they are displayed."""

import re

from mapfold.secret_patterns import ASSIGNMENT, FIELD, HEADER, MASK, find_url_tokens, is_secret, mask_spans

# A value is at most one URL, so its password may contain any character.
_URL_PASSWORD = re.compile(r"(://[^/:]*:|jdbc:oracle:\w+:[^/@]*/).*@", re.DOTALL)


def mask_setting(name: str, text: str) -> str:
    """Return the value `text` of the setting `name` with its secrets masked.

    The end of an assigned secret is unknown, so the rest of `text` is masked too.

    >>> mask_setting("fs.s3a.secret.key", "k3y"), mask_setting("url", "postgresql://me:p@ss@host/db?password=a&b")
    ('***', 'postgresql://me:***@host/db?password=***')
    """
    if is_secret(name):
        return MASK
    text = _mask_from_first_secret(ASSIGNMENT, text)
    if "@" in text:
        text = _URL_PASSWORD.sub(rf"\1{MASK}@", mask_spans(text, find_url_tokens(text)))
    if not name:  # A path or URL has colons that do not separate fields.
        return text
    text = _mask_from_first_secret(FIELD, text)
    header = HEADER.search(text)
    return text[: header.start(1)] + MASK if header else text


def _mask_from_first_secret(name_pattern: re.Pattern[str], text: str) -> str:
    """Mask everything in `text` after the first match of `name_pattern` that names a secret."""
    for match in name_pattern.finditer(text):
        if is_secret(match[1]):
            return text[: match.end()] + MASK
    return text


def mask_url_password(location: str) -> str:
    """Return the path or URL `location` with its credentials masked."""
    return mask_setting("", location) if "://" in location or "jdbc:" in location else location
