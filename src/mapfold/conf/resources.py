"""Compute a job's worker count, and the buffer sizes of each worker, from the available cores and memory."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import replace

from mapfold.conf import settings

MIB = 1 << 20
# The interpreter, NumPy, Arrow and one batch of Python objects.
WORKER_FIXED_BYTES = 128 * MIB
# With a smaller budget, the additional merging costs more than another core gains.
_MIN_WORKER_BUDGET_BYTES = 32 * MIB
_SORT_BYTES_PER_REDUCER = MIB // 8
# With smaller blocks, the fixed cost per block exceeds that of a second merge pass.
_MIN_BLOCK_BYTES = MIB // 8


class MemoryBudget(Struct, frozen=True):
    """The memory budget of one worker, and the buffer sizes that are derived from the budget.

    Buffers count bytes of data, never the process's size, so that a retry spills at the same records.

    Attributes:
        worker_memory_bytes: The total size of the worker's buffers.
        sort_limit_bytes: The maximum size of a sorted run.
        merge_limit_runs: The maximum number of sorted runs in one merge.
        input_bytes: The size of the job's input, or 0 if unknown.
    """

    worker_memory_bytes: int
    sort_limit_bytes: int
    merge_limit_runs: int
    input_bytes: int = 0

    def divide(self, share_count: int) -> MemoryBudget:
        """Return one of `share_count` equal shares of this budget."""
        return replace(self, worker_memory_bytes=self.worker_memory_bytes // share_count)

    @property
    def combine_bytes(self) -> int:
        """The size of the combine buffer. A larger buffer has fewer distinct keys per record."""
        return min(self.worker_memory_bytes // 3, 96 * MIB)

    @property
    def sort_bytes(self) -> int:
        """The size of the buffer for one sorted run. Sorting the run needs the same amount again."""
        return min(self.worker_memory_bytes // 4, self.sort_limit_bytes)

    @property
    def block_bytes(self) -> int:
        """The I/O block size of a sorted run. A large input has smaller blocks, so that one merge pass suffices."""
        default_bytes = min(max(self.worker_memory_bytes // 512, 256), 4 * MIB)
        run_count = 2 * self.input_bytes // max(self.sort_bytes, 1) + 1
        return min(max(self.merge_bytes // run_count, _MIN_BLOCK_BYTES), default_bytes)

    @property
    def merge_bytes(self) -> int:
        """The size of the merge buffer, which contains one block of each sorted run."""
        return min(self.worker_memory_bytes // 6, 256 * MIB)

    @property
    def batch_bytes(self) -> int:
        """The size of a batch that is converted between Arrow and Python objects, which fits in the CPU cache."""
        return min(max(self.worker_memory_bytes // 32, 256), MIB)

    @property
    def native_batch_bytes(self) -> int:
        """The size of a batch that kernels build. A larger batch amortizes the Python code between the kernels."""
        return max(min(self.worker_memory_bytes // 128, 4 * MIB), self.batch_bytes)

    @property
    def jit_bytes(self) -> int:
        """The size of one record's temporaries in compiled code. A record that needs more runs in the interpreter."""
        return min(max(self.worker_memory_bytes // 8, MIB), 64 * MIB)

    @property
    def group_bytes(self) -> int:
        """The size above which the values of one key are spilled to disk."""
        return min(self.worker_memory_bytes // 6, 256 * MIB)


def get_worker_count(conf: Mapping[str, str]) -> int:
    """Return `mapfold.workers` from `conf`, or by default one worker per core, as far as memory allows."""
    configured_count = settings.WORKERS.get_value(conf)
    if configured_count is not None:
        return configured_count
    budget_bytes = _get_job_budget_bytes(conf)
    usable_bytes = _get_usable_memory_bytes()
    remaining_bytes = usable_bytes - min(budget_bytes, usable_bytes // 2)
    max_process_count = remaining_bytes // WORKER_FIXED_BYTES  # The count includes the driver.
    return max(1, min(count_usable_cores(), budget_bytes // _MIN_WORKER_BUDGET_BYTES, max_process_count - 1))


def compute_worker_budget(conf: Mapping[str, str], input_bytes: int = 0) -> MemoryBudget:
    """Return the budget of each worker under `conf`, for a job that reads `input_bytes`."""
    return MemoryBudget(
        worker_memory_bytes=_get_job_budget_bytes(conf) // get_worker_count(conf),
        # Arrow's string arrays have 32-bit offsets.
        sort_limit_bytes=min(_compute_sort_limit_bytes(conf), 512 * MIB),
        merge_limit_runs=settings.SORT_FACTOR.get_value(conf),
        input_bytes=input_bytes,
    )


def _compute_sort_limit_bytes(conf: Mapping[str, str]) -> int:
    """Return the maximum size of a sorted run under `conf`.

    Each reducer fetches its partition of each run at a fixed cost, so the default grows with the reducer count.
    """
    sort_mb = settings.SORT_MB.get_value(conf)
    reducer_count = settings.REDUCES.get_value(conf)
    if sort_mb != settings.SORT_MB.default or not isinstance(reducer_count, int):
        return sort_mb * MIB
    return max(sort_mb * MIB, reducer_count * _SORT_BYTES_PER_REDUCER)


def get_scratch_parent(conf: Mapping[str, str]) -> str:
    """Return the absolute path of the directory under which `conf` places scratch directories."""
    return os.path.abspath(os.path.expanduser(settings.LOCAL_DIR.get_value(conf) or tempfile.gettempdir()))


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quotas allow this process."""
    core_count = os.process_cpu_count() or 1
    return min([core_count, *(math.ceil(quota / period) for quota, period in _read_cpu_quotas())])


@cache
def _read_cpu_quotas() -> list[list[int]]:
    return [*_read_cgroup_limits("", "cpu.max"), *_read_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]


def _get_job_budget_bytes(conf: Mapping[str, str]) -> int:
    return settings.MEMORY.get_value(conf) or _get_usable_memory_bytes() // 4


@cache  # Each step of a run needs the value several times, and it takes a dozen file reads.
def _get_usable_memory_bytes() -> int:
    """Return the physical memory, or the lowest cgroup limit if that is less."""
    limits = [*_read_cgroup_limits("", "memory.max"), *_read_cgroup_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _read_cgroup_limits(controller: str, *file_names: str, root: Path = Path("/")) -> Iterator[list[int]]:
    """Yield the integers in `file_names` for each enclosing cgroup of `controller` that sets a limit.

    For cgroup version 2, `controller` is the empty string.
    """
    with suppress(OSError):  # Only Linux has cgroups.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, cgroup_name = line.split(":", 2)
            if controller not in controllers.split(","):
                continue
            cgroup_path = Path(cgroup_name.lstrip("/"))
            for ancestor_path in (cgroup_path, *cgroup_path.parents):
                directory = root / "sys/fs/cgroup" / controller / ancestor_path
                with suppress(OSError):
                    tokens = [token for name in file_names for token in (directory / name).read_text().split()]
                    if tokens and all(map(str.isdigit, tokens)):  # "max" and "-1" mean unlimited.
                        yield list(map(int, tokens))
