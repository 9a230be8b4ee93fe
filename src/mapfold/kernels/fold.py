"""Fold numbers in place: `values[i]` updates the accumulator at the index `codes[i]`."""

from mapfold.native.intrinsics import add_checked, prefetch
from mapfold.native.language import Array, float64, inline_kernel, int32, int64, kernel

_PREFETCH_DISTANCE = 32


@inline_kernel
def _prefetch_accumulator[T](accumulators: Array[T], codes: Array[int32], row: int) -> None:
    """Prefetch the element of `accumulators` for a row of `codes` shortly after `row`."""
    prefetch(accumulators, codes[min(row + _PREFETCH_DISTANCE, len(codes) - 1)])


@kernel
def add_integers(codes: Array[int32], values: Array[int64], totals: Array[int64]) -> bool:
    """Add `values` to `totals`. If a total would overflow, leave all `totals` unchanged and return False."""
    for row, code in enumerate(codes):
        _prefetch_accumulator(totals, codes, row)
        total, has_overflow = add_checked(totals[code], values[row])
        if has_overflow:
            for added_row in range(row):
                totals[codes[added_row]] -= values[added_row]
            return False
        totals[code] = total
    return True


@kernel
def add_floats(codes: Array[int32], values: Array[float64], totals: Array[float64]) -> None:
    """Add `values` to `totals`, in order."""
    for row, code in enumerate(codes):
        _prefetch_accumulator(totals, codes, row)
        totals[code] += values[row]


@kernel
def update_extrema(codes: Array[int32], values: Array[int64], extrema: Array[int64], is_minimum: bool) -> None:
    """Replace each of `extrema` with any smaller one of `values` if `is_minimum`, and otherwise with any larger one."""
    for row, code in enumerate(codes):
        _prefetch_accumulator(extrema, codes, row)
        extrema[code] = min(extrema[code], values[row]) if is_minimum else max(extrema[code], values[row])
