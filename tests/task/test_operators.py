"""Every type of user code resolves to one `Operator`, and an operator can be passed to a job directly."""

import numpy as np
import pyarrow as pa
import pytest

from helpers import run_and_read, sum_counts
from mapfold import JobFailed, Mapper, Reducer, batch, reducers
from mapfold.records.batch import Batch, as_batch
from mapfold.shuffle.grouping import GroupBatch
from mapfold.task.operators import resolve_operator, resolve_shuffle_operators
from mapfold.task.progress_counter import ProgressCounter
from mapfold.task.values import iter_group_values
from mapfold.udf.base import UserCode
from mapfold.udf.operator import Operator


class ReversingOperator(Operator):
    def run(self, batches, emit, context):
        for input_batch in map(as_batch, batches):
            source_rows = list(reversed(range(len(input_batch))))
            emit(Batch(input_batch.keys.take(source_rows), input_batch.values.take(source_rows)), source_rows)


@pytest.mark.parametrize(
    ("code", "expected_name", "is_stateful"),
    [
        (None, "IdentityOperator", False),
        (sum_counts, "sum_counts", False),
        (batch(sum_counts), "sum_counts", False),
        (reducers.sum, "mapfold.reducers.sum", False),
        (Mapper, "Mapper", True),
        (Reducer(), "Reducer", True),
        (ReversingOperator(), "ReversingOperator", True),
    ],
)
def test_an_operator_declares_its_name_and_statefulness(code, expected_name, is_stateful):
    operator = resolve_operator(code)
    assert operator.name == expected_name
    assert (operator.find_mutable_state() is not None) == is_stateful


@pytest.mark.parametrize(
    ("code", "is_self_combining", "has_user_combiner"),
    [
        (UserCode(reducer=reducers.mean), True, False),
        (UserCode(combiner=reducers.mean, reducer=reducers.mean), True, False),
        (UserCode(combiner=reducers.mean, reducer=reducers.mean, sort_values=True), False, False),
        (UserCode(combiner=sum_counts, reducer=reducers.sum), False, True),
        (UserCode(reducer=sum_counts), False, False),
    ],
)
def test_a_built_in_reducer_is_its_own_default_combiner(code, is_self_combining, has_user_combiner):
    operators = resolve_shuffle_operators(code)
    assert operators.is_self_combining == is_self_combining
    assert operators.has_user_combiner == has_user_combiner


def test_source_rows_attribute_a_downstream_error_to_its_input_record(inline_backend):
    with pytest.raises(JobFailed, match="sum of None") as exc_info:
        run_and_read([("a", None), ("b", 1), ("c", 2)], mapper=ReversingOperator(), reducer=reducers.sum)
    assert exc_info.value.failure.record == "('a', None)"


def test_reading_each_value_counts_as_progress():
    progress = ProgressCounter()
    groups = GroupBatch(pa.nulls(1), np.array([0, 3]), Batch(pa.nulls(3), pa.array([7, 8, 9])))
    [values] = iter_group_values(groups, progress)
    samples = [progress.sample_count() for _ in range(2) for _ in values]
    assert samples == sorted(set(samples))
    assert progress.sample_count() == samples[-1]
