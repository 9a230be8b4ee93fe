"""The fold kernels match Python's `sum`, `min` and `max` of each group."""

from itertools import accumulate

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.fold import add_floats, add_integers, update_extrema

GROUP_COUNT = 3
CODES = st.integers(0, GROUP_COUNT - 1)
INTEGERS = st.integers(-9, 9) | st.sampled_from([2**63 - 1, -(2**63), 2**62])


def split_pairs(pairs, dtype):
    """Return the codes and the values of `pairs` as arrays, and the list of each group's values."""
    groups = [[value for code, value in pairs if code == group_index] for group_index in range(GROUP_COUNT)]
    return np.array([code for code, _ in pairs], np.int32), np.array([value for _, value in pairs], dtype), groups


@given(st.lists(st.tuples(CODES, INTEGERS), max_size=12))
def test_integers_are_added_or_rolled_back_on_overflow(pairs):
    codes, values, groups = split_pairs(pairs, np.int64)
    totals = np.ones(GROUP_COUNT, np.int64)
    is_in_range = all(-(2**63) <= total < 2**63 for group in groups for total in accumulate(group, initial=1))
    assert add_integers(codes, values, totals) == is_in_range
    assert totals.tolist() == [1 + sum(group) * is_in_range for group in groups]


@given(st.lists(st.tuples(CODES, st.floats()), max_size=12))
def test_floats_are_added_in_order(pairs):
    codes, values, groups = split_pairs(pairs, np.float64)
    totals = np.zeros(GROUP_COUNT)
    add_floats(codes, values, totals)
    assert repr(totals.tolist()) == repr([[*accumulate(group, initial=0.0)][-1] for group in groups])


@given(st.lists(st.tuples(CODES, INTEGERS), max_size=12), st.sampled_from([min, max]))
def test_extrema_match_python(pairs, select_extremum):
    codes, values, groups = split_pairs(pairs, np.int64)
    extrema = np.zeros(GROUP_COUNT, np.int64)
    update_extrema(codes, values, extrema, select_extremum is min)
    assert extrema.tolist() == [select_extremum([0, *group]) for group in groups]
