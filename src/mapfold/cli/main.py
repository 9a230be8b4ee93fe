"""The `mapfold` command."""

import gc
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple, NoReturn

from mapfold.api.driver_loader import DRIVER_MODULE, pause_garbage_collection
from mapfold.backends.local.pool_cache import prespawn_workers
from mapfold.version import __version__


class _Subcommand(NamedTuple):
    """A subcommand with its help `summary`. The module `module_name` has a `main(argv)`, and is imported on demand."""

    module_name: str
    summary: str
    runs_job: bool = True


_SUBCOMMANDS = {
    "wordcount": _Subcommand("mapfold.cli.jobs.wordcount", "count each word"),
    "sort": _Subcommand("mapfold.cli.jobs.sort", "sort lines by the text before their first tab"),
    "grep": _Subcommand("mapfold.cli.jobs.grep", "count the matches of a regular expression, most frequent first"),
    "identity": _Subcommand("mapfold.cli.jobs.identity", "pass records through, with everything set by -D"),
    "streaming": _Subcommand(
        "mapfold.adapters.streaming.command", "run programs as mapper and reducer, with the flags of Hadoop Streaming"
    ),
    "mrjob": _Subcommand("mapfold.adapters.mrjob.command", "run an mrjob script"),
    "job": _Subcommand("mapfold.cli.job.command", "list, inspect, report on, kill and clean up jobs", runs_job=False),
    "conf": _Subcommand("mapfold.cli.conf", "print the effective settings, with the source of each", runs_job=False),
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand that `argv` names. By default, `argv` is `sys.argv[1:]`."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] not in _SUBCOMMANDS:
        _exit_with_usage(arguments)
    subcommand = _SUBCOMMANDS[arguments[0]]
    if argv is None and subcommand.runs_job:  # The process exists only to run this job.
        prespawn_workers({}, arguments[1:])
        with pause_garbage_collection():
            import_module(subcommand.module_name)
            import_module(DRIVER_MODULE)
            gc.freeze()  # Traversing the modules' objects at exit would take 0.1 s.
    import_module(subcommand.module_name).main(arguments[1:])


def _exit_with_usage(arguments: list[str]) -> NoReturn:
    """Print the help, the version or a usage error for `arguments`, which do not start with a subcommand."""
    listing = "\n".join(f"  {name:<11}{subcommand.summary}" for name, subcommand in _SUBCOMMANDS.items())
    parser = ArgumentParser(
        "mapfold",
        usage="mapfold COMMAND [-D NAME=VALUE]... [-conf FILE]... IN... OUT [--overwrite] [--json]",
        description=f"Hadoop MapReduce in Python.\n\ncommands:\n{listing}",
        epilog="`mapfold COMMAND --help` describes a command.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"mapfold {__version__}")
    parser.parse_known_args(arguments[:1])  # Exits on --help and --version.
    if not arguments:
        message = "a command is required"
    elif arguments[0].startswith("-"):
        message = "the command comes before its options"
    else:
        message = f"unknown command {arguments[0]!r}"
    parser.exit(2, f"mapfold: {message}; the commands are {', '.join(_SUBCOMMANDS)} (see --help)\n")
