"""The Ray cluster of tests/infra/clusters.py: a head without CPUs, and two worker nodes with one each."""

import json
import os
import secrets
import sys

from cluster_nodes import get_nodes_directory, list_killable_nodes, start_node

ADDRESS = "127.0.0.1:6379"
_STORE_BYTES = 256 << 20
_SYSTEM_CONFIG = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_timeout_ms": 10_000,  # A busy node responds slowly, but a dead one fails immediately.
    "health_check_failure_threshold": 3,
    "local_fs_capacity_threshold": 1.0,
}


def start_ray_cluster(root_directory):
    """Start the head in `root_directory`, and return a function that starts the workers and waits for all nodes."""
    (root_directory / "token").write_text(secrets.token_hex(32))
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        del os.environ[name]  # Tests must not reach the user's own cluster.
    os.environ.update(_build_auth_environment(), RAY_ADDRESS=ADDRESS)
    options = "--head", "--num-cpus=0", "--include-dashboard=false", f"--system-config={json.dumps(_SYSTEM_CONFIG)}"
    # A driver attaches to the head, by its sockets and by process id.
    wait_for_head = _start_ray_node(
        "ray-head", 1, *options, f"--temp-dir={root_directory / 'ray'}", has_pid_namespace=False
    )

    def wait_for_cluster():
        wait_for_head()
        for wait_for_worker in [_start_worker(node_number) for node_number in (2, 3)]:
            wait_for_worker()

    return wait_for_cluster


def list_worker_nodes():
    """Return the names of the live worker nodes. `cluster_nodes.kill_node` kills one."""
    return [name for name in list_killable_nodes() if name.startswith("ray-worker-")]


def get_worker_node_name(address):
    """Return the name of the node with the IP `address`, which is Ray's `NodeManagerAddress`."""
    return f"ray-worker-{address.rpartition('.')[2]}"


def add_worker_node():
    """Start a worker node, and return its name once the node has joined the cluster."""
    node_number = len(list(get_nodes_directory().glob("ray-*"))) + 1
    _start_worker(node_number)()
    return f"ray-worker-{node_number}"


def _start_worker(node_number):
    return _start_ray_node(
        f"ray-worker-{node_number}", node_number, f"--address={ADDRESS}", "--num-cpus=1", private_directories=["ray"]
    )


def _start_ray_node(name, node_number, *options, **isolation_options):
    port_options = "min-worker-port", "max-worker-port", "dashboard-agent-listen-port"
    argv = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats", *options]
    argv += [f"--node-ip-address=127.0.0.{node_number}", f"--object-store-memory={_STORE_BYTES}"]
    argv += [f"--{option}=0" for option in port_options]
    return start_node(name, argv, _build_auth_environment(), "Ray runtime started", **isolation_options)


def _build_auth_environment():
    token_path = get_nodes_directory().parent / "token"
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token_path), "RAY_USAGE_STATS_ENABLED": "0"}
