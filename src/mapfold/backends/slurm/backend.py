"""The driver's side of the Slurm backend."""

import os
import re
import sys

import msgspec

from mapfold.backends.pool.agent_monitor import AgentMonitor
from mapfold.backends.pool.backend import PoolBackend, compute_intervals
from mapfold.backends.reports import ReportCallback
from mapfold.backends.slurm.agent import AgentConfig
from mapfold.backends.slurm.allocation import build_srun_options, find_allocation
from mapfold.backends.slurm.job_step import JobStep, StepCallbacks
from mapfold.backends.slurm.staging import SharedStagingDirectory
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import compute_worker_budget, get_worker_count
from mapfold.conf.settings.clusters import SHARED_SCRATCH
from mapfold.errors import ValidationError
from mapfold.fs.paths import parse_url, resolve_path
from mapfold.ids import new_job_id

_AGENT_CODE = "import gc; gc.disable(); from mapfold.backends.slurm.agent import main; main()"
_MIN_POLL_INTERVAL_S = 0.01


class SlurmBackend(PoolBackend[SharedStagingDirectory]):
    """Runs attempts in the tasks of one Slurm job step, which serves all jobs until `close`."""

    def __init__(self, conf: Configuration, send_report: ReportCallback) -> None:
        self._allocation = find_allocation(conf)
        staging_parent = resolve_path(SHARED_SCRATCH.get_value(conf), conf)
        if parse_url(staging_parent):
            raise ValidationError(
                f"a Slurm job is staged in a directory that every node mounts, but {SHARED_SCRATCH.name} is "
                f"{staging_parent}. Set it to a local path or a file:// URL"
            )
        staging = SharedStagingDirectory(os.path.join(staging_parent, f".mapfold-slurm-{new_job_id()}"))
        super().__init__(conf, staging, send_report)
        self._has_configured_workers = settings.WORKERS.name in conf
        self._is_started = False

    def get_staging_directory(self) -> str:
        return self._staging.directory

    def apply_resource_defaults(self, conf: Configuration) -> None:
        """Set the worker count and the memory in `conf` from the allocation."""
        conf.setdefault(settings.WORKERS.name, self._allocation.cpu_count)
        conf.setdefault(settings.MEMORY.name, self._allocation.worker_memory_bytes * get_worker_count(conf))

    def request_workers(self, task_count: int) -> None:
        """Start an agent on each CPU of the enclosing allocation, or submit a job for `task_count` tasks, once."""
        if self._is_started:
            return
        conf = self._conf
        agent_count = min(get_worker_count(conf), self._allocation.cpu_count)
        if self._allocation.node_count is None and not self._has_configured_workers:
            agent_count = min(agent_count, max(task_count, 2))
        self._create_staging(SHARED_SCRATCH.name)
        agent_config = AgentConfig(
            self._staging.directory,
            # In the shared directory, map output is written once and then linked.
            settings.LOCAL_DIR.get_value(conf) or self._staging.directory,
            compute_worker_budget(conf).worker_memory_bytes,
            *compute_intervals(agent_count, _MIN_POLL_INTERVAL_S),
        )
        self._monitor = AgentMonitor(self._staging, self._dispatcher, self._fail_job, "Slurm task")
        self._exit_stack.callback(self._monitor.stop)
        step = JobStep(
            [f"--job-name={_get_public_job_name(conf)}", *build_srun_options(self._allocation, agent_count, conf)],
            # With -P, a module in the working directory cannot shadow one that the agent imports.
            [sys.executable, "-P", "-c", _AGENT_CODE, msgspec.json.encode(agent_config).decode()],
            StepCallbacks(
                self._handle_queued_job,
                self._monitor.record_agent_exit,
                self._handle_unshared_directory,
                self._handle_step_exit,
            ),
        )
        self._exit_stack.callback(self._stop_step, step)
        self._is_started = True

    def _stop_step(self, step: JobStep) -> None:
        self._monitor.stop()
        step.close(self._has_succeeded)

    def _handle_queued_job(self, slurm_job_id: str) -> None:
        self._print_notice(f"Waiting for resources as Slurm job {slurm_job_id}")

    def _handle_unshared_directory(self, node: str) -> None:
        self._fail_job(
            f"the node {node} does not share {os.path.dirname(self._staging.directory)} with the driver. Store the "
            f"output in a directory that every node mounts at the same path, or set {SHARED_SCRATCH.name} to one"
        )

    def _handle_step_exit(self, error_lines: list[str]) -> None:
        self._fail_job("\n  ".join(["Slurm has rejected or ended the workers", *error_lines]))


def _get_public_job_name(conf: Configuration) -> str:
    """Return the job name in `conf` without secrets and control characters, since all users can list it."""
    name = conf.get_masked(settings.JOB_NAME.name) if settings.JOB_NAME.name in conf else "mapfold"
    return re.sub(r"[\x00-\x1f]", " ", name)
