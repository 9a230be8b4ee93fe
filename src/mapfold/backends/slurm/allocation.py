"""The CPUs and the memory for the agents: those of the enclosing allocation, or those of a job to submit."""

import argparse
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from mapfold.conf import settings
from mapfold.conf.resources import MIB
from mapfold.conf.settings.clusters import SLURM_ACCOUNT, SLURM_MEMORY, SLURM_OPTIONS, SLURM_PARTITION, SLURM_TIME
from mapfold.errors import ValidationError

# A job that requests an entire partition would wait in the queue for long.
_MAX_DEFAULT_CPU_COUNT = 32
_ASSUMED_CPU_MEMORY_BYTES = 1024 * MIB
# The agent, and the worker's interpreter and libraries.
_OVERHEAD_BYTES = 256 * MIB
_MIN_WORKER_MEMORY_BYTES = 32 * MIB
_COMMAND_TIMEOUT_S = 60


class Allocation(NamedTuple):
    """`cpu_count` CPUs with `cpu_memory_bytes` each, on `node_count` nodes, or on any if they are yet to be granted."""

    cpu_count: int
    cpu_memory_bytes: int
    node_count: int | None = None

    @property
    def worker_memory_bytes(self) -> int:
        """A worker's buffer budget: half of a CPU's memory less the overhead. User code gets the other half."""
        return max((self.cpu_memory_bytes - _OVERHEAD_BYTES) // 2, _MIN_WORKER_MEMORY_BYTES)


def find_allocation(conf: Mapping[str, str]) -> Allocation:
    """Return the allocation that this process runs in, or else the one to request under `conf`."""
    for program in "srun", "sinfo":
        if not shutil.which(program):
            raise FileNotFoundError(
                f"a job is submitted to Slurm with its `{program}` command, which is not on PATH. "
                f"Run the job on a login node or under sbatch, or set {settings.FRAMEWORK.name}=local"
            )
    if os.environ.get("SLURM_JOB_ID"):
        return parse_allocation(os.environ)
    # Slurm would queue a job that exceeds its partition forever.
    cpu_count = min(settings.WORKERS.get_value(conf) or _MAX_DEFAULT_CPU_COUNT, _count_partition_cpus(conf))
    return Allocation(cpu_count, SLURM_MEMORY.get_value(conf) or _ASSUMED_CPU_MEMORY_BYTES)


def parse_allocation(variables: Mapping[str, str]) -> Allocation:
    """Return the allocation that Slurm's environment `variables` describe.

    >>> parse_allocation({"SLURM_JOB_CPUS_PER_NODE": "8(x2),4", "SLURM_MEM_PER_NODE": "16"})
    Allocation(cpu_count=20, cpu_memory_bytes=2097152, node_count=3)
    """
    groups = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", variables.get("SLURM_JOB_CPUS_PER_NODE", ""))
    cpu_counts = [int(cpu_count) for cpu_count, node_count in groups for _ in range(int(node_count or 1))]
    if not cpu_counts:
        raise ValidationError(
            "SLURM_JOB_ID is set, but SLURM_JOB_CPUS_PER_NODE is not. Run the job under sbatch or salloc, "
            "or unset SLURM_JOB_ID to submit a new Slurm job"
        )
    cpu_memory_bytes = int(variables.get("SLURM_MEM_PER_CPU", 0)) * MIB
    node_memory_bytes = int(variables.get("SLURM_MEM_PER_NODE", 0)) * MIB
    cpu_memory_bytes = cpu_memory_bytes or node_memory_bytes // max(cpu_counts) or _ASSUMED_CPU_MEMORY_BYTES
    return Allocation(sum(cpu_counts), cpu_memory_bytes, len(cpu_counts))


def build_srun_options(allocation: Allocation, agent_count: int, conf: Mapping[str, str]) -> list[str]:
    """Return the options with which srun starts `agent_count` tasks in `allocation`, or requests it under `conf`."""
    options = [f"--ntasks={agent_count}", "--cpus-per-task=1"]
    if allocation.node_count is not None:
        # Without --overlap, the step would wait for the CPUs of a step that runs the driver.
        return [*options, f"--nodes={min(allocation.node_count, agent_count)}", "--overlap"]
    memory_bytes = SLURM_MEMORY.get_value(conf)
    values = {
        "partition": SLURM_PARTITION.get_value(conf),
        "account": SLURM_ACCOUNT.get_value(conf),
        "time": SLURM_TIME.get_value(conf),
        "mem-per-cpu": memory_bytes and f"{memory_bytes // MIB}M",
    }
    return [*options, *(f"--{name}={value}" for name, value in values.items() if value), *SLURM_OPTIONS.get_value(conf)]


def _count_partition_cpus(conf: Mapping[str, str]) -> int:
    """Return the CPU count of the partition that `conf` selects. Raise if that does not exist."""
    cpu_counts: dict[str, int] = {}
    default_names = []
    for line in _run_sinfo("--all", "--noheader", "--format=%P %C").splitlines():
        label, cpus_by_state = line.split()
        name = label.removesuffix("*")
        allocated_count, idle_count, *_ = map(int, cpus_by_state.split("/"))
        cpu_counts[name] = cpu_counts.get(name, 0) + allocated_count + idle_count
        if name != label:
            default_names = [name]
    selection = _get_partition_selection(conf)
    names = selection.split(",") if selection else default_names
    if not names or not cpu_counts.keys() >= set(names):
        problem = f"no partition {selection!r}" if selection else "no default partition"
        raise ValidationError(f"Slurm has {problem}. Set {SLURM_PARTITION.name} to one of {', '.join(cpu_counts)}")
    return max(1, *(cpu_counts[name] for name in names))


def _get_partition_selection(conf: Mapping[str, str]) -> str | None:
    """Return the comma-separated partitions that srun uses under `conf`, or None for the default partition."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-p", "--partition", nargs="?")
    options, _ = parser.parse_known_args(SLURM_OPTIONS.get_value(conf))
    return options.partition or SLURM_PARTITION.get_value(conf) or os.environ.get("SLURM_PARTITION")


def _run_sinfo(*options: str) -> str:
    """Return the output of `sinfo` with `options`, which the user's SINFO_ variables must not change."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}
    try:
        process = subprocess.run(
            ["sinfo", *options], capture_output=True, errors="replace", env=variables, timeout=_COMMAND_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"cannot reach Slurm: `sinfo` did not finish in {_COMMAND_TIMEOUT_S} s") from None
    if process.returncode:
        raise ConnectionError(f"cannot reach Slurm: {'; '.join(process.stderr.splitlines())}")
    return process.stdout
