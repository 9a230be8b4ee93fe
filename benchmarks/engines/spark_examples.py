"""The jobs of examples/ on PySpark's RDDs, with the same Python logic: spark_examples.py WORKLOAD IN... OUT.

As in spark_jobs.py, results are sorted within each partition; only terasort's is totally ordered.
"""

import csv
import heapq
import json
import re
import sys
import unicodedata
import zlib
from datetime import date
from itertools import groupby, pairwise
from operator import add, itemgetter
from pathlib import Path

from pyspark.rdd import portable_hash

from spark_jobs import create_spark_context, save_text, sort_within_partitions

encode_compact_json = json.JSONEncoder(separators=(",", ":")).encode


def read_key_values(spark, input_path):
    return spark.textFile(input_path).map(lambda line: tuple(line.split("\t", 1)))


def read_csv_rows(spark, input_path):
    def parse_partition(partition_index, lines):
        if partition_index == 0:
            next(lines)
        return csv.reader(lines)

    return spark.textFile(input_path).mapPartitionsWithIndex(parse_partition)


def save_parts(data, output_path, write_rows, mode):
    """Write the partitions of `data` from Python, since Spark has no writer of CSV or of raw bytes for an RDD."""

    def write_part(partition_index, items):
        with open(Path(output_path, f"part-{partition_index:05}"), mode) as file:
            write_rows(file, items)
        return []

    Path(output_path).mkdir()
    data.mapPartitionsWithIndex(write_part).collect()


def save_joined_rows(rows, output_path):
    def write_rows(file, rows):
        file.write("customer,name,country,order,date,amount\n")
        csv.writer(file, lineterminator="\n").writerows(rows)

    save_parts(rows, output_path, write_rows, "w")


def save_records(records, output_path):
    save_parts(records, output_path, lambda file, records: file.writelines(records), "wb")


def run_inverted_index(spark, input_path, output_path):
    combining_marks = "".join(
        character for character in map(chr, range(0x10000)) if unicodedata.category(character).startswith("M")
    )
    pattern = re.compile(rf"[\w{combining_marks}]+")

    def tokenize_document(document):
        name, text = document
        return [(word, name) for word in set(pattern.findall(unicodedata.normalize("NFC", text).lower()))]

    postings = (
        read_key_values(spark, input_path)
        .flatMap(tokenize_document)
        .groupByKey(2)
        .mapValues(lambda names: json.dumps(sorted(names)))
    )
    save_text(sort_within_partitions(postings), output_path)


def run_join(spark, customers_path, orders_path, output_path):
    details = read_csv_rows(spark, customers_path).map(lambda row: (row[0], (row[1], row[2])))
    order_rows = read_csv_rows(spark, orders_path).map(lambda row: (row[1], (row[0], row[2], row[3])))
    save_joined_rows(
        sort_within_partitions(details.join(order_rows, 2)).map(lambda pair: (pair[0], *pair[1][0], *pair[1][1])),
        output_path,
    )


run_reduce_side_join = run_join


def run_broadcast_join(spark, customers_path, orders_path, output_path):
    with open(customers_path, newline="") as file:
        table = spark.broadcast({row["customer"]: (row["name"], row["country"]) for row in csv.DictReader(file)})

    def join_partition(rows):
        customer_details = table.value
        for order, customer, day, amount in rows:
            details = customer_details.get(customer)
            if details:
                yield customer, *details, order, day, amount

    save_joined_rows(read_csv_rows(spark, orders_path).mapPartitions(join_partition), output_path)


def run_secondary_sort(spark, input_path, output_path):
    def parse_page_view(line):
        user, time, page, size = line.split("\t")
        return (user, int(time), page), int(size)

    def build_sessions(partition):
        for user, page_views in groupby(partition, lambda pair: pair[0][0]):
            session = None
            for (_, time, page), size in page_views:
                if session and time - session["end"] > 1800:
                    yield session
                    session = None
                session = session or {"key": user, "start": time, "end": time, "landing": page, "hits": 0, "bytes": 0}
                session["end"] = time
                session["hits"] += 1
                session["bytes"] += size
            yield session

    page_views = (
        spark.textFile(input_path)
        .map(parse_page_view)
        .repartitionAndSortWithinPartitions(2, lambda key: portable_hash(key[0]))
    )
    page_views.mapPartitions(build_sessions).map(encode_compact_json).saveAsTextFile(output_path)


def run_top_n(spark, input_path, output_path):
    def parse_post(line):
        post = json.loads(line)
        return post["forum"], (post["score"], post["title"])

    def push_post(heap, post):
        (heapq.heappush if len(heap) < 10 else heapq.heappushpop)(heap, post)
        return heap

    def format_rows(pair):
        return [
            encode_compact_json({"forum": pair[0], "score": score, "title": title})
            for score, title in sorted(pair[1])[::-1]
        ]

    posts = spark.textFile(input_path).map(parse_post)
    top_posts = posts.combineByKey(
        lambda post: [post], push_post, lambda left_posts, right_posts: heapq.nlargest(10, left_posts + right_posts), 2
    )
    sort_within_partitions(top_posts).flatMap(format_rows).saveAsTextFile(output_path)


def run_csv_to_parquet(spark, input_path, output_path):
    """Convert the rows in Python. `spark.read.csv` would convert them in the JVM, which is much faster."""
    from pyspark.sql import SparkSession

    def parse_order(row):
        day = date.fromisoformat(row[2])
        return int(row[0]), row[1], day, float(row[3]), day.year, day.month

    schema = "order long, customer string, date date, amount double, year int, month int"
    table = SparkSession(spark).createDataFrame(
        read_csv_rows(spark, input_path).map(parse_order), schema, verifySchema=False
    )
    table.repartition(2, "year", "month").write.partitionBy("year", "month").parquet(output_path)


