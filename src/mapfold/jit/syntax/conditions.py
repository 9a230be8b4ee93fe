"""Truth tests and comparisons."""

import ast
import operator
from collections.abc import Callable
from functools import partial

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects import api
from mapfold.jit.syntax.frames import InlinedFrame, exclude_member
from mapfold.jit.types import BOOL, NONE, OBJECT, ConstantType, TableType, UnionType
from mapfold.jit.values import Value

_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def compute_truth(emitter: Emitter, value: Value) -> Value:
    """Return `bool(value)`."""
    return value if value.type == BOOL else emitter.unbox(emitter.call(operator.truth, [value]), BOOL)


def negate_condition(emitter: Emitter, condition: Value) -> Value:
    """Return `not condition`, for a bool."""
    if condition.is_constant:
        return emitter.load_constant(not condition.constant)
    return emitter.assign(f"not {condition.code}", BOOL)


def select_value(
    emitter: Emitter, condition: Value, get_true_value: Callable[[], Value], get_false_value: Callable[[], Value]
) -> Value:
    """Emit a conditional expression on the bool `condition`. If that is constant, only one operand is translated."""
    if condition.is_constant:
        return get_true_value() if condition.constant else get_false_value()
    return emitter.select(condition.code, get_true_value, get_false_value)


def compare_values(emitter: Emitter, comparison: ast.cmpop, left: Value, right: Value) -> Value:
    """Return the result of one comparison operator."""
    match comparison:
        case ast.In():
            return compute_truth(emitter, emitter.call(operator.contains, [right, left]))
        case ast.NotIn():
            return negate_condition(emitter, compare_values(emitter, ast.In(), left, right))
        case ast.Is():
            return _compare_identity(emitter, left, right)
        case ast.IsNot():
            return negate_condition(emitter, _compare_identity(emitter, left, right))
    return emitter.call(_COMPARISONS[type(comparison)], [left, right])


def narrow_variables(frame: InlinedFrame, condition: ast.expr, truth_value: bool) -> None:
    """Remove None from the types of the variables that cannot be None when `condition` is `truth_value`."""
    match condition:
        case ast.UnaryOp(ast.Not(), operand):
            narrow_variables(frame, operand, not truth_value)
        case ast.BoolOp(boolean_operator, operands) if isinstance(boolean_operator, ast.And) == truth_value:
            for operand in operands:
                narrow_variables(frame, operand, truth_value)
        case ast.Compare(left, [ast.Is() | ast.Eq()], [ast.Constant(None)]) if not truth_value:
            narrow_variables(frame, left, True)
        case ast.Compare(left, [ast.IsNot() | ast.NotEq()], [ast.Constant(None)]) if truth_value:
            narrow_variables(frame, left, True)
        case ast.Name(name) | ast.NamedExpr(ast.Name(name)) if truth_value:
            variable = frame.find_variable(name)
            if variable is not None:
                emitter = frame.emitter
                emitter.write_variable(variable, exclude_member(emitter, emitter.read_variable(variable), NONE))


def _compare_identity(emitter: Emitter, left: Value, right: Value) -> Value:
    """Return `left is right`. Only singletons qualify, since native values have no identity."""
    if not _is_singleton(right):
        if not _is_singleton(left):
            emitter.deoptimize("`is` between values other than None, a bool or a class")
        return _compare_identity(emitter, right, left)
    if isinstance(left.type, UnionType):
        return emitter.split_union(left, partial(_compare_identity, emitter, right=right))
    if left.is_constant:
        return emitter.load_constant(left.constant is right.constant)
    if left.type == OBJECT or isinstance(left.type, TableType):
        return emitter.call_kernel(api.is_same_object, [left, emitter.load_object(right.constant)], BOOL)
    if left.type == right.type == BOOL:
        return left if right.constant else negate_condition(emitter, left)
    if left.type.python_type is type(right.constant):
        emitter.deoptimize("`is` between values other than None, a bool or a class")
    return emitter.load_constant(False)


def _is_singleton(value: Value) -> bool:
    if not value.is_constant:
        return False
    # Reading a method or constructing an `itemgetter` creates an object whose identity the translator does not model.
    is_transient = callable(value.constant) and not isinstance(value.constant, type)
    return value.type in (NONE, BOOL) or (isinstance(value.type, ConstantType) and not is_transient)
