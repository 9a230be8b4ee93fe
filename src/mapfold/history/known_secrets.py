"""Find known secret values in text, even after it has been escaped, encoded, truncated or wrapped."""

import base64
import html
import json
import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote

from mapfold.secret_patterns import Span, is_plain_text

# Masking every occurrence of a shorter string would garble the text, and so reveal the string.
_MIN_LENGTH = 4
# A substring of a secret is masked anywhere from this length,
_FRAGMENT_LENGTH = 2 * _MIN_LENGTH
# or from this length if the substring consists of ordinary words, as the start of "password123" does.
_PLAIN_FRAGMENT_LENGTH = 16
_BLOCK_PATTERN = re.compile(f".{{{_MIN_LENGTH}}}", re.DOTALL)
# `int` truncates its argument in an error message without an ellipsis.
_TRUNCATION_PATTERN = re.compile(r"\n?(?:\.\.\.|…)\n?|(?<=invalid literal for int\(\)).*")
_LINE_PATTERN = re.compile(r"""^[ \t'"(]*+(.*[^\s'")\\])""", re.MULTILINE)


class KnownSecrets:
    """Matches the secret `values`, and their fragments, since libraries and user code may truncate text."""

    def __init__(self, values: Iterable[str]) -> None:
        # Output is redacted line by line.
        lines = {line.strip() for value in values for line in value.splitlines()}
        secrets = {line for line in lines if len(line) >= _MIN_LENGTH and line not in ("true", "false")}
        encodings = {encoding for secret in secrets for encoding in _encode_secret(secret)}
        # Fragment matching covers the long encodings, and is cheaper to build than a pattern.
        exact_values = secrets | {encoding for encoding in encodings if len(encoding) < _PLAIN_FRAGMENT_LENGTH}
        patterns = ["".join(map(_build_escape_pattern, value)) for value in sorted(exact_values, key=len, reverse=True)]
        self._exact_pattern = re.compile("|".join(patterns) or "(?!)")
        self._blocks = _collect_substrings(encodings, _MIN_LENGTH)
        self._fragments = _collect_substrings(encodings, _FRAGMENT_LENGTH)
        lengths = range(_MIN_LENGTH, _PLAIN_FRAGMENT_LENGTH)
        self._prefixes = {encoding[:length] for encoding in encodings for length in lengths}
        self._suffixes = {encoding[-length:] for encoding in encodings for length in lengths}

    def find_spans(self, text: str) -> Iterator[Span]:
        """Yield the spans of `text` that contain a secret or a fragment of a secret. Spans may overlap."""
        yield from (match.span() for match in self._exact_pattern.finditer(text))
        if not self._blocks:
            return
        # Every fragment contains an aligned block, so this rules out most text without a Python loop.
        if not self._blocks.isdisjoint(_BLOCK_PATTERN.findall(text)):
            yield from self._find_fragments(text)
        for match in _TRUNCATION_PATTERN.finditer(text):
            for offset in match.span():
                yield from self._find_prefixes(text, offset)
            yield from self._find_suffixes(text, match.end())
        for match in _LINE_PATTERN.finditer(text):  # `textwrap` and `pprint` may have split a secret here.
            for start, end in (*self._find_suffixes(text, match.start(1)), *self._find_prefixes(text, match.end(1))):
                if not (is_plain_text(text[start:end]) or text[start:end].isdigit()):
                    yield start, end

    def _find_fragments(self, text: str) -> Iterator[Span]:
        spans: list[Span] = []
        for offset in range(len(text) - _FRAGMENT_LENGTH + 1):
            end = offset + _FRAGMENT_LENGTH
            if text[offset:end] in self._fragments:
                start = spans.pop()[0] if spans and spans[-1][1] == end - 1 else offset
                spans.append((start, end))
        for start, end in spans:
            if end - start >= _PLAIN_FRAGMENT_LENGTH or not is_plain_text(text[start:end]):
                yield start, end

    def _find_prefixes(self, text: str, end: int) -> Iterator[Span]:
        if text[max(end - _MIN_LENGTH, 0) : end] in self._blocks:
            starts = range(max(end - _PLAIN_FRAGMENT_LENGTH, 0), end)
            yield from ((start, end) for start in starts if text[start:end] in self._prefixes)

    def _find_suffixes(self, text: str, start: int) -> Iterator[Span]:
        if text[start : start + _MIN_LENGTH] in self._blocks:
            ends = range(start, min(start + _PLAIN_FRAGMENT_LENGTH, len(text) + 1))
            yield from ((start, end) for end in ends if text[start:end] in self._suffixes)


def _encode_secret(secret: str) -> set[str]:
    """Return the forms that `secret` takes in reprs, JSON, URLs, HTML, shell commands and Base64."""
    if secret.startswith("/") and os.path.isdir("/" + secret.split("/")[1]):
        return set()  # The path of a key file shares its directories with paths that messages must show.
    data = secret.encode(errors="backslashreplace")
    encodings = {secret, repr(secret)[1:-1], ascii(secret)[1:-1], repr(data)[2:-1], json.dumps(secret)[1:-1]}
    encodings |= {quote(data), quote(data, safe=""), quote_plus(data), unquote(secret), html.escape(secret)}
    encodings.add(secret.replace("'", "'\"'\"'"))  # The escaping of `shlex.quote`.
    for offset in range(3):  # Base64 encodes groups of three bytes, and the secret may start anywhere in one.
        aligned_length = (len(data) - offset) // 3 * 3
        if aligned_length >= 6:
            encodings.add(base64.b64encode(data[offset : offset + aligned_length]).decode())
    return {encoding for encoding in encodings if len(encoding) >= _MIN_LENGTH}


def _collect_substrings(texts: Iterable[str], length: int) -> set[str]:
    return {text[offset : offset + length] for text in texts for offset in range(len(text) - length + 1)}


def _build_escape_pattern(character: str) -> str:
    """Return a pattern for `character` after any number of reprs, each of which escapes it again."""
    if character in "\\'\"":
        return r"\\{0,8}" + re.escape(character)
    if character.isprintable():
        return re.escape(character)
    return rf"(?:{re.escape(character)}|\\+{repr(character)[2:-1]})"
