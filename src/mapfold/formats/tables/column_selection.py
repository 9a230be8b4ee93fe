"""The base class of the input formats whose files declare their columns: Parquet, ORC and Avro."""

from abc import abstractmethod
from collections.abc import Sequence

from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.base import Setting
from mapfold.errors import InputError, truncated_repr
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.tables.partitions import PartitionedInputFormat, add_partition_columns, get_partition_names
from mapfold.formats.tables.schema import Columns, DeclaredColumns, parse_declared_types, validate_column_names


class ColumnarInputFormat(PartitionedInputFormat):
    """A splittable format that reads `columns`, or else those of `columns_setting`. `types` are for partitions."""

    yields_table_rows = True
    columns_setting: Setting[list[str] | None]

    def __init__(self, columns: Sequence[str] | None = None, types: Columns | None = None) -> None:
        self._columns = columns and validate_column_names(columns)
        self._types = parse_declared_types(types)

    @abstractmethod
    def create_file_reader(self, split: Split, conf: Configuration, names: Sequence[str] | None) -> RecordReader:
        """Return a reader of the columns `names`, or all columns, that the file of `split` has."""

    def get_declared_types(self, conf: Configuration) -> DeclaredColumns:
        return self._types or super().get_declared_types(conf)

    def splittable(self, path: str, conf: Configuration) -> bool:
        return True

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        names = self._columns or self.columns_setting.get_value(conf)
        return add_partition_columns(self.create_file_reader(split, conf, names), split, names)


def select_columns(selected_names: Sequence[str] | None, file_columns: list[str], split: Split) -> list[str]:
    """Return the `selected_names` to read from the file of `split`. Raise unless each is once in `file_columns`."""
    partition_names = [name for name in get_partition_names(split) if name not in file_columns]
    names = [name for name in selected_names or file_columns if name not in partition_names]
    for name in names:
        occurrence_count = file_columns.count(name)
        if occurrence_count != 1:
            error_detail = f"{occurrence_count or 'no'} columns named {name!r}"
            raise InputError(
                f"the file has {error_detail}; its columns are {truncated_repr(file_columns + partition_names)}",
                split.path,
                0,
            )
    return names
