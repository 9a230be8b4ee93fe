"""The `compression` and `max_file_size` arguments of the file output formats."""

import copy
from abc import abstractmethod
from functools import partial
from pathlib import Path

from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import get_scratch_parent
from mapfold.conf.settings.text import CODEC, COMPRESS, MAX_FILE_SIZE, parse_codec_name
from mapfold.errors import ValidationError
from mapfold.formats.output import FileOutputFormat, OutputFormat, RecordWriter

_NO_COMPRESSION = "none"


class CompressibleOutputFormat(FileOutputFormat):
    """A file output format that can compress its files and limit their size.

    Args:
        compression: A codec name, `"none"`, or None to use the job's settings.
        max_file_size: The maximum size of a file on disk, such as `"256m"`, or None to use the job's settings.
    """

    # For a subclass that does not call `__init__`.
    compression: str | None = None
    max_file_size: int | None = None

    def __init__(self, *, compression: str | None = None, max_file_size: int | str | None = None) -> None:
        self.compression = _parse_compression(compression)
        self.max_file_size = _parse_max_file_size(max_file_size)

    @abstractmethod
    def create_file_writer(self, path: Path, conf: Configuration) -> RecordWriter:
        """Return a writer for one complete file at `path`, to which the writer may add extensions."""

    def writer(self, path: Path, conf: Configuration) -> RecordWriter:
        limit_bytes = self.get_max_file_size(conf)
        if limit_bytes is None:
            return self.create_file_writer(path, conf)
        from mapfold.formats.rolling_writer import RollingWriter

        create_writer = partial(self.create_file_writer, conf=conf)
        return RollingWriter(create_writer, path, limit_bytes, Path(get_scratch_parent(conf)))

    def get_max_file_size(self, conf: Configuration) -> int | None:
        """Return the limit in bytes that the constructor or else `conf` sets, or None if there is none."""
        return self.max_file_size or MAX_FILE_SIZE.get_value(conf)

    def apply_compression(self, conf: Configuration) -> Configuration:
        """Return `conf` with `compression` in place of its compression settings. `conf` is not modified."""
        if self.compression is None:
            return conf
        codec_conf = Configuration(conf)
        codec_conf[COMPRESS.name] = self.compression != _NO_COMPRESSION
        if self.compression != _NO_COMPRESSION:
            codec_conf[CODEC.name] = self.compression
        return codec_conf


def apply_file_options[T: OutputFormat](
    output_format: T, *, compression: str | None = None, max_file_size: int | str | None = None
) -> T:
    """Return a copy of `output_format` with each of `compression` and `max_file_size` that is not None.

    Raises:
        ValidationError: A value is invalid, or `output_format` does not have these options.
    """
    if compression is None and max_file_size is None:
        return output_format
    if not isinstance(output_format, CompressibleOutputFormat):
        raise ValidationError(f"{type(output_format).__name__} does not take compression or max_file_size")
    configured_format = copy.copy(output_format)
    configured_format.compression = _parse_compression(compression) or output_format.compression
    configured_format.max_file_size = _parse_max_file_size(max_file_size) or output_format.max_file_size
    return configured_format


def _parse_compression(compression: str | None) -> str | None:
    if compression in (None, _NO_COMPRESSION):
        return compression
    try:
        return parse_codec_name(str(compression))
    except ValueError as error:
        raise ValidationError(f"invalid compression={compression!r}: {error}, or {_NO_COMPRESSION!r}") from None


def _parse_max_file_size(max_file_size: int | str | None) -> int | None:
    try:
        return None if max_file_size is None else MAX_FILE_SIZE.parser(str(max_file_size))
    except ValueError as error:
        raise ValidationError(f"invalid max_file_size={max_file_size!r}: {error}") from None
