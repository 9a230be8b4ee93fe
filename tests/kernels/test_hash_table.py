"""`KeyDictionary` assigns the same codes as a dict."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.hash_table import KeyDictionary, find_first_rows

# The lengths span the inline limit and the hash's blocks, and keys may differ only in trailing zeros.
KEYS = st.lists(st.sampled_from([b"\0", b"\1", b"a", b"\xff" * 7, b"\0" * 10]), max_size=5).map(b"".join)


@given(st.lists(st.lists(KEYS, max_size=40), max_size=4))
def test_codes_follow_the_order_of_first_appearance(batches):
    dictionary = KeyDictionary()
    expected_codes = {}
    for keys in batches:
        first_code = len(expected_codes)
        codes = dictionary.encode(pa.array([b"sliced off", *keys], pa.binary())[1:])
        assert codes.tolist() == [expected_codes.setdefault(key, len(expected_codes)) for key in keys]
        new_keys = list(expected_codes)[first_code:]
        assert dictionary.get_keys(first_code).to_pylist() == new_keys
        assert find_first_rows(codes, first_code, len(dictionary)).tolist() == list(map(keys.index, new_keys))


def test_growth_keeps_the_codes_and_reaches_the_predicted_size():
    numbers = np.random.default_rng(0).permutation(40_000).tolist()
    keys = pa.array([b"x" * (number % 40) + b"%d" % number for number in numbers])
    dictionary = KeyDictionary()
    slot_bytes = dictionary.predict_growth_bytes(len(keys))
    for _ in range(2):
        assert dictionary.encode(keys).tolist() == list(range(len(keys)))
    assert dictionary.size_bytes == slot_bytes + keys.nbytes
    assert dictionary.predict_growth_bytes(0) == 0
