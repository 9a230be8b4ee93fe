"""Start worker processes. This module imports little, because it is used before the driver is imported."""

import glob
import math
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from mapfold.backends.local.process_tree import tag_descendants
from mapfold.conf.resources import MIB, compute_worker_budget, count_usable_cores, get_worker_count
from mapfold.shipping.umask import get_umask
from mapfold.udf.user_modules import get_import_path

type WorkerProcess = subprocess.Popen[bytes]

_BOOTSTRAP_CODE = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; from mapfold.backends.local.worker import main; main()"
)
_MAX_SAMPLED_FILES = 200
_MIN_HUGE_PAGE_BUDGET_BYTES = 1024 * MIB  # Partly used huge pages would be significant in a smaller budget.


def build_worker_environment(conf: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables of a local worker for the memory and worker count in `conf`."""
    memory_bytes = compute_worker_budget(conf).worker_memory_bytes
    thread_count = max(count_usable_cores() // get_worker_count(conf), 1)
    return build_environment(memory_bytes, thread_count)


def build_environment(memory_bytes: int, thread_count: int) -> dict[str, str]:
    """Return the environment variables of a worker with a budget of `memory_bytes` and `thread_count` threads."""
    memory_bytes = max(memory_bytes, 64 * MIB)
    # Arrow aligns each buffer. glibc would cache the alignment padding, which prevents freed buffers from
    # coalescing, so the heap would grow with the volume of data processed.
    tunables = "glibc.malloc.tcache_count=0"
    if memory_bytes >= _MIN_HUGE_PAGE_BUDGET_BYTES:
        tunables += ":glibc.malloc.hugetlb=1"  # Huge pages avoid the TLB misses of gathering sorted rows.
    return {
        # NumPy and Arrow share one heap, which glibc reuses. Faulting in new pages costs 10% of a job's time.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "MALLOC_MMAP_THRESHOLD_": str(min(memory_bytes // 8, 64 * MIB)),
        "MALLOC_TRIM_THRESHOLD_": str(min(memory_bytes // 2, 1024 * MIB)),
        # By default, numerical libraries start one thread per core in every worker.
        "OMP_NUM_THREADS": str(thread_count),
        **os.environ,
        "GLIBC_TUNABLES": f"{tunables}:{os.environ.get('GLIBC_TUNABLES', '')}".rstrip(":"),
        "PYTHONHASHSEED": "0",  # User code then iterates over a set in the same order in every run.
    }


def spawn_worker(environment: dict[str, str]) -> WorkerProcess:
    """Start a worker process with the variables `environment`."""
    process = subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP_CODE, *get_import_path()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        start_new_session=True,  # Only the driver must receive Ctrl-C, to terminate the job.
    )
    tag_descendants(process.pid)
    return process


class PrespawnedWorkers:
    """Worker processes for a job with `conf` that reads `input_paths`. The processes start before planning."""

    def __init__(self, conf: Mapping[str, str], input_paths: Iterable[str]) -> None:
        self._environment = build_worker_environment(conf)
        self._umask = get_umask()
        # A small job needs one worker, whose imports would only be slowed down by those of the others.
        input_bytes = sum(islice(_iter_local_file_sizes(input_paths), _MAX_SAMPLED_FILES))
        worker_count = min(get_worker_count(conf), max(math.ceil(input_bytes / MIB), 1))
        self.processes = [spawn_worker(self._environment) for _ in range(worker_count)]

    def is_compatible(self, environment: dict[str, str]) -> bool:
        """Return whether the workers have `environment`, and this process's current umask."""
        return (environment, get_umask()) == (self._environment, self._umask)

    def close(self) -> None:
        for process in self.processes:
            with process:
                process.kill()


def _iter_local_file_sizes(patterns: Iterable[str]) -> Iterator[int]:
    """Yield the size of each local file that matches one of `patterns`, or is in a matching directory."""
    for pattern in patterns:
        with suppress(OSError, ValueError):  # The planner reports an invalid input.
            for path in glob.iglob(pattern):
                if os.path.isdir(path):
                    with os.scandir(path) as entries:
                        yield from (entry.stat().st_size for entry in entries)
                else:
                    yield os.path.getsize(path)
