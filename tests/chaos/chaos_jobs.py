"""The jobs of tests/chaos/chaos.py: `python chaos_jobs.py NAME REDUCERS [job.main()'s arguments]`.

Each line of their input is a serial number and some words.
"""

import os
import sys
import time
from operator import itemgetter

import mapfold
from mapfold import Input, Job
from mapfold.api.graph_runner import build_job_requests, run_graph
from mapfold.api.script_main import run_command
from mapfold.plan.graph import JobGraph, StepInput, StepSpec

SECOND_OUTPUT = "results/second"


def is_gate_open(path):
    """Return whether `path` exists. Unlike `os.path.exists`, a write-only open is no dependency for a resume."""
    try:
        os.close(os.open(path, os.O_WRONLY))
    except FileNotFoundError:
        return False
    return True


def wait_at_checkpoint(step=1):
    """Once per attempt of `step`, print its id and block until its gate opens, so that a fault occurs mid-task."""
    context = mapfold.context()
    name = f"{os.getpid()} {context.task_id}.{step} {context.attempt}"
    gate_path = os.path.join(os.environ["CHAOS_GATES"], name)
    if not is_gate_open(gate_path):
        print("checkpoint", name)
        while not is_gate_open(gate_path):
            context.progress()
            time.sleep(0.005)


def parse_line(line):
    """Return the serial number and the words of `line`. Every hundredth line is a checkpoint."""
    serial_number, *words = line.split()
    mapfold.context().counter("user", "lines").increment()
    if int(serial_number) % 100 == 50:
        wait_at_checkpoint()
    return int(serial_number), words


def increment_group_counter(step=1):
    mapfold.context().counter("user", "groups").increment()
    wait_at_checkpoint(step)


def emit_word_counts(offset, line):
    return [(word, 1) for word in parse_line(line)[1]]


def combine_counts(word, counts):
    yield word, sum(counts)


def sum_counts(word, counts):
    increment_group_counter()
    yield word, sum(counts)


def emit_postings(offset, line):
    serial_number, words = parse_line(line)
    return [((word, -(serial_number % 7)), serial_number) for word in words]


def collect_values(key, values):
    increment_group_counter()
    yield key, list(values)


def reverse_words(offset, line):
    serial_number, words = parse_line(line)
    yield serial_number, " ".join(reversed(words))


def invert_pair(word, count):
    wait_at_checkpoint(2)
    yield count, word


def collect_words(count, words):
    increment_group_counter(2)
    yield count, list(words)


def write_side_files(offset, line):
    context = mapfold.context()
    serial_number, words = parse_line(line)
    context.output("firsts").write(serial_number, words[0])
    with open(context.work_folder / f"serials-{context.task_id}", "a") as file:
        print(serial_number, file=file)
    return [(word, serial_number) for word in words]


def write_by_word_length(word, serial_numbers):
    increment_group_counter()
    mapfold.context().output(f"lengths/{len(word)}").write(word, list(serial_numbers))
    yield word, len(serial_numbers)


def fail_on_some_lines(offset, line):
    serial_number, words = parse_line(line)
    yield words[0], serial_number
    if serial_number % 37 == 0:
        raise ValueError(f"line {serial_number} is bad")
    yield words[1], serial_number


def emit_random_key(offset, line):
    yield os.urandom(1)[0] % 16, parse_line(line)[0]


def emit_serial_numbers(key, serial_numbers):
    increment_group_counter()
    return [(serial_number, None) for serial_number in serial_numbers]


def key_by_length(word, count):
    wait_at_checkpoint(3)
    yield len(word), count


def sum_by_length(length, counts):
    increment_group_counter(3)
    yield length, sum(counts)


def merge_branches(key, values):
    increment_group_counter(4)
    yield key, list(values)


class BranchingGraph:
    """A word count that feeds `SECOND_OUTPUT` and two branches, which a step with `reducer_count` tasks merges."""

    def __init__(self, reducer_count):
        self._jobs = [
            JOBS["word count"](2),
            Job(reducers=0),
            Job(mapper=invert_pair, reducer=collect_words, reducers=2),
            Job(mapper=key_by_length, reducer=sum_by_length, reducers=2),
            Job(reducer=merge_branches, reducers=reducer_count),
        ]

    def main(self, args):
        options = mapfold.argument_parser().parse_intermixed_args(args)
        run_command(lambda: self._run_graph(options), options.json)

    def _run_graph(self, options):
        count, copy, invert, measure, merge = build_job_requests(self._jobs, (), mapfold.overrides_of(options))
        steps = [
            StepSpec(count, [StepInput(Input(options.inputs))]),
            StepSpec(copy, [StepInput(0)], output=SECOND_OUTPUT, overwrite=True),
            StepSpec(invert, [StepInput(0)]),
            StepSpec(measure, [StepInput(0)]),
            StepSpec(merge, [StepInput(2), StepInput(3)], output=options.output, overwrite=options.overwrite),
        ]
        return run_graph(JobGraph(steps), options.resume)[4]


JOBS = {
    "word count": lambda reducer_count: Job(
        mapper=emit_word_counts, combiner=combine_counts, reducer=sum_counts, reducers=reducer_count
    ),
    "total sort": lambda reducer_count: Job(mapper=emit_postings, reducer=collect_values),
    "secondary sort": lambda reducer_count: Job(
        mapper=emit_postings, reducer=collect_values, group_key=itemgetter(0), reducers=reducer_count
    ),
    "map only": lambda reducer_count: Job(mapper=reverse_words, reducers=0),
    "chain": lambda reducer_count: JOBS["word count"](3).then(
        Job(mapper=invert_pair, reducer=collect_words, reducers=reducer_count)
    ),
    "graph": BranchingGraph,
    "side files": lambda reducer_count: Job(
        mapper=write_side_files, reducer=write_by_word_length, reducers=reducer_count, outputs={"firsts": "jsonl"}
    ),
    "bad records": lambda reducer_count: Job(
        mapper=fail_on_some_lines, reducer=collect_values, reducers=reducer_count, conf={"mapfold.bad.records.max": 99}
    ),
    "random keys": lambda reducer_count: Job(
        mapper=emit_random_key, reducer=emit_serial_numbers, reducers=reducer_count
    ),
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](int(sys.argv[2])).main(sys.argv[3:])
