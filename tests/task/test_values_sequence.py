"""A reducer's `values` behaves like a list, in memory and on disk."""

import bisect
import random
import statistics
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from helpers import run_and_read
from mapfold.records import batch_file
from mapfold.records.batch import Batch
from mapfold.records.columns import make_value_column
from mapfold.shuffle.grouping import GroupBatch, SpillableGroup
from mapfold.task.progress_counter import ProgressCounter
from mapfold.task.values import iter_group_values

ITEMS = {
    "int": [index * 7 % 11 for index in range(50)],
    "float": [index / 4 for index in range(50)],
    "bool": [index % 3 == 0 for index in range(50)],
    "int-and-float": [*range(25), *[0.5] * 25],
    "int-and-str": [1, "a"] * 25,
    "int-and-none": [1, None] * 25,
    "str": [f"{index % 9}\0" for index in range(50)],
    "tuple": [(index % 5, "a") for index in range(50)],
    "dict": [{"n": index % 5} for index in range(50)],
    "list": [[index % 5, 1] for index in range(50)],
}


@pytest.fixture(params=["memory", "disk"])
def create_values(request, tmp_path):
    def create_in_memory_values(items):
        rows = [items[-1], *items, items[0]]
        members = Batch(pa.nulls(len(rows)), make_value_column(rows))
        return list(
            iter_group_values(
                GroupBatch(pa.nulls(3), np.array([0, 1, len(rows) - 1, len(rows)]), members), ProgressCounter()
            )
        )[1]

    return (
        create_in_memory_values if request.param == "memory" else lambda items: create_spilled_values(items, tmp_path)
    )


def create_spilled_values(items, directory):
    group = SpillableGroup(directory, 0)
    for start in range(0, len(items), 7):
        column = make_value_column(items[start : start + 7])
        group.append(Batch(pa.nulls(len(column)), column))
    return next(iter_group_values(GroupBatch(pa.nulls(1), np.array([0, len(items)]), group), ProgressCounter()))


@pytest.mark.parametrize("name", ITEMS)
def test_sequence_operations_match_those_of_a_list(create_values, name):
    items = ITEMS[name]
    values = create_values(items)
    operations = [
        lambda sequence: isinstance(sequence, Sequence),
        lambda sequence: [sequence[index] for index in np.arange(-50, 50)],
        lambda sequence: [sequence[start:stop] for start in (None, 6, 7, -3, 99) for stop in (None, 0, 8, 21, -1)],
        lambda sequence: (sequence[::-1], sequence[3:40:9], list(reversed(sequence))),
        lambda sequence: (items[-1] in sequence, "absent" in sequence, sequence.count(items[3])),
        lambda sequence: (sequence.index(items[4]), sequence.index(items[30], 20), sequence.index(items[-1], -1, 99)),
        lambda sequence: (random.Random(1).choice(sequence), random.Random(1).sample(sequence, 5)),
        np.array,
        np.shape,
        pd.Series,
        pd.DataFrame,
        lambda sequence: pd.DataFrame({"column": sequence}),
    ]
    for operation in operations:
        assert repr(operation(values)) == repr(operation(items))
    for index in 50, -51:
        with pytest.raises(IndexError):
            values[index]
    for start, stop in (0, 50), (9, 3):
        with pytest.raises(ValueError, match="not in sequence"):
            values.index("absent", start, stop)


@pytest.mark.parametrize("name", ["int", "float", "bool", "int-and-float"])
def test_numeric_functions_match_those_on_a_list(create_values, name):
    items = ITEMS[name]
    values = create_values(items)
    assert repr(values.__array__(np.float32)) == repr(np.array(items, np.float32))
    functions = [np.sum, np.max, np.argmax, np.all, np.count_nonzero, np.size, np.median, np.unique, np.cumsum]
    for function in *functions, statistics.median, statistics.stdev, lambda sequence: bisect.bisect(sequence, 3):
        assert repr(function(values)) == repr(function(items))


@pytest.mark.parametrize("name", ["dict", "list"])
def test_mutating_a_value_does_not_affect_later_access(create_values, name):
    values = create_values(ITEMS[name])
    for value in values[3], *values[10:20], *values, values[3]:
        value.clear()
    assert list(values) == ITEMS[name]


def test_indexed_loop_reads_each_block_once_for_each_cursor(tmp_path, monkeypatch):
    offsets = []
    read_block = batch_file.read_block
    monkeypatch.setattr(
        batch_file, "read_block", lambda file, offset: offsets.append(offset) or read_block(file, offset)
    )
    values = create_spilled_values(list(range(700)), tmp_path)
    for index in range(699):
        assert (values[index], values[-1 - index], values[index : index + 2]) == (
            index,
            699 - index,
            [index, index + 1],
        )
    assert len(offsets) <= 200


def test_numpy_reduces_the_values_of_a_job(inline_backend):
    def summarize_values(key, values):
        yield key, (int(np.sum(values)), bool(np.all(values)), values[-1])

    pairs = [(index % 2, index) for index in range(600)]
    assert run_and_read(pairs, reducer=summarize_values) == [(0, (89700, False, 598)), (1, (90000, True, 599))]
