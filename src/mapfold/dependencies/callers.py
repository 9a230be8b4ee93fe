"""Classify the code on the call stack as Mapfold's, a library's or the user's."""

import os
import sys
import sysconfig
from enum import Enum, auto
from functools import cache
from types import FrameType
from typing import NamedTuple

import mapfold.errors
from mapfold.udf.user_modules import is_installed

MAPFOLD_DIRECTORY = os.path.dirname(mapfold.errors.__file__) + os.sep
_STDLIB_DIRECTORY = sysconfig.get_path("stdlib") + os.sep
_HOOK_FILES = tuple(
    os.path.join(MAPFOLD_DIRECTORY, "dependencies", name) for name in ("read_hooks.py", "read_recorder.py")
)
_IMPORT_FILES = "<frozen importlib", "<frozen zipimport", os.path.join(_STDLIB_DIRECTORY, "importlib", "metadata")


class CodeOrigin(Enum):
    """The owner of a source file."""

    MAPFOLD = auto()
    LIBRARY = auto()
    USER = auto()


class EventCaller(NamedTuple):
    """The code that has raised an audit event.

    Attributes:
        origin: The origin of the innermost frame outside the standard library.
        files: The file of each frame outside the standard library, innermost first.
        is_import_system: Whether the import system acts for that frame.
        is_line_cache: Whether `linecache` acts for that frame, as for a warning or a traceback.
        has_library_frame: Whether a library is on the stack, and so may cache what is read.
        is_library_import: Whether a library's top-level code is on the stack.
    """

    origin: CodeOrigin
    files: list[str]
    is_import_system: bool
    is_line_cache: bool
    has_library_frame: bool
    is_library_import: bool


def find_caller(root_frame: FrameType | None) -> EventCaller:
    """Classify the current thread's frames, up to but excluding `root_frame`."""
    stdlib_files = []
    classified_files: list[tuple[CodeOrigin, str]] = []
    is_library_import = False
    frame = sys._getframe().f_back
    while frame is not None and frame is not root_frame:
        code = frame.f_code
        origin = _classify_file(code.co_filename)
        if origin is not None:
            classified_files.append((origin, code.co_filename))
            is_library_import |= origin is CodeOrigin.LIBRARY and code.co_name == "<module>"
        elif not classified_files:
            stdlib_files.append(code.co_filename)
        frame = frame.f_back
    origins = {origin for origin, _ in classified_files}
    # A thread with only the standard library on its stack was started by user code, as by `pool.map(open, paths)`.
    origin = classified_files[0][0] if classified_files else CodeOrigin.USER
    return EventCaller(
        origin=origin,
        files=[file for _, file in classified_files],
        is_import_system=any(name.startswith(_IMPORT_FILES) for name in stdlib_files),
        is_line_cache=any(name.endswith("linecache.py") for name in stdlib_files),
        has_library_frame=CodeOrigin.LIBRARY in origins,
        is_library_import=is_library_import,
    )


@cache
def _classify_file(file: str) -> CodeOrigin | None:
    """Return the origin of the source `file`, or None for the standard library and for the hooks themselves."""
    if file.startswith("<frozen ") or file in _HOOK_FILES:
        return None
    if file.startswith(MAPFOLD_DIRECTORY):
        return CodeOrigin.MAPFOLD
    if file.startswith(_STDLIB_DIRECTORY) and "site-packages" not in file and "dist-packages" not in file:
        return None
    return CodeOrigin.LIBRARY if is_installed(file) else CodeOrigin.USER
