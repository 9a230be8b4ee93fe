"""Map a key-value pair to a row. Every output that has columns uses this rule.

The key's columns come first, then the value's. A dict, named tuple or dataclass contributes its fields by name.
A tuple contributes a column for each item (`key_0`, `key_1`), and any other object one column (`key`, `value`).
None contributes no column if the other half of the pair is unpacked.

With `names`, the row has exactly these columns. Named fields fill the columns of the same name. Unnamed items
fill the first columns if they belong to the key, and the last columns if they belong to the value.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import pyarrow as pa

from mapfold.conf.settings.tables import DROP_KEY
from mapfold.errors import RowError, truncated_repr
from mapfold.records.batch import Batch
from mapfold.records.column_types import OBJECT_TYPE, is_tuple_type
from mapfold.records.columns import FIXED_TYPES, SIZED_TYPES, normalize_column, to_column, to_list

type Row = dict[str, Any]
type _UnpackedFields = Row | tuple[Any, ...]
_SINGLE_COLUMN_TYPES = FIXED_TYPES | SIZED_TYPES | {list}


def pair_to_row(key: Any, value: Any, names: Sequence[str] | None = None, drop_key: bool = False) -> Row:
    """Return the row for `key` and `value`, with the columns `names` if set. `drop_key` omits the key.

    >>> pair_to_row("a", 1), pair_to_row(None, {"n": 1}), pair_to_row("a", {"n": 1})
    ({'key': 'a', 'value': 1}, {'n': 1}, {'key': 'a', 'n': 1})
    >>> pair_to_row(("a", 2), 1), pair_to_row("a", (1, 2), ["word", "low", "high"])
    ({'key_0': 'a', 'key_1': 2, 'value': 1}, {'word': 'a', 'low': 1, 'high': 2})
    """
    key_fields = unpack_fields(key)
    value_fields = unpack_fields(value)
    has_one_column = names is not None and len(names) == 1
    if drop_key or (key is None and (value_fields is not None or has_one_column)):
        key_fields = ()
    elif value is None and (key_fields is not None or has_one_column):
        value_fields = ()
    if names is None:
        key_columns = _assign_default_names("key", key, key_fields)
        value_columns = _assign_default_names("value", value, value_fields)
    else:
        key_columns, value_columns = _assign_declared_names(
            names, (key,) if key_fields is None else key_fields, (value,) if value_fields is None else value_fields
        )
    row = {**key_columns, **value_columns} if key_columns else value_columns
    if len(row) < len(key_columns) + len(value_columns):
        for name in key_columns:
            if name in value_columns and not _is_identical_value(key_columns[name], value_columns[name]):
                raise RowError(
                    f"the key and the value both fill the column {name!r}, and differ. "
                    f"Set {DROP_KEY.name}=true, write None as the key, or name a column for the key"
                )
    if names is None:
        return row
    row = dict.fromkeys(names) | row
    if len(row) > len(names):
        raise RowError(f"the field {list(row)[len(names)]!r} is not among the columns {truncated_repr(list(names))}")
    return row


def _is_identical_value(left_value: Any, right_value: Any) -> bool:
    return type(left_value) is type(right_value) and (left_value == right_value) is True


def unpack_fields(value: Any) -> _UnpackedFields | None:
    """Return the named fields or the tuple items of `value`, or None if `value` fills a single column."""
    if type(value) in _SINGLE_COLUMN_TYPES:
        return None
    if type(value) is dict:
        return value if _has_string_keys(value) else None
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=True)) if hasattr(value, "_fields") else value or None
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return unpack_fields(dict(value)) if isinstance(value, Mapping) else None


def _has_string_keys(fields: Iterable[Any]) -> bool:
    try:
        "".join(fields)  # The fastest check that all are strings.
    except TypeError:
        return False
    return True


def _assign_default_names(prefix: str, value: Any, fields: _UnpackedFields | None) -> Row:
    """Return the columns for `value`, whose unpacked form is `fields`. Unnamed columns are named after `prefix`."""
    if fields is None:
        return {prefix: value}
    if isinstance(fields, dict):
        return fields
    return {f"{prefix}_{index}": item for index, item in enumerate(fields)} if fields else {}


def _assign_declared_names(
    names: Sequence[str], key_fields: _UnpackedFields, value_fields: _UnpackedFields
) -> tuple[Row, Row]:
    """Return the key's and the value's columns. Tuple items receive the first and the last of `names`."""
    unnamed_count = sum(len(fields) for fields in (key_fields, value_fields) if isinstance(fields, tuple))
    if unnamed_count > len(names) or (
        unnamed_count < len(names) and isinstance(key_fields, tuple) and isinstance(value_fields, tuple)
    ):
        hint = ". A None beside a tuple fills no column; (None,) fills one" if () in (key_fields, value_fields) else ""
        raise RowError(
            f"the pair fills {unnamed_count} column(s), but {len(names)} are named: {truncated_repr(list(names))}{hint}"
        )
    return (
        key_fields if isinstance(key_fields, dict) else dict(zip(names, key_fields, strict=False)),
        value_fields
        if isinstance(value_fields, dict)
        else dict(zip(names[len(names) - len(value_fields) :], value_fields, strict=True)),
    )


def batch_to_rows(batch: Batch, names: Sequence[str] | None, drop_key: bool = False) -> list[Row]:
    """Apply `pair_to_row` to each pair of `batch`. A `RowError` has the index of the failing pair."""
    rows: list[Row] = []
    values = to_list(batch.values)
    if (drop_key or batch.keys.null_count == len(batch)) and set(map(type, values)) == {dict}:
        # Fast path: only the distinct field names, or lists of field names, need a check.
        are_valid_rows = set(map(tuple, values)) == {tuple(names)} if names else _has_string_keys(set().union(*values))
        if are_valid_rows:
            return values
    try:
        for key, value in zip(to_list(batch.keys), values, strict=True):
            rows.append(pair_to_row(key, value, names, drop_key))
    except RowError as error:
        error.row = len(rows)
        raise
    return rows


def batch_to_columns(
    batch: Batch, names: Sequence[str] | None, drop_key: bool = False, keep_widths: bool = False
) -> dict[str, pa.Array]:
    """Return the rows of `batch` as lossless columns, which may be `OBJECT_TYPE`. `to_list` decodes them.

    Without `names`, every row must have the same columns; the caller compares consecutive batches.
    With `keep_widths`, a numeric field retains its Arrow type, such as int32.
    """
    columns = extract_uniform_columns(batch, names, drop_key, keep_widths)
    if columns is not None:
        return columns
    rows = batch_to_rows(batch, names, drop_key)
    expected_names = rows[0].keys() if rows else dict.fromkeys(names or ()).keys()
    with suppress(KeyError):
        if set(map(len, rows)) <= {len(expected_names)}:
            return {name: to_column(list(map(itemgetter(name), rows))) for name in expected_names}
    index = next(index for index, row in enumerate(rows) if row.keys() != expected_names)
    raise RowError(describe_column_mismatch(rows[index], expected_names), index)


def describe_column_mismatch(actual_names: Iterable[str], expected_names: Iterable[str]) -> str:
    """Return the error message for a row with `actual_names` in an output with the columns `expected_names`."""
    return (
        f"one row has the columns {truncated_repr(list(actual_names))} "
        f"and another {truncated_repr(list(expected_names))}. "
        "Declare all of the output's columns; a dict may then omit some"
    )


def extract_uniform_columns(
    batch: Batch, names: Sequence[str] | None, drop_key: bool, keep_widths: bool = False
) -> dict[str, pa.Array] | None:
    """Return `batch_to_columns` without creating Python objects, or None unless all pairs have the same shape."""
    pair_columns = pa.nulls(len(batch)) if drop_key else batch.keys, batch.values
    if not len(batch) or any(column.type == OBJECT_TYPE for column in pair_columns):
        return None
    may_omit_none = any(pa.types.is_struct(column.type) for column in pair_columns) or (
        names is not None and len(names) == 1
    )
    if may_omit_none and any(0 < column.null_count < len(column) for column in pair_columns):
        return None
    key, value = (_build_prototype(column, keep_widths) for column in pair_columns)
    try:
        row = pair_to_row(key, value, names, drop_key)
    except RowError:
        return None  # The row-by-row path locates the failing pair.
    return {name: pa.nulls(len(batch)) if column is None else column for name, column in row.items()}


def _build_prototype(column: pa.Array, keep_widths: bool) -> Any:
    """Return an object with the shape of each value in `column`, whose items are entire child columns."""
    if column.null_count == len(column):
        return None
    if is_tuple_type(column.type):
        return tuple(column.flatten())
    if not pa.types.is_struct(column.type):
        return column
    if len(set(column.type.names)) < column.type.num_fields:
        raise RowError(f"two fields have the same name in {truncated_repr(column.type.names)}", 0)
    return {
        name: _normalize_field(field, keep_widths)
        for name, field in zip(column.type.names, column.flatten(), strict=True)
    }


def _normalize_field(field: pa.Array, keep_widths: bool) -> pa.Array:
    """Normalize a struct's `field`, whose Arrow type does not have the engine's meaning (tuple or encoded object)."""
    if keep_widths and (pa.types.is_integer(field.type) or pa.types.is_floating(field.type)):
        return field
    return to_column(field.to_pylist()) if is_tuple_type(field.type) else normalize_column(field)


def row_to_pair(row: Row) -> tuple[Any, Any]:
    """Return a pair that `pair_to_row` maps to `row`. The key's columns are removed from `row`.

    >>> row_to_pair({"key_0": "a", "key_1": 2, "value": 1}), row_to_pair({"key": "a", "n": 1}), row_to_pair({"n": 1})
    ((('a', 2), 1), ('a', {'n': 1}), (None, {'n': 1}))
    """
    if row.keys() == {"key", "value"} and unpack_fields(row["key"]) is None and unpack_fields(row["value"]) is None:
        return row["key"], row["value"]
    key = row.pop("key") if row.get("key") is not None and unpack_fields(row["key"]) is None else _pop_items(row, "key")
    if key is not None and row.keys() == {"value"} and row["value"] is not None and unpack_fields(row["value"]) is None:
        return key, row["value"]
    if row and all(name == f"value_{index}" for index, name in enumerate(row)):
        return key, tuple(row.values())
    return key, None if isinstance(key, tuple) and not row else row


def _pop_items(row: Row, prefix: str) -> tuple[Any, ...] | None:
    """Remove the columns `prefix_0`, `prefix_1`, ... from `row`, and return their values, or None if there are none."""
    items: list[Any] = []
    name = f"{prefix}_0"
    while name in row:
        items.append(row.pop(name))
        name = f"{prefix}_{len(items)}"
    return tuple(items) or None
