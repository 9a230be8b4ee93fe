"""The Avro output format.

As with Parquet, rows are written with the current schema, and rewritten if a later batch or another part widens it.
"""

import base64
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from fastavro.write import Writer

from mapfold.codecs.registry import get_output_codec
from mapfold.commit.base import Committer
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import tables, text
from mapfold.errors import NonRetryableError, RowError, ValidationError
from mapfold.formats.avro.container import AvroContainer
from mapfold.formats.avro.schema import build_avro_schema
from mapfold.formats.output import Output, RecordWriter
from mapfold.formats.retained_file import RetainedFile
from mapfold.formats.tables.output import UniformOutputFormat, replace_part
from mapfold.formats.tables.record_batches import (
    cast_to_schema,
    convert_values,
    make_declared_schema,
    to_record_batch,
    unify_schemas,
)
from mapfold.formats.tables.row_mapping import row_to_pair
from mapfold.formats.tables.schema import DeclaredColumns
from mapfold.formats.tables.table_schema import conform_schema, order_columns
from mapfold.fs.registry import open_file
from mapfold.fs.write_behind import create_part
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.columns import arrow_to_list

_CODEC_NAMES = {"gzip": "deflate", "deflate": "deflate", "bzip2": "bzip2", "snappy": "snappy", "zstd": "zstandard"}
_BLOCK_BYTES = 64_000  # As in Avro's Java library.
_SCHEMA_KEY = "mapfold.arrow.schema.1"


