"""Rules for the operators and builtins of `int`, `float` and `bool`."""

import operator
from collections.abc import Callable
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call, has_signature
from mapfold.jit.rules import Call, add_kernel, add_rule, add_template
from mapfold.jit.runtime import arithmetic, libm, number_parsing
from mapfold.jit.types import BOOL, FLOAT, INT, STR
from mapfold.jit.values import Value, create_tuple

NUMBER_TYPES = (INT, FLOAT, BOOL)
COMPARISON_SYMBOLS: dict[object, str] = {
    operator.eq: "==",
    operator.ne: "!=",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
}
_BITWISE_SYMBOLS: dict[object, str] = {operator.and_: "&", operator.or_: "|", operator.xor: "^"}
_FLOAT_SYMBOLS: dict[object, str] = {operator.add: "+", operator.sub: "-", operator.mul: "*"}
_INTEGER_KERNELS: dict[object, Callable[[int, int], Any]] = {
    operator.add: arithmetic.add_integers,
    operator.sub: arithmetic.subtract_integers,
    operator.mul: arithmetic.multiply_integers,
    operator.lshift: arithmetic.shift_left,
    operator.rshift: arithmetic.shift_right,
}


def are_numbers(call: Call, argument_count: int) -> bool:
    """Return whether the arguments of `call` are `argument_count` positional numbers."""
    are_types_numeric = all(argument_type in NUMBER_TYPES for argument_type in call.types)
    return are_types_numeric and len(call.arguments) == argument_count and not call.keywords


def format_as_integer(number: Value) -> str:
    """Return the source of the int or bool `number` as an int."""
    return number.code if number.type == INT else f"int({number.code})"


def format_as_float(number: Value) -> str:
    """Return the source of `number` as a float."""
    return number.code if number.type == FLOAT else f"float({format_as_integer(number)})"


@add_rule(*_INTEGER_KERNELS)
def translate_arithmetic(emitter: Emitter, call: Call) -> Value | None:
    if not are_numbers(call, 2):
        return None
    if FLOAT not in call.types:
        return emitter.call_kernel(_INTEGER_KERNELS[call.function], list(map(format_as_integer, call.arguments)), INT)
    if call.function not in _FLOAT_SYMBOLS:
        return None
    left, right = map(format_as_float, call.arguments)
    return emitter.assign(f"{left} {_FLOAT_SYMBOLS[call.function]} {right}", FLOAT)


@add_rule(operator.truediv)
def translate_true_division(emitter: Emitter, call: Call) -> Value | None:
    if not are_numbers(call, 2):
        return None
    if FLOAT in call.types:
        return emitter.call_kernel(arithmetic.divide_floats, list(map(format_as_float, call.arguments)), FLOAT)
    return emitter.call_kernel(arithmetic.divide_integers, list(map(format_as_integer, call.arguments)), FLOAT)


@add_rule(operator.floordiv, operator.mod, divmod)
def translate_floor_division(emitter: Emitter, call: Call) -> Value | None:
    if not are_numbers(call, 2):
        return None
    if FLOAT in call.types:
        pair = format_call(emitter, arithmetic.divide_with_remainder, *map(format_as_float, call.arguments))
        quotient = f"{pair}[0]"
        remainder = f"{pair}[1]"
    else:
        dividend, divisor = map(format_as_integer, call.arguments)
        divisor = emitter.call_kernel(arithmetic.check_divisor, [dividend, divisor], INT).code
        quotient = f"{dividend} // {divisor}"
        remainder = f"{dividend} % {divisor}"
    result_type = FLOAT if FLOAT in call.types else INT
    if call.function is divmod:
        return create_tuple([emitter.assign(quotient, result_type), emitter.assign(remainder, result_type)])
    return emitter.assign(remainder if call.function is operator.mod else quotient, result_type)


@add_rule(operator.pow, pow)
def translate_power(emitter: Emitter, call: Call) -> Value | None:
    if not are_numbers(call, 2):
        return None
    exponent = call.arguments[1]
    if FLOAT in call.types or (exponent.is_constant and exponent.constant < 0):
        return emitter.call_kernel(arithmetic.exponentiate_float, list(map(format_as_float, call.arguments)), FLOAT)
    return emitter.call_kernel(arithmetic.exponentiate_integer, list(map(format_as_integer, call.arguments)), INT)


@add_rule(*_BITWISE_SYMBOLS)
def translate_bitwise_operator(emitter: Emitter, call: Call) -> Value | None:
    if not are_numbers(call, 2) or FLOAT in call.types:
        return None
    left, right = map(format_as_integer, call.arguments)
    code = f"{left} {_BITWISE_SYMBOLS[call.function]} {right}"
    return emitter.assign(code, INT) if INT in call.types else emitter.assign(f"({code}) != 0", BOOL)


@add_rule(*COMPARISON_SYMBOLS)
def translate_number_comparison(emitter: Emitter, call: Call) -> Value | None:
    def format_operand(number: Value) -> str:
        if number.type == FLOAT:
            return number.code
        code = format_as_integer(number)
        return format_call(emitter, arithmetic.convert_to_exact_float, code) if FLOAT in call.types else code

    if not are_numbers(call, 2):
        return None
    left, right = map(format_operand, call.arguments)
    return emitter.assign(f"{left} {COMPARISON_SYMBOLS[call.function]} {right}", BOOL)


@add_rule(operator.neg, abs)
def translate_integer_negation(emitter: Emitter, call: Call) -> Value | None:
    if not are_numbers(call, 1) or FLOAT in call.types:
        return None
    code = format_as_integer(call.arguments[0])
    negated_value = emitter.call_kernel(arithmetic.subtract_integers, ["0", code], INT)
    return emitter.assign(f"max({code}, {negated_value.code})", INT) if call.function is abs else negated_value


@add_rule(round)
def translate_rounding_to_integer(emitter: Emitter, call: Call) -> Value | None:
    if has_signature(call, INT, INT):
        emitter.guard(f"{call.arguments[1].code} >= 0")
        return call.arguments[0]
    if not has_signature(call, FLOAT):
        return None
    return emitter.call_kernel(
        arithmetic.truncate_float, [format_call(emitter, libm.rint, call.arguments[0].code)], INT
    )


for _function in (int, round, operator.pos, operator.index):
    add_template(_function, (INT,), INT, "{0}")
    add_template(_function, (BOOL,), INT, "int({0})")
add_template(operator.invert, (INT,), INT, "~{0}")
add_template(operator.pos, (FLOAT,), FLOAT, "{0}")
add_template(operator.neg, (FLOAT,), FLOAT, "-{0}")
add_template(abs, (FLOAT,), FLOAT, "abs({0})")
add_template(operator.truth, (BOOL,), BOOL, "{0}")
add_template(operator.truth, (INT,), BOOL, "{0} != 0")
add_template(operator.truth, (FLOAT,), BOOL, "{0} != 0.0")
add_template(float, (FLOAT,), FLOAT, "{0}")
add_template(float, (INT,), FLOAT, "float({0})")
add_template(float, (BOOL,), FLOAT, "float(int({0}))")
add_kernel(int, (FLOAT,), INT, arithmetic.truncate_float)
add_kernel(int, (STR,), INT, number_parsing.parse_integer)
add_kernel(float, (STR,), FLOAT, number_parsing.parse_float)
add_kernel(round, (FLOAT, INT), FLOAT, arithmetic.round_float)


@add_rule(bool)
def translate_bool(emitter: Emitter, call: Call) -> Value | None:
    return emitter.call(operator.truth, call.arguments) if len(call.arguments) == 1 and not call.keywords else None
