"""Write Parquet part files that share one schema.

A column that has contained only None, or only empty lists, has no type yet. Rows are written with the current
schema, and rewritten if a later batch or another part file widens it.
"""

import logging
from collections.abc import Iterable, Sequence
from functools import reduce
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.codecs.registry import get_output_codec
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import tables, text
from mapfold.errors import NonRetryableError, RowError, ValidationError
from mapfold.formats.output import RecordWriter
from mapfold.formats.tables.output import replace_part
from mapfold.formats.tables.record_batches import cast_to_schema, make_declared_schema, to_record_batch, unify_schemas
from mapfold.formats.tables.schema import DeclaredColumns
from mapfold.fs.registry import open_file
from mapfold.records.batch import Batch

logger = logging.getLogger(__name__)


class RowGroupBudget:
    """Divides `parquet.block.size` equally among the open writers that share this budget."""

    def __init__(self) -> None:
        self._writers: WeakSet[ParquetWriter] = WeakSet()  # A failed attempt may not close its writers.

    def add_writer(self, writer: ParquetWriter) -> None:
        self._writers.add(writer)

    def remove_writer(self, writer: ParquetWriter) -> None:
        self._writers.discard(writer)

    def is_exhausted(self, buffered_bytes: int, total_bytes: int) -> bool:
        """Return whether a writer with `buffered_bytes` has used its fraction of `total_bytes`."""
        return buffered_bytes * len(self._writers) >= total_bytes


def get_parquet_compression(conf: Configuration) -> str:
    """Return Parquet's name for the output codec that `conf` selects."""
    codec = get_output_codec(conf)
    if codec is None:
        return "none" if text.COMPRESS.name in conf else "snappy"
    if codec.name == "bzip2":
        raise ValidationError(f"Parquet has no bzip2. Set {text.CODEC.name} to gzip, zstd, snappy or lz4")
    return "gzip" if codec.name == "deflate" else codec.name


def open_parquet(file: IO[bytes], int96_unit: str = "us", **options: Any) -> pq.ParquetFile:
    """Open `file` for reading one page at a time, not one row group. `options` are passed to `ParquetFile`."""
    return pq.ParquetFile(
        file,
        buffer_size=MIB // 4,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
        **options,
    )


def _create_arrow_writer(path: Path, schema: pa.Schema, codec: str) -> pq.ParquetWriter:
    return pq.ParquetWriter(str(path), schema, compression=codec, write_page_checksum=True)


class ParquetWriter(RecordWriter):
    """Writes one Parquet part file, and buffers each row group within `budget`.

    Each schema change starts a temporary segment file. `close` merges the segments.
    """

    def __init__(
        self, path: Path, conf: Configuration, declared_columns: DeclaredColumns, budget: RowGroupBudget
    ) -> None:
        self._path = path
        self._conf = conf
        self._declared_columns = declared_columns
        self._budget = budget
        self._limit_bytes = tables.PARQUET_BLOCK_SIZE.get_value(conf)
        self._drop_key = tables.DROP_KEY.get_value(conf)
        self._schema = make_declared_schema(declared_columns)
        self._buffered_batches: list[pa.RecordBatch] = []
        self._buffered_bytes = 0
        self._segment_paths: list[Path] = []  # One for each schema so far.
        self._writer: pq.ParquetWriter | None = None
        budget.add_writer(self)

    def write_batch(self, batch: Batch) -> None:
        if not len(batch):
            return
        rows = to_record_batch(batch, self._declared_columns, self._drop_key)
        try:
            self._schema = unify_schemas(self._schema, rows.schema) if len(self._schema) else rows.schema
        except NonRetryableError as error:
            raise RowError(str(error), 0) from None
        self._buffered_batches.append(rows)
        self._buffered_bytes += rows.nbytes
        if self._budget.is_exhausted(self._buffered_bytes, self._limit_bytes):
            self._flush_row_group()

    def _flush_row_group(self) -> None:
        if self._writer is None or self._writer.schema != self._schema:
            self._close_segment()
            self._segment_paths.append(self._path.with_name(f".{self._path.name}.{len(self._segment_paths)}"))
            self._writer = _create_arrow_writer(
                self._segment_paths[-1], self._schema, get_parquet_compression(self._conf)
            )
        batches = self._buffered_batches
        self._buffered_batches = []
        self._buffered_bytes = 0
        if batches:
            self._writer.write_table(pa.Table.from_batches([cast_to_schema(rows, self._schema) for rows in batches]))

    def _close_segment(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def close(self) -> None:
        """Finish the file. With no rows and no declared columns, create no file: other tools reject an empty schema."""
        self._budget.remove_writer(self)
        try:
            if len(self._schema):
                self._flush_row_group()
        finally:
            self._close_segment()
        if len(self._segment_paths) == 1:
            self._segment_paths[0].rename(self._path)
        elif self._segment_paths:
            _copy_row_groups(
                map(str, self._segment_paths), self._path, self._schema, get_parquet_compression(self._conf), self._conf
            )
            for segment_path in self._segment_paths:
                segment_path.unlink()


def _copy_row_groups(sources: Iterable[str], target: Path, schema: pa.Schema, codec: str, conf: Configuration) -> None:
    """Write the row groups of the files `sources` to the new file `target`, cast to `schema`."""
    with _create_arrow_writer(target, schema, codec) as writer:
        for source in sources:
            with open_file(source, conf) as file:
                parquet_file = open_parquet(file)
                for row_group_index in range(parquet_file.num_row_groups):
                    writer.write_table(
                        cast_to_schema(parquet_file.read_row_group(row_group_index, use_threads=False), schema)
                    )


def reconcile_parts(paths: Sequence[str], conf: Configuration) -> None:
    """Rewrite each part file in `paths` whose schema differs from the unified schema of all of them."""
    schemas = read_schemas(paths, conf)
    rewrite_parts(schemas, reduce(unify_schemas, schemas.values()), conf)


def reconcile_partitions(paths: Sequence[str], conf: Configuration) -> None:
    """Unify the schemas of the part files `paths` across partitions, unless their columns are incompatible."""
    schemas = read_schemas(paths, conf)
    try:
        common_schema = reduce(unify_schemas, schemas.values())
    except NonRetryableError:
        return  # Each partition is a table of its own, such as one for each event type.
    rewrite_parts(schemas, common_schema, conf)


def read_schemas(paths: Sequence[str], conf: Configuration) -> dict[str, pa.Schema]:
    """Return the schema of each of the Parquet files `paths`."""
    schemas = {}
    for path in paths:
        with open_file(path, conf) as file:
            schemas[path] = open_parquet(file).schema_arrow
    return schemas


def rewrite_parts(schemas: dict[str, pa.Schema], common_schema: pa.Schema, conf: Configuration) -> None:
    """Rewrite each file whose entry in `schemas` differs from `common_schema`."""
    for path, schema in schemas.items():
        if schema != common_schema:
            logger.debug("rewriting %s with the unified schema", path)
            with replace_part(path, conf) as replacement_path:
                _copy_row_groups([path], replacement_path, common_schema, _read_codec(path, conf), conf)


def _read_codec(path: str, conf: Configuration) -> str:
    with open_file(path, conf) as file:
        footer = open_parquet(file).metadata
    codec: str = footer.row_group(0).column(0).compression if footer.num_row_groups else "UNCOMPRESSED"
    return "none" if codec == "UNCOMPRESSED" else codec
