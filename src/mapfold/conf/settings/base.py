"""Declare settings, and convert property values to and from strings."""

import os
from collections.abc import Callable, Container, Mapping
from typing import Any

from mapfold.conf.secrets import mask_setting
from mapfold.errors import ArgumentTypeError, ValidationError

DECLARED: dict[str, Setting[Any]] = {}


class Setting[T]:
    """A property that Mapfold reads. The constructor registers the instance in `DECLARED`.

    Attributes:
        name: The property's name.
        parser: Converts the property's string to its value, or raises `ValueError`.
        default: The value if the property is unset. For a default of None, `description` explains the behaviour.
        description: The text for the settings reference.
    """

    def __init__(self, name: str, parser: Callable[[str], T], default: T, description: str) -> None:
        self.name = name
        self.parser = parser
        self.default = default
        self.description = description
        DECLARED[name] = self

    def get_value(self, conf: Mapping[str, str]) -> T:
        """Return the parsed value of this setting in `conf`, or its default."""
        return parse_property(conf, self.name, self.parser, self.default) if self.name in conf else self.default

    def resolve_with_argument(self, argument: object, conf: Mapping[str, str], overridden_names: Container[str]) -> Any:
        """Return `argument`, or the value in `conf` if `argument` is None or the name is in `overridden_names`."""
        return self.get_value(conf) if argument is None or self.name in overridden_names else argument

    @property
    def default_text(self) -> str | None:
        """The default in the syntax of a property, or None unless the default is a single value."""
        default = self.default.decode() if isinstance(self.default, bytes) else self.default
        return format_property(self.name, default) if isinstance(default, str | int | float) else None


def parse_property[T](conf: Mapping[str, str], name: str, parser: Callable[[str], T], default: T) -> T:
    """Return the property `name` of `conf`, parsed by `parser`, or `default` if it is unset."""
    text = conf.get(name)
    if text is None:
        return default
    try:
        return parser(text)
    except ValueError as error:
        # `conf` may be any mapping. A `Configuration` also has sources, and masks substituted secrets.
        masked_value = conf.get_masked(name) if hasattr(conf, "get_masked") else mask_setting(name, text)
        source = conf.source(name) if hasattr(conf, "source") else "code"
        source_suffix = "" if source == "code" else f" (from {source})"
        raise ValidationError(f"bad setting {name}={masked_value!r}{source_suffix}: {error}") from None


def format_property(name: str, value: object) -> str:
    """Convert `value` to the string that is stored for the property `name`."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | os.PathLike):
        return str(value)
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    raise ArgumentTypeError(
        f"the setting {name} must be a string, a number, a boolean or a path, not {type(value).__name__}"
    )
