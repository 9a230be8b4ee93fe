"""Recognize the empty S3 objects that other tools write to mark a directory.

Some write the marker `logs` instead of `logs/`. Read as a file, it would silently hide the input's records. EMR writes
`logs_$folder$`, which is not a valid file of any binary format.
This applies only to inputs: a commit must see every object that it may replace.
"""

import logging

from mapfold.fs.base import FileStatus, FileSystem
from mapfold.fs.paths import parse_url

logger = logging.getLogger(__name__)

_EMR_MARKER_SUFFIX = "_$folder$"


def stat_input(file_system: FileSystem, path: str) -> FileStatus | None:
    """Return the status of `path` as `file_system.stat` does, but that of the directory for a directory marker."""
    status = file_system.stat(path)
    if status and _is_empty_s3_object(status) and _has_children(file_system, path):
        logger.debug("%s is an empty object and a prefix, and is read as a directory", path)
        return FileStatus(path, "directory")
    return status


def drop_directory_markers(statuses: list[FileStatus]) -> list[FileStatus]:
    """Return the listing `statuses` without EMR's markers, and the empty files that have a directory's path."""
    directory_paths = {status.path for status in statuses if status.is_directory}

    def is_marker(status: FileStatus) -> bool:
        is_empty_file = not (status.is_directory or status.length)
        return is_empty_file and (status.path in directory_paths or status.path.endswith(_EMR_MARKER_SUFFIX))

    return [status for status in statuses if not is_marker(status)]


def _is_empty_s3_object(status: FileStatus) -> bool:
    if not status.is_file or status.length:
        return False
    url = parse_url(status.path)
    return url is not None and url.canonical_scheme == "s3"


def _has_children(file_system: FileSystem, path: str) -> bool:
    try:
        return bool(file_system.list_directory(path))
    except FileNotFoundError:
        return False
    except OSError as error:
        if "ACCESS_DENIED" in str(error):  # Credentials may allow reads, but not listings.
            return False
        raise
