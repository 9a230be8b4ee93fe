"""`top`, the distinct counts and `quantiles` equal their plain Python definitions, however the values are divided."""

import math
import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest

from helpers import TINY_BUDGET, run_and_read
from mapfold import Job, reducers
from mapfold.errors import JobFailed
from mapfold.records.batch import Batch, as_column
from mapfold.records.columns import to_list
from mapfold.shuffle.grouping import SpillableGroup
from mapfold.udf import quantiles

pytestmark = pytest.mark.usefixtures("inline_backend")

VALUE_GENERATORS = {
    "integers": lambda generator: generator.randrange(-(2**40), 2**40),
    "repeated floats": lambda generator: generator.randrange(-50, 50) / 4,
    "dates": lambda generator: date(2020, 1, 1) + timedelta(generator.randrange(700)),
    "mixed numbers": lambda generator: generator.choice([generator.randrange(500), generator.randrange(500) + 0.5]),
}


def compute_quantiles(values, percentages):
    sorted_values = sorted(values)
    return tuple(sorted_values[max(math.ceil(percentage * len(values) / 100) - 1, 0)] for percentage in percentages)


def reduce_large_group(reducer, values, directory):
    group = SpillableGroup(directory, 0)
    for start in range(0, len(values), 97):
        group.append(Batch.from_columns(0, values[start : start + 97]))
    [result] = to_list(reducer.fold_large_group(group, directory, 0))
    return result


@pytest.mark.parametrize("conf", [{}, pytest.param(TINY_BUDGET, marks=pytest.mark.slow)], ids=["in memory", "spilled"])
def test_jobs_match_plain_python(conf):
    generator = random.Random(1)
    pairs = [(int(generator.paretovariate(1)), (generator.randrange(40), index)) for index in range(600)]
    groups = {key: [value for other_key, value in pairs if other_key == key] for key in sorted(dict(pairs))}
    for reducer, reduce_values in [
        (reducers.top(3, key=lambda value: value[0]), lambda values: sorted(values, key=lambda value: -value[0])[:3]),
        (reducers.count_distinct, len),
        (reducers.approx_count_distinct, len),
        (reducers.quantiles([0, 0.5]), lambda values: compute_quantiles(values, [0, 50])),
    ]:
        actual = run_and_read(pairs, 200, reducer=reducer, conf=conf)
        assert actual == [(key, reduce_values(values)) for key, values in groups.items()]


@pytest.mark.parametrize("value_kind", VALUE_GENERATORS)
def test_a_group_has_the_same_result_in_memory_and_on_disk(value_kind, tmp_path, monkeypatch):
    monkeypatch.setattr(quantiles, "_SAMPLE_SIZE", 8)
    generator = random.Random(2)
    values = [VALUE_GENERATORS[value_kind](generator) for _ in range(1500)]
    for reducer, expected in [
        (reducers.quantiles(1, 0.07, 0.5, 0), compute_quantiles(values, [100, 7, 50, 0])),
        (reducers.count_distinct, len(set(values))),
    ]:
        column = reducer.prepare(as_column(values, len(values)))
        assert repr(to_list(reducer.fold(column, np.zeros(len(values), int), 1))) == repr([expected])
        assert repr(reduce_large_group(reducer, values, tmp_path)) == repr(expected)


@pytest.mark.slow
def test_distinct_values_follow_pythons_equality_in_any_column_type():
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    values = [1, 2**63, "1", "é", 1.0, True, Decimal("1.0"), np.int8(1), 2.0**63, 0.5, Decimal("0.50"), 0, -0.0, "é"]
    values += [b"1", None, (1,), (1.0,), ("1",), (), "\udc80", math.inf, UUID(int=1), frozenset([1]), timedelta(1)]
    values += [noon, noon.astimezone(timezone(timedelta(hours=2))), noon.replace(tzinfo=None), noon.date()]
    pairs = [(0, value) for value in [*values, math.nan, -math.nan]]
    for reducer in reducers.count_distinct, reducers.approx_count_distinct:
        assert run_and_read(pairs, 1, reducer=reducer) == [(0, len(set(values)) + 1)]


def test_the_estimate_is_close_and_independent_of_splits_and_order():
    pairs = [(0, f"a value that is too long to keep, number {index % 20_000}") for index in range(30_000)]
    [(_, estimate)] = run_and_read(pairs, 30_000, reducer=reducers.approx_count_distinct)
    assert estimate == pytest.approx(20_000, rel=0.03)
    assert run_and_read(pairs[::-1], 7_300, reducer=reducers.approx_count_distinct) == [(0, estimate)]


def test_nan_is_greatest():
    pairs = [(0, 1.0), (0, math.nan), (0, 2.0)]
    assert repr(run_and_read(pairs, reducer=reducers.top(2))) == "[(0, [nan, 2.0])]"
    assert repr(run_and_read(pairs, reducer=reducers.quantiles(0.5, 1))) == "[(0, (2.0, nan))]"


@pytest.mark.parametrize(
    ("reducer", "values", "message"),
    [
        (reducers.top(1), [1, "a"], r"top of \[1, 'a'\]"),
        (reducers.top(1, key=lambda row: row["size"]), [{"size": 1}, {"name": 2}], r"(?s)KeyError.*\{'name': 2\}"),
        (reducers.count_distinct, [[1]], r"cannot count \[1\]"),
        (reducers.quantiles(0.5), [1, None], "quantiles of None"),
        (reducers.quantiles(0.5), [1, "a"], r"quantiles of \[1, 'a'\]"),
    ],
)
def test_an_unusable_value_is_named(reducer, values, message):
    with pytest.raises(JobFailed, match=message):
        run_and_read([(0, value) for value in values], reducer=reducer)


@pytest.mark.parametrize(
    ("create_job", "message"),
    [
        (lambda: Job(reducer=reducers.top), r"call mapfold.reducers.top\(...\)"),
        (lambda: Job(reducer=reducers.top(0)), "at least 1"),
        (lambda: Job(reducer=reducers.top(1, key="size")), "must be a function"),
        (lambda: Job(reducer=reducers.quantiles(50)), "from 0 to 1, not 50"),
        (lambda: Job(reducer=reducers.quantiles()), "at least one"),
        (lambda: Job(combiner=reducers.count_distinct, reducer=reducers.count_distinct), "cannot be a combiner"),
    ],
)
def test_invalid_arguments_are_refused_before_any_task(create_job, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create_job()
