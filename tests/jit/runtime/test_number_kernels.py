import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mapfold.jit.runtime import arithmetic, formatting, number_parsing, sorting
from mapfold.jit.runtime.arena import create_arena
from mapfold.jit.runtime.text import Text
from mapfold.native.language import GuardError

ARENA = create_arena(1 << 16)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)
# Decimal fractions lie next to the ties of rounding.
DECIMALS = st.builds(lambda digits, exponent: digits / 10**exponent, st.integers(-(10**6), 10**6), st.integers(0, 4))
NUMERALS = st.one_of(
    st.lists(st.sampled_from([*"0159 -+._e:/٣", "12345678", "inf"]), max_size=6).map("".join),
    st.builds("{}{}".format, st.integers(-(10**20), 10**20), st.sampled_from(["", ".", ".1", ".000000000000007"])),
)


@pytest.mark.parametrize(
    ("convert", "parse"), [(int, number_parsing.parse_integer), (float, number_parsing.parse_float)]
)
@given(numeral=NUMERALS)
def test_numerals_are_parsed_or_rejected_as_by_cpython(convert, parse, numeral):
    text = Text(numeral.encode(), False)
    try:
        expected = convert(numeral)
    except ValueError:
        with pytest.raises(ValueError):
            parse(text)
        return
    if convert is int and not -(2**63) <= expected < 2**63:
        with pytest.raises(GuardError):
            parse(text)
    else:
        assert repr(parse(text)) == repr(expected)


@given(DECIMALS | st.floats(), st.integers(0, 3) | st.integers(0, 30))
@example(2.675, 2)
@example(-0.5, 0)
@example(-0.05, 1)
def test_rounding_is_exact(value, digit_count):
    ARENA.used_bytes = 0
    assert repr(arithmetic.round_float(value, digit_count)) == repr(round(value, digit_count))
    assert bytes(formatting.format_fixed(ARENA, value, digit_count).data).decode() == f"{value:.{digit_count}f}"


@given(DECIMALS | FINITE_FLOATS, (DECIMALS | FINITE_FLOATS).filter(bool))
def test_float_division_floors(dividend, divisor):
    assert repr(arithmetic.divide_with_remainder(dividend, divisor)) == repr(divmod(dividend, divisor))


@given(st.lists(INTEGERS | st.integers(-5, 5000), max_size=12), st.integers(1, 40))
def test_integers_are_sorted(distinct_values, repeat_count):
    values = np.array(distinct_values * repeat_count, np.int64)
    expected = sorted(values)
    sorting.sort_integers(create_arena(1 << 12), values)
    assert list(values) == expected
