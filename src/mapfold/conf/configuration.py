"""Store a job's properties, and merge them from defaults, site files, code and the command line."""

import logging
import os
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from mapfold.conf import parsers, site_files
from mapfold.conf.deprecated_keys import resolve_deprecated_key
from mapfold.conf.secrets import mask_setting
from mapfold.conf.settings.base import DECLARED, format_property, parse_property
from mapfold.conf.variable_expansion import expand_variables, get_external_value
from mapfold.conf.xml_reader import read_properties
from mapfold.secret_patterns import MASK, is_secret

logger = logging.getLogger(__name__)

Layer = Literal["default", "site", "resource", "set"]


class _PropertyValue(NamedTuple):
    """A property's `raw_value` before variable expansion, with its `source` location and its precedence `layer`."""

    raw_value: str
    source: str
    layer: Layer


class Configuration(MutableMapping[str, str]):
    """A mapping from property names to string values. A deprecated Hadoop name is an alias of its replacement.

    `${...}` is expanded when a value is read. A job's configuration, `context.conf`, also returns the built-in default
    of an unset setting, although that name is not `in` it. The typed getters, such as `get_int`, raise `ValueError` for
    a value that they cannot parse.

    Args:
        properties: The initial properties. Site files and defaults are added only when a job is submitted.

    >>> conf = Configuration({"mapred.reduce.tasks": 3, "note": "in ${mapreduce.job.reduces} parts"})
    >>> conf["note"], conf.get_int("mapreduce.job.reduces", 1)
    ('in 3 parts', 3)
    """

    def __init__(self, properties: Mapping[str, object] | None = None) -> None:
        self._entries: dict[str, _PropertyValue] = {}
        self._final_names: set[str] = set()
        # The value in the driver's environment of each variable that the properties use.
        self._captured_variables: dict[str, str | None] = {}
        self._has_defaults = False
        self._ignored_settings: dict[str, str] = {}
        if isinstance(properties, Configuration):
            vars(self).update(_copy_attributes(vars(properties)))
        else:
            for name, value in (properties or {}).items():
                self[name] = value

    def __getitem__(self, name: str) -> str:
        raw_value = self._get_entry(name).raw_value
        return expand_variables(name, raw_value, self._resolve_variable) if "${" in raw_value else raw_value

    def __setitem__(self, name: str, value: object) -> None:
        self.set(name, value)

    def __delitem__(self, name: str) -> None:
        del self._entries[resolve_deprecated_key(name)]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and resolve_deprecated_key(name) in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        # Values are omitted, since a value may be a password.
        return f"<Configuration of {len(self)} properties>"

    def __getstate__(self) -> dict[str, Any]:
        return _copy_attributes({**vars(self), "_captured_variables": self._capture_external_variables()})

    def setdefault(self, name: str, default: object = "", /) -> str:
        """Set the property `name` to `default` unless it is set, and return its value."""
        if name not in self:
            self[name] = default
        return self[name]

    def pop(self, name: str, /, *default: Any) -> Any:
        """Remove the property `name` and return its value, or return `default` if it is unset."""
        return default[0] if default and name not in self else super().pop(name)

    def set(self, name: str, value: object, source: str = "code") -> None:
        """Set a property, as `conf[name] = value` does. It overrides every file, even a later or a final one.

        Args:
            name: The property's name.
            value: A string, number, boolean, path or class. It is stored as a string.
            source: The origin that `source(name)` and error messages report.

        Raises:
            TypeError: `value` has another type.
        """
        self._entries[resolve_deprecated_key(name)] = _PropertyValue(format_property(name, value), source, "set")

    def add_resource(self, path: str | os.PathLike[str]) -> None:
        """Read a Hadoop XML file immediately. It overrides previous files, except for their final properties.

        Args:
            path: The path of a local file.

        Raises:
            OSError: The file, or one that it includes, cannot be read.
            ValueError: The file is not a valid configuration file.
        """
        self._add_file(os.fspath(path), "resource")

    def source(self, name: str) -> str:
        """Return the origin of the property `name`: `file:line`, an option such as `-D`, `code` or `default`."""
        return self._get_entry(name).source

    def is_final(self, name: str) -> bool:
        """Return whether a file has marked the property `name` as final."""
        return resolve_deprecated_key(name) in self._final_names

    def is_from_site(self, name: str) -> bool:
        """Return whether the value of the property `name` is from a site file."""
        return name in self and self._get_entry(name).layer == "site"

    def get_ignored_settings(self) -> dict[str, str]:
        """Return the source location and the reason for each site setting that does not apply, by name."""
        return dict(self._ignored_settings)

    def get_raw(self, name: str) -> str | None:
        """Return the value of the property `name` before `${...}` is expanded, or None if it has none."""
        with suppress(KeyError):
            return self._get_entry(name).raw_value
        return None

    def get_all_values(self) -> dict[str, str]:
        """Return the expanded value of every property, or its raw value if the expansion fails."""
        values = {name: entry.raw_value for name, entry in self._entries.items()}
        for name in values:
            with suppress(ValueError):
                values[name] = self[name]
        return values

    def get_masked(self, name: str) -> str:
        """Return the value of the property `name` with secrets masked, including those that `${...}` substitutes."""

        def resolve_masked_variable(variable: str) -> str | None:
            value = self._resolve_variable(variable)
            return MASK if value and is_secret(variable.partition(":-")[0]) else value

        return mask_setting(name, expand_variables(name, self._get_entry(name).raw_value, resolve_masked_variable))

    def get_int(self, name: str, default: int) -> int:
        """Return the property `name` as a decimal or hexadecimal integer, or `default` if it is unset."""
        return parse_property(self, name, parsers.parse_integer, default)

    def get_float(self, name: str, default: float) -> float:
        """Return the property `name` as a float, or `default` if it is unset."""
        return parse_property(self, name, parsers.parse_float, default)

    def get_boolean(self, name: str, default: bool) -> bool:
        """Return the property `name`, which must be `true` or `false`, or `default` if it is unset."""
        return parse_property(self, name, parsers.parse_boolean, default)

    def get_size(self, name: str, default: int) -> int:
        """Return the property `name`, such as `4096`, `512m` or `1.5GB`, in bytes, or `default` if it is unset."""
        return parse_property(self, name, parsers.parse_size, default)

    def get_duration(self, name: str, default: timedelta, unit: str = "ms") -> timedelta:
        """Return the property `name`, such as `90s`, or `default` if it is unset. A bare number is in `unit`."""
        return parse_property(self, name, lambda text: parsers.parse_duration(text, unit), default)

    def get_strings(self, name: str) -> list[str]:
        """Return the stripped, non-empty items of the comma-separated property `name`."""
        return parse_property(self, name, parsers.parse_strings, [])

    def get_ints(self, name: str) -> list[int]:
        """Return the integers of the comma-separated property `name`."""
        return parse_property(self, name, parsers.parse_integers, [])

    def get_ranges(self, name: str) -> list[range]:
        """Return the inclusive ranges of the property `name`, such as `1-3,7,10-`."""
        return parse_property(self, name, parsers.parse_ranges, [])

    def _get_entry(self, name: str) -> _PropertyValue:
        """Return the value of the property `name`, or its built-in default if this is a job's configuration."""
        name = resolve_deprecated_key(name)
        if name in self._entries:
            return self._entries[name]
        if self._has_defaults and name in DECLARED:
            default_text = DECLARED[name].default_text
            if default_text is not None:
                return _PropertyValue(default_text, "default", "default")
        raise KeyError(name)

    def _resolve_external_variable(self, variable: str) -> str | None:
        if variable in self._captured_variables:
            return self._captured_variables[variable]
        return get_external_value(variable)

    def _resolve_variable(self, variable: str) -> str | None:
        """Return the value of `${variable}`. The environment and system properties take precedence over properties."""
        external_value = self._resolve_external_variable(variable)
        return self.get_raw(variable) if external_value is None else external_value

    def _capture_external_variables(self) -> dict[str, str | None]:
        """Return only the external variables that the values use, so that no other is serialized with a job."""
        used_variables: dict[str, str | None] = {}

        def record_variable(variable: str) -> str | None:
            used_variables[variable] = self._resolve_external_variable(variable)
            return self._resolve_variable(variable)

        for name, entry in self._entries.items():
            with suppress(ValueError):  # The error is raised again if the value is read.
                expand_variables(name, entry.raw_value, record_variable)
        return used_variables

    def _add_file(self, path: str, layer: Layer) -> None:
        logger.debug("reading the %s file %s", layer, path)
        for xml_property in read_properties(os.path.abspath(os.path.expanduser(path))):
            name = resolve_deprecated_key(xml_property.name)
            is_set_explicitly = name in self._entries and self._entries[name].layer == "set"
            if xml_property.value is not None and not is_set_explicitly:
                self._store_entry(name, _PropertyValue(xml_property.value, xml_property.source_location, layer))
            if xml_property.is_final:
                self._final_names.add(name)

    def _store_entry(self, name: str, entry: _PropertyValue) -> None:
        """Store `entry` under `name`, unless `entry` is from a file and the property is final."""
        if entry.layer == "set" or name not in self._final_names:
            self._entries[name] = entry
        elif entry.layer == "resource" and entry.raw_value != self.get_raw(name):
            logger.warning("mapfold: warning: %s: %s is final, so this value has no effect", entry.source, name)

    def _add_layer(self, layer_conf: Configuration) -> None:
        for name, entry in layer_conf._entries.items():
            self._store_entry(name, entry)
        self._final_names |= layer_conf._final_names
        self._captured_variables |= layer_conf._captured_variables

    def _filter_site_settings(self) -> None:
        """Adjust or remove the site settings that apply only to Java tasks or to a cluster's nodes."""
        for name, (filter_value, reason) in site_files.SITE_FILTERS.items():
            if not self.is_from_site(name):
                continue
            filtered_value = filter_value(self[name])
            if filtered_value is None:
                logger.debug("ignoring the site setting %s: %s", name, reason)
                self._ignored_settings[name] = f"{self._entries.pop(name).source}: {reason}"
            else:
                self._entries[name] = self._entries[name]._replace(raw_value=filtered_value)


def _copy_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `attributes` in which each dict and set is copied too."""
    return {name: value.copy() if isinstance(value, dict | set) else value for name, value in attributes.items()}


def build_job_configuration(job_conf: Configuration, overrides: Configuration) -> Configuration:
    """Merge the built-in defaults, the site files, `job_conf` and the command line's `overrides`, in that order.

    The result captures the environment variables that it uses, so later changes to them do not affect it.
    """
    conf = Configuration()
    conf._has_defaults = True
    for path in site_files.find_site_files():
        conf._add_file(path, "site")
    conf._add_layer(job_conf)
    conf._add_layer(overrides)
    conf._filter_site_settings()
    conf._captured_variables = conf._capture_external_variables()
    return conf
