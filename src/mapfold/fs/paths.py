"""Resolve user-supplied locations to full paths: absolute local paths, or URLs without percent-encoding."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

from mapfold.conf.settings.file_systems import DEFAULT_FS
from mapfold.errors import ArgumentTypeError, ValidationError
from mapfold.fs.hadoop_namespace import get_home_directory, resolve_viewfs_path

_FILE_URL = re.compile(r"file:(?://(?:localhost)?)?(/.*)", re.DOTALL)
_URL = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)|(hdfs|viewfs):(?=/))(.*)", re.DOTALL)
_MALFORMED_URL = re.compile(r"(jdbc|s3a?|hdfs|[a-z][a-z0-9+]+(?=:/)):", re.IGNORECASE)
_AUTHORITY = re.compile(r"([\w.-]*|\[[0-9A-Fa-f:]+\])(:[0-9]+)?")
_CANONICAL_SCHEMES = {"s3": "s3", "s3a": "s3", "hdfs": "hdfs", "viewfs": "hdfs"}


class FileSystemUrl(NamedTuple):
    """An S3 or HDFS URL. `authority` is the bucket or the host, and `path` is absolute and normalized."""

    scheme: str
    authority: str
    path: str

    @property
    def canonical_scheme(self) -> str:
        return _CANONICAL_SCHEMES[self.scheme]

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


def parse_url(location: str) -> FileSystemUrl | None:
    """Parse `location` as an S3 or HDFS URL. Return None for a local path, and raise `ValidationError` otherwise.

    >>> parse_url("s3a://bucket/a b/../c?d/")
    FileSystemUrl(scheme='s3a', authority='bucket', path='/c?d')
    """
    if ":" not in location or _FILE_URL.match(location):
        return None
    match = _URL.match(location)
    if not match:
        _reject_malformed_url(location)
        return None
    scheme = (match[1] or match[3]).lower()
    authority = match[2] or ""
    if scheme not in _CANONICAL_SCHEMES:
        raise ValidationError(
            f"{scheme}:// is not a file system that Mapfold supports; use a local path, s3://, hdfs:// or viewfs://"
        )
    if not _AUTHORITY.fullmatch(authority) or (
        _CANONICAL_SCHEMES[scheme] == "s3" and (not authority or ":" in authority)
    ):
        # The message omits the URL, which may contain a secret.
        raise ValidationError(
            f"{scheme}:// must be followed by only a bucket or host name. Keys belong in the settings"
        )
    return FileSystemUrl(scheme, authority, posixpath.normpath("/" + match[4].lstrip("/")))


def _reject_malformed_url(location: str) -> None:
    """Raise `ValidationError` if `location` starts with a URL scheme but lacks the `://`."""
    match = _MALFORMED_URL.match(location)
    if match:  # The message omits the rest of the location, which may contain a password.
        hint = "A database needs the format sql" if match[1].lower() == "jdbc" else "A URL has :// there"
        raise ValidationError(f"a path cannot start with {match[0]!r}. {hint}; a local name needs the prefix ./")


def to_local_path(location: Any) -> str:
    """Return `location` as a local path, regardless of the default file system. Reject a remote URL."""
    path = path_to_str(location)
    file_url = _FILE_URL.match(path)
    if file_url:
        path = unquote(file_url[1])
        return path[1:] if os.path.splitdrive(path[1:])[0] else path
    remote_url = parse_url(path)
    if remote_url:
        raise ValidationError(f"{remote_url} is not on this machine; use a local path")
    return os.path.expanduser(path)


def path_to_str(location: Any) -> str:
    """Return the `str` or `os.PathLike` `location` as a non-empty string."""
    if not isinstance(location, str | os.PathLike):
        raise ArgumentTypeError(f"expected a path, not {type(location).__name__}")
    path = os.fsdecode(location)
    if not path:
        raise ValidationError("a path is empty")
    return path


def resolve_remote_url(location: str, conf: Mapping[str, str]) -> str | None:
    """Return `location` as a full URL, completed from the default file system in `conf`, or None if it is local."""
    url = _complete_url(location, conf)
    if url is None or url.scheme != "viewfs":
        return None if url is None else str(url)
    target = resolve_viewfs_path(url.authority, url.path, conf)
    target_url = parse_url(target)
    if target_url is None or target_url.scheme == "viewfs" or not target_url.authority:
        raise ValidationError(f"{url} is mounted from {target}, but only HDFS and S3 mounts are supported")
    return str(target_url)


def _complete_url(location: str, conf: Mapping[str, str]) -> FileSystemUrl | None:
    if _FILE_URL.match(location):
        return None
    url = parse_url(location)
    if url and url.authority:
        return url
    default_url = parse_url(DEFAULT_FS.get_value(conf))
    if url and not (default_url and default_url.authority and default_url.scheme == url.scheme):
        if url.scheme == "viewfs":  # The default mount table has no name.
            return url
        raise ValidationError(f"{url} names no host. Add one, or set {DEFAULT_FS.name}")
    if default_url is None:
        return None
    if url:
        path = url.path
    elif location.startswith("/"):
        path = location
    else:
        path = f"{get_home_directory(conf)}/{location}"
    return parse_url(str(default_url._replace(path=path)))


def resolve_path(location: Any, conf: Mapping[str, str]) -> str:
    """Return the user-supplied `location` as a full path, which `open_file` and `list_directory` require.

    >>> resolve_path("/logs/", {"fs.defaultFS": "hdfs://namenode:8020"})
    'hdfs://namenode:8020/logs'
    """
    return resolve_remote_url(path_to_str(location), conf) or to_absolute_path(to_local_path(location))


def to_absolute_path(path: str) -> str:
    """Make `path` absolute. Symbolic links are kept, but `link/..` is the parent of the link's target, as in POSIX."""
    if parse_url(path):
        return path
    parts = PurePath(path).parts
    if ".." not in parts:
        return os.path.abspath(path)
    prefix_length = len(parts) - parts[::-1].index("..")
    return os.path.join(os.path.realpath(PurePath(*parts[:prefix_length])), *parts[prefix_length:])


