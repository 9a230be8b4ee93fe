"""Python's arithmetic on 64-bit integers and floats. Overflow and arithmetic errors raise `GuardError`."""

import numpy as np

from mapfold.jit.runtime import libm
from mapfold.jit.runtime.interpreter_calls import round_in_interpreter
from mapfold.native.intrinsics import add_checked, multiply_checked, subtract_checked
from mapfold.native.language import Array, GuardError, kernel, linked_kernel

MAX_INTEGER = 2**63 - 1
MIN_INTEGER = -(2**63)
MAX_EXACT_INTEGER = 2**53  # Each integer of at most this magnitude is a float.
INTEGER_LIMIT = 2.0**63
INFINITY = float("inf")
POWERS_OF_TEN: Array[float] = np.array(
    [float(10**exponent) for exponent in range(23)]
)  # 1e22 is the last that is exact.


@kernel
def add_integers(left: int, right: int) -> int:
    """Return `left + right`."""
    total, has_overflow = add_checked(left, right)
    if has_overflow:
        raise GuardError
    return total


@kernel
def subtract_integers(left: int, right: int) -> int:
    """Return `left - right`."""
    difference, has_overflow = subtract_checked(left, right)
    if has_overflow:
        raise GuardError
    return difference


@kernel
def multiply_integers(left: int, right: int) -> int:
    """Return `left * right`."""
    product, has_overflow = multiply_checked(left, right)
    if has_overflow:
        raise GuardError
    return product


@kernel
def check_divisor(dividend: int, divisor: int) -> int:
    """Return `divisor`, or raise `GuardError` if the division of `dividend` would trap."""
    if divisor == 0 or (divisor == -1 and dividend == MIN_INTEGER):
        raise GuardError
    return divisor


@kernel
def convert_to_exact_float(value: int) -> float:
    """Return `value` as a float, unless the conversion might round."""
    if not -MAX_EXACT_INTEGER <= value <= MAX_EXACT_INTEGER:
        raise GuardError
    return float(value)


@kernel
def divide_floats(dividend: float, divisor: float) -> float:
    """Return `dividend / divisor`."""
    if divisor == 0.0:
        raise GuardError
    return dividend / divisor


@kernel
def divide_integers(dividend: int, divisor: int) -> float:
    """Return `dividend / divisor`."""
    return divide_floats(convert_to_exact_float(dividend), convert_to_exact_float(divisor))


@linked_kernel
def divide_with_remainder(dividend: float, divisor: float) -> tuple[float, float]:
    """Return `divmod(dividend, divisor)`, unless an operand is not finite."""
    if divisor == 0.0 or not is_finite(dividend) or not is_finite(divisor):
        raise GuardError
    remainder = libm.fmod(dividend, divisor)
    quotient = (dividend - remainder) / divisor
    if remainder == 0.0:
        remainder = libm.copysign(0.0, divisor)
    elif (remainder < 0.0) != (divisor < 0.0):
        remainder += divisor
        quotient -= 1.0
    if quotient == 0.0:
        return libm.copysign(0.0, dividend / divisor), remainder
    whole_quotient = libm.floor(quotient)  # The division above may have rounded down.
    return (whole_quotient + 1.0 if quotient - whole_quotient > 0.5 else whole_quotient), remainder


@kernel
def exponentiate_integer(base: int, exponent: int) -> int:
    """Return `base ** exponent`, unless `exponent` is negative."""
    if exponent < 0:
        raise GuardError
    power = base if exponent & 1 else 1
    while exponent > 1:
        exponent >>= 1
        base = multiply_integers(base, base)
        if exponent & 1:
            power = multiply_integers(power, base)
    return power


@linked_kernel
def exponentiate_float(base: float, exponent: float) -> float:
    """Return `base ** exponent`, unless an operand or the result is not finite.

    As a linked kernel, this hides constant exponents from LLVM, which would replace `pow` with operations that round
    differently from the C library's.
    """
    return check_finite(libm.pow(check_finite(base), check_finite(exponent)))


@kernel
def shift_left(value: int, bit_count: int) -> int:
    """Return `value << bit_count`."""
    if not 0 <= bit_count < 64 or (value << bit_count) >> bit_count != value:
        raise GuardError
    return value << bit_count


@kernel
def shift_right(value: int, bit_count: int) -> int:
    """Return `value >> bit_count`."""
    if bit_count < 0:
        raise GuardError
    return value >> min(bit_count, 63)


@kernel
def is_finite(value: float) -> bool:
    """Return whether `value` is neither infinite nor NaN."""
    return abs(value) < INFINITY


@kernel
def check_finite(value: float) -> float:
    """Return `value`, or raise `GuardError` for an infinity or NaN."""
    if not is_finite(value):
        raise GuardError
    return value


@kernel
def reject_nan(value: float) -> float:
    """Return `value`, unless it is NaN, which containers compare by identity and which has no order."""
    if not abs(value) <= INFINITY:
        raise GuardError
    return value


@kernel
def truncate_float(value: float) -> int:
    """Return `int(value)`."""
    if not abs(value) < INTEGER_LIMIT:
        raise GuardError
    return int(value)


@kernel
def can_scale(value: float, digit_count: int) -> bool:
    """Return whether `scale_and_round` is exact for `value` and `digit_count`."""
    return 0 <= digit_count < len(POWERS_OF_TEN) and abs(value) * POWERS_OF_TEN[digit_count] < MAX_EXACT_INTEGER // 2


@kernel
def scale_and_round(value: float, digit_count: int) -> float:
    """Return the integer nearest to the exact product of `value` and 10 ** `digit_count`, with ties to even."""
    product = value * POWERS_OF_TEN[digit_count]
    nearest_integer = libm.rint(product)
    # Rounding the product cannot cross a tie, since ties are floats, but it can land on one.
    if abs(product - nearest_integer) == 0.5:
        error = libm.fma(value, POWERS_OF_TEN[digit_count], -product)
        if error != 0.0:
            return libm.copysign(product + libm.copysign(0.5, error), value)
    return nearest_integer


@linked_kernel
def round_float(value: float, digit_count: int) -> float:
    """Return `round(value, digit_count)`."""
    if not can_scale(value, digit_count):
        return round_in_interpreter(value, digit_count)
    return scale_and_round(value, digit_count) / POWERS_OF_TEN[digit_count]


@kernel
def count_range(start: int, stop: int, step: int) -> int:
    """Return `len(range(start, stop, step))`."""
    if step > 0:
        return (subtract_integers(stop, start) - 1) // step + 1 if start < stop else 0
    return (subtract_integers(start, stop) - 1) // subtract_integers(0, step) + 1 if start > stop else 0
