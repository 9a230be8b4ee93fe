"""The engine's output equals that of a ten-line reference MapReduce, for any budget, split size and worker count."""

import random
from collections import Counter
from operator import itemgetter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import (
    SPLIT_SIZE,
    TASK_COUNTERS,
    TINY_BUDGET,
    collect_values,
    read_parts,
    run_and_read,
    run_on_pairs,
    sum_counts,
    tokenize_line,
)
from mapfold import Descending, Job, context, reducers
from strategies import ANY_VALUE, VALUE_STRATEGIES, draw_key_strategy, make_sort_key


def run_reference_job(pairs, reducer, sort_key=None, group_key=None, sort_values=None):
    """Yield the output of `reducer` for `pairs`, grouped and sorted in memory."""

    def return_key(key):
        return key

    groups = {}
    for key, value in pairs:
        groups.setdefault(make_sort_key((group_key or sort_key or return_key)(key)), []).append((key, value))
    for _, members in sorted(groups.items(), key=itemgetter(0)):
        members.sort(
            key=lambda pair: (
                make_sort_key((sort_key or return_key)(pair[0])),
                make_sort_key(sort_values and sort_values(pair[1])),
            )
        )
        yield from reducer((group_key or return_key)(members[0][0]), [value for _, value in members])


@st.composite
def draw_pairs(draw, keys=None, values=None):
    keys = draw(st.lists(draw(draw_key_strategy()) if keys is None else keys, min_size=1, max_size=30))
    value_strategy = draw(st.sampled_from([ANY_VALUE, *VALUE_STRATEGIES])) if values is None else values
    value_pool = draw(st.lists(value_strategy, min_size=1, max_size=12))
    rng = random.Random(draw(st.integers(0, 999)))
    return [(rng.choice(keys), rng.choice(value_pool)) for _ in range(draw(st.sampled_from([0, 1, 20, 150])))]


JOB_OPTIONS = st.fixed_dictionaries(
    {
        "split_size": st.sampled_from([13, 60, 1000]),
        "conf": st.fixed_dictionaries(
            {
                "mapfold.memory": st.sampled_from(["6k", "30k", "64m"]),
                "mapfold.workers": st.integers(1, 3),
                "mapreduce.task.io.sort.factor": st.sampled_from([2, 5, 100]),
            }
        ),
    }
)


def emit_pair(key, value):
    yield key, value


def emit_all_values(key, values):
    return [(key, value) for value in values]


@pytest.mark.slow
@settings(max_examples=120)
@given(draw_pairs(), JOB_OPTIONS, st.sampled_from([None, emit_pair]), st.sampled_from([None, emit_all_values]))
def test_any_keys_and_values_are_grouped_and_sorted(inline_backend, pairs, job_options, mapper, combiner):
    actual = run_and_read(pairs, mapper=mapper, combiner=combiner, reducer=collect_values, **job_options)
    assert repr(actual) == repr(list(run_reference_job(pairs, collect_values)))


@pytest.mark.slow
@settings(max_examples=15)
@given(draw_pairs(), JOB_OPTIONS, st.integers(1, 4))
def test_each_key_is_in_one_sorted_part(inline_backend, pairs, job_options, reducer_count):
    def tag_with_task_id(key, values):
        yield key, (context().task_id, list(values))

    actual = run_and_read(pairs, reducer=tag_with_task_id, reducers=reducer_count, **job_options)
    positions = [(task, make_sort_key(key)) for key, (task, _) in actual]
    assert positions == sorted(positions)
    merged_groups = sorted(((key, values) for key, (_, values) in actual), key=lambda pair: make_sort_key(pair[0]))
    assert repr(merged_groups) == repr(list(run_reference_job(pairs, collect_values)))


@settings(max_examples=20)
@given(
    draw_pairs(st.tuples(st.sampled_from(["", "a", "A", "a\0"]), st.integers(-2, 11)), st.integers(-5, 5)),
    JOB_OPTIONS,
    st.sampled_from([None, lambda key: (key[0].lower(), Descending(key[1] // 2)), Descending]),
    st.sampled_from([None, itemgetter(0), lambda key: key[1] % 3]),
    st.sampled_from([None, abs, Descending]),
)
def test_secondary_sort_matches_the_reference(inline_backend, pairs, job_options, sort_key, group_key, sort_values):
    sort_options = {"sort_key": sort_key, "group_key": group_key, "sort_values": sort_values}
    assert run_and_read(pairs, reducer=collect_values, **sort_options, **job_options) == list(
        run_reference_job(pairs, collect_values, **sort_options)
    )


PYTHON_REDUCERS = {"sum": sum, "count": len, "min": min, "max": max, "mean": lambda values: sum(values) / len(values)}
NUMBER_STRATEGIES = st.sampled_from(
    [st.integers(-9, 9), st.integers(2**62, 2**64), st.sampled_from([0.5, -2.0, 3, True])]
)


@pytest.mark.slow
@pytest.mark.parametrize("name", PYTHON_REDUCERS)
@settings(max_examples=6)
@given(
    pairs=NUMBER_STRATEGIES.flatmap(lambda numbers: draw_pairs(values=numbers)), job_options=JOB_OPTIONS, data=st.data()
)
def test_built_in_reducers_match_python_builtins(inline_backend, name, pairs, job_options, data):
    extra_options = data.draw(st.sampled_from([{}, {}, {"combiner": emit_all_values}, {"sort_values": float}]))
    actual = run_and_read(pairs, reducer=getattr(reducers, name), **extra_options, **job_options)
    assert repr(actual) == repr(
        list(run_reference_job(pairs, lambda key, values: [(key, PYTHON_REDUCERS[name](values))]))
    )


@pytest.mark.slow
def test_small_budget_causes_spills_merges_and_parallel_reduces(inline_backend):
    [step] = run_on_pairs(
        [(number % 97, number) for number in range(600)], 200, reducer=collect_values, conf=TINY_BUDGET
    ).steps
    assert step.counters[TASK_COUNTERS]["SPILLED_RECORDS"] > 600
    assert step.counters[TASK_COUNTERS]["MERGED_MAP_OUTPUTS"] > 0
    assert step.reduces > 1


@pytest.mark.parametrize(
    "conf",
    [
        {"mapfold.workers": 1},
        pytest.param({"mapfold.memory": "64k", "mapfold.workers": 3, SPLIT_SIZE: 5000}, marks=pytest.mark.slow),
    ],
)
def test_worker_processes_write_the_same_bytes_for_any_settings(write_file, tmp_path, conf):
    rng = random.Random(1)
    lines = [" ".join(f"w{int(rng.paretovariate(0.3)) % 5000}" for _ in range(8)) for _ in range(1500)]
    result = Job(mapper=tokenize_line, combiner=sum_counts, reducer=sum_counts, conf=conf).run(
        write_file("\n".join(lines)), tmp_path / "out"
    )
    word_counts = sorted(Counter(" ".join(lines).split()).items())
    assert b"".join(read_parts(tmp_path / "out").values()).decode() == "".join(
        f"{word}\t{count}\n" for word, count in word_counts
    )
    assert (result.steps[0].reduces > 1) == (SPLIT_SIZE in conf)
