#!/usr/bin/env python3
"""Time Mapfold beside Ray Data on Ray, Hadoop Streaming on YARN, and a local run on Slurm.

    python tests/infra/clusters.py python benchmarks/clusters.py ray slurm yarn --megabytes 500
    python tests/infra/clusters.py --only ray python benchmarks/clusters.py ray --fan-out --megabytes 200

All engines have the logic of mapfold_jobs.py. On Ray and Slurm the files are in a directory that all nodes mount, and
on YARN they are on HDFS. Each engine is timed as an entire process, and starts when the cluster is idle. `--fan-out`
instead times Mapfold's sort with more and more maps and reducers, and a job of 900 empty tasks.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable
from pathlib import Path

from harness.inputs import BENCHMARK_DIRECTORY, generate_input
from harness.verify_output import compute_line_digest
from harness.workloads import WORKLOADS
from mapfold.fs.registry import get_file_system

BASELINES = {"ray": "Ray Data", "slurm": "a local run", "yarn": "Hadoop Streaming"}
FAN_OUTS = (20, 4), (400, 50), (800, 100), (1600, 200)
EMPTY_TASK_COUNT = 900


def build_commands(backend: str, workload: str, input_path: str, output_path: str) -> dict[str, list]:
    mapfold_argv = [
        sys.executable,
        BENCHMARK_DIRECTORY / "engines/mapfold_jobs.py",
        workload,
        f"-Dmapreduce.framework.name={backend}",
        input_path,
        output_path,
    ]
    if backend == "slurm":
        local_argv = [*mapfold_argv[:3], "-Dmapreduce.framework.name=local", *mapfold_argv[4:]]
        return {"Mapfold": mapfold_argv, BASELINES[backend]: local_argv}
    if backend == "ray":
        return {
            "Mapfold": mapfold_argv,
            BASELINES[backend]: [
                sys.executable,
                BENCHMARK_DIRECTORY / "engines/ray_data_jobs.py",
                workload,
                input_path,
                output_path,
            ],
        }
    script = f"{sys.executable} streaming_jobs.py {workload}"
    streaming_argv = ["mapred", "streaming", "-Dmapreduce.job.reduces=2", "-Dmapreduce.task.io.sort.mb=400"]
    streaming_argv += [f"-Dmapreduce.{task_type}.memory.mb=2048" for task_type in ("map", "reduce")]
    streaming_argv += [
        "-files",
        BENCHMARK_DIRECTORY / "engines/streaming_jobs.py",
        "-input",
        input_path,
        "-output",
        output_path,
        "-mapper",
        f"{script} map",
    ]
    # Mapfold's sort has no reducer, so Hadoop's gets none either.
    reducer_flags = [] if workload == "sort" else ["-reducer", f"{script} reduce"]
    return {"Mapfold": mapfold_argv, BASELINES[backend]: streaming_argv + reducer_flags}


def wait_for_idle_yarn() -> None:
    while True:
        with urllib.request.urlopen("http://localhost:8088/ws/v1/cluster/metrics") as response:
            if not json.load(response)["clusterMetrics"]["containersAllocated"]:
                return
        time.sleep(0.5)


def digest_and_delete_output(output_path: str) -> int:
    """Return the line digest of the output at `output_path`, and delete the output."""
    file_system = get_file_system(output_path, {})
    with tempfile.TemporaryDirectory() as copy_directory:
        for part_index, entry in enumerate(file_system.list_directory(output_path)):
            if entry.file_type == "file" and not entry.path.endswith("_SUCCESS"):
                with file_system.open(entry.path) as file, open(f"{copy_directory}/part-{part_index}", "wb") as target:
                    shutil.copyfileobj(file, target)
        file_system.delete_directory(output_path)
        return compute_line_digest(Path(copy_directory))


def stage_input(backend: str, source_path: Path) -> tuple[str, str]:
    """Copy `source_path` to the storage of `backend`, and return the paths of the copy and of an output."""
    directory = (
        os.environ["MAPFOLD_TEST_SHARED"] if backend != "yarn" else f"{os.environ['MAPFOLD_TEST_HDFS']}/benchmark"
    )
    input_path = f"{directory}/{os.getpid()}-{source_path.name}"
    get_file_system(input_path, {}).upload(source_path, input_path)
    return input_path, f"{directory}/out-{os.getpid()}"


def time_command(backend: str, argv: list) -> float:
    site_environment = {}
    if backend == "yarn":
        site_environment["HADOOP_CONF_DIR"] = os.environ["MAPFOLD_TEST_HADOOP_CONF"]
        wait_for_idle_yarn()
    os.sync()  # Otherwise an engine would pay for writing the staged input or another engine's files.
    start_time = time.perf_counter()
    process = subprocess.run(argv, capture_output=True, text=True, env=os.environ | site_environment)
    if process.returncode:
        sys.exit(f"{process.stderr[-3000:]}\n{argv[:3]} failed")
    return time.perf_counter() - start_time


def time_engines(backend: str, workload: str, megabytes: float, run_count: int) -> dict[str, float]:
    input_path, output_path = stage_input(backend, generate_input(WORKLOADS[workload].dataset, megabytes, 1))
    seconds_by_engine = {}
    digests = set()
    for _ in range(run_count):
        for engine_name, argv in build_commands(backend, workload, input_path, output_path).items():
            seconds_by_engine.setdefault(engine_name, []).append(time_command(backend, argv))
            digests.add(digest_and_delete_output(output_path))
            if len(digests) > 1:
                sys.exit(f"{engine_name} wrote different lines")
    for engine_name, times in seconds_by_engine.items():
        print(f"  {engine_name}: {', '.join(f'{seconds:.1f}' for seconds in times)} s")
    return {engine_name: statistics.median(times) for engine_name, times in seconds_by_engine.items()}


def print_fan_out_times(backend: str, source_path: Path, fan_outs: Iterable[tuple[int, int]], run_count: int) -> None:
    """Print the time of sorting `source_path` on `backend` with each (map count, reduce count) of `fan_outs`."""
    input_path, output_path = stage_input(backend, source_path)
    digests = set()
    for map_count, reduce_count in fan_outs:
        argv = build_commands(backend, "sort", input_path, output_path)["Mapfold"]
        split_bytes = source_path.stat().st_size // map_count
        argv[3:3] = [f"-Dmapreduce.input.fileinputformat.split.{bound}size={split_bytes}" for bound in ("min", "max")]
        argv.insert(3, f"-Dmapreduce.job.reduces={reduce_count}")
        times = []
        for _ in range(run_count):
            times.append(time_command(backend, argv))
            digests.add(digest_and_delete_output(output_path))
        if len(digests) > 1:
            sys.exit(f"{map_count} maps wrote different lines")
        print(f"{source_path.name}, {map_count} maps, {reduce_count} reducers: {statistics.median(times):.1f} s")


def compare_fan_outs(backend: str, megabytes: float, run_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        empty_lines_path = Path(directory, "empty-lines.txt")
        empty_lines_path.write_text("\t\n" * EMPTY_TASK_COUNT)  # Each task gets one empty key and value.
        print_fan_out_times(backend, empty_lines_path, [(EMPTY_TASK_COUNT, 0)], run_count)
    print_fan_out_times(backend, generate_input(WORKLOADS["sort"].dataset, megabytes, 1), FAN_OUTS, run_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="+", choices=BASELINES)
    parser.add_argument("--only", choices=["sort", "sessions"])
    parser.add_argument("--fan-out", action="store_true")
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    for backend in args.backends:
        if args.fan_out:
            compare_fan_outs(backend, args.megabytes, args.runs)
            continue
        for workload in [args.only] if args.only else ["sort", "sessions"]:
            mapfold_s, baseline_s = time_engines(backend, workload, args.megabytes, args.runs).values()
            comparison = f"{baseline_s / mapfold_s:.2f}x"
            if backend == "slurm":
                comparison = f"{mapfold_s / baseline_s:.2f} times the time of"
            print(f"{workload} on {backend}: {mapfold_s:.1f} s, {comparison} {BASELINES[backend]} ({baseline_s:.1f} s)")


if __name__ == "__main__":
    main()