def run_pagerank(spark, input_path, output_path):
    """Iterate with the links cached and partitioned, so that only the rank contributions are shuffled."""

    def distribute_rank(pair):
        _, (rank, targets) = pair
        return [(target, rank / len(targets)) for target in targets]

    def update_rank(grouped_values):
        [(previous_rank, targets)], contributions = grouped_values
        rank = 0.15 + 0.85 * sum(contributions)
        if abs(rank - previous_rank) > 1e-3 * rank:
            changed_rank_count.add(1)
        return rank, targets

    links = read_key_values(spark, input_path).flatMap(lambda link: [link, (link[1], None)])
    graph = links.groupByKey(2).mapValues(lambda targets: (1.0, sorted(set(targets) - {None}))).cache()
    changed_rank_count = None
    while changed_rank_count is None or changed_rank_count.value:
        changed_rank_count = spark.accumulator(0)
        previous_graph = graph
        graph = graph.cogroup(graph.flatMap(distribute_rank).reduceByKey(add, 2), 2).mapValues(update_rank).cache()
        graph.count()
        previous_graph.unpersist()
    save_text(sort_within_partitions(graph.mapValues(itemgetter(0))), output_path)


def run_near_duplicates(spark, input_path, output_path):
    import numpy as np

    multipliers, increments = np.random.default_rng(0).integers(0, 2**64, (2, 64, 1), dtype=np.uint64)

    def emit_bands(document):
        name = document["id"]
        words = document["text"].lower().split()
        shingles = (" ".join(words[index : index + 3]) for index in range(max(len(words) - 2, 1)))
        hashes = np.array([zlib.crc32(shingle.encode()) for shingle in shingles], np.uint64)
        signature = ((multipliers * hashes + increments) >> 32).min(axis=1).astype("<u4")
        signature_bytes = signature.tobytes()
        return [
            ((band_index, band.tobytes()), (name, signature_bytes))
            for band_index, band in enumerate(signature.reshape(16, 4))
        ]

    def link_similar_documents(members):
        representatives = []
        for name, signature_bytes in members if len(members) > 1 else ():
            signature = np.frombuffer(signature_bytes, "<u4")
            similar_names = [other_name for other_name, other in representatives if np.mean(signature == other) >= 0.7]
            yield from ((name, other_name) for other_name in similar_names)
            if not similar_names:
                representatives.append((name, signature))

    documents = spark.textFile(input_path).map(json.loads)
    links = documents.flatMap(emit_bands).groupByKey(2).values().flatMap(link_similar_documents)
    edges = links.flatMap(lambda link: [link, link[::-1]]).distinct(2).partitionBy(2).cache()
    labels = changes = edges.keys().distinct(2).keyBy(lambda name: name)
    while not changes.isEmpty():
        new_labels = edges.join(labels, 2).values().union(labels).reduceByKey(min, 2).cache()
        changes = new_labels.join(labels, 2).filter(lambda pair: pair[1][0] != pair[1][1])
        labels = new_labels
    duplicates = labels.filter(lambda pair: pair[0] != pair[1])
    unique_documents = sort_within_partitions(documents.keyBy(itemgetter("id")).subtractByKey(duplicates, 2))
    unique_documents.values().map(encode_compact_json).saveAsTextFile(output_path)


def run_teragen(spark, row_count, output_path):
    multiplier = 0x2360ED051FC65DA44385DF649FCCF645
    increment = 0x4A696D47726179524950202020202001
    modulus = 2**128
    fillers = [b"%X" % (byte >> 4) * 4 + b"%X" % (byte & 15) * 4 for byte in range(256)]

    def generate_records(start):
        state = increment * (pow(multiplier, start, (multiplier - 1) * modulus) - 1) // (multiplier - 1) % modulus
        for row_index in range(start, min(start + 250_000, int(row_count))):
            state = (state * multiplier + increment) % modulus
            random_bytes = state.to_bytes(16)
            filler = b"".join([fillers[byte] for byte in random_bytes[10:]])
            yield b"%b\x00\x11%032X\x88\x99\xaa\xbb%b\xcc\xdd\xee\xff" % (random_bytes[:10], row_index, filler)

    save_records(spark.parallelize(range(0, int(row_count), 250_000)).flatMap(generate_records), output_path)


def run_terasort(spark, input_path, output_path):
    pairs = spark.binaryRecords(input_path, 100).map(lambda record: (record[:10], record[10:]))
    save_records(pairs.sortByKey(numPartitions=2).map(b"".join), output_path)


def run_teravalidate(spark, input_path, output_path):
    def check_split(records):
        first_key = None
        last_key = b""
        checksum = 0
        for record in records:
            key = record[:10]
            first_key = first_key or key
            if key < last_key:
                raise ValueError(f"{input_path} is not sorted: the key {key!r} follows {last_key!r}")
            last_key = key
            checksum += zlib.crc32(record)
        return [(first_key, last_key, checksum)] if first_key else []

    splits = spark.binaryRecords(input_path, 100).mapPartitions(check_split).collect()
    if any(next_split[0] < previous_split[1] for previous_split, next_split in pairwise(splits)):
        raise ValueError(f"{input_path} is not sorted: the key ranges of its splits overlap")
    Path(output_path).write_text(f"checksum\t{sum(checksum for _, _, checksum in splits):x}\n")


if __name__ == "__main__":
    globals()["run_" + sys.argv[1].replace("-", "_")](create_spark_context(), *sys.argv[2:])
