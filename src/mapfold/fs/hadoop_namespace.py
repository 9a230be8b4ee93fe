"""The parts of Hadoop's namespace that a client resolves itself: ViewFS mount tables and the home directory."""

import os
import re
from collections.abc import Mapping
from functools import cache

from mapfold.errors import ValidationError

_MOUNT_TABLE_PREFIX = "fs.viewfs.mounttable."
_GLOB_COMPONENTS = re.compile(r"/[^/]*[*?\[{].*", re.DOTALL)


def resolve_viewfs_path(table_name: str, path: str, conf: Mapping[str, str]) -> str:
    """Return the URL at which the mount table `table_name` in `conf` stores `path`, which may be a glob.

    Jobs then see only real locations, so an output and an input cannot be aliases of one another.
    """
    prefix = f"{_MOUNT_TABLE_PREFIX}{table_name or conf.get(f'{_MOUNT_TABLE_PREFIX}default.name.key', 'default')}."
    entries = {name.removeprefix(prefix): conf[name].strip() for name in conf if name.startswith(prefix)}
    unsupported_names = [name for name in entries if name.startswith(("linkRegex", "linkNfly", "linkMerge."))]
    if unsupported_names:
        raise ValidationError(f"{prefix}{unsupported_names[0]} is not supported. Use an hdfs:// URL for {path}")
    targets = {name[len("link.") :].rstrip("/"): entries[name] for name in entries if name.startswith("link.")}
    literal_directory = _GLOB_COMPONENTS.sub("", path).rstrip("/")
    inner_mount_points = sorted(point for point in targets if point.startswith(f"{literal_directory}/"))
    if inner_mount_points:
        raise ValidationError(
            f"viewfs://{table_name}{path} spans the mount points {', '.join(inner_mount_points)}. Name each separately"
        )
    root_target = entries.get("linkMergeSlash") or entries.get("linkFallback")
    if root_target:
        targets[""] = root_target
    mount_points = [point for point in targets if f"{path}/".startswith(f"{point}/")]
    if not mount_points:
        raise ValidationError(f"viewfs://{table_name}{path} is not below a mount point of {prefix}link.*")
    mount_point = max(mount_points, key=len)
    return targets[mount_point].rstrip("/") + path.removeprefix(mount_point)


def uses_kerberos(conf: Mapping[str, str]) -> bool:
    return conf.get("hadoop.security.authentication", "").strip().lower() == "kerberos"


def get_simple_user_name() -> str:
    """Return the name under which a cluster without Kerberos knows this process."""
    import getpass

    return os.environ.get("HADOOP_USER_NAME") or getpass.getuser()


def get_home_directory(conf: Mapping[str, str]) -> str:
    """Return the directory of relative paths on the default file system of `conf`."""
    if uses_kerberos(conf):
        user = os.environ.get("HADOOP_PROXY_USER") or _read_principal_name(os.environ.get("KRB5CCNAME"))
    else:
        user = get_simple_user_name()
    return f"{conf.get('dfs.user.home.dir.prefix', '/user').rstrip('/')}/{user}"


@cache
def _read_principal_name(ticket_cache: str | None) -> str:
    """Return the first component of the principal in `ticket_cache`, which is Hadoop's default user name for it."""
    import subprocess

    argv = ["klist", "-c", ticket_cache] if ticket_cache else ["klist"]
    try:
        output = subprocess.run(argv, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}, check=False)
    except OSError as error:
        raise ValidationError(f"a relative path needs the Kerberos principal, but klist failed: {error}") from None
    principal_match = re.search(r"[Pp]rincipal: ([^/@\s]+)", output.stdout)
    if principal_match is None:
        raise ValidationError("there is no Kerberos ticket. Run kinit")
    return principal_match[1]
