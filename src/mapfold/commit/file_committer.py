"""The committer of file outputs, which publishes a complete output directory or nothing."""

import logging
import os
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, cast

from mapfold.commit.base import Committer, OverwriteMode, RestoreError
from mapfold.commit.output_store import OutputStore
from mapfold.commit.publishers import CopyPublisher, OutputPublisher, RenamePublisher
from mapfold.commit.stagers import AttemptStager, DirectStager, UploadStager
from mapfold.conf.settings.file_systems import S3_ENDPOINT
from mapfold.fs.listing import SUCCESS_MARKER
from mapfold.fs.paths import find_first_inside, join_path, parse_url, to_absolute_path

if TYPE_CHECKING:
    from mapfold.commit.partition_publisher import PartitionPublisher

logger = logging.getLogger(__name__)


class CommitStrategy(Enum):
    """How attempts' files reach the staging directory, and how they are published."""

    WRITE_AND_RENAME = auto()  # Local file systems.
    UPLOAD_AND_RENAME = auto()  # HDFS.
    UPLOAD_AND_COPY = auto()  # S3.


def select_commit_strategy(location: str) -> CommitStrategy:
    """Return the strategy that the file system of `location` supports."""
    url = parse_url(location)
    if url is None:
        return CommitStrategy.WRITE_AND_RENAME
    return CommitStrategy.UPLOAD_AND_COPY if url.canonical_scheme == "s3" else CommitStrategy.UPLOAD_AND_RENAME


