"""The interfaces of output formats, and the base class of those that write a directory of part files."""

import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from mapfold.commit.base import Committer, OverwriteMode
from mapfold.commit.file_committer import FileCommitter
from mapfold.commit.output_names import check_output_names
from mapfold.commit.output_store import OutputStore
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.errors import RowError, ValidationError
from mapfold.formats.finalization import conform_to_table, finalize_files
from mapfold.formats.input import as_reader
from mapfold.formats.partition_markers import separate_markers
from mapfold.formats.retained_file import RetainedFile
from mapfold.fs.globs import is_hidden_directory
from mapfold.fs.listing import list_directory
from mapfold.fs.paths import get_base_name, join_path, parse_url, resolve_path
from mapfold.fs.registry import get_file_system
from mapfold.records.batch import Batch

# Groups: the directory and base name, and the suffix after the task number.
_PART_NAME_PATTERN = re.compile(r"(.+)(?:-[mr]|(?<!-[mr]))-[0-9]{5,}((?:[./].*)?)", re.DOTALL)
TABLE_BATCH_BYTES = 4 * MIB


class RecordWriter:
    """Writes the output of one task. A subclass implements `write`, or `write_batch` to receive Arrow columns."""

    def write(self, key: Any, value: Any) -> None:
        """Write the record of `key` and `value`."""
        raise NotImplementedError(f"{type(self).__name__} must implement write or write_batch")

    def write_batch(self, batch: Batch) -> None:
        """Write the records of `batch`. By default, call `write` for each."""
        for row, (key, value) in enumerate(batch):
            try:
                self.write(key, value)
            except Exception as error:
                raise RowError("the writer failed", row) from error

    def close(self) -> None:
        """Flush and close the part file. This method is also called after a failure."""


@dataclass(frozen=True)
class Output:
    """The output of a job, as `OutputFormat.committer` receives it.

    Attributes:
        location: The output path or URL.
        job_id: The id of the job that writes the output.
        overwrite: Whether an existing output may be replaced, or `"partitions"` to replace only those that are written.
        sources: The job's input files.
        named: The format of each named output that declares one.
        scratch: The run's scratch directory, which exists for as long as the run can be resumed.
        resumed: The scratch directories of the unfinished runs that this run resumes.
    """

    location: str
    job_id: str
    overwrite: OverwriteMode = False
    sources: Sequence[str] = ()
    named: Mapping[str, FileOutputFormat] = field(default_factory=dict)
    scratch: Path | None = None
    resumed: Sequence[str] = ()

    def __post_init__(self) -> None:
        # Any other string would count as true, and delete the entire output.
        if isinstance(self.overwrite, str) and self.overwrite != "partitions":
            raise ValidationError(f'overwrite= is True, False or "partitions", not {self.overwrite!r}')


class SelectedParts(list[str]):
    """The part `names` of a job that wrote only some `directories` of a table. Other jobs use these names too."""

    def __init__(self, names: Iterable[str], directories: Iterable[str]) -> None:
        super().__init__(names)
        self.directories = sorted(
            directory for directory in directories if not is_hidden_directory(directory.partition("/")[0])
        )


