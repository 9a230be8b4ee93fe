"""The workloads as a user writes them for Mapfold: mapfold_jobs.py WORKLOAD [-D NAME=VALUE]... IN OUT."""

import sys
from itertools import pairwise

from mapfold import Job, Mapper, Reducer
from record_types import PageView


def tokenize_line(offset, line):
    for word in line.split():
        yield word, 1


def sum_counts(word, counts):
    yield word, sum(counts)


def split_key(offset, line):
    key, remainder = line.split("\t", 1)
    yield key, remainder


def parse_visit(offset, line):
    user, time, _, _ = line.split("\t")
    yield user, int(time)


def count_sessions(user, times):
    yield user, 1 + sum(time - previous_time > 1800 for previous_time, time in pairwise(sorted(times)))


class TokenizeMapper(Mapper):
    def map(self, offset, line, context):
        for word in line.split():
            context.write(word, 1)


class SumReducer(Reducer):
    def reduce(self, word, counts, context):
        context.write(word, sum(counts))


class SplitKeyMapper(Mapper):
    def map(self, offset, line, context):
        key, remainder = line.split("\t", 1)
        context.write(key, remainder)


class IdentityReducer(Reducer):
    def reduce(self, key, values, context):
        for value in values:
            context.write(key, value)


class VisitMapper(Mapper):
    def map(self, offset, line, context):
        user, time, _, _ = line.split("\t")
        context.write(user, int(time))


class SessionReducer(Reducer):
    def reduce(self, user, times, context):
        context.write(user, 1 + sum(time - previous_time > 1800 for previous_time, time in pairwise(sorted(times))))


def key_by_day(offset, line):
    user, time, _, size = line.split("\t")
    yield (user, int(time) // 86_400), int(size)


def parse_reading(offset, line):
    value, sensor = line.split("\t")
    yield float(value), sensor


def parse_url_size(offset, line):
    url, size = line.split("\t")
    yield url, int(size)


def emit_prefix(offset, line):
    yield line[:10], 1


def emit_skewed_key(offset, line):
    user, time, _, size = line.split("\t")
    yield user if time.endswith("0") else "anonymous", int(size)


def compute_range(user, sizes):
    yield user, max(sizes) - min(sizes)


def parse_page_view_dict(offset, line):
    user, time, page, size = line.split("\t")
    yield user, {"time": int(time), "page": page, "size": int(size)}


def find_last_page_in_dicts(user, page_views):
    yield user, max((page_view["time"], page_view["size"], page_view["page"]) for page_view in page_views)[2]


def parse_page_view(offset, line):
    user, time, page, size = line.split("\t")
    yield user, PageView(int(time), page, int(size))


def find_last_page(user, page_views):
    yield user, max((page_view.time, page_view.size, page_view.page) for page_view in page_views)[2]


JOBS = {
    "wordcount": Job(mapper=tokenize_line, combiner=sum_counts, reducer=sum_counts),
    "sort": Job(mapper=split_key),
    "sessions": Job(mapper=parse_visit, reducer=count_sessions),
    "wordcount-classes": Job(mapper=TokenizeMapper, combiner=SumReducer, reducer=SumReducer, reducers="auto"),
    "sort-classes": Job(mapper=SplitKeyMapper, reducer=IdentityReducer, reducers="auto"),
    "sessions-classes": Job(mapper=VisitMapper, reducer=SessionReducer, reducers="auto"),
    "tuple-keys": Job(mapper=key_by_day, combiner=sum_counts, reducer=sum_counts),
    "float-keys": Job(mapper=parse_reading),
    "long-prefixes": Job(mapper=parse_url_size, combiner=sum_counts, reducer=sum_counts),
    "distinct-keys": Job(mapper=emit_prefix, combiner=sum_counts, reducer=sum_counts),
    "hot-key": Job(mapper=emit_skewed_key, reducer=compute_range),
    "non-ascii": Job(mapper=tokenize_line, combiner=sum_counts, reducer=sum_counts),
    "dict-values": Job(mapper=parse_page_view_dict, reducer=find_last_page_in_dicts),
    "dataclass-values": Job(mapper=parse_page_view, reducer=find_last_page),
    "large-records": Job(mapper=split_key),
    "many-reducers": Job(mapper=parse_visit, reducer=count_sessions, reducers=1000),
    "gzip": Job(mapper=parse_visit, reducer=count_sessions),
}

if __name__ == "__main__":
    JOBS[sys.argv[1]].main(sys.argv[2:])
