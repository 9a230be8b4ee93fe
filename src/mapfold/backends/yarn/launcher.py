"""The command that starts Python in a container, and the environment archive that is shipped to it."""

import hashlib
import re
import shlex
import sys
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from mapfold.backends.cluster.messages import get_runtime_versions
from mapfold.backends.yarn.container import ContainerConfig
from mapfold.backends.yarn.staging import HdfsStagingDirectory
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.clusters import YARN_ENVIRONMENT, YARN_PYTHON
from mapfold.errors import ValidationError
from mapfold.fs.hadoop_namespace import uses_kerberos
from mapfold.fs.paths import get_parent_path, join_path, parse_url, resolve_path, to_local_path
from mapfold.version import __version__

_ENVIRONMENT_LINK = "environment"
_ARCHIVE_SUFFIX_PATTERN = re.compile(r"\.(tar\.gz|tgz|tar)$")
# The exit code is all that the driver receives from a container that cannot start.
_EXIT_NO_PYTHON = 85
_EXIT_NO_MAPFOLD = 86
_EXIT_VERSION_MISMATCH = 87
_BOOTSTRAP_CODE = f"""import sys
try:
    from mapfold.backends.cluster.messages import get_runtime_versions
    from mapfold.backends.yarn.container import main
except Exception:
    sys.excepthook(*sys.exc_info())
    sys.exit({_EXIT_NO_MAPFOLD})
sys.exit(main() if get_runtime_versions() == sys.argv[2] else {_EXIT_VERSION_MISMATCH})
"""
# The settings that a client needs to locate the NameNode and to authenticate.
HDFS_CLIENT_PREFIXES = (
    *("dfs.nameservices", "dfs.ha.namenodes.", "dfs.namenode.rpc-address", "dfs.client.", "dfs.data.transfer."),
    *("dfs.blocksize", "dfs.replication", "hadoop.security.authentication", "hadoop.rpc.protection", "ipc.client."),
    *("dfs.namenode.kerberos.principal", "hadoop.security.token.service.use_ip", "dfs.datanode.socket.write.timeout"),
)


def get_container_python(conf: Configuration) -> str:
    """Return the path of the interpreter that `conf` selects for the containers."""
    default_path = f"{_ENVIRONMENT_LINK}/bin/python" if YARN_ENVIRONMENT.get_value(conf) else sys.executable
    return YARN_PYTHON.get_value(conf) or default_path


def build_launch_command(conf: Configuration, container_config: ContainerConfig, user: str) -> str:
    """Return the `sh` line that starts a container with `container_config`.

    Without Kerberos a container runs as YARN's user, so the line sets HADOOP_USER_NAME to `user`. With Kerberos it has
    the user's delegation tokens.
    """
    user_command = "" if uses_kerberos(conf) else f"export HADOOP_USER_NAME={shlex.quote(user)}; "
    python = shlex.quote(get_container_python(conf))
    arguments = [
        "-c",
        f"exec({_BOOTSTRAP_CODE!r})",
        msgspec.json.encode(container_config).decode(),
        get_runtime_versions(),
    ]
    return (
        f'[ -x "$(command -v {python})" ] || exit {_EXIT_NO_PYTHON}; {user_command}'
        f"exec {python} {shlex.join(arguments)} </dev/null >&2\n"
    )


def list_hdfs_servers(locations: Iterable[str], conf: Configuration) -> frozenset[str]:
    """Return the root URL of each HDFS that stores one of `locations`, which may be relative or on ViewFS."""
    servers = set()
    for location in filter(None, locations):
        with suppress(ValidationError):  # A database or a custom format has other kinds of locations.
            url = parse_url(resolve_path(location, conf))
            if url and url.canonical_scheme == "hdfs":
                host = url.authority.partition(":")[0]
                servers.add(f"hdfs://{host if f'dfs.ha.namenodes.{host}' in conf else url.authority}")
    return frozenset(servers)


def diagnose_launch_failure(conf: Configuration, diagnostics: str) -> str | None:
    """Return an error message if a container's `diagnostics` show that the Python in `conf` is unusable there."""
    match = re.search(r"subprocess failed with code ([0-9]+)", diagnostics)
    if match is None:
        return None
    reasons = {
        _EXIT_NO_PYTHON: "is missing",
        _EXIT_NO_MAPFOLD: f"lacks mapfold[yarn] {__version__}",  # Another version may lack the bootstrap's modules.
        _EXIT_VERSION_MISMATCH: f"is not {get_runtime_versions()}",
    }
    reason = reasons.get(int(match[1]))
    if reason is None:
        return None
    return (
        f"on a YARN node, {get_container_python(conf)} {reason}. Set {YARN_PYTHON.name} to an interpreter that "
        f"every node has, or ship one with {YARN_ENVIRONMENT.name}"
    )


def find_environment_archive(conf: Configuration) -> Path | None:
    """Return the local path of the environment archive that `conf` sets, if any. Raise for an invalid path."""
    location = YARN_ENVIRONMENT.get_value(conf)
    if location is None:
        return None
    path = Path(to_local_path(location))
    if not path.is_file() or not _ARCHIVE_SUFFIX_PATTERN.search(path.name):
        raise ValidationError(
            f"bad setting {YARN_ENVIRONMENT.name}={location!r}: expected a .tar.gz, .tgz or .tar file"
        )
    return path


def ship_environment(archive: Path, staging: HdfsStagingDirectory) -> str:
    """Upload `archive` beside `staging` unless a copy exists, and return its entry for `-archives`.

    The file is named by its digest and never deleted, so that YARN's nodes can cache their copies.
    """
    with open(archive, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    suffix = ".tar" if archive.suffix == ".tar" else ".tar.gz"
    file_system = staging.file_system
    cache_directory = join_path(get_parent_path(staging.directory), f"environments-{staging.user}")
    file_system.create_directory(cache_directory, is_private=True)
    target_path = join_path(cache_directory, digest + suffix)
    if not file_system.stat(target_path):
        temporary_path = join_path(staging.directory, uuid.uuid4().hex)
        file_system.upload(archive, temporary_path)
        try:
            file_system.rename(temporary_path, target_path)
        except OSError:
            if not file_system.stat(target_path):  # Otherwise a concurrent job uploaded the same archive.
                raise
    return f"{quote(target_path, ':/')}#{_ENVIRONMENT_LINK}"
