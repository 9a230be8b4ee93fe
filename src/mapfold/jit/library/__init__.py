"""The native implementations of builtins, operators and library calls. Importing a module registers its rules."""

from mapfold.jit.library import (
    comparisons,
    datetimes,
    dicts,
    formatting,
    frozen_tables,
    iterators,
    json_documents,
    lists,
    math_functions,
    numbers,
    reductions,
    regular_expressions,
    sets,
    sorting,
    strings,
)

__all__ = [
    "comparisons",
    "datetimes",
    "dicts",
    "formatting",
    "frozen_tables",
    "iterators",
    "json_documents",
    "lists",
    "math_functions",
    "numbers",
    "reductions",
    "regular_expressions",
    "sets",
    "sorting",
    "strings",
]
