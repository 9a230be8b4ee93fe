"""Amazon S3 and S3-compatible object stores."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs as arrow

from mapfold.conf.settings import file_systems
from mapfold.errors import InputError, ValidationError
from mapfold.fs import s3_settings
from mapfold.fs.base import FileStatus, translate_errors
from mapfold.fs.paths import join_path
from mapfold.fs.range_reader import open_ranged
from mapfold.fs.s3_retries import RetryPolicy

MAX_COPY_BYTES = 5 * 10**9  # S3 copies no larger object in one request.
_PART_BYTES = 10 << 20  # Arrow's fixed size for the parts of an upload.
MAX_OBJECT_BYTES = 10_000 * _PART_BYTES
_MAX_PARTS_IN_FLIGHT = 3
_REQUEST_ATTEMPTS = 3
_MULTIPART_REQUEST_ATTEMPTS = 10  # RetryPolicy can only restart the entire upload.
# Arrow does not follow a redirect to another region. It names the region only in the errors of some requests.
_REDIRECT_ERROR = re.compile(r"HTTP status 301|PermanentRedirect|AuthorizationHeaderMalformed")
_REGION_HINT = re.compile(r"the bucket is located in '([a-z0-9-]+)'")

_client_creation_lock = threading.Lock()
_regions_by_bucket: dict[tuple[str | None, str], str] = {}  # Each key is an endpoint and a bucket.


class S3FileSystem:
    """One S3 bucket. A directory is a prefix of at least one key."""

    def __init__(self, bucket: str, conf: Mapping[str, str]) -> None:
        self._bucket = bucket
        self._options = build_client_options(bucket, conf)
        bucket_settings = s3_settings.get_bucket_settings(bucket, conf)
        self._acl = file_systems.S3_ACL.get_value(bucket_settings)
        self._retry_policy = RetryPolicy(self._options.get("endpoint_override", bucket), bucket_settings)
        self._region_key = self._options.get("endpoint_override"), bucket
        self._client = self._get_client(_REQUEST_ATTEMPTS)

    def _get_client(self, max_attempt_count: int) -> arrow.S3FileSystem:
        self._options["region"] = _regions_by_bucket.get(self._region_key, self._options["region"])
        with _client_creation_lock, _translate_s3_errors("connect to the bucket", self._bucket):
            return _get_cached_client(self._bucket, max_attempt_count, **self._options)

    def _send_request[T](self, action: str, path: str, operation: Callable[[], T]) -> T:
        """Run `operation` with retries. `action` and `path` describe it in an error message."""
        with _translate_s3_errors(action, path):
            try:
                return self._retry_policy.run_with_retries(operation)
            except OSError as error:
                if not self._follow_redirect(error):
                    raise
            return self._retry_policy.run_with_retries(operation)

    def _follow_redirect(self, error: OSError) -> bool:
        """If `error` is a redirect to the bucket's region, replace the client with one for it, and return True."""
        region_match = _REGION_HINT.search(str(error))
        if not region_match and _REDIRECT_ERROR.search(str(error)):
            try:
                self._client.get_file_info(self._bucket)
            except OSError as bucket_error:
                region_match = _REGION_HINT.search(str(bucket_error))
        if region_match:
            _regions_by_bucket[self._region_key] = region_match[1]
            self._client = self._get_client(_REQUEST_ATTEMPTS)
        return region_match is not None

    def _get_file_info(self, action: str, path: str) -> arrow.FileInfo:
        return self._send_request(action, path, lambda: self._client.get_file_info(_to_arrow_path(path)))

    def stat(self, path: str) -> FileStatus | None:
        file_info = self._get_file_info("look up", path)
        return None if file_info.type == arrow.FileType.NotFound else _to_file_status(path, file_info)

    def list_directory(self, directory: str) -> list[FileStatus]:
        file_infos = self._send_request(
            "list", directory, lambda: self._client.get_file_info(arrow.FileSelector(_to_arrow_path(directory)))
        )
        if not all(
            file_info.base_name not in ("", ".", "..") and file_info.path != _to_arrow_path(directory)
            for file_info in file_infos
        ):
            raise OSError(f"cannot list {directory}: an object key has //, /./ or /../, and so has no path")
        return [_to_file_status(join_path(directory, file_info.base_name), file_info) for file_info in file_infos]

    def open(self, path: str) -> IO[bytes]:
        initial_info = self._get_file_info("read", path)
        file = self._send_request("read", path, lambda: self._client.open_input_file(_to_arrow_path(path)))

        def fetch_range(offset: int, length: int) -> pa.Buffer:
            try:
                return self._send_request("read", path, lambda: file.read_at(length, offset))
            finally:  # Each request reads the latest version, and Arrow cannot pin a version.
                current_info = self._get_file_info("read", path)
                if (current_info.size, current_info.mtime_ns) != (initial_info.size, initial_info.mtime_ns):
                    raise InputError("the object was replaced or deleted while it was read", path, offset)

        return open_ranged(path, file.size(), fetch_range)

    def get_etag(self, path: str) -> str:
        """Return the ETag of the object at `path`. Arrow's listings include no ETags."""
        with self._send_request("look up", path, lambda: self._client.open_input_file(_to_arrow_path(path))) as file:
            etag: bytes = file.metadata().get("ETag", b"")
        return etag.decode()

    def upload(self, source: Path, path: str) -> None:
        if source.stat().st_size > MAX_OBJECT_BYTES:
            raise OSError(
                f"cannot write {path}: the limit is {MAX_OBJECT_BYTES // 10**9} GB per file. Use more reducers"
            )
        with open(source, "rb") as file:
            self._write_object(file, path)

    def create_empty(self, path: str) -> None:
        self._write_object(pa.BufferReader(b""), path)

    def copy(self, source: str, path: str) -> None:
        """Copy the object `source` to `path`, on the server if possible."""
        status = self.stat(source)
        if status is None:
            raise FileNotFoundError(f"cannot copy {source}: the object does not exist")
        if status.length > MAX_COPY_BYTES or self._acl:  # A server-side copy resets the ACL, and Arrow cannot set one.
            with self.open(source) as file:
                self._write_object(file, path)
        else:
            self._send_request(
                "write", path, lambda: self._client.copy_file(_to_arrow_path(source), _to_arrow_path(path))
            )

    def create_directory(self, path: str) -> None:
        """Check that the bucket exists, since some stores create a bucket on the first write.

        `path` needs no object.
        """
        try:
            bucket_status = self.stat(f"s3://{self._bucket}")
        except OSError:  # Credentials that are limited to one prefix may lack permission for this.
            return
        if bucket_status is None:
            raise FileNotFoundError(f"the bucket {self._bucket} does not exist")

    def delete_file(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._send_request("delete", path, lambda: self._client.delete_file(_to_arrow_path(path)))

    def delete_directory(self, path: str) -> None:
        if self.stat(path):
            with suppress(FileNotFoundError):  # Some stores remove an empty directory automatically.
                self._send_request("delete", path, lambda: self._client.delete_dir(_to_arrow_path(path)))

    def _write_object(self, file: IO[bytes], path: str) -> None:
        is_multipart = file.seek(0, os.SEEK_END) >= _PART_BYTES
        metadata = {"ACL": self._acl} if self._acl else None

        def upload_object() -> None:
            client = self._get_client(_MULTIPART_REQUEST_ATTEMPTS) if is_multipart else self._client
            file.seek(0)
            with client.open_output_stream(_to_arrow_path(path), compression=None, metadata=metadata) as target:
                for part_number, part in enumerate(iter(lambda: file.read(_PART_BYTES), b""), 1):
                    target.write(part)
                    if part_number % _MAX_PARTS_IN_FLIGHT == 0:  # Arrow queues parts in memory without limit.
                        target.flush()

        self._send_request("write", path, upload_object)


def get_endpoint(conf: Mapping[str, str]) -> str | None:
    """Return the S3 endpoint from `conf` or the `AWS_` variables, or None for Amazon's default."""
    return file_systems.S3_ENDPOINT.get_value(conf) or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")


def _get_region(conf: Mapping[str, str]) -> str | None:
    return file_systems.S3_REGION.get_value(conf) or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")


def get_settings_from_environment(conf: Mapping[str, str]) -> dict[str, str]:
    """Return the settings that are equivalent to this process's `AWS_` variables, for use on another machine."""
    values = {file_systems.S3_ENDPOINT.name: get_endpoint(conf), file_systems.S3_REGION.name: _get_region(conf)}
    values |= s3_settings.export_environment_credentials(conf)
    return {name: value for name, value in values.items() if value}


def build_client_options(bucket: str, conf: Mapping[str, str]) -> dict[str, Any]:
    """Return Arrow's client options for `bucket` from `conf`, where `fs.s3a.bucket.NAME.X` overrides `fs.s3a.X`."""
    conf = s3_settings.get_bucket_settings(bucket, conf)
    endpoint = get_endpoint(conf)
    s3_settings.reject_unsupported_settings(bucket, conf, endpoint)
    region = _get_region(conf)
    options: dict[str, Any] = {"region": region}
    if endpoint:
        endpoint_match = re.fullmatch(r"(?:(https?)://)?([^@/\s]+(?:/[^@\s]*)?)", endpoint.rstrip("/"))
        if not endpoint_match:
            raise ValidationError("the S3 endpoint must be a host or an http(s) URL, with no keys")
        region_match = re.search(r"[.-]([a-z]{2}(?:-[a-z]+)+-[0-9]+)\.(?:vpce\.)?amazonaws\.com", endpoint)
        options = {
            "region": region or (region_match[1] if region_match else "us-east-1"),
            "endpoint_override": endpoint_match[2],
            "scheme": endpoint_match[1] or ("https" if file_systems.S3_TLS.get_value(conf) else "http"),
            "force_virtual_addressing": not file_systems.S3_PATH_STYLE.get_value(conf),
        }
    return options | s3_settings.get_credential_options(conf) | {"proxy_options": s3_settings.get_proxy_url(conf)}


@cache
def _get_cached_client(bucket: str, max_attempt_count: int, region: str | None, **options: Any) -> arrow.S3FileSystem:
    with _configure_metadata_service(is_enabled="endpoint_override" not in options):
        return arrow.S3FileSystem(
            region=region or arrow.resolve_s3_region(bucket),
            connect_timeout=5,
            request_timeout=200,  # The server sends nothing while it copies a large object.
            allow_delayed_open=True,  # A small file is then one request.
            retry_strategy=arrow.AwsStandardS3RetryStrategy(max_attempt_count),
            **options,
        )


@contextmanager
def _configure_metadata_service(is_enabled: bool) -> Iterator[None]:
    """Disable EC2 metadata look-ups for clients created in this context, unless `is_enabled`.

    The AWS library's only switch is an environment variable, which it reads when a client is created.
    """
    name = "AWS_EC2_METADATA_DISABLED"
    if is_enabled or name in os.environ:
        yield
        return
    os.environ[name] = "true"
    try:
        yield
    finally:
        del os.environ[name]


def _translate_s3_errors(action: str, path: str) -> AbstractContextManager[None]:
    return translate_errors(action, path, pa.ArrowException)


def _to_arrow_path(path: str) -> str:
    return path.partition("://")[2].rstrip("/")


def _to_file_status(path: str, file_info: arrow.FileInfo) -> FileStatus:
    return (
        FileStatus(path, "file", file_info.size, file_info.mtime_ns or 0)
        if file_info.is_file
        else FileStatus(path, "directory")
    )
