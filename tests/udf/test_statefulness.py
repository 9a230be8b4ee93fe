"""Static analysis finds the state that a reducer can keep in its variables, and accepts a pure reducer."""

import collections
import functools
import itertools
import logging
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import pytest

import helpers
import mapfold
from helpers import sum_counts
from mapfold.task.operators import find_mutable_state

TABLE = {}
COUNT = 0
PATTERN = re.compile("a")
WORDS = frozenset("ab")
LOGGER = logging.getLogger("test")


class ImmutablePoint(NamedTuple):
    x: int


@dataclass
class MutableRow:
    x: int


class CallableCountingReducer:
    count = 0

    def __call__(self, key, values):
        return None


class ClassLevelCounter:
    @classmethod
    def increment_number(cls):
        cls.last_number = getattr(cls, "last_number", 0) + 1


class InstanceCounter:
    instance_count = 0

    def __init__(self):
        type(self).instance_count += 1


@functools.cache
def get_shared_list():
    return []


def increment_global(key, values):
    global COUNT
    COUNT += 1


def increment_class_variable(key, values):
    CallableCountingReducer.count += 1


def increment_module_variable(key, values):
    helpers.TASK_COUNTERS += "x"


def increment_function_attribute(key, values):
    increment_function_attribute.calls = getattr(increment_function_attribute, "calls", 0) + 1


def make_counting_closure():
    count = 0

    def count_groups(key, values):
        nonlocal count
        count += 1

    return count_groups


def make_closure_over(value):
    return lambda key, values: [(key, value)]


def reduce_without_state(key, values):
    LOGGER.debug("%s", key)
    mapfold.context().counter("a", "b").increment()
    word_counts = collections.Counter(word for word in values if word in WORDS and PATTERN.match(word))
    row = MutableRow(2)
    row.x += 1
    yield key, (math.sqrt(len(word_counts)), ImmutablePoint(1), row, list(sum_counts(key, [COUNT])))


@pytest.mark.parametrize(
    "reducer",
    [
        *[
            mapfold.Reducer,
            mapfold.Reducer(),
            CallableCountingReducer(),
            CallableCountingReducer().__call__,
            make_counting_closure(),
        ],
        *[
            increment_global,
            increment_class_variable,
            increment_module_variable,
            increment_function_attribute,
            mapfold.batch(increment_global),
        ],
        *[make_closure_over([]), make_closure_over(itertools.count().__next__), make_closure_over(((), {}))],
        functools.partial(lambda visited_keys, key, values: None, set()),
        lambda key, values, visited_keys=[]: None,
        lambda key, values: (TABLE.get(value) for value in values),
        lambda key, values: increment_global(key, values),
        lambda key, values: helpers.TINY_BUDGET,
        lambda key, values: ClassLevelCounter.increment_number(),
        lambda key, values: InstanceCounter(),
        lambda key, values: get_shared_list().append(key),
        lambda key, values: globals().update(COUNT=1),
    ],
)
def test_stateful_reducer_is_detected(reducer):
    assert find_mutable_state(reducer)


@pytest.mark.parametrize(
    "reducer",
    [
        None,
        sum_counts,
        reduce_without_state,
        mapfold.reducers.sum,
        mapfold.batch(reduce_without_state),
        make_closure_over((1, "a")),
        functools.partial(reduce_without_state),
    ],
)
def test_stateless_reducer_has_no_mutable_state(reducer):
    assert find_mutable_state(reducer) is None
