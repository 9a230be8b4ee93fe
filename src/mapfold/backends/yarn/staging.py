"""The staging directory of a YARN application, on HDFS."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import cast

from mapfold.backends.pool.staging import StagingDirectory
from mapfold.fs.hdfs import HdfsFileSystem
from mapfold.fs.paths import join_path
from mapfold.fs.registry import get_file_system


class HdfsStagingDirectory(StagingDirectory):
    """The HDFS `directory`, whose blobs have `replication` replicas. `launcher_path` exists as long as it does."""

    file_system: HdfsFileSystem

    def __init__(self, directory: str, conf: Mapping[str, str], replication: int | None = None) -> None:
        super().__init__(directory, cast(HdfsFileSystem, get_file_system(directory, conf)))
        self.launcher_path = join_path(directory, "launcher")
        self._replication = replication

    @cached_property
    def user(self) -> str:
        return self.file_system.get_owner(self.directory)

    def _store_file(self, file: Path, path: str) -> None:
        self.file_system.upload(file, path, self._replication)
