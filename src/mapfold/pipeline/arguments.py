"""Validate the arguments of `Dataset` calls, so that a mistake fails at the line that makes it."""

import operator
import os
from annotationlib import Format
from collections.abc import Mapping
from inspect import signature
from typing import Any

from mapfold.conf.configuration import Configuration
from mapfold.errors import ArgumentTypeError, ValidationError, truncated_repr
from mapfold.pipeline import logical
from mapfold.stats import get_function_name
from mapfold.task.fusion.steps import StepKind
from mapfold.udf.aggregator_base import Aggregator

# The values that these formats give, none of which is a tuple.
_ELEMENT_NAMES_BY_FORMAT = {"text": "lines", "csv": "dicts", "jsonl": "JSON values", "parquet": "dicts"}
_PAIR_STEP_KINDS = StepKind.MAP_VALUES, StepKind.KEYS, StepKind.VALUES


def validate_function(call_name: str, function: Any, argument_count: int = 1) -> None:
    """Raise `ArgumentTypeError` unless `function`, passed to `call_name`, takes `argument_count` arguments."""
    if isinstance(function, Aggregator):
        raise ArgumentTypeError(f"{call_name} takes a function. For {function!r}, use aggregate_by_key")
    if not callable(function):
        raise ArgumentTypeError(f"{call_name} takes a function, not {truncated_repr(function)}")
    if function is sum and argument_count == 2:
        raise ArgumentTypeError("sum does not add two values. Use aggregate_by_key(mapfold.reducers.sum)")
    try:
        # Annotations are not evaluated, since they may name modules that are never imported.
        function_signature = signature(function, follow_wrapped=False, annotation_format=Format.STRING)
    except TypeError, ValueError:
        return  # Some built-in functions have no signature.
    try:
        function_signature.bind(*[None] * argument_count)
    except TypeError:
        parameter_list = function_signature.format(quote_annotation_strings=False)
        expected_arguments = "two values" if argument_count == 2 else "one argument (a pair is one tuple)"
        raise ArgumentTypeError(
            f"the function of {call_name} must take {expected_arguments}, "
            f"but it is {get_function_name(function)}{parameter_list}"
        ) from None


def validate_pairs(node: logical.Node) -> None:
    """Raise `ArgumentTypeError` if `node` takes pairs, and an input is known to have other elements."""
    if isinstance(node, logical.Keyed):
        call_name = node.name
    elif isinstance(node, logical.Transform) and node.step.kind in _PAIR_STEP_KINDS:
        call_name = node.step.kind
    elif isinstance(node, logical.Apply | logical.BroadcastJoin):
        call_name = "apply" if isinstance(node, logical.Apply) else "join"
    else:
        return
    for source in node.inputs:
        while isinstance(source, logical.Transform) and source.step.kind is StepKind.FILTER:
            [source] = source.inputs
        if not isinstance(source, logical.Read) or source.with_keys or not isinstance(source.format, str):
            continue
        has_only_paths = all(isinstance(location, str | os.PathLike) for location in source.locations)
        if has_only_paths and source.format in _ELEMENT_NAMES_BY_FORMAT:
            raise ArgumentTypeError(
                f"{call_name} needs (key, value) tuples, but the format {source.format!r} gives "
                f"{_ELEMENT_NAMES_BY_FORMAT[source.format]}. Use key_by or map first, or read with with_keys=True"
            )


def validate_integer(parameter_name: str, value: Any, minimum: int | None = None) -> int:
    """Return `value` as an int, or raise if it is not an integer of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{parameter_name} must be an integer, not {truncated_repr(value)}")
    if minimum is not None and value < minimum:
        raise ValidationError(f"{parameter_name} must be at least {minimum}, not {value}")
    return operator.index(value)


def validate_path(call_name: str, path: Any) -> str:
    """Return `path`, passed to `call_name`, as a non-empty string."""
    if not isinstance(path, str | os.PathLike) or path == "":
        raise ArgumentTypeError(f"{call_name} takes a path, not {truncated_repr(path)}")
    return os.fsdecode(path)


def create_configuration(conf: Mapping[str, object] | None) -> Configuration:
    """Return a copy of the argument `conf`."""
    if conf is not None and not isinstance(conf, Mapping):
        raise ArgumentTypeError(f"conf= is a dict or a Configuration, not a {type(conf).__name__}")
    return Configuration(conf)
