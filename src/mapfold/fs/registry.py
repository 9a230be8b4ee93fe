"""Select the file system for a path."""

import sys
from collections.abc import Mapping
from typing import IO

from mapfold.fs.base import FileSystem
from mapfold.fs.local import LocalFileSystem
from mapfold.fs.paths import parse_url

OPEN_URL_EVENT = "mapfold.open_url"  # An audit event, with the URL and the configuration.


def get_file_system(path: str, conf: Mapping[str, str]) -> FileSystem:
    """Return the file system of the full `path`. A client library is imported, and its client created, on first use."""
    url = parse_url(path)
    if url is None:
        return LocalFileSystem()
    if url.canonical_scheme == "s3":
        from mapfold.fs.s3 import S3FileSystem

        return S3FileSystem(url.authority, conf)
    from mapfold.fs.hdfs import HdfsFileSystem

    return HdfsFileSystem(url.authority, conf)


def open_file(path: str, conf: Mapping[str, str]) -> IO[bytes]:
    """Open a local, S3 or HDFS file for reading.

    Args:
        path: An absolute path or a URL, as in `Split.path`.
        conf: The job's configuration, which has the S3 and HDFS settings.

    Returns:
        A buffered, seekable binary file.

    Raises:
        OSError: The file does not exist or cannot be read.
    """
    if parse_url(path):
        sys.audit(OPEN_URL_EVENT, path, conf)
    return get_file_system(path, conf).open(path)
