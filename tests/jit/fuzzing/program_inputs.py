"""The input records of random programs: a typical sample, from which the JIT infers types, and boundary records."""

import json
import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

SAMPLE_RECORD_COUNT = 4
BOUNDARY_RECORD_COUNT = 40

_WORDS = ["a", "the", "b", "c", "red", "Tide", "ab12", "a,b", "x-y", "aa"]
_FRAGMENTS = [
    *_WORDS,
    *" ,  ,\t\n\r\x0b\x1c\x1f\x00'\"\\%{.-_0",
    *"éÉßİıΣςſǅﬁŉ٣²½中👍𐐀\u212a\u0301\x85\xa0\u2003\u2028\u200b\ufeff\uffff\U0010ffff",
    *[", ", "  ", "\r\n", "aaa", "x" * 31, "word " * 7, "é" * 17],
]
_INTEGERS = [
    *[0, 0, 1, -1, 2, -2, -7, 63, 64, 255, 10**15, 10**18, 3037000500, 2**63 - 1, -(2**63), -(2**63) + 1],
    *[sign * (2**exponent + offset) for sign in (1, -1) for exponent in (31, 32, 53, 62) for offset in (-1, 0, 1)],
]
_FLOATS = [
    *[0.0, -0.0, 0.5, 1.5, 2.5, -0.5, -2.5, 1.0, -1.0, 0.1, 0.125, 2.675, 1.005, 0.49999999999999994, 1e-4, 1e-5],
    *[-1e-9, 1e15, 1e16, -1e16, 1e22, 1e23, 1e100, 2.0**53, 2.0**53 + 2, 2.0**63, -(2.0**63), 5e-324],
    *[1.7976931348623157e308, math.inf, -math.inf, math.nan, math.nan],
]
_NUMERALS = [
    *["", " ", "-", "+5", "-0", "007", " 1_0 ", "1__0", "_1", "1_", "\t12\n", "\x1f1", "\xa012", "٣٤", "²", "1 2"],
    *["0x1f", "1.", ".5", ".", "-0.0", "1e5", "1E-400", "1e400", "1e", "1_0.5", "nan", "-inf", "Infinity", "1\x00"],
    *["--1", *map(str, [2**53 + 1, 2**63 - 1, 2**63, -(2**63), 2**64 + 1])],
    *["0.1234567890123456789", "2.2250738585072011e-308", "8.41e21", "0" * 30 + "1", "true", "null", "[1, 2.0]"],
]
_TIMESTAMPS = [
    *["2023-02-29 00:00:00", "1900-02-28 23:59:59", "2000-02-29 1:2:3", "0001-01-01 00:00:00", "0000-01-01 00:00:00"],
    *["9999-12-31 23:59:59", "2024-1-5  7:08:09", "2024-01- 5 00:00:00", "2024-04-31 00:00:00", "2024-01-01 24:00:00"],
    *["2024-01-01 00:00:61", "2024-01-01T10:00:00", "2024-01-01\t10:00:00", "٢٠٢٤-01-01 10:00:00", "2024-01-01", ""],
]
_FOREIGN_VALUES = [None, True, 1, 1.0, "1", "\ud800", 2**64, [], [1, "a"], {"id": 1}]
_JSON_SUFFIXES = [
    *[', "unread": [1,]}', ', "unread": "\\x"}', ', "unread": 01}', ', "unread": "\t"}', ",}", "} x", "", "} \n"],
    *[', "count": 1E2}', ', "count": -0}', ', "t\\u0065xt": "last"}', ', "text": "\\ud83d"}', ', "amount": -Infinity}'],
]


