"""Convert between a job's pairs and its protocol's lines.

Every pair is encoded, so the protocol determines the order, the grouping and the decoded values. For mrjob's default,
the standard library's JSON, a fast path produces the same bytes and objects one column at a time.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from types import NoneType
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from mrjob.protocol import StandardJSONProtocol, StandardJSONValueProtocol

from mapfold.adapters.mrjob.line_formats import encode_values, join_lines, split_key_fields, split_lines
from mapfold.adapters.mrjob.private_api import set_json_decoder
from mapfold.errors import NonRetryableError, truncated_repr
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.records.batch import ROW_OVERHEAD_BYTES, Batch
from mapfold.records.column_types import OBJECT_TYPE
from mapfold.records.columns import to_column, to_list
from mapfold.records.key_encoding import concat_encoded

ProtocolReader = Callable[[bytes], tuple[Any, Any]]
ProtocolWriter = Callable[[Any, Any], bytes]
LineSink = Callable[[Batch], None]

_MAX_DEFERRED_LENGTH = 256
_SCALAR_TYPES = frozenset([int, float, bool, NoneType])
_NO_PAIR: Any = object()
_decode_strict_json = msgspec.json.Decoder().decode


def get_protocol_class(method: ProtocolReader | ProtocolWriter) -> type:
    return type(getattr(method, "__self__", None))


def decode_json(text: bytes) -> Any:
    """Decode `text` as `json` does. msgspec handles strict JSON, and `json` handles extensions such as NaN."""
    try:
        return _decode_strict_json(text)
    except ValueError, RecursionError:
        pass
    return json.loads(text.decode())


def make_fast_reader(read_pair: ProtocolReader) -> ProtocolReader:
    """Return a reader that is equivalent to `read_pair`, and faster for the standard JSON protocols."""
    if get_protocol_class(read_pair) is StandardJSONValueProtocol:
        return lambda line: (None, decode_json(line))
    if get_protocol_class(read_pair) is StandardJSONProtocol:
        set_json_decoder(read_pair.__self__, decode_json)  # type: ignore[attr-defined]
    return read_pair


def encode_json_lines(scalars: list[Any]) -> pa.BinaryArray:
    """Encode each of `scalars` in one call. JSON escapes line breaks, so LF can be the list's item separator."""
    return split_lines(json.dumps(scalars, separators=("\n", ":"))[1:-1].encode() + b"\n")


def decode_json_values(column: pa.Array) -> list[Any] | None:
    """Decode the value `column` of a batch of lines, or return None if the lines must be decoded individually."""
    if column.type == pa.int64():
        return to_list(column)
    with suppress(ValueError, RecursionError):
        if column[0].as_py()[-1:].isdigit():
            with suppress(pa.ArrowInvalid):
                digits = pc.binary_slice(column, 1, MAX_RECORD_BYTES).view(pa.string())
                numbers = digits.cast(pa.int64())
                if numbers.cast(pa.string()).equals(digits):  # Unlike JSON, Arrow accepts 007.
                    return to_list(numbers)
        return list(map(_decode_strict_json, column.to_pylist()))
    return None


