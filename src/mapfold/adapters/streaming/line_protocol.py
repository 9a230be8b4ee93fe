"""Convert pairs to a program's input lines, and its output lines to pairs, one block at a time.

Keys and values are string columns that may contain any bytes, like those of a reader under `surrogateescape`.

Output lines are usually split only to be joined again, for a reducer or a text file. In that case each value is a
preformatted line, with its key and its LF. The value column then shares the program's output block, and after sorting
its data buffer is the next input block.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapfold.conf.settings import streaming as settings
from mapfold.formats.text.value_formatting import format_as_java, render_column
from mapfold.kernels.buffers import pack_binary, unpack_binary
from mapfold.kernels.fields import find_key_stops
from mapfold.kernels.lines import find_line_offsets
from mapfold.kernels.ranges import copy_ranges
from mapfold.kernels.text_join import join_lines
from mapfold.records.batch import Batch


class LineEncoder(NamedTuple):
    """Formats each pair as a line with its key, its value or both. With `is_preformatted`, the value is the line."""

    separator: bytes
    has_key: bool = True
    has_value: bool = True
    is_preformatted: bool = False

    def encode_lines(self, batch: Batch) -> memoryview:
        """Return the lines of `batch` as one block."""
        if self.is_preformatted:
            text = batch.values
        elif self.has_key and self.has_value:
            text = join_lines(as_bytes(batch.keys), self.separator, as_bytes(batch.values))
        else:
            text = join_lines(as_bytes(batch.keys if self.has_key else batch.values))
        return unpack_binary(text)[1].data


def as_bytes(column: pa.Array) -> pa.BinaryArray:
    """Convert `column` to binary. Text and bytes are unchanged, and other types are formatted as Java prints them."""
    text = column if column.type == pa.binary() else render_column(column, format_as_java)
    return text.fill_null(b"(null)") if text.null_count else text


class LineDecoder(NamedTuple):
    """Splits each output line into a key and a value. A line with too few separators is entirely key.

    Attributes:
        separator: The field separator. If None, every value is None.
        key_field_count: The number of fields in a key.
        next_separator: If set, each value is a preformatted line that has this separator after its key.
        has_keys: Whether preformatted lines need a key column. An output file does not.
    """

    separator: bytes | None
    key_field_count: int
    next_separator: bytes | None = None
    has_keys: bool = True

    def decode_pairs(self, block: bytes) -> Batch:
        """Decode `block`, which consists of complete lines that end in LF, CR or CRLF.

        >>> list(LineDecoder(b"::", 2).decode_pairs(b"a::b:::c\\r\\nd::e\\n"))
        [('a::b', ':c'), ('d::e', '')]
        >>> list(LineDecoder(b"::", 1, b"=").decode_pairs(b"a::b\\nc\\n"))
        [('a', 'a=b\\n'), ('c', 'c=\\n')]
        """
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        line_offsets = find_line_offsets(block)
        line_starts = line_offsets[:-1]
        line_stops = line_offsets[1:] - 1
        key_stops = find_key_stops(block, line_starts, line_stops, self.separator or b"", self.key_field_count)
        is_preformatted = (
            self.separator is not None and self.separator == self.next_separator and (key_stops < line_stops).all()
        )
        keys = copy_ranges(block, line_starts, key_stops) if self.has_keys or not is_preformatted else None
        if self.separator is None:
            values = None
        elif is_preformatted:
            values = pack_binary(line_offsets, block)
        else:
            values = copy_ranges(block, np.minimum(key_stops + len(self.separator), line_stops), line_stops)
            if self.next_separator is not None:
                values = join_lines(keys, self.next_separator, values)
        row_count = len(line_stops)
        return Batch(*(pa.nulls(row_count) if text is None else text.view(pa.string()) for text in (keys, values)))


class LineProtocol(NamedTuple):
    """The line formats of a program's stdin and stdout."""

    encoder: LineEncoder
    decoder: LineDecoder


def make_mapper_protocol(conf: Mapping[str, str], ignores_key: bool) -> LineProtocol:
    """Build a mapper's protocol from `conf`. `ignores_key` is the default of stream.map.input.ignoreKey."""
    configured_ignores_key = settings.IGNORE_KEY.get_value(conf)
    if configured_ignores_key is not None:
        ignores_key = configured_ignores_key
    has_value = settings.MAP_INPUT.get_value(conf) == "text"
    separator = settings.MAP_OUTPUT_SEPARATOR.get_value(conf) if settings.MAP_OUTPUT.get_value(conf) == "text" else None
    return LineProtocol(
        LineEncoder(settings.MAP_INPUT_SEPARATOR.get_value(conf), not (has_value and ignores_key), has_value),
        LineDecoder(separator, settings.MAP_KEY_FIELDS.get_value(conf)),
    )


def make_reducer_protocol(conf: Mapping[str, str]) -> LineProtocol:
    """Build a reducer's protocol from `conf`."""
    has_input_value = settings.REDUCE_INPUT.get_value(conf) == "text"
    has_output_value = settings.REDUCE_OUTPUT.get_value(conf) == "text"
    separator = settings.REDUCE_OUTPUT_SEPARATOR.get_value(conf) if has_output_value else None
    return LineProtocol(
        LineEncoder(settings.REDUCE_INPUT_SEPARATOR.get_value(conf), has_value=has_input_value),
        LineDecoder(separator, settings.REDUCE_KEY_FIELDS.get_value(conf)),
    )


def make_combiner_protocol(conf: Mapping[str, str]) -> LineProtocol:
    """Build a combiner's protocol from `conf`.

    As in Hadoop, this is the reducer's protocol, except that the mapper's decoder is used if its separator matches,
    so that a key of several fields is not truncated.
    """
    protocol = make_reducer_protocol(conf)
    map_decoder = make_mapper_protocol(conf, False).decoder
    return protocol._replace(decoder=map_decoder) if map_decoder.separator == protocol.encoder.separator else protocol
