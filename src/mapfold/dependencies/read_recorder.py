"""Record, from audit events, what an attempt reads besides its splits."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from itertools import dropwhile
from types import FrameType, ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from mapfold.dependencies import read_hooks
from mapfold.dependencies.base import (
    AttemptReads,
    Dependency,
    DirectoryListing,
    LoadedPackage,
    LocalPath,
    ModuleSource,
    RemoteFile,
    UntrackedRead,
    WorkingDirectory,
    WriteAheadLog,
    compute_digest,
    compute_variable_digest,
)
from mapfold.dependencies.callers import MAPFOLD_DIRECTORY, CodeOrigin, EventCaller, find_caller
from mapfold.dependencies.side_files import SideFileLog
from mapfold.fs import local
from mapfold.fs.registry import OPEN_URL_EVENT
from mapfold.fs.versions import get_local_version, record_versions
from mapfold.udf.user_modules import get_module_file, is_installed

_MAX_DEPENDENCIES = 20_000
# A library fills its caches early. Without a limit, each attempt would report every file that the worker has read.
_MAX_RETAINED_DEPENDENCIES = 500
_VIRTUAL_DIRECTORIES = "/proc/", "/sys/", "/dev/"
_PRELOADED_PACKAGES = "numpy", "pyarrow", "msgspec", "isal", "psutil", "cloudpickle"
# These packages open the files that user code names. Other libraries also read files that may change, such as access
# tokens.
_DATA_READER_PACKAGES = {"numpy", "pandas", "scipy", "joblib"}
_PROCESS_EVENTS = ["subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn"]
_PROCESS_EVENTS += ["_posixsubprocess.fork_exec", "_winapi.CreateProcess"]


class _ProcessReads:
    """The reads of libraries in this process, on which later attempts depend too, since libraries stay loaded.

    Attributes:
        dependencies: The reads that a library may have cached.
        variables: The names of the environment variables that libraries have read.
        import_times_ns: The Unix time of the first lookup of each top-level package.
        packages: The description of each loaded package, by name.
    """

    def __init__(self) -> None:
        self.dependencies: set[Dependency] = set()
        self.variables = {
            "PYARROW_IGNORE_TIMEZONE"
        }  # Each array conversion reads this variable, and must not walk the stack.
        self.import_times_ns = dict.fromkeys(_PRELOADED_PACKAGES, time.time_ns())
        self.packages: dict[str, LoadedPackage] = {}


class _HookThreadState(threading.local):
    """A per-thread flag that prevents the recording of events that the audit hook itself raises."""

    is_in_hook = False


_process_reads = _ProcessReads()
_thread_state = _HookThreadState()
_active_recorders: list[ReadRecorder] = []


def reset_process_reads() -> None:
    """Discard the reads of previous runs, for a backend that runs attempts in the driver's process."""
    global _process_reads
    _process_reads = _ProcessReads()


