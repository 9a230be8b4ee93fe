"""The workloads as a user of PySpark's RDDs writes them: spark_jobs.py WORKLOAD IN... OUT.

Where Mapfold's output is totally ordered, these jobs sort within each partition, to avoid the two sampling passes of
`sortByKey`. Word count and sessions are not sorted at all.
"""

import json
import sys
from itertools import pairwise
from operator import add, itemgetter

from pyspark import SparkConf, SparkContext


def create_spark_context():
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.python.worker.memory": "2g",
    }
    return SparkContext("local[2]", conf=SparkConf().setAll(settings.items()))


def sort_within_partitions(pairs):
    return pairs.mapPartitions(lambda partition: sorted(partition, key=itemgetter(0)))


def save_text(pairs, output_path):
    pairs.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(output_path)


def count_words(lines, partition_count=2):
    return lines.flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(add, partition_count)


def sort_lines(lines):
    return lines.map(lambda line: tuple(line.split("\t", 1))).repartitionAndSortWithinPartitions(2)


def count_sessions(lines, partition_count=2):
    def parse_visit(line):
        user, time, _, _ = line.split("\t")
        return user, int(time)

    def count_user_sessions(times):
        return 1 + sum(time - previous_time > 1800 for previous_time, time in pairwise(sorted(times)))

    return lines.map(parse_visit).groupByKey(partition_count).mapValues(count_user_sessions)


def sum_by_tuple_key(lines):
    def key_by_day(line):
        user, time, _, size = line.split("\t")
        return (user, int(time) // 86_400), int(size)

    return sort_within_partitions(lines.map(key_by_day).reduceByKey(add, 2)).map(
        lambda pair: (json.dumps(pair[0]), pair[1])
    )


def sort_by_float_key(lines):
    def parse_reading(line):
        value, sensor = line.split("\t")
        return float(value), sensor

    return lines.map(parse_reading).repartitionAndSortWithinPartitions(2)


def sum_by_url(lines):
    def parse_url_size(line):
        url, size = line.split("\t")
        return url, int(size)

    return sort_within_partitions(lines.map(parse_url_size).reduceByKey(add, 2))


def count_distinct_keys(lines):
    return sort_within_partitions(lines.map(lambda line: (line[:10], 1)).reduceByKey(add, 2))


def reduce_hot_key(lines):
    def emit_skewed_key(line):
        user, time, _, size = line.split("\t")
        return user if time.endswith("0") else "anonymous", int(size)

    def compute_range(sizes):
        return max(sizes) - min(sizes)

    return sort_within_partitions(lines.map(emit_skewed_key).groupByKey(2).mapValues(compute_range))


def reduce_dict_values(lines):
    def parse_page_view_dict(line):
        user, time, page, size = line.split("\t")
        return user, {"time": int(time), "page": page, "size": int(size)}

    def find_last_page(page_views):
        return max((page_view["time"], page_view["size"], page_view["page"]) for page_view in page_views)[2]

    return sort_within_partitions(lines.map(parse_page_view_dict).groupByKey(2).mapValues(find_last_page))


def reduce_dataclass_values(lines):
    from record_types import PageView

    def parse_page_view(line):
        user, time, page, size = line.split("\t")
        return user, PageView(int(time), page, int(size))

    def find_last_page(page_views):
        return max((page_view.time, page_view.size, page_view.page) for page_view in page_views)[2]

    lines.context.addPyFile(sys.modules["record_types"].__file__)
    return sort_within_partitions(lines.map(parse_page_view).groupByKey(2).mapValues(find_last_page))


JOBS = {
    "wordcount": count_words,
    "sort": sort_lines,
    "sessions": count_sessions,
    "tuple-keys": sum_by_tuple_key,
    "float-keys": sort_by_float_key,
    "long-prefixes": sum_by_url,
    "distinct-keys": count_distinct_keys,
    "hot-key": reduce_hot_key,
    "non-ascii": lambda lines: sort_within_partitions(count_words(lines)),
    "dict-values": reduce_dict_values,
    "dataclass-values": reduce_dataclass_values,
    "large-records": sort_lines,
    "many-reducers": lambda lines: sort_within_partitions(count_sessions(lines, 1000)),
    "gzip": lambda lines: sort_within_partitions(count_sessions(lines)),
}

if __name__ == "__main__":
    name, input_path, output_path = sys.argv[1:]
    save_text(JOBS[name](create_spark_context().textFile(input_path)), output_path)
