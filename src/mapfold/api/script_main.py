"""The command line of `job.main()`: its options, its `--json` output and its exit codes."""

import json
import logging
import sys
import traceback
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from mapfold.api.generic_options import add_generic_options
from mapfold.api.generic_options import overrides_of as overrides_of
from mapfold.driver.console import print_stderr
from mapfold.errors import Failure, JobFailed, JobKilled, MapfoldError
from mapfold.udf.user_modules import get_top_level_package, is_user_module

if TYPE_CHECKING:
    from mapfold.check.report import CheckReport
    from mapfold.driver.result import Result
    from mapfold.preview.report import Preview

logger = logging.getLogger(__name__)

_INTERRUPTED_EXIT_CODE = 130
# The serialized fields of `Failure` that only the scheduler uses.
_INTERNAL_FAILURE_FIELDS = ("retry", "damaged", "counted")


class _CommandParser(ArgumentParser):
    """An argument parser that reports a usage error in one line, and exits with `usage_exit_code`."""

    usage_exit_code = 2

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        return super().parse_known_args(_join_overwrite_mode(args), namespace)

    def parse_known_intermixed_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        return super().parse_known_intermixed_args(_join_overwrite_mode(args), namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(self.usage_exit_code, f"{self.prog}: {message} (see --help)\n")


def _join_overwrite_mode(args: Iterable[str] | None) -> list[str]:
    """Return `args` with `--overwrite partitions` as one argument. Otherwise the mode would be taken as IN or OUT."""
    joined_args: list[str] = []
    for argument in sys.argv[1:] if args is None else args:
        if argument == "partitions" and joined_args[-1:] == ["--overwrite"]:
            joined_args[-1] = "--overwrite=partitions"
        else:
            joined_args.append(argument)
    return joined_args


def make_options_parser(prog: str | None, description: str | None, usage_exit_code: int = 2) -> ArgumentParser:
    """Create a parser for the generic options, which exits with `usage_exit_code` on a usage error."""
    # A script's own option, such as `--preview`, replaces the built-in one of that name.
    parser = _CommandParser(prog, description=description, allow_abbrev=False, conflict_handler="resolve")
    parser.usage_exit_code = usage_exit_code
    add_generic_options(parser)
    return parser


def argument_parser(prog: str | None = None, description: str | None = None, one_input: bool = False) -> ArgumentParser:
    """Create the parser of `job.main()`. Add your own options, and pass the parsed namespace to `main`.

    Args:
        prog: The program name in messages. By default, the script's file name.
        description: The text that `--help` prints.
        one_input: Accept exactly one IN, so that your own positional arguments can follow OUT.

    Returns:
        A parser for IN, OUT, Hadoop's generic options, `--overwrite`, `--resume`, `--check`, `--preview` and `--json`.

    Example:
        >>> parser = argument_parser()
        >>> _ = parser.add_argument("--top", type=int)
        >>> args = parser.parse_args(["--top", "3", "books", "counts"])
        >>> args.top, args.inputs, args.output
        (3, ['books'], 'counts')
    """
    parser = make_options_parser(prog, description)
    parser.add_argument(
        "inputs", metavar="IN", nargs=1 if one_input else "+", help="a file, directory or glob, or a comma list of them"
    )
    parser.add_argument("output", metavar="OUT", help="the directory to create")
    add_run_options(parser)
    parser.add_argument("--check", action="store_true", help="only test on a sample that the output is deterministic")
    parser.add_argument(
        "--preview", action="store_true", dest="mapfold_preview", help="only run a small sample, and show each stage"
    )
    return parser


def add_run_options(parser: ArgumentParser) -> None:
    """Add `--overwrite`, `--resume` and `--json` to `parser`."""
    parser.add_argument("--overwrite", action="store_true", help="replace OUT if it is a finished job's output")
    # An optional value would consume the IN of `--overwrite IN OUT`.
    parser.add_argument(
        "--overwrite=partitions",
        dest="overwrite",
        action="store_const",
        const="partitions",
        help="replace only the partitions of OUT that the job writes",
    )
    parser.add_argument("--resume", action="store_true", help="reuse the finished tasks of a failed run to OUT")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object on stdout")


def run_command(run_job: Callable[[], Result], as_json: bool, os_error_exit_code: int = 1) -> Result:
    """Call `run_job`, and exit if the job is rejected or fails. With `as_json`, print the outcome on stdout.

    `os_error_exit_code` is the exit code for a rejection by an OSError, such as for a missing input.
    """
    result = _call_or_exit(run_job, as_json, os_error_exit_code)
    if as_json:
        summary = {"output": result.output, "seconds": result.seconds, "counters": result.counters}
        print(json.dumps({"state": "succeeded", **summary, "steps": msgspec.to_builtins(result.steps, enc_hook=str)}))
    return result


def run_check(check_job: Callable[[], CheckReport], as_json: bool) -> NoReturn:
    """Call `check_job`, print its report and exit, since the rest of the script would expect an output."""
    report = _call_or_exit(check_job, as_json)
    print_stderr(str(report))
    if as_json:
        print(json.dumps({"state": "passed" if report else "changed", **msgspec.to_builtins(report), "counters": {}}))
    sys.exit(0 if report else 1)


def run_preview(preview_job: Callable[[], Preview], as_json: bool) -> NoReturn:
    """Call `preview_job`, print its tables and exit, since the rest of the script would expect an output."""
    preview = _call_or_exit(preview_job, as_json)
    print_stderr(str(preview))
    if as_json:
        failure_fields = _serialize_failure(preview.failure) if preview.failure else {}
        state = "failed" if preview.failure else "previewed"
        print(json.dumps({"state": state, **failure_fields, "counters": preview.counters}))
    sys.exit(1 if preview.failure else 0)


def is_user_error(error: Exception) -> bool:
    """Return whether a command reports `error` in one line. Any other exception is a bug, and keeps its traceback.

    A user error is a MapfoldError, an OSError, or a ValueError with which the user's own code rejects the job.
    """
    if isinstance(error, MapfoldError | OSError):
        return True
    return isinstance(error, ValueError) and _is_raised_by_user_code(error)


def _is_raised_by_user_code(error: Exception) -> bool:
    """Return whether the traceback of `error` has a frame of a user module or a plug-in below Mapfold's last frame."""
    from mapfold.commit.base import Committer  # These modules load Arrow, which must not delay the workers' start.
    from mapfold.formats.input import InputFormat
    from mapfold.formats.output import OutputFormat

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        module_name = frame.f_globals.get("__name__") or "__main__"
        if get_top_level_package(module_name) == "mapfold":
            return False
        # An installed plug-in is not a user module.
        is_plugin_method = isinstance(frame.f_locals.get("self"), InputFormat | OutputFormat | Committer)
        if is_plugin_method or is_user_module(module_name):
            return True
    return False


def _call_or_exit[T](function: Callable[[], T], as_json: bool, os_error_exit_code: int = 1) -> T:
    """Call `function`, and convert a user error, a job failure or an interrupt to a message and an exit code."""
    try:
        with redirect_stdout(sys.stderr):  # Ray logs to stdout, which is reserved for the result.
            return function()
    except KeyboardInterrupt:
        _exit_with_error("interrupted", {"state": "killed"}, as_json, _INTERRUPTED_EXIT_CODE)
    except JobFailed as error:
        state = "killed" if isinstance(error, JobKilled) else "failed"
        json_fields = {"state": state, "job_id": error.job_id, **_serialize_failure(error.failure)}
        _exit_with_error(str(error), json_fields, as_json, 1)
    except Exception as error:
        if not is_user_error(error):
            raise
        from mapfold.history.redaction import SecretRedactor

        logger.debug("the job was rejected with %s", type(error).__name__)
        message = SecretRedactor([]).redact_text(
            str(error)
        )  # The error may precede submission, which redacts all others.
        exit_code = os_error_exit_code if isinstance(error, OSError) else 1
        _exit_with_error(message, {"state": "refused"}, as_json, exit_code)


def _serialize_failure(failure: Failure) -> dict[str, object]:
    fields = msgspec.to_builtins(failure)
    return {name: value for name, value in fields.items() if name not in _INTERNAL_FAILURE_FIELDS}


def _exit_with_error(message: str, json_fields: dict[str, object], as_json: bool, exit_code: int) -> NoReturn:
    print_stderr(f"mapfold: {message}")
    if as_json:
        print(json.dumps({"error": message, **json_fields, "counters": {}}))
    sys.exit(exit_code)
