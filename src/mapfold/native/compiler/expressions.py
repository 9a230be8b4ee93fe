"""Lower expressions."""

import ast
from enum import EnumType
from types import ModuleType
from typing import Any, get_origin

from mapfold.native.compiler import memory, operators
from mapfold.native.compiler.builtin_functions import BUILTIN_LOWERINGS
from mapfold.native.compiler.calls import call_declaration, construct_instance
from mapfold.native.compiler.scope import KernelScope, Operand
from mapfold.native.declarations import Declaration
from mapfold.native.errors import KernelCompileError
from mapfold.native.types import BOOL, FLOAT, INT, OWNED, CompileTimeType, NativeTupleType, ObjectType, StructDefinition


def lower_expression(scope: KernelScope, node: ast.expr) -> Operand:
    match node:
        case ast.Constant(value):
            return scope.create_constant(value)
        case ast.Name(name):
            return scope.load_name(name)
        case ast.Tuple(items):
            return scope.create_tuple([lower_expression(scope, item) for item in items])
        case ast.BinOp(left, operator, right):
            left_value = lower_expression(scope, left)
            return operators.apply_binary_operator(scope, operator, left_value, lower_expression(scope, right))
        case ast.Compare(left, [operator], [right]):
            left_value = lower_expression(scope, left)
            condition = operators.compare_operands(scope, operator, left_value, lower_expression(scope, right))
            return scope.add_operand(BOOL, f"zext i1 {condition} to i64")
        case ast.BoolOp() | ast.Compare() | ast.UnaryOp(ast.Not()):
            return _lower_boolean(scope, node)
        case ast.UnaryOp(operator, operand):
            return operators.apply_unary_operator(scope, operator, lower_expression(scope, operand))
        case ast.IfExp():
            return _lower_conditional(scope, node)
        case ast.Attribute(owner, name):
            return _lower_attribute(scope, lower_expression(scope, owner), name)
        case ast.Subscript(container, index):
            return _lower_subscript(scope, lower_expression(scope, container), index)
        case ast.Call():
            return _lower_call(scope, node)
    raise KernelCompileError(f"{type(node).__name__} is not in the kernel language")


def lower_branch(
    scope: KernelScope, node: ast.expr, true_label: str, false_label: str, needs_bool: bool = False
) -> None:
    """Branch on the truth of `node`. `needs_bool` rejects operands that `and` and `or` would return unchanged."""
    writer = scope.writer
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            lower_branch(scope, operand, false_label, true_label)
        case ast.BoolOp(operator, [*leading_operands, last_operand]):
            for operand in leading_operands:
                next_label = writer.create_name()
                if isinstance(operator, ast.And):
                    lower_branch(scope, operand, next_label, false_label, needs_bool)
                else:
                    lower_branch(scope, operand, true_label, next_label, needs_bool)
                writer.start_block(next_label)
            lower_branch(scope, last_operand, true_label, false_label, needs_bool)
        case ast.Compare(left, comparisons, operands):
            left_value = lower_expression(scope, left)
            for comparison, operand in zip(comparisons, operands, strict=True):
                right_value = lower_expression(scope, operand)
                next_label = writer.create_name()
                condition = operators.compare_operands(scope, comparison, left_value, right_value)
                writer.add_branch(condition, next_label, false_label)
                writer.start_block(next_label)
                left_value = right_value
            writer.add_jump(true_label)
        case _:
            value = lower_expression(scope, node)
            if needs_bool and value.type != BOOL:
                raise KernelCompileError(f"the value of `and` or `or` needs bool operands, not {value.type}")
            writer.add_branch(scope.test_truth(value), true_label, false_label)


def _lower_boolean(scope: KernelScope, node: ast.expr) -> Operand:
    writer = scope.writer
    true_label, false_label, end_label = (writer.create_name() for _ in range(3))
    lower_branch(scope, node, true_label, false_label, needs_bool=True)
    for label in true_label, false_label:
        writer.start_block(label)
        writer.add_jump(end_label)
    writer.start_block(end_label)
    return scope.add_operand(BOOL, f"phi i64 [1, {true_label}], [0, {false_label}]")


