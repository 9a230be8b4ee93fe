"""File systems: local, S3 and HDFS."""

import re

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting
from mapfold.errors import ValidationError

_CANNED_ACLS = {
    "Private": "private",
    "PublicRead": "public-read",
    "PublicReadWrite": "public-read-write",
    "AuthenticatedRead": "authenticated-read",
    "AwsExecRead": "aws-exec-read",
    "BucketOwnerRead": "bucket-owner-read",
    "BucketOwnerFullControl": "bucket-owner-full-control",
}
_PERMISSION_BITS = {"r": 0o444, "w": 0o222, "x": 0o111}
_USER_CLASS_BITS = {"u": 0o700, "g": 0o070, "o": 0o007, "a": 0o777}


def _parse_canned_acl(text: str) -> str | None:
    """Return the `x-amz-acl` value for an ACL name in Hadoop's or Amazon's spelling."""
    normalized_name = re.sub(r"[-_\s]", "", text).lower()
    if not normalized_name:
        return None
    for name, header_value in _CANNED_ACLS.items():
        if name.lower() == normalized_name:
            return header_value
    raise ValidationError(f"expected one of {', '.join(_CANNED_ACLS)}")


def _parse_milliseconds(text: str) -> int:
    return round(parsers.parse_duration(text).total_seconds() * 1000)


def _parse_umask(text: str) -> int:
    """Parse an octal umask, or a symbolic one, which lists the permissions that remain.

    >>> oct(_parse_umask("027")), oct(_parse_umask("u=rwx,g=rx,o="))
    ('0o27', '0o27')
    """
    if re.fullmatch(r"0?[0-7]{1,3}", text.strip()):
        return int(text, 8)
    permissions = 0
    for clause in text.split(","):
        match = re.fullmatch(r"([ugoa]*)([-+=])([rwx]*)", clause.strip())
        if match is None:
            raise ValidationError("expected an octal umask such as 077, or a symbolic one such as u=rwx,g=,o=")
        class_bits = 0
        for user_class in match[1] or "a":
            class_bits |= _USER_CLASS_BITS[user_class]
        selected_bits = class_bits & sum(_PERMISSION_BITS[letter] for letter in set(match[3]))
        if match[2] == "=":
            permissions &= ~class_bits
        permissions = permissions & ~selected_bits if match[2] == "-" else permissions | selected_bits
    return 0o777 & ~permissions


DEFAULT_FS = Setting("fs.defaultFS", str.strip, "file:///", "The file system of an input or output with no scheme.")
LIST_THREADS = Setting(
    "mapreduce.input.fileinputformat.list-status.num-threads",
    parsers.require_minimum(1),
    16,
    "The number of input directories that are listed concurrently.",
)

S3_ENDPOINT = Setting[str | None](
    "fs.s3a.endpoint",
    str.strip,
    None,
    "The S3 server, as `host:port` or a URL. By default `$AWS_ENDPOINT_URL_S3`, `$AWS_ENDPOINT_URL` or Amazon's.",
)
S3_TLS = Setting(
    "fs.s3a.connection.ssl.enabled", parsers.parse_boolean, True, "Use HTTPS for an endpoint with no scheme."
)
S3_REGION = Setting[str | None](
    "fs.s3a.endpoint.region",
    str.strip,
    None,
    "The bucket's region. By default `$AWS_REGION`, `$AWS_DEFAULT_REGION`, the endpoint's region, or the one that "
    "Amazon reports.",
)
S3_PATH_STYLE = Setting(
    "fs.s3a.path.style.access",
    parsers.parse_boolean,
    True,
    "With an endpoint, name the bucket in the URL's path and not in its host.",
)
S3_ACCESS_KEY = Setting[str | None](
    "fs.s3a.access.key", str.strip, None, "The access key. By default the `AWS_` variables, `~/.aws` or the role's."
)
S3_SECRET_KEY = Setting[str | None]("fs.s3a.secret.key", str.strip, None, "The secret key for the access key.")
S3_SESSION_TOKEN = Setting[str | None]("fs.s3a.session.token", str.strip, None, "The token of a temporary access key.")
S3_PROVIDERS = Setting(
    "fs.s3a.aws.credentials.provider",
    str.strip,
    "",
    "The credential providers, in order. `AnonymousAWSCredentialsProvider` reads a public bucket without keys.",
)
S3_ACL = Setting[str | None](
    "fs.s3a.acl.default", _parse_canned_acl, None, "The canned ACL of written objects. By default the bucket's."
)
S3_PROXY_HOST = Setting[str | None]("fs.s3a.proxy.host", str.strip, None, "An HTTP proxy for S3. By default none.")
S3_PROXY_PORT = Setting[int | None](
    "fs.s3a.proxy.port", parsers.require_minimum(1), None, "The proxy's port. By default 80, or 443 with HTTPS."
)
S3_PROXY_TLS = Setting("fs.s3a.proxy.ssl.enabled", parsers.parse_boolean, False, "Connect to the proxy with HTTPS.")
S3_PROXY_USERNAME = Setting[str | None]("fs.s3a.proxy.username", str.strip, None, "The user name for the proxy.")
S3_PROXY_PASSWORD = Setting[str | None]("fs.s3a.proxy.password", str.strip, None, "The password for the proxy.")
S3_RETRY_LIMIT = Setting(
    "fs.s3a.retry.limit",
    parsers.require_minimum(0),
    7,
    "The maximum number of retries after a server or network error.",
)
S3_RETRY_INTERVAL_MS = Setting(
    "fs.s3a.retry.interval",
    _parse_milliseconds,
    500,
    "The delay in milliseconds before the first retry after a server or network error. It doubles with each retry.",
)
S3_THROTTLE_RETRY_LIMIT = Setting(
    "fs.s3a.retry.throttle.limit",
    parsers.require_minimum(0),
    20,
    "The maximum number of retries of a request that S3 throttles with status 503.",
)
S3_THROTTLE_RETRY_INTERVAL_MS = Setting(
    "fs.s3a.retry.throttle.interval",
    _parse_milliseconds,
    500,
    "The delay in milliseconds before the first retry of a throttled request. It doubles with each retry.",
)
S3_THREADS = Setting(
    "fs.s3a.threads.max",
    parsers.require_minimum(1),
    16,
    "The number of objects that a commit copies or deletes concurrently.",
)

HDFS_UMASK = Setting[int | None](
    "fs.permissions.umask-mode",
    _parse_umask,
    None,
    "The umask of files and directories on HDFS, octal or symbolic. By default 022.",
)
HDFS_REPLICATION = Setting[int | None](
    "dfs.replication",
    parsers.require_minimum(1),
    None,
    "The replication factor of files that are written. By default the cluster's.",
)
HDFS_WRITE_TIMEOUT_MS = Setting(
    "dfs.datanode.socket.write.timeout",
    parsers.require_minimum(0),
    480_000,
    "The milliseconds after which a write that the DataNodes do not acknowledge fails. 0 disables the timeout.",
)
HDFS_BLOCK_SIZE = Setting[int | None](
    "dfs.blocksize", parsers.parse_size, None, "The block size of files that are written. By default the cluster's."
)
