"""The staging directory on a file system that all nodes mount, which may cache as NFS does."""

import errno
import os
import shutil
from pathlib import Path
from typing import IO

from mapfold.backends.pool.staging import StagingDirectory
from mapfold.fs.base import FileStatus, translate_errors
from mapfold.fs.local import LocalFileSystem


class SharedFileSystem(LocalFileSystem):
    """A mounted file system with close-to-open consistency: only opening a file or a directory revalidates it."""

    def stat(self, path: str) -> FileStatus | None:
        """Return the status of the file `path`. NFS would answer `os.stat` from a cache for up to a minute."""
        try:
            with open(path, "rb", buffering=0) as file:
                stat_result = os.fstat(file.fileno())
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):  # ESTALE means that another node has deleted it.
                return None
            raise
        return FileStatus(path, "file", stat_result.st_size, stat_result.st_mtime_ns)

    def open(self, path: str) -> IO[bytes]:
        with translate_errors("read", path, OSError):  # Without an errno, a missing blob counts as lost.
            return open(path, "rb")

    def create_directory(self, path: str, is_private: bool = False) -> None:
        with translate_errors("create", path, OSError):
            os.makedirs(path, 0o700 if is_private else 0o777, exist_ok=True)

    def write_bytes(self, path: str, data: bytes) -> None:
        with translate_errors("write", path, OSError):
            Path(path).write_bytes(data)

    def touch(self, path: str) -> None:
        os.utime(path)


class SharedStagingDirectory(StagingDirectory):
    """The mounted `directory`, whose blobs are linked instead of being copied."""

    def __init__(self, directory: str) -> None:
        super().__init__(directory, SharedFileSystem())

    def try_link(self, handle: str, path: Path) -> bool:
        if not os.path.exists(handle):  # The caller then opens the blob, and reports it as lost.
            return False
        path.symlink_to(handle)
        return True

    def _list_mailbox(self, directory: str) -> list[str]:
        """List `directory` without a gap in any sender's messages.

        A listing that is concurrent with two renames may have only the later one, but the next listing has both.
        """
        last_names = {name.rpartition("-")[0]: name for name in sorted(os.listdir(directory))}
        names = os.listdir(directory) if last_names else []
        return [
            os.path.join(directory, name)
            for name in names
            # NFS renames a file that is deleted while it is open to .nfsXXXX.
            if name <= last_names.get(name.rpartition("-")[0], "") and not name.startswith(".")
        ]

    def _store_file(self, file: Path, path: str) -> None:
        with translate_errors("write", path, OSError):
            Path(path).parent.mkdir(exist_ok=True)
            try:
                os.link(file, path)
            except OSError:  # The file is on the node's own disk, or the file system has no hard links.
                shutil.copyfile(file, path)
