"""Expand a job's input paths and globs to files."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from mapfold.conf import settings
from mapfold.conf.settings.file_systems import LIST_THREADS
from mapfold.errors import ValidationError
from mapfold.fs.base import FileStatus
from mapfold.fs.directory_markers import drop_directory_markers, stat_input
from mapfold.fs.globs import (
    expand_glob,
    get_literal_prefix,
    has_recursive_wildcard,
    is_hidden_directory,
    is_partition_name,
    split_commas,
)
from mapfold.fs.partition_filter import PartitionFilter
from mapfold.fs.paths import get_base_name, get_parent_path, is_non_file_url, path_to_str, resolve_path
from mapfold.fs.registry import get_file_system

logger = logging.getLogger(__name__)

SUCCESS_MARKER = "_SUCCESS"
LOCK_FILE_PREFIX = "_committing-"

_SECOND_URL = re.compile(r",[A-Za-z][A-Za-z0-9]+:/")
_MAX_STATS_PER_DIRECTORY = 4  # For this few files, listing a very large directory would cost more.


class InputFile(NamedTuple):
    """An input file of `length` bytes at `path`. `root` is a glob's literal prefix, or a named file's parent."""

    path: str
    length: int
    root: str


class _ResolvedInput(NamedTuple):
    """The visible `entries` that one input path or glob under `root` matches. `is_recursive` is true for `**`."""

    entries: list[FileStatus]
    root: str
    is_recursive: bool


_excluded_paths: ContextVar[Container[str]] = ContextVar("excluded_paths", default=())


@contextmanager
def exclude_files(paths: Container[str]) -> Iterator[None]:
    """Omit `paths` from the listings of inputs in the block, whichever input format requests them."""
    with _excluded_paths.set(paths):
        yield


def list_inputs(inputs: Sequence[Any], conf: Mapping[str, str]) -> list[tuple[str, int]]:
    """Return the (full path, length) of each file in `inputs`, ordered by input and then by path.

    A file that two inputs match is listed twice.
    """
    return [(file.path, file.length) for file in list_input_files(inputs, conf)]


def list_input_files(inputs: Sequence[Any], conf: Mapping[str, str], is_partitioned: bool = False) -> list[InputFile]:
    """List the files of `inputs` as `list_inputs` does. With `is_partitioned`, include `name=value` directories.

    Partitions that `mapfold.input.partitions` excludes are not listed.
    """
    partition_filter = PartitionFilter(conf)
    pool = ThreadPoolExecutor(LIST_THREADS.get_value(conf))
    try:
        resolved_inputs = list(_resolve_inputs(list(map(path_to_str, inputs)), conf, pool))
        files = list(_expand_inputs(resolved_inputs, conf, pool, partition_filter, is_partitioned))
    finally:
        pool.shutdown(cancel_futures=True)
    partition_filter.require_columns(file.path for file in files)
    excluded_paths = _excluded_paths.get()
    return [file for file in files if file.path not in excluded_paths]


def _expand_inputs(
    resolved_inputs: list[_ResolvedInput],
    conf: Mapping[str, str],
    pool: Executor,
    partition_filter: PartitionFilter,
    is_partitioned: bool,
) -> Iterator[InputFile]:
    listings = []
    for entries, _, is_recursive in resolved_inputs:  # The pool lists the inputs' top-level directories concurrently.
        list_entries = partial(_list_visible_entries, conf, partition_filter, is_partitioned, is_recursive)
        listings.append(_walk_files(list(filter(partition_filter.accepts_entry, entries)), list_entries, pool))
    for resolved_input, listing in zip(resolved_inputs, listings, strict=True):
        # `**` can match both a directory and its files.
        files = sorted(dict(listing).items()) if resolved_input.is_recursive else listing
        yield from (InputFile(path, length, resolved_input.root) for path, length in files)


def list_directory(path: str, conf: Mapping[str, str]) -> list[FileStatus]:
    """Return the direct children of the directory at the full `path`, including hidden ones, sorted by name."""
    return sorted(get_file_system(path, conf).list_directory(path))


def reject_unfinished_commit(directory: str, entries: Iterable[FileStatus]) -> None:
    """Raise `OSError` if the `entries` of `directory` show that a commit is changing it, so files may be missing."""
    names = {get_base_name(entry.path) for entry in entries}
    lock_name = next((name for name in names if name.startswith(LOCK_FILE_PREFIX)), None)
    if lock_name and SUCCESS_MARKER not in names:
        job_id = lock_name.removeprefix(LOCK_FILE_PREFIX).partition("+")[0]
        raise OSError(
            f"the input {directory} is incomplete, because {job_id} is committing to it. "
            f"If that job has died, run it again, or run `mapfold job clean {job_id}`"
        )


def get_modification_times(paths: Sequence[str], conf: Mapping[str, str]) -> list[object]:
    """Return the (length, modification time) of each of the full `paths`, or a unique random value if it is unknown."""
    versions = {status.path: (status.length, status.modified_ns) for status in look_up_files(paths, conf)}
    return [versions.get(path) or os.urandom(8) for path in paths]


def get_block_sizes(paths: Iterable[str], conf: Mapping[str, str]) -> dict[str, int]:
    """Return the block size in bytes of each of the full `paths` that is on HDFS."""
    hdfs_paths = [path for path in paths if path.startswith("hdfs://")]
    return {entry.path: entry.block_bytes for entry in look_up_files(hdfs_paths, conf)}


def look_up_files(paths: Sequence[str], conf: Mapping[str, str]) -> list[FileStatus]:
    """Return the status of each of the full `paths` that is a regular file. Directories are queried in parallel."""
    paths_by_directory = defaultdict(list)
    for path in paths:
        if not is_non_file_url(path):
            paths_by_directory[get_parent_path(path)].append(path)
    with ThreadPoolExecutor(LIST_THREADS.get_value(conf)) as pool:
        listings = pool.map(partial(_look_up_siblings, conf), paths_by_directory, paths_by_directory.values())
        return [status for listing in listings for status in listing]


def _look_up_siblings(conf: Mapping[str, str], directory: str, paths: Sequence[str]) -> list[FileStatus]:
    """Return the status of each regular file among `paths`, which are all in `directory`."""
    file_system = get_file_system(directory, conf)
    if "://" in directory and len(paths) > _MAX_STATS_PER_DIRECTORY:
        requested_paths = set(paths)
        with suppress(OSError):  # The user may have permission to read the files, but not to list the directory.
            statuses = file_system.list_directory(directory)
            return [status for status in statuses if status.path in requested_paths and status.is_file]
    return [status for status in map(file_system.stat, paths) if status and status.is_file]


def is_hidden_entry(entry: FileStatus) -> bool:
    """Return whether readers skip `entry` because of its name."""
    name = get_base_name(entry.path)
    return is_hidden_directory(name) if entry.is_directory else name.startswith(("_", "."))


def _resolve_inputs(locations: list[str], conf: Mapping[str, str], pool: Executor) -> Iterator[_ResolvedInput]:
    """Resolve each of `locations` as a literal path if that exists, and else as a comma-separated list of globs."""
    literal_statuses = pool.map(partial(_stat_literal_path, conf), locations)
    for location, status in zip(locations, literal_statuses, strict=True):
        if status:
            root = status.path if status.is_directory else get_parent_path(status.path)
            yield _ResolvedInput(_require_visible_matches(location, [status]), root, is_recursive=False)
            continue
        list_items = split_commas(location)
        if len(list_items) > 1:
            yield from _resolve_inputs(list(map(path_to_str, list_items)), conf, pool)
        else:
            yield _resolve_glob(location, conf, pool)


def _resolve_glob(location: str, conf: Mapping[str, str], pool: Executor) -> _ResolvedInput:
    """Expand the glob `location`. Raise `FileNotFoundError` if there is no visible match."""
    pattern = location.replace(os.sep, "/")
    partition_filter = PartitionFilter(conf)
    matches = expand_glob(pattern, conf, pool.map, partition_filter.accepts_entry)
    if not matches:
        scope = " in the selected partitions" if partition_filter.conditions else ""
        raise FileNotFoundError(
            f"the input {_format_location(location, conf)} does not exist or matches no file{scope}"
        )
    visible_matches = _require_visible_matches(location, matches)
    logger.debug("the glob %s has %d visible matches", pattern, len(visible_matches))
    prefix = get_literal_prefix(pattern)
    # Braces may enclose the host, in which case the prefix is not a path.
    root = "" if prefix.endswith("://") else resolve_path(prefix, conf)
    return _ResolvedInput(visible_matches, root, has_recursive_wildcard(pattern))


def _require_visible_matches(location: str, matches: list[FileStatus]) -> list[FileStatus]:
    """Return the `matches` of `location` that are not hidden. Raise `FileNotFoundError` if there are none."""
    visible_matches = [status for status in matches if not is_hidden_entry(status)]
    if not visible_matches:
        raise FileNotFoundError(f"the input {location} is hidden: names that start with _ or . are not read")
    return visible_matches


def _stat_literal_path(conf: Mapping[str, str], location: str) -> FileStatus | None:
    """Return the status of `location` without glob expansion, or None for a missing path or a list of URLs."""
    if _SECOND_URL.search(location):
        return None
    path = resolve_path(location, conf)
    return stat_input(get_file_system(path, conf), path)


def _format_location(location: str, conf: Mapping[str, str]) -> str:
    """Return `location` for an error message, as a full URL if the default file system makes it remote."""
    path = resolve_path(location, conf)
    return path if "://" in path else location


def _walk_files(
    entries: Sequence[FileStatus], list_visible_entries: Callable[[str], list[FileStatus]], pool: Executor
) -> Iterator[tuple[str, int]]:
    """Start to list the directories among `entries` now, and return an iterator over all the files."""
    # Depth first, with siblings listed in parallel. Breadth first, symbolic link cycles would grow exponentially.
    listings = pool.map(list_visible_entries, [entry.path for entry in entries if entry.is_directory])
    return _iter_files(entries, (_walk_files(listing, list_visible_entries, pool) for listing in listings))


def _iter_files(
    entries: Sequence[FileStatus], directory_files: Iterator[Iterator[tuple[str, int]]]
) -> Iterator[tuple[str, int]]:
    """Yield the (path, length) of each file in `entries`. `directory_files` supplies the files of each directory."""
    for entry in entries:
        if entry.is_file:
            yield entry.path, entry.length
        elif entry.is_directory:
            yield from next(directory_files)
        elif entry.file_type == "broken link":
            raise FileNotFoundError(f"the input {entry.path} is a broken link, or was deleted during the listing")
        else:
            raise ValidationError(
                f"the input {entry.path} is a pipe or device, which cannot be read twice; save the data to a file"
            )


def _list_visible_entries(
    conf: Mapping[str, str], partition_filter: PartitionFilter, is_partitioned: bool, is_recursive: bool, directory: str
) -> list[FileStatus]:
    """Return the entries of `directory` to read. Raise `IsADirectoryError` for a subdirectory that no option covers."""
    entries = drop_directory_markers(list_directory(directory, conf))
    reject_unfinished_commit(directory, entries)
    entries = [entry for entry in entries if not is_hidden_entry(entry) and partition_filter.accepts_entry(entry)]
    subdirectories = [entry.path for entry in entries if entry.is_directory]
    if not subdirectories or is_recursive or settings.RECURSIVE.get_value(conf):
        return entries
    if settings.IGNORE_SUBDIRS.get_value(conf):
        return [entry for entry in entries if not entry.is_directory]
    if is_partitioned or partition_filter.conditions:
        subdirectories = [path for path in subdirectories if not is_partition_name(get_base_name(path))]
        if not subdirectories:
            return entries
    raise IsADirectoryError(
        f"the input has a subdirectory, {subdirectories[0]}. "
        f"Set {settings.RECURSIVE.name}=true to read subdirectories, "
        f"or {settings.IGNORE_SUBDIRS.name}=true to skip them"
    )
