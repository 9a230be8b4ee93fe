"""`HotKeySampler` estimates the counts of frequent keys."""

import numpy as np
import pyarrow as pa
import pytest

from mapfold.task.hot_keys import HotKeySampler


def test_a_periodic_hot_key_is_estimated_from_many_batches():
    sampler = HotKeySampler()
    for start in range(0, 1_000_000, 4000):
        row_indices = np.arange(start, start + 4000)
        sampler.add_keys(pa.array(np.where(row_indices % 4, row_indices, -1)))
    assert sampler.get_hot_keys() == (("-1", pytest.approx(250_000, rel=0.2)),)


def test_keys_larger_than_the_sample_are_not_reported():
    sampler = HotKeySampler()
    for index in range(100):
        sampler.add_keys(pa.array([f"{index:300000}"]))
    assert sampler.is_downsampled
    assert sampler.get_hot_keys() == ()