class ReadRecorder:
    """Records the reads of one attempt, whose code runs below `root_frame`. A repeated event costs one lookup."""

    def __init__(self, root_frame: FrameType) -> None:
        self.created_part_paths: set[str] = set()  # The files that Mapfold's own writers have created and not removed.
        self._root_frame: FrameType | None = root_frame
        self._children: list[ReadRecorder] = []
        self._seen_events: set[object] = set()
        self._ignored_paths: set[str] = set()
        self._mirror_roots: list[str] = []
        self._is_job_loaded = False
        self._dependencies: set[Dependency] = set()
        self._modules: dict[str, ModuleSource] = {}
        self._variables: dict[str, bytes] = {}
        self._opened_paths: list[str] = []
        self._side_files = SideFileLog()

    @contextmanager
    def record_reads(self) -> Iterator[None]:
        _install_audit_hook()
        with read_hooks.install_read_hooks():
            _active_recorders.append(self)
            try:
                yield
            finally:
                _active_recorders.remove(self)
                for recorder in self, *self._children:
                    recorder._root_frame = None  # A cycle through the frame would retain its callers.

    def create_child(self) -> ReadRecorder:
        """Return an empty recorder for a part of this attempt, which ignores the same paths."""
        assert self._root_frame is not None
        child = ReadRecorder(self._root_frame)
        self._children.append(child)
        child._ignored_paths = self._ignored_paths
        child._mirror_roots = self._mirror_roots
        child.mark_job_loaded()
        return child

    @contextmanager
    def record_alongside(self) -> Iterator[None]:
        """Record the reads of the block in this child too, while its parent is recording."""
        _active_recorders.append(self)
        try:
            yield
        finally:
            _active_recorders.remove(self)

    def add_reads(self, reads: AttemptReads) -> None:
        """Record the `reads` of a previous attempt, whose result this attempt uses."""
        self._dependencies |= reads.dependencies
        self._variables |= {name: digest for name, digest in reads.variables.items() if digest is not None}
        self._opened_paths += reads.opened_paths
        self._side_files.merge(reads.side_files)

    def ignore_paths(self, paths: Iterable[str]) -> None:
        """Exclude `paths`, and everything under them, from recording."""
        self._ignored_paths.update(paths)

    def mark_job_loaded(self) -> None:
        """Record the user's modules from now on. The job's fingerprint covers the modules that unpickling imports."""
        self._is_job_loaded = True

    def build_report(self) -> AttemptReads:
        """Return the reads of this attempt, and those that libraries have made in this process."""
        dependencies = frozenset([*self._dependencies, *self._modules.values(), *_process_reads.dependencies])
        variables = dict.fromkeys(_process_reads.variables) | self._variables
        packages = {name: _describe_package(name) for name in list(_process_reads.import_times_ns)}
        return AttemptReads(dependencies, variables, packages, tuple(self._opened_paths), self._side_files)

    def add_dependency(self, dependency: Dependency, caller: EventCaller | None = None) -> None:
        """Record `dependency`, for later attempts too if a library in `caller` may cache the result."""
        if len(self._dependencies) >= _MAX_DEPENDENCIES:
            dependency = UntrackedRead(f"read more than {_MAX_DEPENDENCIES:,} paths")
        self._dependencies.add(dependency)
        if caller is not None and (caller.has_library_frame or caller.is_line_cache):
            has_capacity = len(_process_reads.dependencies) < _MAX_RETAINED_DEPENDENCIES
            if has_capacity or caller.is_library_import or isinstance(dependency, UntrackedRead):
                _process_reads.dependencies.add(dependency)

    def _register_event(self, key: object) -> bool:
        """Record the event `key`, and return whether the event is new."""
        if key in self._seen_events:
            return False
        if len(self._seen_events) > 4 * _MAX_DEPENDENCIES:
            self._seen_events.clear()
        self._seen_events.add(key)
        return True

    def _is_ignored(self, path: str) -> bool:
        if (path + "/").startswith(_VIRTUAL_DIRECTORIES):
            return True
        while path not in self._ignored_paths:
            parent = os.path.dirname(path)
            if parent == path:
                return False
            path = parent
        return True

    def _resolve_mirror_path(self, path: str) -> str:
        """Return the original of a `path` that is in a tree of links, such as an mrjob script's working directory."""
        for root in self._mirror_roots:
            if path.startswith(root + os.sep):
                return path.removeprefix(root)
        return path

    def handle_mirror_root(self, root: str) -> None:
        self._mirror_roots.append(root)

    def _resolve_new_path(self, event: str, raw_path: Any) -> tuple[str, EventCaller] | None:
        """Return the absolute form of `raw_path` and its reader, or None if `event` is a repeat or is ignored."""
        if isinstance(raw_path, int):
            return None
        name = os.fsdecode(raw_path)
        is_relative = not os.path.isabs(name)
        path = self._resolve_mirror_path(os.path.join(os.getcwd(), name) if is_relative else name)
        if (event, path) in self._seen_events or len(self._dependencies) > _MAX_DEPENDENCIES:
            return None
        if self._is_ignored(os.path.normpath(path)):
            self._register_event((event, path))
            return None
        caller = find_caller(self._root_frame)
        if caller.is_import_system or (caller.is_line_cache and path.endswith(".py")):
            return None
        is_open_file = event == "open" and caller.files[:1] == [local.__file__]
        if caller.origin is CodeOrigin.MAPFOLD and not is_open_file:
            return None
        self._register_event((event, path))
        if is_relative:
            self.add_dependency(WorkingDirectory(self._resolve_mirror_path(os.getcwd())), caller)
        return path, caller

    def handle_open(self, raw_path: Any, mode: str | None, flags: int) -> None:
        """Record a read, a write or a creation of `raw_path`, according to `flags`."""
        if isinstance(raw_path, int):
            return
        absolute_path = self._resolve_mirror_path(os.path.abspath(os.fsdecode(raw_path)))
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._record_write(absolute_path)
        elif absolute_path in self._side_files:
            self._side_files.record_read(absolute_path)
        if flags & (os.O_TRUNC | os.O_EXCL):  # The attempt can read only its own data from such a file.
            is_created = not flags & os.O_EXCL or not os.path.lexists(raw_path)
            if is_created and not os.path.isdir(raw_path):  # `tempfile` passes its directory, with an opener.
                self.handle_creation(raw_path)
                if flags & os.O_EXCL and find_caller(self._root_frame).origin is CodeOrigin.MAPFOLD:
                    self.created_part_paths.add(os.fsdecode(raw_path))
            return
        if flags & os.O_WRONLY:
            return
        name = os.fsdecode(raw_path)
        if name.endswith((".py", ".pyc")) and find_caller(self._root_frame).is_import_system:
            self._record_module_file(self._resolve_mirror_path(name))
            return
        resolution = self._resolve_new_path("open", name)
        if resolution is not None:
            path, caller = resolution
            dependency = LocalPath.from_path(path, is_opened=True)
            self.add_dependency(dependency, caller)
            if dependency.version is not None:
                self._opened_paths.append(path)
                if _is_opened_for_user(caller):
                    self._side_files.record_read(absolute_path)
            elif dependency.path_exists and not os.path.isdir(path):
                self.add_dependency(UntrackedRead(f"read the pipe or device {path}"), caller)

    def _record_write(self, path: str) -> None:
        if path in self._side_files or not self._is_ignored(path):
            self._side_files.record_write(path)

    def handle_rename(self, source: Any, destination: Any, *args: object) -> None:
        self.handle_removal(source)
        self._record_write(self._resolve_mirror_path(os.path.abspath(os.fsdecode(destination))))

    def handle_creation(self, raw_path: Any) -> None:
        if len(self._ignored_paths) < 4 * _MAX_DEPENDENCIES:
            self._ignored_paths.add(self._resolve_mirror_path(os.path.abspath(os.fsdecode(raw_path))))

    def handle_removal(self, raw_path: Any, *args: object) -> None:
        path = os.fsdecode(raw_path)
        if path in self.created_part_paths and find_caller(self._root_frame).origin is CodeOrigin.MAPFOLD:
            self.created_part_paths.remove(path)

    def handle_stat(self, raw_path: Any) -> None:
        resolution = self._resolve_new_path("stat", raw_path)
        if resolution is not None:
            path, caller = resolution
            self.add_dependency(LocalPath.from_path(path, is_opened=False), caller)

    def handle_listing(self, raw_path: Any) -> None:
        resolution = self._resolve_new_path("list", "." if raw_path is None else raw_path)
        if resolution is not None:
            path, caller = resolution
            self.add_dependency(DirectoryListing.from_path(path), caller)

    def handle_sqlite_connect(self, database: Any) -> None:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            name = unquote(urlsplit(name).path)
        resolution = self._resolve_new_path("sqlite", name) if name not in ("", ":memory:") else None
        if resolution is not None:
            path, caller = resolution
            self._opened_paths.append(path)
            self.add_dependency(LocalPath.from_path(path, is_opened=True), caller)
            self.add_dependency(WriteAheadLog.from_path(os.path.realpath(path) + "-wal"), caller)

    def handle_open_url(self, url: str, conf: Mapping[str, str]) -> None:
        if self._is_ignored(url) or not self._register_event(url):
            return
        version = record_versions([url], conf).get(url)
        self._opened_paths.append(url)
        dependency = UntrackedRead(f"tried to open the missing {url}") if version is None else RemoteFile(url, version)
        self.add_dependency(dependency, find_caller(self._root_frame))

    def handle_expanduser(self, raw_path: Any) -> None:
        """Record an untracked read if pyarrow is about to open `raw_path` for code other than Mapfold's."""
        resolution = self._resolve_new_path("expanduser", raw_path)
        if resolution is None:
            return
        path, caller = resolution
        outer_files = list(dropwhile(lambda file: "pyarrow" in file.split(os.sep), caller.files))
        is_called_by_mapfold = bool(outer_files) and outer_files[0].startswith(MAPFOLD_DIRECTORY)
        if len(outer_files) < len(caller.files) and not is_called_by_mapfold:
            self._opened_paths.append(path)
            self.add_dependency(UntrackedRead("passed a path to pyarrow"), caller)

    def handle_variable(self, raw_name: Any) -> None:
        if raw_name in self._variables or raw_name in _process_reads.variables:
            return
        name = os.fsdecode(raw_name)
        caller = find_caller(self._root_frame)
        if caller.origin is not CodeOrigin.MAPFOLD and caller.has_library_frame:
            _process_reads.variables.add(name)
        if caller.origin is CodeOrigin.USER:
            self._variables[name] = compute_variable_digest(os.environ.get(name))

    def handle_package_lookup(self, name: str) -> None:
        if name not in sys.stdlib_module_names:
            _process_reads.import_times_ns.setdefault(name, time.time_ns())

    def handle_compile(self, source: object, file: object) -> None:
        """Record the imported `source` of `file`, which may come from the job's snapshot and differ from the file."""
        if not (isinstance(source, bytes) and isinstance(file, str) and self._is_recorded_module(file)):
            return
        caller = find_caller(self._root_frame)
        if caller.is_import_system or caller.origin is CodeOrigin.MAPFOLD:
            self._modules[file] = ModuleSource(file, compute_digest(source))

    def handle_process(self, *args: object) -> None:
        self._record_untracked_read("started a subprocess")

    def handle_socket(self, *args: object) -> None:
        self._record_untracked_read("used a socket")

    def handle_dlopen(self, name: object) -> None:
        if name is not None and find_caller(self._root_frame).origin is not CodeOrigin.MAPFOLD:
            self._record_untracked_read("loaded a shared library with ctypes")

    def _record_untracked_read(self, description: str) -> None:
        dependency = UntrackedRead(description)
        if dependency not in self._dependencies:
            caller = find_caller(self._root_frame)
            if not caller.is_library_import:  # Libraries probe the platform as they load.
                self.add_dependency(dependency, caller)

    def _is_recorded_module(self, path: str) -> bool:
        is_user_file = os.path.isabs(path) and not is_installed(path) and not path.startswith(MAPFOLD_DIRECTORY)
        return self._is_job_loaded and is_user_file and not self._is_ignored(path)

    def _record_module_file(self, path: str) -> None:
        with suppress(ValueError):  # `path` is the source itself, or bytecode without a source.
            path = source_from_cache(path)
        if self._is_recorded_module(path):
            self._modules[path] = ModuleSource.from_path(path)
            self._opened_paths.append(path)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": ReadRecorder.handle_open,
    "compile": ReadRecorder.handle_compile,
    "os.listdir": ReadRecorder.handle_listing,
    "os.scandir": ReadRecorder.handle_listing,
    "os.remove": ReadRecorder.handle_removal,
    "os.rename": ReadRecorder.handle_rename,
    "tempfile.mkdtemp": ReadRecorder.handle_creation,
    "sqlite3.connect": ReadRecorder.handle_sqlite_connect,
    "ctypes.dlopen": ReadRecorder.handle_dlopen,
    "mapfold.mirror_root": ReadRecorder.handle_mirror_root,
    OPEN_URL_EVENT: ReadRecorder.handle_open_url,
    read_hooks.STAT_EVENT: ReadRecorder.handle_stat,
    read_hooks.EXPANDUSER_EVENT: ReadRecorder.handle_expanduser,
    read_hooks.VARIABLE_EVENT: ReadRecorder.handle_variable,
    read_hooks.PACKAGE_EVENT: ReadRecorder.handle_package_lookup,
    **dict.fromkeys(_PROCESS_EVENTS, ReadRecorder.handle_process),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.gethostbyname"), ReadRecorder.handle_socket),
}


