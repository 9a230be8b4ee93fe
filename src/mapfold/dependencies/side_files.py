"""Detect that the tasks of a step have read different versions of a local file that they open themselves."""

import os
from collections import defaultdict
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

from isal.isal_zlib import crc32

from mapfold.errors import InputError
from mapfold.fs.versions import get_local_version

_CHECKSUM_BUDGET_BYTES = 8 << 20
_MAX_PATHS = 20_000
_MAX_VERSIONS_PER_PATH = 100


class SideFileVersion(NamedTuple):
    """The metadata that `chmod` and `link` leave unchanged, and a CRC-32 of the entire content of a small file."""

    length: int
    modified_ns: int
    inode: int
    checksum: int | None = None

    def has_same_content(self, other_version: SideFileVersion) -> bool:
        if self.checksum is None or other_version.checksum is None:
            return self._replace(checksum=None) == other_version._replace(checksum=None)
        return self.length == other_version.length and self.checksum == other_version.checksum


class SideFileLog:
    """The versions of the side files that one attempt, or all attempts of a step, have opened."""

    def __init__(self) -> None:
        self._versions: dict[str, set[SideFileVersion]] = defaultdict(set)
        self._written_paths: set[str] = set()
        self._remaining_bytes = _CHECKSUM_BUDGET_BYTES

    def __contains__(self, path: str) -> bool:
        return path in self._versions

    def record_read(self, path: str) -> None:
        metadata = get_local_version(path)
        if metadata is None or (len(self._versions) >= _MAX_PATHS and path not in self):
            return
        version = SideFileVersion(metadata.length, metadata.modified_ns, metadata.inode)
        versions = self._versions[path]
        if len(versions) >= _MAX_VERSIONS_PER_PATH or any(map(version.has_same_content, versions)):
            return
        if version.length <= self._remaining_bytes:
            self._remaining_bytes -= version.length
            with suppress(OSError), open(path, "rb") as file:
                version = version._replace(checksum=crc32(file.read(version.length)))
        versions.add(version)

    def record_write(self, path: str) -> None:
        """Exempt `path` from verification, since tasks that share a cache or a state file expect changes."""
        if len(self._written_paths) < _MAX_PATHS or path in self:
            self._written_paths.add(path)

    def merge(self, other_log: SideFileLog) -> None:
        for path, versions in other_log._versions.items():
            is_within_limit = path in self or len(self._versions) < _MAX_PATHS
            if is_within_limit and len(self._versions[path]) < _MAX_VERSIONS_PER_PATH:
                self._versions[path] |= versions
        for path in other_log._written_paths:
            self.record_write(path)

    def verify_single_versions(self) -> None:
        """Raise `InputError` if a file that no task writes was opened with two different contents."""
        changed_paths = [
            path
            for path, versions in self._versions.items()
            if not all(
                first_version.has_same_content(second_version)
                for first_version, second_version in combinations(versions, 2)
            )
        ]
        written_paths = set(map(os.path.realpath, self._written_paths)) if changed_paths else set()
        for path in changed_paths:
            if os.path.realpath(path) not in written_paths:
                raise InputError(
                    f"the file {path} changed during the run, and tasks read both versions. "
                    "Run the job again, or ship the file with -files",
                    path,
                )
