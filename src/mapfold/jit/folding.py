"""Evaluate during translation the operations whose results do not depend on the record."""

import operator
from types import UnionType as UnionOfClasses
from typing import Any

from mapfold.jit.constants import load_task_constant
from mapfold.jit.emitter import Emitter
from mapfold.jit.objects.allow_list import find_result_type, is_immutable
from mapfold.jit.objects.calls import call_object
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.types import BOOL, BYTES, FLOAT, INT, NONE, OBJECT, STR, ConstantType, StaticType, Type
from mapfold.jit.values import Value

# A branch that never runs may compute a result that would exhaust the memory, so larger operands are not folded.
_MAX_FOLDED_MAGNITUDE = 1 << 12
_GROWING_OPERATORS = {operator.pow, operator.lshift, pow}
_NUMBER_TYPES = (BOOL, INT, FLOAT)


def fold_call(emitter: Emitter, call: Call) -> Value | None:
    """Return the constant result of `call`, or None unless it is a library call on immutable constants."""
    operands = [*call.arguments, *call.keywords.values()]
    if not operands or not all(map(_is_foldable, operands)) or find_result_type(call.function) is None:
        return None
    constants = [argument.constant for argument in call.arguments]
    if _may_be_expensive(call.function, constants):
        return None
    try:
        result = call.function(*constants, **{name: value.constant for name, value in call.keywords.items()})
    except Exception as error:
        emitter.deoptimize(f"an expression that raises {type(error).__name__}")
    # A range has a native representation, which its rule creates.
    is_constant = (is_immutable(result) and type(result) is not range) or type(result) is operator.itemgetter
    if not is_constant:
        return None
    is_task_specific = any(operand.is_task_specific for operand in operands)
    return load_task_constant(emitter, result) if is_task_specific else emitter.load_constant(result)


def _is_foldable(operand: Value) -> bool:
    if not operand.is_constant:
        return False
    # Arithmetic on a Decimal depends on the thread's context.
    return is_immutable(operand.constant) and type(operand.constant).__module__ != "decimal"


def _may_be_expensive(function: object, constants: list[Any]) -> bool:
    if function in _GROWING_OPERATORS:
        return any(type(constant) is int and abs(constant) > _MAX_FOLDED_MAGNITUDE for constant in constants[1:])
    has_large_count = any(type(constant) is int and abs(constant) > _MAX_FOLDED_MAGNITUDE for constant in constants)
    is_arithmetic = getattr(function, "__module__", None) == "_operator" and set(map(type, constants)) <= {int, float}
    return has_large_count and not is_arithmetic


@add_rule(operator.eq, operator.ne)
def _compare_unrelated_types(emitter: Emitter, call: Call) -> Value | None:
    """Compare values that are never equal because of their types, or two classes."""
    if len(call.arguments) != 2:
        return None
    left, right = call.arguments
    if all(isinstance(operand.type, ConstantType) and type(operand.constant) is type for operand in call.arguments):
        return emitter.load_constant(call.function(left.constant, right.constant))
    families = {_get_type_family(left.type), _get_type_family(right.type)}
    return emitter.load_constant(call.function is operator.ne) if len(families - {None}) == 2 else None


def _get_type_family(value_type: Type) -> type | None:
    """Return a class such that values of different families are unequal, or None if `value_type` has no family."""
    if value_type in _NUMBER_TYPES:
        return float
    if value_type in (STR, BYTES, NONE) or value_type.python_type in (tuple, list, dict):
        return value_type.python_type
    return None


@add_rule(operator.truth, bool)
def _test_plain_instance(emitter: Emitter, call: Call) -> Value | None:
    """Return True for a module, a function or an instance whose class does not define its truth."""
    match call.types:
        case [StaticType() as static_type]:
            if not any(hasattr(static_type.python_type, name) for name in ("__bool__", "__len__")):
                return emitter.load_constant(True)
    return None


@add_rule(type)
def _get_class(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) != 1 or call.types[0] == OBJECT or not _has_exact_class(call.types[0]):
        return None
    return emitter.load_constant(call.types[0].python_type)


@add_rule(isinstance)
def _test_class(emitter: Emitter, call: Call) -> Value | None:
    """Test against classes that do not customize `isinstance`."""
    if len(call.arguments) != 2 or not call.arguments[1].is_constant:
        return None
    instance, classes = call.arguments
    if not _is_plain_class_set(classes.constant) or not _has_exact_class(instance.type):
        return None
    if instance.type == OBJECT:
        return emitter.unbox(call_object(emitter, isinstance, [instance, emitter.load_object(classes.constant)]), BOOL)
    return emitter.load_constant(issubclass(instance.type.python_type, classes.constant))


def _has_exact_class(value_type: Type) -> bool:
    """Return whether `python_type` is exact. Iterators, methods and a group's values have placeholders."""
    is_transient = isinstance(value_type, StaticType) and not isinstance(value_type, ConstantType)
    return not (is_transient or value_type.is_only_iterable)


def _is_plain_class_set(classes: Any) -> bool:
    if type(classes) is UnionOfClasses:
        return _is_plain_class_set(classes.__args__)
    return all(map(_is_plain_class_set, classes)) if type(classes) is tuple else type(classes) is type
