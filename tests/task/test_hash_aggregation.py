"""Hash aggregation gives the uncombined result across changes of representation, compactions and flushes."""

import random
from collections import defaultdict

import pytest

from helpers import TASK_COUNTERS, collect_values, run_on_pairs
from mapfold import reducers
from mapfold.task.operators import RecordFunctionOperator

pytestmark = pytest.mark.usefixtures("inline_backend")

# A batch has about 60 pairs, and the table about 400.
SMALL_BUDGET = {"mapfold.memory": "64k", "mapfold.workers": 1}


def generate_pairs(values, key_count):
    """Pair each of `values` with one of `key_count` skewed keys. The later ones include "", which is escaped."""
    rng = random.Random(0)
    keys = [f"key {int(key_count ** rng.random())}" for _ in values]
    keys[len(keys) // 2 :: 50] = [""] * len(keys[len(keys) // 2 :: 50])
    return list(zip(keys, values, strict=True))


def group_pairs(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return sorted(groups.items())


def run_one_map(pairs, **job_options):
    """Return the output and the task counters of a job whose only map emits `pairs`."""
    result = run_on_pairs([(0, 0)], mapper=lambda *_: pairs, conf=SMALL_BUDGET, **job_options)
    counters = defaultdict(int, result.counters[TASK_COUNTERS])
    combined_count = counters["COMBINE_INPUT_RECORDS"] - counters["COMBINE_OUTPUT_RECORDS"]
    assert counters["REDUCE_INPUT_RECORDS"] == len(pairs) - combined_count
    return list(result.read()), counters


def emit_sum(key, values):
    yield key, sum(values)


@pytest.mark.slow
@pytest.mark.parametrize("later_value", [1, 2, 0.5, 2**62])
@pytest.mark.parametrize("job_options", [{"reducer": reducers.sum}, {"combiner": emit_sum, "reducer": emit_sum}])
def test_sums_are_exact_if_values_change_during_the_map(job_options, later_value):
    pairs = generate_pairs([1] * 700 + [later_value] * 700, 20)
    actual, counters = run_one_map(pairs, **job_options)
    assert actual == [(key, sum(values)) for key, values in group_pairs(pairs)]
    assert counters["SPILLED_RECORDS"] < 100


@pytest.mark.slow
@pytest.mark.parametrize("key_count", [20, 10**5])
@pytest.mark.parametrize("sort_key", [None, str.upper])
def test_combined_values_keep_their_order(key_count, sort_key):
    pairs = generate_pairs([f"{index}," for index in range(2000)], key_count)
    actual, _ = run_one_map(
        pairs, combiner=lambda key, values: [(key, "".join(values))], reducer=collect_values, sort_key=sort_key
    )
    assert [(key, "".join(values)) for key, values in actual] == [
        (key, "".join(values)) for key, values in group_pairs(pairs)
    ]


@pytest.mark.parametrize("key", [("a", 1), 2**70])
def test_a_combiner_receives_the_full_key_of_each_value(key):
    actual, _ = run_one_map([(key, 1)] * 2, combiner=lambda key, values: [(key, list(values.items()))])
    assert actual == [(key, [(key, 1)] * 2)]


def test_keys_that_sort_as_equal_keep_their_order_with_constant_values():
    pairs = [(key, 1) for key in "aAaAa"]
    actual, _ = run_one_map(pairs, combiner=emit_sum, sort_key=str.upper)
    assert actual == pairs


@pytest.mark.parametrize("later_value", [3, 0.5])
def test_an_integer_fold_replaces_the_combiner_until_another_type_appears(later_value):
    combiner = RecordFunctionOperator(emit_sum)
    combiner.integer_fold = reducers.max  # Unlike the combiner, so that the output shows which of the two ran.
    actual, _ = run_one_map([("a", 2)] * 200 + [("b", later_value)] * 200, combiner=combiner, reducer=emit_sum)
    assert actual[0][1] < 200
    assert actual[1] == ("b", 3 if later_value == 3 else 100)


def test_a_combiner_that_reads_the_key_of_each_value_receives_few_copies_of_a_long_key():
    def count_items(key, values):
        assert len(values) * len(key) < 8 * 2048  # A batch has 2 KiB.
        yield key, sum(value for _, value in values.items())

    actual, counters = run_one_map([("k" * 1000, 1)] * 100, combiner=count_items, reducer=emit_sum)
    assert actual == [("k" * 1000, 100)]
    assert counters["COMBINE_INPUT_RECORDS"] == 100
