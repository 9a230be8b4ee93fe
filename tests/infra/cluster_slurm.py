"""The Slurm cluster of tests/infra/clusters.py: MUNGE, a controller, and two nodes with one CPU each."""

import os
import secrets
import subprocess
import time

from cluster_nodes import get_nodes_directory, kill_node, list_killable_nodes, start_node
from servers import START_TIMEOUT_S

NODE_NAMES = "node1", "node2"
_CONFIGURATION = """\
ClusterName=mapfold
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={directory}/state
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/%n.pid
SlurmdSpoolDir={directory}/%n
SlurmdParameters=config_overrides
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
DefMemPerCPU=2048
ReturnToService=2
KillWait=10
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6821 CPUs=1 RealMemory=4096
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6822 CPUs=1 RealMemory=4096
PartitionName=main Nodes=ALL Default=YES
PartitionName=batch Nodes=ALL
"""


def start_slurm_cluster(root_directory):
    """Start MUNGE in `root_directory`, and return a function that starts the other daemons and waits for them."""
    directory = root_directory / "slurm"
    directory.mkdir()
    (directory / "slurm.conf").write_text(_CONFIGURATION.format(directory=directory))
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(secrets.token_bytes(128))
    for name in [name for name in os.environ if name.startswith(("SLURM", "SBATCH_", "SALLOC_", "SRUN_"))]:
        del os.environ[name]  # Tests must not reach the user's own cluster.
    os.environ["SLURM_CONF"] = str(directory / "slurm.conf")
    munge_options = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
    # --force accepts a socket in the clusters' private root directory.
    munge_argv = ["/usr/sbin/munged", "--foreground", "--force", f"--socket={directory}/munge.socket", *munge_options]
    wait_for_munge = start_node("munge", munge_argv, {}, "work threads", has_pid_namespace=False)

    def wait_for_cluster():
        wait_for_munge()
        _start_daemon("slurm-controller", ["/usr/sbin/slurmctld"], "Running as primary", has_pid_namespace=False)()
        start_missing_nodes()

    return wait_for_cluster


def run_slurm_command(*argv):
    """Return the output of the Slurm command `argv`."""
    return subprocess.run(list(map(str, argv)), stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def kill_slurm_node(node_name):
    """Kill all processes of `node_name`, and mark it as down, as the controller would after `SlurmdTimeout`."""
    kill_node(_find_instance(node_name))
    run_slurm_command("scontrol", "update", f"nodename={node_name}", "state=down", "reason=killed")


def start_missing_nodes():
    """Start the nodes that are not running, and wait until all are idle."""
    for node_name in NODE_NAMES:
        if _find_instance(node_name) is None:
            instance_count = len(list(get_nodes_directory().glob("slurm-node*")))
            _start_daemon(
                f"slurm-{node_name}-{instance_count}", ["/usr/sbin/slurmd", "-c", "-N", node_name], "started"
            )()
    deadline = time.monotonic() + START_TIMEOUT_S
    while run_slurm_command("sinfo", "--noheader", "--partition=main", "--format=%D %t") != f"{len(NODE_NAMES)} idle":
        assert time.monotonic() < deadline, run_slurm_command("sinfo")
        time.sleep(0.1)


def _find_instance(node_name):
    """Return the name that `cluster_nodes` has for the running daemon of `node_name`, or None."""
    return next((name for name in list_killable_nodes() if name.startswith(f"slurm-{node_name}-")), None)


def _start_daemon(name, argv, ready_text, **isolation_options):
    return start_node(name, [*argv, "-D"], {"SLURM_CONF": os.environ["SLURM_CONF"]}, ready_text, **isolation_options)
