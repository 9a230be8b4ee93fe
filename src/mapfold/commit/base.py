"""The `Committer` interface: the protocol by which attempts' files become a job's output."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

type OverwriteMode = bool | Literal["partitions"]


class RestoreError(OSError):
    """The rollback of an overwrite failed. The run record must be retained, so that a later run can retry it."""


class Committer:
    """Turns the files of task attempts into the job's output. Each method does nothing unless it is overridden.

    `setup_task` and `seal_task` run in the worker, on a copy made after `setup_job`. The other methods run in the
    driver, one at a time. Failed and killed attempts get `abort_task`. Successful attempts get `commit_task`, once
    every task has one.

    If the driver dies, another process calls `suspend_job` or `abort_job` on a copy made after `setup_job`, any number
    of times and from any working directory. So these methods must read the state to undo from the output, not from
    the object.
    """

    location: str | None = None
    """The canonical path or URL of the output, if the user passed another form."""

    is_driver_local = False
    """Whether only the driver's host can access its directories, so that cluster tasks send their files there."""

    published_directories: Sequence[str] | None = None
    """The relative paths of the directories that `commit_job` has written, if the output has other content too."""

    def identify_run(self, run_fingerprint: str | None, is_resume: bool) -> None:
        """Receive the identity of the run, before `setup_job`. Raise an exception to reject the run.

        Args:
            run_fingerprint: A digest of the run's code and inputs, or None if the inputs have no version.
            is_resume: Whether the run was started with `resume=True`.
        """

    def acknowledge_commit(self) -> None:
        """Record that the caller has received the result of the committed job. Must be idempotent."""

    def setup_job(self) -> None:
        """Prepare the output before any task starts."""

    def setup_task(self, attempt: str, scratch: Path) -> Path | None:
        """Create the work directory that only `attempt` writes to.

        Args:
            attempt: The attempt id.
            scratch: The attempt's scratch directory on its host. The directory exists until `seal_task` has returned.

        Returns:
            The work directory, or None if the attempt cannot write output files.
        """
        return None

    def seal_task(self, attempt: str) -> None:
        """Make the files of `attempt` durable, after the attempt has closed them."""

    def is_whole(self, attempt: str, files: Mapping[str, int]) -> bool:
        """Return whether `attempt`, which may have succeeded hours ago, still has `files` (sizes by relative path)."""
        return True

    def commit_task(self, attempt: str) -> None:
        """Accept `attempt` as the successful attempt of its task."""

    def abort_task(self, attempt: str) -> None:
        """Discard the files of `attempt`, which failed or was killed, possibly before `setup_task`."""

    def commit_job(self) -> None:
        """Publish the output, after every task is committed."""

    def abort_job(self) -> None:
        """Clean up after the job failed or was killed, possibly in `setup_job` or `commit_job`. Must be idempotent."""

    def suspend_job(self) -> Sequence[str]:
        """Clean up like `abort_job`, but optionally retain sealed attempts for `adopt_task`. Return retained paths."""
        self.abort_job()
        return ()

    def adopt_task(self, earlier: Committer, attempt: str, files: Mapping[str, int]) -> bool:
        """Recover an attempt that a previous run sealed.

        Args:
            earlier: The committer of the previous run.
            attempt: The attempt id.
            files: The expected size of each of the attempt's files, by relative path.

        Returns:
            Whether the files were intact, and now belong to this committer.
        """
        return False


class DriverForwardingCommitter(Committer):
    """Replaces an `is_driver_local` committer on cluster nodes, whose backend sends the files to the driver."""

    DIRECTORY_NAME = "forwarded"

    def setup_task(self, attempt: str, scratch: Path) -> Path:
        work_directory = scratch / self.DIRECTORY_NAME
        work_directory.mkdir()
        return work_directory


def stage_task_files(source_directory: Path, committer: Committer, attempt: str) -> None:
    """Move the files in `source_directory` to `committer`, as if `attempt` had written them. Runs in the driver."""
    with TemporaryDirectory(dir=source_directory.parent) as scratch_directory:
        work_directory = committer.setup_task(attempt, Path(scratch_directory))
        if work_directory:
            for path in list(source_directory.iterdir()):
                shutil.move(path, work_directory)
        committer.seal_task(attempt)
