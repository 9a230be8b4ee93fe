"""The Euclidean distance, rounded exactly as `math.dist` rounds it."""

from mapfold.jit.runtime.libm import fma, sqrt
from mapfold.native.intrinsics import bits_to_float, float_to_bits
from mapfold.native.language import Array, GuardError, float64, kernel

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_MIN_MAGNITUDE = 1e-300  # Outside this range, the scale is not a normal number.
_MAX_MAGNITUDE = 1e300


@kernel
def compute_distance(first: Array[float64], second: Array[float64]) -> float:
    """Return the distance between the points `first` and `second`. Raise `GuardError` for extreme coordinates.

    The differences are scaled by a power of two to below 1. Their squares are added to 1.0, with the rounding errors of
    the products and of the sums kept apart, and one Newton step corrects the square root.
    """
    if len(first) != len(second):
        raise GuardError
    max_difference = 0.0
    for index in range(len(first)):
        difference = abs(first[index] - second[index])
        if not difference <= _MAX_MAGNITUDE:
            raise GuardError
        max_difference = max(max_difference, difference)
    if max_difference == 0.0 or len(first) == 1:
        return max_difference
    if max_difference < _MIN_MAGNITUDE:
        raise GuardError
    biased_exponent = float_to_bits(max_difference) >> _MANTISSA_BITS
    scale = bits_to_float((2 * _EXPONENT_BIAS - 1 - biased_exponent) << _MANTISSA_BITS)
    sums = (1.0, 0.0, 0.0)
    for index in range(len(first)):
        difference = (first[index] - second[index]) * scale
        sums = _add_product(sums, difference, difference)
    root = sqrt(_get_total(sums))
    residual = _get_total(_add_product(sums, -root, root))
    return (root + residual / (2.0 * root)) / scale


@kernel
def _add_product(sums: tuple[float, float, float], left: float, right: float) -> tuple[float, float, float]:
    """Add `left * right` to `sums`: a rounded total, the errors of its products, and the errors of its additions."""
    total, product_error, addition_error = sums
    product = left * right
    new_total = total + product
    return new_total, product_error + fma(left, right, -product), addition_error + (total - new_total + product)


@kernel
def _get_total(sums: tuple[float, float, float]) -> float:
    total, product_error, addition_error = sums
    return total - 1.0 + (product_error + addition_error)
