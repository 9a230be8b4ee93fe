"""Small jobs and helpers that several test files share. Workers import this module, so it has few imports."""

import time

from mapfold import InputFormat, Job, Split

TASK_COUNTERS = "org.apache.hadoop.mapreduce.TaskCounter"
SPLIT_SIZE = "mapreduce.input.fileinputformat.split.maxsize"
# Forces spills, merges on disk, spilled groups and a parallel reduce on a few hundred records.
TINY_BUDGET = {"mapfold.memory": "8k", "mapfold.workers": 2, "mapreduce.task.io.sort.factor": 3}
SINGLE_ATTEMPT = {"mapreduce.map.maxattempts": 1, "mapreduce.reduce.maxattempts": 1}


def tokenize_line(offset, line):
    for word in line.split():
        yield word, 1


def sum_counts(word, counts):
    yield word, sum(counts)


def collect_values(key, values):
    yield key, list(values)


class ListInputFormat(InputFormat):
    """Reads `pairs` from memory, in splits of `split_size` pairs."""

    def __init__(self, pairs, split_size):
        self.pairs = pairs
        self.split_size = split_size

    def splits(self, inputs, conf):
        starts = range(0, len(self.pairs), self.split_size)
        return [Split("given", start, min(self.split_size, len(self.pairs) - start)) for start in starts]

    def reader(self, split, conf):
        return self.pairs[split.start : split.start + split.length]


def run_on_pairs(pairs, split_size=1000, **job_options):
    return Job(input_format=ListInputFormat(list(pairs), split_size), **job_options).run("given")


def run_and_read(pairs, split_size=1000, **job_options):
    return list(run_on_pairs(pairs, split_size, **job_options).read())


def wait_until(condition):
    """Poll `condition`, and return its first true result."""
    deadline = time.monotonic() + 60
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_parts(directory):
    return {path.name: path.read_bytes() for path in sorted(directory.glob("part-*"))}
