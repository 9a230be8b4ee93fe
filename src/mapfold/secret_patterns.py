"""The patterns that recognise secrets, shared by settings, locations, messages and the history."""

import re
from collections.abc import Iterable, Iterator

MASK = "***"

Span = tuple[int, int]

_CERTAIN_NAME = re.compile(
    r"passw|passphrase|secret(?!ar)|(?:access|account|api|encryption|private)[._-]?(?:key|token$)"
    r"|(?:pwd|credentials?|[._-]pass)$",
    re.IGNORECASE,
)
# A name such as `lookup.key` may hold a secret, but more often holds an ordinary word.
_POSSIBLE_NAME = re.compile(
    r"(?:token|signature|^sig)$|^(?!mapfold\.|mapreduce\.).*[._-]key$",  # Not the key of a pair.
    re.IGNORECASE,
)
# These names denote a column, or a property of a secret such as `PASSWORD_MIN_LENGTH`.
_ORDINARY_NAME = re.compile(
    r"(?:^|[._-])(?:join|sort|partition|group|split|order|foreign|row|shard)[._-]key$"
    r"|[._-](?:length|backend|enabled|required|timeout|ttl|column|field)$",
    re.IGNORECASE,
)
# As in a URL's query, a connection string or a Java option.
ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+)\s*=")
# As in an HTTP header, JSON or YAML.
FIELD = re.compile(r"""(?<![\w./-])([\w.-]+)["']?\s*:""")
_VALUE = re.compile(r"""\s*(?:b?"([^"\n]{1,8192})|b?'([^'\n]{1,8192})|([^\s&;,"'()\[\]{}=]{1,8192}=*))""")
HEADER = re.compile(
    r"""(?:\b(?:authorization|cookie)["']?\s*[:=]\s*["']?(?:(?:basic|bearer|digest|negotiate|token)\s+)?"""
    r"""|\bbearer\s+)([^\s"',;]*(?:;\s*[\w.-]+=[^\s"',;]*)*)""",
    re.IGNORECASE,
)
_URL_USER = re.compile(r"""(?i)(?:(https?|wss?)://|://)([^/:@\s"']+)(:[^\s/]*)?@""")
_URL_PASSWORD = re.compile(r"(?:://[^/:@\s]*:|jdbc:oracle:\w+:[^/@\s]{0,128}/)([^\s/]+)@")
_WORDS = re.compile(r"[\W_]*+(?:(?:[A-Z]?[a-z]++|[A-Z]++)(?:[\W_]++|$))*+")
# Every header and name above contains one of these, so a substring search rules out most text.
_KEYWORDS = "pass", "pwd", "secret", "key", "token", "credential", "sig", "authorization", "cookie", "bearer"
_MIN_TOKEN_LENGTH = 8
_LONG_TOKEN_LENGTH = 20


def is_secret(name: str) -> bool:
    """Return whether a setting, variable or field called `name` may hold a secret."""
    return is_certain_secret(name) or (_POSSIBLE_NAME.search(name) is not None and not _ORDINARY_NAME.search(name))


def is_certain_secret(name: str) -> bool:
    """Return whether the value of `name` is a secret even if it looks like an ordinary word."""
    return _CERTAIN_NAME.search(name) is not None and not _ORDINARY_NAME.search(name)


def is_plain_text(text: str) -> bool:
    """Return whether `text` consists of words and punctuation, unlike a generated token."""
    return _WORDS.fullmatch(text) is not None


def find_url_tokens(text: str) -> Iterator[Span]:
    """Yield the span of each token in `text` that is in a URL's user name field, as in `https://TOKEN@host`."""
    for match in _URL_USER.finditer(text):
        web_scheme, user, password = match.groups()
        is_only_credential = web_scheme and password in (None, ":") and len(user) >= _MIN_TOKEN_LENGTH
        if is_only_credential or (len(user) >= _LONG_TOKEN_LENGTH and not is_plain_text(user)):
            yield match.span(2)


def find_secret_spans(text: str, is_setting: bool = False) -> Iterator[Span]:
    """Yield the spans of `text` that their context marks as secrets.

    In arbitrary text, `password=password` is source code and `token=the` is data, so a value must also look
    generated. If `is_setting`, a name that certainly denotes a secret is sufficient.
    """
    if "@" in text:
        yield from find_url_tokens(text)
        yield from (match.span(1) for match in _URL_PASSWORD.finditer(text))
    if not any(map(text.lower().__contains__, _KEYWORDS)):
        return
    for match in HEADER.finditer(text):
        if len(match[1]) >= _MIN_TOKEN_LENGTH and (is_setting or not is_plain_text(match[1])):
            yield match.span(1)
    for separator, pattern in ("=", ASSIGNMENT), (":", FIELD):
        for match in pattern.finditer(text) if separator in text else ():
            value_match = _VALUE.match(text, match.end()) if is_secret(match[1]) else None
            if value_match and value_match.lastindex:
                start, end = value_match.span(value_match.lastindex)
                if _is_secret_value(match[1], text[start:end], is_setting):
                    yield start, end


def _is_secret_value(name: str, value: str, is_setting: bool) -> bool:
    is_certain = is_certain_secret(name) or (is_setting and name.lower().endswith("token"))
    if is_certain and is_setting:
        return True
    if not is_setting and not is_certain and name.lower().endswith("key"):
        return False  # Records have fields such as `order_key`, and error messages must show their values.
    min_length = _MIN_TOKEN_LENGTH if is_certain or is_setting else _LONG_TOKEN_LENGTH
    return len(value) >= min_length and not is_plain_text(value)


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace each of `spans` in `text` with the mask. Overlapping spans become one mask."""
    parts: list[str] = []
    offset = 0
    for start, end in sorted(spans):
        if start > offset or not parts:
            parts += [text[offset:start], MASK]
        offset = max(offset, end)
    return "".join([*parts, text[offset:]])


def mask_secrets(text: str) -> str:
    """Mask the secrets that the patterns match in `text`. Truncate afterwards, since the patterns need context.

    >>> mask_secrets("GET https://me:hush@host/?api_key=4f9a77c1&token=the")
    'GET https://me:***@host/?api_key=***&token=the'
    """
    return mask_spans(text, find_secret_spans(text))
