"""The program of a Slurm task, which runs the driver's requests until the driver sends an exit code, or dies."""

import gc
import os
import signal
import socket
import sys
import threading
from queue import SimpleQueue

import msgspec

from mapfold.backends.cluster.node_agent import NodeSettings
from mapfold.backends.pool.agent_server import AgentServer
from mapfold.backends.slurm.job_step import STARTED_MESSAGE, UNSHARED_MESSAGE
from mapfold.backends.slurm.staging import SharedStagingDirectory


class AgentConfig(msgspec.Struct):
    """An agent's parameters. Other users can read its command line, so no field may contain a secret.

    Attributes:
        staging_directory: The path of the backend's directory.
        scratch_parent: The directory for the agent's scratch directory.
        worker_memory_bytes: The memory budget of the agent's worker.
        poll_interval_s: The time between checks of the mailbox.
        report_interval_s: The time between progress reports.
    """

    staging_directory: str
    scratch_parent: str
    worker_memory_bytes: int
    poll_interval_s: float
    report_interval_s: float


def main() -> None:
    """Serve the driver's requests, with the JSON `AgentConfig` in `sys.argv[1]`."""
    gc.freeze()  # The bootstrap code disables collections for the imports.
    gc.enable()
    config = msgspec.json.decode(sys.argv[1], type=AgentConfig)
    staging = SharedStagingDirectory(config.staging_directory)
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    if not staging.file_system.stat(staging.lease_path):
        sys.exit(f"{UNSHARED_MESSAGE}{node}")
    print(f"{STARTED_MESSAGE}{node}", flush=True)
    server = AgentServer(os.environ["SLURM_PROCID"], staging, config.poll_interval_s)
    driver_inputs: SimpleQueue[bytes] = SimpleQueue()
    for signal_number in signal.SIGTERM, signal.SIGUSR1:
        signal.signal(signal_number, signal.default_int_handler)
    try:
        threading.Thread(target=_wait_for_input, args=[driver_inputs], daemon=True).start()
        server.run(NodeSettings(config.scratch_parent, config.worker_memory_bytes, config.report_interval_s))
    except KeyboardInterrupt:
        pass
    except OSError as error:  # The driver reports only the last lines of output, which a traceback would fill.
        print(f"on the node {node}: {error.strerror or error}", flush=True)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    driver_input = None if driver_inputs.empty() else driver_inputs.get()
    if server.is_orphaned or driver_input == b"":
        staging.remove()
    os._exit(int(driver_input or 1))  # The driver would wait for the interpreter's finalization.


def _wait_for_input(driver_inputs: SimpleQueue[bytes]) -> None:
    """Put the driver's exit code, or an empty string if it dies, in `driver_inputs`, and interrupt the main thread."""
    driver_inputs.put(os.read(0, 1))
    os.kill(os.getpid(), signal.SIGUSR1)
