"""List, measure and move the files of a local work directory."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path


def iter_local_files(directory: Path, prefix: str = "") -> Iterator[str]:
    """Yield `prefix` plus the slash-separated relative path of each file or symbolic link under `directory`."""
    for path in list(directory.iterdir()):
        name = prefix + path.name
        if path.is_dir() and not path.is_symlink():
            yield from iter_local_files(path, f"{name}/")
        else:
            yield name


def get_local_file_sizes(directory: Path) -> dict[str, int] | None:
    """Return the size of each file under `directory` by relative path, or None if `directory` does not exist."""
    if not directory.is_dir():
        return None
    return {name: os.lstat(directory / name).st_size for name in iter_local_files(directory)}


def move_if_complete(source: Path, target: Path, expected_sizes: Mapping[str, int]) -> bool:
    """Move the directory `source` to `target` if its files match `expected_sizes`, and return whether they do."""
    if get_local_file_sizes(source) != expected_sizes:
        return False
    shutil.move(source, target)
    return True
