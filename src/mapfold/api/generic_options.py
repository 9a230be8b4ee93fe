"""Hadoop's generic command-line options: -D, -conf, -fs, -jt, -files and -archives."""

import argparse
import os
import re
from functools import partial
from pathlib import Path

from mapfold.conf import parsers, settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.generic_options import OPTION_ARCHIVES, OPTION_FILES, RESOURCE_MANAGER
from mapfold.secret_patterns import is_secret
from mapfold.shipping.distributed_cache import split_entry

# Flag: (metavar, help text).
_OPTIONS = {
    "-conf": ("FILE", "add a Hadoop XML file of properties"),
    "-fs": ("URL", "the file system of paths with no scheme, or `local`"),
    "-jt": ("ADDRESS", "the resource manager, or `local`"),
    "-files": ("FILE[#NAME],...", "link files into each task's working directory"),
    "-archives": ("FILE[#NAME],...", "extract zip or tar files, and link them into each task's working directory"),
}


def add_generic_options(parser: argparse.ArgumentParser) -> None:
    """Add the generic options to `parser`.

    The parsed namespace has `settings`, the (name, value) pairs of -D, and `generic_options`, the (flag, value) pairs
    of the other options in command-line order.
    """
    group = parser.add_argument_group("generic options")
    group.add_argument(
        "-D",
        dest="settings",
        metavar="NAME=VALUE",
        type=parse_property,
        action="append",
        default=[],
        help="set a property",
    )
    for flag, (metavar, help_text) in _OPTIONS.items():
        option_strings = [flag, "--conf"] if flag == "-conf" else [flag]
        group.add_argument(
            *option_strings,
            dest="generic_options",
            metavar=metavar,
            type=partial(_tag_value, flag),
            action="append",
            default=[],
            help=help_text,
        )


def _tag_value(flag: str, value: str) -> tuple[str, str]:
    return flag, value


def parse_property(text: str) -> tuple[str, str]:
    """Parse the argument `text`, of the form NAME=VALUE, into (name, value)."""
    name, equals_sign, value = text.partition("=")
    name = name.strip()
    # The message omits the remainder, which may be a password.
    prefix, *remainder = re.split(r"[^\w.-]", name, maxsplit=1)
    if not equals_sign or not name or (remainder and is_secret(prefix)):
        redacted_text = prefix + ("..." if remainder else equals_sign)
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {redacted_text!r}")
    return name, value


def overrides_of(args: argparse.Namespace) -> Configuration:
    """Build the configuration that the generic options set.

    Args:
        args: A namespace that `argument_parser()` has parsed.

    Returns:
        The properties of -conf, -fs, -jt, -files and -archives, overridden by those of -D.

    Raises:
        OSError: A file that an option names is missing or unreadable.
        ValueError: A -conf file is malformed.

    Example:
        >>> from mapfold import argument_parser
        >>> overrides_of(argument_parser().parse_args(["-D", "app.rounds=3", "in", "out"]))["app.rounds"]
        '3'
    """
    conf = Configuration()
    for flag, value in args.generic_options:
        if flag == "-conf":
            _resolve_existing_path(flag, value)
            conf.add_resource(value)
        elif flag == "-fs":
            conf.set("fs.defaultFS", _to_file_system_url(value), flag)
        elif flag == "-jt":
            conf.set(RESOURCE_MANAGER.name, value, flag)
            if value == "local":
                conf.set(settings.FRAMEWORK.name, value, flag)
        else:
            setting = OPTION_FILES if flag == "-files" else OPTION_ARCHIVES
            new_entries = [_qualify_cache_entry(flag, entry) for entry in parsers.parse_strings(value)]
            conf.set(setting.name, ",".join([*setting.get_value(conf), *new_entries]), flag)
    for name, value in args.settings:
        conf.set(name, value, "-D")
    return conf


def _to_file_system_url(address: str) -> str:
    if address == "local":
        return "file:///"
    return address if "/" in address else f"hdfs://{address}"


def _qualify_cache_entry(flag: str, entry: str) -> str:
    """Convert the path in `entry` to a URL. As in Hadoop, the path is local regardless of fs.defaultFS."""
    location, link_name = split_entry(entry)
    if "://" in location or location.startswith("file:"):
        return entry
    url = _resolve_existing_path(flag, location).as_uri()
    return f"{url}#{link_name}" if link_name else url


def _resolve_existing_path(flag: str, path: str) -> Path:
    """Return the absolute form of `path`, or raise a FileNotFoundError that names `flag`."""
    expanded_path = os.path.expanduser(path)
    if not os.path.exists(expanded_path):
        raise FileNotFoundError(f"{flag}: {path} does not exist")
    return Path(os.path.abspath(expanded_path))
