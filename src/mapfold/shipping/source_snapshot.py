"""Make workers import the user modules as they were when the job was submitted, regardless of later edits."""

import io
import os
import sys
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from mapfold.udf.fingerprint import find_imported_packages
from mapfold.udf.private_apis import register_in_memory_source
from mapfold.udf.user_modules import find_user_sources, get_module_file, is_installed, list_user_modules

_UNMATCHABLE_SIGNATURE = (-1, -1)


class _SourceFile(NamedTuple):
    """The `compressed_source` of the module at `path` at submission, and the file's size and mtime as `signature`."""

    path: str
    signature: tuple[int, int] | None
    compressed_source: bytes

    def is_modified(self) -> bool:
        return _read_file_signature(self.path) != self.signature


def _read_file_signature(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class SourceSnapshot:
    """An import finder that serves the saved source of each loaded user module whose file has changed.

    If `is_remote`, the finder serves every user module, including those that `callables` may import and the driver has
    not.
    """

    def __init__(self, callables: Collection[object], user_packages: Collection[str], is_remote: bool) -> None:
        module_paths = {}
        for name, module in list_user_modules(user_packages).items():
            path = get_module_file(module)
            if path and path.endswith(".py"):
                module_paths[name] = path
        self._package_names: set[str] = set()
        if is_remote:
            imported_packages = find_imported_packages(callables, user_packages)
            for relative_path, source_path in find_user_sources(imported_packages, user_packages).items():
                name = ".".join(relative_path.with_suffix("").parts).removesuffix(".__init__")
                module_paths[name] = str(source_path)
                self._package_names.update(".".join(directory.parts) for directory in relative_path.parents)
        self._sources: dict[str, _SourceFile] = {}
        for name, path in module_paths.items():
            with suppress(OSError):
                signature = _UNMATCHABLE_SIGNATURE if is_remote else _read_file_signature(path)
                self._sources[name] = _SourceFile(path, signature, zlib.compress(Path(path).read_bytes(), 1))

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        source = self._sources.get(name)
        if source is None:  # A namespace package has no source file.
            return ModuleSpec(name, None, is_package=True) if name in self._package_names else None
        if not source.is_modified():
            return None
        # A node may have an installed package at another path, and its data files and extension modules are there.
        local_spec = PathFinder.find_spec(name, path) if is_installed(source.path) else None
        location = local_spec.origin if local_spec and local_spec.origin else source.path
        return spec_from_file_location(name, location, loader=_SnapshotLoader(name, location, source))

    @contextmanager
    def install_finder(self) -> Iterator[None]:
        """Serve imports from this snapshot within the block, and make tracebacks show the saved source."""
        for source in self._sources.values():
            if source.is_modified():
                with suppress(SyntaxError, ValueError):
                    text = decode_source(zlib.decompress(source.compressed_source))
                    register_in_memory_source(source.path, io.StringIO(text).readlines())
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)


class _SnapshotLoader(SourceFileLoader):
    """A module loader that compiles the saved `source`, instead of the file at `location`."""

    def __init__(self, name: str, location: str, source: _SourceFile) -> None:
        super().__init__(name, location)
        self._source = source

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(zlib.decompress(self._source.compressed_source), self._source.path, "exec", dont_inherit=True)
