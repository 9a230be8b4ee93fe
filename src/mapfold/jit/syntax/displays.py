"""Translate displays and comprehensions, which build containers and lazy iterators."""

import ast
import operator
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING

from mapfold.jit.emitter import Emitter, ResultUsage
from mapfold.jit.iteration import start_iteration
from mapfold.jit.sequences import pack_tuple, unpack_sequence
from mapfold.jit.syntax.analysis import ComprehensionNode
from mapfold.jit.syntax.conditions import narrow_variables, select_value
from mapfold.jit.values import NONE_VALUE, Consumer, Value
from mapfold.udf.bytecode import iter_code_objects

if TYPE_CHECKING:
    from mapfold.jit.syntax.expressions import ExpressionTranslator

_MIN_CONSTANT_SET_SIZE = 3  # CPython builds a smaller set item by item, unless a loop iterates over it.


def evaluate_list(translator: ExpressionTranslator, node: ast.List) -> Value:
    """Return the new list of the display `node`."""
    return _build_container(translator.emitter, list, translator.evaluate_items(node.elts))


def evaluate_set(translator: ExpressionTranslator, node: ast.Set, is_loop_iterable: bool = False) -> Value:
    """Return the set of the display `node`, built as CPython builds it, since that decides the order of iteration."""
    emitter = translator.emitter
    items = translator.evaluate_items(node.elts)
    if all(item.is_constant for item in items) and (is_loop_iterable or len(items) >= _MIN_CONSTANT_SET_SIZE):
        constant_sets = _find_constant_sets(translator.frame.function.__code__, [item.constant for item in items])
        if constant_sets:
            if len(constant_sets) > 1 or any(isinstance(child, ast.Name) for child in ast.walk(node)):
                emitter.deoptimize("a set display that equals another one in the function")
            constant_set = emitter.load_constant(constant_sets[0])
            return constant_set if is_loop_iterable else emitter.call(set, [constant_set])
    return _build_container(emitter, set, items)


def evaluate_dict(translator: ExpressionTranslator, node: ast.Dict) -> Value:
    """Return the new dict of the display `node`."""
    emitter = translator.emitter
    container = emitter.call(dict, [])
    for key, value in zip(node.keys, node.values, strict=True):
        if key is not None:
            emitter.call(operator.setitem, [container, *translator.evaluate_items([key, value])])
            continue
        mapping = translator.evaluate(value)
        if mapping.type.is_only_iterable:
            emitter.deoptimize("`**` of a value that is not a mapping")
        items = emitter.call(emitter.load_method(mapping, "items"), [], usage=ResultUsage(is_iterated=True))
        emitter.iterate(items, partial(_add_item, emitter, dict, container))
    return container


def evaluate_comprehension(translator: ExpressionTranslator, node: ComprehensionNode) -> Value:
    """Return the new container of the comprehension `node`, or the iterator of a generator expression."""
    emitter = translator.emitter
    first_iterable = translator.evaluate_iterable(node.generators[0].iter)
    if isinstance(node, ast.GeneratorExp):
        first_iterable = start_iteration(emitter, first_iterable)
    inner_translator = translator.enter_comprehension(node)

    def evaluate_item() -> Value:
        if isinstance(node, ast.DictComp):
            return pack_tuple(emitter, inner_translator.evaluate_items([node.key, node.value]))
        return inner_translator.evaluate(node.elt)

    def produce(consume: Consumer) -> None:
        _emit_loops(inner_translator, node.generators, first_iterable, lambda: consume(evaluate_item()))

    if isinstance(node, ast.GeneratorExp):
        return emitter.create_iterator(produce)
    if isinstance(node, ast.DictComp) and node.value is None:
        emitter.deoptimize("`**` in a comprehension")
    container_class = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}[type(node)]
    container = emitter.call(container_class, [])
    produce(partial(_add_item, emitter, container_class, container))
    return container


def _build_container(emitter: Emitter, container_class: type, items: list[Value]) -> Value:
    container = emitter.call(container_class, [])
    for item in items:
        _add_item(emitter, container_class, container, item)
    return container


def _add_item(emitter: Emitter, container_class: type, container: Value, item: Value) -> None:
    if container_class is dict:
        emitter.call(operator.setitem, [container, *unpack_sequence(emitter, item, 2, None)])
    else:
        emitter.call_method(container, "append" if container_class is list else "add", [item])


def _find_constant_sets(code: CodeType, items: list[object]) -> list[object]:
    """Return the frozensets of exactly `items` among the constants of `code` and of the functions in it."""
    constants = {id(constant): constant for inner_code in iter_code_objects(code) for constant in inner_code.co_consts}
    return [
        constant
        for constant in constants.values()
        if type(constant) is frozenset
        and all(item in list(constant) for item in items)
        and all(member in items for member in constant)
    ]


def _emit_loops(
    translator: ExpressionTranslator,
    generators: list[ast.comprehension],
    iterable: Value,
    emit_body: Callable[[], object],
) -> None:
    """Emit the nested loops and filters of `generators`, of which the first is over `iterable`."""
    emitter = translator.emitter
    generator, *inner_generators = generators
    if generator.is_async:
        emitter.deoptimize("`async for`")

    def emit_filters(tests: list[ast.expr]) -> Value:
        if tests:
            condition = translator.evaluate_condition(tests[0])
            return select_value(emitter, condition, partial(pass_filter, tests), lambda: NONE_VALUE)
        if inner_generators:
            inner_iterable = translator.evaluate_iterable(inner_generators[0].iter)
            _emit_loops(translator, inner_generators, inner_iterable, emit_body)
        else:
            emit_body()
        return NONE_VALUE

    def pass_filter(tests: list[ast.expr]) -> Value:
        narrow_variables(translator.frame, tests[0], True)
        return emit_filters(tests[1:])

    def consume(item: Value) -> None:
        translator.count_iteration()
        translator.assign_target(generator.target, item)
        emit_filters(generator.ifs)

    emitter.iterate(iterable, consume)