class ProtocolEncoder:
    """Encodes a job's pairs and its writes to `self.stdout`, and sends the lines to `sink` in order.

    With `accepts_unencoded`, while all pairs are (str, int) under the JSON protocol, `sink` receives a string and an
    int64 column instead. Two such keys are equal exactly if their JSON is, so `sink` can group before encoding.
    """

    def __init__(self, sink: LineSink, limit_bytes: int, accepts_unencoded: bool = False) -> None:
        self._is_unencoded = accepts_unencoded
        self._sink = sink
        self._limit_bytes = limit_bytes
        self._remaining_bytes = limit_bytes
        self._text = bytearray()
        # Buffered JSON pairs, all newer than `_text`. Each item is a scalar, or bytes if it is already encoded.
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._encode_json = _make_json_encoder()

    def write(self, data: bytes) -> int:
        self._is_unencoded = False
        if self._keys:
            self._text += join_lines(self._pop_pair_batch())
        self._text += data
        if len(self._text) >= self._limit_bytes:
            self._send_batch()
        return len(data)

    def flush(self) -> None:
        """Do nothing: a job may flush after each line, which must not create a batch for each."""

    def write_pairs(self, pairs: Iterable[Any], write_pair: ProtocolWriter) -> None:
        """Encode `pairs` with the protocol method `write_pair`."""
        if get_protocol_class(write_pair) is StandardJSONProtocol:
            self._write_json_pairs(iter(pairs))
            return
        text = self._text
        limit_bytes = self._limit_bytes
        for key, value in pairs:
            try:
                text += write_pair(key, value)
            except Exception as error:
                error.add_note(
                    f"The protocol {get_protocol_class(write_pair).__name__} received {truncated_repr((key, value))}."
                )
                raise
            text += b"\n"
            if len(text) >= limit_bytes:
                self._send_batch()

    def write_json_columns(self, pairs: Batch) -> None:
        """Encode the batch `pairs` with the JSON protocol."""
        if self._keys:
            self._send_batch()
        keys = pairs.keys
        values = pairs.values
        if keys.type != pa.string() or values.type != pa.int64() or keys.null_count or values.null_count or self._text:
            self._write_json_pairs(iter(pairs))
        elif self._is_unencoded:
            self._sink(pairs)
        else:
            self._sink(Batch(encode_json_lines(to_list(keys)), encode_values(values)))

    def finish(self) -> None:
        """Terminate the last line, and send all buffered output."""
        if self._text[-1:] not in b"\n" and not self._keys:
            self._text += b"\n"
        self._send_batch()

    def _write_json_pairs(self, pairs: Iterable[Any]) -> None:
        """Buffer the iterator `pairs` for encoding by column. This loop dominates a job's run time."""
        keys = self._keys
        values = self._values
        prepare_item = self._prepare_item
        max_length = _MAX_DEFERRED_LENGTH
        while True:
            key = _NO_PAIR
            for key, value in islice(pairs, self._limit_bytes // ROW_OVERHEAD_BYTES):
                if type(key) is not str or len(key) > max_length:
                    key = prepare_item(key)
                if type(value) is not int:
                    value = prepare_item(value)
                keys.append(key)
                values.append(value)
            if key is _NO_PAIR:
                return
            self._send_batch()

    def _prepare_item(self, item: Any) -> Any:
        """Return a small scalar `item` unchanged. Encode any other item, which may be mutable, invalid or large."""
        self._is_unencoded = False
        if type(item) in _SCALAR_TYPES or (type(item) is str and len(item) <= _MAX_DEFERRED_LENGTH):
            return item
        try:
            encoded_item = self._encode_json(item)
        except Exception as error:
            error.add_note(f"The JSON protocol received {truncated_repr(item)}.")
            raise
        self._remaining_bytes -= len(encoded_item)
        if self._remaining_bytes < 0:
            self._send_batch()
        return encoded_item

    def _send_batch(self) -> None:
        if self._keys and not self._text:
            self._sink(self._pop_pair_batch())
            return
        if self._keys:
            self._text += join_lines(self._pop_pair_batch())
        line_bytes = self._text.rfind(b"\n") + 1
        if line_bytes:
            lines = split_key_fields(split_lines(bytes(self._text[:line_bytes])))
            del self._text[:line_bytes]
            self._sink(lines)
        elif len(self._text) > MAX_RECORD_BYTES:
            raise NonRetryableError(f"the job wrote a line that is over the limit of {MAX_RECORD_BYTES >> 20} MiB")

    def _pop_pair_batch(self) -> Batch:
        """Remove the buffered pairs, and return them as one batch."""
        keys = self._keys
        values = self._values
        if self._is_unencoded:
            batch = Batch(to_column(keys, str), to_column(values, int))
            # A surrogate or an integer beyond 64 bits makes a column pickled.
            self._is_unencoded = OBJECT_TYPE not in (batch.keys.type, batch.values.type)
        if not self._is_unencoded:
            numbers = to_column(values, int) if set(map(type, values)) == {int} else None
            is_int64 = numbers is not None and numbers.type == pa.int64()
            batch = Batch(
                self._encode_items(keys),
                encode_values(numbers) if is_int64 else concat_encoded(b"\t", self._encode_items(values)),
            )
        keys.clear()
        values.clear()
        self._remaining_bytes = self._limit_bytes
        return batch

    def _encode_items(self, items: list[Any]) -> pa.BinaryArray:
        with suppress(TypeError):  # Some items are already bytes.
            return encode_json_lines(items)
        return pa.array([item if type(item) is bytes else self._encode_json(item) for item in items], pa.binary())


def _make_json_encoder() -> Callable[[Any], bytes]:
    """Create an equivalent of `json.dumps` that reuses one C encoder. `dumps` spends most of its time creating one."""
    encoder_module: Any = json.encoder
    options = encoder_module.encode_basestring_ascii, None, ": ", ", ", False, False, True
    encode_chunks = encoder_module.c_make_encoder({}, json.JSONEncoder().default, *options)
    return lambda item: "".join(encode_chunks(item, 0)).encode()
