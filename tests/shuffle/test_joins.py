"""The join engine against nested loops over lists."""

import gc
import os
import random
import uuid
import weakref
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pytest

import mapfold
from mapfold import Dataset, Input, Job, reducers
from mapfold.api.graph_runner import build_job_requests, run_graph
from mapfold.counters import TASK
from mapfold.plan.graph import JobGraph, StepInput, StepSpec
from mapfold.records.batch import Batch
from mapfold.shuffle.joined_rows import JOIN_RULES, JoinColumn, gather_matches
from mapfold.task.joins import BroadcastJoin, ShuffleJoin

pytestmark = pytest.mark.usefixtures("inline_backend")

JOIN_TYPES = ["inner", "left", "right", "full", "semi", "anti"]
TINY_BUDGET = {"mapfold.memory": "128k", "mapfold.workers": 1}


@pytest.fixture
def seven_reducers(monkeypatch):
    """Plan more key ranges than so small an input would get, so that their boundaries fall within hot keys."""
    monkeypatch.setattr("mapfold.driver.reduce_planner.choose_range_count", lambda *arguments: 7)


def group_values(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def join_lists(left, right, how):
    left_groups = group_values(left)
    right_groups = group_values(right)
    rows = []
    for key in sorted({*left_groups, *right_groups}, key=lambda key: (key is not None, key)):
        left_values = left_groups[key]
        right_values = right_groups[key]
        if how == "cogroup":
            rows.append((key, (left_values, right_values)))
        elif how in ("semi", "anti"):
            rows += [(key, value) for value in left_values if bool(right_values) == (how == "semi")]
        else:
            left_values = left_values or [None] * (how in ("right", "full"))
            right_values = right_values or [None] * (how in ("left", "full"))
            rows += [(key, (left_value, right_value)) for left_value in left_values for right_value in right_values]
    return rows


def run_join(left, right, how, downstream=None, conf=TINY_BUDGET):
    job = Job(reducer=ShuffleJoin(how, downstream=downstream), conf=conf)
    return job.run([Input(pairs=left), Input(pairs=right)])


def run_broadcast_join(left, right, how, conf):
    side_job, join_job = build_job_requests([Job(reducers=0, conf=conf), Job(reducers=0, conf=conf)])
    left_input = StepInput(Input(pairs=left), BroadcastJoin(how, "right"))
    steps = [
        StepSpec(side_job, [StepInput(Input(pairs=right))]),
        StepSpec(join_job, [left_input], side_inputs={"right": 0}),
    ]
    return list(run_graph(JobGraph(steps))[1].read())


def store_sorted(pairs, **job_options):
    [job] = build_job_requests([Job(conf={"mapfold.memory": "64k", "mapfold.workers": 1}, **job_options)])
    return run_graph(JobGraph([StepSpec(job, [StepInput(Input(pairs=pairs))], is_sorted=True)]))[0]


def count_mapped_records(result):
    return result.counters.get(TASK, {}).get("MAP_INPUT_RECORDS", 0)


KEY_FACTORIES = [int, "key {}".format, lambda number: ("x" * 20, number), Decimal, lambda number: number or None]
VALUE_FACTORIES = [int, str, lambda index: (index, "a"), lambda index: {"index": index}, lambda index: [index]]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "how"), list(enumerate([*JOIN_TYPES, "cogroup"])))
def test_a_join_equals_nested_loops(seed, how, seven_reducers):
    generator = random.Random(seed)
    make_key = KEY_FACTORIES[seed % len(KEY_FACTORIES)]
    # Key 7 is hot on the left, 20 on the right and 33 on both. Keys 101 and 102 are hot, and on one side only.
    left_keys = [7] * 500 + [20] * 2 + [33] * 30 + [101] * 300 + generator.choices(range(60), k=60)
    right_keys = [7] * 2 + [20] * 500 + [33] * 30 + [102] * 300 + generator.choices(range(60), k=60)
    sides = []
    for keys in left_keys, right_keys:
        generator.shuffle(keys)
        make_value = generator.choice(VALUE_FACTORIES)
        sides.append([(make_key(key), make_value(index)) for index, key in enumerate(keys)])
    assert list(run_join(*sides, how).read()) == join_lists(*sides, how)


