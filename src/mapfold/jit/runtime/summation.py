"""The state of `sum`, which is exact while its terms are integers, and compensated from the first float on."""

from typing import NamedTuple

from mapfold.jit.runtime.arithmetic import add_integers, is_finite
from mapfold.jit.runtime.interpreter_calls import unbox_integer
from mapfold.kernels.object_api import PyFloat_AsDouble
from mapfold.native.intrinsics import get_type
from mapfold.native.language import Borrowed, GuardError, kernel, linked_kernel


class RunningSum(NamedTuple):
    """The sum of the terms so far: `float_total` plus `compensation` if `is_float`, and `integer_total` otherwise."""

    is_float: bool
    integer_total: int
    float_total: float
    compensation: float


@kernel
def add_float_term(running_sum: RunningSum, term: float) -> RunningSum:
    """Add `term` to `running_sum` by Neumaier's algorithm."""
    if not running_sum.is_float:
        return RunningSum(True, 0, float(running_sum.integer_total) + term, 0.0)
    total = running_sum.float_total
    new_total = total + term
    error = (total - new_total) + term if abs(total) >= abs(term) else (term - new_total) + total
    return RunningSum(True, 0, new_total, running_sum.compensation + error)


@kernel
def add_integer_term(running_sum: RunningSum, term: int) -> RunningSum:
    """Add `term` to `running_sum`."""
    if running_sum.is_float:
        return add_float_term(running_sum, float(term))
    return RunningSum(False, add_integers(running_sum.integer_total, term), 0.0, 0.0)


@linked_kernel
def add_object_term(running_sum: RunningSum, term: Borrowed) -> RunningSum:
    """Add the object `term` to `running_sum`, if it is an int, a bool or a float."""
    if get_type(term) is float:
        return add_float_term(running_sum, PyFloat_AsDouble(term))
    if get_type(term) not in (int, bool):
        raise GuardError
    return add_integer_term(running_sum, unbox_integer(term))


@kernel
def get_float_total(running_sum: RunningSum) -> float:
    """Return the value of `running_sum`, which has had a float term."""
    has_compensation = running_sum.compensation != 0.0 and is_finite(running_sum.compensation)
    return running_sum.float_total + running_sum.compensation if has_compensation else running_sum.float_total
