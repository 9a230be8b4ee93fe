"""Mask passwords and keys in console output, event logs and exceptions."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from mapfold.conf.configuration import Configuration
from mapfold.counters import FILE_INPUT, FILE_OUTPUT, JOB, MAPFOLD, TASK, CounterValues, merge_counters
from mapfold.errors import Failure
from mapfold.history.known_secrets import KnownSecrets
from mapfold.scheduler.events import Event
from mapfold.secret_patterns import find_secret_spans, is_certain_secret, is_secret, mask_spans

_MAX_CACHED_TEXT_LENGTH = 100
_MAX_CACHED_TEXT_COUNT = 1000
_MAX_STATUS_LENGTH = 200
# Mapfold generates these event fields and reads them back. Every other field is redacted, including any new one.
_INTERNAL_FIELDS = frozenset(
    ["attempt", "corrupt_outputs", "digest", "fingerprints", "origin_job_id", "phase", "phase_s", "run_id"]
)
_DIRECTORY_VARIABLES = "PWD", "OLDPWD"


def _is_token_like(value: str) -> bool:
    """Return whether `value` is long enough for a credential, and is not just a lowercase word."""
    return len(value) >= 8 and value.strip("abcdefghijklmnopqrstuvwxyz_") != ""


class SecretRedactor:
    """Masks the secrets in `confs`, `locations` and the environment, and any text that matches a secret pattern."""

    def __init__(self, confs: Iterable[Configuration], locations: Iterable[object] = ()) -> None:
        variables = [item for conf in confs for item in conf.get_all_values().items()]
        variables += [
            (name, value)
            for name, value in os.environ.items()
            if name not in _DIRECTORY_VARIABLES and not os.path.exists(value)
        ]
        secrets = {
            value for name, value in variables if is_certain_secret(name) or (is_secret(name) and _is_token_like(value))
        }
        texts = [value for _, value in variables]
        texts += [location for location in locations if isinstance(location, str)]
        for text in texts:
            for start, end in find_secret_spans(text, is_setting=True):
                secrets |= {text[start:end], unquote(text[start:end])}
        self._secrets = KnownSecrets(secrets)
        self._redacted_texts: dict[str, str] = {}  # Each report repeats the names of phases and counters.

    def redact_text(self, text: str) -> str:
        """Return `text` with its secrets masked and its lone surrogates escaped."""
        redacted_text = self._redacted_texts.get(text)
        if redacted_text is None:
            masked_text = mask_spans(text, [*self._secrets.find_spans(text), *find_secret_spans(text)])
            redacted_text = masked_text.encode(errors="backslashreplace").decode()
            if len(text) <= _MAX_CACHED_TEXT_LENGTH and len(self._redacted_texts) < _MAX_CACHED_TEXT_COUNT:
                self._redacted_texts[text] = redacted_text
        return redacted_text

    def redact_failure(self, failure: Failure) -> Failure:
        return self._redact_struct(failure)

    def redact_event(self, event: Event) -> Event:
        """Return a copy of `event` with the secrets in all user-supplied text masked."""
        return self._redact_struct(event)

    def _redact_struct[S: Struct](self, struct: S) -> S:
        changes: dict[str, Any] = {}
        for name in struct.__struct_fields__:
            value = getattr(struct, name)
            if not value or name in _INTERNAL_FIELDS:
                continue
            if name == "counters":
                changes[name] = merge_counters(self._iter_redacted_counters(value))
            elif name == "status":
                changes[name] = self.redact_text(value)[:_MAX_STATUS_LENGTH]
            else:
                changes[name] = self._redact_value(value)
        return replace(struct, **changes)

    def _redact_value(self, value: object) -> object:
        match value:
            case str():
                return self.redact_text(value)
            case int() | float():
                return value
            case Struct():
                return self._redact_struct(value)
            case dict():
                return {self._redact_value(key): self._redact_value(item) for key, item in value.items()}
            case tuple() | list() | set() | frozenset():
                # A named tuple's constructor takes no iterable.
                build_collection = getattr(value, "_make", type(value))
                return build_collection(map(self._redact_value, value))
        return value

    def _iter_redacted_counters(self, counters: CounterValues) -> Iterator[CounterValues]:
        """Yield `counters` in parts that must be merged, since two masked names may be equal."""
        for group, counts in counters.items():
            if group in (JOB, TASK, FILE_INPUT, FILE_OUTPUT, MAPFOLD):  # Built-in counters contain no user text.
                yield {group: counts}
            else:
                for name, count in counts.items():
                    yield {self.redact_text(group): {self.redact_text(name): count}}


@contextmanager
def redact_exceptions(confs: Iterable[Configuration], locations: Iterable[object] = ()) -> Iterator[None]:
    """Mask the secrets of `confs` and `locations` in an exception that leaves the block, and in its causes."""
    try:
        yield
    except Exception as raised_error:
        redactor = SecretRedactor(confs, locations)
        visited_ids: set[int] = set()
        error: BaseException | None = raised_error
        while error is not None and id(error) not in visited_ids:
            visited_ids.add(id(error))
            error.args = tuple(redactor.redact_text(item) if isinstance(item, str) else item for item in error.args)
            if isinstance(error, OSError):
                for name in "strerror", "filename", "filename2":
                    value = getattr(error, name)
                    if isinstance(value, str):
                        setattr(error, name, redactor.redact_text(value))
            error = error.__cause__ or error.__context__
        raise
