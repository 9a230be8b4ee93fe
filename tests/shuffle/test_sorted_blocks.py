"""Rows pass from sort buffers through sorted runs to a reducer's groups in stable order, in blocks of bounded size."""

import random
import tempfile
from decimal import Decimal
from itertools import batched, groupby, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mapfold
from helpers import TINY_BUDGET, collect_values, run_and_read
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MemoryBudget
from mapfold.counters import Counters
from mapfold.kernels.chunks import enumerate_row_ids
from mapfold.records.batch import Batch, as_column
from mapfold.records.columns import to_list
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes
from mapfold.shuffle.chunked_column import create_chunked_column
from mapfold.shuffle.grouping import SpillableGroup, iter_groups
from mapfold.shuffle.keyed_batch import KeyedBatch
from mapfold.shuffle.reader import Shuffle, ShuffleContext, iter_sorted_blocks
from mapfold.shuffle.run_metadata import KeyRange
from mapfold.shuffle.sort_buffer import SortBuffer
from strategies import ANY_VALUE, VALUE_STRATEGIES

BUDGET = MemoryBudget(worker_memory_bytes=1 << 20, sort_limit_bytes=100_000, merge_limit_runs=100)
SHUFFLE = "mapreduce.job.reduce.shuffle.consumer.plugin.class"


def write_runs(directory, pairs, *, sort_values=False, get_partition=None, budget=BUDGET):
    sort_buffer = SortBuffer(directory, {}, budget, Counters())
    for batch_pairs in batched(pairs, 300, strict=False):
        batch = Batch.from_columns(*map(list, zip(*batch_pairs, strict=True)))
        order = None
        if sort_values:
            is_numeric = batch.values.type in (pa.int64(), pa.float64()) and not batch.values.null_count
            order = batch.values if is_numeric else encode_keys(batch.values, KeyTypes())
        partitions = get_partition and np.array([get_partition(*pair) for pair in batch_pairs])
        sort_buffer.add(KeyedBatch.from_batch(batch, encode_keys(batch.keys, KeyTypes()), order), partitions)
    sort_buffer.spill()
    return sort_buffer.runs


def read_blocks(directory, runs, partition=0, budget=BUDGET):
    context = ShuffleContext(Configuration(), runs, KeyRange(partition), directory, budget, Counters(), lambda *_: None)
    return iter_sorted_blocks(Shuffle(context))


def read_groups(directory, runs, partition=0):
    """Return the key and the pairs of each group."""
    groups = []
    for batch in iter_groups(read_blocks(directory, runs, partition), directory, limit_bytes=1000):
        pairs = [pair for members in batch.iter_member_batches() for pair in members]
        groups += zip(to_list(batch.keys), [pairs[start:stop] for start, stop in pairwise(batch.offsets)], strict=True)
    return groups


def group_pairs(pairs, sort_values=False):
    sorted_pairs = sorted(pairs, key=lambda pair: (pair[0], sort_values and (pair[1] is not None, pair[1])))
    return [(key, list(members)) for key, members in groupby(sorted_pairs, key=lambda pair: pair[0])]


