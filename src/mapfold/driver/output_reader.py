"""Read the committed output of a step, on behalf of its `Result`."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from mapfold.driver import bad_records
from mapfold.driver.manifest import FileFilter, OutputManifest, make_part_filter
from mapfold.driver.run_directory import RunDirectory
from mapfold.driver.step import RunStep
from mapfold.driver.step_paths import StepPaths
from mapfold.driver.stored_output import StoredOutput
from mapfold.formats.multi_writer import validate_output_name
from mapfold.formats.output import FileOutputFormat, OutputFormat, SelectedParts
from mapfold.ids import TaskId


class RunOutputReader:
    """Reads the main output `part_names` of `step`, and the named outputs that its `tasks` wrote.

    A reader retains `run_directory` and the `classes` of the pickled values, but no input of the run, so a loop of runs
    releases its previous results.

    Attributes:
        manifest: The files at the time of the commit, if the output is a directory.
    """

    def __init__(
        self,
        step: RunStep,
        run_directory: RunDirectory,
        classes: Mapping[str, type],
        tasks: Sequence[TaskId],
        part_names: Sequence[str],
    ) -> None:
        self._step = step
        self._run_directory = run_directory
        self._classes = classes
        self._tasks = tasks
        self._part_names = list(part_names)
        self.manifest: OutputManifest | None = None
        if isinstance(step.spec.output_format, FileOutputFormat):
            self.manifest = OutputManifest(step.output, step.spec.conf, step.spec.committer.published_directories)

    def adopt_output(self, output: StoredOutput) -> StoredOutput:
        """Return `output` in the form that later runs can read. Its scratch files are deleted with this reader."""
        step = self._step
        if step.output == step.paths.output:  # Other results may retain the run's directory for much longer.
            weakref.finalize(self, _remove_output, step.paths, step.spec.conf, os.getpid()).atexit = False
        verify_files = partial(self._verify_files, make_part_filter(self._part_names))
        return replace(output, classes=self._classes, verify_files=verify_files)

    def read_pairs(self, output_name: str | None) -> Iterator[tuple[Any, Any]]:
        """Yield the pairs of the named output `output_name`, or of the main output for None."""
        output_format, part_names = self._get_parts(output_name)
        with self._verify_files(make_part_filter(part_names)):
            pairs = output_format.read(self._step.output, part_names, self._step.spec.conf)
            row_limit = self._step.row_limit
            yield from pairs if row_limit is None else islice(pairs, row_limit)

    def read_tables(self, output_name: str | None) -> Iterator[pa.RecordBatchReader]:
        """Yield the rows of the named output `output_name`, or of the main output for None."""
        output_format, part_names = self._get_parts(output_name)
        with self._verify_files(make_part_filter(part_names)):
            yield from output_format.read_tables(self._step.output, part_names, self._step.spec.conf)

    def _get_parts(self, output_name: str | None) -> tuple[OutputFormat, list[str]]:
        """Return the format and the part names of the named output `output_name`, or of the main output for None."""
        step = self._step
        if output_name is None:
            output_format = step.spec.output_format
            part_names = self._part_names
        else:
            output_format = step.spec.get_named_format(output_name)
            part_names = [task.get_part_name(validate_output_name(output_name)) for task in self._tasks]
        directories = step.spec.committer.published_directories
        return output_format, part_names if directories is None else SelectedParts(part_names, directories)

    def read_bad_records(self, directory_name: str) -> Iterator[dict[str, Any]]:
        """Yield the entries under `directory_name`, which is that of the bad records or of the bad files."""
        with self._verify_files(lambda components: components[0].startswith(directory_name)):
            yield from bad_records.read_bad_records(self._step, directory_name)

    def _verify_files(self, file_filter: FileFilter) -> AbstractContextManager[None]:
        return nullcontext() if self.manifest is None else self.manifest.verify_while_reading(file_filter)


def _remove_output(paths: StepPaths, conf: Mapping[str, str], owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked child must not delete its parent's files.
        paths.remove_output(conf)
