"""Combine the tables that `OutputFormat.read_tables` yields into an Arrow table, a stream or a DataFrame."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import pyarrow as pa

from mapfold.formats.tables.record_batches import cast_to_schema, unify_schemas

if TYPE_CHECKING:
    import pandas

type TableReader = Callable[[], Iterable[pa.RecordBatchReader]]


def collect_table(readers: Iterable[pa.RecordBatchReader]) -> pa.Table:
    """Return the rows of all `readers` as one table, in a single pass."""
    schemas = []
    batches: list[pa.RecordBatch] = []
    for reader in readers:
        schemas.append(reader.schema)
        batches += reader
    schema = _unify_all(schemas)
    return pa.Table.from_batches([cast_to_schema(rows, schema) for rows in batches], schema)


def open_stream(read_tables: TableReader) -> pa.RecordBatchReader:
    """Return the rows of `read_tables()` in bounded memory.

    A first pass finds the schema, because a column may contain only None until its last batch.
    """
    schema = _unify_all(reader.schema for reader in read_tables())

    def iter_batches() -> Iterator[pa.RecordBatch]:
        for reader in read_tables():
            yield from (cast_to_schema(rows, schema) for rows in reader)

    return pa.RecordBatchReader.from_batches(schema, iter_batches())


def _unify_all(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return the common schema of those `schemas` that have columns."""
    return reduce(lambda left, right: unify_schemas(left or right, right), filter(len, schemas), pa.schema([]))


def convert_to_pandas(table: pa.Table) -> pandas.DataFrame:
    """Return `table` as a DataFrame. An integer column with nulls gets a nullable dtype, since floats would round."""
    library = import_dataframe_library("pandas")

    def convert_column(column: pa.ChunkedArray) -> object:
        if not (column.null_count and pa.types.is_integer(column.type)):
            return column.to_pandas(integer_object_nulls=True)
        dtype = library.api.types.pandas_dtype(str(column.type).replace("u", "U").replace("int", "Int"))
        return column.to_pandas(types_mapper={column.type: dtype}.get)

    return library.DataFrame({name: convert_column(table[name]) for name in table.column_names}, copy=True)


def import_dataframe_library(name: str) -> ModuleType:
    """Import the optional library `name`, or raise `ImportError` with its install command."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ImportError(f"to_{name}() needs {name}. Install it with: pip install {name}") from None
