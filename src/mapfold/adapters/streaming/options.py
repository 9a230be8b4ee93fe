"""Hadoop Streaming's flags, and the properties that they set."""

import os
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from mapfold.adapters.streaming.environment import VARIABLE_PREFIX, get_user_locale
from mapfold.api.generic_options import overrides_of, parse_property
from mapfold.api.script_main import add_run_options, make_options_parser
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import generic_options, streaming
from mapfold.conf.settings.base import Setting

_SINGLE_VALUE_FLAGS = {
    "output": ("OUT", "the directory to create"),
    "mapper": ("COMMAND", "a program with its arguments, or a class of Hadoop's library"),
    "combiner": ("COMMAND", "as for -mapper"),
    "reducer": ("COMMAND", "as for -mapper, or NONE for a map-only job, or aggregate"),
    "numReduceTasks": ("N", "the number of partitions: 1 by default, 0 for a map-only job, or auto"),
    "inputformat": ("CLASS", "Hadoop's class, or a short name such as jsonl"),
    "outputformat": ("CLASS", "as for -inputformat"),
    "partitioner": ("CLASS", "such as org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"),
    "io": ("NAME", "text or keyonlytext"),
    "inputreader": ("SPEC", "StreamXmlRecordReader,begin=TEXT,end=TEXT"),
}
_MULTI_VALUE_FLAGS = {
    "input": ("IN", "a file, directory or glob, or a comma list of them"),
    "file": ("FILE", "the deprecated form of -files"),
    "cacheFile": ("URL#NAME", "the deprecated form of -files, for the default file system"),
    "cacheArchive": ("URL#NAME", "the deprecated form of -archives, likewise"),
}
_DEPRECATED_GENERIC_FLAGS = {"dfs": "-fs", "additionalconfspec": "-conf"}
_UNSUPPORTED_FLAGS = {
    "libjars": "no Java runs here",
    "tokenCacheFile": "delegation tokens are not read from a file",
    "mapdebug": "a failure shows the program's stderr, and `mapfold job rerun` repeats the task",
    "reducedebug": "a failure shows the program's stderr, and `mapfold job rerun` repeats the task",
    "debug": "there is no job jar to keep",
    "background": "this command drives the job. Use the shell's & instead",
}
_SETTINGS_BY_FLAG: dict[str, list[Setting[Any]]] = {
    "numReduceTasks": [settings.REDUCES],
    "inputformat": [settings.INPUT_FORMAT],
    "outputformat": [settings.OUTPUT_FORMAT],
    "partitioner": [settings.PARTITIONER],
    "io": [streaming.MAP_INPUT, streaming.MAP_OUTPUT, streaming.REDUCE_INPUT, streaming.REDUCE_OUTPUT],
}


class _StoreFirstAction(Action):
    """Stores the first value of a repeated flag, as Hadoop does."""

    def __call__(self, parser: ArgumentParser, args: Namespace, value: object, flag: str | None = None) -> None:
        if getattr(args, self.dest) is None:
            setattr(args, self.dest, value)


class _RejectAction(Action):
    """Reports a flag as unsupported, with the reason."""

    def __call__(self, parser: ArgumentParser, args: Namespace, value: object, flag: str | None = None) -> None:
        parser.error(f"{flag} is not supported: {_UNSUPPORTED_FLAGS[self.dest]}")


def parse_options(argv: Sequence[str]) -> Namespace:
    """Parse `argv`. On a usage error, exit with 1, as Hadoop does."""
    parser = make_options_parser(
        "mapfold streaming", "Run programs as mapper and reducer, as Hadoop Streaming does.", 1
    )
    parser.usage = "%(prog)s [-D NAME=VALUE]... -input IN... -output OUT [-mapper COMMAND] [-reducer COMMAND] ..."
    for name, (metavar, help_text) in _MULTI_VALUE_FLAGS.items():
        parser.add_argument(
            f"-{name}",
            metavar=metavar,
            help=help_text,
            nargs="+",
            action="extend",
            default=[],
            required=name == "input",
        )
    for name, (metavar, help_text) in _SINGLE_VALUE_FLAGS.items():
        parser.add_argument(
            f"-{name}", metavar=metavar, help=help_text, action=_StoreFirstAction, required=name == "output"
        )
    property_options: dict[str, Any] = {
        "metavar": "NAME=VALUE",
        "type": parse_property,
        "action": "append",
        "default": [],
    }
    parser.add_argument("-cmdenv", help="set a variable for the programs", **property_options)
    parser.add_argument("-jobconf", help="the deprecated form of -D", **property_options)
    parser.add_argument("-lazyOutput", action="store_true", help="create a part only with its first record")
    parser.add_argument("-verbose", action="store_true", help="print the job's properties")
    parser.add_argument("-help", "-info", action="help", help=SUPPRESS)
    for name in _DEPRECATED_GENERIC_FLAGS:
        parser.add_argument(f"-{name}", action=_StoreFirstAction, help=SUPPRESS)
    for name in _UNSUPPORTED_FLAGS:
        parser.add_argument(f"-{name}", action=_RejectAction, nargs="?", help=SUPPRESS)
    add_run_options(parser)
    flag_names = {*_MULTI_VALUE_FLAGS, *_SINGLE_VALUE_FLAGS, *_DEPRECATED_GENERIC_FLAGS, *_UNSUPPORTED_FLAGS}
    flag_names |= {"cmdenv", "jobconf", "lazyOutput", "verbose", "files", "archives"}
    # Hadoop also accepts these flags with two dashes.
    return parser.parse_args([arg[1:] if arg[:2] == "--" and arg[2:] in flag_names else arg for arg in argv])


def get_option_properties(args: Namespace) -> Configuration:
    """Return the properties that `args` set. As in Hadoop, Streaming's own flags override `-D`."""
    options = list(args.generic_options)
    options += [(flag, getattr(args, name)) for name, flag in _DEPRECATED_GENERIC_FLAGS.items() if getattr(args, name)]
    options += [("-files", path if "://" in path else os.path.normpath(path)) for path in args.file]
    conf = overrides_of(Namespace(generic_options=options, settings=args.settings + args.jobconf))
    for name, flag_settings in _SETTINGS_BY_FLAG.items():
        value = getattr(args, name)
        if value is not None:
            for setting in flag_settings:
                conf.set(setting.name, value, f"-{name}")
    if args.reducer == "NONE":
        conf.set(settings.REDUCES.name, 0, "-reducer")
    if conf.get(settings.SEPARATOR.name) == "":  # To Hadoop's tasks, an empty property is unset.
        conf[settings.SEPARATOR.name] = "\t"
    for entries, setting in [
        (args.cacheFile, generic_options.CACHE_FILES),
        (args.cacheArchive, generic_options.CACHE_ARCHIVES),
    ]:
        if entries:
            conf[setting.name] = ",".join([*setting.get_value(conf), *entries])
    for name, value in [*get_user_locale().items(), *args.cmdenv]:
        conf.set(VARIABLE_PREFIX + name, value, "-cmdenv")
    if args.inputreader is not None:
        reader_class, *options = args.inputreader.split(",")
        conf.set(streaming.RECORD_READER.name, reader_class, "-inputreader")
        for name, _, value in (option.partition("=") for option in options):
            conf.set(f"stream.recordreader.{name}", value, "-inputreader")
    return conf