def _dispatch_event(event: str, args: tuple[Any, ...]) -> None:
    if event not in _HANDLERS or not _active_recorders or _thread_state.is_in_hook:
        return
    _thread_state.is_in_hook = True
    try:
        for recorder in _active_recorders:
            try:
                _HANDLERS[event](recorder, *args)
            except Exception as error:  # An error in the hook must not replace the result of the operation.
                recorder.add_dependency(UntrackedRead(f"raised {type(error).__name__} in the hook for {event}"))
    finally:
        _thread_state.is_in_hook = False


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_dispatch_event)


def _is_opened_for_user(caller: EventCaller) -> bool:
    if caller.origin is not CodeOrigin.LIBRARY:
        return True
    return not caller.is_library_import and not _DATA_READER_PACKAGES.isdisjoint(caller.files[0].split(os.sep))


def _describe_package(name: str) -> LoadedPackage | None:
    module = sys.modules.get(name)
    if not isinstance(module, ModuleType):
        return None
    if name not in _process_reads.packages:
        origin = get_module_file(module)
        paths = tuple(vars(module).get("__path__") or ([origin] if origin else []))
        origin_version = get_local_version(origin) if origin else None
        imported_ns = _process_reads.import_times_ns[name]
        _process_reads.packages[name] = LoadedPackage(paths, origin, origin_version, imported_ns)
    return _process_reads.packages[name]
