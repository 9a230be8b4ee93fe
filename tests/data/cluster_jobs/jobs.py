"""The jobs that must produce the same output on every backend: jobs.py NAME [options] IN OUT."""

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import vocabulary

import mapfold
from mapfold import Input, Job

vocabulary.WORD_SUFFIX = "."


@dataclass
class WordRecord:
    word: str


def sum_counts(word, counts):
    yield word, sum(counts)


def emit_composite_key(offset, line):
    first_word, *other_words = line.split()
    yield (first_word, len(other_words)), offset


def list_line_lengths(word, offsets):
    yield word, [[key[1], offset] for key, offset in offsets.items()][:20]


class StopWordReducer(mapfold.Reducer):
    def setup(self, context):
        self.stop_words = set(Path("stop.txt").read_text().split())

    def reduce(self, word, counts, context):
        (context.output("stopped") if word in self.stop_words else context).write(word, sum(counts))


def fail_on_bad_line(offset, line):
    if "w77 w77" in line:
        print("about to read", offset)
    yield line[:2], vocabulary.parse_amount(line if "w77 w77" in line else "1")


def wait_at_pause_point(name):
    """Create the file `at-<name>`, and block while the file `hold-<name>` exists."""
    signal_directory = Path(mapfold.context().conf["test.signals"])
    if (signal_directory / f"hold-{name}").exists():
        (signal_directory / f"at-{name}").touch()
        while (signal_directory / f"hold-{name}").exists():
            mapfold.context().status = "paused"
            time.sleep(0.05)


class PausingMapper(mapfold.Mapper):
    """Pauses in `setup`. The output exceeds Ray's inline object limit, so a node failure loses that output."""

    def setup(self, context):
        wait_at_pause_point(context.task_id)

    def map(self, offset, line, context):
        context.write(line, line * 10)


def sum_lengths(line, copies):
    if line.startswith("w1 w1 "):
        wait_at_pause_point("reduce")
    yield line, sum(map(len, copies))


def crash_first_attempt(offset, line):
    if offset == 0 and mapfold.context().attempt == 0:
        os._exit(9)
    yield len(line), 1


def print_forever(offset, line):
    with open(Path(mapfold.context().conf["test.signals"], "printed"), "ab", buffering=0) as count_file:
        while count_file.write(b"."):
            print("flood\n" * 100)


wordcount = Job(mapper=vocabulary.tokenize_line, combiner=sum_counts, reducer=sum_counts)
JOBS = {
    "wordcount": wordcount,
    "secondary-sort": Job(
        mapper=emit_composite_key,
        reducer=list_line_lengths,
        group_key=lambda key: key[0],
        partitioner=lambda key, count: len(key[0]) % count,
        reducers=3,
    ),
    "chain": wordcount.then(Job(mapper=lambda word, count: [(count, WordRecord(word))], reducers=0)).then(
        Job(reducer=lambda count, records: [(count, [record.word for record in records])], reducers=2)
    ),
    "outputs": Job(mapper=vocabulary.tokenize_line, reducer=StopWordReducer, reducers=2, outputs={"stopped": "jsonl"}),
    "map-only": Job(mapper=lambda offset, line: [(offset, line.upper())], reducers=0),
    "failing": Job(mapper=fail_on_bad_line, reducer=sum_counts),
    "paused": Job(mapper=PausingMapper, reducer=sum_lengths, reducers=2),
    "flooding": Job(mapper=print_forever),
    "crashing": Job(mapper=crash_first_attempt, reducer=sum_counts),
}

name = sys.argv.pop(1)
if name == "in-memory":
    conf = dict(argument[2:].split("=", 1) for argument in sys.argv[1:])
    first_job = Job(mapper=lambda _, record: [(record.word, 1)], reducer=sum_counts, conf=conf)
    chain = first_job.then(Job(mapper=lambda word, count: [(count, WordRecord(word))], conf=conf))
    pairs = chain.run(Input(values=(WordRecord(f"w{number * number % 7}") for number in range(1000)))).read()
    print(json.dumps([[count, record.word] for count, record in pairs if type(record) is WordRecord]))
elif "," in name:  # Several jobs in one session, each with its own directory in OUT.
    with mapfold.warm_workers():
        for job_name in name.split(","):
            JOBS[job_name].main([*sys.argv[1:-1], f"{sys.argv[-1]}/{job_name}"])
else:
    JOBS[name].main()
