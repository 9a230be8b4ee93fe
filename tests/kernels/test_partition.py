"""The partitioning kernels match plain Python. `tests/records/test_keys.py` compares the hashes with Hadoop's."""

from bisect import bisect_right
from functools import reduce

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.partition import compute_range_partitions, extend_hashes

KEYS = st.lists(st.sampled_from([b"\0", b"a", b"\xff", b"prefix.."]), max_size=3).map(b"".join)


@given(st.lists(KEYS, max_size=20), st.sets(KEYS, max_size=12).map(sorted))
def test_range_partitions_match_bisect(keys, split_points):
    partitions = compute_range_partitions(pa.array(keys, pa.binary()), pa.array(split_points, pa.binary()))
    assert partitions.tolist() == [bisect_right(split_points, key) for key in keys]


@given(st.binary(max_size=40), st.integers(0, 2**32 - 1))
def test_hashes_are_extended_with_signed_bytes(data, seed):
    items = np.frombuffer(data, np.int8)
    hashes = np.full(len(data), seed, np.uint32)
    extend_hashes(items, np.arange(len(data)), np.full(len(data), len(data)), hashes)
    assert hashes.tolist() == [
        reduce(lambda hash_code, item: 31 * hash_code + item, items[start:].tolist(), seed) % 2**32
        for start in range(len(data))
    ]
