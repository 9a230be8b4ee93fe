"""Built-in reducers neither overflow nor round, however their values are combined."""

import decimal
import math
from collections import Counter, namedtuple
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from helpers import run_and_read
from mapfold import reducers
from mapfold.errors import JobFailed
from mapfold.records.batch import as_column
from mapfold.records.columns import to_list

AMOUNT = Decimal("12345678901234567890.123456789012345678")
Point = namedtuple("Point", "x y")


def assert_reduces_to(reducer, values, expected):
    """Assert that `reducer` folds `values` to `expected`, both directly and reversed with pairs combined first."""
    indices = np.arange(len(values))
    for ordered_values, group_indices in (values, indices), (values[::-1], indices // 2):
        combined_result = reducer.fold(
            reducer.prepare(as_column(ordered_values, len(ordered_values))), group_indices, group_indices[-1] + 1
        )
        actual = reducer.finish(reducer.fold(combined_result, np.zeros(len(combined_result), int), 1))
        assert repr(to_list(actual)) == repr([expected])


@pytest.mark.parametrize(
    ("values", "expected_sum", "expected_mean"),
    [
        ([np.array([200], np.uint8)] * 3, np.array([600]), np.array([200.0])),
        ([np.array([[-128]], np.int8)] * 3, np.array([[-384]]), np.array([[-128.0]])),
        ([np.array([True, False])] * 3, np.array([3, 0]), np.array([1.0, 0.0])),
        ([np.array([60000], np.float16)] * 3, np.array([180000.0]), np.array([60000.0])),
        ([np.array([2**63], np.uint64)] * 3, np.array([3 * 2**63], object), np.array([2.0**63])),
        ([np.array([2**62])] * 2 + [np.array([-(2**62)])] * 2, np.array([0]), np.array([0.0])),
        ([pd.Series([200], dtype="uint8")] * 3, pd.Series([600]), pd.Series([200.0])),
        ([np.uint8(200)] * 3, 600, 200.0),
        ([AMOUNT] * 3, Decimal("37037036703703703670.370370367037037034"), AMOUNT),
        ([Decimal("1e40"), Decimal("0.1"), Decimal("-1e40"), 0], Decimal("0.1"), Decimal("0.025")),
        ([Decimal(1), 0, 0], Decimal(1), Decimal(1) / 3),
        ([np.timedelta64(2, "ns")] * 3, np.timedelta64(6, "ns"), np.timedelta64(2, "ns")),
        ([pd.Timedelta(2, "ns")] * 3, pd.Timedelta(6, "ns"), pd.Timedelta(2, "ns")),
        ([np.timedelta64(1, "s"), np.timedelta64(2, "s")], np.timedelta64(3, "s"), np.timedelta64(1500000, "us")),
        ([timedelta(1), timedelta(2)], timedelta(3), timedelta(1.5)),
        ([(1, (0.5, True)), (2, (1.0, True)), (3, (0.0, True))], (6, (1.5, 3)), (2.0, (0.5, 1.0))),
        ([(1, 2**62, 0.5)] * 4, (4, 2**64, 2.0), (1.0, 2.0**62, 0.5)),
        ([Point(1, AMOUNT), Point(3, AMOUNT.copy_negate())], Point(4, 0 * AMOUNT), Point(2.0, 0 * AMOUNT)),
        ([Counter(a=-1), Counter(a=-1), Counter(a=5)], Counter(a=3), Counter(a=1.0)),
    ],
)
def test_sum_and_mean_are_exact(values, expected_sum, expected_mean):
    assert_reduces_to(reducers.sum, values, expected_sum)
    assert_reduces_to(reducers.mean, values, expected_mean)


def test_decimal_sum_ignores_the_context_precision(inline_backend):
    with decimal.localcontext(prec=3):
        assert run_and_read([(0, Decimal("1000.01"))] * 3, 2, reducer=reducers.sum) == [(0, Decimal("3000.03"))]


@pytest.mark.parametrize(
    "ascending_values",
    [
        [Decimal(1), Decimal(2), Decimal("NaN")],
        [np.float32(-0.0), np.float32(0), np.float32("nan")],
        [np.datetime64(1, "ns"), np.datetime64(2, "ns"), np.datetime64("NaT", "ns")],
        [pd.Timestamp(1), pd.Timestamp(2), pd.NaT],
        [(1.0, np.ones(2)), (2.0, np.ones(2)), (math.nan, np.ones(2))],
    ],
)
def test_nan_and_nat_are_greatest_in_any_order(ascending_values):
    assert_reduces_to(reducers.min, ascending_values, ascending_values[0])
    assert_reduces_to(reducers.max, ascending_values, ascending_values[-1])


def test_min_and_max_of_arrays_are_elementwise():
    floats = [np.array(row, np.float16) for row in ([1, math.nan, 0], [3, 2, -0.0], [2, 5, 0])]
    assert_reduces_to(reducers.min, floats, np.array([1, 2, -0.0], np.float16))
    assert_reduces_to(reducers.max, floats, np.array([3, math.nan, 0], np.float16))
    assert_reduces_to(reducers.max, [np.uint8([1, 200]), np.uint8([9, 2])], np.uint8([9, 200]))


def test_an_overflow_in_one_field_leaves_the_running_sums_of_the_others_unchanged():
    accumulator = reducers.sum.create_accumulator()
    assert accumulator.add(as_column([(0.5, 1, 2**62)], 1), np.int32([0]), 1)
    assert not accumulator.add(as_column([(0.5, 1, 2**62)] * 2, 2), np.int32([0, 1]), 2)
    assert to_list(accumulator.get_results()) == [(0.5, 1, 2**62)]


@pytest.mark.parametrize(
    ("values", "message"), [([(1, 2), (1, 2, 3)], "different lengths, 2 and 3"), ([(1, 2), (1, None)], "sum of None")]
)
def test_tuples_that_cannot_be_added_are_an_error(inline_backend, values, message):
    with pytest.raises(JobFailed, match=message):
        run_and_read([(0, value) for value in values], reducer=reducers.sum)
