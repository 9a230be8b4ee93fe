"""Resolve what attempts have read into dependencies, and detect at resume whether they have changed."""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mapfold.conf import settings
from mapfold.dependencies.base import (
    ALL_VARIABLES,
    AttemptReads,
    Dependency,
    LoadedPackage,
    LocalPath,
    ModuleSource,
    UntrackedRead,
    compute_variable_digest,
)
from mapfold.dependencies.libraries import ImportLocation, InstalledFiles, find_native_read, find_reached_native_read
from mapfold.errors import InputError
from mapfold.fs.paths import find_first_inside
from mapfold.fs.versions import FileVersion, is_unchanged
from mapfold.task.spec import JobSpec
from mapfold.udf.user_modules import is_installed
from mapfold.udf.user_packages import get_user_packages

# The C library reads these variables without `os.environ`.
_C_LIBRARY_VARIABLES = "TZ", "LANG", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"
# These variables differ between any two shells, and so are omitted when a task iterates over the entire environment.
_SESSION_VARIABLES = {"_", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "WINDOWID", "STY"}
_SESSION_PREFIXES = "SSH_", "TERM", "TMUX", "XDG_SESSION_"


@dataclass(frozen=True)
class EnvironmentVariable(Dependency):
    """The `digest` of the driver's variable `name` or, if `name` is `ALL_VARIABLES`, of all variable names."""

    name: str
    digest: bytes

    @classmethod
    def from_environment(cls, name: str, environment: Mapping[str, str]) -> EnvironmentVariable:
        if name == ALL_VARIABLES:
            names = sorted(name for name in environment if not _is_session_variable(name))
            return cls(ALL_VARIABLES, compute_variable_digest("=".join(names)))
        return cls(name, compute_variable_digest(environment.get(name)))

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        if self == self.from_environment(self.name, os.environ):
            return None
        return "the environment has changed" if self.name == ALL_VARIABLES else f"${self.name} has changed"


@dataclass(frozen=True)
class InputFileDependency(Dependency):
    """The `version` of the input file `path` at submission."""

    path: str
    version: FileVersion

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        return None if is_unchanged(self.path, self.version, conf) else f"the input {self.path} has changed"


class DependencyResolver:
    """Resolves the reads of one run. `overwritten_outputs` are the directories that its commits will replace."""

    def __init__(self, is_remote: bool, overwritten_outputs: Sequence[str]) -> None:
        self._is_remote = is_remote
        self._overwritten_outputs = overwritten_outputs
        self._environment = dict(os.environ)
        self._start_time_ns = time.time_ns()
        self._locations: dict[str, ImportLocation] = {}
        self._module_versions: dict[str, object] = {}
        self._interned_dependencies: dict[Dependency, Dependency] = {}

    def resolve_dependencies(self, reads: AttemptReads) -> frozenset[Dependency]:
        """Return the dependencies of a successful attempt with these `reads`.

        Raises `InputError` if the attempt imported another version of a module than a previous attempt did, or read a
        file that the run is to overwrite.
        """
        self.verify_not_overwritten(reads.opened_paths)
        dependencies = [*self._resolve_variables(reads.variables)]
        for name, package in reads.packages.items():
            dependencies += self._resolve_package(name, package)
        for dependency in reads.dependencies:
            if isinstance(dependency, ModuleSource):
                self._verify_module_version(dependency.path, dependency.digest)
            is_node_library_file = (
                self._is_remote and isinstance(dependency, LocalPath) and is_installed(dependency.path)
            )
            if not is_node_library_file:
                dependencies.append(dependency)
        return frozenset(self._interned_dependencies.setdefault(dependency, dependency) for dependency in dependencies)

    def verify_not_overwritten(self, paths: Collection[str]) -> None:
        """Raise `InputError` if one of `paths` is inside an output that the run will overwrite."""
        for output in self._overwritten_outputs:
            path = find_first_inside(output, paths)
            if path is not None:
                message = f"the output {output} contains {path}, which a task reads, so it is never overwritten"
                raise InputError(message, path)

    def _resolve_variables(self, variables: Mapping[str, bytes | None]) -> Iterator[Dependency]:
        for name in *_C_LIBRARY_VARIABLES, *variables:
            if ALL_VARIABLES in variables and _is_session_variable(name):
                continue
            variable = EnvironmentVariable.from_environment(name, self._environment)
            yield variable
            if self._is_remote and name != ALL_VARIABLES and variables.get(name) not in (None, b"", variable.digest):
                yield UntrackedRead(f"read its node's own ${name}")

    def _resolve_package(self, name: str, package: LoadedPackage | None) -> Iterator[Dependency]:
        if name not in self._locations:
            self._locations[name] = ImportLocation.from_name(name)
        location = self._locations[name]
        yield location
        if package is None:
            return
        if not self._is_remote:
            if package.origin and package.origin_version and is_installed(package.origin):
                version = package.origin_version
                self._verify_module_version(package.origin, (version.length, version.modified_ns))
            yield InstalledFiles(name, package.paths, package.imported_ns)
        elif location.paths:  # The driver's installation represents the nodes'.
            yield InstalledFiles(name, location.paths, self._start_time_ns)
        elif package.paths:
            yield UntrackedRead(f"imported {name}, which only its node has")

    def _verify_module_version(self, path: str, version: object) -> None:
        if self._module_versions.setdefault(path, version) != version:
            raise InputError(f"the module {path} changed during the run, and tasks imported both versions", path)


