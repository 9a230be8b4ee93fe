"""Pipelines with no output directory, in one session: pipelines.py NAME [-Dname=value ...] IN. Prints their digests."""

import hashlib
import json
import sys
import time
from pathlib import Path

import mapfold
from mapfold import Dataset, Job, reducers

name, *options, input_path = sys.argv[1:]
conf = dict(option[2:].split("=", 1) for option in options)


def compute_digest(elements):
    rows = [repr(element) for element in elements]
    return len(rows), hashlib.sha256("\n".join(rows).encode()).hexdigest()


def run_pipelines():
    """Yield the elements of pipelines with branches, joins, a persisted step and a merged shuffle."""
    lines = Dataset.read(input_path, conf=conf).map(lambda line: (line.split()[0], line * 3))
    counts = lines.map_values(len).aggregate_by_key(reducers.sum)
    longest_lines = lines.reduce_by_key(lambda left, right: max(left, right, key=len)).persist()
    yield lines.distinct(key=lambda pair: pair[1]).join(counts).join(longest_lines, "left").collect()
    yield lines.join(longest_lines, broadcast=True).sort(key=lambda pair: len(pair[1][0])).limit(3000).collect()
    small_splits = {"mapreduce.input.fileinputformat.split.maxsize": 40_000}
    job = Job(mapper=lambda offset, line: [(line[:3], (offset, line * 3))], reducers=8, conf=conf | small_splits)
    yield job.run(input_path).read()


def list_offsets_after_pause(key, values):
    """Create the file `at-reduce`, and block while the file `hold-reduce` exists."""
    signal_directory = Path(conf["test.signals"])
    (signal_directory / "at-reduce").touch()
    while (signal_directory / "hold-reduce").exists():
        time.sleep(0.05)
    yield key, [offset for offset, _ in values]


def run_paused_chain():
    """Yield the pairs of a chain whose second step reads retained parts, merges its maps, and pauses its reducers."""
    first_job = Job(mapper=lambda offset, line: [(line[:3], (offset, line * 5))], reducers=0, conf=conf)
    yield first_job.then(Job(reducer=list_offsets_after_pause, reducers=8, conf=conf)).run(input_path).read()


conf["mapfold.workers"] = "2"
with mapfold.warm_workers():
    print(json.dumps(list(map(compute_digest, run_paused_chain() if name == "paused" else run_pipelines()))))
