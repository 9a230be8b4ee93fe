"""Rules for `json.loads`, and for reading its result without creating objects.

A value is decoded as one of the types that observed documents have in its position, and any other type deoptimizes.
An object or array that is mutated, emitted or used in another way makes the translator call `json.loads` itself.
"""

import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from types import NoneType
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import format_call, has_signature
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runtime import json_scanner, json_values, number_parsing
from mapfold.jit.types import BOOL, FLOAT, INT, STR, Type
from mapfold.jit.values import NONE_VALUE, Consumer, Value

# The kinds of the nodes of each class.
_KINDS: dict[type, tuple[int, ...]] = {
    str: (json_scanner.STRING, json_scanner.ESCAPED_STRING),
    int: (json_scanner.INTEGER,),
    float: (json_scanner.FLOAT,),
    bool: (json_scanner.TRUE, json_scanner.FALSE),
    NoneType: (json_scanner.NULL,),
    dict: (json_scanner.OBJECT,),
    list: (json_scanner.ARRAY,),
}


@dataclass(frozen=True)
class JsonContainerType(Type):
    """A JSON object or array, represented by the array of its nodes.

    Attributes:
        observed_values: Values that the interpreter has decoded in the same position.
    """

    python_type: type = field()
    observed_values: tuple[Any, ...] = field(compare=False, repr=False)

    annotation = "Array[JsonNode]"
    zero = "view_array(EMPTY_BYTES, JsonNode)"


def _decode_as(emitter: Emitter, nodes: str, value_class: type, observed_values: Sequence[Any]) -> Value:
    """Return the value of the array `nodes`, which is known to be a `value_class`."""
    node = f"{nodes}[0]"
    if value_class is str:
        return emitter.call_kernel(json_values.read_string, [node], STR)
    if value_class is int:
        return emitter.call_kernel(number_parsing.parse_integer, [f"Text({node}.source, True)"], INT)
    if value_class is float:
        return emitter.call_kernel(number_parsing.parse_float, [f"Text({node}.source, True)"], FLOAT)
    if value_class is bool:
        return emitter.assign(f"{node}.kind == {json_scanner.TRUE}", BOOL)
    if value_class is NoneType:
        return NONE_VALUE
    class_instances = tuple(observed_value for observed_value in observed_values if type(observed_value) is value_class)
    return Value(nodes, JsonContainerType(value_class, class_instances))


def _decode_value(emitter: Emitter, nodes: str, observed_values: Sequence[Any]) -> Value:
    """Return the value of the array `nodes`, guarded to have the class of one of `observed_values`."""

    def decode_as_any(value_classes: list[type]) -> Value:
        value_class, *other_classes = value_classes
        condition = " or ".join(f"{nodes}[0].kind == {kind}" for kind in _KINDS[value_class])
        decode_node = partial(_decode_as, emitter, nodes, value_class, observed_values)
        if other_classes:
            return emitter.select(condition, decode_node, partial(decode_as_any, other_classes))
        emitter.guard(condition)
        return decode_node()

    observed_classes = set(map(type, observed_values))
    expected_classes = [value_class for value_class in _KINDS if value_class in observed_classes]
    return decode_as_any(
        expected_classes or [str, int, float]
    )  # The most common classes, for a member that no observed document has.


def _assign_nodes(emitter: Emitter, code: str) -> str:
    """Evaluate `code`, which is an array of nodes, and return the name of its variable."""
    name = emitter.create_name("nodes")
    emitter.emit(f"{name} = {code}")
    return name


def _get_observed_values(call: Call, container_class: type) -> tuple[Any, ...] | None:
    """Return the observed values of the first argument of `call`, or None unless that is a JSON `container_class`."""
    container_type = call.types[0] if call.arguments and not call.keywords else None
    if not isinstance(container_type, JsonContainerType) or container_type.python_type is not container_class:
        return None
    return container_type.observed_values


@add_rule(json.loads)
def translate_loads(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, STR) or not emitter.json_documents:
        return None
    # Types outlive a pass, so they cannot use a name from `add_global`.
    nodes = _assign_nodes(emitter, format_call(emitter, json_scanner.scan_document, "arena", call.arguments[0].code))
    return _decode_value(emitter, nodes, emitter.json_documents)


@add_rule(operator.getitem, operator.contains, dict.get)
def translate_member_access(emitter: Emitter, call: Call) -> Value | None:
    observed_values = _get_observed_values(call, dict)
    if observed_values is None or call.types[1:2] != (STR,) or len(call.arguments) > 3:
        return None
    arguments = [*call.arguments, NONE_VALUE]
    container, key, default, *_ = arguments
    nodes = _assign_nodes(emitter, format_call(emitter, json_values.find_member, "arena", container.code, key.code))
    is_present = f"len({nodes}) > 0"
    if call.function is operator.contains:
        return emitter.assign(is_present, BOOL)
    observed_members = [
        value
        for observed_value in observed_values
        for name, value in observed_value.items()
        if not key.is_constant or name == key.constant
    ]
    decode_member = partial(_decode_value, emitter, nodes, observed_members)
    if call.function is dict.get:
        return emitter.select(is_present, decode_member, lambda: default)
    emitter.guard(is_present)
    return decode_member()


@add_rule(operator.getitem)
def translate_item_access(emitter: Emitter, call: Call) -> Value | None:
    observed_values = _get_observed_values(call, list)
    if observed_values is None or call.types[1:] != (INT,):
        return None
    container, index = call.arguments
    if index.is_constant:  # An array may be a record, whose positions have different types.
        observed_items = [
            observed_value[index.constant]
            for observed_value in observed_values
            if -len(observed_value) <= index.constant < len(observed_value)
        ]
    else:
        observed_items = [item for observed_value in observed_values for item in observed_value]
    nodes = _assign_nodes(emitter, format_call(emitter, json_values.get_child, container.code, index.code))
    return _decode_value(emitter, nodes, observed_items)


@add_rule(iter, len)
def translate_array_traversal(emitter: Emitter, call: Call) -> Value | None:
    observed_values = _get_observed_values(call, list)
    if observed_values is None or len(call.arguments) != 1:
        return None
    if call.function is len:
        return emitter.call_kernel(json_values.count_children, call.arguments, INT)

    def produce_items(consume: Consumer) -> None:
        nodes = emitter.create_name("nodes")
        children = format_call(emitter, json_values.iterate_children, call.arguments[0].code)
        with emitter.open_loop(f"for {nodes} in {children}:"):
            consume(
                _decode_value(emitter, nodes, [item for observed_value in observed_values for item in observed_value])
            )

    return emitter.create_iterator(produce_items)


@add_rule(operator.contains)
def translate_array_search(emitter: Emitter, call: Call) -> Value | None:
    if _get_observed_values(call, list) is None or call.types[1:] not in ((STR,), (INT,)):
        return None
    return emitter.call(operator.contains, [emitter.collect_list(call.arguments[0]), call.arguments[1]])


@add_rule(operator.truth)
def translate_truth(emitter: Emitter, call: Call) -> Value | None:
    return (
        emitter.assign(f"len({call.arguments[0].code}) > 1", BOOL) if has_signature(call, JsonContainerType) else None
    )