def describe_first_change(dependencies: Iterable[Dependency], spec: JobSpec, code: object = None) -> str | None:
    """Return why tasks with these `dependencies` must be re-executed, or None if they can be reused.

    `code` contains the user's callables that the tasks ran.
    """
    dependencies = _merge_libraries(dependencies)
    try:
        for dependency in dependencies:
            change = None if isinstance(dependency, UntrackedRead) else dependency.describe_change(spec.conf)
            if change is not None:
                return change
        if settings.REUSE_UNTRACKED.get_value(spec.conf):
            return None
        untracked_read = next(filter(None, _find_untracked_reads(dependencies, spec, code)), None)
    except (OSError, ValueError) as error:
        return f"a file that the tasks read cannot be checked: {error}"
    if untracked_read is None:
        return None
    hint = f"If those inputs are unchanged, {settings.REUSE_UNTRACKED.name}=true reuses such tasks"
    return f"{untracked_read.describe_change(spec.conf)}. {hint}"


def _merge_libraries(dependencies: Iterable[Dependency]) -> list[Dependency]:
    """Return `dependencies` with only the earliest import of each library, since a check visits every file."""
    other_dependencies = []
    libraries: dict[tuple[str, ...], InstalledFiles] = {}
    for dependency in dependencies:
        if not isinstance(dependency, InstalledFiles):
            other_dependencies.append(dependency)
        elif dependency.imported_ns <= libraries.get(dependency.paths, dependency).imported_ns:
            libraries[dependency.paths] = dependency
    return [*other_dependencies, *libraries.values()]


def _find_untracked_reads(
    dependencies: Iterable[Dependency], spec: JobSpec, code: object
) -> Iterator[UntrackedRead | None]:
    for dependency in dependencies:
        if isinstance(dependency, UntrackedRead):
            yield dependency
        elif isinstance(dependency, InstalledFiles):
            yield dependency.find_untracked_read()
        elif isinstance(dependency, ModuleSource):
            yield find_native_read([Path(dependency.path).read_text(errors="replace")])
    yield find_reached_native_read(code, get_user_packages([*spec.code, *(source.mapper for source in spec.sources)]))


def _is_session_variable(name: str) -> bool:
    return name in _SESSION_VARIABLES or name.startswith(_SESSION_PREFIXES)
