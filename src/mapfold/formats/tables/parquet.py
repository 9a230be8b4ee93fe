"""The Parquet input and output formats."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mapfold.commit.base import Committer
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import tables
from mapfold.errors import InputError, NonRetryableError
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.output import Output, RecordWriter
from mapfold.formats.retained_file import RetainedFile
from mapfold.formats.tables.column_selection import ColumnarInputFormat, select_columns
from mapfold.formats.tables.input_batches import make_input_batch
from mapfold.formats.tables.output import UniformOutputFormat
from mapfold.formats.tables.parquet_batches import read_batches
from mapfold.formats.tables.parquet_types import ParquetColumnConverter, get_canonical_type
from mapfold.formats.tables.parquet_writer import (
    ParquetWriter,
    RowGroupBudget,
    get_parquet_compression,
    open_parquet,
    read_schemas,
    reconcile_parts,
    rewrite_parts,
)
from mapfold.formats.tables.row_mapping import row_to_pair
from mapfold.formats.tables.table_schema import conform_schema
from mapfold.fs.paths import parse_url
from mapfold.fs.registry import open_file
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.columns import arrow_to_list


class ParquetInputFormat(ColumnarInputFormat):
    """Read Parquet. Each record is (the row's index in its file, a dict of its columns).

    Args:
        columns: The columns to read. By default all.
        types: The types of partition columns, which are otherwise inferred from the directory names.

    >>> input_format = ParquetInputFormat(["city", "year"], types={"year": int})
    """

    columns_setting = tables.PARQUET_COLUMNS

    def create_file_reader(self, split: Split, conf: Configuration, names: Sequence[str] | None) -> RecordReader:
        return _ParquetReader(split, conf, names)


class _ParquetReader(RecordReader):
    """Reads the columns `names`, or all columns, from the row groups that belong to `split`."""

    def __init__(self, split: Split, conf: Configuration, names: Sequence[str] | None) -> None:
        self._split = split
        self._names = names
        self._conf = conf
        self._file = open_file(split.path, conf)
        self._row_index = 0
        self._row_range = range(0)

    def batches(self, size_bytes: int) -> Iterator[Batch | ObjectBatch]:
        path = self._split.path
        try:
            parquet_file = open_parquet(self._file)
            names = select_columns(self._names, parquet_file.schema_arrow.names, self._split)
            row_group_indices = self._select_row_groups(parquet_file.metadata)
            if row_group_indices:
                yield from self._read_row_groups(parquet_file, row_group_indices, names, size_bytes)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise  # A file system error, which may be transient.
            raise InputError(
                f"the file is not Parquet, or is truncated or corrupt: {error}", path, self._row_index
            ) from None
        if self._row_index != self._row_range.stop:
            raise InputError("the file is corrupt: its row count differs from the footer's", path, self._row_index)

    def _read_row_groups(
        self, parquet_file: pq.ParquetFile, row_group_indices: list[int], names: list[str], size_bytes: int
    ) -> Iterator[Batch | ObjectBatch]:
        path = self._split.path
        leaf_indices_by_name = defaultdict(list)
        for leaf_index, leaf_path in enumerate(parquet_file.reader.column_paths):
            leaf_indices_by_name[leaf_path[0]].append(leaf_index)
        converters = [
            ParquetColumnConverter(self._file, parquet_file, row_group_indices, leaf_indices_by_name[name], self._conf)
            for name in names
        ]
        leaf_indices = [leaf_index for name in names for leaf_index in leaf_indices_by_name[name]]
        for rows in read_batches(self._file, parquet_file, row_group_indices, leaf_indices, size_bytes):
            rows.validate(full=True)
            try:
                columns = [
                    converter.convert_batch(rows[name]) for name, converter in zip(names, converters, strict=True)
                ]
            except NonRetryableError as error:
                raise InputError(str(error), path, self._row_index) from None
            row_indices = np.arange(self._row_index, self._row_index + len(rows))
            if names:
                yield make_input_batch(names, columns, path, row_indices)
            else:  # Only partition columns are selected.
                yield Batch(pa.array(row_indices), pa.nulls(len(rows)), path, row_indices)
            self._row_index += len(rows)

    def _select_row_groups(self, footer: pq.FileMetaData) -> list[int]:
        """Return the indices of the split's row groups in `footer`, and set the range of rows to read.

        A row group belongs to the split whose relative byte range contains the relative position of its middle row.
        """
        split = self._split
        file_bytes = self._file.seek(0, os.SEEK_END)
        if file_bytes < split.start + split.length:
            raise InputError("the file was truncated after the job started", split.path, 0)
        row_counts = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
        first_row_indices = list(accumulate(row_counts, initial=0))
        if first_row_indices[-1] != footer.num_rows:
            raise InputError("the file is corrupt: its row groups do not add up to its rows", split.path, 0)
        row_group_indices = []
        for index, row_count in enumerate(row_counts):
            middle_row_index = first_row_indices[index] + row_count // 2
            if row_count and 0 <= middle_row_index * file_bytes // footer.num_rows - split.start < split.length:
                row_group_indices.append(index)
        if row_group_indices:
            self._row_index = first_row_indices[row_group_indices[0]]
            self._row_range = range(self._row_index, first_row_indices[row_group_indices[-1] + 1])
        return row_group_indices

    def progress(self) -> float:
        return (self._row_index - self._row_range.start) / max(len(self._row_range), 1)

    def close(self) -> None:
        self._file.close()


class ParquetOutputFormat(UniformOutputFormat):
    """Write a Parquet row for each pair. All part files have the same schema.

    Args:
        columns: All of the output's columns: a list of names, a dict from name to type, or an Arrow schema.
            A column with no declared type has the type of its values.
        compression: The name of a codec. By default Snappy.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.

    >>> output_format = ParquetOutputFormat({"word": str, "count": int}, compression="zstd")
    """

    extension = ".parquet"
    # `parquet.block.size` limits an entire task, whose named outputs and partitions use separate format instances.
    _row_group_budget: ClassVar[RowGroupBudget] = RowGroupBudget()

    def committer(self, output: Output, conf: Configuration) -> Committer:
        get_parquet_compression(self.apply_compression(conf))
        return super().committer(output, conf)

    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return ParquetWriter(
            self.add_extension(path), self.apply_compression(conf), self.get_columns(conf), self._row_group_budget
        )

    def settle(self, paths: Sequence[str], conf: Configuration) -> None:
        reconcile_parts(paths, conf)

    def _conform_parts(self, paths: Sequence[str], table_file: RetainedFile, conf: Configuration) -> None:
        try:
            stored_schema = read_schemas([table_file.path], conf)[table_file.path]
        except pa.ArrowInvalid:
            raise table_file.make_mismatch_error("the job writes Parquet, and that file is not Parquet") from None
        table_schema = pa.schema({field.name: get_canonical_type(field.type) for field in stored_schema})
        for path, schema in read_schemas(paths, conf).items():
            rewrite_parts({path: schema}, conform_schema(schema, table_schema, table_file), conf)

    def reader(self, path: str, conf: Configuration) -> Iterator[tuple[Any, Any]]:
        with open_file(path, conf) as file:
            parquet_file = open_parquet(file)
            row_group_indices = list(range(parquet_file.num_row_groups))
            for rows in read_batches(
                file, parquet_file, row_group_indices, list(range(len(parquet_file.schema))), MIB // 4
            ):
                yield from map(row_to_pair, arrow_to_list(rows.to_struct_array()))

    def read_part_tables(self, path: str, conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        def read_row_groups() -> Iterator[pa.RecordBatch]:
            for index in range(parquet_file.num_row_groups):  # The writer's budget has limited the size of each.
                yield from parquet_file.read_row_group(index).to_batches()

        with open_file(path, conf) if parse_url(path) else pa.OSFile(path) as file:  # Arrow's file needs no GIL.
            parquet_file = open_parquet(file)
            yield pa.RecordBatchReader.from_batches(parquet_file.schema_arrow, read_row_groups())
