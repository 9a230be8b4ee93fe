"""Read a split of a JSON Lines file."""

import json
import os
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.conf.configuration import Configuration
from mapfold.errors import InputError, truncated_repr
from mapfold.formats.input import RecordReader, Split
from mapfold.formats.tables.arrow_conversion import build_array
from mapfold.formats.tables.input_batches import build_text_input_batch
from mapfold.formats.tables.json_fragments import CONVERSION_HINT, MAX_OPEN_LINES, MultilineJsonDetector
from mapfold.formats.tables.json_parsing import (
    DEPTH_LIMIT_MESSAGE,
    MAX_DEPTH,
    decode_json_lines,
    exceeds_max_depth,
    parse_json_line,
)
from mapfold.formats.tables.row_errors import convert_rows
from mapfold.formats.tables.schema import (
    DeclaredColumns,
)
from mapfold.formats.text.compressed_splits import DecompressedRangeSplit
from mapfold.formats.text.input import LineReader
from mapfold.fs.registry import open_file
from mapfold.records.batch import Batch, ObjectBatch
from mapfold.records.columns import to_column, to_list

_LOOKAHEAD_BYTES = 4096
_OBJECT_EXPANSION_RATIO = 4  # The size of Python objects over that of their JSON text.
_decode_with_decimals = json.JSONDecoder(parse_float=Decimal).decode


