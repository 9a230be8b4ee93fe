"""Run a command with real Hadoop, Ray and Slurm clusters, and stop them when it ends.

    python tests/infra/clusters.py pytest -n0 -m cluster

The clusters and the command run in Linux namespaces: the only network is loopback, and no process outlives this one.
It needs util-linux and iproute2, root or user namespaces, for Hadoop a JDK, Maven and MIT's KDC, and for Slurm
the Debian packages slurmctld, slurmd, slurm-client and munge.
The command receives:

    MAPFOLD_TEST_HADOOP_CONF  the site files, for HADOOP_CONF_DIR; `mapred` and `yarn` are on PATH
    MAPFOLD_TEST_HDFS         the NameNode's URL
    MAPFOLD_TEST_SECURE_HOME  a second Hadoop, with Kerberos and two NameNodes; see cluster_secure_hadoop.py
    RAY_ADDRESS, RAY_AUTH_*   the Ray cluster and its token; cluster_ray.py kills and adds nodes
    SLURM_CONF                the Slurm cluster; cluster_slurm.py kills and restarts nodes
    MAPFOLD_TEST_SHARED       a directory that every node sees
    MAPFOLD_TEST_PRIVATE      a directory that every node sees as empty
    MAPFOLD_TEST_NODES        a directory for each node, with its `log` and what it sees as `tmp` and `private`

To keep the clusters up, pass `bash` as the command.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

import cluster_hadoop
import cluster_ray
import cluster_secure_hadoop
import cluster_slurm
from cluster_nodes import PID_NAMESPACE_ARGUMENTS, kill_pid_namespace, prepare_nodes
from hadoop_jars import get_classpath
from servers import exit_on_sigterm, parse_arguments, to_shell_exit_code

CLUSTERS = {
    "hadoop": cluster_hadoop.start_hadoop_cluster,
    "secure-hadoop": cluster_secure_hadoop.start_secure_hadoop_cluster,
    "ray": cluster_ray.start_ray_cluster,
    "slurm": cluster_slurm.start_slurm_cluster,
}
_ROOT_VARIABLE = "MAPFOLD_TEST_CLUSTERS_ROOT"


def enter_namespaces(cluster_names):
    """Run this script again in new namespaces, for the clusters `cluster_names`, and return its exit code."""
    if any(name.endswith("hadoop") for name in cluster_names):
        get_classpath()  # Download the jars while the network is still reachable.
    exit_on_sigterm()
    user_options = [] if os.geteuid() == 0 else ["--map-root-user"]
    argv = ["setpriv", "--pdeathsig=KILL", "unshare", *user_options, "--net", "--uts", *PID_NAMESPACE_ARGUMENTS]
    # Not in TMPDIR, since the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="mapfold-", dir="/tmp") as root_directory:
        unshare_process = subprocess.Popen(
            [*argv, sys.executable, *sys.argv], env=os.environ | {_ROOT_VARIABLE: root_directory}
        )
        try:
            return to_shell_exit_code(unshare_process.wait())
        finally:
            if unshare_process.poll() is None:
                kill_pid_namespace(unshare_process.pid)


def run_with_clusters(root_directory, cluster_names, command):
    """Start the clusters `cluster_names` in `root_directory`, run `command`, and return its exit code."""
    # Slurm resolves names with AI_ADDRCONFIG, which fails if 127.0.0.1 is the only address.
    for command_line in "ip link set lo up", "ip address add 127.0.0.254/8 dev lo":
        subprocess.run(command_line.split(), env={"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}, check=True)
    socket.sethostname("localhost")
    prepare_nodes(root_directory)
    for wait_for_cluster in [CLUSTERS[name](root_directory) for name in cluster_names]:  # They start concurrently.
        wait_for_cluster()
    signal.signal(signal.SIGINT, lambda signal_number, frame: None)  # The command receives and handles Ctrl-C.
    return to_shell_exit_code(subprocess.call(command))


if __name__ == "__main__":
    names, command = parse_arguments(__doc__, CLUSTERS)
    root = os.environ.pop(_ROOT_VARIABLE, None)
    if root:
        sys.exit(run_with_clusters(Path(root), names, command))
    signal.signal(signal.SIGINT, lambda signal_number, frame: None)
    sys.exit(enter_namespaces(names))
