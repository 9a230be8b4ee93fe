"""Translate expressions."""

import ast
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from mapfold.jit.emitter import ANY_USAGE, ResultUsage, SourceLine
from mapfold.jit.rules import concatenate, get_slice, transpose_rows
from mapfold.jit.sequences import pack_tuple, unpack_sequence
from mapfold.jit.syntax import conditions, displays
from mapfold.jit.syntax.analysis import ComprehensionNode, FunctionNode, get_target_names
from mapfold.jit.syntax.frames import ClosureType, InlinedFrame, exclude_member
from mapfold.jit.task_io.record_loop import check_long_record
from mapfold.jit.types import NONE, TupleType
from mapfold.jit.values import NONE_VALUE, Value, create_value

BINARY_OPERATORS: dict[type[ast.operator], Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
}
_UNARY_OPERATORS = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
_ITERATED = ResultUsage(is_iterated=True)
_CLOCK_CHECK_MASK = 255  # A loop reads the clock once in this many iterations.


class ExpressionTranslator:
    """Translates the expressions and the assignment targets of one frame."""

    def __init__(self, frame: InlinedFrame) -> None:
        self.frame = frame
        self.emitter = frame.emitter

    @contextmanager
    def enter_node(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Make `node` the current position and, in user code, the current location."""
        emitter = self.emitter
        location = emitter.location
        if not self.frame.is_library:
            emitter.location = SourceLine(self.frame.function.__code__.co_filename, node.lineno)
        try:
            with emitter.enter_position(node):
                yield
        finally:
            emitter.location = location

    def evaluate(self, node: ast.expr, usage: ResultUsage = ANY_USAGE) -> Value:
        """Emit the expression `node`, and return its value."""
        with self.enter_node(node):
            return self._evaluate_node(node, usage)

    def evaluate_iterable(self, node: ast.expr) -> Value:
        """Return the value of `node`, which one loop consumes."""
        if isinstance(node, ast.List):
            return pack_tuple(self.emitter, self.evaluate_items(node.elts))
        if isinstance(node, ast.Set):
            return displays.evaluate_set(self, node, is_loop_iterable=True)
        return self.evaluate(node, _ITERATED)

    def evaluate_condition(self, node: ast.expr) -> Value:
        """Return `bool(node)`, without joining the types of the operands of `and` and `or`."""
        if isinstance(node, ast.BoolOp):
            return self._evaluate_boolean_operation(node.op, node.values, self.evaluate_condition)
        value = self.evaluate(node)
        with self.enter_node(node):
            return conditions.compute_truth(self.emitter, value)

    def assign_target(self, target: ast.expr, value: Value) -> None:
        """Assign `value` to the name, item or sequence of targets `target`."""
        match target:
            case ast.Name(name):
                self.frame.store_name(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                star_index = next((index for index, item in enumerate(targets) if isinstance(item, ast.Starred)), None)
                items = unpack_sequence(self.emitter, value, len(targets), star_index)
                for item_target, item in zip(targets, items, strict=True):
                    self.assign_target(item_target.value if isinstance(item_target, ast.Starred) else item_target, item)
            case ast.Subscript(container, index):
                self.emitter.call(operator.setitem, [self.evaluate(container), self.evaluate(index), value])
            case _:
                self.emitter.deoptimize(f"an assignment to `{ast.unparse(target)}`")

    def create_closure(self, node: FunctionNode) -> Value:
        """Return the function that `node` defines, after evaluating its default arguments."""
        parameters = node.args
        positional_parameters = [*parameters.posonlyargs, *parameters.args]
        first_default_index = len(positional_parameters) - len(parameters.defaults)
        default_nodes = [
            *zip(positional_parameters[first_default_index:], parameters.defaults, strict=True),
            *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
        ]
        defaults = {parameter.arg: self.evaluate(default) for parameter, default in default_nodes if default}
        return create_value("", ClosureType(node, self.frame, defaults))

    def enter_comprehension(self, node: ComprehensionNode) -> ExpressionTranslator:
        """Return a translator for the scope of `node`, which is nested in this one."""
        frame = replace(
            self.frame,
            scope=self.emitter.position,
            parent=self.frame,
            local_names=get_target_names(node),
            global_names=frozenset(),
        )
        return ExpressionTranslator(frame)

    def count_iteration(self) -> None:
        """Count one iteration of a loop. A long record goes to the interpreter, which lets other threads run."""
        if not self.frame.is_library:
            self.emitter.emit("iteration_budget -= 1")
            check = f"{self.emitter.add_global(check_long_record)}(state, iteration_budget)"
            self.emitter.block.add_block(f"if iteration_budget & {_CLOCK_CHECK_MASK} == 0:").statements.append(check)

    def _evaluate_node(self, node: ast.expr, usage: ResultUsage) -> Value:
        emitter = self.emitter
        match node:
            case ast.Constant(constant):
                return emitter.load_constant(constant)
            case ast.Name(name):
                return self.frame.load_name(name)
            case ast.Attribute(receiver, name):
                return emitter.load_attribute(self.evaluate(receiver), name)
            case ast.Call():
                return self._evaluate_call(node, usage)
            case ast.BinOp(left, binary_operator, right):
                return emitter.call(BINARY_OPERATORS[type(binary_operator)], self.evaluate_items([left, right]))
            case ast.UnaryOp(ast.Not(), operand):
                return conditions.negate_condition(emitter, self.evaluate_condition(operand))
            case ast.UnaryOp(unary_operator, operand):
                return emitter.call(_UNARY_OPERATORS[type(unary_operator)], [self.evaluate(operand)])
            case ast.BoolOp(boolean_operator, operands):
                return self._evaluate_boolean_operation(boolean_operator, operands, self.evaluate)
            case ast.Compare(left, comparisons, operands):
                return self._evaluate_comparison(self.evaluate(left), comparisons, operands)
            case ast.IfExp(test, body, alternative):
                return conditions.select_value(
                    emitter,
                    self.evaluate_condition(test),
                    partial(self._evaluate_branch, body, test, True),
                    partial(self._evaluate_branch, alternative, test, False),
                )
            case ast.Subscript(container, index):
                return self._evaluate_subscript(container, index)
            case ast.Slice():
                return emitter.call(slice, self._evaluate_bounds(node))
            case ast.JoinedStr(parts):
                return emitter.call(concatenate, self.evaluate_items(parts))
            case ast.FormattedValue(field, conversion, specification):
                value = self.evaluate(field)
                format_specification = self.evaluate(specification) if specification else emitter.load_constant("")
                if conversion in _CONVERSIONS:
                    value = emitter.call(_CONVERSIONS[conversion], [value])
                return emitter.call(format, [value, format_specification])
            case ast.NamedExpr(target, source):
                value = self.evaluate(source)
                self.assign_target(target, value)
                return value
            case ast.Lambda():
                return self.create_closure(node)
            case ast.Tuple(items):
                return pack_tuple(emitter, self.evaluate_items(items))
            case ast.List():
                return displays.evaluate_list(self, node)
            case ast.Set():
                return displays.evaluate_set(self, node)
            case ast.Dict():
                return displays.evaluate_dict(self, node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return displays.evaluate_comprehension(self, node)
            case ast.Yield(item) if self.frame.consume:
                self.frame.consume(self.evaluate(item) if item else NONE_VALUE)
                return NONE_VALUE
        return emitter.deoptimize(f"the expression `{ast.unparse(node)}`")

    def evaluate_items(self, nodes: list[ast.expr]) -> list[Value]:
        """Return the values of `nodes`, with each starred tuple expanded."""
        items: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.evaluate(node))
                continue
            sequence = self.evaluate(node.value)
            if not isinstance(sequence.type, TupleType):
                self.emitter.deoptimize(f"`{ast.unparse(node)}`, whose length is not constant")
            items += sequence.items
        return items

    def _evaluate_call(self, node: ast.Call, usage: ResultUsage) -> Value:
        emitter = self.emitter
        if isinstance(node.func, ast.Attribute):
            function = emitter.load_method(self.evaluate(node.func.value), node.func.attr)
        else:
            function = self.evaluate(node.func)
        if function.constant is zip and not node.keywords and [type(item) for item in node.args] == [ast.Starred]:
            return emitter.call(transpose_rows, [self.evaluate(node.args[0].value)])  # type: ignore[attr-defined]
        arguments = self.evaluate_items(node.args)
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                emitter.deoptimize("a call with `**`")
            keywords[keyword.arg] = self.evaluate(keyword.value)
        return emitter.call(function, arguments, keywords, usage)

    def _evaluate_branch(self, node: ast.expr, test: ast.expr, truth_value: bool) -> Value:
        conditions.narrow_variables(self.frame, test, truth_value)
        return self.evaluate(node)

    def _evaluate_boolean_operation(
        self, boolean_operator: ast.boolop, operands: list[ast.expr], evaluate_operand: Callable[[ast.expr], Value]
    ) -> Value:
        emitter = self.emitter
        first_value = evaluate_operand(operands[0])
        if len(operands) == 1:
            return first_value
        is_conjunction = isinstance(boolean_operator, ast.And)

        def evaluate_remainder() -> Value:
            conditions.narrow_variables(self.frame, operands[0], is_conjunction)
            return self._evaluate_boolean_operation(boolean_operator, operands[1:], evaluate_operand)

        condition = conditions.compute_truth(emitter, first_value)
        if is_conjunction:
            return conditions.select_value(emitter, condition, evaluate_remainder, lambda: first_value)
        return conditions.select_value(
            emitter, condition, lambda: exclude_member(emitter, first_value, NONE), evaluate_remainder
        )

    def _evaluate_comparison(self, left: Value, comparisons: list[ast.cmpop], operands: list[ast.expr]) -> Value:
        emitter = self.emitter
        is_membership_test = len(comparisons) == 1 and isinstance(comparisons[0], ast.In | ast.NotIn)
        match operands[0]:
            case ast.List(items) if is_membership_test:
                right = pack_tuple(emitter, self.evaluate_items(items))
            case ast.Set(items) if is_membership_test and all(isinstance(item, ast.Constant) for item in items):
                right = emitter.load_constant(frozenset(map(ast.literal_eval, items)))
            case operand:
                right = self.evaluate(operand)
        result = conditions.compare_values(emitter, comparisons[0], left, right)
        if len(comparisons) == 1:
            return result
        evaluate_remainder = partial(self._evaluate_comparison, right, comparisons[1:], operands[1:])
        return conditions.select_value(
            emitter, conditions.compute_truth(emitter, result), evaluate_remainder, lambda: result
        )

    def _evaluate_subscript(self, container: ast.expr, index: ast.expr) -> Value:
        if isinstance(index, ast.Slice):
            return self.emitter.call(get_slice, [self.evaluate(container), *self._evaluate_bounds(index)])
        usage = ANY_USAGE
        if isinstance(index, ast.Constant) and type(index.value) is int:
            usage = ResultUsage(item_limit=index.value + 1)
        return self.emitter.call(operator.getitem, [self.evaluate(container, usage), self.evaluate(index)])

    def _evaluate_bounds(self, node: ast.Slice) -> list[Value]:
        return [self.evaluate(bound) if bound else NONE_VALUE for bound in (node.lower, node.upper, node.step)]
