"""A task's private, copy-on-write view of the driver's directories.

Each task runs the top level of an mrjob script again. The script may read the user's files by relative paths, as under
mrjob's default runner, but must not modify them. So the script runs in a tree of symbolic links, and an audit hook
replaces a link with a copy before Python writes through it.
"""

import importlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from mapfold.fs.links import create_link, is_link

_MAX_ANCESTOR_LINKS = 2000
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Audit events that modify or enter the target of their first argument.
_TARGET_EVENTS = {"os.chdir", "os.chmod", "os.rmdir", "os.truncate", "os.utime", "shutil.rmtree", "sqlite3.connect"}
# Audit events that modify directory entries, with the indices of those arguments.
_ENTRY_EVENTS = {"os.mkdir": (0,), "os.remove": (0,), "os.rename": (0, 1), "os.link": (1,), "os.symlink": (1,)}
# Audit events that run a command, with the index of that argument.
_COMMAND_EVENTS = {"os.system": 0, "subprocess.Popen": 1}
_EVENTS = frozenset(["open", "os.scandir", *_TARGET_EVENTS, *_ENTRY_EVENTS, *_COMMAND_EVENTS])

_active_overlays: list[DirectoryOverlay] = []


class DirectoryOverlay:
    """Mirrors absolute paths below `root`, so that `..` leads to the mirror of a parent directory."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._is_modifying = False
        sys.audit("mapfold.mirror_root", str(self._root))  # The read recorder maps paths below it to the originals.

    def mirror_directory(self, directory: str) -> Path:
        """Return the private mirror of `directory`, with a link to each of its entries."""
        source = Path(directory).resolve()
        with self._suspend_hook():
            for ancestor in reversed(source.parents):
                if not self._get_mirror_path(ancestor).is_dir() or is_link(self._get_mirror_path(ancestor)):
                    _link_entries(ancestor, self._get_mirror_path(ancestor), _MAX_ANCESTOR_LINKS)
            _link_entries(source, self._get_mirror_path(source))
        return self._get_mirror_path(source)

    def mirror_file(self, path: str) -> Path:
        """Return a private copy of the file at `path`, beside links to its siblings."""
        mirror = self.mirror_directory(os.path.dirname(path)) / os.path.basename(path)
        if not os.path.lexists(mirror):
            with self._suspend_hook():
                create_link(mirror, path)
        if not os.path.islink(path):  # `Path(__file__).resolve()` must still follow the user's own link.
            self._detach_path(mirror)
        return mirror

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Copy on write within this block. Afterwards, unload the modules that were imported from the overlay."""
        _install_audit_hook()
        _active_overlays.append(self)
        previous_modules = set(sys.modules)
        try:
            yield
        finally:
            _active_overlays.remove(self)
            for name in sys.modules.keys() - previous_modules:
                if str(getattr(sys.modules[name], "__file__", "")).startswith(str(self._root)):
                    del sys.modules[name]
            importlib.invalidate_caches()  # The finder of a relative `sys.path` entry points into the overlay.

    def handle_event(self, event: str, args: tuple[Any, ...]) -> None:
        """Detach the paths that the audit event `event` is about to modify."""
        if self._is_modifying:
            return
        if event == "open":
            if args[2] & _WRITE_FLAGS:
                self._detach_path(args[0], copy_content=not args[2] & os.O_TRUNC)
        elif event == "os.scandir":
            self._expand_subdirectories(args[0])
        elif event in _TARGET_EVENTS:
            self._detach_path(args[0])
        elif event in _ENTRY_EVENTS:
            for index in _ENTRY_EVENTS[event]:
                self._detach_path(args[index], include_target=False)
        else:  # A child process raises no events, so detach every path that its command line names.
            command = args[_COMMAND_EVENTS[event]]
            working_directory = os.fsdecode(args[2] or ".") if event == "subprocess.Popen" else "."
            self._detach_path(working_directory)
            for argument in command if isinstance(command, list | tuple) else [command]:
                text = os.fsdecode(argument)
                for token in {text, *re.split(r"""[\s|;&<>='"]+""", text)} - {""}:
                    self._detach_path(os.path.join(working_directory, token))

    def _expand_subdirectories(self, directory: object) -> None:
        """Replace the links to subdirectories with directories, since `os.walk` and `rglob` do not follow links."""
        if not isinstance(directory, str | bytes | os.PathLike):
            return
        mirror = Path(os.fsdecode(directory)).resolve()
        if not (mirror.is_relative_to(self._root) and mirror.is_dir()):
            return
        with self._suspend_hook():
            for link in mirror.iterdir():
                if is_link(link) and link.is_dir() and not is_link(link.readlink()):
                    _link_entries(link.resolve(), link)

    def _detach_path(self, path: object, include_target: bool = True, copy_content: bool = True) -> None:
        """Replace each link on `path` with a private directory or file."""
        if not isinstance(path, str | bytes | os.PathLike):
            return
        target = Path(os.path.abspath(os.fsdecode(path)))
        if not target.is_relative_to(self._root):
            return
        links = list(reversed(target.parents))
        if include_target:
            links.append(target)
        with self._suspend_hook():
            for link in links:
                if not link.is_relative_to(self._root) or not is_link(link):
                    continue
                source = link.resolve()
                if source.is_dir():
                    _link_entries(source, link)
                elif source.is_file() or not source.exists():  # A device or a FIFO stays linked.
                    _replace_with_copy(link, copy_content)

    def _get_mirror_path(self, path: Path) -> Path:
        return self._root / path.relative_to(path.anchor)

    @contextmanager
    def _suspend_hook(self) -> Iterator[None]:
        self._is_modifying = True
        try:
            yield
        finally:
            self._is_modifying = False


def _replace_with_copy(link: Path, copy_content: bool) -> None:
    """Replace `link` with a file that is empty unless `copy_content`. Remove it if its target does not exist."""
    if not link.exists():
        link.unlink()
        return
    with tempfile.NamedTemporaryFile(dir=link.parent, delete=False) as file:
        copy_path = file.name
    if copy_content:
        shutil.copy2(link, copy_path)
    os.replace(copy_path, link)


def _link_entries(source: Path, mirror: Path, max_links: int | None = None) -> None:
    if is_link(mirror):
        mirror.unlink()
    mirror.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError), os.scandir(source) as entries:
        for entry in islice(entries, max_links):
            with suppress(FileExistsError):
                create_link(mirror / entry.name, entry.path, is_optional=True)


def _dispatch_event(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS and _active_overlays:
        _active_overlays[-1].handle_event(event, args)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_dispatch_event)
