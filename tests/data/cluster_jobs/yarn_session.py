"""Jobs in one YARN session: yarn_session.py IN [-DNAME=VALUE...]. Each line of stdin names a job to run."""

import json
import os
import sys
import time
from pathlib import Path

import mapfold
from mapfold import Input, Job


def record_host(offset, line):
    yield offset, os.environ["NM_HOST"]


def wait_for_release(_, value):
    """Write the container's name to a file, and block until the file `release` exists."""
    context = mapfold.context()
    signal_directory = Path(context.conf["test.signals"])
    container_path = signal_directory / f"container-{context.attempt}"
    container_path.with_suffix(".partial").write_text(os.environ["mapreduce_task_attempt_id"])  # noqa: SIM112
    container_path.with_suffix(".partial").rename(container_path)
    while not (signal_directory / "release").exists():
        context.status = "paused"
        time.sleep(0.05)
    yield value, context.attempt


def exceed_memory(_, value):
    data = b"x" * (1200 << 20)
    while data:
        time.sleep(1)
    yield value, 0


input_url, *options = sys.argv[1:]
conf = dict(option[2:].split("=", 1) for option in options)
mappers_and_inputs = {
    "hosts": (record_host, input_url),
    "paused": (wait_for_release, Input(values=["a"])),
    "memory": (exceed_memory, Input(values=["a"])),
}
with mapfold.warm_workers():
    for name in iter(sys.stdin.readline, ""):
        mapper, job_input = mappers_and_inputs[name.strip()]
        result = Job(mapper=mapper, reducers=0, conf=conf).run(job_input)
        summary = {
            "pairs": list(result.read()),
            "counters": result.counters,
            "failures": result.steps[0].failed_attempts,
        }
        print(json.dumps(summary), flush=True)
