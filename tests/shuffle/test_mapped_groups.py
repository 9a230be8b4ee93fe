"""A batch reducer receives a group that exceeds the memory budget as a memory-mapped array."""

import tracemalloc
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from helpers import TINY_BUDGET, run_and_read
from mapfold import batch
from mapfold.errors import NonRetryableError
from mapfold.records.batch import Batch
from mapfold.records.columns import make_value_column
from mapfold.shuffle.grouping import SpillableGroup
from mapfold.shuffle.mapped_arrays import concatenate_on_disk


@pytest.mark.parametrize("has_large_offsets", [False, True])
@pytest.mark.parametrize(
    ("items", "data_type"),
    [
        ([None], pa.null()),
        ([True, False], pa.bool_()),
        ([1, 2], pa.int64()),
        (["", "é", "abc"], pa.string()),
        ([b"\0", b""], pa.binary()),
        ([datetime(2024, 1, 1)], pa.timestamp("ns", "UTC")),
        ([Decimal("1.5")], pa.decimal128(38, 18)),
        ([UUID(int=1)], pa.uuid()),
        ([["a", None], []], pa.list_(pa.string())),
        ([[]], pa.large_list(pa.string())),
        ([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        ([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
        ([{"a": "x", "b": None}], pa.struct({"a": pa.dictionary(pa.int8(), pa.string()), "b": pa.null()})),
        ([{"a": "x", "b": [True]}, {}], pa.struct({"a": pa.large_string(), "b": pa.list_(pa.bool_())})),
    ],
)
def test_concatenation_preserves_every_layout(tmp_path, items, data_type, has_large_offsets):
    array = pa.array([*items, None] * 15, data_type)[1:]
    slices = [array[:3], array[3:3], array[3:20], array[20:]]
    actual = concatenate_on_disk(slices, data_type, tmp_path, large_offsets=has_large_offsets)
    actual.validate(full=True)
    assert actual.to_pylist() == array.to_pylist()
    assert has_large_offsets or actual.type == data_type


def test_group_on_disk_is_not_loaded_into_memory(tmp_path):
    group = SpillableGroup(tmp_path, 0)
    for index in range(100):
        group.append(Batch(pa.nulls(1), pa.array([f"{index:100000}"])))
    arrow_bytes = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        values = group.concatenate_values()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes + pa.total_allocated_bytes() - arrow_bytes < 2_000_000
    assert list(map(int, values.to_pylist())) == list(range(100))


@batch
def list_values(keys, values):
    return keys, values.to_pylist()


def create_spilled_group(directory, *batches):
    group = SpillableGroup(directory, 0)
    for values in batches:
        group.append(Batch(pa.nulls(len(values)), make_value_column(values)))
    return group


def test_batches_of_none_take_the_type_of_the_group(tmp_path):
    rows = [None, {"index": 0, "name": None}, {"index": 1, "name": "a"}]
    assert create_spilled_group(tmp_path, *([row] for row in rows)).concatenate_values().to_pylist() == rows


def test_group_of_two_types_is_rejected(tmp_path):
    with pytest.raises(NonRetryableError, match=r"\[1, 1.5\]: Arrow would change them"):
        create_spilled_group(tmp_path, [1], [1.5]).concatenate_values()


@pytest.mark.slow
def test_batch_reducer_receives_the_complete_group(inline_backend):
    values = [f"{index:1000}" for index in range(12)]
    assert run_and_read([(0, value) for value in values], reducer=list_values, conf=TINY_BUDGET) == [(0, values)]
