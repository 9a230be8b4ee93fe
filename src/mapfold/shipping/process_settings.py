"""Copy the process-wide settings that affect results, such as the decimal context, from the driver to a task."""

import calendar
import csv
import decimal
import locale
import os
import re
import socket
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from mapfold.udf.private_apis import get_changed_pandas_options

_DECIMAL_FIELDS = "prec", "rounding", "Emin", "Emax", "capitals", "clamp"
_DIALECT_FIELDS = ["delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting"]
_DIALECT_FIELDS += ["skipinitialspace", "strict"]
_LOCALE_CATEGORIES = "LC_CTYPE", "LC_COLLATE", "LC_TIME", "LC_MONETARY", "LC_NUMERIC"
_PANDAS_DISPLAY_PREFIXES = ("display.", "plotting.", "styler.")


class _SettingAccessor(NamedTuple):
    """The getter and the setter of one process setting."""

    get_value: Callable[[], Any]
    set_value: Callable[[Any], object]


class _WarningFilter(NamedTuple):
    """An entry of `warnings.filters`. `category` is a (module, name), so that a worker need not import the class."""

    action: Any
    message: str
    category: tuple[str, str]
    module: str
    line_number: int


class _NamedCategoryMeta(type):
    """The metaclass of a warning category that matches a class by its module and name."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        return any(_get_class_path(base) == _get_class_path(cls) for base in subclass.__mro__)


def _get_class_path(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__name__


@cache
def _create_warning_category(module: str, name: str) -> Any:
    if module == "builtins":
        return sys.modules[module].__dict__[name]
    return _NamedCategoryMeta(name, (Warning,), {"__module__": module})


def _get_pattern(matcher: re.Pattern[str] | str | None) -> str:
    if isinstance(matcher, str):
        return re.escape(matcher) + r"\Z"
    return matcher.pattern if matcher else ""


def _get_warning_filters() -> list[_WarningFilter]:
    return [
        _WarningFilter(action, _get_pattern(message), _get_class_path(category), _get_pattern(module), line_number)
        for action, message, category, module, line_number in warnings.filters
        if isinstance(category, type)
    ]


def _set_warning_filters(filters: list[_WarningFilter]) -> None:
    warnings.resetwarnings()
    for action, message, category, module, line_number in filters:
        warnings.filterwarnings(action, message, _create_warning_category(*category), module, line_number, append=True)


def _describe_decimal_context(context: decimal.Context) -> dict[str, Any]:
    traps = sorted(signal.__name__ for signal, is_trapped in context.traps.items() if is_trapped)
    return {name: getattr(context, name) for name in _DECIMAL_FIELDS} | {"traps": traps}


def _update_decimal_context(context: decimal.Context, fields: Mapping[str, Any]) -> None:
    for name in _DECIMAL_FIELDS:
        setattr(context, name, fields[name])
    for signal in list(context.traps):
        context.traps[signal] = signal.__name__ in fields["traps"]


def _set_locale(category_name: str, value: str) -> None:
    try:
        locale.setlocale(getattr(locale, category_name), value)
    except locale.Error:
        if category_name != "LC_CTYPE":  # Python sets that category from the environment at startup.
            raise locale.Error(
                f"the submitter has set {category_name} to the locale {value!r}, which this machine does not have. "
                "Install the locale on every node"
            ) from None


def _get_time_zone() -> str | None:
    """Return `TZ`, or else the name of the machine's zone, since a cluster's nodes may have another."""
    if "TZ" in os.environ:
        return os.environ["TZ"]
    return os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2] or None


def _set_time_zone(name: str | None) -> None:
    if name is None:
        os.environ.pop("TZ", None)
    else:
        os.environ["TZ"] = name
    reload_time_zone()


def reload_time_zone() -> None:
    if hasattr(time, "tzset"):
        time.tzset()


def _get_csv_dialects() -> dict[str, dict[str, Any]]:
    return {
        name: {field: getattr(csv.get_dialect(name), field) for field in _DIALECT_FIELDS}
        for name in sorted(csv.list_dialects())
    }


def _set_csv_dialects(dialects: Mapping[str, Mapping[str, Any]]) -> None:
    for name in csv.list_dialects():
        csv.unregister_dialect(name)
    for name, fields in dialects.items():
        csv.register_dialect(name, **fields)


def _get_pandas_options() -> dict[str, Any]:
    """Return the options that differ from their defaults, except those for display."""
    return get_changed_pandas_options(excluded_prefixes=_PANDAS_DISPLAY_PREFIXES)


def _set_pandas_options(options: Mapping[str, Any]) -> None:
    pandas = import_module("pandas")
    with warnings.catch_warnings(action="ignore"):
        for name in _get_pandas_options():
            pandas.reset_option(name)
        for name, value in options.items():
            pandas.set_option(name, value)


_ACCESSORS = {
    "decimal context": _SettingAccessor(
        lambda: _describe_decimal_context(decimal.getcontext()),
        lambda fields: _update_decimal_context(decimal.getcontext(), fields),
    ),
    "decimal.DefaultContext": _SettingAccessor(
        partial(_describe_decimal_context, decimal.DefaultContext),
        partial(_update_decimal_context, decimal.DefaultContext),
    ),
    **{
        name: _SettingAccessor(partial(locale.setlocale, getattr(locale, name)), partial(_set_locale, name))
        for name in _LOCALE_CATEGORIES
    },
    "time zone": _SettingAccessor(_get_time_zone, _set_time_zone),
    "first weekday": _SettingAccessor(calendar.firstweekday, calendar.setfirstweekday),
    "csv field size limit": _SettingAccessor(csv.field_size_limit, csv.field_size_limit),
    "csv dialects": _SettingAccessor(_get_csv_dialects, _set_csv_dialects),
    "recursion limit": _SettingAccessor(sys.getrecursionlimit, sys.setrecursionlimit),
    "integer digit limit": _SettingAccessor(sys.get_int_max_str_digits, sys.set_int_max_str_digits),
    "socket timeout": _SettingAccessor(socket.getdefaulttimeout, socket.setdefaulttimeout),
    "numpy error callback": _SettingAccessor(np.geterrcall, np.seterrcall),
    "numpy error state": _SettingAccessor(np.geterr, lambda modes: np.seterr(**modes)),
    "numpy print options": _SettingAccessor(np.get_printoptions, lambda options: np.set_printoptions(**options)),
    "pandas options": _SettingAccessor(_get_pandas_options, _set_pandas_options),
    "warning filters": _SettingAccessor(_get_warning_filters, _set_warning_filters),
}


def capture_process_settings() -> dict[str, Any]:
    """Return the calling thread's settings by name."""
    return {name: accessor.get_value() for name, accessor in _ACCESSORS.items()}


def apply_process_settings(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if _ACCESSORS[name].get_value() != value:
            _ACCESSORS[name].set_value(value)


def describe_process_settings() -> dict[str, Any]:
    """Return the settings that the resume fingerprint depends on."""
    values = capture_process_settings()
    del values["socket timeout"]  # A timeout does not change a result.
    # Importing a library adds filters, but only one that raises can change a result.
    values["warning filters"] = [tuple(entry) for entry in values["warning filters"] if entry.action == "error"]
    return values


@contextmanager
def restore_process_settings() -> Iterator[None]:
    """Undo on exit every change that the block has made to the settings."""
    previous_values = capture_process_settings()
    del previous_values["warning filters"]
    with ExitStack() as stack:
        stack.callback(apply_process_settings, previous_values)
        stack.enter_context(decimal.localcontext())  # The local context also discards the context's flags.
        stack.enter_context(warnings.catch_warnings())
        yield
