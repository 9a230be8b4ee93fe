"""Redaction does not mask the values of settings that are not secret."""

import pytest

from mapfold.conf.configuration import Configuration
from mapfold.history.redaction import SecretRedactor


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("join.key", "customerId", "customerId"),
        ("my.partition.key", "event-date", "event-date"),
        ("PASSWORD_MIN_LENGTH", "1000", "1000"),
        ("SECRETS_BACKEND", "vault", "vault"),
        ("secretary.name", "Alice", "Alice"),
        ("signing.key", "correct-horse-battery", "***"),
        ("secrets.backend.password", "vault", "***"),
    ],
)
def test_only_the_value_of_a_secret_setting_is_masked(name, value, expected):
    conf = Configuration()
    conf[name] = value
    assert SecretRedactor([conf]).redact_text(f"KeyError: {value}") == f"KeyError: {expected}"
