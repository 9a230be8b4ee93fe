"""The pipelines of mapfold_pipelines.py on PySpark's RDDs: spark_pipelines.py WORKLOAD IN... OUT."""

import csv
import sys
from operator import add

from spark_examples import read_csv_rows, read_key_values, run_join
from spark_jobs import count_sessions, count_words, create_spark_context, save_text

PAGERANK_ROUND_COUNT = 10


def run_revenue_join(spark, customers_path, orders_path, output_path):
    """Broadcast the customers, so that only the partial sums are shuffled."""
    with open(customers_path, newline="") as file:
        table = spark.broadcast({row["customer"]: row["country"] for row in csv.DictReader(file)})

    def join_partition(rows):
        countries = table.value
        for _, customer, _, amount in rows:
            if customer in countries:
                yield countries[customer], round(float(amount) * 100)

    save_text(read_csv_rows(spark, orders_path).mapPartitions(join_partition).reduceByKey(add, 2), output_path)


def run_pagerank(spark, input_path, output_path):
    """Iterate with the links cached and partitioned as the ranks are, so that only the contributions are shuffled."""

    def distribute_rank(pair):
        _, (targets, rank) = pair
        return [(target, rank / len(targets)) for target in targets]

    links = read_key_values(spark, input_path).groupByKey(2).mapValues(list).cache()
    ranks = links.mapValues(lambda targets: 1.0)
    for _ in range(PAGERANK_ROUND_COUNT):
        contributions = links.join(ranks, 2).flatMap(distribute_rank)
        ranks = contributions.reduceByKey(add, 2).mapValues(lambda total: 0.15 + 0.85 * total)
    save_text(ranks, output_path)


def run_wordcount(spark, input_path, output_path):
    save_text(count_words(spark.textFile(input_path)), output_path)


def run_sessions(spark, input_path, output_path):
    save_text(count_sessions(spark.textFile(input_path)), output_path)


PIPELINES = {
    "join": run_join,
    "revenue-join": run_revenue_join,
    "pagerank-rounds": run_pagerank,
    "wordcount": run_wordcount,
    "sessions": run_sessions,
}

if __name__ == "__main__":
    PIPELINES[sys.argv[1]](create_spark_context(), *sys.argv[2:])
