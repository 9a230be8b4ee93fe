"""The chains of typical pipelines compile, and give the results of the interpreter."""

import operator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from jit_harness import assert_batches_equal, assert_compiled_equal, assert_reducer_equal, create_group_batch
from mapfold.records.batch import Batch
from mapfold.records.column_types import make_tuple_column
from mapfold.task.cogroup_batch import CogroupBatch, CogroupSide
from mapfold.task.fusion.code_generator import generate_function
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind
from mapfold.task.progress_counter import ProgressCounter
from mapfold.task.values import create_values_factory

pytestmark = pytest.mark.slow


class Visit(NamedTuple):
    user: str
    page: str


def create_function(*steps, source=Layout.PAIR):
    steps = tuple(Step(StepKind(kind), function) for kind, function in steps)
    return generate_function(StepChain(steps, source, Layout.PAIR))


@pytest.mark.parametrize(
    "function",
    [
        lambda sides: (len(sides[0]), sides[1]["city"] if sides[1] else None),
        lambda sides: {**sides[0], "total": sides[0]["cents"] * 2},
        lambda sides: sides[0] | sides[1] if sides[1] is not None else {},
    ],
)
def test_the_rows_of_a_left_join_are_not_boxed(function):
    orders = pa.array([{"id": 1, "cents": 5}, {"id": None, "cents": 6}])
    batch = Batch(pa.array([1, 2]), make_tuple_column([orders, pa.array([{"id": 3, "city": "Oslo"}, None])]))
    [variant] = assert_batches_equal(create_function(("map_values", function)), [batch], 0).variants
    assert "read_object" not in variant.translation.source


def test_only_an_element_that_is_not_a_pair_deoptimizes():
    function = create_function(("map", lambda line: tuple(line.split())), ("map_values", len), source=Layout.VALUE)
    assert_compiled_equal(function, ["a b", "a", "é cc", "a b c"], 2)


def test_an_accessor_is_a_function():
    steps = ("map", lambda line: Visit(line, line[1:])), ("map", operator.attrgetter("page", "user"))
    assert_compiled_equal(create_function(*steps, source=Layout.VALUE), ["ab", ""], 0)


def test_reducers_fold_vectors_and_build_sets():
    add_vectors = ("reduce_by_key", lambda left, right: tuple(map(operator.add, left, right, strict=True)))
    assert_reducer_equal(create_function(add_vectors), {"a": [(1.0, 2.0)], "b": [(0.5, 1.0)] * 3}, 0)
    assert_reducer_equal(create_function(("map_values", lambda values: sorted(set(values)))), {"a": list("bab")}, 0)


def test_the_rounds_of_a_loop_share_their_code():
    def create_round(base_rank):
        return create_function(("map_values", lambda rank: base_rank / 2 + rank))

    first, second = (assert_compiled_equal(create_round(base_rank), [1.0], 0).variants[0] for base_rank in (0.1, 0.2))
    assert first.run_records is second.run_records


def create_cogroup_side(groups, ranges):
    return CogroupSide(create_group_batch(groups), *np.array(ranges).T)


@pytest.mark.parametrize(
    "function",
    [
        lambda sides: (len(sides[0]), sum(sides[0]), bool(sides[1]), max(sides[0], default=None)),
        lambda sides: [(number, tags[-1]) for number in sides[0] for tags in sides[1]],
        lambda sides: sides[1][0] if sides[1] else next(iter(sides[0])),
    ],
)
def test_the_sides_of_a_cogroup_are_read_from_their_columns(function):
    sides = [
        create_cogroup_side({"earlier": [9], "b": [1, 2], "c": [3]}, [(0, 0), (1, 3), (3, 4)]),
        create_cogroup_side({"a": [["x"]], "c": [["y", "z"]]}, [(0, 1), (0, 0), (1, 2)]),
    ]
    values = [map(create_values_factory(side.groups, ProgressCounter()), *side[1:], strict=True) for side in sides]
    batch = CogroupBatch(["a", "b", "c"], list(zip(*values, strict=True)), sides=sides)
    assert_batches_equal(create_function(("map_values", function)), [batch], 0)
