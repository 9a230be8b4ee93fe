"""What is proved about a reducer from its source."""

import pytest

from mapfold import Reducer, reducers
from mapfold.jit.proofs.folds import find_integer_fold
from mapfold.task.operators import find_mutable_state, find_reducer_state

REGIONS = {"US": "Americas"}
DETAILS = {"US": {"languages": ["en"]}}


def sum_values(key, values):
    yield key, sum(values)


def sum_in_loop(key, values):
    """Add up the values."""
    total = 0
    for value in values:
        total += value
    yield key, total


def sum_with_initial_value(key, values):
    total = 1
    for value in values:
        total += value
    yield key, total


def sum_under_other_key(key, values):
    yield "total", sum(values)


def sum_into_key(key, values):
    key = sum(values)
    yield key, key


def create_shadowed_sum(sum):
    return lambda key, values: [(key, sum(values))]


class MaxReducer(Reducer):
    def reduce(self, key, values, context):
        context.write(key, max(values))


class MaxReducerWithFooter(MaxReducer):
    def cleanup(self, context):
        context.write("end", 0)


@pytest.mark.parametrize(
    ("combiner", "expected_fold"),
    [
        (sum_values, reducers.sum),
        (sum_in_loop, reducers.sum),
        (MaxReducer, reducers.max),
        (create_shadowed_sum(min), reducers.min),
        (create_shadowed_sum(len), None),
        (sum_with_initial_value, None),
        (sum_under_other_key, None),
        (sum_into_key, None),
        (MaxReducerWithFooter, None),
    ],
)
def test_only_a_plain_fold_is_recognized(combiner, expected_fold):
    assert find_integer_fold(combiner) is expected_fold


def read_tables(key, values):
    if key in REGIONS:
        yield REGIONS.get(key), len(DETAILS[key]["languages"])


def write_table(key, values):
    REGIONS[key] = "Europe"


def write_nested_table(key, values):
    DETAILS[key]["languages"].append("es")


def alias_table(key, values):
    for details in DETAILS.values():
        details.clear()


def pass_table(key, values):
    dict.clear(REGIONS)


class ThresholdReducer(Reducer):
    def __init__(self, names):
        self.names = names

    def setup(self, context):
        self.threshold = context.conf.get_int("threshold", 2)

    def reduce(self, key, values, context):
        if self.is_accepted(key) and len(values) >= self.threshold:
            context.write(key, REGIONS[key])

    def is_accepted(self, key):
        return key in self.names


class DistinctReducer(ThresholdReducer):
    def is_accepted(self, key):
        return self.names.add(key)


class RankReducer(Reducer):
    rank = 0

    def reduce(self, key, values, context):
        self.rank += 1


class RandomReducer(Reducer):
    def reduce(self, key, values, context):
        context.write(key, context.random.random())


class HeaderReducer(MaxReducer):
    def setup(self, context):
        context.write("key", "max")


@pytest.mark.parametrize("reducer", [read_tables, MaxReducer, ThresholdReducer({"US"})])
def test_a_reducer_that_only_reads_is_stateless(reducer):
    assert find_mutable_state(reducer) is not None
    assert find_reducer_state(reducer) is None


@pytest.mark.parametrize(
    "reducer",
    [
        *(write_table, write_nested_table, alias_table, pass_table),
        *(DistinctReducer(set()), RankReducer, RandomReducer, HeaderReducer, MaxReducerWithFooter),
    ],
)
def test_a_reducer_that_may_keep_state_is_not_stateless(reducer):
    assert find_reducer_state(reducer) is not None
