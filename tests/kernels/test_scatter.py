"""The conversions between codes, group sizes and offsets match plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.scatter import count_codes, expand_offsets


@given(st.lists(st.integers(0, 5)))
def test_codes_are_counted_and_expanded_in_sorted_order(codes):
    code_counts = np.zeros(6, np.int64)
    count_codes(np.array(codes, np.int32), code_counts)
    assert code_counts.tolist() == [codes.count(code) for code in range(6)]
    assert expand_offsets(np.cumulative_sum(code_counts, include_initial=True)).tolist() == sorted(codes)
