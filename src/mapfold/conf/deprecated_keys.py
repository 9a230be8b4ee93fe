"""Map Hadoop's deprecated property names to their replacements."""

from pathlib import Path

from mapfold.errors import ArgumentTypeError

_LINES = Path(__file__).with_name("deprecated_keys.txt").read_text("ascii").splitlines()
DEPRECATED_KEYS: dict[str, str] = dict(line.split() for line in _LINES if not line.startswith("#"))


def resolve_deprecated_key(name: str) -> str:
    """Return the current name of the property `name`, without surrounding whitespace."""
    if not isinstance(name, str):
        raise ArgumentTypeError(f"the name of a setting must be a string, not {type(name).__name__}")
    name = name.strip()
    return DEPRECATED_KEYS.get(name, name)
