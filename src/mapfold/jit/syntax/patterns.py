"""Translate the patterns of a `match` statement."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial

from mapfold.jit.sequences import unpack_sequence
from mapfold.jit.syntax.conditions import compare_values, compute_truth, select_value
from mapfold.jit.syntax.expressions import ExpressionTranslator
from mapfold.jit.types import SCALAR_TYPES, ListType, TupleType
from mapfold.jit.values import Value

type _Test = Callable[[], Value]


def match_pattern(translator: ExpressionTranslator, pattern: ast.pattern, subject: Value) -> Value:
    """Return whether `subject` matches `pattern`. As in CPython, names are bound only if all of it matches."""
    emitter = translator.emitter

    def bind_names() -> Value:
        return emitter.split_union(subject, partial(_visit_pattern, translator, pattern, should_bind=True))

    is_match = emitter.split_union(subject, partial(_visit_pattern, translator, pattern, should_bind=False))
    has_names = any(getattr(node, "name", None) for node in ast.walk(pattern))
    return select_value(emitter, is_match, bind_names, lambda: is_match) if has_names else is_match


def _visit_pattern(translator: ExpressionTranslator, pattern: ast.pattern, subject: Value, should_bind: bool) -> Value:
    emitter = translator.emitter

    def create_test(child: ast.pattern, value: Value) -> _Test:
        return partial(emitter.split_union, value, partial(_visit_pattern, translator, child, should_bind=should_bind))

    def match_items(patterns: list[ast.pattern], star_index: int | None) -> Value:
        items = unpack_sequence(emitter, subject, len(patterns), star_index)
        return _combine_tests(translator, list(map(create_test, patterns, items, strict=True)), stop_value=False)

    match pattern:
        case ast.MatchValue(expression):
            return compute_truth(emitter, emitter.call(operator.eq, [subject, translator.evaluate(expression)]))
        case ast.MatchSingleton(constant):
            return compare_values(emitter, ast.Is(), subject, emitter.load_constant(constant))
        case ast.MatchAs(None, name) | ast.MatchStar(name):
            if name and should_bind:
                translator.frame.store_name(name, subject)
            return emitter.load_constant(True)
        case ast.MatchOr(patterns) if not any(getattr(node, "name", None) for node in ast.walk(pattern)):
            return _combine_tests(translator, [create_test(child, subject) for child in patterns], stop_value=True)
        case ast.MatchSequence() if subject.type in SCALAR_TYPES.values():
            return emitter.load_constant(False)
        case ast.MatchSequence(patterns) if isinstance(subject.type, ListType | TupleType):
            star_index = next((index for index, child in enumerate(patterns) if isinstance(child, ast.MatchStar)), None)
            lengths = [emitter.call(len, [subject]), emitter.load_constant(len(patterns) - (star_index is not None))]
            has_length = emitter.call(operator.eq if star_index is None else operator.ge, lengths)
            return select_value(emitter, has_length, partial(match_items, patterns, star_index), lambda: has_length)
    return emitter.deoptimize(f"the pattern `{ast.unparse(pattern)}`")


def _combine_tests(translator: ExpressionTranslator, tests: Sequence[_Test], stop_value: bool) -> Value:
    """Return `stop_value` as soon as one of `tests` does, and otherwise its negation."""
    emitter = translator.emitter
    if not tests:
        return emitter.load_constant(not stop_value)
    alternatives = [
        partial(emitter.load_constant, stop_value),
        partial(_combine_tests, translator, tests[1:], stop_value),
    ]
    return select_value(emitter, tests[0](), *(alternatives if stop_value else reversed(alternatives)))
