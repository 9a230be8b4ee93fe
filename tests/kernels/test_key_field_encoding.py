"""The kernels that encode keys match the documented format."""

import math

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.key_fields import concat_segments, escape_leading_zeros, from_ordered_bits, to_ordered_bits


@given(st.lists(st.tuples(st.binary(max_size=40), st.integers(-(2**63), 2**63 - 1)), max_size=8), st.binary(max_size=3))
def test_segments_are_concatenated_with_biased_big_endian_integers(rows, constant):
    strings = pa.array([b"sliced off", *(string for string, _ in rows)], pa.binary())[1:]
    numbers = np.array([number for _, number in rows], np.int64)
    assert concat_segments([constant, strings, numbers, strings, constant], len(rows)).to_pylist() == [
        constant + string + (number + 2**63).to_bytes(8) + string + constant for string, number in rows
    ]


@given(st.lists(st.floats(), max_size=8))
def test_ordered_bits_sort_as_floats_and_are_reversible(numbers):
    expected = sorted(numbers, key=lambda number: (1,) if math.isnan(number) else (0, number, math.copysign(1, number)))
    sorted_bits = np.sort(to_ordered_bits(np.array(numbers, np.float64)))
    assert repr(from_ordered_bits(sorted_bits).tolist()) == repr(expected)


@given(st.lists(st.lists(st.sampled_from(b"\0\1a"), max_size=3).map(bytes), max_size=8))
def test_only_empty_strings_and_leading_zeros_are_escaped(strings):
    expected = [b"\0" + string if string < b"\1" else string for string in strings]
    assert escape_leading_zeros(pa.array([b"sliced off", *strings], pa.binary())[1:]).to_pylist() == expected
