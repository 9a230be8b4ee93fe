"""Convert batches of pairs to Arrow record batches, and give record batches one schema."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import tables
from mapfold.errors import NonRetryableError, RowError
from mapfold.formats.tables.arrow_conversion import to_arrow_column
from mapfold.formats.tables.row_errors import convert_column
from mapfold.formats.tables.row_mapping import batch_to_columns, describe_column_mismatch
from mapfold.formats.tables.schema import DeclaredColumns, parse_declared_columns
from mapfold.formats.tables.type_unification import unify_types
from mapfold.records.batch import Batch, ObjectBatch, as_batch

_TYPE_HINT = f". Convert the values, or declare the column's type in `columns` or {tables.OUTPUT_COLUMNS.name}"


def make_declared_schema(declared_columns: DeclaredColumns) -> pa.Schema:
    """Return the schema of `declared_columns`, with the null type for a column that has only a name."""
    return pa.schema({name: data_type or pa.null() for name, data_type in declared_columns.items()})


def to_record_batch(batch: Batch, declared_columns: DeclaredColumns, drop_key: bool) -> pa.RecordBatch:
    """Return a row for each pair of `batch`, in native Arrow types. Raise `RowError` for an invalid pair."""
    columns = batch_to_columns(batch, list(declared_columns) or None, drop_key, keep_widths=True)
    if not columns:
        raise RowError("a row needs at least one column", 0)
    for name, column in columns.items():
        convert_values = partial(to_arrow_column, data_type=declared_columns.get(name))
        columns[name] = convert_column(name, column, convert_values, _TYPE_HINT)
    return pa.record_batch(columns)


def convert_pairs(batches: Iterable[Batch | ObjectBatch], conf: Configuration) -> Iterator[pa.RecordBatchReader]:
    """Yield the pairs of `batches` as the rows that Parquet output would write with the settings `conf`."""
    declared_columns = parse_declared_columns(tables.OUTPUT_COLUMNS.get_value(conf))
    return _convert_batches(batches, declared_columns, tables.DROP_KEY.get_value(conf))


def convert_values(
    batches: Iterable[Batch | ObjectBatch], declared_columns: DeclaredColumns
) -> Iterator[pa.RecordBatchReader]:
    """Yield the values of `batches`, each of which is a complete row, with any `declared_columns`."""
    return _convert_batches(batches, declared_columns, drop_key=True)


def _convert_batches(
    batches: Iterable[Batch | ObjectBatch], declared_columns: DeclaredColumns, drop_key: bool
) -> Iterator[pa.RecordBatchReader]:
    yield make_declared_schema(declared_columns).empty_table().to_reader()
    for batch in filter(len, batches):
        rows = to_record_batch(as_batch(batch), declared_columns, drop_key)
        yield pa.RecordBatchReader.from_batches(rows.schema, [rows])


def unify_schemas(left_schema: pa.Schema, right_schema: pa.Schema) -> pa.Schema:
    """Return the schema that can store rows of both `left_schema` and `right_schema`, or raise `NonRetryableError`."""
    if left_schema == right_schema:
        return left_schema
    if set(left_schema.names) != set(right_schema.names):
        raise NonRetryableError(describe_column_mismatch(right_schema.names, left_schema.names))
    fields = {}
    for field in left_schema:
        try:
            fields[field.name] = unify_types(field.type, right_schema.field(field.name).type)
        except ValueError as error:
            raise NonRetryableError(f"in the column {field.name!r}: {error}{_TYPE_HINT}") from None
    return pa.schema(fields)


def cast_to_schema(rows: pa.RecordBatch | pa.Table, schema: pa.Schema) -> pa.RecordBatch | pa.Table:
    """Return `rows` with the column order and types of `schema`. Raise `NonRetryableError` if a value does not fit."""
    try:
        return rows if rows.schema == schema else rows.select(schema.names).cast(schema)
    except pa.ArrowInvalid as error:
        raise NonRetryableError(
            f"a value does not fit the column type inferred from other rows: {error}{_TYPE_HINT}"
        ) from None
