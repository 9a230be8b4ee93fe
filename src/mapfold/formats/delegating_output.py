"""The base class of output formats that wrap another file format."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from mapfold.commit.base import Committer
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.errors import ValidationError
from mapfold.formats import registry
from mapfold.formats.compression import apply_file_options
from mapfold.formats.output import FileOutputFormat, Output
from mapfold.formats.retained_file import RetainedFile


def resolve_file_format(format_spec: object) -> FileOutputFormat:
    """Return the output format that `format_spec` names. Raise `ValidationError` for a format without files."""
    output_format = registry.resolve_output_format(format_spec)
    if not isinstance(output_format, FileOutputFormat):
        raise ValidationError(
            f"{type(output_format).__name__} does not write files, but this output requires a FileOutputFormat"
        )
    return output_format


class DelegatingOutputFormat(FileOutputFormat):
    """An output format that selects the part files to create, and delegates their content to `format`."""

    def __init__(
        self, format: object = "text", *, compression: str | None = None, max_file_size: int | str | None = None
    ) -> None:
        self._delegate = apply_file_options(
            resolve_file_format(format), compression=compression, max_file_size=max_file_size
        )

    def get_delegate(self, conf: Configuration) -> FileOutputFormat:
        """Return the format that writes the files."""
        return self._delegate

    def committer(self, output: Output, conf: Configuration) -> Committer:
        # Only the outermost format knows the directory layout of the part files.
        formats_by_name = {settings.BASENAME.get_value(conf): self, **output.named}
        return self.get_delegate(conf).committer(replace(output, named=formats_by_name), conf)

    def settle(self, paths: Sequence[str], conf: Configuration) -> None:
        self.get_delegate(conf).settle(paths, conf)

    def _conform_parts(self, paths: Sequence[str], table_file: RetainedFile, conf: Configuration) -> None:
        self.get_delegate(conf)._conform_parts(paths, table_file, conf)

    def is_part(self, suffix: str, conf: Configuration) -> bool:
        return self.get_delegate(conf).is_part(suffix, conf)

    def has_subdirectories(self, conf: Configuration) -> bool:
        return self.get_delegate(conf).has_subdirectories(conf)

    def read(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[tuple[Any, Any]]:
        return self.get_delegate(conf).read(location, parts, conf)

    def read_tables(self, location: str, parts: Sequence[str], conf: Configuration) -> Iterator[pa.RecordBatchReader]:
        return self.get_delegate(conf).read_tables(location, parts, conf)
