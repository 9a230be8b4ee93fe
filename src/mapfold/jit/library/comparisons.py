"""Equality, order and hash of the values that containers hold, and the comparison rules of strings and tuples.

Containers compare NaN by identity, which compiled code does not track, so a NaN deoptimizes.
"""

import operator
from collections.abc import Callable

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call
from mapfold.jit.library.numbers import COMPARISON_SYMBOLS, NUMBER_TYPES, format_as_integer
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runtime.arithmetic import reject_nan
from mapfold.jit.runtime.hash_tables import mix_bytes, mix_hash
from mapfold.jit.types import BOOL, BYTES, FLOAT, INT, NEVER, STR, TupleType, Type
from mapfold.jit.values import Value
from mapfold.native.intrinsics import are_bytes_equal, compare_bytes, float_to_bits


def is_native_key(value_type: Type) -> bool:
    """Return whether generated code can hash, compare and order any two values of `value_type`."""
    if isinstance(value_type, TupleType):
        return all(map(is_native_key, value_type.items))
    return value_type in (INT, FLOAT, BOOL, STR, BYTES, NEVER)


def _list_scalars(value: Value) -> list[Value]:
    """Return the scalars in `value`, in the order in which tuples compare them."""
    if isinstance(value.type, TupleType):
        return [scalar for item in value.items for scalar in _list_scalars(item)]
    return [value]


def _format_operand(emitter: Emitter, scalar: Value) -> str:
    """Return the source of `scalar` as a number, or as the bytes of a string."""
    if scalar.type in (STR, BYTES):
        return f"{scalar.code}.data" if scalar.type == STR else scalar.code
    return format_call(emitter, reject_nan, scalar.code) if scalar.type == FLOAT else format_as_integer(scalar)


def _format_scalar_comparison(emitter: Emitter, left: Value, symbol: str, right: Value) -> str:
    operands = [_format_operand(emitter, scalar) for scalar in (left, right)]
    if left.type not in (STR, BYTES):
        return f"{operands[0]} {symbol} {operands[1]}"
    if symbol == "==":
        return format_call(emitter, are_bytes_equal, *operands)
    return f"{format_call(emitter, compare_bytes, *operands)} {symbol} 0"


def format_equality(emitter: Emitter, left: Value, right: Value) -> str:
    """Return the source of `left == right`, for two values of the same native key type."""
    scalar_pairs = zip(_list_scalars(left), _list_scalars(right), strict=True)
    conditions = [_format_scalar_comparison(emitter, first, "==", second) for first, second in scalar_pairs]
    return " and ".join(conditions) or "True"


def format_less_than(emitter: Emitter, left: Value, right: Value) -> str:
    """Return the source of `left < right`, for two values of the same native key type."""
    code = ""
    for first, second in reversed(list(zip(_list_scalars(left), _list_scalars(right), strict=True))):
        is_less = _format_scalar_comparison(emitter, first, "<", second)
        code = (
            f"({code}) if {_format_scalar_comparison(emitter, first, '==', second)} else {is_less}" if code else is_less
        )
    return code or "False"


def format_hash(emitter: Emitter, key: Value) -> str:
    """Return the source of the hash of `key`, which has a native key type."""
    code = "0"
    for scalar in _list_scalars(key):
        operand = _format_operand(emitter, scalar)
        if scalar.type == FLOAT:
            operand = format_call(emitter, float_to_bits, f"{operand} + 0.0")  # The addition turns -0.0 into 0.0.
        code = format_call(emitter, mix_bytes if scalar.type in (STR, BYTES) else mix_hash, code, operand)
    return code


def _define_predicate(emitter: Emitter, item_type: Type, format_body: Callable[[Value, Value], str]) -> str:
    """Return the name of a kernel of two items that returns the expression `format_body(left, right)`."""
    parameters = f"left: {item_type.annotation}, right: {item_type.annotation}"
    body = format_body(Value("left", item_type), Value("right", item_type))
    return emitter.add_helper(
        (parameters, body), lambda name: f"@kernel\ndef {name}({parameters}) -> bool:\n    return {body}\n"
    )


def define_equality(emitter: Emitter, item_type: Type) -> str:
    """Return the name of the `are_equal` kernel of `item_type`."""
    return _define_predicate(emitter, item_type, lambda left, right: format_equality(emitter, left, right))


def define_order(emitter: Emitter, item_type: Type, *, is_reversed: bool = False, is_keyed: bool = False) -> str:
    """Return the name of the `is_less` kernel of `item_type`. `is_keyed` compares only item 0 of two tuples."""

    def format_body(left: Value, right: Value) -> str:
        operands = [item.items[0] if is_keyed else item for item in (left, right)]
        return format_less_than(emitter, *(operands[::-1] if is_reversed else operands))

    return _define_predicate(emitter, item_type, format_body)


@add_rule(*COMPARISON_SYMBOLS)
def translate_comparison(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) != 2 or call.types[0] != call.types[1]:
        return None
    left, right = call.arguments
    if left.type in NUMBER_TYPES or not is_native_key(left.type):
        return None
    if call.function in (operator.eq, operator.ne):
        code = format_equality(emitter, left, right)
    elif call.function in (operator.lt, operator.ge):
        code = format_less_than(emitter, left, right)
    else:
        code = format_less_than(emitter, right, left)
    is_negated = call.function in (operator.ne, operator.ge, operator.le)
    return emitter.assign(f"not ({code})" if is_negated else code, BOOL)
