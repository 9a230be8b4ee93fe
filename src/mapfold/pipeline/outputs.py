"""Convert elements to the records of an output format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.errors import RowError, truncated_repr
from mapfold.formats.compression import apply_file_options
from mapfold.formats.delegating_output import DelegatingOutputFormat
from mapfold.formats.output import OutputFormat
from mapfold.formats.partitioned_output import ByKeyOutputFormat
from mapfold.formats.registry import resolve_output_format
from mapfold.formats.tables.row_mapping import batch_to_rows, unpack_fields
from mapfold.formats.text.output import TextOutputFormat
from mapfold.pipeline.logical import Write
from mapfold.pipeline.operators import RecordConverter
from mapfold.records.batch import Batch
from mapfold.records.column_types import OBJECT_TYPE, is_dict_type, is_tuple_type, make_tuple_column
from mapfold.records.columns import normalize_column, to_column, to_list


@runtime_checkable
class _FormatWithColumns(Protocol):
    """An output format that writes each pair as a row: a table file, or a database."""

    def get_column_names(self, conf: Configuration) -> Sequence[str] | None: ...


def create_output_format(write: Write) -> OutputFormat:
    """Return the format of `write`, with its options applied."""
    output_format = apply_file_options(
        resolve_output_format(write.format), compression=write.compression, max_file_size=write.max_file_size
    )
    return ByKeyOutputFormat(output_format, list(write.partition_by)) if write.partition_by else output_format


def create_element_converter(write: Write, conf: Configuration) -> ElementConverter:
    """Return the converter for the format of `write`, which runs with the settings `conf`."""
    output_format = resolve_output_format(write.format)
    while isinstance(output_format, DelegatingOutputFormat):
        output_format = output_format.get_delegate(conf)
    if isinstance(output_format, TextOutputFormat):
        return ElementConverter(has_columns=False, none_value="")
    if isinstance(output_format, _FormatWithColumns):
        return ElementConverter(has_columns=True, has_declared_columns=bool(output_format.get_column_names(conf)))
    return ElementConverter(has_columns=False)


@dataclass(frozen=True)
class ElementConverter(RecordConverter):
    """Converts elements, which are the records' values, to the pairs that an output format takes.

    A 2-tuple is a key and a value. Any other element is a value without a key.

    Attributes:
        has_columns: Whether the output is a table. An element without fields then fills one column.
        has_declared_columns: Whether that column has the declared name, not "value".
        none_value: The value for an element that is None. A text format would write no line for None.
    """

    has_columns: bool
    has_declared_columns: bool = False
    none_value: str | None = None

    @property
    def name(self) -> str:
        return "to records"

    def convert_batch(self, batch: Batch) -> Batch:
        elements = batch.values
        if elements.type == OBJECT_TYPE or elements.null_count:
            return _to_batch(list(map(self._convert_element, to_list(elements))))
        if is_tuple_type(elements.type) and elements.type.num_fields == 2:
            return Batch(*elements.flatten())
        if self.has_columns and not pa.types.is_struct(elements.type):
            if self.has_declared_columns:
                elements = make_tuple_column([elements])
            else:
                elements = pa.StructArray.from_arrays([elements], ["value"])
        return Batch(pa.nulls(len(elements)), elements)

    def _convert_element(self, element: Any) -> tuple[Any, Any]:
        if type(element) is tuple and len(element) == 2:
            return element
        if self.has_columns and unpack_fields(element) is None:
            return None, (element,) if self.has_declared_columns else {"value": element}
        return None, self.none_value if element is None else element


@dataclass(frozen=True)
class PartitionKeyExtractor(RecordConverter):
    """Moves the columns `names` of each record's row into its key, from which `ByKeyOutputFormat` names a directory.

    Unless the output `has_columns`, a row whose only other column is "value" is written as that value.
    """

    names: Sequence[str]
    has_columns: bool

    @property
    def name(self) -> str:
        return f"partition by {', '.join(self.names)}"

    def convert_batch(self, batch: Batch) -> Batch:
        rows = batch.values
        has_only_rows = batch.keys.null_count == len(batch) and is_dict_type(rows.type) and not rows.null_count
        if self.has_columns and has_only_rows and set(self.names) < set(rows.type.names):
            columns = dict(zip(rows.type.names, rows.flatten(), strict=True))
            keys = make_tuple_column([normalize_column(columns.pop(name)) for name in self.names])
            return Batch(keys, pa.StructArray.from_arrays(list(columns.values()), list(columns)))
        return _to_batch([self._split_row(row, index) for index, row in enumerate(batch_to_rows(batch, None))])

    def _split_row(self, row: dict[str, Any], row_index: int) -> tuple[Any, Any]:
        for name in self.names:
            if name not in row:
                raise RowError(f"partition_by names the column {name!r}, which {truncated_repr(row)} lacks", row_index)
        key = tuple(row[name] for name in self.names)
        other_columns = {name: value for name, value in row.items() if name not in self.names}
        is_single_value = not self.has_columns and other_columns.keys() == {"value"}
        return key, other_columns["value"] if is_single_value else other_columns


def _to_batch(pairs: Sequence[tuple[Any, Any]]) -> Batch:
    return Batch(to_column([key for key, _ in pairs]), to_column([value for _, value in pairs]))
