"""`mapfold mrjob`: run a script as Python would, with `MapfoldRunner` substituted for mrjob's runner."""

import sys
from argparse import REMAINDER, ArgumentError, Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mapfold.api.script_main import make_options_parser
from mapfold.errors import exit_on_closed_stdout

_RUN_FLAGS = {
    "overwrite": "replace --output-dir if it is a finished job's output",
    "resume": "reuse the finished tasks of a failed run to the same output",
    "json": "print the result as one JSON object on stdout",
}


def main(argv: Sequence[str]) -> None:
    parser = make_options_parser("mapfold mrjob", "Run an mrjob script. Output goes to stdout, or to --output-dir.")
    for flag, help_text in _RUN_FLAGS.items():
        parser.add_argument(f"--{flag}", action="store_true", help=help_text)
    parser.add_argument("script", metavar="SCRIPT", help="a Python file that runs an MRJob")
    script_args = parser.add_argument(
        "script_args", metavar="...", nargs=REMAINDER, help="the script's arguments and inputs, as for mrjob"
    )
    script_args.required = False
    options = parser.parse_args(argv)
    try:
        import mrjob.job  # noqa: F401
    except ImportError as error:
        parser.exit(1, f"mapfold: cannot import mrjob ({error}). Install it with: pip install 'mapfold[mrjob]'\n")
    with exit_on_closed_stdout():
        _run_script(options)


def _run_script(options: Namespace) -> None:
    """Run `options.script` with `MRJob` patched to use `MapfoldRunner`."""
    from mrjob.job import MRJob

    from mapfold.adapters.mrjob.runner import MapfoldRunner
    from mapfold.adapters.mrjob.script_loader import MrjobScript, patch_attribute

    try:
        script = MrjobScript.from_path(options.script)
    except (OSError, SyntaxError, UnicodeError) as error:
        sys.exit(f"mapfold: cannot read the script {options.script}: {getattr(error, 'strerror', error)}")
    created_classes = []
    original_load_args = MRJob.load_args

    def load_args(job: MRJob, args: list[str]) -> None:
        """Accept Mapfold's flags in `args` too, unless `job` defines a flag of the same name."""
        created_classes.append(type(job))
        for flag, help_text in _RUN_FLAGS.items():
            with suppress(ArgumentError):
                job.arg_parser.add_argument(f"--{flag}", dest=f"mapfold_{flag}", action="store_true", help=help_text)
        original_load_args(job, args)

    def make_runner(job: MRJob) -> MapfoldRunner:
        flags = {flag: True for flag in _RUN_FLAGS if getattr(job.options, f"mapfold_{flag}", False)}
        return MapfoldRunner(job, script, Namespace(**vars(options) | flags))

    with (
        script.install_main_module() as module,
        patch_attribute(sys, "argv", [options.script, *options.script_args]),
        patch_attribute(MRJob, "load_args", load_args),
        patch_attribute(MRJob, "make_runner", make_runner),
    ):
        script.run(module)
        if not created_classes:
            _find_job_class(vars(module), MRJob, options.script).run()


def _find_job_class(namespace: dict[str, object], base_class: type, script_path: str) -> Any:
    """Return the only leaf subclass of `base_class` that a script defines in `namespace`, or exit."""
    job_classes = {item for item in namespace.values() if isinstance(item, type) and issubclass(item, base_class)}
    candidates = [
        job_class
        for job_class in job_classes
        if job_class.__module__ == "__main__" and not job_classes.intersection(job_class.__subclasses__())
    ]
    if len(candidates) != 1:
        names = ", ".join(sorted(job_class.__name__ for job_class in candidates))
        description = f"several ({names})" if candidates else "none"
        sys.exit(f"mapfold: {script_path} runs no MRJob, and defines {description}. Call run() on one job class")
    return candidates[0]
