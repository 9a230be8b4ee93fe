"""The optimizer chooses the expected plan, and plans of any size are safe."""

import operator
import re

import pytest

from mapfold import Dataset, reducers

CONF = {"mapfold.quiet": True, "mapfold.workers": 1}
ORDERS = Dataset.from_items([(number * 7 % 5, str(number)) for number in range(12)], CONF)
CUSTOMERS = Dataset.from_items([(3, "x"), (1, "x"), (1, "y")])


def count_shuffles(dataset):
    return dataset.explain().count("shuffle for")


def key_by_customer(pair):
    return pair[1][1], pair[1][0]


@pytest.mark.parametrize(
    ("dataset", "is_broadcast"),
    [
        (ORDERS.join(CUSTOMERS), False),
        (ORDERS.join(CUSTOMERS).map(key_by_customer).aggregate_by_key(reducers.count), True),
        (CUSTOMERS.join(ORDERS).map(key_by_customer).aggregate_by_key(reducers.count), True),
        (ORDERS.join(CUSTOMERS, "full").aggregate_by_key(reducers.count), False),
        (ORDERS.join(CUSTOMERS).map(key_by_customer).reduce_by_key(operator.add), True),
        (CUSTOMERS.join(ORDERS).map(key_by_customer).reduce_by_key(operator.add), False),
        (ORDERS.join(CUSTOMERS).map(key_by_customer).group_by_key(), False),
        (ORDERS.join(CUSTOMERS).map(key_by_customer).aggregate_by_key(reducers.top(1, key=len)), False),
        (ORDERS.join(CUSTOMERS).map(key_by_customer).aggregate_by_key(reducers.max), False),
        (ORDERS.join(CUSTOMERS).limit(2).aggregate_by_key(reducers.count), False),
        (ORDERS.join(CUSTOMERS).group_by_key(), True),
    ],
)
def test_a_small_side_is_broadcast_only_if_key_order_is_not_observed(dataset, is_broadcast):
    assert ("broadcast" in dataset.explain()) == is_broadcast


def test_a_fold_behind_a_broadcast_join_receives_its_values_in_join_key_order(inline_backend):
    dataset = ORDERS.join(CUSTOMERS).map(key_by_customer).reduce_by_key(operator.add)
    assert dataset.collect() == [("x", "3849"), ("y", "38")]


def test_steps_on_the_same_key_share_one_shuffle():
    totals = ORDERS.reduce_by_key(operator.add).map_values(len).filter(all)
    assert count_shuffles(totals.join(totals.group_by_key().map_values(len))) == 1
    assert count_shuffles(totals.map(tuple).group_by_key()) == 2


@pytest.mark.slow
def test_a_loop_that_joins_with_unsorted_persisted_pairs_shuffles_them_once(inline_backend):
    orders = ORDERS.persist()
    totals = orders.aggregate_by_key(reducers.count).persist()
    assert totals.count() == 5
    expected_pairs = orders.join(totals).collect()
    assert count_shuffles(orders.join(totals)) == 0
    assert orders.join(totals).collect() == expected_pairs and len(expected_pairs) == 12
    assert orders.take(2) == [(0, "0"), (2, "1")]


@pytest.mark.slow
def test_a_diamond_plan_has_a_linear_number_of_jobs():
    dataset = ORDERS
    for _ in range(400):
        dataset = dataset.join(dataset, "semi")
    assert len(re.findall("(?m)^job ", dataset.explain())) == 401


@pytest.mark.slow
def test_plans_of_hundreds_of_steps_run(inline_backend):
    numbers = Dataset.from_items([0, 1], CONF)
    for _ in range(150):
        numbers = numbers.map(lambda number: number + 1).filter(bool).flat_map(lambda number: [number])
        numbers = numbers.map_batches(list)
    assert numbers.collect() == [150, 151]


def test_building_a_dataset_loads_neither_arrow_nor_the_driver(run_python):
    script = """
        import sys
        from mapfold import Dataset

        Dataset.read("in.txt").map(len).distinct()
        print({"numpy", "pyarrow", "mapfold.driver.handle"} & sys.modules.keys())
    """
    assert run_python(script=script).stdout == "set()\n"