class OutputFormat(ABC):
    """Validates and commits a job's output, in the driver, and writes each part file, in a worker."""

    def __init_subclass__(cls, **options: object) -> None:
        """Make a subclass that overrides how pairs are read give these pairs as its tables too."""
        super().__init_subclass__(**options)
        if "read" in vars(cls) and "read_tables" not in vars(cls):
            cls.read_tables = OutputFormat.read_tables  # type: ignore[method-assign]
        if "reader" in vars(cls) and "read_part_tables" not in vars(cls):
            cls.read_part_tables = FileOutputFormat.read_part_tables  # type: ignore[attr-defined]

    @abstractmethod
    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        """Return a writer for one part file.

        Args:
            path: The path of the part file in the attempt's work directory, with a name such as `part-r-00000`.
            conf: The job's configuration.
        """

    def committer(self, output: Output, conf: Configuration) -> Committer:
        """Return the committer for `output`, before any task starts. Raise an exception to reject the job."""
        return Committer()

    def identity(self, location: str, conf: Configuration) -> str:
        """Return a canonical id of `location`, which is equal for two runs only if they have the same output."""
        return location

    def read(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterable[tuple[Any, Any]]:
        """Return the (key, value) records of a committed output, for `Result.read`.

        Args:
            location: The output path or URL.
            parts: The names of the part files, in order.
            conf: The job's configuration.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot read its output")

    def read_tables(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        """Yield the rows of a committed output, for `Result.to_arrow`. By default, convert the records of `read`.

        The arguments are those of `read`. The caller unifies the schemas, and may request a schema without its rows.
        """
        return _convert_records(self.read(location, parts, conf), conf)


class FileOutputFormat(OutputFormat):
    """An output format that writes a directory. A subclass implements `writer`, and `reader` for `Result.read`."""

    def reader(self, path: str, conf: Configuration) -> Iterable[tuple[Any, Any]]:
        """Return the records of the part file or directory at `path`, which may be a URL."""
        raise NotImplementedError(f"{type(self).__name__} must implement reader for its output to be read")

    def read_part_tables(self, path: str, conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        """Yield the rows of the part file at `path`, for `read_tables`. By default, convert the records of `reader`."""
        return _convert_records(self.reader(path, conf), conf)

    def settle(self, paths: Sequence[str], conf: Configuration) -> None:
        """Make the staged part files consistent, or raise an exception. Runs in the driver, before publishing.

        Args:
            paths: The paths or URLs of the files that share a directory and a base name, and that `is_part` accepts.
            conf: The job's configuration.
        """

    def _conform_parts(self, paths: Sequence[str], table_file: RetainedFile, conf: Configuration) -> None:
        """Give the staged `paths` the columns of `table_file`, or raise. Only `overwrite="partitions"` calls this."""

    def is_part(self, suffix: str, conf: Configuration) -> bool:
        """Return whether `settle` receives files that have `suffix`, such as `.csv.gz`, after the task number."""
        return True

    def has_subdirectories(self, conf: Configuration) -> bool:
        """Return whether `writer` creates its files in subdirectories of the work directory."""
        return False

    def identity(self, location: str, conf: Configuration) -> str:
        return _resolve_output_directory(location, conf)

    def committer(self, output: Output, conf: Configuration) -> Committer:
        output_directory = _resolve_output_directory(output.location, conf)
        url = parse_url(output_directory)
        if url and url.path == "/":
            raise FileExistsError(f"the output {output_directory} already exists. Name a subdirectory")
        formats_by_name = {settings.BASENAME.get_value(conf): self, **output.named}
        table_store = None
        conform_files = None
        if output.overwrite == "partitions":
            _require_partitions(formats_by_name, conf)
            table_store = OutputStore(output_directory, output.job_id, conf)
            conform_files = partial(conform_to_table, table_store, conf, partial(_conform_parts, formats_by_name, conf))
        committer = FileCommitter(
            output_directory,
            output.job_id,
            overwrite=output.overwrite,
            mark_success=settings.MARK_SUCCESS.get_value(conf),
            conf=conf,
            settle=partial(_reconcile_files, formats_by_name, conf, table_store),
            conform_files=conform_files,
        )
        committer.check_output(output.sources)
        return committer

    def read(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[tuple[Any, Any]]:
        """Yield the records of `parts`. Each part is a relative path, and matches files with any extension."""
        for path in _list_part_paths(location, parts, conf):
            yield from self.reader(path, conf)

    def read_tables(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        for path in _list_part_paths(location, parts, conf):
            yield from self.read_part_tables(path, conf)


def _convert_records(records: Iterable[tuple[Any, Any]], conf: Configuration) -> Iterator[pa.RecordBatchReader]:
    from mapfold.formats.tables.record_batches import convert_pairs  # Workers do not need the table modules.

    with closing(as_reader(records)) as reader:
        yield from convert_pairs(reader.batches(TABLE_BATCH_BYTES), conf)


def _list_part_paths(location: str, parts: Sequence[str], conf: Configuration) -> list[str]:
    """Return the paths of the files of `parts` under `location`, in order."""
    paths_by_part: dict[str, list[str]] = {part: [] for part in parts}
    for prefix in {part[: part.rfind("/") + 1] for part in parts}:
        directory = join_path(location, prefix[:-1]) if prefix else location
        if prefix and not get_file_system(directory, conf).stat(directory):
            continue
        for entry in list_directory(directory, conf):
            stem = get_base_name(entry.path)
            while prefix + stem not in paths_by_part and "." in stem:
                stem = stem.rpartition(".")[0]
            paths_by_part.get(prefix + stem, []).append(entry.path)
    return [path for part in parts for path in sorted(paths_by_part[part])]


def _require_partitions(formats: Mapping[str, FileOutputFormat], conf: Configuration) -> None:
    """Raise `ValidationError` unless each of `formats`, by output name, writes into subdirectories."""
    for name, output_format in formats.items():
        if "/" not in name and not output_format.has_subdirectories(conf):
            raise ValidationError(
                f'overwrite="partitions" needs a partitioned output, but {type(output_format).__name__} writes the '
                f"{name!r} files into one directory. Use ByKeyOutputFormat or partition_by=, or overwrite=True"
            )


def _reconcile_files(
    formats: Mapping[str, FileOutputFormat],
    conf: Configuration,
    table_store: OutputStore | None,
    files: Mapping[str, str],
) -> dict[str, str]:
    """Pass the part files of each named output to its format's `settle`, and return the files to publish.

    `files` maps names in the output to staged paths. Hidden files, such as bad records, belong to no format.
    `table_store` locates the table, if the job replaces only some of its partitions.
    """
    files, markers = separate_markers(check_output_names(files, conf))
    for output_format, paths in _group_parts(formats, conf, files):
        output_format.settle(paths, conf)
    return finalize_files(files, conf, table_store, partial(_conform_parts, formats, conf)) | markers


def _conform_parts(
    formats: Mapping[str, FileOutputFormat], conf: Configuration, files: Mapping[str, str], table_file: RetainedFile
) -> None:
    """Give the parts among `files` the columns of `table_file`, with one call to each of `formats`."""
    paths_by_format: dict[int, tuple[FileOutputFormat, list[str]]] = {}  # A user's format may be unhashable.
    for output_format, paths in _group_parts(formats, conf, files):
        paths_by_format.setdefault(id(output_format), (output_format, []))[1].extend(paths)
    for output_format, paths in paths_by_format.values():
        output_format._conform_parts(paths, table_file, conf)


def _group_parts(
    formats: Mapping[str, FileOutputFormat], conf: Configuration, files: Mapping[str, str]
) -> Iterator[tuple[FileOutputFormat, list[str]]]:
    """Yield the paths of the parts among `files` that share a directory and a base name, with their format."""
    parts_by_stem = defaultdict(list)
    for name, path in files.items():
        match = _PART_NAME_PATTERN.fullmatch(name)
        if match and (name[0] not in "._" or match[1] in formats):
            parts_by_stem[match[1]].append((match[2], path))
    for stem, parts in parts_by_stem.items():
        output_format = _find_format(stem, formats, conf)
        paths = [path for suffix, path in parts if output_format.is_part(suffix, conf)]
        if paths:
            yield output_format, paths


def _find_format(stem: str, formats: Mapping[str, FileOutputFormat], conf: Configuration) -> FileOutputFormat:
    """Return the entry of `formats` that wrote the part files whose directory and base name are `stem`."""
    if stem in formats:
        return formats[stem]
    for name, output_format in formats.items():
        directory, slash, base_name = name.rpartition("/")
        is_nested = stem.startswith(directory + slash) and stem.endswith(f"/{base_name}")
        if is_nested and output_format.has_subdirectories(conf):
            return output_format
    return formats.get(stem.partition("/")[0]) or formats[settings.BASENAME.get_value(conf)]


def _resolve_output_directory(location: str, conf: Mapping[str, str]) -> str:
    """Return the absolute form of `location`. Symbolic links are resolved, so a commit replaces only their target."""
    path = resolve_path(location, conf)
    return path if parse_url(path) else os.path.realpath(path)
