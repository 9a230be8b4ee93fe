"""Sums, means and extrema of Python objects, independent of how a combiner has grouped them."""

import decimal
import math
import operator
import sys
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
import numpy.typing as npt

from mapfold.kernels.key_fields import to_ordered_bits

# Without traps, Infinity - Infinity is NaN, as it is when a NaN is added first.
_EXACT_CONTEXT = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, clamp=0, traps=[])
_WIDE_DTYPES = {"b": np.int64, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}
_CLASSES_WITH_NAN = float, Decimal, datetime, np.generic  # pandas.NaT is a datetime.
_BUILT_IN_NUMBERS = frozenset([int, float, bool])


def compute_sum(values: list[Any]) -> Any:
    """Add `values` without integer overflow or decimal rounding. Tuples are added field by field.

    >>> compute_sum([np.array([200], np.uint8)] * 3), compute_sum([Decimal("1e30"), Decimal("0.1")])
    (array([600]), Decimal('1000000000000000000000000000000.1'))
    """
    value_types = set(map(type, values))
    if value_types <= _BUILT_IN_NUMBERS:
        return sum(values)
    if all(issubclass(value_type, tuple) for value_type in value_types):
        return _sum_tuples(values)
    if all(issubclass(value_type, Counter) for value_type in value_types):
        return _sum_counters(values)
    if all(map(_is_duration, values)):
        return reduce(operator.add, values)
    if any(issubclass(value_type, Decimal | np.ndarray) for value_type in value_types):
        with decimal.localcontext(_EXACT_CONTEXT):
            has_only_integers = all(map(_is_integral, values))
            return (
                _sum_integer_arrays(values) if has_only_integers else reduce(operator.add, map(_widen_dtype, values), 0)
            )
    return sum(map(_widen_dtype, values))


def _sum_tuples(values: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    lengths = set(map(len, values))
    if len(lengths) > 1:
        raise ValueError(f"the tuples have different lengths, {min(lengths)} and {max(lengths)}")
    return _create_tuple(values[0], (compute_sum(list(fields)) for fields in zip(*values, strict=True)))


def _create_tuple(template: tuple[Any, ...], fields: Iterable[Any]) -> tuple[Any, ...]:
    """Return a tuple of `fields`, which is a named tuple if `template` is one."""
    result: tuple[Any, ...] = getattr(template, "_make", tuple)(fields)
    return result


def _sum_counters(counters: list[Counter[Any]]) -> Counter[Any]:
    """Add `counters`. `+` would drop counts below 1, and so make the total depend on the combiner's groups."""
    total: Counter[Any] = Counter()
    for counter in counters:
        total.update(counter)
    return total


def _is_duration(value: Any) -> bool:
    return isinstance(value, timedelta) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "m")


def _is_integral(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biu" or (value.dtype.kind == "O" and set(map(type, value.flat)) <= {int})
    return isinstance(value, int)


def _sum_integer_arrays(values: list[Any]) -> Any:
    """Return an int64 array if every total fits, and otherwise an array of Python ints."""
    if sum(map(_get_magnitude_bound, values)) < 2**63:
        return sum(np.asanyarray(value, np.int64) for value in values)
    total: Any = sum(np.asanyarray(value).astype(object) for value in values)
    try:
        return total.astype(np.int64) if isinstance(total, np.ndarray) else total
    except OverflowError:
        return total


def _get_magnitude_bound(value: Any) -> int:
    array = np.asarray(value)
    if array.itemsize < 8:
        return 1 << 8 * array.itemsize
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))


def _widen_dtype(value: Any) -> Any:
    """Cast an array, Series, DataFrame or sparse matrix of narrow numbers to 64 bits."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(value, pandas.DataFrame):
        return value.apply(_widen_dtype)
    dtype = getattr(value, "dtype", None)
    wide_dtype = _WIDE_DTYPES.get(getattr(dtype, "kind", ""))
    if dtype is None or wide_dtype is None or getattr(dtype, "itemsize", 8) >= np.dtype(wide_dtype).itemsize:
        return value
    if isinstance(dtype, np.dtype):
        return value.astype(wide_dtype)
    return value.astype("Float64" if dtype.kind == "f" else "Int64")  # A nullable type of pandas.


def compute_mean(total: Any, count: int) -> Any:
    """Divide `total` by `count`. A Decimal quotient is exact if it terminates, and has `total`'s digits if not."""
    if isinstance(total, tuple):
        return _create_tuple(total, (compute_mean(field, count) for field in total))
    if isinstance(total, Counter):
        return Counter({key: compute_mean(item_total, count) for key, item_total in total.items()})
    if isinstance(total, np.ndarray) and total.dtype == object and _is_integral(total):
        return (total / count).astype(np.float64)
    if _is_duration(total) and type(total) is not timedelta:
        return (total + np.timedelta64(0, "us")) / count  # NumPy and pandas truncate to the unit, which may be days.
    if not isinstance(total, Decimal):
        return total / count
    digit_count = len(total.as_tuple().digits)
    with decimal.localcontext(_EXACT_CONTEXT, prec=digit_count + count.bit_length()) as context:
        quotient = total / count
    if not context.flags[decimal.Inexact]:
        return quotient
    with decimal.localcontext(prec=max(decimal.getcontext().prec, digit_count)):
        return total / count


def find_extremum(values: list[Any], *, is_minimum: bool) -> Any:
    """Return the minimum or maximum of `values`, elementwise for arrays. NaN and NaT are above all other values."""
    if isinstance(values[0], np.ndarray):
        return reduce(lambda left, right: _select_elements(left, right, is_minimum), values)
    return min(values, key=get_total_order_key) if is_minimum else max(values, key=get_total_order_key)


def _select_elements(left: npt.NDArray[Any], right: npt.NDArray[Any], is_minimum: bool) -> Any:
    if np.result_type(left, right) in (np.float16, np.float32, np.float64):
        is_left_less = to_ordered_bits(np.asarray(left, np.float64)) < to_ordered_bits(np.asarray(right, np.float64))
        return np.where(is_left_less == is_minimum, left, right)
    return np.fmin(left, right) if is_minimum else np.maximum(left, right)


def get_total_order_key(value: Any) -> tuple[bool, Any, float]:
    """Return a key that sorts as `value` does, except that NaN is last and -0.0 is below 0.0."""
    if isinstance(value, tuple) and type(value).__lt__ is tuple.__lt__:
        return False, tuple(map(get_total_order_key, value)), 1
    if isinstance(value, _CLASSES_WITH_NAN) and value != value:
        return True, 0, 1
    is_float_zero = isinstance(value, float | np.floating) and not value
    return False, value, math.copysign(1, value) if is_float_zero else 1