def join_path(directory: str, name: str) -> str:
    """Append `name`, which may contain slashes, to the local path or URL `directory`."""
    return f"{directory.rstrip('/')}/{name}" if _URL.match(directory) else os.path.join(directory, *name.split("/"))


def get_base_name(path: str) -> str:
    return path.rpartition("/")[2] if os.name == "posix" or _URL.match(path) else os.path.basename(path)


def get_parent_path(path: str) -> str:
    url = parse_url(path)
    return str(url._replace(path=posixpath.dirname(url.path))) if url else os.path.dirname(path)


def is_non_file_url(path: str) -> bool:
    """Return whether `path` is the URL of something other than a file, such as a database."""
    return _URL.match(path) is not None and path.partition(":")[0] not in _CANONICAL_SCHEMES


def find_first_inside(directory: str, paths: Iterable[str]) -> str | None:
    """Return the first of `paths` that deleting `directory` would remove, taking aliases and links into account."""
    canonical_directory = _canonicalize_path(directory)
    visited_paths = set()
    for path in paths:
        if is_non_file_url(path):
            continue
        ancestor_path = to_absolute_path(path)
        # A symbolic link at any level may point into the directory, even if a later link leaves the directory.
        while ancestor_path not in visited_paths:
            visited_paths.add(ancestor_path)
            if _canonicalize_path(ancestor_path).is_relative_to(canonical_directory):
                return path
            ancestor_path = get_parent_path(ancestor_path)
    return None


def _canonicalize_path(path: str) -> PurePath:
    """Return a form of `path` that is the same for all aliases of the location."""
    url = parse_url(path)
    if url is None:
        return PurePath(os.path.realpath(path))
    # One NameNode can have many host names, so the host is ignored.
    return PurePath(url.canonical_scheme, url.authority if url.canonical_scheme == "s3" else "", url.path[1:])
