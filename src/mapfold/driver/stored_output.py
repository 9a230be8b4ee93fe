"""The typed output of a finished step, which other steps read."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from mapfold.dependencies.base import Dependency
from mapfold.fs.paths import get_base_name, join_path
from mapfold.fs.registry import get_file_system


@dataclass(frozen=True)
class StoredOutput:
    """The part files of a step that has no output format.

    Attributes:
        directory: The directory of the part files.
        part_sizes: The size of each part file by name, in order.
        origin_job_id: The id of the job that computed the parts, which versions them for a resumed run.
        key: The fingerprint of the code and the inputs of the step's lineage, or None if an input has no version.
        dependencies: Everything else that the tasks of the lineage have read.
        row_limit: The number of leading rows that the output consists of, or None for all.
        is_driver_local: Whether `directory` is in the scratch directory of the driver.
        classes: The classes of the pickled values, by token.
        verify_files: Returns a context manager that raises `InputError` if a part file has changed. It also references
            the owner of the files.
    """

    directory: str
    part_sizes: Mapping[str, int]
    origin_job_id: str
    key: str | None
    dependencies: frozenset[Dependency]
    row_limit: int | None
    is_driver_local: bool
    classes: Mapping[str, type] = field(default_factory=dict)
    verify_files: Callable[[], AbstractContextManager[None]] = nullcontext

    @property
    def paths(self) -> list[str]:
        return [join_path(self.directory, name) for name in self.part_sizes]

    def link_files(self, directory: Path) -> StoredOutput:
        """Return the same output as hard links or copies in the new `directory`, which outlive the owner."""
        directory.mkdir(parents=True)
        with self.verify_files():
            for name, path in zip(self.part_sizes, self.paths, strict=True):
                try:
                    os.link(path, directory / name)
                except OSError:
                    shutil.copyfile(path, directory / name)
        return replace(self, directory=str(directory), verify_files=nullcontext)


def has_parts(directory: str, part_sizes: Mapping[str, int], conf: Mapping[str, str]) -> bool:
    """Return whether `directory` has a file for each name and size in `part_sizes`."""
    try:
        entries = get_file_system(directory, conf).list_directory(directory)
    except OSError:
        return False
    return part_sizes.items() <= {get_base_name(entry.path): entry.length for entry in entries}.items()
