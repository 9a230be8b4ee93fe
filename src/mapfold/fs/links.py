"""Links to files and directories. A standard Windows account cannot create symbolic links, so it uses substitutes."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_ERROR_PRIVILEGE_NOT_HELD = 1314
# A hard link cannot cross volumes. The copy that replaces it is made for each attempt.
_MAX_OPTIONAL_COPY_BYTES = 1 << 20


def create_link(link: Path, target: str | Path, is_optional: bool = False) -> None:
    """Make `target`, which is absolute or relative to the directory of `link`, accessible at `link`.

    With `is_optional`, a large file that would have to be copied is omitted.
    """
    try:
        os.symlink(target, link)
    except OSError as error:
        if getattr(error, "winerror", None) != _ERROR_PRIVILEGE_NOT_HELD:
            raise
        _create_substitute(link, link.parent / target, is_optional)


def is_link(path: Path) -> bool:
    """Return whether writing to `path`, a symbolic link, a junction or a hard link, can change another path."""
    return path.is_symlink() or path.is_junction() or (path.is_file() and path.stat().st_nlink > 1)


def _create_substitute(link: Path, target: Path, is_optional: bool) -> None:
    if os.path.lexists(link):
        raise FileExistsError(f"{link} exists")
    if os.path.isdir(target):
        _create_junction(link, target)
    elif os.path.isfile(target):
        try:
            os.link(target.resolve(), link)
        except OSError:
            if not is_optional:
                shutil.copy2(target, link)
            elif target.stat().st_size <= _MAX_OPTIONAL_COPY_BYTES:
                with suppress(PermissionError):  # Another program may have the file locked.
                    shutil.copy2(target, link)


def _create_junction(link: Path, target: Path) -> None:
    if sys.platform == "win32":
        import _winapi  # The standard library has no public function for this.

        _winapi.CreateJunction(os.path.abspath(target), str(link))
