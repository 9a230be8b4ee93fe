"""Parse the columns and types that a user declares for a table."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from typing import Any
from uuid import UUID

import pyarrow as pa

from mapfold.conf.settings.tables import ALL_TYPE_NAMES, DECIMAL_TYPE, TYPE_NAMES
from mapfold.errors import ValidationError, truncated_repr
from mapfold.formats.tables.text_values import UNSCALED_DECIMAL

type Columns = Sequence[str] | Mapping[str, Any] | pa.Schema
type DeclaredColumns = dict[str, pa.DataType | None]


def parse_declared_columns(columns: Columns | None) -> DeclaredColumns:
    """Return the Arrow type of each of `columns`, or None for a column that is declared only by name.

    >>> parse_declared_columns({"a": int, "b": "date", "c": pa.int8(), "d": None})
    {'a': DataType(int64), 'b': DataType(date32[day]), 'c': DataType(int8), 'd': None}
    """
    if isinstance(columns, Mapping):
        return {name: _parse_column_type(declaration) for name, declaration in columns.items()}
    if isinstance(columns, pa.Schema):
        return dict(zip(validate_column_names(columns.names), columns.types, strict=True))
    return dict.fromkeys(validate_column_names(columns or ()))


def parse_declared_types(columns: Columns | None) -> DeclaredColumns:
    """Return the Arrow type of each of an input's `columns`. A bare `Decimal` preserves the scale of each value."""
    if isinstance(columns, Mapping):
        columns = {
            name: UNSCALED_DECIMAL if _is_bare_decimal(declaration) else declaration
            for name, declaration in columns.items()
        }
    types = parse_declared_columns(columns)
    if None in types.values():
        raise ValidationError(f"expected a type for each column, not {truncated_repr(columns)}")
    return types


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return "Did you mean ...? " for the closest match to `name` in `candidates`, or "" if there is none."""
    candidates_by_folded_name = {candidate.casefold(): candidate for candidate in sorted(candidates)}
    matches = get_close_matches(name.casefold(), candidates_by_folded_name, n=1)
    return f"Did you mean {candidates_by_folded_name[matches[0]]!r}? " if matches else ""


def validate_column_names(names: Sequence[str]) -> list[str]:
    """Return `names` as a list. Raise `ValidationError` unless `names` are distinct strings."""
    if isinstance(names, str) or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValidationError(f"expected a list of distinct column names, not {truncated_repr(names)}")
    return list(names)


def _is_bare_decimal(declaration: Any) -> bool:
    return declaration is Decimal or (isinstance(declaration, str) and declaration == "decimal")


def _parse_column_type(declaration: Any) -> pa.DataType | None:
    """Return the Arrow type for `declaration`, which is an Arrow type, a Python type, a type name or None."""
    if declaration is None or isinstance(declaration, pa.DataType):
        return declaration
    if _is_bare_decimal(declaration):
        return pa.decimal128(38, 18)  # Spark's default.
    if declaration in (UUID, "uuid"):
        return pa.uuid()
    decimal_match = DECIMAL_TYPE.fullmatch(str(declaration))
    if decimal_match:
        return pa.decimal128(int(decimal_match[1]), int(decimal_match[2]))
    alias = TYPE_NAMES.get(getattr(declaration, "__name__", declaration))
    if alias is None:
        raise ValidationError(
            f"{declaration!r} is not a column type; expected an Arrow type or one of {', '.join(ALL_TYPE_NAMES)}"
        )
    return pa.timestamp("us", "UTC") if declaration == "zoned" else pa.type_for_alias(alias)
