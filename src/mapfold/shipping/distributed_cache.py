"""Distribute files and archives with a job, as Hadoop's distributed cache does.

The driver copies or extracts each once, so that every attempt reads the same bytes even if the original changes. Each
attempt then runs in its own working directory, which contains links to them.
"""

import logging
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mapfold.conf.settings import generic_options
from mapfold.errors import ValidationError
from mapfold.fs.links import create_link
from mapfold.fs.local import find_checksum_file
from mapfold.fs.paths import get_base_name, parse_url, resolve_path
from mapfold.fs.registry import open_file

logger = logging.getLogger(__name__)

CACHE_DIRECTORY_NAME = "shipped"
_FILE_SETTINGS = (generic_options.CACHE_FILES, generic_options.OPTION_FILES)
_ARCHIVE_SETTINGS = (generic_options.CACHE_ARCHIVES, generic_options.OPTION_ARCHIVES)


class _CacheEntry(NamedTuple):
    """A file, directory or archive to distribute. `path` is an absolute path or a URL."""

    path: str
    is_archive: bool


def split_entry(entry: str) -> tuple[str, str]:
    """Split an `entry` of the form `location#name` into its location and its link name, which is empty if omitted."""
    location, separator, link_name = entry.rpartition("#")
    return (location, link_name) if separator else (entry, "")


def _parse_cache_entries(conf: Mapping[str, str]) -> dict[str, _CacheEntry]:
    """Return the entries that `conf` lists, by link name."""
    entries: dict[str, _CacheEntry] = {}
    for setting in (*_FILE_SETTINGS, *_ARCHIVE_SETTINGS):
        for location, explicit_name in map(split_entry, setting.get_value(conf)):
            entry = _CacheEntry(resolve_path(location, conf), is_archive=setting in _ARCHIVE_SETTINGS)
            link_name = explicit_name or get_base_name(entry.path)
            if link_name in ("", ".", "..") or link_name != os.path.basename(link_name):
                raise ValidationError(
                    f"cannot ship {entry.path} as {link_name!r}: write a file name with no directory after #"
                )
            if entries.setdefault(link_name, entry) != entry:
                raise ValidationError(
                    f"{entries[link_name].path} and {entry.path} are both shipped as {link_name!r}; add #NAME to one"
                )
    return entries


def list_shipped_paths(conf: Mapping[str, str]) -> list[str]:
    """Return the absolute path or URL of each file, directory and archive that `conf` lists."""
    return [entry.path for entry in _parse_cache_entries(conf).values()]


def get_cache_directory(job_directory: Path) -> Path:
    return job_directory / CACHE_DIRECTORY_NAME


def stage_files(conf: Mapping[str, str], job_directory: Path) -> None:
    """Copy the files and extract the archives that `conf` lists into the cache directory of `job_directory`."""
    cache_directory = get_cache_directory(job_directory)
    for link_name, entry in _parse_cache_entries(conf).items():
        cache_directory.mkdir(parents=True, exist_ok=True)
        logger.debug("staging %s in %s", link_name, cache_directory)
        try:
            _stage_entry(entry, cache_directory / link_name, conf)
        except (OSError, ValueError) as error:
            error_type = type(error) if isinstance(error, OSError) else ValidationError
            raise error_type(f"cannot ship {entry.path}: {error}") from None
    make_files_read_only(job_directory)


def make_files_read_only(job_directory: Path) -> None:
    """Make the cached files of `job_directory` executable, as in Hadoop, and read-only, since attempts share them."""
    if os.name == "posix":  # Windows cannot delete a read-only file.
        for path in get_cache_directory(job_directory).rglob("*"):
            if path.is_file() and not path.is_symlink():
                path.chmod(0o500)


def _stage_entry(entry: _CacheEntry, destination: Path, conf: Mapping[str, str]) -> None:
    if entry.is_archive:
        from mapfold.shipping.archives import extract_archive

        with open_file(entry.path, conf) as archive:
            extract_archive(archive, destination, generic_options.UNPACKED_MAX.get_value(conf))
    elif parse_url(entry.path):
        with open_file(entry.path, conf) as source_file, open(destination, "wb") as destination_file:
            shutil.copyfileobj(source_file, destination_file)
    else:
        _copy_tree(Path(entry.path), destination, [destination.parent.resolve()])


def _copy_tree(source: Path, destination: Path, active_directories: list[Path]) -> None:
    """Copy the file or directory `source` to `destination`, following links. Raise if `source` has an active directory.

    `active_directories` are the cache directory and the directories that are being copied. Unlike `shutil.copytree`,
    this function detects cycles and does not copy permissions, so every directory remains removable.
    """
    if source.is_dir():
        if any(directory.is_relative_to(source.resolve()) for directory in active_directories):
            raise ValidationError(f"{source} contains a link to itself, or the job's scratch directory")
        destination.mkdir()
        for child in source.iterdir():
            _copy_tree(child, destination / child.name, [*active_directories, source.resolve()])
    elif source.is_file() and find_checksum_file(str(source)):
        with open_file(str(source), {}) as verified_file, open(destination, "wb") as destination_file:
            shutil.copyfileobj(verified_file, destination_file)
    elif source.is_file() or not source.exists():
        shutil.copyfile(source, destination)
    else:
        raise ValidationError(f"{source} is neither a file nor a directory")


@contextmanager
def enter_task_directory(conf: Mapping[str, str], job_directory: Path, attempt_directory: Path) -> Iterator[None]:
    """Run the block in a new directory under `attempt_directory` that links to the cached files of `job_directory`.

    The directory is also first on `sys.path`. If `conf` lists no files or archives, do nothing.
    """
    if not any(setting.get_value(conf) for setting in (*_FILE_SETTINGS, *_ARCHIVE_SETTINGS)):
        yield
        return
    working_directory = attempt_directory / "cwd"
    working_directory.mkdir(parents=True)
    for cached_path in get_cache_directory(job_directory).iterdir():
        create_link(working_directory / cached_path.name, cached_path)
    sys.path.insert(0, str(working_directory))
    try:
        with chdir(working_directory):
            yield
    finally:
        with suppress(ValueError):  # User code may have replaced the list.
            sys.path.remove(str(working_directory))
        sys.path_importer_cache.pop(str(working_directory), None)
