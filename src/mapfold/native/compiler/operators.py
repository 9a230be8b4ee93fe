"""Lower arithmetic and comparisons. Integers wrap at 64 bits, and no operation is undefined."""

import ast
import operator
from collections.abc import Callable
from functools import reduce

from mapfold.native.compiler.scope import KernelScope, Operand
from mapfold.native.errors import KernelCompileError
from mapfold.native.types import BOOL, BORROWED, FLOAT, INT, NONE, CompileTimeType, NativeType, ObjectType, StructType

_INTEGER_INSTRUCTIONS: dict[type[ast.operator], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_FLOAT_INSTRUCTIONS: dict[type[ast.operator], str] = {
    ast.Add: "fadd",
    ast.Sub: "fsub",
    ast.Mult: "fmul",
    ast.Div: "fdiv",
}
# The length of a stack array and the step of a range must be literals, so their arithmetic is folded.
_FOLDED_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda value, bit_count: value << (bit_count & 63),
}
_PREDICATES: dict[type[ast.cmpop], tuple[str, str]] = {
    ast.Eq: ("icmp eq", "fcmp oeq"),
    ast.NotEq: ("icmp ne", "fcmp une"),
    ast.Lt: ("icmp slt", "fcmp olt"),
    ast.LtE: ("icmp sle", "fcmp ole"),
    ast.Gt: ("icmp sgt", "fcmp ogt"),
    ast.GtE: ("icmp sge", "fcmp oge"),
}


def get_common_number_type(*operands: Operand) -> NativeType:
    return FLOAT if any(operand.type == FLOAT for operand in operands) else INT


def apply_binary_operator(scope: KernelScope, node: ast.operator, left: Operand, right: Operand) -> Operand:
    operator_type = type(node)
    is_logical = left.type == right.type == BOOL and operator_type in (ast.BitAnd, ast.BitOr, ast.BitXor)
    number_type = FLOAT if operator_type is ast.Div else get_common_number_type(left, right)
    left = scope.convert(left, number_type)
    right = scope.convert(right, number_type)
    if number_type == INT and operator_type in (ast.FloorDiv, ast.Mod):
        quotient, remainder = divide_integers(scope, left, right)
        return quotient if operator_type is ast.FloorDiv else remainder
    instructions = _FLOAT_INSTRUCTIONS if number_type == FLOAT else _INTEGER_INSTRUCTIONS
    if operator_type not in instructions:
        raise KernelCompileError(f"{operator_type.__name__} is not defined for {number_type}")
    if left.literal is not None and right.literal is not None and operator_type in _FOLDED_OPERATORS:
        return scope.create_constant(_FOLDED_OPERATORS[operator_type](left.literal, right.literal) % 2**64)
    if operator_type in (ast.LShift, ast.RShift):
        right = scope.add_operand(INT, f"and {right}, 63")
    return scope.add_operand(BOOL if is_logical else number_type, f"{instructions[operator_type]} {left}, {right.ir}")


def divide_integers(scope: KernelScope, dividend: Operand, divisor: Operand) -> tuple[Operand, Operand]:
    """Return the floor quotient and the remainder, which has the sign of `divisor`."""
    add_value = scope.writer.add_value
    literal = divisor.literal or 0
    if literal > 0 and dividend.literal is not None:
        return scope.create_constant(dividend.literal // literal), scope.create_constant(dividend.literal % literal)
    if literal > 0 and literal.bit_count() == 1:
        quotient = add_value(f"ashr {dividend}, {literal.bit_length() - 1}")
    else:
        if not literal:
            scope.add_assertion(scope.test_truth(divisor), "division by zero")
        # The hardware traps on the lowest integer divided by -1.
        is_negation = add_value(f"icmp eq {divisor}, -1")
        safe_divisor = add_value(f"select i1 {is_negation}, i64 1, {divisor}")
        signed_dividend = add_value(
            f"select i1 {is_negation}, i64 {add_value(f'sub i64 0, {dividend.ir}')}, {dividend}"
        )
        truncated_quotient = add_value(f"sdiv i64 {signed_dividend}, {safe_divisor}")
        is_inexact = add_value(f"icmp ne i64 {add_value(f'srem i64 {signed_dividend}, {safe_divisor}')}, 0")
        is_negative = add_value(f"icmp slt i64 {add_value(f'xor {dividend}, {divisor.ir}')}, 0")
        correction = add_value(f"zext i1 {add_value(f'and i1 {is_inexact}, {is_negative}')} to i64")
        quotient = add_value(f"sub i64 {truncated_quotient}, {correction}")
    product = add_value(f"mul {divisor}, {quotient}")
    return Operand(INT, quotient), scope.add_operand(INT, f"sub {dividend}, {product}")


def apply_unary_operator(scope: KernelScope, node: ast.unaryop, value: Operand) -> Operand:
    match node:
        case ast.USub() if value.type == FLOAT:
            return scope.add_operand(FLOAT, f"fneg {value}")
        case ast.USub():
            return apply_binary_operator(scope, ast.Sub(), Operand(INT, "0"), value)
        case ast.Invert():
            return apply_binary_operator(scope, ast.Sub(), Operand(INT, "-1"), scope.convert(value, INT))
    return scope.convert(value, get_common_number_type(value))


def compare_operands(scope: KernelScope, node: ast.cmpop, left: Operand, right: Operand) -> str:
    """Return the result of a comparison as an i1."""
    add_value = scope.writer.add_value
    if isinstance(node, ast.Is | ast.In):
        return _test_identity(scope, left, right) if isinstance(node, ast.Is) else _test_membership(scope, left, right)
    if isinstance(node, ast.IsNot | ast.NotIn):
        positive_node = ast.Is() if isinstance(node, ast.IsNot) else ast.In()
        return add_value(f"xor i1 {compare_operands(scope, positive_node, left, right)}, true")
    number_type = get_common_number_type(left, right)
    integer_predicate, float_predicate = _PREDICATES[type(node)]
    predicate = float_predicate if number_type == FLOAT else integer_predicate
    return add_value(f"{predicate} {scope.convert(left, number_type)}, {scope.convert(right, number_type).ir}")


def _test_identity(scope: KernelScope, left: Operand, right: Operand) -> str:
    """Compare pointers. `is None` tests for null; Python's None is `get_type(value) is NoneType`."""
    if isinstance(left.type, CompileTimeType) and isinstance(right.type, CompileTimeType):
        return str(left.type == right.type).lower()
    if isinstance(left.type, ObjectType | StructType) and right.type == NONE:
        return scope.writer.add_value(f"icmp eq {left}, null")
    pointer_type = left.type if isinstance(left.type, StructType) else BORROWED
    right = scope.convert(right, pointer_type)
    return scope.writer.add_value(f"icmp eq {scope.convert(left, pointer_type)}, {right.ir}")


def _test_membership(scope: KernelScope, value: Operand, candidates: Operand) -> str:
    node = ast.Is() if isinstance(value.type, ObjectType) else ast.Eq()
    matches = [compare_operands(scope, node, value, candidate) for candidate in scope.unpack_tuple(candidates)]
    return reduce(lambda left, right: scope.writer.add_value(f"or i1 {left}, {right}"), matches, "false")
