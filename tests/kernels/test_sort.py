"""The sort and merge kernels order rows as Python's stable `sorted` does."""

import random
from itertools import accumulate, groupby, pairwise

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from mapfold.kernels.chunks import CHUNK_SHIFT
from mapfold.kernels.merge import expand_groups, merge_strings
from mapfold.kernels.sort import sort_by_integers, sort_by_partition, sort_by_strings


@st.composite
def draw_string_chunks(draw):
    """Draw lists of strings with shared prefixes, repeats, zero bytes, and lengths around a sort word or a window."""
    rng = random.Random(draw(st.integers(0, 9999)))
    alphabet = rng.choice([b"\0", b"\0\xff", b"0123456789", bytes(range(256))])
    prefixes = [rng.randbytes(rng.choice([0, 1, 6, 7, 8, 40, 63, 64, 190, 500])) for _ in range(rng.choice([1, 3]))]
    max_length = rng.choice([2, 9, 20])
    strings = [
        rng.choice(prefixes) + bytes(rng.choices(alphabet, k=rng.randint(0, max_length)))
        for _ in range(rng.choice([1, 5, 200]))
    ]
    return [rng.choices(strings, k=rng.choice([1, 2, 100])) for _ in range(rng.choice([1, 2, 5, 9]))]


def to_sliced_array(strings):
    return pa.array([b"before", *strings, b"after"])[1:-1]


def index_by_row_id(chunks):
    return {index << CHUNK_SHIFT | row: item for index, chunk in enumerate(chunks) for row, item in enumerate(chunk)}


def compute_group_offsets(sorted_keys):
    return [0, *accumulate(len(list(group)) for _, group in groupby(sorted_keys))]


@settings(max_examples=100)
@given(draw_string_chunks(), st.integers(1, 4))
def test_rows_sort_by_partition_and_string(chunks, partition_count):
    partitions = [np.arange(len(chunk)) % partition_count * 2 for chunk in chunks]
    row_ids, partition_offsets = sort_by_partition(list(map(len, chunks)), partitions)
    offsets = sort_by_strings(list(map(to_sliced_array, chunks)), row_ids, partition_offsets)
    sort_keys = index_by_row_id(map(zip, partitions, chunks, strict=True))
    assert row_ids.tolist() == sorted(sort_keys, key=sort_keys.get)
    assert offsets.tolist() == compute_group_offsets(sorted(sort_keys.values()))


def test_strings_that_are_prefixes_of_each_other_sort_by_length():
    strings = [b"a" * length for length in range(2100, 0, -7)]
    row_ids = np.arange(len(strings))
    sort_by_strings([pa.array(strings)], row_ids, np.array([0, len(strings)]))
    assert row_ids.tolist() == list(reversed(range(len(strings))))


@settings(max_examples=60)
@given(st.lists(st.sampled_from([0, 1, 2, 13, 40, 3000]), max_size=4), st.integers(1, 64), st.integers(0, 9999))
def test_segments_sort_by_signed_integers(segment_lengths, bit_count, seed):
    offsets = [0, *accumulate(segment_lengths)]
    rng = np.random.default_rng(seed)
    integers = rng.integers(-(2**63), 2**63, offsets[-1]) >> rng.integers(64 - bit_count, 64, offsets[-1])
    row_ids = np.arange(offsets[-1])
    sort_keys = integers.tolist()
    sort_by_integers(integers, row_ids, np.array(offsets))
    assert integers.tolist() == [sort_keys[row] for row in row_ids]
    assert row_ids.tolist() == [
        row for start, stop in pairwise(offsets) for row in sorted(range(start, stop), key=sort_keys.__getitem__)
    ]


@settings(max_examples=100)
@given(draw_string_chunks())
def test_merge_keeps_equal_strings_in_chunk_order(chunks):
    sorted_chunks = list(map(sorted, chunks))
    row_ids, offsets = merge_strings(list(map(to_sliced_array, sorted_chunks)))
    strings = index_by_row_id(sorted_chunks)
    assert row_ids.tolist() == sorted(strings, key=strings.get)
    assert offsets.tolist() == compute_group_offsets(sorted(strings.values()))


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(1, 20), min_size=1), min_size=1, max_size=3), st.randoms())
def test_groups_expand_to_their_rows(group_sizes, rng):
    chunk_offsets = [np.cumsum([0, *sizes]) for sizes in group_sizes]
    row_ranges = index_by_row_id(map(pairwise, chunk_offsets))
    group_ids = rng.sample(list(row_ranges), len(row_ranges))
    row_ids, offsets = expand_groups(chunk_offsets, np.array(group_ids))
    assert [row_ids[start:stop].tolist() for start, stop in pairwise(offsets)] == [
        [group_id >> CHUNK_SHIFT << CHUNK_SHIFT | row for row in range(*row_ranges[group_id])] for group_id in group_ids
    ]
