"""Decode Hive's `name=value` directories, and select them by `mapfold.input.partitions`."""

import os
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from mapfold.conf.settings.datasets import INPUT_PARTITIONS
from mapfold.errors import ValidationError
from mapfold.fs.base import FileStatus
from mapfold.fs.globs import is_partition_name

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def decode_partition_name(name: str) -> tuple[str, str | None]:
    """Return the column and the value of the directory `name`, however its writer has escaped them.

    >>> decode_partition_name("city=New%20York"), decode_partition_name(f"city={NULL_PARTITION}")
    (('city', 'New York'), ('city', None))
    """
    column, _, text = name.partition("=")
    return unquote(column), None if text == NULL_PARTITION else unquote(text, errors="surrogateescape")


class PartitionFilter:
    """Applies the partition conditions in `conf` to paths. Without conditions, it accepts every path."""

    def __init__(self, conf: Mapping[str, str]) -> None:
        self.conditions = INPUT_PARTITIONS.get_value(conf) or ()

    def accepts_entry(self, entry: FileStatus) -> bool:
        """Return False if a directory in the path of `entry` fails a condition."""
        if not self.conditions:
            return True
        values = _decode_path(entry.path, entry.is_directory)
        return all(
            condition.accepts_value(values[condition.column])
            for condition in self.conditions
            if condition.column in values
        )

    def require_columns(self, paths: Iterable[str]) -> None:
        """Raise `ValidationError` if one of the files `paths` lacks a column, so that a condition was not applied."""
        for path in paths if self.conditions else ():
            values = _decode_path(path, is_directory=False)
            for condition in self.conditions:
                if condition.column not in values:
                    raise ValidationError(
                        f"partitions are selected by {condition.column!r}, but the partition columns of {path} are "
                        f"{list(values)}. To select in only one input, use Input(path, partitions=...)"
                    )


def _decode_path(path: str, is_directory: bool) -> dict[str, str | None]:
    names = path.replace(os.sep, "/").split("/")
    return dict(map(decode_partition_name, filter(is_partition_name, names if is_directory else names[:-1])))
