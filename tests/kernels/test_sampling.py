"""`sample_rows` takes one row from each window, however the stream is divided."""

from collections import Counter
from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.sampling import sample_rows


@given(st.lists(st.integers(0, 40), max_size=5), st.integers(1, 20))
def test_each_window_has_one_sampled_row_for_any_batch_sizes(row_counts, stride):
    window_count = sum(row_counts) // stride + 1
    boundaries = [*accumulate(row_counts, initial=0), window_count * stride]
    row_indices = [
        start + row_index
        for start, stop in pairwise(boundaries)
        for row_index in sample_rows(start, stop - start, stride)
    ]
    assert row_indices == sample_rows(0, window_count * stride, stride).tolist()
    assert [row_index // stride for row_index in row_indices] == list(range(window_count))


def test_periodic_input_is_sampled_evenly():
    sample_counts = Counter((sample_rows(0, 64_000, 16) % 4).tolist())
    assert all(900 < sample_counts[phase] < 1100 for phase in range(4))
