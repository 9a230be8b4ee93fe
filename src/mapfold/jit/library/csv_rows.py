"""The rule for `csv.reader` over a list of lines, as in `next(csv.reader([line]))`."""

import csv
from collections.abc import Iterator

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import bind_arguments
from mapfold.jit.library.lists import wrap_items
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runtime.csv_rows import parse_row
from mapfold.jit.types import NEVER, STR, ListType
from mapfold.jit.values import Value

_DELIMITERS = (",", ";", ":", "|", "\t")


def _parse_line(line: str, delimiter: str) -> list[str]:
    """Return the fields of `line`. This is the callable of the next rule, which gives each row an allocation site."""
    return next(csv.reader([line], delimiter=delimiter))


@add_rule(_parse_line)
def translate_line(emitter: Emitter, call: Call) -> Value | None:
    line, delimiter = call.arguments
    emitter.guard(f"len({line.code}.data) <= {min(csv.field_size_limit(), 2**62)}")
    return wrap_items(emitter, STR, parse_row, line.code, f"{delimiter.code}.data")


def _iterate_rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    for line in lines:
        yield _parse_line(line, delimiter)[:]  # If the row must be a Python object, only the copy becomes one.


@add_rule(csv.reader)
def translate_reader(emitter: Emitter, call: Call) -> Value | None:
    arguments = bind_arguments(call, "lines", required_count=1, keywords=("delimiter",))
    if arguments is None or call.types[0] not in (ListType(STR), ListType(NEVER)):
        return None
    delimiter = arguments.get("delimiter", emitter.load_constant(","))
    if delimiter.type != STR or delimiter.constant not in _DELIMITERS:
        return None
    return emitter.call(_iterate_rows, [call.arguments[0], delimiter])
