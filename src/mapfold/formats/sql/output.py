"""Write to a SQL table. Tasks stage their rows in files, and the job commit loads them."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from mapfold.commit.base import Committer
from mapfold.commit.local_files import get_local_file_sizes, move_if_complete
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import MAPS
from mapfold.conf.settings import sql as settings
from mapfold.conf.settings.tables import DROP_KEY
from mapfold.errors import NonRetryableError, RowError, ValidationError
from mapfold.formats.output import Output, OutputFormat, RecordWriter
from mapfold.formats.sql.commit_log import CommitLog
from mapfold.formats.sql.database import SqlDatabase, split_table_name
from mapfold.formats.sql.input import DBInputFormat
from mapfold.formats.sql.loader import ColumnBlock, SaveMode, TargetTable
from mapfold.formats.sql.table_dependencies import has_shared_rows
from mapfold.formats.sql.type_mapping import find_value_types
from mapfold.formats.tables.record_batches import convert_values
from mapfold.formats.tables.row_mapping import batch_to_columns, row_to_pair
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.batch_file import BatchFile
from mapfold.records.block_framing import iter_block_offsets
from mapfold.records.block_io import read_block
from mapfold.records.scratch_files import annotate_scratch_errors

_STAGED_FILE_SUFFIX = ".staged-rows"
_LEGACY_COMMIT_MARKER = (
    "commit-sent"  # Previous releases wrote this file in the scratch directory, instead of a commit record.
)


class DBOutputFormat(OutputFormat):
    """Insert a row for each pair into a table of the database that is the job's output.

    A missing table is created. A table that has rows is rejected, unless the job overwrites or appends to it.

    Args:
        table: `name` or `schema.name`.
        columns: The columns to fill. By default the pairs determine them.
        append: Whether to add to the table's existing rows.

    >>> output_format = DBOutputFormat("totals", columns=["city", "total"], append=True)
    """

    def __init__(
        self, table: str | None = None, *, columns: Sequence[str] | None = None, append: bool | None = None
    ) -> None:
        self._table = table
        self._columns = [columns] if isinstance(columns, str) else columns
        self._should_append = append

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        return _StagingWriter(
            path.with_name(path.name + _STAGED_FILE_SUFFIX), self.get_column_names(conf), DROP_KEY.get_value(conf)
        )

    def committer(self, output: Output, conf: Configuration) -> Committer:
        if output.overwrite == "partitions":
            raise ValidationError('overwrite="partitions" replaces directories, and a database table has none')
        should_append = settings.APPEND.get_value(conf) if self._should_append is None else self._should_append
        if should_append and output.overwrite:
            raise ValidationError("a job cannot both append to a table and overwrite it")
        if should_append:
            save_mode = SaveMode.APPEND
        elif output.overwrite:
            save_mode = SaveMode.OVERWRITE
        else:
            save_mode = SaveMode.ERROR_IF_NOT_EMPTY
        database = SqlDatabase.from_location(output.location, conf)
        target = TargetTable(database, self._get_table_name(conf), save_mode)
        if output.overwrite and _is_input_table(target, output.sources):
            raise FileExistsError(f"{target} is an input, so it is never overwritten")
        if should_append and any(Path(scratch, _LEGACY_COMMIT_MARKER).exists() for scratch in output.resumed):
            raise FileExistsError(
                f"the run to resume was stopped during its commit, so {target} probably contains its rows. "
                "If the rows are missing, run the job without resuming"
            )
        with database.connect() as connection:
            target.validate_columns(connection, self.get_column_names(conf) or ())
            commit_log = CommitLog(target, output.job_id, connection, conf) if should_append else None
        return _TableCommitter(target, output, commit_log)

    def identity(self, location: str, conf: Configuration) -> str:
        return SqlDatabase.from_location(location, conf).get_table_uri(self._get_table_name(conf))

    def read(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[tuple[Any, Any]]:
        """Yield the rows of the table in `location` as pairs, in primary key order, or else in storage order."""
        return (row_to_pair(row) for batch in self._read_batches(location, conf) for _, row in batch)

    def read_tables(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        return convert_values(self._read_batches(location, conf), {})

    def _read_batches(self, location: str, conf: Configuration) -> Iterator[Batch | ObjectBatch]:
        """Yield batches whose values are the rows of the table in `location`."""
        table = self._get_table_name(conf)
        names = self.get_column_names(conf)
        with SqlDatabase.from_location(location, conf).connect() as connection:
            if not sa.inspect(connection).has_table(*split_table_name(table)):
                return
        input_format = DBInputFormat(table, columns=names or ())
        conf = Configuration({**conf, MAPS.name: 1, settings.INPUT_SNAPSHOT.name: False})
        [split] = input_format.splits([location], conf)
        with closing(input_format.reader(split, conf)) as reader:
            yield from reader.batches(MIB)

    def get_column_names(self, conf: Configuration) -> Sequence[str] | None:
        """Return the names of the declared columns, or None if none are declared."""
        return self._columns or settings.OUTPUT_COLUMNS.get_value(conf) or None

    def _get_table_name(self, conf: Configuration) -> str:
        table = self._table or settings.OUTPUT_TABLE.get_value(conf)
        if not table:
            raise ValidationError(f"a SQL output needs a table ({settings.OUTPUT_TABLE.name})")
        return table


def _is_input_table(target: TargetTable, sources: Sequence[str]) -> bool:
    """Return whether `target` shares rows with any table among the input URIs `sources`."""
    prefix = target.database.get_table_uri("")
    tables = [source.removeprefix(prefix) for source in sources if source.startswith(prefix)]
    if not tables:
        return False
    with target.database.connect() as connection:
        return has_shared_rows(connection, target.table, tables)


class _StagingWriter(RecordWriter):
    """Writes an attempt's rows to the staging file at `path`, one block of columns per batch."""

    def __init__(self, path: Path, names: Sequence[str] | None, drop_key: bool) -> None:
        self._column_names = names
        self._drop_key = drop_key
        self._file = BatchFile.create(path)

    def write_batch(self, batch: Batch) -> None:
        columns = batch_to_columns(batch, self._column_names, self._drop_key)
        if not columns:
            raise RowError("the pair fills no column", 0)
        for name, column in columns.items():
            find_value_types(name, column)  # Validate now, while an error can still identify its record.
        self._file.append_columns(columns)

    def close(self) -> None:
        self._file.close()