class AvroOutputFormat(UniformOutputFormat):
    """Write an Avro record for each pair. All part files have the same schema, in which every field is nullable.

    Args:
        columns: All of the output's columns: a list of names, a dict from name to type, or an Arrow schema.
            A column with no declared type has the type of its values.
        compression: The name of a codec. By default Snappy.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.

    >>> output_format = AvroOutputFormat({"word": str, "count": int}, compression="zstd")
    """

    extension = ".avro"

    def committer(self, output: Output, conf: Configuration) -> Committer:
        self._get_codec_name(conf)
        try:
            build_avro_schema(make_declared_schema(self.get_columns(conf)))
        except NonRetryableError as error:
            raise ValidationError(str(error)) from None
        return super().committer(output, conf)

    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return _AvroWriter(self.add_extension(path), self.get_columns(conf), self._get_codec_name(conf), conf)

    def settle(self, paths: Sequence[str], conf: Configuration) -> None:
        _reconcile_parts(paths, conf, allows_mismatch=False)

    def _conform_parts(self, paths: Sequence[str], table_file: RetainedFile, conf: Configuration) -> None:
        table_header = _read_header(table_file.path, conf)
        for path in paths:
            header = _read_header(path, conf)
            if table_header.schema is None:  # Another tool wrote the table. Avro's readers match fields by name.
                order_columns(header.field_names, table_header.field_names, table_file)
            elif header.schema is not None:
                schema = conform_schema(header.schema, table_header.schema, table_file)
                if unify_schemas(schema, header.schema) != schema:  # fastavro would not detect an overflow.
                    raise table_file.make_mismatch_error("a column has a wider type in the job than in the table")
                _rewrite_part(path, header, schema, conf)

    def reader(self, path: str, conf: Configuration) -> Iterator[tuple[Any, Any]]:
        return map(row_to_pair, _read_rows(path, conf))

    def read_part_tables(self, path: str, conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        schema = _read_header(path, conf).schema or ()
        batches = (ObjectBatch([None] * len(rows), rows) for rows in _read_row_lists(path, conf))
        return convert_values(batches, {field.name: field.type for field in schema})

    def _get_codec_name(self, conf: Configuration) -> str:
        """Return Avro's name for the codec that the constructor or else `conf` selects."""
        conf = self.apply_compression(conf)
        codec = get_output_codec(conf)
        if codec is None:
            return "null" if text.COMPRESS.name in conf else "snappy"
        if codec.name not in _CODEC_NAMES:
            raise ValidationError(f"Avro has no {codec.name}. Choose one of {', '.join(_CODEC_NAMES)}")
        return _CODEC_NAMES[codec.name]


class _AvroFile:
    """Creates the Avro file `path`, for rows of the Arrow `schema`, which is kept in its metadata."""

    def __init__(self, path: Path, schema: pa.Schema, codec_name: str) -> None:
        self.schema = schema
        avro_schema = build_avro_schema(schema)
        metadata = {_SCHEMA_KEY: base64.b64encode(schema.serialize()).decode()}
        self._file = create_part(path)
        self._writer = Writer(self._file, avro_schema, codec_name, _BLOCK_BYTES, metadata)

    def write_rows(self, rows: Iterable[Any]) -> None:
        write_row = self._writer.write
        for row_index, row in enumerate(rows):
            try:
                write_row(row)
            except (ValueError, OverflowError) as error:
                raise RowError(f"a value does not fit its Avro type: {error}", row_index) from None

    def close(self) -> None:
        with self._file:
            self._writer.flush()


class _AvroWriter(RecordWriter):
    """Writes one part file. Each schema change starts a temporary segment file, and `close` merges the segments."""

    def __init__(self, path: Path, declared_columns: DeclaredColumns, codec_name: str, conf: Configuration) -> None:
        self._path = path
        self._declared_columns = declared_columns
        self._drop_key = tables.DROP_KEY.get_value(conf)
        self._codec_name = codec_name
        self._conf = conf
        self._segment_paths: list[Path] = []
        self._file = self._create_segment(make_declared_schema(declared_columns)) if declared_columns else None

    def write_batch(self, batch: Batch) -> None:
        if not len(batch):
            return
        rows = to_record_batch(batch, self._declared_columns, self._drop_key)
        previous_file = self._file
        try:
            schema = rows.schema if previous_file is None else unify_schemas(previous_file.schema, rows.schema)
            if self._file is None or self._file.schema != schema:
                self._file = self._create_segment(schema)
        except NonRetryableError as error:
            raise RowError(str(error), 0) from None
        if previous_file is not None and previous_file is not self._file:
            previous_file.close()
        self._file.write_rows(arrow_to_list(cast_to_schema(rows, self._file.schema).to_struct_array()))

    def _create_segment(self, schema: pa.Schema) -> _AvroFile:
        path = self._path.with_name(f".{self._path.name}.{len(self._segment_paths)}")
        file = _AvroFile(path, schema, self._codec_name)
        self._segment_paths.append(path)
        return file

    def close(self) -> None:
        """Finish the file. With no rows and no declared columns, there is no schema, and so no file."""
        if self._file is None:
            return
        self._file.close()
        if len(self._segment_paths) == 1:
            self._segment_paths[0].rename(self._path)
            return
        _copy_rows(map(str, self._segment_paths), self._path, self._file.schema, self._codec_name, self._conf)
        for segment_path in self._segment_paths:
            segment_path.unlink()


def _read_rows(path: str, conf: Configuration) -> Iterator[Any]:
    return chain.from_iterable(_read_row_lists(path, conf))


def _read_row_lists(path: str, conf: Configuration) -> Iterator[list[Any]]:
    with open_file(path, conf) as file:
        container = AvroContainer(file, path)
        for extent in container.iter_extents(0, container.file_bytes):
            for rows, _ in container.read_records(extent, MIB):
                yield rows


def _copy_rows(sources: Iterable[str], target: Path, schema: pa.Schema, codec_name: str, conf: Configuration) -> None:
    """Write the rows of the files `sources` to the new file `target`, with `schema`."""
    file = _AvroFile(target, schema, codec_name)
    try:
        for source in sources:
            file.write_rows(_read_rows(source, conf))
    except RowError as error:
        raise NonRetryableError(str(error)) from None
    finally:
        file.close()


def reconcile_partitions(paths: Sequence[str], conf: Configuration) -> None:
    """Unify the schemas of the part files `paths` across partitions, unless their columns are incompatible."""
    _reconcile_parts(paths, conf, allows_mismatch=True)


def _reconcile_parts(paths: Sequence[str], conf: Configuration, allows_mismatch: bool) -> None:
    """Rewrite each of `paths` whose schema differs from the unified schema of all of them.

    If there is no such schema, raise `NonRetryableError`, or with `allows_mismatch` leave the files unchanged.
    """
    headers = {path: _read_header(path, conf) for path in paths}
    # A side file may be named like a part.
    headers = {path: header for path, header in headers.items() if header.schema is not None}
    try:
        common_schema = reduce(unify_schemas, (header.schema for header in headers.values())) if headers else None
    except NonRetryableError:
        if allows_mismatch:
            return
        raise
    for path, header in headers.items():
        _rewrite_part(path, header, common_schema, conf)


class _Header(NamedTuple):
    """The `field_names` and `codec_name` of an Avro file, and its Arrow `schema` if Mapfold wrote it."""

    field_names: list[str]
    codec_name: str
    schema: pa.Schema | None


def _read_header(path: str, conf: Configuration) -> _Header:
    with open_file(path, conf) as file:
        reader = AvroContainer(file, path).reader
    fields = reader.writer_schema.get("fields", ()) if isinstance(reader.writer_schema, dict) else ()
    encoded_schema = reader.metadata.get(_SCHEMA_KEY)
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema))) if encoded_schema else None
    return _Header([field["name"] for field in fields], reader.codec, schema)


def _rewrite_part(path: str, header: _Header, schema: pa.Schema, conf: Configuration) -> None:
    """Rewrite the file `path` with `schema`, unless its `header` has that schema."""
    if header.schema != schema:
        with replace_part(path, conf) as replacement_path:
            _copy_rows([path], replacement_path, schema, header.codec_name, conf)
