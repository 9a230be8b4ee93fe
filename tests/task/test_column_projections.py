"""Steps that run on whole columns, and folds that run in place, give the results of their record functions."""

import operator
from datetime import date
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pytest

from helpers import run_on_pairs
from mapfold import Job, JobFailed, reducers
from mapfold.jit.proofs.binary_folds import find_binary_fold
from mapfold.records.batch import Batch
from mapfold.records.column_types import make_tuple_column
from mapfold.task.fusion.code_generator import generate_function
from mapfold.task.fusion.explain import describe_compilation
from mapfold.task.fusion.operators import fuse_steps
from mapfold.task.fusion.projection import project_batch
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind

pytestmark = pytest.mark.usefixtures("inline_backend")

ORDERS = pa.table(
    {
        "id": pa.array([1, 2, 3], pa.int32()),
        "name": ["Ann", None, "bob"],
        "day": [date(2026, 1, day) for day in (1, 2, 3)],
        "price": [Decimal("1.50"), None, Decimal("0.25")],
        "tags": [["a"], [], ["b", "c"]],
        "data": pa.array([b"x", b"", None], pa.large_binary()),
    }
)
ROWS = ORDERS.to_struct_array().combine_chunks()
JOINED_BATCH = Batch(pa.array(["a", "b", "c"]), make_tuple_column([ROWS, pa.array([{"id": 7, "city": "Oslo"}] * 3)]))


def create_chain(*steps, source=Layout.PAIR, target=Layout.PAIR):
    return StepChain(tuple(Step(StepKind(kind), *function) for kind, *function in steps), source, target)


def unpack_sides(pair):
    """Return the city and some fields of an order."""
    key, (order, customer) = pair
    return customer["city"], (key, order["price"], order.get("data"), 1)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [("map", unpack_sides)],
        [("map_values", lambda sides: {**sides[0], "extra": None, **sides[1]})],
        [("values",), ("map", lambda sides: sides[1] | sides[0]), ("key_by", operator.itemgetter("day", "id"))],
        [("map", lambda pair: (pair[1][0]["name"], (*pair[1], pair + pair[1])))],
    ],
)
def test_a_rearrangement_runs_on_columns(steps):
    chain = create_chain(*steps)
    keys, values, selector = project_batch(chain, JOINED_BATCH)
    function = generate_function(chain)
    assert selector is None
    assert repr(list(Batch(keys, values))) == repr([pair for record in JOINED_BATCH for pair in function(*record)])


@pytest.mark.parametrize(
    "step",
    [
        ("map_values", lambda sides: sides[2]),
        ("map_values", lambda sides: sides[0]["missing"]),
        ("map_values", lambda sides: {"sides": sides}),
        ("map_values", lambda sides: {"0": sides[0]}),
        ("map", lambda pair: (*pair, 1)),
        ("key_by", lambda pair: pair[1][0]["tags"]),
        ("filter", lambda pair: pair[1][0].pop("id")),
        ("filter", lambda pair: pair[1][0]["tags"].append(1) is None),
    ],
)
def test_an_error_a_mutation_or_a_type_without_a_column_needs_the_record_function(step):
    assert project_batch(create_chain(step), JOINED_BATCH) is None


@pytest.mark.parametrize("mode", ["off", pytest.param("on", marks=pytest.mark.slow)])
def test_filtered_rows_with_computed_keys_are_gathered_from_their_columns(mode):
    steps = [("filter", lambda row: row["name"] is not None), ("key_by", lambda row: row["name"].lower())]
    chain = create_chain(*steps, source=Layout.VALUE)
    assert project_batch(chain, Batch(pa.nulls(3), ROWS)).keys is None
    result = Job(mapper=fuse_steps(chain), conf={"mapfold.jit": mode}).run(ORDERS)
    assert list(result.read()) == [(row["name"].lower(), row) for row in ORDERS.to_pylist() if row["name"]]
    with pytest.raises(JobFailed, match=r"step:   key_by\(<lambda>\).*\n  element: \{.*'id': 2"):
        Job(mapper=fuse_steps(create_chain(steps[1], source=Layout.VALUE)), conf={"mapfold.jit": mode}).run(ORDERS)


def add_values(first, second):
    """Return the sum."""
    return second + first


@pytest.mark.parametrize(
    ("function", "expected_fold"),
    [
        (operator.add, (reducers.sum, None)),
        (add_values, (reducers.sum, None)),
        (lambda a, b: min(a, b), (reducers.min, None)),
        (lambda a, b: (a[0] + b[0], a[1] + b[1]), (reducers.sum, 2)),
        (lambda a, b: (a[1] + b[1], a[0] + b[0]), None),
        (lambda a, b: a + a, None),
        (lambda a, b: a - b, None),
        (lambda a, b, max=min: max(a, b), None),
    ],
)
def test_only_a_real_fold_is_proved(function, expected_fold):
    assert find_binary_fold(function) == expected_fold


@pytest.mark.parametrize("values", [[2**62] * 3, [-0.0, -0.0], [0.5, 1e16, -1e16], [True], ["a", "b"], [(1,), (2,)]])
def test_reduce_by_key_has_the_result_of_its_function_for_any_type(values):
    fold = fuse_steps(create_chain(("reduce_by_key", operator.add)))
    result = run_on_pairs([("key", value) for value in values], combiner=fold, reducer=fold)
    assert repr(list(result.read())) == repr([("key", reduce(operator.add, values))])


def test_a_plan_predicts_what_is_compiled():
    compilable_chain = create_chain(("flat_map", lambda line: line.split()), ("key_by", len), source=Layout.VALUE)
    assert describe_compilation(fuse_steps(compilable_chain)) == "compiled for large input"
    assert describe_compilation(fuse_steps(create_chain(("map", print)))) == "probably interpreted (a call of `print`)"
