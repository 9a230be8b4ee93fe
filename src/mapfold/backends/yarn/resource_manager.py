"""Queries to YARN's ResourceManager, and the size and number of a job's containers."""

import json
import re
import urllib.request
from collections.abc import Iterator

from mapfold.backends.cluster.connectivity import get_connection_error
from mapfold.backends.yarn.application import list_nodes
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings.clusters import MAP_MEMORY_MB, REDUCE_MEMORY_MB
from mapfold.conf.settings.generic_options import RESOURCE_MANAGER
from mapfold.errors import ValidationError
from mapfold.fs.hadoop_namespace import uses_kerberos

_DEFAULT_CONTAINER_MB = 2048
# Streaming's JVM, the node agent, and the worker's interpreter and libraries.
_OVERHEAD_MB = 512
_MIN_CONTAINER_MB = 768
_WEB_TIMEOUT_S = 10


def get_container_mb(conf: Configuration) -> int:
    """Return the container size for `conf`. A site file's sizes are for Java tasks, and can only raise the default."""
    sizes_mb = {setting.name: setting.get_value(conf) or 0 for setting in (MAP_MEMORY_MB, REDUCE_MEMORY_MB)}
    # Hadoop's default is -1.
    user_sizes_mb = [size_mb for name, size_mb in sizes_mb.items() if size_mb > 0 and not conf.is_from_site(name)]
    container_mb = max(user_sizes_mb or [_DEFAULT_CONTAINER_MB, *sizes_mb.values()])
    if container_mb < _MIN_CONTAINER_MB:
        raise ValidationError(
            f"a container of {container_mb} MB is too small. Set {MAP_MEMORY_MB.name} to {_MIN_CONTAINER_MB} or more"
        )
    return container_mb


def compute_worker_memory_bytes(container_mb: int) -> int:
    """Return a worker's buffer budget: half of `container_mb` less the overhead. User code gets the other half."""
    return (container_mb - _OVERHEAD_MB) * MIB // 2


def check_connectivity(conf: Configuration) -> None:
    """Raise unless a ResourceManager in `conf` accepts connections. Hadoop's client would retry for 15 minutes."""
    addresses = list(_iter_addresses(conf, RESOURCE_MANAGER.name, 8032))
    if not addresses:
        raise ValidationError(
            "no YARN cluster is named. Point HADOOP_CONF_DIR at its site files, or set "
            f"{settings.FRAMEWORK.name}=local to run on this machine"
        )
    connection_errors = [get_connection_error(address) for address in addresses]
    if all(connection_errors):
        raise ConnectionError(
            f"cannot reach YARN's ResourceManager at {', '.join(addresses)}: {connection_errors[0]}. "
            f"Check that the ResourceManager is running, and check {RESOURCE_MANAGER.name}"
        )


def get_container_capacity(conf: Configuration, container_mb: int) -> int:
    """Return how many containers of `container_mb` fit in the cluster, less one for the ApplicationMaster."""
    try:
        # Under Kerberos the REST API needs SPNEGO. The command has the user's credentials, but starts a JVM.
        total_mb, core_count = _sum_node_resources(conf) if uses_kerberos(conf) else _fetch_cluster_resources(conf)
    except OSError as error:
        raise ValidationError(
            f"cannot query the size of the YARN cluster ({error}). "
            f"Set {settings.WORKERS.name} to a number of containers"
        ) from None
    if not total_mb:
        raise ValidationError(
            f"the YARN cluster has no node. If the cluster scales up on demand, set {settings.WORKERS.name}"
        )
    return max(min(total_mb // container_mb, core_count) - 1, 1)


def _sum_node_resources(conf: Configuration) -> tuple[int, int]:
    """Return the megabytes and the cores of all running nodes, from the `yarn` command."""
    resources = re.findall(r"Configured Resources : <memory:([0-9]+), vCores:([0-9]+)", list_nodes(conf))
    return sum(int(size_mb) for size_mb, _ in resources), sum(int(core_count) for _, core_count in resources)


def _fetch_cluster_resources(conf: Configuration) -> tuple[int, int]:
    """Return the megabytes and the cores of all running nodes, from the REST API."""
    if conf.get("yarn.http.policy", "").strip() == "HTTPS_ONLY":
        scheme = "https"
        addresses = _iter_addresses(conf, "yarn.resourcemanager.webapp.https.address", 8090)
    else:
        scheme = "http"
        addresses = _iter_addresses(conf, "yarn.resourcemanager.webapp.address", 8088)
    reason = "its web address is not set"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # Hadoop's client uses no proxy either.
    for address in addresses:
        try:
            with opener.open(f"{scheme}://{address}/ws/v1/cluster/metrics", timeout=_WEB_TIMEOUT_S) as response:
                metrics = json.load(response)["clusterMetrics"]
            return (metrics["totalMB"], metrics["totalVirtualCores"]) if metrics["activeNodes"] else (0, 0)
        except (OSError, ValueError, KeyError) as error:
            reason = str(error)
    raise OSError(reason)


def _iter_addresses(conf: Configuration, setting_name: str, default_port: int) -> Iterator[str]:
    """Yield the HOST:PORT in `setting_name` for the ResourceManager, or for each one under high availability."""
    suffixes = [""]
    if conf.get_boolean("yarn.resourcemanager.ha.enabled", False):
        suffixes = [f".{manager_id}" for manager_id in conf.get_strings("yarn.resourcemanager.ha.rm-ids")]
    for suffix in suffixes:
        address = conf.get(setting_name + suffix, "").strip()
        if address:
            has_port = address.rpartition(":")[2].isdecimal()
            yield address if has_port else f"{address}:{default_port}"
            continue
        host = conf.get(f"yarn.resourcemanager.hostname{suffix}", "").strip()
        if host:
            yield f"{host}:{default_port}"
