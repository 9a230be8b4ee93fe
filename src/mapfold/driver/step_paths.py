"""The locations of a step's files."""

import pickle
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

from mapfold.dependencies.base import Dependency
from mapfold.fs.base import RenamingFileSystem
from mapfold.fs.paths import join_path, parse_url
from mapfold.fs.registry import get_file_system
from mapfold.records.scratch_files import annotate_scratch_errors


class StepCompletion(NamedTuple):
    """The `part_sizes` of a finished step by name, in order, and the `dependencies` of its tasks."""

    part_sizes: Mapping[str, int]
    dependencies: frozenset[Dependency]


class StepPaths(NamedTuple):
    """The paths of the files of the step `job_id`.

    All are in the run's `scratch_directory`, except that a cluster stores intermediate output in `shared_directory`.
    """

    scratch_directory: Path
    job_id: str
    shared_directory: str | None = None

    @property
    def directory(self) -> Path:
        """The directory of the job package and the attempts, which is deleted with the step's output or before."""
        return self.scratch_directory / self.job_id

    @property
    def output(self) -> str:
        """The directory of the step's intermediate output, which is deleted when no step needs it."""
        return join_path(self.shared_directory or str(self.scratch_directory), f"{self.job_id}-output")

    @property
    def summary_directory(self) -> Path:
        """The directory of the step's part sizes, dependencies and bad records, which exists until the run finishes."""
        return self.scratch_directory / f"{self.job_id}-summary"

    @property
    def input_versions_path(self) -> Path:
        """The file with the versions of the step's input files."""
        return self.summary_directory / "input-versions.pickle"

    @property
    def completion_path(self) -> Path:
        """The file with the `StepCompletion` of a finished step."""
        return self.summary_directory / "completion.pickle"

    @property
    def manifest_path(self) -> Path:
        """The file with the `OutputManifest` of a committed output, while other outputs of the run are not."""
        return self.summary_directory / "manifest.pickle"

    def save_pickle(self, path: Path, value: object) -> None:
        with annotate_scratch_errors(self.scratch_directory):
            path.write_bytes(pickle.dumps(value))

    def can_move_output(self, target_paths: StepPaths) -> bool:
        """Return whether the intermediate output can be renamed to that of `target_paths`."""
        urls = [parse_url(self.output), parse_url(target_paths.output)]
        return not any(urls) or all(url and url.canonical_scheme == "hdfs" for url in urls)

    def move_output(self, target_paths: StepPaths, conf: Mapping[str, str]) -> None:
        if parse_url(self.output):
            cast(RenamingFileSystem, get_file_system(self.output, conf)).rename(self.output, target_paths.output)
        else:
            shutil.move(self.output, target_paths.output)

    def remove_output(self, conf: Mapping[str, str]) -> None:
        with suppress(OSError):  # Any remaining files are deleted with the parent directory.
            get_file_system(self.output, conf).delete_directory(self.output)