class FileCommitter(Committer):
    """Stages attempts' files in a hidden sibling of the output directory, and publishes those of successful attempts.

    Args:
        output: The output directory: a local path, or an HDFS or S3 URL.
        job_id: The job id, which names the staging directory.
        overwrite: Whether to replace an existing output that has a `_SUCCESS` marker. `"partitions"` replaces
            only the subdirectories that the job writes.
        mark_success: Whether to write a `_SUCCESS` marker.
        conf: The settings of the output's file system.
        settle: Called before publishing with the staged path of each file, by its name in the output. It returns
            the files to publish, in the same form.
        conform_files: With `overwrite="partitions"`, called under the table's lock with the current paths of the
            files that `settle` returned. Another job may have changed the table since then.
        strategy: Overrides the strategy that is selected from the scheme of `output`.

    Attributes:
        location: The absolute path or URL of the output directory.
        staging: The path or URL of the staging directory.
    """

    location: str

    def __init__(
        self,
        output: str | Path,
        job_id: str,
        overwrite: OverwriteMode = False,
        mark_success: bool = True,
        conf: Mapping[str, str] | None = None,
        settle: Callable[[Mapping[str, str]], dict[str, str]] | None = None,
        *,
        conform_files: Callable[[Mapping[str, str]], None] | None = None,
        strategy: CommitStrategy | None = None,
    ) -> None:
        self.location = to_absolute_path(os.fspath(output))
        self.overwrite = overwrite
        self.mark_success = mark_success
        self._reconcile_files = settle
        self._committed_attempts: list[str] = []

        strategy = strategy or select_commit_strategy(self.location)
        logger.debug("job %s: commit strategy %s", job_id, strategy.name)
        can_rename = strategy is not CommitStrategy.UPLOAD_AND_COPY
        conf = conf or {}
        store = OutputStore(self.location, job_id, conf if can_rename else _pin_s3_endpoint(conf))
        is_direct = strategy is CommitStrategy.WRITE_AND_RENAME
        self.staging = store.staging_directory
        self._store = store
        self._stager: AttemptStager = DirectStager(store) if is_direct else UploadStager(store, can_rename=can_rename)
        self._publisher: OutputPublisher = RenamePublisher(store) if can_rename else CopyPublisher(store)
        if overwrite == "partitions":
            self._publisher = _create_partition_publisher(store, can_rename, conform_files)

    def __getstate__(self) -> dict[str, object]:
        # Only the driver reconciles files. The function may need user modules, which a cleanup process cannot import.
        return vars(self) | {"_reconcile_files": None}

    def check_output(self, sources: Sequence[str] = ()) -> bool:
        """Return whether there is an existing output to replace.

        Args:
            sources: The job's input files, which must not be inside the output.

        Raises:
            FileExistsError: The output exists and must not be replaced.
        """
        output = self.location
        if self.overwrite == "partitions":
            cast("PartitionPublisher", self._publisher).check_table(sources)
            return self._publisher.has_output()
        if not self._publisher.has_output():
            return False
        marker_status = self._store.file_system.stat(join_path(output, SUCCESS_MARKER))
        if marker_status is None or not marker_status.is_file:
            raise FileExistsError(
                f"the output {output} already exists, and has no {SUCCESS_MARKER}, so it is never overwritten"
            )
        if not self.overwrite:
            raise FileExistsError(
                f"the output {output} already exists. Choose another, or replace it with --overwrite (overwrite=True)"
            )
        input_path = find_first_inside(output, sources)
        if input_path:
            raise FileExistsError(f"the output {output} contains the input {input_path}, so it is never overwritten")
        return True

    def setup_job(self) -> None:
        self._publisher.create_staging_directory()

    def setup_task(self, attempt: str, scratch: Path) -> Path:
        return self._stager.create_work_directory(attempt, scratch)

    def seal_task(self, attempt: str) -> None:
        self._stager.persist_files(attempt)

    def is_whole(self, attempt: str, files: Mapping[str, int]) -> bool:
        return self._stager.has_files(attempt, files)

    def commit_task(self, attempt: str) -> None:
        self._committed_attempts.append(attempt)

    def abort_task(self, attempt: str) -> None:
        with suppress(OSError):  # Any remaining files are deleted with the staging directory.
            self._store.file_system.delete_directory(self._store.get_staging_path(attempt))

    def commit_job(self) -> None:
        files = self._collect_staged_files()
        if self._reconcile_files:
            files = self._reconcile_files(files)
        logger.debug("job %s: publishing %d files", self._store.job_id, len(files))
        self._publisher.publish_files(files, self.mark_success, self.check_output)
        if self.overwrite == "partitions":
            self.published_directories = cast("PartitionPublisher", self._publisher).published_directories
        with suppress(OSError):  # The job has already succeeded.
            self._store.file_system.delete_directory(self.staging)

    def abort_job(self) -> None:
        self._roll_back_commit()
        self._store.file_system.delete_directory(self.staging)

    def suspend_job(self) -> Sequence[str]:
        self._roll_back_commit()
        self._store.file_system.delete_directory(self._store.pending_directory)
        return [self.staging]

    def adopt_task(self, earlier: Committer, attempt: str, files: Mapping[str, int]) -> bool:
        if not isinstance(earlier, FileCommitter):
            return False
        return self._stager.recover_files(join_path(earlier.staging, attempt), attempt, files)

    def adopt_renumbered_task(
        self,
        earlier: Committer | None,
        earlier_attempt: str,
        attempt: str,
        files: Mapping[str, int],
        new_names: Mapping[str, str],
    ) -> bool:
        """Like `adopt_task`, recover the `files` of `earlier_attempt` as those of `attempt`, with `new_names`."""
        if not isinstance(earlier, FileCommitter):
            return False
        source_directory = join_path(earlier.staging, earlier_attempt)
        renamed_directory = f"{source_directory}.renamed"
        if self._store.get_file_sizes(source_directory) != files:
            return False
        for name, new_name in new_names.items():
            self._store.transfer_file(join_path(source_directory, name), join_path(renamed_directory, new_name))
        new_files = {new_names[name]: size for name, size in files.items()}
        return self._stager.recover_files(renamed_directory, attempt, new_files)

    def _collect_staged_files(self) -> dict[str, str]:
        """Return the staged path of each file of the committed attempts, by its name in the output."""
        files: dict[str, str] = {}
        attempts = sorted(self._committed_attempts)
        for attempt, names in zip(attempts, self._stager.list_files(attempts), strict=True):
            for name in sorted(names):
                if name in files or name == SUCCESS_MARKER:
                    raise FileExistsError(f"two tasks wrote the file {name}. Put context.task_id in a side file's name")
                files[name] = self._store.get_staging_path(f"{attempt}/{name}")
        return files

    def _roll_back_commit(self) -> None:
        # After a reboot, a committer is rebuilt from the output's path alone, and only the journal shows its mode.
        if self.overwrite != "partitions" and os.path.exists(self._store.journal_path):
            self.overwrite = "partitions"
            self._publisher = _create_partition_publisher(self._store, can_rename=True)
        try:
            self._publisher.roll_back()
        except OSError as error:
            if not self.overwrite or isinstance(error, FileExistsError):  # There is no backup, or a retry cannot help.
                raise
            raise RestoreError(f"{error}. The next run to {self.location} retries the rollback") from None


def _create_partition_publisher(
    store: OutputStore, can_rename: bool, conform_files: Callable[[Mapping[str, str]], None] | None = None
) -> PartitionPublisher:
    from mapfold.commit.partition_publisher import PartitionPublisher  # Imported lazily, for a fast start-up.

    return PartitionPublisher(store, can_rename, conform_files)


def _pin_s3_endpoint(conf: Mapping[str, str]) -> Mapping[str, str]:
    """Return `conf` with the S3 endpoint set explicitly, since a cleanup process may have another environment."""
    from mapfold.fs.s3 import get_endpoint

    endpoint = get_endpoint(conf)
    return ChainMap({S3_ENDPOINT.name: endpoint}, cast(dict[str, str], conf)) if endpoint else conf
