"""Describe what an attempt has read besides its splits. A resumed run reuses it only if all of that is unchanged."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mapfold.dependencies.side_files import SideFileLog
from mapfold.fs.versions import FileVersion, get_local_version, is_unchanged


class Dependency(ABC):
    """An external input of an attempt, with the version that the attempt read."""

    @abstractmethod
    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        """Return a description of the change since the read, or None if there is none. Runs in the driver."""


@dataclass(frozen=True)
class LocalPath(Dependency):
    """A local `path` that was opened for reading, or only looked up. `version` is set only for a regular file."""

    path: str
    path_exists: bool
    version: FileVersion | None
    is_opened: bool

    @classmethod
    def from_path(cls, path: str, is_opened: bool) -> LocalPath:
        return cls(path, os.path.exists(path), get_local_version(path), is_opened)

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        return None if self == self.from_path(self.path, self.is_opened) else f"{self.path} has changed"


@dataclass(frozen=True)
class WriteAheadLog(Dependency):
    """The `version` of SQLite's `-wal` file at `path`. An empty file, which a reader creates, counts as missing."""

    path: str
    version: FileVersion | None

    @classmethod
    def from_path(cls, path: str) -> WriteAheadLog:
        version = get_local_version(path)
        return cls(path, version._replace(changed_ns=0) if version and version.length else None)

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        return None if self == self.from_path(self.path) else f"{self.path} has changed"


@dataclass(frozen=True)
class DirectoryListing(Dependency):
    """A directory that was listed. `digest` covers its entry names, and is None if the listing failed."""

    path: str
    digest: bytes | None

    @classmethod
    def from_path(cls, path: str) -> DirectoryListing:
        try:
            names = sorted(name for name in os.listdir(path) if not name.startswith(".mapfold-"))
        except OSError:
            return cls(path, None)
        return cls(path, compute_digest(os.fsencode("/".join(names))))

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        return None if self == self.from_path(self.path) else f"the entries of {self.path} have changed"


@dataclass(frozen=True)
class RemoteFile(Dependency):
    """The `version` of the S3 or HDFS file at `path`, which was opened with `mapfold.open_file`."""

    path: str
    version: FileVersion

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        return None if is_unchanged(self.path, self.version, conf) else f"{self.path} has changed"


@dataclass(frozen=True)
class ModuleSource(Dependency):
    """The `digest` of the user module at `path`, which was imported after the job was unpickled."""

    path: str
    digest: bytes

    @classmethod
    def from_path(cls, path: str) -> ModuleSource:
        with open(path, "rb") as file:
            return cls(path, compute_digest(file.read()))

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        return None if self == self.from_path(self.path) else f"the module {self.path} has changed"


@dataclass(frozen=True)
class WorkingDirectory(Dependency):
    """The directory against which a relative path was resolved."""

    path: str

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        return None if self.path == os.getcwd() else f"the working directory is no longer {self.path}"


@dataclass(frozen=True)
class UntrackedRead(Dependency):
    """An operation that may read anything. `description` completes the sentence "a task ..."."""

    description: str

    def describe_change(self, conf: Mapping[str, str]) -> str:
        return f"a task {self.description}, so its inputs are unknown"


class LoadedPackage(NamedTuple):
    """A top-level package that stays loaded in the worker between attempts.

    Attributes:
        paths: The package's directories, or the file of a single module.
        origin: The file that was executed at import, if any.
        origin_version: The version of `origin`.
        imported_ns: The Unix time of the import.
    """

    paths: tuple[str, ...]
    origin: str | None
    origin_version: FileVersion | None
    imported_ns: int


class AttemptReads(NamedTuple):
    """The reads of one attempt. The driver resolves `variables` and `packages` in its own environment.

    Attributes:
        dependencies: The reads that need no resolution.
        variables: The digest of each variable that user code read, or None where only a library did.
        packages: Each top-level name that was imported, with None for a missing or per-attempt package.
        opened_paths: The files that this attempt itself opened for reading.
        side_files: The versions of the files that user code opened.
    """

    dependencies: frozenset[Dependency]
    variables: Mapping[str, bytes | None]
    packages: Mapping[str, LoadedPackage | None]
    opened_paths: tuple[str, ...]
    side_files: SideFileLog


ALL_VARIABLES = "="  # An invalid variable name, which records an iteration over the environment.


def compute_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def compute_variable_digest(value: str | None) -> bytes:
    """Return a digest of `value`, which may be a secret. An unset variable has an empty digest."""
    return b"" if value is None else compute_digest(os.fsencode(value))
