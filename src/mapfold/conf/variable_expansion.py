"""Expand `${...}` in property values, by Hadoop's rules."""

import getpass
import os
import re
import tempfile
from collections.abc import Callable

from mapfold.errors import ValidationError

MAX_SUBSTITUTIONS = 19  # Hadoop's limit.
MAX_EXPANDED_CHARS = 1 << 20

_VARIABLE_PATTERN = re.compile(r"\$\{([^}$ ]+)\}")
_ENVIRONMENT_PATTERN = re.compile(r"env\.(.+?)(?:(:?-)(.*))?", re.DOTALL)
# The Java system properties that site files use.
_SYSTEM_PROPERTIES: dict[str, Callable[[], str]] = {
    "user.name": getpass.getuser,
    "user.home": lambda: os.path.expanduser("~"),
    "user.dir": os.getcwd,
    "java.io.tmpdir": tempfile.gettempdir,
}


def expand_variables(name: str, text: str, resolve_variable: Callable[[str], str | None]) -> str:
    """Expand the value `text` of the property `name`, leftmost and innermost first, with `resolve_variable`.

    Expansion stops at the first undefined variable.

    >>> expand_variables("x", "${a${b}} ${c} ${b}", {"a1": "${b}0", "b": "1"}.get)
    '10 ${c} ${b}'
    """
    expanded_text = text
    for _ in range(MAX_SUBSTITUTIONS + 1):
        match = _VARIABLE_PATTERN.search(expanded_text)
        if match is None:
            return expanded_text
        value = resolve_variable(match[1])
        if value is None:
            return expanded_text
        if match[0] in value:
            return text
        if len(expanded_text) + len(value) > MAX_EXPANDED_CHARS:
            raise ValidationError(
                f"bad setting {name}: the value expands to more than {MAX_EXPANDED_CHARS:,} characters"
            )
        expanded_text = expanded_text[: match.start()] + value + expanded_text[match.end() :]
    raise ValidationError(
        f"bad setting {name}: its ${{...}} form a cycle, or need more than {MAX_SUBSTITUTIONS} substitutions"
    )


def get_external_value(variable: str) -> str | None:
    """Return the value of `variable`: `env.NAME`, `env.NAME-if_unset`, `env.NAME:-if_empty` or a system property."""
    match = _ENVIRONMENT_PATTERN.fullmatch(variable)
    if match:
        name, operator, fallback = match.groups()
        value = os.environ.get(name)
        return fallback if value is None or (operator == ":-" and not value) else value
    try:
        return _SYSTEM_PROPERTIES[variable]()
    except KeyError, OSError:  # A container's user may have no name.
        return None
