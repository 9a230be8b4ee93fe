"""The program in a YARN container. As a Streaming mapper, it runs the driver's requests until the lease ends."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from mapfold.backends.cluster.node_agent import NodeSettings
from mapfold.backends.pool.agent_server import AgentServer
from mapfold.backends.pool.staging import DRIVER_MAILBOX, AgentMessage
from mapfold.backends.yarn.staging import HdfsStagingDirectory

_SIGKILL_TIMEOUT_S = 2


class ContainerConfig(msgspec.Struct):
    """A container's parameters. Other users can read its command line, so no field may contain a secret.

    Attributes:
        staging_directory: The URL of the run's directory on HDFS.
        hdfs_conf: The settings that the HDFS client needs.
        replication: The replication factor of the map output.
        worker_memory_bytes: The memory budget of the container's worker.
        poll_interval_s: The time between checks of the mailbox.
        report_interval_s: The time between progress reports.
    """

    staging_directory: str
    hdfs_conf: dict[str, str]
    replication: int
    worker_memory_bytes: int
    poll_interval_s: float
    report_interval_s: float


def main() -> None:
    """Serve the driver's requests, with the JSON `ContainerConfig` in `sys.argv[1]`."""
    config = msgspec.json.decode(sys.argv[1], type=ContainerConfig)
    staging = HdfsStagingDirectory(config.staging_directory, config.hdfs_conf, config.replication)
    name = os.environ["mapreduce_task_attempt_id"]  # noqa: SIM112
    with suppress(OSError):  # The server handles a staging directory that the driver has deleted.
        # SIGKILL follows SIGTERM after 250 ms, which may be too short to write a file.
        send_notice = staging.prepare_message(name, DRIVER_MAILBOX, AgentMessage(name, is_terminating=True))
        signal.signal(signal.SIGTERM, lambda signal_number, frame: _handle_termination(send_notice))
    server = AgentServer(name, staging, config.poll_interval_s, os.environ.get("NM_HOST", "").lower())
    server.run(NodeSettings(os.getcwd(), config.worker_memory_bytes, config.report_interval_s), _reset_task_timeout)
    # A write after the driver's cleanup recreates the staging directory.
    if server.is_orphaned or not staging.file_system.stat(staging.launcher_path):
        staging.remove()
    if server.is_orphaned:  # Without an error exit, YARN would list the application as succeeded.
        sys.exit("mapfold: the driver's lease has expired")


def _handle_termination(send_notice: Callable[[], None]) -> None:
    """Call `send_notice`, and wait for SIGKILL. Streaming would report an earlier exit as a failure."""
    with suppress(OSError):
        send_notice()
    time.sleep(_SIGKILL_TIMEOUT_S)
    os._exit(128 + signal.SIGTERM)


def _reset_task_timeout() -> None:
    """Report a status to Hadoop, which kills a task that is silent."""
    print("reporter:status:serving Mapfold attempts", file=sys.stderr, flush=True)