def _lower_conditional(scope: KernelScope, node: ast.IfExp) -> Operand:
    """Lower both alternatives, and then, when their common type is known, the conversion of each."""
    writer = scope.writer
    labels = [writer.create_name(), writer.create_name()]
    lower_branch(scope, node.test, labels[0], labels[1])
    alternatives = []
    for label, alternative in zip(labels, (node.body, node.orelse), strict=True):
        writer.start_block(label)
        conversion_label = writer.create_name()
        alternatives.append((lower_expression(scope, alternative), conversion_label))
        writer.add_jump(conversion_label)
    types = [value.type for value, _ in alternatives]
    dynamic_types = [value_type for value_type in types if not isinstance(value_type, CompileTimeType)]
    object_types = [value_type for value_type in types if isinstance(value_type, ObjectType)]
    widest_types = [value_type for value_type in (OWNED, *object_types, FLOAT, INT) if value_type in types]
    result_type = (widest_types or dynamic_types or types)[0]
    slot = writer.allocate_variable(result_type.ir)
    end_label = writer.create_name()
    for value, conversion_label in alternatives:
        writer.start_block(conversion_label)
        writer.add_instruction(f"store {scope.convert(value, result_type)}, ptr {slot}")
        writer.add_jump(end_label)
    writer.start_block(end_label)
    return scope.add_operand(result_type, f"load {result_type.ir}, ptr {slot}")


def _lower_attribute(scope: KernelScope, owner: Operand, name: str) -> Operand:
    match owner.type:
        case CompileTimeType(ModuleType() | EnumType() as namespace):
            return scope.create_constant(getattr(namespace, name))
        case NativeTupleType(item_types, definition) if name in getattr(definition, "_fields", ()):
            index = definition._fields.index(name)
            return scope.add_operand(item_types[index], f"extractvalue {owner}, {index}")
    return memory.load_value(scope, memory.locate_field(scope, owner, name))


def _lower_subscript(scope: KernelScope, container: Operand, node: ast.expr) -> Operand:
    if isinstance(node, ast.Slice):
        if node.step is not None:
            raise KernelCompileError("a slice cannot have a step")
        start = None if node.lower is None else lower_expression(scope, node.lower)
        stop = None if node.upper is None else lower_expression(scope, node.upper)
        return memory.slice_array(scope, container, start, stop)
    if isinstance(container.type, CompileTimeType):  # A generic type, such as `Array[uint8]`.
        arguments = node.elts if isinstance(node, ast.Tuple) else [node]
        return scope.create_constant(container.type.value[*(evaluate_constant(scope, item) for item in arguments)])
    index = lower_expression(scope, node)
    if isinstance(container.type, NativeTupleType):
        if index.literal is None or index.literal >= len(container.type.item_types):
            raise KernelCompileError(f"an index of {container.type} must be a constant within its length")
        return scope.unpack_tuple(container)[index.literal]
    return memory.load_value(scope, memory.locate_element(scope, container, index))


def evaluate_constant(scope: KernelScope, node: ast.expr) -> Any:
    """Return the type, function or other compile-time value that `node` denotes."""
    value = lower_expression(scope, node)
    if not isinstance(value.type, CompileTimeType):
        raise KernelCompileError(f"{ast.unparse(node)} is not a function or a type")
    return value.type.value


def lower_arguments(scope: KernelScope, node: ast.Call) -> tuple[list[Operand], dict[str, Operand]]:
    """Return the positional and the keyword arguments of the call `node`."""
    arguments = [lower_expression(scope, argument) for argument in node.args]
    return arguments, {keyword.arg or "**": lower_expression(scope, keyword.value) for keyword in node.keywords}


def _lower_call(scope: KernelScope, node: ast.Call) -> Operand:
    callee = evaluate_constant(scope, node.func)
    arguments, keywords = lower_arguments(scope, node)
    if callee in BUILTIN_LOWERINGS and not keywords:
        return BUILTIN_LOWERINGS[callee](scope, *arguments)
    if isinstance(callee, Declaration):
        return call_declaration(scope, callee, arguments, keywords)
    definition = get_origin(callee) or callee
    if isinstance(definition, type) and (issubclass(definition, StructDefinition) or hasattr(definition, "_fields")):
        return construct_instance(scope, callee, arguments, keywords)
    raise KernelCompileError(f"{ast.unparse(node.func)} is not a kernel")
