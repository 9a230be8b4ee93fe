"""Base classes for output formats that have columns."""

import re
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import get_scratch_parent
from mapfold.conf.settings import tables
from mapfold.formats.compression import CompressibleOutputFormat
from mapfold.formats.tables.schema import Columns, DeclaredColumns, parse_declared_columns
from mapfold.fs.paths import parse_url
from mapfold.fs.registry import get_file_system


class TableOutputFormat(CompressibleOutputFormat):
    """An output format that writes each pair as a row.

    Args:
        columns: All of the output's columns: a list of names, a dict from name to type, or an Arrow schema.
        compression: The name of a codec. By default the settings select it.
        max_file_size: The maximum size of a file on disk, such as `"256m"`.
    """

    extension: str

    def __init__(
        self, columns: Columns | None = None, *, compression: str | None = None, max_file_size: int | str | None = None
    ) -> None:
        super().__init__(compression=compression, max_file_size=max_file_size)
        self._columns = parse_declared_columns(columns)

    def get_columns(self, conf: Configuration) -> DeclaredColumns:
        """Return the columns that the constructor or else `conf` declares."""
        return self._columns or parse_declared_columns(tables.OUTPUT_COLUMNS.get_value(conf))

    def get_column_names(self, conf: Configuration) -> list[str] | None:
        """Return the names of the declared columns, or None if none are declared."""
        return list(self.get_columns(conf)) or None

    def add_extension(self, path: Path) -> Path:
        return path.with_name(path.name + self.extension)


class UniformOutputFormat(TableOutputFormat):
    """A table format whose part files must have the same columns. `settle` reconciles them before the commit."""

    @abstractmethod
    def settle(self, paths: Sequence[str], conf: Configuration) -> None: ...

    def is_part(self, suffix: str, conf: Configuration) -> bool:
        return re.fullmatch(rf"(\.\d+)?{re.escape(self.extension)}(\.\w+)?", suffix) is not None


@contextmanager
def replace_part(path: str, conf: Configuration) -> Iterator[Path]:
    """Yield a temporary path, and replace the part file at `path` with the file that the block writes there.

    A codec may add its extension to the temporary path.
    """
    with tempfile.TemporaryDirectory(dir=get_scratch_parent(conf)) as directory:
        yield Path(directory, "part")
        [replacement] = Path(directory).iterdir()
        file_system = get_file_system(path, conf)
        url = parse_url(path)
        if url and url.canonical_scheme != "s3":
            file_system.delete_directory(path)  # HDFS does not overwrite files.
        file_system.upload(replacement, path)
