"""The sort and sessions of mapfold_jobs.py as Streaming programs: streaming_jobs.py WORKLOAD {map,reduce}."""

import sys
from itertools import groupby, pairwise
from operator import itemgetter


def split_keys(lines):
    for line in lines:
        key, remainder = line.split("\t", 1)
        yield f"{key}\t{remainder}"


def parse_visits(lines):
    for line in lines:
        user, time, _, _ = line.split("\t")
        yield f"{user}\t{int(time)}\n"


def count_sessions(lines):
    for user, pairs in groupby((line.split("\t") for line in lines), itemgetter(0)):
        times = sorted(int(time) for _, time in pairs)
        yield f"{user}\t{1 + sum(next_time - previous_time > 1800 for previous_time, next_time in pairwise(times))}\n"


PROGRAMS = {("sort", "map"): split_keys, ("sessions", "map"): parse_visits, ("sessions", "reduce"): count_sessions}
with open(1, "w", 1 << 16) as stdout:
    stdout.writelines(PROGRAMS[tuple(sys.argv[1:])](sys.stdin))
