"""The command line of `mapfold job`."""

import json
import re
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from mapfold.api.script_main import make_options_parser, overrides_of
from mapfold.cli.job import control, views
from mapfold.conf.configuration import Configuration, build_job_configuration
from mapfold.display.text import escape_control_characters
from mapfold.driver.console import print_stderr
from mapfold.errors import MapfoldError, exit_on_closed_stdout
from mapfold.history.job_summary import find_job, read_job_summary, read_run_summaries
from mapfold.history.store import HistoryStore
from mapfold.ids import TaskId
from mapfold.report.page import write_report


class _JobSubcommand(NamedTuple):
    """A subcommand's help `description`, the names of its `arguments`, and whether it `requires_job` explicitly."""

    description: str
    arguments: tuple[str, ...]
    requires_job: bool = False


# Not argparse subparsers: they would reject options before the subcommand, such as `mapfold job -D... list`.
_SUBCOMMANDS = {
    "list": _JobSubcommand(f"the latest {views.MAX_LISTED_JOBS} jobs, and all running jobs", ("--all", "--json")),
    "status": _JobSubcommand("state, progress and failure", ("JOB", "--json")),
    "counters": _JobSubcommand("the counters of the tasks that have succeeded", ("JOB", "--json")),
    "logs": _JobSubcommand("the tasks' stdout and stderr", ("JOB", "TASK", "--json")),
    "history": _JobSubcommand("each attempt, with its times, statistics and failure", ("JOB", "--json")),
    "report": _JobSubcommand("write an HTML report of the job", ("JOB", "-o FILE")),
    "kill": _JobSubcommand("kill a running job, and wait until it has exited", ("JOB",), requires_job=True),
    "rerun": _JobSubcommand("run a task of a failed job in this process, for debugging", ("JOB", "TASK", "--pdb")),
    "clean": _JobSubcommand("remove a run's leftover files; without JOB, those of all inactive runs", ("JOB",)),
}


def main(argv: Sequence[str]) -> None:
    """Run `mapfold job` with the arguments `argv`, and exit with a non-zero status on an error."""
    args = _parse_arguments(argv)
    try:
        encoding = sys.stdout.encoding or "utf-8"
        with exit_on_closed_stdout():
            for line in _run_subcommand(args):
                print(escape_control_characters(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, MapfoldError, msgspec.DecodeError) as error:
        print_stderr(escape_control_characters(f"mapfold: {error}"))
        sys.exit(1)


def _build_parser() -> ArgumentParser:
    help_lines = ["Inspect and manage running and finished jobs.", "", "commands:"]
    for name, subcommand in _SUBCOMMANDS.items():
        template = "{}" if subcommand.requires_job else "[{}]"
        usage = " ".join([name, *map(template.format, subcommand.arguments)])
        help_lines.append(f"  {usage:<28}{subcommand.description}")
    parser = make_options_parser("mapfold job", "\n".join(help_lines))
    parser.usage = "mapfold job COMMAND [JOB] [TASK] [options]"
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument("command", metavar="COMMAND", nargs="?", help="one of the above")
    parser.add_argument("job", metavar="JOB", nargs="?", help="an id or a unique part of one; by default the latest")
    parser.add_argument("task", metavar="TASK", nargs="?", help="such as m-00003; for rerun, by default the failed one")
    parser.add_argument("--all", action="store_true", help="list every job in the history")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--pdb", action="store_true", help="open the debugger where the task raises")
    parser.add_argument("-o", dest="file", metavar="FILE", help="the path of the report; by default JOB.html")
    return parser


def _parse_arguments(argv: Sequence[str]) -> Namespace:
    """Parse and validate `argv`. Hadoop's syntax, such as `-status JOB` and `-list all`, is accepted too."""
    parser = _build_parser()
    hadoop_aliases = {f"-{name}": name for name in _SUBCOMMANDS}
    args = parser.parse_intermixed_args([hadoop_aliases.get(argument, argument) for argument in argv])
    if args.command not in _SUBCOMMANDS:
        message = f"unknown command {args.command!r}" if args.command else "a command is needed"
        parser.error(f"{message}; the commands are {', '.join(_SUBCOMMANDS)}")
    subcommand = _SUBCOMMANDS[args.command]
    if args.command == "list" and args.job == "all":
        args.all = True
        args.job = None
    # No job id contains "m" or "r", so a single positional argument that starts with one is a task.
    if "TASK" in subcommand.arguments and args.task is None and re.match("[mr]", args.job or ""):
        args.task = args.job
        args.job = None
    values = {
        "JOB": args.job,
        "TASK": args.task,
        "--all": args.all,
        "--json": args.json,
        "--pdb": args.pdb,
        "-o FILE": args.file,
    }
    for argument, value in values.items():
        if value not in (None, False) and argument not in subcommand.arguments:
            parser.error(f"{args.command} takes no {argument.split()[0]}")
    if subcommand.requires_job and args.job is None:
        parser.error(f"{args.command} needs a JOB, from `mapfold job list`")
    if args.task is not None:
        try:  # An attempt id, as `history` prints it, selects its task.
            args.task = TaskId.parse(re.sub(r"(?<=[0-9])_[0-9]+$", "", args.task))
        except ValueError as error:
            parser.error(str(error))
    return args


def _run_subcommand(args: Namespace) -> Iterable[str]:
    """Run the subcommand that `args` selects, and return the lines to print."""
    conf = build_job_configuration(Configuration(), overrides_of(args))
    history = HistoryStore.from_conf(conf)
    if args.command == "list":
        return _format_view(views.list_jobs(history, args.all), args.json)
    if args.command == "clean" and args.job is None:
        return control.clean_runs(history, conf, None)
    job_id = find_job(history, args.job)
    match args.command:
        case "clean":
            return control.clean_runs(history, conf, job_id)
        case "kill":
            return control.kill_job(history, job_id)
        case "rerun":
            return control.rerun_job_task(history, job_id, args.task, args.pdb)
        case "report":
            report_path = args.file or f"{job_id}.html"
            job = read_job_summary(history, job_id)
            write_report(job, read_run_summaries(history, job), report_path)
            return [report_path]
        case "logs":
            view = views.build_logs_view(history, job_id, args.task)
        case "status":
            view = views.build_status_view(history, job_id)
        case "counters":
            view = views.build_counters_view(history, job_id)
        case _:
            view = views.build_attempts_view(history, job_id)
    return _format_view(view, args.json)


def _format_view(view: views.CommandOutput, as_json: bool) -> list[str]:
    return [json.dumps(msgspec.to_builtins(view.fields))] if as_json else ["\n".join(view.lines)]
