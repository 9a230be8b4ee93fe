"""Numbers are formatted as Python and Java print them."""

import json
import math

import numpy as np
import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st

from mapfold.kernels.number_format import format_floats, format_integers

INTEGER_BOUNDARIES = [sign * (10**exponent - delta) for sign in (1, -1) for exponent in range(19) for delta in (0, 1)]


def format_as_java(number):
    if not math.isfinite(number):
        return json.dumps(number)
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, exponent = np.format_float_scientific(number, trim="0").split("e")
    return f"{digits}E{int(exponent)}"


def assert_floats_match_reference(numbers):
    column = pa.array([1.0, *numbers], pa.float64())[1:]
    for is_java, format_number in (False, repr), (True, format_as_java):
        expected = [None if number is None else format_number(number).encode() for number in numbers]
        assert format_floats(column, is_java).to_pylist() == expected


@given(st.lists(st.none() | st.integers(-(2**63), 2**63 - 1)))
@example([-(2**63), 2**63 - 1, *INTEGER_BOUNDARIES])
def test_integers_match_str(numbers):
    expected = [None if number is None else b"%d" % number for number in numbers]
    assert format_integers(pa.array([1, *numbers], pa.int64())[1:]).to_pylist() == expected


@given(st.lists(st.none() | st.floats() | st.integers(-(10**9), 10**9).map(lambda count: count / 1000)))
def test_floats_match_python_and_java(numbers):
    assert_floats_match_reference(numbers)


def test_floats_of_every_exponent_have_the_shortest_digits():
    powers = [2.0**exponent for exponent in range(-1074, 1024)] + [float(f"1e{power}") for power in range(-323, 309)]
    adjacent_floats = [math.nextafter(power, direction) for power in powers for direction in (0, math.inf)]
    random_floats = np.frombuffer(np.random.default_rng(1).bytes(80_000), np.float64).tolist()
    assert_floats_match_reference(powers + adjacent_floats + random_floats)