def test_both_sides_of_a_key_may_exceed_the_budget():
    left = [(1, str(index) * 1000) for index in range(10)] + [(0, "a")]
    right = [(1, str(index) * 1000) for index in range(40)] + [(2, "b")]
    conf = {"mapfold.memory": "16k", "mapfold.workers": 1}
    assert list(run_join(left, right, "full", conf=conf).read()) == join_lists(left, right, "full")


@pytest.mark.slow
def test_a_hot_key_is_spread_over_reducers(seven_reducers):
    def tag_with_task(key, values):
        yield mapfold.context().task_id, None

    hot_side = [(0, index) for index in range(700)]
    for sides in (hot_side, [(0, "a")]), ([(0, "a")], hot_side):
        row_counts = [len(rows) for rows in group_values(run_join(*sides, "inner", tag_with_task).read()).values()]
        assert row_counts == pytest.approx([100] * 7, rel=0.05)


@pytest.mark.parametrize("right_key", ["1", 1.0])
def test_key_types_must_agree_across_sides(right_key):
    with pytest.raises(mapfold.JobFailed, match=rf"1 \(int\) and {right_key!r}"):
        run_join([(1, "a")], [(right_key, "b")], "inner")
    with pytest.raises(mapfold.JobFailed, match=rf"{right_key!r} .* and 1 \(int\)"):
        run_broadcast_join([(1, "a")], [(right_key, "b")], "inner", {})
    with pytest.raises(mapfold.JobFailed, match=rf"{right_key!r} .* and 1 \(int\)"):
        Job(reducer=ShuffleJoin("inner")).run([Input(pairs=[(1, "a")]), Input(store_sorted([(right_key, "b")]))])


@pytest.mark.parametrize(
    ("how", "memory"), [("inner", "1g"), ("left", "1g"), ("semi", "1g"), ("left", "64k"), ("anti", "64k")]
)
def test_a_broadcast_join_keeps_the_input_order_in_memory_and_on_disk(how, memory):
    generator = random.Random(how)
    left = [(generator.randrange(40) or None, index) for index in range(100)]
    right = [(generator.randrange(30) or None, (index, "x" * 50)) for index in range(100)]
    expected_rows = [row for pair in left for row in join_lists([pair], right, how)]
    assert run_broadcast_join(left, right, how, {"mapfold.memory": memory, "mapfold.workers": 1}) == expected_rows


def test_a_sorted_intermediate_is_merged_without_maps():
    left = [(index % 50 if index % 3 == 0 else 25, index) for index in range(300)]
    right = [(index, str(index)) for index in range(20, 60)]
    stored_left = Input(store_sorted(left))
    joined = Job(reducer=ShuffleJoin("full"), conf=TINY_BUDGET).run([stored_left, Input(pairs=right)])
    assert list(joined.read()) == join_lists(left, right, "full")
    assert count_mapped_records(joined) == len(right)
    counted = Job(reducer=reducers.count).run(stored_left)
    assert list(counted.read()) == sorted((key, len(values)) for key, values in group_values(left).items())
    assert count_mapped_records(counted) == 0


def test_an_intermediate_that_is_not_in_fact_sorted_is_shuffled():
    stored = store_sorted([(index, index) for index in range(9)], reducer=lambda key, values: [(-key, key)])
    assert list(Job().run(stored).read()) == [(-index, index) for index in reversed(range(9))]


def test_a_joined_batch_is_freed_without_the_cycle_collector():
    batch = Batch.from_columns([1], ["a"])
    values_reference = weakref.ref(batch.values)
    gc.disable()
    try:
        list(gather_matches(np.array([[0, 1, 0, 1]]), JOIN_RULES["inner"], batch, JoinColumn(batch.keys), 1024))
        del batch
        assert values_reference() is None
    finally:
        gc.enable()


@pytest.mark.servers
def test_a_side_that_is_persisted_on_s3_is_merged_or_broadcast():
    assert os.environ["AWS_ENDPOINT_URL"] == os.environ["MAPFOLD_TEST_S3"]
    left = [(index % 70, index) for index in range(5000)]
    right = [(index, str(index)) for index in range(50)]
    stored_right = Dataset.from_items(right).reduce_by_key(max).persist(f"s3://mapfold/{uuid.uuid4().hex}")
    joined = Dataset.from_items(left).join(stored_right)
    assert joined.collect() == join_lists(left, right, "inner")
    assert joined.count() == len(join_lists(left, right, "inner"))