class _TableCommitter(Committer):
    """Collects the staging files of committed attempts, and loads them into `target` in one transaction.

    Instances are pickled into a failed run's scratch directory, so renaming `_staging` requires a migration.
    """

    is_driver_local = True

    def __init__(self, target: TargetTable, output: Output, commit_log: CommitLog | None) -> None:
        self.location = str(target.database) if target.database.is_sqlite else None
        self._target = target
        self._commit_log = commit_log
        self._is_already_loaded = False
        self._staging = Path(output.scratch or tempfile.gettempdir(), f".mapfold-{output.job_id}").absolute()
        self._files_by_attempt: dict[str, tuple[Path, int]] = {}  # The staging file and its size, by committed attempt.

    def identify_run(self, run_fingerprint: str | None, is_resume: bool) -> None:
        if self._commit_log:
            self._commit_log.run_fingerprint = run_fingerprint
            self._is_already_loaded = is_resume and self._commit_log.recover_commit()

    def acknowledge_commit(self) -> None:
        if self._commit_log:
            self._commit_log.acknowledge_commit()

    def setup_job(self) -> None:
        with annotate_scratch_errors(self._staging.parent):
            self._staging.mkdir(mode=0o700, parents=True)

    def setup_task(self, attempt: str, scratch: Path) -> Path:
        attempt_directory = self._staging / attempt
        attempt_directory.mkdir()
        return attempt_directory

    def is_whole(self, attempt: str, files: Mapping[str, int]) -> bool:
        return get_local_file_sizes(self._staging / attempt) == files

    def commit_task(self, attempt: str) -> None:
        for path in (self._staging / attempt).iterdir():
            if path.suffix != _STAGED_FILE_SUFFIX:
                raise NonRetryableError(
                    f"a task wrote the file {path.name}, but a SQL output has no directory for files"
                )
            self._files_by_attempt[attempt] = path, os.path.getsize(path)

    def abort_task(self, attempt: str) -> None:
        shutil.rmtree(self._staging / attempt, ignore_errors=True)

    def commit_job(self) -> None:
        try:
            if not self._is_already_loaded:
                self._target.load_rows(self._read_blocks, self._commit_log.record_commit if self._commit_log else None)
        except (ValueError, TypeError) as error:
            raise NonRetryableError(f"nothing was loaded: {error}") from None
        self.abort_job()

    def abort_job(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)

    def suspend_job(self) -> Sequence[str]:
        return [str(self._staging)]

    def adopt_task(self, earlier: Committer, attempt: str, files: Mapping[str, int]) -> bool:
        if not isinstance(earlier, _TableCommitter):
            return False
        return move_if_complete(earlier._staging / attempt, self._staging / attempt, files)

    def _read_blocks(self) -> Iterator[ColumnBlock]:
        for _, (path, size) in sorted(self._files_by_attempt.items()):
            with open(path, "rb") as file:
                for offset in iter_block_offsets(file, size):
                    yield read_block(file, offset)
