"""Store `_bad_records/` and `_bad_files/` so that a reader of the entire output directory does not read them as data.

Polars and DuckDB do not skip hidden directories. So beside Parquet parts, the JSON Lines are in the footers of Parquet
files that have the output's schema and no rows. Beside JSON Lines parts they have another extension.
"""

import io
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path

import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB, get_scratch_parent
from mapfold.fs.globs import is_partition_name
from mapfold.fs.listing import list_directory
from mapfold.fs.registry import get_file_system, open_file

DIRECTORY = "_bad_records"
BAD_FILES_DIRECTORY = "_bad_files"
DIRECTORY_PREFIXES = f"{DIRECTORY}/", f"{BAD_FILES_DIRECTORY}/"
METADATA_KEY = b"mapfold.bad_records.v1"
_CHUNK_BYTES = 4 * MIB  # Parquet readers limit the size of a footer.


def convert_bad_records(files: Mapping[str, str], conf: Configuration) -> dict[str, str]:
    """Return `files`, which maps output names to staged paths, with the bad records in a compatible format."""
    bad_files = {name: path for name, path in files.items() if name.startswith(DIRECTORY_PREFIXES)}
    output_files = {name: path for name, path in files.items() if name not in bad_files}
    part_names = sorted(output_files)
    is_parquet = bool(part_names) and all(name.endswith(".parquet") for name in part_names)
    has_json_lines = any(".jsonl" in posixpath.basename(name) for name in part_names)
    for name, path in bad_files.items():
        directory = name.partition("/")[0]
        stem = posixpath.basename(name).removesuffix(".jsonl")
        if is_parquet:
            # DuckDB and Polars need the same partition columns in the path of every file.
            partition_directories = list(filter(is_partition_name, part_names[0].split("/")[:-1]))
            for index, chunk_path in enumerate(_embed_in_parquet(path, output_files[part_names[0]], conf)):
                output_files[posixpath.join(directory, *partition_directories, f"{stem}.{index:05}.parquet")] = (
                    chunk_path
                )
        else:
            output_files[f"{directory}/{stem}.ndjson" if has_json_lines else name] = path
    return output_files


def _embed_in_parquet(source_path: str, part_path: str, conf: Configuration) -> Iterator[str]:
    """Stage the content of `source_path` as Parquet files with the schema of `part_path`, and yield their paths."""
    import pyarrow.parquet as pq

    with open_file(part_path, conf) as part:
        schema: pa.Schema = pq.read_schema(part)
    with open_file(source_path, conf) as source, tempfile.TemporaryDirectory(dir=get_scratch_parent(conf)) as directory:
        local_path = Path(directory, "chunk")
        for index in count():
            chunk = source.read(_CHUNK_BYTES)
            if not chunk:
                return
            with pq.ParquetWriter(str(local_path), schema) as writer:
                writer.add_key_value_metadata({METADATA_KEY: chunk + source.readline(_CHUNK_BYTES)})
            staged_path = f"{source_path}.{index}.parquet"
            get_file_system(staged_path, conf).upload(local_path, staged_path)
            yield staged_path


def read_bad_record_lines(directory: str, conf: Configuration) -> Iterator[bytes]:
    """Yield the JSON line of each bad record under `directory`, in any of the stored forms."""
    partial_line = b""  # A very long line continues in the next Parquet file.
    for entry in list_directory(directory, conf):
        if entry.is_directory:
            yield from read_bad_record_lines(entry.path, conf)
            continue
        with open_file(entry.path, conf) as file:
            lines: Iterable[bytes] = file
            if entry.path.endswith(".parquet"):
                import pyarrow.parquet as pq

                lines = io.BytesIO(pq.read_metadata(file).metadata[METADATA_KEY])
            for line in lines:
                partial_line += line
                if partial_line.endswith(b"\n"):
                    yield partial_line
                    partial_line = b""
    if partial_line:
        yield partial_line
