"""Count the frequent pairs of products in shopping baskets."""

from itertools import combinations

from typical.common import sum_frequent_values


def map_product_pairs(offset, line):
    products = sorted(set(line.split(",")[1:]))
    for pair in combinations(products, 2):
        yield "+".join(pair), 1


FUNCTIONS = {"mapper": map_product_pairs, "reducer": sum_frequent_values}
