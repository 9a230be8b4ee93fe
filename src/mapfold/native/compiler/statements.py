"""Lower statements and control flow."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, cast

from mapfold.native.compiler import memory, operators
from mapfold.native.compiler.calls import bind_arguments, call_declaration
from mapfold.native.compiler.expressions import evaluate_constant, lower_arguments, lower_branch, lower_expression
from mapfold.native.compiler.scope import KernelScope, LoopLabels, Operand, format_error_code
from mapfold.native.declarations import Declaration, Kernel
from mapfold.native.errors import GUARD_ERROR_CODE, PYTHON_ERROR_CODE, GuardError, KernelCompileError
from mapfold.native.python_api import PyErr_Clear, PyErr_ExceptionMatches
from mapfold.native.source import get_function_ast
from mapfold.native.types import INT, NONE, OWNED, NativeTupleType, resolve_type

type _LoopBody = Callable[[Operand], None]


def lower_body(scope: KernelScope, arguments: Sequence[Operand]) -> None:
    """Lower the kernel of `scope` for `arguments`, and continue at its exit."""
    definition = cast(ast.FunctionDef, get_function_ast(scope.kernel.function))
    try:
        for name, argument in zip(scope.kernel.parameter_names, arguments, strict=True):
            scope.store_name(name, argument)
        _lower_block(scope, definition.body)
    except KernelCompileError as error:
        error.add_note(f"  at {scope.location}")
        raise
    scope.writer.start_block(scope.exit_label)


def _lower_block(scope: KernelScope, statements: Sequence[ast.stmt]) -> None:
    references = scope.frame.references
    for statement in statements:
        scope.line_number = statement.lineno
        outer_temporary_count = references.temporary_count
        _lower_statement(scope, statement)
        references.release_temporaries(outer_temporary_count)


def _lower_statement(scope: KernelScope, node: ast.stmt) -> None:
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()):
            pass
        case ast.Expr(ast.Yield(ast.expr() as item)) if scope.lower_yield is not None:
            scope.lower_yield(scope.convert(lower_expression(scope, item), scope.signature.result_type))
        case ast.Expr(value):
            lower_expression(scope, value)
        case ast.Assign([target], value):
            _assign_target(scope, target, lower_expression(scope, value))
        case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
            declared_type = resolve_type(_evaluate_annotation(scope, annotation)).value_type
            scope.store_name(name, lower_expression(scope, value), declared_type)
        case ast.AugAssign():
            _lower_augmented_assignment(scope, node)
        case ast.If():
            _lower_if(scope, node)
        case ast.While(orelse=[]):
            _lower_while(scope, node)
        case ast.For(orelse=[]):
            _lower_for(scope, node)
        case ast.Break():
            scope.writer.add_jump(scope.loops[-1].break_label)
        case ast.Continue():
            scope.writer.add_jump(scope.loops[-1].continue_label)
        case ast.Return(value):
            _lower_return(scope, value)
        case ast.Assert(test):
            scope.add_assertion(scope.test_truth(lower_expression(scope, test)), f"`{ast.unparse(test)}` failed")
        case ast.Raise(ast.Name() as error) if evaluate_constant(scope, error) is GuardError:
            scope.raise_error(format_error_code(GUARD_ERROR_CODE))
        case ast.Try(finalbody=[]):
            _lower_try(scope, node)
        case _:
            raise KernelCompileError(f"this form of {type(node).__name__} is not in the kernel language")


def _evaluate_annotation(scope: KernelScope, node: ast.expr) -> Any:
    """Evaluate the annotation of a variable. `X | None` is the same type as `X`, since any pointer can be null."""
    return evaluate_constant(scope, node.left if isinstance(node, ast.BinOp) else node)


def _locate_target(scope: KernelScope, target: ast.expr) -> memory.MemoryLocation:
    match target:
        case ast.Attribute(owner, name):
            return memory.locate_field(scope, lower_expression(scope, owner), name)
        case ast.Subscript(array, index):
            return memory.locate_element(scope, lower_expression(scope, array), lower_expression(scope, index))
    raise KernelCompileError(f"cannot assign to {ast.unparse(target)}")


def _assign_target(scope: KernelScope, target: ast.expr, value: Operand) -> None:
    match target:
        case ast.Name("_"):
            pass
        case ast.Name(name):
            scope.store_name(name, value)
        case ast.Tuple(targets):
            items = scope.unpack_tuple(value)
            if len(items) != len(targets):
                raise KernelCompileError(f"cannot unpack {value.type} into {len(targets)} targets")
            for item_target, item in zip(targets, items, strict=True):
                _assign_target(scope, item_target, item)
        case _:
            memory.store_value(scope, _locate_target(scope, target), value)


def _lower_augmented_assignment(scope: KernelScope, node: ast.AugAssign) -> None:
    def apply_operator(current_value: Operand) -> Operand:
        return operators.apply_binary_operator(scope, node.op, current_value, lower_expression(scope, node.value))

    if isinstance(node.target, ast.Name):
        scope.store_name(node.target.id, apply_operator(scope.load_name(node.target.id)))
    else:
        location = _locate_target(scope, node.target)
        memory.store_value(scope, location, apply_operator(memory.load_value(scope, location)))


def _lower_if(scope: KernelScope, node: ast.If) -> None:
    writer = scope.writer
    then_label, else_label, end_label = (writer.create_name() for _ in range(3))
    lower_branch(scope, node.test, then_label, else_label)
    for label, block in (then_label, node.body), (else_label, node.orelse):
        writer.start_block(label)
        _lower_block(scope, block)
        writer.add_jump(end_label)
    writer.start_block(end_label)


def _lower_while(scope: KernelScope, node: ast.While) -> None:
    writer = scope.writer
    test_label, body_label, end_label = (writer.create_name() for _ in range(3))
    writer.start_block(test_label)
    lower_branch(scope, node.test, body_label, end_label)
    writer.start_block(body_label)
    scope.loops.append(LoopLabels(test_label, end_label))
    _lower_block(scope, node.body)
    scope.loops.pop()
    writer.add_jump(test_label)
    writer.start_block(end_label)


def _lower_for(scope: KernelScope, node: ast.For) -> None:
    end_label = scope.writer.create_name()

    def lower_iteration(item: Operand) -> None:
        labels = LoopLabels(scope.writer.create_name(), end_label)
        _assign_target(scope, node.target, item)
        scope.loops.append(labels)
        _lower_block(scope, node.body)
        scope.loops.pop()
        scope.writer.start_block(labels.continue_label)

    _lower_iterable(scope, node.iter, lower_iteration)
    scope.writer.start_block(end_label)


def _lower_iterable(scope: KernelScope, node: ast.expr, lower_iteration: _LoopBody) -> None:
    """Lower a loop over `node` whose body is `lower_iteration`."""
    callee = evaluate_constant(scope, node.func) if isinstance(node, ast.Call) else None
    match node:
        case ast.Call(args=arguments) if callee is range:
            bounds = [scope.convert(lower_expression(scope, argument), INT) for argument in arguments]
            if len(bounds) == 1:
                bounds.insert(0, Operand(INT, "0"))
            _lower_range(scope, lower_iteration, *bounds)
        case ast.Call(args=[iterable], keywords=[]) if callee is enumerate:
            _lower_enumerate(scope, iterable, lower_iteration)
        case ast.Call() if isinstance(callee, Kernel) and callee.is_generator:
            signature, operands = bind_arguments(scope, callee, *lower_arguments(scope, node))
            generator_scope = KernelScope(scope.frame, callee, signature, scope.error_label)
            generator_scope.lower_yield = lower_iteration
            lower_body(generator_scope, operands)
        case _:
            array = lower_expression(scope, node)
            if isinstance(array.type, NativeTupleType):
                raise KernelCompileError("cannot iterate over a tuple")

            def lower_element(index: Operand) -> None:
                lower_iteration(memory.load_value(scope, memory.locate_element(scope, array, index)))

            _lower_range(scope, lower_element, Operand(INT, "0"), memory.get_array_length(scope, array))


def _lower_range(
    scope: KernelScope, lower_iteration: _LoopBody, start: Operand, stop: Operand, step: Operand | None = None
) -> None:
    writer = scope.writer
    step = step or Operand(INT, "1")
    if not step.literal:
        scope.add_assertion(writer.add_value(f"icmp sgt {step}, 0"), "a variable step is not positive")
    predicate = "sgt" if (step.literal or 0) < 0 else "slt"
    test_label, body_label, end_label = (writer.create_name() for _ in range(3))
    slot = writer.allocate_variable("i64")
    writer.add_instruction(f"store {start}, ptr {slot}")
    writer.start_block(test_label)
    index = scope.add_operand(INT, f"load i64, ptr {slot}")
    writer.add_branch(writer.add_value(f"icmp {predicate} {index}, {stop.ir}"), body_label, end_label)
    writer.start_block(body_label)
    lower_iteration(index)
    writer.add_instruction(f"store i64 {writer.add_value(f'add nsw {index}, {step.ir}')}, ptr {slot}")
    writer.add_jump(test_label)
    writer.start_block(end_label)


def _lower_enumerate(scope: KernelScope, iterable: ast.expr, lower_iteration: _LoopBody) -> None:
    writer = scope.writer
    slot = writer.allocate_variable("i64")
    writer.add_instruction(f"store i64 0, ptr {slot}")

    def lower_numbered_item(item: Operand) -> None:
        index = scope.add_operand(INT, f"load i64, ptr {slot}")
        writer.add_instruction(f"store i64 {writer.add_value(f'add nsw {index}, 1')}, ptr {slot}")
        lower_iteration(scope.create_tuple([index, item]))

    _lower_iterable(scope, iterable, lower_numbered_item)


def _lower_return(scope: KernelScope, node: ast.expr | None) -> None:
    if node is not None or not scope.kernel.is_generator:
        value = Operand(NONE, "zeroinitializer") if node is None else lower_expression(scope, node)
        result = scope.convert_for_storage(value, scope.signature.result_type)
        if result.type == OWNED:
            scope.frame.references.acquire_reference(result.ir)
        scope.writer.add_instruction(f"store {result}, ptr {scope.result_slot}")
    scope.writer.add_jump(scope.exit_label)


def _lower_try(scope: KernelScope, node: ast.Try) -> None:
    writer = scope.writer
    outer_error_label = scope.error_label
    dispatch_label = writer.create_name()
    end_label = writer.create_name()
    scope.error_label = dispatch_label
    _lower_block(scope, node.body)
    scope.error_label = outer_error_label
    _lower_block(scope, node.orelse)
    writer.add_jump(end_label)
    writer.start_block(dispatch_label)
    for handler in node.handlers:
        if handler.type is None or handler.name is not None:
            raise KernelCompileError("an except clause needs a class, and cannot bind a name")
        handler_label = writer.create_name()
        next_handler_label = writer.create_name()
        for class_node in handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]:
            _catch_error(scope, evaluate_constant(scope, class_node), handler_label)
        writer.add_jump(next_handler_label)
        writer.start_block(handler_label)
        writer.add_instruction(f"store ptr null, ptr {scope.frame.error_slot}")
        _lower_block(scope, handler.body)
        writer.add_jump(end_label)
        writer.start_block(next_handler_label)
    writer.add_jump(outer_error_label)
    writer.start_block(end_label)


def _catch_error(scope: KernelScope, error_class: type, handler_label: str) -> None:
    """Jump to `handler_label` if the current error is an `error_class`. `Exception` includes `GuardError`."""
    writer = scope.writer

    def test_error_code(code: int) -> str:
        error_pointer = writer.add_value(f"load ptr, ptr {scope.frame.error_slot}")
        return writer.add_value(f"icmp eq ptr {error_pointer}, {format_error_code(code)}")

    python_label, match_label, clear_label, next_label = (writer.create_name() for _ in range(4))
    if issubclass(GuardError, error_class):
        writer.add_branch(test_error_code(GUARD_ERROR_CODE), handler_label, python_label)
    writer.start_block(python_label)
    if error_class is not GuardError:
        writer.add_branch(test_error_code(PYTHON_ERROR_CODE), match_label, next_label)
        writer.start_block(match_label)
        class_operand = scope.create_constant(error_class)
        is_match = call_declaration(scope, cast(Declaration, PyErr_ExceptionMatches), [class_operand], {})
        writer.add_branch(scope.test_truth(is_match), clear_label, next_label)
        writer.start_block(clear_label)
        call_declaration(scope, cast(Declaration, PyErr_Clear), [], {})
        writer.add_jump(handler_label)
    writer.start_block(next_label)
