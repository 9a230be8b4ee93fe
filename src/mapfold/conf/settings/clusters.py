"""Ray, Slurm and YARN."""

import shlex

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting

SHARED_SCRATCH = Setting[str | None](
    "mapfold.scratch.dir",
    str.strip,
    None,
    "A directory that the driver and all nodes can access, for the data between the steps of a run on a cluster. "
    "By default the parent of the output directory. On Slurm it also holds the shuffle and the run's checkpoints, "
    "and is the working directory if the output is not a local directory.",
)
RAY_ADDRESS = Setting[str | None](
    "mapfold.ray.address",
    str.strip,
    None,
    "The address of the Ray head node, as `HOST:PORT`. By default `$RAY_ADDRESS`, or the cluster that this machine "
    "belongs to.",
)
SLURM_PARTITION = Setting[str | None](
    "mapfold.slurm.partition",
    str.strip,
    None,
    "The partition of a Slurm job that Mapfold submits. By default the cluster's default partition.",
)
SLURM_ACCOUNT = Setting[str | None](
    "mapfold.slurm.account",
    str.strip,
    None,
    "The account of a Slurm job that Mapfold submits. By default the user's default account.",
)
SLURM_TIME = Setting[str | None](
    "mapfold.slurm.time",
    str.strip,
    None,
    "The time limit of a Slurm job that Mapfold submits, as for `srun --time`: `90` (minutes), `2:30:00` or "
    "`1-12`. By default the partition's.",
)
SLURM_MEMORY = Setting[int | None](
    "mapfold.slurm.memory",
    parsers.require_minimum(256 << 20, parsers.parse_size),
    None,
    "The memory for each worker of a Slurm job that Mapfold submits, such as `4g`. By default the partition's "
    "memory per CPU, which is assumed to be 1 GiB.",
)
SLURM_OPTIONS = Setting[list[str]](
    "mapfold.slurm.options",
    shlex.split,
    [],
    "Further `srun` options for a Slurm job that Mapfold submits, such as `--qos=high --constraint=ssd`.",
)
QUEUE = Setting("mapreduce.job.queuename", str.strip, "default", "The YARN queue.")
MAP_MEMORY_MB = Setting[int | None](
    "mapreduce.map.memory.mb",
    int,
    None,
    "The memory for a map task, in MiB. A YARN container runs both task types, and gets the larger of this and "
    "`mapreduce.reduce.memory.mb`, or 2048 if neither is set.",
)
REDUCE_MEMORY_MB = Setting[int | None](
    "mapreduce.reduce.memory.mb", int, None, "The memory for a reduce task, in MiB. See `mapreduce.map.memory.mb`."
)
YARN_PYTHON = Setting[str | None](
    "mapfold.yarn.python",
    str.strip,
    None,
    "The Python executable on the nodes. By default `bin/python` of the shipped environment, or else the path of "
    "the driver's executable.",
)
YARN_ENVIRONMENT = Setting[str | None](
    "mapfold.yarn.environment",
    str.strip,
    None,
    "A local `.tar.gz`, `.tgz` or `.tar` of a Python environment that has `mapfold[yarn]`, to ship to the nodes.",
)
YARN_STAGING = Setting(
    "mapfold.yarn.staging.dir",
    str.strip,
    ".mapfold",
    "The HDFS directory for a YARN job's code, files and shuffle data. A relative path is resolved against your "
    "HDFS home directory.",
)
YARN_IDLE_TIMEOUT = Setting(
    "mapfold.yarn.idle.timeout",
    parsers.require_minimum(1),
    20_000,
    "The milliseconds after which a container without a task is released. Containers are requested again when tasks "
    "wait for one.",
)
YARN_SHUFFLE_REPLICATION = Setting(
    "mapfold.yarn.shuffle.replication",
    parsers.require_minimum(1),
    1,
    "The HDFS replication factor of shuffle data. 1 is sufficient, since a map task whose output is lost runs again.",
)