class JsonLinesReader(RecordReader):
    """Parses the lines of `split` as JSON, and converts their fields to `types` if any are declared."""

    def __init__(self, split: Split, conf: Configuration, types: DeclaredColumns) -> None:
        self._split = split
        self._conf = conf
        self._types = types
        self._line_reader = LineReader(split, conf)
        self._multiline_detector = MultilineJsonDetector(split.path)

    def batches(self, size_bytes: int) -> Iterator[Batch | ObjectBatch]:
        self._line_reader.on_bad_record = self.on_bad_record
        is_first_batch = True
        last_offset = 0
        for lines in self._read_lines(size_bytes):
            batch = self._parse_batch(lines) or self._parse_lines(lines)
            if is_first_batch and len(batch) == 1:
                self._reject_single_array_file(batch)
            is_first_batch = is_first_batch and not len(batch)
            records = self._apply_types(batch, lines) if self._types else batch
            if len(records):
                yield records
            del batch, records  # The next objects then reuse this memory, which is still in the CPU's cache.
            if self._multiline_detector.is_open:
                last_offset = lines.keys[-1].as_py()
        if self._multiline_detector.is_open:
            self._check_following_lines(last_offset)

    def _read_lines(self, size_bytes: int) -> Iterator[Batch]:
        """Yield batches of lines that take about `size_bytes` as objects. Each read serves several, to save calls."""
        for block in self._line_reader.batches(size_bytes):
            row_count = len(block) // _OBJECT_EXPANSION_RATIO + 1
            for start in range(0, len(block), row_count):
                yield block.slice(start, start + row_count)

    def _check_following_lines(self, last_offset: int) -> None:
        """Read past the split's last line, at `last_offset`, to detect whether an open value spans lines."""
        remainder = DecompressedRangeSplit(self._split.path, first_offset=last_offset + 1)
        with closing(LineReader(remainder, self._conf)) as reader:
            reader.on_bad_record = lambda error, record: None  # The split that has the line reports the error.
            lines = (entry for batch in reader.batches(_LOOKAHEAD_BYTES) for entry in batch if entry[1].strip())
            for offset, line in islice(lines, MAX_OPEN_LINES):
                self._multiline_detector.check_line(offset, line)
                if not self._multiline_detector.is_open:
                    return

    def progress(self) -> float:
        return self._line_reader.progress()

    def close(self) -> None:
        self._line_reader.close()

    def _parse_batch(self, lines: Batch) -> ObjectBatch | None:
        """Parse all `lines` in one call. Return None if any line needs the checks of `_parse_lines`."""
        if lines.values.type != pa.string() or lines.offsets is None or self._multiline_detector.is_open:
            return None
        values = decode_json_lines(lines.values)
        if values is None or (self._types and set(map(type, values)) != {dict}):
            return None
        return ObjectBatch(lines.offsets.tolist(), values, lines.file, lines.offsets)

    def _parse_lines(self, lines: Batch) -> ObjectBatch:
        """Parse `lines` one at a time, ignoring blank lines and reporting invalid ones as bad records."""
        values_by_offset = {}
        for offset, text in lines:
            if not text.strip():
                continue
            try:
                value = parse_json_line(text, self._split.path, offset)
                if len(text) > 2 * MAX_DEPTH and exceeds_max_depth([value]):
                    raise InputError(DEPTH_LIMIT_MESSAGE, offset=offset)
            except InputError as error:
                if self.on_bad_record:
                    self._multiline_detector.check_line(offset, text)
                self._line_reader.set_aside(error, text)
                continue
            if self._multiline_detector.is_open:
                self._multiline_detector.check_line(offset, text)
            if self._types and type(value) is not dict:
                message = f"types are declared for its fields, but {truncated_repr(value)} is not an object"
                self._line_reader.set_aside(InputError(message, offset=offset), text)
            else:
                values_by_offset[offset] = value
        return ObjectBatch(
            list(values_by_offset),
            list(values_by_offset.values()),
            lines.file,
            np.array(list(values_by_offset), np.int64),
        )

    def _reject_single_array_file(self, batch: ObjectBatch) -> None:
        """Raise `InputError` if the only record in `batch` is an array of objects and the file has no other line.

        Such a file is valid JSON Lines, but the user expects a record for each item.
        """
        [(offset, value)] = batch
        if type(value) is not list or not value or not all(type(item) is dict for item in value):
            return
        with open_file(self._split.path, self._conf) as file:
            entire_file = Split(self._split.path, 0, file.seek(0, os.SEEK_END))
        # Another line counts even if undecodable. Its own split reports the error.
        decode_errors: list[InputError] = []
        with closing(LineReader(entire_file, self._conf)) as reader:
            reader.on_bad_record = lambda error, _: decode_errors.append(error)
            first_lines = list(islice((line for _, line in reader if line.strip()), 2))
            if len(first_lines) + len(decode_errors) == 1:
                raise InputError(
                    f"the file is one JSON array, not JSON Lines. {CONVERSION_HINT}", self._split.path, offset
                )

    def _apply_types(self, batch: ObjectBatch, lines: Batch) -> Batch | ObjectBatch:
        """Convert the declared fields of `batch`, which was parsed from `lines`. A row that fails is a bad record."""

        def reject_row(row_index: int, message: str) -> None:
            offset = batch.keys[row_index]
            line_index = int(lines.keys.to_numpy().searchsorted(offset))
            self._line_reader.set_aside(
                InputError(message, offset=offset), to_list(lines.values[line_index : line_index + 1])[0]
            )

        field_values = {name: [value.get(name) for value in batch.values] for name in self._types}
        decimal_fields = [name for name, data_type in self._types.items() if data_type and _contains_decimal(data_type)]
        if decimal_fields:  # A float has already lost digits.
            texts = dict(iter(lines))
            exact_values = [_decode_with_decimals(texts[offset]) for offset in batch.keys]
            field_values |= {name: [value.get(name) for value in exact_values] for name in decimal_fields}
        converters = {name: partial(_convert_field, data_type=data_type) for name, data_type in self._types.items()}
        valid_indices, columns = convert_rows(field_values, converters, reject_row)
        named_columns = dict(zip(self._types, columns, strict=True))
        return build_text_input_batch(
            named_columns, self._types, self._split.path, np.array(batch.keys, np.int64)[valid_indices]
        )


def _contains_decimal(data_type: pa.DataType) -> bool:
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return pa.types.is_decimal(data_type) or any(map(_contains_decimal, children))


def _convert_field(values: list[Any], data_type: pa.DataType | None) -> pa.Array:
    try:
        return build_array(values, data_type, is_json=True)
    except UnicodeEncodeError:
        if data_type != pa.string():
            raise
        return to_column(values)  # Arrow's strings cannot contain a lone surrogate.
