"""Translate statements."""

import ast
import operator
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from mapfold.jit.control_flow import JumpTarget, ScopedVariable, Unreachable
from mapfold.jit.emitter import ResultUsage
from mapfold.jit.syntax.analysis import find_item_limit, has_node
from mapfold.jit.syntax.conditions import narrow_variables, select_value
from mapfold.jit.syntax.expressions import BINARY_OPERATORS, ExpressionTranslator
from mapfold.jit.syntax.frames import LoopTargets
from mapfold.jit.syntax.patterns import match_pattern
from mapfold.jit.values import NONE_VALUE, UNBOUND_VALUE, Value

RESULT_NAME = "return"  # A keyword cannot be the name of a user's variable.


class StatementTranslator(ExpressionTranslator):
    """Translates the statements of one frame."""

    def execute_block(self, statements: list[ast.stmt]) -> None:
        """Emit `statements`. Raise `Unreachable` if control cannot reach their end."""
        for statement in statements:
            with self.enter_node(statement):
                self._execute_statement(statement)

    def _execute_statement(self, statement: ast.stmt) -> None:
        frame = self.frame
        match statement:
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign(ast.Name(), value=None):
                pass
            case ast.Expr(ast.YieldFrom(iterable)) if frame.consume:
                self.emitter.iterate(self.evaluate(iterable, ResultUsage(is_iterated=True)), frame.consume)
            case ast.Expr(expression):
                self.evaluate(expression)
            case ast.Assign([ast.Name(name)], source) if name in frame.local_names:
                frame.store_name(name, self.evaluate(source, ResultUsage(item_limit=find_item_limit(frame.node, name))))
            case ast.Assign(targets, source):
                value = self.evaluate(source)
                for target in targets:
                    self.assign_target(target, value)
            case ast.AnnAssign(target, value=ast.expr() as source):
                self.assign_target(target, self.evaluate(source))
            case ast.AugAssign():
                self._execute_augmented_assignment(statement)
            case ast.Delete(targets):
                for target in targets:
                    self._delete_target(target)
            case ast.If(test, body, alternative):
                self._emit_if(test, partial(self.execute_block, body), partial(self.execute_block, alternative))
            case ast.For():
                self._execute_for(statement)
            case ast.While():
                self._execute_while(statement)
            case ast.Break() | ast.Continue():
                loop = frame.loops[-1]
                jump_target = loop.break_target if isinstance(statement, ast.Break) else loop.continue_target
                assert jump_target is not None
                self.emitter.jump(jump_target)
            case ast.Return(source):
                result = self.evaluate(source) if source else NONE_VALUE
                self.emitter.write_variable(ScopedVariable(frame.scope, RESULT_NAME), result)
                if frame.return_target is not None:
                    self.emitter.jump(frame.return_target)
            case ast.Match(subject, cases):
                self._execute_cases(self.evaluate(subject), cases)
            case ast.Try():
                self._execute_try(statement)
            case ast.Assert(test):
                if __debug__:
                    self._emit_if(test, lambda: None, partial(self.emitter.deoptimize, "a failed assertion"))
            case ast.FunctionDef(name, decorator_list=[], type_params=[]):
                frame.store_name(name, self.create_closure(statement))
            case ast.Import() | ast.ImportFrom(level=0):
                self._execute_import(statement)
            case _:
                self.emitter.deoptimize(f"the statement `{ast.unparse(statement).splitlines()[0]}`")

    def _execute_augmented_assignment(self, statement: ast.AugAssign) -> None:
        emitter = self.emitter
        function = getattr(operator, f"i{BINARY_OPERATORS[type(statement.op)].__name__.rstrip('_')}")
        match statement.target:
            case ast.Name(name):
                operands = [self.frame.load_name(name), self.evaluate(statement.value)]
                self.frame.store_name(name, emitter.call(function, operands))
            case ast.Subscript(container, index):
                entry = [self.evaluate(container), self.evaluate(index)]
                result = emitter.call(function, [emitter.call(operator.getitem, entry), self.evaluate(statement.value)])
                emitter.call(operator.setitem, [*entry, result])
            case target:
                emitter.deoptimize(f"an assignment to `{ast.unparse(target)}`")

    def _delete_target(self, target: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self.frame.load_name(name)
                self.frame.store_name(name, UNBOUND_VALUE)
            case ast.Subscript(container, index):
                self.emitter.call(operator.delitem, [self.evaluate(container), self.evaluate(index)])
            case _:
                self.emitter.deoptimize(f"`del {ast.unparse(target)}`")

    def _emit_if(self, test: ast.expr, emit_body: Callable[[], None], emit_alternative: Callable[[], None]) -> None:
        def emit_branch(truth_value: bool) -> None:
            narrow_variables(self.frame, test, truth_value)
            (emit_body if truth_value else emit_alternative)()

        self._emit_branches(self.evaluate_condition(test), partial(emit_branch, True), partial(emit_branch, False))

    def _emit_branches(
        self, condition: Value, emit_body: Callable[[], None], emit_alternative: Callable[[], None]
    ) -> None:
        if condition.is_constant:
            (emit_body if condition.constant else emit_alternative)()
        else:
            self.emitter.emit_branches([(f"if {condition.code}:", emit_body), ("else:", emit_alternative)])

    def _execute_cases(self, subject: Value, cases: list[ast.match_case]) -> None:
        if not cases:
            return
        emitter = self.emitter
        case = cases[0]
        is_match = match_pattern(self, case.pattern, subject)
        if case.guard is not None:
            test_guard = partial(self.evaluate_condition, case.guard)
            is_match = select_value(emitter, is_match, test_guard, partial(emitter.load_constant, False))
        self._emit_branches(
            is_match, partial(self.execute_block, case.body), partial(self._execute_cases, subject, cases[1:])
        )

    def _execute_for(self, statement: ast.For) -> None:
        def consume(item: Value) -> None:
            self.assign_target(statement.target, item)
            self._execute_loop_body(statement.body, break_target)

        iterable = self.evaluate_iterable(statement.iter)
        with self._open_exit_scope_for(ast.Break, statement.body) as break_target:
            self.emitter.iterate(iterable, consume)
            self.execute_block(statement.orelse)

    def _execute_while(self, statement: ast.While) -> None:
        emitter = self.emitter
        with self._open_exit_scope_for(ast.Break, statement.body) as break_target:
            with emitter.open_exit_scope() as end_target:
                with emitter.open_loop("while True:"):
                    self._emit_if(statement.test, lambda: None, partial(emitter.jump, end_target))
                    self._execute_loop_body(statement.body, break_target)
                raise Unreachable
            self.execute_block(statement.orelse)

    def _execute_loop_body(self, body: list[ast.stmt], break_target: JumpTarget | None) -> None:
        self.count_iteration()
        with self._open_exit_scope_for(ast.Continue, body) as continue_target:
            self.frame.loops.append(LoopTargets(break_target, continue_target))
            try:
                self.execute_block(body)
            finally:
                self.frame.loops.pop()

    def _open_exit_scope_for(
        self, jump_class: type[ast.stmt], body: list[ast.stmt]
    ) -> AbstractContextManager[JumpTarget | None]:
        return self.emitter.open_exit_scope() if has_node(body, jump_class) else nullcontext()

    def _execute_try(self, statement: ast.Try) -> None:
        """Emit only the path without an exception, since every exception deoptimizes."""
        protected_statements = [*statement.body, *statement.orelse]
        if statement.finalbody and has_node(protected_statements, ast.Return, ast.Break, ast.Continue):
            self.emitter.deoptimize("a jump out of `try` with `finally`")
        has_exit_handler = statement.finalbody or any(map(_may_catch_generator_exit, statement.handlers))
        if has_exit_handler and self.frame.may_be_closed and has_node(protected_statements, ast.Yield, ast.YieldFrom):
            self.emitter.deoptimize("`yield` under `finally` or a bare `except`, in a loop that may end early")
        self.execute_block([*protected_statements, *statement.finalbody])

    def _execute_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        emitter = self.emitter
        for alias in statement.names:
            module_name = alias.name if isinstance(statement, ast.Import) else str(statement.module)
            if module_name not in sys.modules:
                emitter.deoptimize(f"the first import of {module_name}")
            if isinstance(statement, ast.ImportFrom):
                value = emitter.load_attribute(emitter.load_constant(sys.modules[module_name]), alias.name)
            else:
                value = emitter.load_constant(sys.modules[module_name if alias.asname else module_name.split(".")[0]])
            self.frame.store_name(alias.asname or alias.name.split(".")[0], value)


def _may_catch_generator_exit(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or any(name in ast.unparse(handler.type) for name in ("BaseException", "GeneratorExit"))
