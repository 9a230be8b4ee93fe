"""The paths that one job's commit uses, and access to the file system that contains them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, cast

from mapfold.conf.settings.file_systems import S3_THREADS
from mapfold.fs.base import FileStatus, RenamingFileSystem
from mapfold.fs.listing import SUCCESS_MARKER
from mapfold.fs.paths import get_parent_path, join_path
from mapfold.fs.registry import get_file_system

if TYPE_CHECKING:
    from mapfold.fs.s3 import S3FileSystem


class OutputStore:
    """The output directory and the staging directory of one job.

    Their names are a stable format: a later version must be able to roll back and clean up after this one.

    Attributes:
        location: The absolute path or URL of the output directory.
        staging_directory: A hidden sibling of the output, which contains a subdirectory for each attempt.
        pending_directory: The directory in which the new output is assembled, before the rename to `location`.
        backup_directory: The directory that retains an overwritten output until the commit has finished.
        is_durable: Whether the output must survive a crash of its host.
    """

    is_durable = True

    def __init__(self, location: str, job_id: str, conf: Mapping[str, str]) -> None:
        self.location = location
        self.job_id = job_id
        self.conf = conf
        self.staging_directory = join_path(get_parent_path(location), f".mapfold-{job_id}")
        self.pending_directory = self.get_staging_path("output")
        self.backup_directory = self.get_staging_path("replaced")

    @property
    def journal_path(self) -> str:
        """The file that exists while a commit replaces partitions of the output."""
        return self.get_staging_path("partitions.json")

    @property
    def file_system(self) -> RenamingFileSystem:
        """The output's file system. The client is not cached here, because committers must be picklable."""
        return cast(RenamingFileSystem, get_file_system(self.location, self.conf))

    @property
    def s3_file_system(self) -> S3FileSystem:
        """`file_system`, for an output on S3."""
        return cast("S3FileSystem", self.file_system)

    def sync_path(self, path: str) -> None:
        """Flush the file or directory at `path` to its disk, if the output `is_durable`."""
        if self.is_durable:
            self.file_system.sync(path)

    def get_staging_path(self, name: str) -> str:
        """Return the path of `name` in the staging directory."""
        return join_path(self.staging_directory, name)

    def list_directory(self, directory: str) -> list[FileStatus]:
        """Return the entries of `directory`, or an empty list if it does not exist.

        Some stores delete an empty directory at any time, so a prior existence check would be a race.
        """
        try:
            return self.file_system.list_directory(directory)
        except FileNotFoundError:
            return []

    def get_file_sizes(self, directory: str) -> dict[str, int]:
        """Return the size of each file under `directory`, by relative path."""
        sizes = {}
        entries = self.list_directory(directory)
        for entry in entries:
            if entry.is_directory:
                entries += self.list_directory(entry.path)
            else:
                sizes[entry.path[len(directory) + 1 :].replace(os.sep, "/")] = entry.length
        return sizes

    def transfer_file(self, source_path: str, target_path: str) -> None:
        """Create `target_path` with the content of the staged file `source_path`, by a rename if the store has one."""
        if source_path.startswith(("s3://", "s3a://")):
            self.s3_file_system.copy(source_path, target_path)
        else:
            self.file_system.create_directory(get_parent_path(target_path))
            self.file_system.rename(source_path, target_path)

    def copy_objects(self, source_directory: str, target_directory: str, names: Sequence[str]) -> None:
        """Copy the S3 objects `names` from `source_directory` to `target_directory`, the success marker last."""

        def copy_object(name: str) -> None:
            self.s3_file_system.copy(join_path(source_directory, name), join_path(target_directory, name))

        self.map_requests(copy_object, [name for name in names if name != SUCCESS_MARKER])
        if SUCCESS_MARKER in names:
            copy_object(SUCCESS_MARKER)

    def map_requests[T, R](self, send_request: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Return `send_request(item)` for each of `items`, using the configured number of request threads."""
        return map_in_threads(send_request, items, S3_THREADS.get_value(self.conf))


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], thread_count: int) -> list[R]:
    """Return `function(item)` for each of `items`. No call is still running when this returns or raises."""
    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, items))