def _generate_scalar(rng: Random, type_name: str, boundary_rate: float) -> object:
    """Return a value of `type_name`, which is a boundary case with the probability `boundary_rate`."""
    is_boundary_case = rng.random() < boundary_rate
    match type_name:
        case "int":
            return rng.choice(_INTEGERS) if is_boundary_case else rng.randint(-4, 12) * rng.choice([1, 1, 1, 97])
        case "float":
            return rng.choice(_FLOATS) if is_boundary_case else round(rng.uniform(-5, 50), rng.choice([0, 1, 3, 17]))
        case "str" if is_boundary_case:
            return "".join(rng.choices(_FRAGMENTS, k=rng.choice([0, 1, 1, 2, 3, 5, 8])))
        case "str":
            return rng.choice([" ", " ", ",", ", "]).join(rng.choices(_WORDS, k=rng.choice([1, 2, 3, 5])))
        case "numeral":
            return rng.choice(_NUMERALS) if is_boundary_case else str(rng.randint(-20, 3100))
        case "timestamp" if is_boundary_case:
            return rng.choice(_TIMESTAMPS)
        case "timestamp":
            return (
                f"{rng.randint(1960, 2030)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02} {rng.randint(10, 23)}:05:59"
            )
        case "bool":
            return rng.random() < 0.5
        case "pair":
            return _generate_scalar(rng, "str", boundary_rate), _generate_scalar(rng, "int", boundary_rate)
        case "number":
            return _generate_scalar(rng, rng.choice(["int", "float", "float", "bool"]), boundary_rate)
        case "mixed":
            return rng.choice([None, _generate_scalar(rng, rng.choice(["int", "str", "str"]), boundary_rate)])
    item_count = rng.choice([0, 1, 2, 3, 5]) if boundary_rate else 2
    return [_generate_scalar(rng, type_name.removeprefix("list_"), boundary_rate) for _ in range(item_count)]


class InputLayout(NamedTuple):
    """One kind of input.

    Attributes:
        generate_record: Returns a key and a value, given a generator and the probability of each boundary case.
        expressions: The expressions that read the record, by type.
        prologue: The statement that those expressions need.
    """

    generate_record: Callable[[Random, float], tuple[object, object]]
    expressions: dict[str, list[str]]
    prologue: str = ""
    is_reducer: bool = False
    has_object_batches: bool = False


_FLAT_FIELDS = {
    "text": "str",
    "title": "str",
    "count": "int",
    "amount": "float",
    "price": "float",
    "digits": "numeral",
    "time": "timestamp",
    "flag": "bool",
}
_NESTED_FIELDS = _FLAT_FIELDS | {"tags": "list_str", "sizes": "list_int", "note": "mixed", "score": "number"}


def _generate_row(rng: Random, fields: dict[str, str], boundary_rate: float) -> dict[str, object]:
    return {name: _generate_scalar(rng, type_name, boundary_rate) for name, type_name in fields.items()}


def _generate_nullable_row(rng: Random, boundary_rate: float) -> dict[str, object]:
    row = _generate_row(rng, _FLAT_FIELDS, boundary_rate)
    return {name: None if rng.random() < boundary_rate / 10 else value for name, value in row.items()}


def _generate_document(rng: Random, boundary_rate: float) -> dict[str, object]:
    """Return a nested row, in which a field may be missing or have another type."""
    row = _generate_row(rng, _NESTED_FIELDS, boundary_rate)
    if rng.random() < boundary_rate:
        row[rng.choice(list(row))] = rng.choice(_FOREIGN_VALUES)
    if rng.random() < boundary_rate / 2:
        del row[rng.choice(list(row))]
    return row


def _generate_json_text(rng: Random, boundary_rate: float) -> str:
    text = json.dumps(_generate_document(rng, boundary_rate), ensure_ascii=rng.random() < 0.5)
    return text[:-1] + rng.choice(_JSON_SUFFIXES) if rng.random() < boundary_rate / 2 else text


def _generate_tuple(rng: Random, boundary_rate: float) -> tuple[object, ...]:
    return tuple(_generate_row(rng, _FLAT_FIELDS, boundary_rate).values())


def _generate_line(rng: Random, boundary_rate: float) -> str:
    line = "|".join(map(str, _generate_tuple(rng, boundary_rate)))
    return line[: rng.randrange(len(line))] if rng.random() < boundary_rate / 8 else line


