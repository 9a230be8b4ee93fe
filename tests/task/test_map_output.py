"""The map-side optimizations of key functions and combiners do not change the output."""

from operator import itemgetter

import numpy as np
import pytest

from helpers import TASK_COUNTERS, collect_values, run_and_read, run_on_pairs
from mapfold import batch


@pytest.mark.parametrize(
    "field_index", [0, pytest.param(-2, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "fields", [("b", "a", None), (2**70, 1, 5), ((2, "x"), (1, "y")), (0.0, -0.0), ("\udc80", "a")]
)
def test_itemgetter_groups_like_the_equivalent_lambda(inline_backend, field_index, fields):
    pairs = [((field, number), number) for field in fields for number in (2, 1)]
    actual = run_and_read(pairs, group_key=itemgetter(field_index), reducer=collect_values)
    expected = run_and_read(pairs, group_key=lambda key: key[field_index], reducer=collect_values)
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize("are_values_constant", [pytest.param(True, marks=pytest.mark.slow), False])
def test_the_combiner_skips_small_groups_in_a_large_buffer(inline_backend, are_values_constant):
    keys = np.random.default_rng(1).permutation(np.concatenate([np.arange(3000) // 3, 1000 + np.arange(100_000) % 7]))
    values = np.ones_like(keys) if are_values_constant else np.arange(len(keys))

    def emit_first_and_last(key, values):
        first_value, *other_values = values
        yield key, first_value
        yield key, other_values[-1]

    result = run_on_pairs(
        [(0, 0)], mapper=batch(lambda *_: (keys, values)), combiner=emit_first_and_last, reducer=collect_values
    )
    assert result.counters[TASK_COUNTERS]["COMBINE_INPUT_RECORDS"] == 100_000
    for key, actual in result.read():
        expected = values[keys == key].tolist()
        if key < 1000:
            assert actual == expected
        else:
            assert (actual[0], actual[-1], sorted(actual)) == (expected[0], expected[-1], actual)


@pytest.mark.slow
def test_distinct_keys_bypass_the_combiner_early_and_keep_their_order(inline_backend):
    def emit_distinct_keys(*_):
        yield np.concatenate([np.arange(200_000), np.zeros(100, int)]), np.arange(200_100)

    def reject_call(key, values):
        raise AssertionError

    def select_first_group(keys, values):
        return (keys[:1], values[:1]) if keys[0].as_py() == 0 else None

    conf = {"mapfold.memory": "96m", "mapfold.workers": 1}
    actual = run_and_read(
        [(0, 0)], mapper=batch(emit_distinct_keys), combiner=reject_call, reducer=batch(select_first_group), conf=conf
    )
    assert actual == [(0, [0, *range(200_000, 200_100)])]
