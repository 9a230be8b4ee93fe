"""Rules for `sum`, `min`, `max`, `any`, `all` and `functools.reduce`, which consume an iterable in one pass."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import bind_arguments, format_call
from mapfold.jit.library.numbers import NUMBER_TYPES, format_as_integer
from mapfold.jit.library.sets import view_unordered_items
from mapfold.jit.rules import Call, add_inline, add_rule
from mapfold.jit.runtime import summation
from mapfold.jit.types import FLOAT, INT, NEVER, NONE, SetType
from mapfold.jit.values import NONE_VALUE, Value, create_tuple


@add_rule(sum)
def translate_sum(emitter: Emitter, call: Call) -> Value | None:
    arguments = bind_arguments(call, "iterable", "start", required_count=1, keywords=("start",))
    if arguments is None:
        return None
    start = arguments.get("start", emitter.load_constant(0))
    if start.type not in (INT, FLOAT):
        return None
    fields = (False, start.code, 0.0, 0.0) if start.type == INT else (True, 0, start.code, 0.0)
    running_sum = emitter.create_name("running_sum")
    emitter.emit(f"{running_sum} = {format_call(emitter, summation.RunningSum, *fields)}")
    may_be_float = False

    def add_term(term: Value) -> Value:
        nonlocal may_be_float
        may_be_float = may_be_float or term.type == FLOAT or term.type not in NUMBER_TYPES
        if term.type == FLOAT:
            code = format_call(emitter, summation.add_float_term, running_sum, term.code)
        elif term.type in NUMBER_TYPES:
            code = format_call(emitter, summation.add_integer_term, running_sum, format_as_integer(term))
        else:
            code = format_call(emitter, summation.add_object_term, running_sum, emitter.box(term).code)
        emitter.emit(f"{running_sum} = {code}")
        return NONE_VALUE

    def get_float_total() -> Value:
        return emitter.call_kernel(summation.get_float_total, [running_sum], FLOAT)

    def get_integer_total() -> Value:
        return emitter.assign(f"{running_sum}.integer_total", INT)

    terms = arguments["iterable"]
    if (
        terms.type in (SetType(INT), SetType(NEVER)) and start.type == INT
    ):  # Only a sum of floats depends on their order.
        terms = view_unordered_items(terms)
    emitter.iterate(terms, lambda term: emitter.split_union(term, add_term))
    if start.type == FLOAT:
        return get_float_total()
    if may_be_float:  # The sum of no floats is the int 0.
        return emitter.select(f"{running_sum}.is_float", get_float_total, get_integer_total)
    return get_integer_total()


def _get_item_itself(item: Any) -> Any:
    return item


def _find_extreme(
    iterable: Iterable[Any], is_better: Callable[[Any, Any], bool], key: Callable[[Any], Any], *default: Any
) -> Any:
    """Return the first item with the best key. With no item and no `default`, an unbound read deoptimizes."""
    best_item: Any
    best_key: Any
    is_empty = True
    for item in iterable:
        item_key = key(item)
        if is_empty or is_better(item_key, best_key):  # noqa: F821
            best_item = item
            best_key = item_key
        is_empty = False
    if default and is_empty:
        return default[0]
    return best_item


@add_rule(min, max)
def translate_extreme(emitter: Emitter, call: Call) -> Value | None:
    keywords = dict(call.keywords)
    key = keywords.pop("key", NONE_VALUE)
    default = [keywords.pop("default")] if "default" in keywords and len(call.arguments) == 1 else []
    if keywords or not call.arguments:
        return None
    if call.types == (INT, INT) and key.type == NONE:
        return emitter.assign(f"{call.function.__name__}({call.arguments[0].code}, {call.arguments[1].code})", INT)
    iterable = call.arguments[0] if len(call.arguments) == 1 else create_tuple(call.arguments)
    if key.type == NONE:
        iterable = view_unordered_items(iterable)
        key = emitter.load_constant(_get_item_itself)
    is_better = emitter.load_constant(operator.lt if call.function is min else operator.gt)
    return emitter.call(_find_extreme, [iterable, is_better, key, *default])


@add_inline(any)
def _has_true_item(iterable: Iterable[object], /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@add_inline(all)
def _has_only_true_items(iterable: Iterable[object], /) -> bool:
    return not any(not item for item in iterable)


@add_inline(functools.reduce)
def _fold_items(function: Callable[[Any, Any], Any], iterable: Iterable[Any], /) -> Any:
    result: Any
    is_empty = True
    for item in iterable:
        result = item if is_empty else function(result, item)  # noqa: F821
        is_empty = False
    return result


@add_inline(functools.reduce)
def _fold_items_from(function: Callable[[Any, Any], Any], iterable: Iterable[Any], /, initial: Any) -> Any:
    for item in iterable:
        initial = function(initial, item)
    return initial
