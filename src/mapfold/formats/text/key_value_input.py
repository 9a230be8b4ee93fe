"""Text input in which each line is a key, a separator and a value."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.text import KEY_VALUE_SEPARATOR
from mapfold.errors import ValidationError
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.text.input import LineReader, TextInputFormat
from mapfold.kernels.fields import split_pairs
from mapfold.records.batch import Batch
from mapfold.records.columns import to_column, to_list


class KeyValueTextInputFormat(TextInputFormat):
    """Splits each line at its first separator. A line without one is a key with an empty value.

    Args:
        separator: The separator. The default is `mapreduce.input.keyvaluelinerecordreader.key.value.separator`.
    """

    def __init__(self, separator: str | None = None) -> None:
        if separator == "":
            raise ValidationError("separator='' is invalid: the separator needs at least one character")
        self.separator = separator

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return _KeyValueReader(split, conf, self.separator or KEY_VALUE_SEPARATOR.get_value(conf))


class _KeyValueReader(LineReader):
    """Reads lines, and splits each at `separator`."""

    def __init__(self, split: Split, conf: Configuration, separator: str) -> None:
        super().__init__(split, conf)
        self._separator = separator

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        for batch in super().batches(size_bytes):
            keys, values = _split_lines(batch.values, self._separator)
            yield replace(batch, keys=keys, values=values)


def _split_lines(lines: pa.Array, separator: str) -> tuple[pa.Array, pa.Array]:
    """Return the keys and the values of `lines`, split at the first `separator` in each."""
    if lines.type != pa.string():  # Text with surrogates, which Arrow cannot represent.
        keys, _, values = zip(*(line.partition(separator) for line in to_list(lines)), strict=True)
        return to_column(keys), to_column(values)
    key_column, value_column = split_pairs(lines, separator.encode(errors="surrogateescape"))
    return key_column.view(pa.string()), value_column.view(pa.string())
