"""Detect a changed library, and native code whose reads raise no audit event."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES

from mapfold.dependencies.base import Dependency, UntrackedRead
from mapfold.udf.fingerprint import list_reachable_strings
from mapfold.udf.user_modules import is_installed

# The native code of these packages does no file or socket I/O. The readers of pyarrow and FastWARC are detected
# separately: Mapfold passes them only Python files, but user code may pass a path.
_COMPUTE_ONLY_PACKAGES = {"numpy", "pandas", "pyarrow", "scipy", "sklearn", "psutil", "hdfs_native", "sqlalchemy"}
_COMPUTE_ONLY_PACKAGES |= {"msgspec", "orjson", "ujson", "simplejson", "rapidjson", "msgpack", "yaml", "pydantic_core"}
_COMPUTE_ONLY_PACKAGES |= {"isal", "zstandard", "lz4", "cramjam", "xxhash", "mmh3", "regex", "markupsafe", "greenlet"}
_COMPUTE_ONLY_PACKAGES |= {"fastavro", "fastwarc"}
_NATIVE_READERS = ["memory_map", "OSFile", "input_stream", "open_input_file", "open_input_stream", "get_file_info"]
_NATIVE_READERS += ["fastwarc", "ArchiveIterator", "(?:Brotli|Chunked|Gzip|Lz4|Zstd)Reader"]
_NATIVE_READ = re.compile(rf"\b(?:{'|'.join(_NATIVE_READERS)}|FlightClient|(?i:attach(?=\s.*\sas\s)))\b")


@dataclass(frozen=True)
class ImportLocation(Dependency):
    """The `paths` at which the driver finds the top-level module `name`. A missing module has no paths."""

    name: str
    paths: tuple[str, ...]

    @classmethod
    def from_name(cls, name: str) -> ImportLocation:
        for finder in sys.meta_path:
            spec = finder.find_spec(name, None)
            if spec is not None:
                paths = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
                return cls(name, tuple(map(os.path.realpath, paths)))
        return cls(name, ())

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        return None if self == self.from_name(self.name) else f"the module {self.name} was added, moved or removed"


@dataclass(frozen=True)
class InstalledFiles(Dependency):
    """The files under `paths` of the library `name`, whose ctimes must not be later than `imported_ns`."""

    name: str
    paths: tuple[str, ...]
    imported_ns: int

    def describe_change(self, conf: Mapping[str, str]) -> str | None:
        files = list(_list_package_files(self.paths))
        is_changed = not all(map(os.path.exists, self.paths)) or any(
            os.lstat(file).st_ctime_ns > self.imported_ns for file in files if is_installed(file)
        )
        return f"the library {self.name} has changed" if is_changed else None

    def find_untracked_read(self) -> UntrackedRead | None:
        """Return an `UntrackedRead` if the library has an extension module that may perform I/O."""
        if self.name in _COMPUTE_ONLY_PACKAGES:
            return None
        is_native = any(file.endswith(tuple(EXTENSION_SUFFIXES)) for file in _list_package_files(self.paths))
        return UntrackedRead(f"imported the native library {self.name}") if is_native else None


def find_native_read(texts: Iterable[str]) -> UntrackedRead | None:
    """Search the names, constants or source code in `texts` for the libraries' native readers and SQLite's `ATTACH`."""
    match = next(filter(None, map(_NATIVE_READ.search, texts)), None)
    return None if match is None else UntrackedRead(f"may read through {match[0]}")


def find_reached_native_read(code: object, user_packages: Collection[str]) -> UntrackedRead | None:
    """Search the user code that is reachable from `code`, as `find_native_read` does."""
    return find_native_read(list_reachable_strings(code, user_packages))


def _list_package_files(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if os.path.isfile(path):
            yield path
        for directory, subdirectory_names, file_names in os.walk(path):
            subdirectory_names[:] = [name for name in subdirectory_names if name != "__pycache__"]
            yield from (os.path.join(directory, name) for name in file_names)