@settings(max_examples=18)
@given(
    make_key=st.sampled_from(
        [
            lambda number: f"user-{number}" if number != 3 else "",
            lambda number: number - 5,
            lambda number: (number % 7, str(number)),
            lambda number: Decimal(number // 2) * Decimal("1.0" if number % 2 else "1"),
        ]
    ),
    key_count=st.sampled_from([1, 40, 100_000]),
    make_value=st.sampled_from([int, float, str, lambda number: number or None, lambda number: number or 2**70]),
    sort_values=st.booleans(),
    partition_rule=st.sampled_from([None, lambda key, value: len(str(key)) % 2, lambda key, value: value is None]),
    seed=st.integers(0, 99),
)
def test_groups_match_a_stable_sort(make_key, key_count, make_value, sort_values, partition_rule, seed):
    rng = random.Random(seed)
    pairs = [(make_key(rng.randrange(key_count)), make_value(rng.randint(-900, 900))) for _ in range(4000)]
    with tempfile.TemporaryDirectory() as directory:
        runs = write_runs(Path(directory), pairs, sort_values=sort_values, get_partition=partition_rule)
        for partition in (0, 1):
            partition_pairs = [pair for pair in pairs if (partition_rule(*pair) if partition_rule else 0) == partition]
            actual = read_groups(Path(directory), runs, partition)
            assert list(map(repr, actual)) == list(map(repr, group_pairs(partition_pairs, sort_values)))


def test_repeated_key_is_stored_once_for_each_block(tmp_path):
    budget = MemoryBudget(worker_memory_bytes=1 << 30, sort_limit_bytes=1 << 30, merge_limit_runs=100)
    [run] = write_runs(tmp_path, [("key" * 30, number) for number in range(3000)], budget=budget)
    assert run.size_bytes < 3000 * 10


@pytest.mark.parametrize("large_pair", [("key" * 1000, ""), ("key", "value" * 600)], ids=["keys", "values"])
def test_blocks_are_bounded_when_row_sizes_are_skewed(tmp_path, large_pair):
    pairs = [(str(number), "") for number in range(3000)] + [large_pair] * 100
    blocks = list(read_blocks(tmp_path, write_runs(tmp_path, pairs)))
    assert sum(map(len, blocks)) == len(pairs)
    assert max(block.batch.size_bytes for block in blocks) < 1.2 * BUDGET.batch_bytes


@settings(max_examples=60)
@given(st.sampled_from([ANY_VALUE, st.binary(min_size=3, max_size=3), *VALUE_STRATEGIES]), st.data())
def test_gathered_rows_equal_their_originals(value_strategy, data):
    chunks = data.draw(st.lists(st.lists(value_strategy, min_size=2, max_size=5), min_size=1, max_size=3))
    column = create_chunked_column([as_column(chunk, len(chunk))[1:] for chunk in chunks])
    values = [value for chunk in chunks for value in chunk[1:]]
    indices = data.draw(st.lists(st.sampled_from(range(len(values))), min_size=1))
    row_ids = enumerate_row_ids([len(chunk) - 1 for chunk in chunks])[indices]
    assert repr(to_list(column.gather_rows(row_ids))) == repr([values[index] for index in indices])


class ReversingShuffle(mapfold.Shuffle):
    """Reverses the merged rows with the methods of `KeyedBatch`."""

    def rows(self):
        rows = mapfold.KeyedBatch.concat(list(super().rows()))
        indices = rows.compute_sort_indices()[::-1]
        yield from rows.gather_rows(indices, rows.estimate_row_bytes()[indices], 300)


@pytest.mark.parametrize("make_key", [str, int])
def test_overridden_rows_method_provides_the_reducers_input(inline_backend, make_key):
    pairs = [(make_key(number % 3), -number) for number in range(60)]
    conf = {SHUFFLE: ReversingShuffle, **TINY_BUDGET}
    actual = run_and_read(pairs, reducer=collect_values, sort_values=True, reducers=1, conf=conf)
    expected_groups = reversed(group_pairs(pairs, sort_values=True))
    assert actual == [(key, [value for _, value in reversed(members)]) for key, members in expected_groups]


def test_gathering_beyond_32_bit_offsets_raises():
    column = create_chunked_column([pa.array([bytes(1 << 20)])])
    with pytest.raises(pa.ArrowCapacityError, match="2 GiB"):
        column.gather_rows(np.zeros(2048, np.int64))


@pytest.mark.parametrize(("limit_bytes", "expected_type"), [(1 << 20, Batch), (1000, SpillableGroup)])
def test_a_group_that_spans_blocks_is_concatenated_only_if_it_is_small(tmp_path, limit_bytes, expected_type):
    pairs = [("key", value) for value in [*range(2000), None, "text"]]
    [group] = iter_groups(read_blocks(tmp_path, write_runs(tmp_path, pairs)), tmp_path, limit_bytes)
    assert type(group.members) is expected_type
    assert [pair for members in group.iter_member_batches() for pair in members] == pairs
