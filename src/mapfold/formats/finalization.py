"""Final changes to staged files that depend on the entire output."""

import pkgutil
from collections import defaultdict
from collections.abc import Callable, Mapping

from mapfold.commit.output_names import PART_PATH_PATTERN
from mapfold.commit.output_store import OutputStore
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.datasets import CHECK_TABLE_SCHEMA
from mapfold.formats.bad_record_files import DIRECTORY_PREFIXES, convert_bad_records
from mapfold.formats.retained_file import RetainedFile, find_retained_file
from mapfold.fs.globs import is_partition_name

# By file extension. These are imported on use, which avoids an import cycle.
_PARTITION_RECONCILERS = {
    "parquet": "mapfold.formats.tables.parquet_writer:reconcile_partitions",
    "avro": "mapfold.formats.avro.output:reconcile_partitions",
}
_FORMAT_NAMES = {"parquet": "Parquet", "avro": "Avro", "orc": "ORC", "csv": "CSV", "jsonl": "JSON", "json": "JSON"}

# Gives staged part files, by their names in the output, the columns of a file of the table.
type PartConformer = Callable[[Mapping[str, str], RetainedFile], None]


def finalize_files(
    files: Mapping[str, str], conf: Configuration, table_store: OutputStore | None, conform_parts: PartConformer
) -> dict[str, str]:
    """Return the files to publish. Like `files`, the result maps each name in the output to its staged path.

    `table_store` locates the table, if the job replaces only some of its partitions. See `conform_to_table`.
    """
    partitioned_tables = defaultdict(list)
    for name, path in files.items():
        extension = name.rpartition(".")[2]
        if extension in _PARTITION_RECONCILERS and any(map(is_partition_name, name.split("/")[:-1])):
            partitioned_tables[extension, _identify_output(name)].append(path)
    for (extension, _), paths in partitioned_tables.items():
        pkgutil.resolve_name(_PARTITION_RECONCILERS[extension])(paths, conf)
    if table_store is None:
        return convert_bad_records(files, conf)
    if _select_data_files(files):
        conform_to_table(table_store, conf, conform_parts, files)
        return convert_bad_records(files, conf)
    table_file = find_retained_file(table_store, ())
    if table_file is None:
        return convert_bad_records(files, conf)
    # The table's file selects the form of the bad records.
    output_files = convert_bad_records({**files, table_file.name: table_file.path}, conf)
    del output_files[table_file.name]
    return output_files


def conform_to_table(
    store: OutputStore, conf: Configuration, conform_parts: PartConformer, files: Mapping[str, str]
) -> None:
    """Make `files` readable together with the partitions that stay in the table of `store`, or raise. Idempotent."""
    files = _select_data_files(files)
    table_file = find_retained_file(store, files) if files and CHECK_TABLE_SCHEMA.get_value(conf) else None
    if table_file is None:
        return
    table_format = _get_format_name(table_file.name)
    is_task_output = PART_PATH_PATTERN.fullmatch(table_file.name)
    table_output = _identify_output(table_file.name)
    if is_task_output and all(_identify_output(name)[0] != table_output[0] for name in files):
        return  # The file belongs to a named output with directories of its own.
    if table_format or is_task_output:  # Other tools may write any format without an extension.
        files = {name: path for name, path in files.items() if _get_format_name(name) == table_format}
    if not files:
        raise table_file.make_mismatch_error(
            f"that file is {table_format}, and the job writes another format"
            if table_format
            else "that file is not in the job's format"
        )
    # Several named outputs have schemas of their own. Only one of them wrote the table's file.
    files_by_output: dict[object, dict[str, str]] = defaultdict(dict)
    for name, path in files.items():
        files_by_output[_identify_output(name)][name] = path
    if table_output in files_by_output:
        conform_parts(files_by_output[table_output], table_file)
    elif len(files_by_output) == 1 and not is_task_output:
        conform_parts(files, table_file)


def _select_data_files(files: Mapping[str, str]) -> dict[str, str]:
    """Return `files` without the bad records, and without the hidden files at the root."""
    return {name: path for name, path in files.items() if "/" in name and not name.startswith(DIRECTORY_PREFIXES)}


def _get_format_name(name: str) -> str | None:
    """Return the format that an extension of the file `name` indicates, if any.

    >>> _get_format_name("day=1/part-r-00000.csv.gz"), _get_format_name("day=1.csv/part-r-00000")
    ('CSV', None)
    """
    extensions = name.rpartition("/")[2].split(".")[1:]
    return next(filter(None, map(_FORMAT_NAMES.get, reversed(extensions))), None)


def _identify_output(name: str) -> tuple[tuple[str, ...], str]:
    """Return the directories of the file `name` without their values, and its base name without the task."""
    *directories, file_name = name.split("/")
    return tuple(directory.partition("=")[0] for directory in directories), file_name.rsplit("-", 2)[0]
