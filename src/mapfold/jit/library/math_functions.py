"""Rules for `math`. They call the C library's functions, as CPython does, and deoptimize unless all is finite."""

import math
from collections.abc import Callable

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call, has_signature
from mapfold.jit.library.lists import format_items
from mapfold.jit.library.numbers import are_numbers, format_as_float
from mapfold.jit.rules import Call, add_kernel, add_rule, add_template
from mapfold.jit.runtime import arithmetic, libm
from mapfold.jit.runtime.vector_norm import compute_distance
from mapfold.jit.types import BOOL, FLOAT, INT, ListType, TableType, TupleType, Type, VariableTupleType
from mapfold.jit.values import Value

_UNARY_NAMES = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "tanh")
_C_FUNCTIONS: dict[tuple[object, int], Callable[..., float]] = {
    **{(getattr(math, name), 1): getattr(libm, name) for name in _UNARY_NAMES},
    (math.atan2, 2): libm.atan2,
    (math.pow, 2): arithmetic.exponentiate_float,
}
_SCALE_FACTORS: dict[object, float] = {math.radians: math.pi / 180, math.degrees: 180 / math.pi}


@add_rule(*(function for function, _ in _C_FUNCTIONS))
def translate_c_function(emitter: Emitter, call: Call) -> Value | None:
    c_function = _C_FUNCTIONS.get((call.function, len(call.arguments)))
    if c_function is None or not are_numbers(call, len(call.arguments)):
        return None
    codes = [format_call(emitter, arithmetic.check_finite, format_as_float(number)) for number in call.arguments]
    return emitter.call_kernel(arithmetic.check_finite, [format_call(emitter, c_function, *codes)], FLOAT)


@add_rule(math.log)
def translate_logarithm_with_base(emitter: Emitter, call: Call) -> Value | None:
    if not are_numbers(call, 2):
        return None
    logarithms = [emitter.call(math.log, [number]) for number in call.arguments]
    return emitter.call_kernel(arithmetic.divide_floats, logarithms, FLOAT)


@add_rule(*_SCALE_FACTORS)
def translate_angle_conversion(emitter: Emitter, call: Call) -> Value | None:
    if not are_numbers(call, 1):
        return None
    return emitter.assign(f"{format_as_float(call.arguments[0])} * {_SCALE_FACTORS[call.function]!r}", FLOAT)


@add_rule(math.floor, math.ceil)
def translate_directed_rounding(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, FLOAT):
        return None
    code = format_call(emitter, libm.floor if call.function is math.floor else libm.ceil, call.arguments[0].code)
    return emitter.call_kernel(arithmetic.truncate_float, [code], INT)


@add_rule(math.dist)
def translate_distance(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, Type, Type) or not all(map(_is_number_sequence, call.types)):
        return None
    coordinates = [_collect_floats(emitter, point) for point in call.arguments]
    return emitter.call_kernel(compute_distance, coordinates, FLOAT)


def _is_number_sequence(value_type: Type) -> bool:
    match value_type:
        case TupleType(item_types):
            return bool(item_types) and set(item_types) <= {FLOAT, INT}
        case ListType(item_type) | VariableTupleType(item_type):
            return item_type == FLOAT
        case TableType(python_type, observed_values) if python_type in (list, tuple):
            return {type(item) for items in observed_values for item in items} == {float}
    return False


def _collect_floats(emitter: Emitter, numbers: Value) -> str:
    """Return the source of an array of the items of the sequence `numbers`, as floats."""
    if isinstance(numbers.type, TableType):
        numbers = emitter.collect_list(numbers)
    if not isinstance(numbers.type, TupleType):
        if getattr(numbers.type, "item", None) != FLOAT:
            emitter.deoptimize("a coordinate that is not a float")
        return format_items(numbers)
    name = emitter.create_name("coordinates")
    emitter.emit(f"{name} = stack_array(float64, {len(numbers.items)})")
    for index, number in enumerate(numbers.items):
        emitter.emit(f"{name}[{index}] = {format_as_float(number)}")
    return name


for _function in (math.floor, math.ceil, math.trunc):
    add_template(_function, (INT,), INT, "{0}")
add_kernel(math.trunc, (FLOAT,), INT, arithmetic.truncate_float)
add_kernel(math.isfinite, (FLOAT,), BOOL, arithmetic.is_finite)
add_template(math.isnan, (FLOAT,), BOOL, "{0} != {0}")
add_template(math.isinf, (FLOAT,), BOOL, "abs({0}) > 1.7976931348623157e308")
add_template(math.fabs, (FLOAT,), FLOAT, "abs({0})")
