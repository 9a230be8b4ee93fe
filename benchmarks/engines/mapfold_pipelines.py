"""The workloads as a user writes them with `Dataset`: mapfold_pipelines.py WORKLOAD [-D NAME=VALUE]... IN... OUT."""

import sys
from itertools import pairwise

import mapfold
from mapfold import Dataset, reducers

JOIN_COLUMNS = ["customer", "name", "country", "order", "date", "amount"]
PAGERANK_ROUND_COUNT = 10


def run_join(conf, customers_path, orders_path, output_path):
    customers = Dataset.read(customers_path, "csv", conf).map(
        lambda row: (row["customer"], (row["name"], row["country"]))
    )
    orders = Dataset.read(orders_path, "csv", conf).map(
        lambda row: (row["customer"], (row["order"], row["date"], row["amount"]))
    )
    rows = orders.join(customers).map_values(lambda sides: (*sides[1], *sides[0]))
    rows.write(output_path, mapfold.CsvOutputFormat(JOIN_COLUMNS))  # Its import would slow the other workloads.


def run_revenue_join(conf, customers_path, orders_path, output_path):
    countries = Dataset.read(customers_path, "csv", conf).map(lambda row: (row["customer"], row["country"]))
    cents = Dataset.read(orders_path, "csv", conf).map(lambda row: (row["customer"], round(float(row["amount"]) * 100)))
    cents.join(countries).map(lambda pair: (pair[1][1], pair[1][0])).aggregate_by_key(reducers.sum).write(output_path)


def distribute_rank(pair):
    _, (targets, rank) = pair
    return [(target, rank / len(targets)) for target in targets]


def run_pagerank(conf, input_path, output_path):
    edges = Dataset.read(input_path, conf=conf).map(lambda line: tuple(line.split("\t")))
    links = edges.group_by_key().map_values(list).persist()
    ranks = links.map_values(lambda targets: 1.0)
    for _ in range(PAGERANK_ROUND_COUNT):
        contributions = links.join(ranks).flat_map(distribute_rank)
        ranks = contributions.aggregate_by_key(reducers.sum).map_values(lambda total: 0.15 + 0.85 * total)
    ranks.write(output_path)


def run_wordcount(conf, input_path, output_path):
    words = Dataset.read(input_path, conf=conf).flat_map(str.split)
    words.map(lambda word: (word, 1)).reduce_by_key(lambda left, right: left + right).write(output_path)


def parse_visit(line):
    user, time, _, _ = line.split("\t")
    return user, int(time)


def count_sessions(times):
    return 1 + sum(time - previous_time > 1800 for previous_time, time in pairwise(sorted(times)))


def run_sessions(conf, input_path, output_path):
    Dataset.read(input_path, conf=conf).map(parse_visit).group_by_key().map_values(count_sessions).write(output_path)


PIPELINES = {
    "join": run_join,
    "revenue-join": run_revenue_join,
    "pagerank-rounds": run_pagerank,
    "wordcount": run_wordcount,
    "sessions": run_sessions,
}

if __name__ == "__main__":
    workload_name, *arguments = sys.argv[1:]
    settings = dict(argument[2:].split("=", 1) for argument in arguments if argument.startswith("-D"))
    PIPELINES[workload_name](settings, *(argument for argument in arguments if not argument.startswith("-D")))
