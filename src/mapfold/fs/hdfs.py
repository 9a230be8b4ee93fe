"""HDFS access through the native RPC protocol, without a JVM."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from mapfold.conf.settings import file_systems
from mapfold.errors import MissingExtraError
from mapfold.fs.base import FileStatus, translate_errors
from mapfold.fs.paths import join_path
from mapfold.fs.range_reader import open_ranged

try:
    from hdfs_native import AsyncClient, Client, Token, WriteOptions
    from hdfs_native.error import DataTransferError, GSSAPIError, HdfsError
except ModuleNotFoundError:
    raise MissingExtraError("hdfs:// needs an extra: pip install 'mapfold[hdfs]'") from None

_CLIENT_SETTING_PREFIXES = "dfs.", "hadoop.security.", "hadoop.rpc.", "ipc.client."
_DEFAULT_PORT = 8020
_UNCHANGED_TIME = 2**64 - 1  # Java reads this as -1, which leaves the timestamp unchanged.


class HdfsFileSystem:
    """The HDFS at `authority`, which is one NameNode or a high-availability name service."""

    def __init__(self, authority: str, conf: Mapping[str, str]) -> None:
        self._conf = conf
        client_settings = {name: conf[name] for name in conf if name.startswith(_CLIENT_SETTING_PREFIXES)}
        umask = file_systems.HDFS_UMASK.get_value(conf)
        if umask is not None:
            client_settings[file_systems.HDFS_UMASK.name] = f"{umask:03o}"
        host = authority.partition(":")[0]
        if f"dfs.ha.namenodes.{host}" in client_settings:
            authority = host  # Hadoop ignores the port of a name service, but the library would connect to it.
        else:
            # Without a standby NameNode, the library's retries would only delay the error for a wrong address.
            client_settings.setdefault("dfs.client.failover.max.attempts", "2")
            if not authority.rpartition(":")[2].isdigit():
                authority += f":{_DEFAULT_PORT}"
        self._client_arguments = f"hdfs://{authority}", tuple(client_settings.items())
        with _translate_hdfs_errors("connect to", f"hdfs://{authority}"):
            self._client = _get_client(*self._client_arguments)

    def stat(self, path: str) -> FileStatus | None:
        with _translate_hdfs_errors("look up", path):
            try:
                return _to_file_status(path, self._client.get_file_info(_get_url_path(path)))
            except FileNotFoundError, NotADirectoryError:
                return None

    def list_directory(self, directory: str) -> list[FileStatus]:
        with _translate_hdfs_errors("list", directory):
            statuses = self._client.list_status(_get_url_path(directory))
            return [
                _to_file_status(join_path(directory, status.path.rpartition("/")[2]), status) for status in statuses
            ]

    def open(self, path: str) -> IO[bytes]:
        with _translate_hdfs_errors("read", path):
            file = self._client.read(_get_url_path(path))

        def fetch_range(offset: int, length: int) -> bytes:
            with _translate_hdfs_errors("read", path):
                return file.read_range(offset, length)

        def stream_range(offset: int, length: int) -> Iterator[bytes]:
            with _translate_hdfs_errors("read", path):
                yield from file.read_range_stream(offset, length)

        return open_ranged(path, len(file), fetch_range, stream_range)

    def read_ranges(self, path: str, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        """Yield the bytes of each (offset, length) in `ranges` of the file `path`, without read-ahead."""
        with _translate_hdfs_errors("read", path):
            file = self._client.read(_get_url_path(path))
            for offset, length in ranges:
                yield file.read_range(offset, length)

    def get_owner(self, path: str) -> str:
        with _translate_hdfs_errors("look up", path):
            return self._client.get_file_info(_get_url_path(path)).owner

    @contextmanager
    def issue_delegation_token(self) -> Iterator[Token]:
        """Yield a new delegation token of the Kerberos user, and then cancel it."""
        with _translate_hdfs_errors("get a token for", self._client_arguments[0]):
            tokens = self._client.get_delegation_tokens("")
            if not tokens:
                raise OSError("the NameNode issues none")
        try:
            yield tokens[0]
        finally:
            with suppress(HdfsError, OSError):  # A token without a renewer also expires.
                self._client.cancel_delegation_token(tokens[0])

    def upload(self, source: Path, path: str, replication: int | None = None) -> None:
        with open(source, "rb") as file:
            self._write_chunks(path, iter(lambda: file.read(1 << 20), b""), replication)

    def write_bytes(self, path: str, data: bytes) -> None:
        """Create the file `path` with `data`. The write is not atomic: if that matters, write elsewhere and rename."""
        self._write_chunks(path, [data])

    def create_empty(self, path: str) -> None:
        self.write_bytes(path, b"")

    def touch(self, path: str) -> None:
        """Set the modification time of the existing `path` from the local clock."""
        now_ms = time.time_ns() // 10**6
        with _translate_hdfs_errors("touch", path):
            self._client.set_times(_get_url_path(path), now_ms, _UNCHANGED_TIME)

    def create_directory(self, path: str, is_private: bool = False) -> None:
        """Create the directory `path`. With `is_private`, set the mode of `path` to 0700, even if `path` exists."""
        with _translate_hdfs_errors("create", path):
            self._client.mkdirs(_get_url_path(path), 0o777, create_parent=True)
            if is_private:  # `mkdirs` would apply the mode to the parents too.
                self._client.set_permission(_get_url_path(path), 0o700)

    def delete_file(self, path: str) -> None:
        """Delete the file `path`, if it exists."""
        with _translate_hdfs_errors("delete", path):
            self._client.delete(_get_url_path(path))

    def delete_directory(self, path: str) -> None:
        if self.stat(path):
            with _translate_hdfs_errors("delete", path):
                self._client.delete(_get_url_path(path), recursive=True)

    def rename(self, source: str, target: str) -> None:
        with _translate_hdfs_errors("write", target):
            self._client.rename(_get_url_path(source), _get_url_path(target))

    def sync(self, path: str) -> None:
        """Do nothing for `path`: the NameNode journals each change, and a closed file is already on its replicas."""

    def _write_chunks(self, path: str, chunks: Iterable[bytes], replication: int | None = None) -> None:
        from mapfold.fs.hdfs_writer import write_file  # Imported lazily, since readers do not need asyncio.

        options = WriteOptions(
            block_size=file_systems.HDFS_BLOCK_SIZE.get_value(self._conf),
            replication=replication or file_systems.HDFS_REPLICATION.get_value(self._conf),
            permission=0o666,
        )
        timeout_ms = file_systems.HDFS_WRITE_TIMEOUT_MS.get_value(self._conf)
        with _translate_hdfs_errors("write", path):
            write_file(_get_async_client(*self._client_arguments), _get_url_path(path), chunks, options, timeout_ms)


@cache
def _get_client(url: str, properties: tuple[tuple[str, str], ...]) -> Client:
    return Client(url, dict(properties))


@cache
def _get_async_client(url: str, properties: tuple[tuple[str, str], ...]) -> AsyncClient:
    return AsyncClient(url, dict(properties))


@contextmanager
def _translate_hdfs_errors(action: str, path: str) -> Iterator[None]:
    with translate_errors(action, path, HdfsError):
        try:
            yield
        except FileExistsError:  # The library's message has only the path.
            raise OSError("the path exists") from None
        except GSSAPIError as error:
            reason = str(error).rpartition("} ")[2].lstrip("0123456789 ")  # The library's status codes come first.
            raise OSError(f"Kerberos authentication failed. Check klist, and run kinit ({reason})") from None
        except DataTransferError as error:
            if "All DataNodes failed" not in str(error):  # The library appends 700 characters of statistics for each.
                raise
            hosts = ", ".join(re.findall(r'host_name: "([^"]*)"', str(error))) or "none"
            raise OSError(
                f"no DataNode returned an intact replica of a block (tried: {hosts}). Unless the file was deleted "
                "or replaced during the read, check it with `hdfs fsck`"
            ) from None
        except OSError as error:
            if "Connection refused" not in str(error):  # The library sets no errno.
                raise
            raise OSError("the connection was refused. Check the host and port, and that HDFS is running") from None


def _get_url_path(url: str) -> str:
    return "/" + url.partition("://")[2].partition("/")[2]


def _to_file_status(path: str, status: Any) -> FileStatus:
    if status.isdir:
        return FileStatus(path, "directory")
    return FileStatus(path, "file", status.length, status.modification_time * 10**6, status.blocksize or 0)
