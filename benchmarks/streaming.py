#!/usr/bin/env python3
"""Time `mapfold streaming` against Hadoop Streaming and a shell pipeline, and check that their results agree.

    streaming.py --megabytes 500
    streaming.py cat --runs 1

cat is `cat` to `cat` on 100-byte lines, and wordcount is two plain Python scripts, with no combiner. Mapfold has its
default settings, so one reducer, and then one reducer for each core, as Hadoop has. Hadoop runs in local mode, and
needs Java 25 and Maven. The pipeline is `mapper | LC_ALL=C sort | reducer`. The medians are printed as JSON.
"""

import argparse
import json
import sys
from pathlib import Path

from harness.inputs import BENCHMARK_DIRECTORY, CACHE_DIRECTORY, generate_input, warm_page_cache
from harness.timing import time_engines

sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests/support"))

from hadoop_jars import get_classpath

MAPPER = """import sys
write = sys.stdout.write
for line in sys.stdin:
    for word in line.split():
        write(f"{word}\\t1\\n")
"""
REDUCER = """import sys
current_word = None
total = 0
for line in sys.stdin:
    word, count = line.split("\\t")
    if word != current_word:
        if current_word is not None:
            print(f"{current_word}\\t{total}")
        current_word = word
        total = 0
    total += int(count)
if current_word is not None:
    print(f"{current_word}\\t{total}")
"""
# As in HadoopJobs.java.
TUNING_SETTINGS = {
    "mapreduce.local.map.tasks.maximum": 2,
    "mapreduce.local.reduce.tasks.maximum": 2,
    "mapreduce.client.completion.pollinterval": 20,
    "mapreduce.client.progressmonitor.pollinterval": 20,
    "mapreduce.task.io.sort.mb": 16,
    "mapreduce.task.io.sort.factor": 100,
    "io.file.buffer.size": 1 << 17,
    "mapreduce.input.fileinputformat.split.minsize": 128 << 20,
}


def write_script(name: str, source: str) -> str:
    """Write `source`, and return its command. -E ignores PYTHONUNBUFFERED, which costs a system call per line."""
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    path = CACHE_DIRECTORY / f"streaming_{name}.py"
    path.write_text(source)
    return f"{sys.executable} -E {path}"


def prepare_job(workload: str, megabytes: float) -> tuple[Path, str, str]:
    """Return the input path, the mapper command and the reducer command of `workload`."""
    if workload == "cat":
        return warm_page_cache(generate_input("records", megabytes, 1)), "cat", "cat"
    return (
        warm_page_cache(generate_input("text", megabytes, 1)),
        write_script("mapper", MAPPER),
        write_script("reducer", REDUCER),
    )


def build_commands(workload: str, megabytes: float) -> dict[str, list]:
    """Return each engine's command, without the output path."""
    input_path, mapper_command, reducer_command = prepare_job(workload, megabytes)
    flags = ["-input", input_path, "-mapper", mapper_command, "-reducer", reducer_command]
    mapfold_argv = [Path(sys.executable).with_name("mapfold"), "streaming", *flags]
    java_argv = [
        "java",
        "-Xmx6g",
        "-XX:+UseParallelGC",
        "-cp",
        get_classpath(),
        "org.apache.hadoop.streaming.HadoopStreaming",
    ]
    tuning_options = [f"-D{name}={value}" for name, value in TUNING_SETTINGS.items()]
    return {
        "mapfold": [*mapfold_argv, "-output"],
        "mapfold, 2 reducers": [*mapfold_argv, "-numReduceTasks", "2", "-output"],
        "hadoop": [*java_argv, *tuning_options, *flags, "-numReduceTasks", "2", "-output"],
        "pipeline": ["sh", "-c", f'{mapper_command} < "$0" | LC_ALL=C sort | {reducer_command} > "$1"', input_path],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", choices=["cat", "wordcount"], help="by default both")
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    results = {}
    for workload in [args.workload] if args.workload else ["cat", "wordcount"]:
        results[workload] = seconds = time_engines(
            build_commands(workload, args.megabytes), args.runs, order_check=False
        )
        for engine in (name for name in seconds if name.startswith("mapfold")):
            ratios = ", ".join(
                f"{seconds[baseline] / seconds[engine]:.2f}x {baseline}" for baseline in ("hadoop", "pipeline")
            )
            print(f"{workload} ({engine}): {seconds[engine]:.2f} s, {ratios}")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
