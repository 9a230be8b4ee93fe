"""The runner that `MRJob.make_runner()` returns under `mapfold mrjob`."""

import os
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

from mrjob.job import MRJob

from mapfold.adapters.mrjob.job_builder import build_chain
from mapfold.adapters.mrjob.options import MrjobOptions
from mapfold.adapters.mrjob.private_api import is_output_printed
from mapfold.adapters.mrjob.script_loader import MrjobScript
from mapfold.api.script_main import overrides_of, run_command
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration, build_job_configuration
from mapfold.conf.resources import get_scratch_parent
from mapfold.counters import FILE_INPUT, FILE_OUTPUT, MAPFOLD, TASK, CounterValues
from mapfold.driver.map_planner import Input
from mapfold.driver.result import Result
from mapfold.errors import ValidationError
from mapfold.fs.paths import parse_url, resolve_path
from mapfold.history.orphans import create_temporary_directory

_LINES_PER_CHUNK = 1000


class MapfoldRunner:
    """Implements mrjob's runner interface for `job`. `command_options` are the options of `mapfold mrjob` itself."""

    def __init__(self, job: MRJob, script: MrjobScript, command_options: Namespace) -> None:
        self._job = job
        self._script = script
        self._command_options = command_options
        self._result: Result | None = None
        self._scratch_parent: str | None = None
        self._output_copy: tempfile.TemporaryDirectory[str] | None = None

    def run(self) -> None:
        """Run the job, and exit on a validation error or a job failure."""
        self._result = run_command(self._run_chain, self._command_options.json)

    def _run_chain(self) -> Result:
        job = self._job
        command_options = self._command_options
        if command_options.json and is_output_printed(job):
            raise ValidationError("--json and the job's output cannot share stdout; add --output-dir")
        overrides = overrides_of(command_options)
        options = MrjobOptions(job)
        if job.options.quiet:
            overrides[settings.QUIET.name] = True
        chain = build_chain(job, options, self._script, overrides)
        conf = build_job_configuration(chain.jobs[0].conf, Configuration())
        output = job.options.output_dir
        self._scratch_parent = get_scratch_parent(conf)
        with ExitStack() as stack:
            inputs = job.options.args or ["-"]
            if "-" in inputs:
                stdin = self._capture_stdin(conf, stack, options.has_input_manifest())
                inputs = [stdin if item == "-" else item for item in inputs]
            if output:
                stack.enter_context(_replace_empty_directory(resolve_path(output, conf)))
            return chain.run(inputs, output, overwrite=command_options.overwrite, resume=command_options.resume)

    def _capture_stdin(self, conf: Configuration, stack: ExitStack, needs_file: bool) -> str | Input:
        """Return the job's stdin as an input. A temporary file is deleted when `stack` exits."""
        if settings.FRAMEWORK.get_value(conf) != "local" and not needs_file:  # Nodes cannot open the driver's files.
            return Input(values=(line.removesuffix(b"\n") for line in self._job.stdin))
        scratch_parent = get_scratch_parent(conf)
        os.makedirs(scratch_parent, exist_ok=True)
        path = Path(stack.enter_context(create_temporary_directory("stdin", scratch_parent)), "STDIN")
        with open(path, "xb") as file:
            shutil.copyfileobj(self._job.stdin, file)
        return path.as_uri()

    def cat_output(self) -> Iterator[bytes]:
        """Yield the final output in chunks of complete lines."""
        lines = (line for _, line in self._get_result().read())
        while chunk := list(islice(lines, _LINES_PER_CHUNK)):
            yield b"\n".join([*chunk, b""])

    def counters(self) -> list[CounterValues]:
        """Return the user-defined counters of each step."""
        engine_groups = TASK, FILE_INPUT, FILE_OUTPUT, MAPFOLD
        steps = self._get_result().steps
        return [
            {group: counts for group, counts in step.counters.items() if group not in engine_groups} for step in steps
        ]

    @property
    def fs(self) -> Any:
        """mrjob's file system object, for local paths."""
        return MrjobOptions(self._job).fs

    def get_output_dir(self) -> str:
        """Return the output directory. Without `--output-dir`, return a copy that exists until `cleanup`."""
        output = self._get_result().output
        if output:
            return output
        if self._output_copy is None:
            directory = tempfile.TemporaryDirectory(prefix="mapfold-output-", dir=self._scratch_parent)
            with open(Path(directory.name, "part-00000"), "xb") as file:
                file.writelines(self.cat_output())
            self._output_copy = directory
        return self._output_copy.name

    def cleanup(self, mode: object = None) -> None:
        if self._output_copy:
            self._output_copy.cleanup()
        self._output_copy = None
        self._result = None  # This releases the result's scratch files.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cleanup()

    def _get_result(self) -> Result:
        if self._result is None:
            raise ValidationError("the job has not been run, or its runner has been cleaned up")
        return self._result


@contextmanager
def _replace_empty_directory(output: str) -> Iterator[None]:
    """Let the block recreate an empty directory `output`, as from `mktemp -d`, and preserve its mode."""
    with ExitStack() as restore_stack:
        with suppress(OSError):
            if not parse_url(output) and not os.path.samefile(output, "."):
                mode = os.stat(output).st_mode
                os.rmdir(output)
                restore_stack.callback(os.chmod, output, mode)
                restore_stack.callback(os.makedirs, output, exist_ok=True)
        yield
