"""Time commands as entire processes, and check that their outputs agree."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from harness.engines import COLD_CACHE_SUFFIX, MAPFOLD_ENGINES, NO_JIT_SUFFIX, build_command
from harness.inputs import CACHE_DIRECTORY, prepare_inputs
from harness.verify_output import compute_line_digest, is_in_key_order

_WARM_UP_MEGABYTES = 3


def warm_code_caches(engine: str, workload_name: str) -> None:
    """Compile Mapfold's bytecode as `pip install` does, and the kernels that `engine` needs for `workload_name`."""
    compileall.compile_dir(Path(find_spec("mapfold").origin).parent, quiet=2)
    command = build_command(engine, workload_name, prepare_inputs(workload_name, _WARM_UP_MEGABYTES, 1))
    if not engine.endswith(NO_JIT_SUFFIX):
        time_command([*command, "-Dmapfold.jit=on"], order_check=False)  # By default, so small a job is not compiled.
    time_command(command, order_check=False)


def time_command(
    argv: list,
    order_check: bool | Callable,
    compute_digest: Callable = compute_line_digest,
    is_cache_cold: bool = False,
) -> tuple[float, int]:
    """Run `argv OUT`, and return its seconds and output digest. `order_check` may be a function that parses a key.

    With `is_cache_cold`, Mapfold starts with an empty cache of machine code.
    """
    env = os.environ | {
        "XDG_STATE_HOME": str(CACHE_DIRECTORY),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "out")
        if is_cache_cold:
            env["XDG_CACHE_HOME"] = os.path.join(directory, "cache")
        start_time = time.perf_counter()
        process = subprocess.run([*argv, output_path], capture_output=True, text=True, env=env)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            sys.exit(f"{process.stderr[-2000:]}\nfailed: {' '.join(map(str, argv))}")
        if order_check and not is_in_key_order(output_path, bytes if order_check is True else order_check):
            sys.exit(f"not sorted by key: {' '.join(map(str, argv))}")
        return seconds, compute_digest(output_path)


def time_engines(
    commands: dict[str, list],
    run_count: int,
    order_check: bool | Callable = True,
    compute_digest: Callable = compute_line_digest,
) -> dict[str, float]:
    """Return the median seconds of each of `commands`. Exit if their outputs differ."""
    seconds_by_engine = {engine_name: [] for engine_name in commands}
    digests = {}
    for _ in range(run_count):
        for engine_name, argv in commands.items():
            expected_order = engine_name.startswith(MAPFOLD_ENGINES) and order_check
            elapsed_s, digests[engine_name] = time_command(
                argv, expected_order, compute_digest, COLD_CACHE_SUFFIX in engine_name
            )
            seconds_by_engine[engine_name].append(elapsed_s)
            if len(set(digests.values())) > 1:
                sys.exit(f"results differ: {digests}")
    return {engine_name: round(statistics.median(times), 3) for engine_name, times in seconds_by_engine.items()}
