"""Record the version of a file, and detect a later replacement, truncation or rewrite."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from stat import S_ISREG
from typing import NamedTuple, cast

from isal.isal_zlib import crc32

from mapfold.conf.settings.file_systems import LIST_THREADS
from mapfold.fs.base import FileStatus, ObjectStore, RangeReadingFileSystem
from mapfold.fs.listing import look_up_files
from mapfold.fs.paths import parse_url
from mapfold.fs.registry import get_file_system

_TOTAL_SAMPLE_BYTES = 8 << 20
_MIN_SAMPLE_BYTES = 8 << 10
# Only a checksum of the entire file tells `touch` from a rewrite. This many bytes take 0.05 s from the page cache.
_FULL_CHECKSUM_BYTES = 256 << 20
_SAMPLE_RANGE_BYTES = 128 << 10
_MAX_SAMPLED_HDFS_FILES = 256
# S3 sets the modification time itself, with a resolution of one second, and rejects a clock skew of over 15 minutes.
# The replacement of an older object therefore has another time, which saves one request for each object.
_ETAG_MAX_AGE_NS = 20 * 60 * 10**9


class FileVersion(NamedTuple):
    """A file's metadata, and a CRC-32 of up to `sample_bytes` of its content.

    Only a local file has `changed_ns` (ctime), `inode` and `attributes` (mode, owner, group and link count).
    Only a recently written S3 object has `etag`.
    """

    length: int
    modified_ns: int
    changed_ns: int = 0
    inode: int = 0
    etag: str = ""
    sample_bytes: int = 0
    checksum: int | None = None
    attributes: tuple[int, ...] = ()

    def has_same_metadata(self, other_version: FileVersion) -> bool:
        return self._replace(sample_bytes=0, checksum=None) == other_version._replace(sample_bytes=0, checksum=None)


def get_local_version(path: str) -> FileVersion | None:
    """Return the metadata of the regular file at `path`, or None if there is none."""
    try:
        status = os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    if not S_ISREG(status.st_mode):
        return None
    attributes = status.st_mode, status.st_uid, status.st_gid, status.st_nlink
    return FileVersion(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, attributes=attributes)


def record_versions(paths: Iterable[str], conf: Mapping[str, str], is_input: bool = False) -> dict[str, FileVersion]:
    """Return the current version of each of the absolute paths or URLs in `paths` that is a regular file.

    With `is_input`, local files get a checksum of their entire content until `_FULL_CHECKSUM_BYTES` are used.
    """
    remaining_bytes = _FULL_CHECKSUM_BYTES if is_input else 0
    unique_paths = list(dict.fromkeys(paths))
    sample_bytes = max(_TOTAL_SAMPLE_BYTES // max(len(unique_paths), 1), _MIN_SAMPLE_BYTES)
    urls = [path for path in unique_paths if parse_url(path)]
    versions = _record_remote_versions(urls, sample_bytes, conf) if urls else {}
    for path in filter(os.path.isabs, unique_paths):
        version = get_local_version(path)
        if version is None:
            continue
        full_checksum_bytes = version.length if version.length <= remaining_bytes else 0
        remaining_bytes -= full_checksum_bytes
        versions[path] = _add_checksum(path, version, max(sample_bytes, full_checksum_bytes), conf)
    return versions


def _record_remote_versions(urls: Sequence[str], sample_bytes: int, conf: Mapping[str, str]) -> dict[str, FileVersion]:
    entries = sorted(look_up_files(urls, conf), key=lambda entry: entry.modified_ns, reverse=True)

    def record_version(recency_rank: int, entry: FileStatus) -> FileVersion:
        version = FileVersion(entry.length, entry.modified_ns)
        if entry.path.startswith("hdfs://"):  # Without a checksum, an append fails the job as any other change does.
            is_sampled = recency_rank < _MAX_SAMPLED_HDFS_FILES
            return _add_checksum(entry.path, version, sample_bytes, conf) if is_sampled else version
        if time.time_ns() - entry.modified_ns < _ETAG_MAX_AGE_NS:
            return version._replace(etag=_get_etag(entry.path, conf))
        return version

    with ThreadPoolExecutor(LIST_THREADS.get_value(conf)) as pool:
        versions = pool.map(record_version, range(len(entries)), entries)
        return {entry.path: version for entry, version in zip(entries, versions, strict=True)}


def is_unchanged(path: str, expected_version: FileVersion, conf: Mapping[str, str]) -> bool:
    """Return whether the file `path` has the checksum and all the metadata of `expected_version`, even ctime."""
    current_version = _get_current_version(path, expected_version, conf)
    return (
        current_version is not None
        and current_version.has_same_metadata(expected_version)
        and _has_expected_checksum(path, expected_version, conf)
    )


def describe_change(
    path: str, expected_version: FileVersion, conf: Mapping[str, str], is_input: bool = False, allows_copy: bool = False
) -> str | None:
    """Return "deleted", "truncated", "replaced" or "modified", or None if `path` matches `expected_version`.

    With `is_input`, bytes after `expected_version.length` are ignored, and a new ctime that neither an append nor a new
    attribute explains counts as a rewrite unless the checksum covers the entire file. With `allows_copy`, inode and
    times are ignored, since another machine may report other values for the same content.
    """
    current_version = _get_current_version(path, expected_version, conf)
    if current_version is None:
        return "deleted"
    if current_version.has_same_metadata(expected_version):
        return None
    is_replaced = not allows_copy and (
        current_version.inode != expected_version.inode or current_version.etag != expected_version.etag
    )
    if current_version.length < expected_version.length:
        return "replaced" if is_replaced else "truncated"
    change = "replaced" if is_replaced else "modified"
    if expected_version.checksum is None or (current_version.length > expected_version.length and not is_input):
        return change
    has_new_mtime = current_version.modified_ns != expected_version.modified_ns
    has_unexplained_ctime = (
        current_version.changed_ns != expected_version.changed_ns
        and current_version.attributes == expected_version.attributes
    )
    is_rewritten = current_version.length == expected_version.length and (
        has_new_mtime or (is_input and has_unexplained_ctime)
    )
    is_checksum_partial = expected_version.sample_bytes < expected_version.length
    if is_checksum_partial and not allows_copy and (is_replaced or is_rewritten):
        return change
    return None if _has_expected_checksum(path, expected_version, conf) else change


def _get_current_version(path: str, expected_version: FileVersion, conf: Mapping[str, str]) -> FileVersion | None:
    if not parse_url(path):
        return get_local_version(path)
    entry = get_file_system(path, conf).stat(path)
    if entry is None or not entry.is_file:
        return None
    return FileVersion(entry.length, entry.modified_ns, etag=_get_etag(path, conf) if expected_version.etag else "")


def _get_etag(path: str, conf: Mapping[str, str]) -> str:
    return cast(ObjectStore, get_file_system(path, conf)).get_etag(path)


def _add_checksum(path: str, version: FileVersion, sample_bytes: int, conf: Mapping[str, str]) -> FileVersion:
    with suppress(OSError):  # The task that reads the file reports the error.
        checksum = _compute_checksum(path, version.length, sample_bytes, conf)
        return version._replace(sample_bytes=sample_bytes, checksum=checksum)
    return version


def _has_expected_checksum(path: str, expected_version: FileVersion, conf: Mapping[str, str]) -> bool:
    if expected_version.checksum is None:
        return True
    return (
        _compute_checksum(path, expected_version.length, expected_version.sample_bytes, conf)
        == expected_version.checksum
    )


def _compute_checksum(path: str, length: int, sample_bytes: int, conf: Mapping[str, str]) -> int:
    file_system = cast(RangeReadingFileSystem, get_file_system(path, conf))
    checksum = 0
    for data in file_system.read_ranges(path, _select_sample_ranges(length, sample_bytes)):
        checksum = crc32(data, checksum)
    return checksum


def _select_sample_ranges(length: int, sample_bytes: int) -> Iterator[tuple[int, int]]:
    """Yield (offset, length) ranges that cover `length` bytes, or `sample_bytes` of them at even intervals."""
    if length <= sample_bytes:
        for offset in range(0, length, _SAMPLE_RANGE_BYTES):
            yield offset, min(_SAMPLE_RANGE_BYTES, length - offset)
        return
    range_count = max(sample_bytes // _SAMPLE_RANGE_BYTES, 2)
    range_bytes = sample_bytes // range_count
    for index in range(range_count):
        yield (length - range_bytes) * index // (range_count - 1), range_bytes