def _list_field_expressions(fields: dict[str, str], *templates: str) -> dict[str, list[str]]:
    """Return the expressions, by type, that `templates` form from the `name` and the `index` of each of `fields`."""
    expressions = {"int": ["key"]}
    for index, (name, type_name) in enumerate(fields.items()):
        expressions.setdefault(type_name, []).extend(template.format(name=name, index=index) for template in templates)
    return expressions


def _create_mapper_layout(generate_value, expressions, **options) -> InputLayout:
    def generate_record(rng: Random, boundary_rate: float) -> tuple[object, object]:
        return _generate_scalar(rng, "int", boundary_rate), generate_value(rng, boundary_rate)

    return InputLayout(generate_record, expressions, **options)


def _create_reducer_layout(key_type: str, value_type: str) -> InputLayout:
    def generate_group(rng: Random, boundary_rate: float) -> tuple[object, object]:
        values = [
            _generate_scalar(rng, value_type, boundary_rate / 2) for _ in range(rng.choice([1, 2, 3, 4, 6, 9, 40]))
        ]
        return _generate_scalar(rng, key_type, boundary_rate), values

    expressions = {
        "int": ["len(value)"],
        "str": ["str(key)"],
        "float": ["(len(value) / 4)"],
        f"iter_{value_type}": ["value"],
        f"list_{value_type}": ["list(value)", "value[1:]"],
    }
    for type_name, expression in (key_type, "key"), (value_type, "value[0]"), (value_type, "value[-1]"):
        expressions.setdefault(type_name, []).append(expression)
        if type_name == "pair":
            expressions["str"].append(f"{expression}[0]")
            expressions["int"].append(f"{expression}[1]")
    return InputLayout(generate_group, expressions, is_reducer=True)


_BY_NAME = ["value[{name!r}]", "value[{name!r}]", "value.get({name!r})"]
_PARSED_FIELDS = {"int": ["key", "int(fields[2])"], "float": ["float(fields[3])"], "bool": ["(fields[7] == 'True')"]}
_TUPLE_LAYOUT = _create_mapper_layout(_generate_tuple, _list_field_expressions(_FLAT_FIELDS, "value[{index}]"))
MAPPER_LAYOUTS = [
    *[_TUPLE_LAYOUT] * 3,
    _create_mapper_layout(
        _generate_line,
        _list_field_expressions(_FLAT_FIELDS, "fields[{index}]") | _PARSED_FIELDS,
        prologue="fields = value.split('|')",
    ),
    _create_mapper_layout(
        lambda rng, boundary_rate: _generate_row(rng, _FLAT_FIELDS, boundary_rate),
        _list_field_expressions(_FLAT_FIELDS, *_BY_NAME) | {"dict_str_mixed": ["value"]},
    ),
    _create_mapper_layout(_generate_nullable_row, _list_field_expressions(_FLAT_FIELDS, *_BY_NAME)),
    _create_mapper_layout(
        _generate_document, _list_field_expressions(_NESTED_FIELDS, *_BY_NAME), has_object_batches=True
    ),
    _create_mapper_layout(
        _generate_json_text, _list_field_expressions(_NESTED_FIELDS, *_BY_NAME), prologue="value = json.loads(value)"
    ),
]
REDUCER_LAYOUTS = [
    _create_reducer_layout(key_type, value_type)
    for key_type in ("str", "int", "pair")
    for value_type in ("int", "int", "float", "float", "str", "pair", "pair", "number", "mixed", "list_int")
]


def generate_batches(rng: Random, layout: InputLayout) -> list[list[tuple[object, object]]]:
    """Return a batch of typical records of `layout`, and then a batch of boundary ones."""
    return [
        [layout.generate_record(rng, 0) for _ in range(SAMPLE_RECORD_COUNT)],
        [layout.generate_record(rng, rng.choice([0.1, 0.3, 0.6, 0.9])) for _ in range(BOUNDARY_RECORD_COUNT)],
    ]
