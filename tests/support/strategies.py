"""Hypothesis strategies for keys and values, and a reference implementation of key ordering."""

import math
from datetime import UTC, timedelta, timezone
from decimal import Decimal

from hypothesis import strategies as st

from mapfold import Descending

TEXT = st.text("ab\0\1\2é\uffff😀", max_size=4) | st.text(max_size=3)
PREFIXED_TEXT = st.builds("{}{}".format, st.sampled_from(["", "https://example.org/a/long/shared/" * 3, "user-"]), TEXT)
SCALAR_STRATEGIES = [
    TEXT,
    PREFIXED_TEXT,
    st.binary(max_size=3) | st.sampled_from([b"\0", b"\0\0", b"\1", b"\xff"]),
    st.integers(-3, 12) | st.integers() | st.sampled_from([2**63, 2**63 - 1, -(2**63), -(2**63) - 1, -(256**9)]),
    st.floats() | st.sampled_from([0.0, -0.0, math.nan, -math.nan]),
    st.booleans(),
    st.dates(),
    st.datetimes(),
    st.datetimes(timezones=st.sampled_from([UTC, timezone(timedelta(hours=2))])),
    st.decimals(allow_nan=False)
    | st.sampled_from(["NaN", "0", "-0.0", "1", "1.00", "10", "1E+1", "1.01", "-1", "-1.01", "1E-999"]).map(Decimal),
    st.uuids(),
]


@st.composite
def draw_key_strategy(draw, depth=0, allows_descending=False):
    """Draw a strategy whose keys are mutually comparable. With `allows_descending`, they may contain `Descending`."""
    structures = ["scalar", "scalar", "tuple", "ragged"]
    if allows_descending:
        structures.append("descending")
    structure = draw(st.sampled_from(structures))
    if structure == "scalar" or depth == 2:
        strategy = draw(st.sampled_from(SCALAR_STRATEGIES))
    elif structure == "tuple":
        strategy = st.tuples(*draw(st.lists(draw_key_strategy(depth + 1, allows_descending), min_size=1, max_size=3)))
    elif structure == "ragged":
        strategy = st.lists(draw(draw_key_strategy(depth + 1, allows_descending)), max_size=3).map(tuple)
    else:
        strategy = draw(draw_key_strategy(depth + 1, allows_descending)).map(Descending)
    return st.none() | strategy if draw(st.booleans()) else strategy


def make_sort_key(key):
    """Return a Python value with the order and equality that Mapfold guarantees for `key`."""
    if key is None:
        return (0,)
    if isinstance(key, Descending):
        return 1, Descending(make_sort_key(key.key))
    if isinstance(key, tuple):
        return 1, tuple(map(make_sort_key, key))
    if isinstance(key, float):
        return (2,) if math.isnan(key) else (1, key, math.copysign(1, key))
    if isinstance(key, Decimal) and key.is_nan():
        return (2,)
    return 1, key


VALUE_STRATEGIES = [*SCALAR_STRATEGIES, st.none(), st.text(st.characters(), max_size=2), st.tuples(st.integers(), TEXT)]
ANY_VALUE = st.recursive(
    st.one_of(VALUE_STRATEGIES),
    lambda item_strategy: (
        st.lists(item_strategy, max_size=2)
        | st.tuples(item_strategy, item_strategy)
        | st.dictionaries(TEXT, item_strategy, max_size=2)
    ),
    max_leaves=4,
)
