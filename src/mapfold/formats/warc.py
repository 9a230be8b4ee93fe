"""The input format for web archives: WARC, and Common Crawl's WET and WAT, which are WARC files too."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, Final, NoReturn

import numpy as np

from mapfold.codecs.compressed_files import open_content, open_decompressed
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.errors import InputError, MissingExtraError
from mapfold.formats.input import FileInputFormat, RecordReader, Split
from mapfold.formats.text.split_reader import SplitReader
from mapfold.kernels.buffers import MAX_RECORD_BYTES
from mapfold.records.batch import ObjectBatch

try:
    from fastwarc.warc import ArchiveIterator, WarcRecord
except ImportError:
    raise MissingExtraError("WARC input needs an extra: pip install 'mapfold[warc]'") from None

_TERMINATOR = b"\r\n\r\n"  # Ends the headers, and the record.
# Groups: the status of a response, and the header lines.
_HTTP_HEAD = re.compile(rb"(?:HTTP/\S+ +([0-9]{3})|[A-Z]+ .* HTTP/).*+((?:\n[^\r\n].*+)*+)\n\r?\n")
_HTTP_FIELD = re.compile(r"\n([^:\n]++):[ \t]*+([^\r\n]*+)")
_LINE_FOLD = re.compile(r"\r?\n[ \t]+")
_DECODING_ORDER: Final = "all", "transfer", "content"
_MAX_HEADER_BYTES = 1 << 20
_TAIL_BYTES = 256
_COMPARED_BYTES = 32
_RECORD_OVERHEAD_BYTES = 2048  # The dicts and strings of a typical record.
_SIZE_LIMIT_MESSAGE = f"is over the limit of {MAX_RECORD_BYTES >> 20} MiB"


class WarcInputFormat(FileInputFormat):
    """Read WARC, WET or WAT files. Each record is (byte offset in the decompressed file, dict).

    The dict has `type`, `url`, `headers`, `http_status`, `http_headers` and `content`. For an HTTP message, `content`
    is the decoded body. Each file is one split.
    """

    yields_table_rows = True

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        return _WarcReader(split, conf)


class _ObservedStream:
    """Passes `file` to FastWARC, and keeps its last bytes in `tail`, and in `error` an exception from reading it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.tell = file.tell
        self.tail = b""
        self.error: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            data = self._file.read(size)
        except BaseException as error:
            self.error = error
            raise
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return data


class _WarcReader(SplitReader):
    """Reads one file, and checks each record's length and the file's end: FastWARC accepts a truncated record."""

    def __init__(self, split: Split, conf: Configuration) -> None:
        self._conf = conf
        self._errors = settings.ERRORS.get_value(conf)
        super().__init__(split, open_content(split.path, conf))
        self._stream = _ObservedStream(self.file)

    def batches(self, size_bytes: int) -> Iterator[ObjectBatch]:
        offsets: list[int] = []
        rows = []
        batch_bytes = 0
        for offset, record, block in self._read_records():
            row = self._build_row(offset, record, block)
            if row is None:
                continue
            offsets.append(offset)
            rows.append(row)
            batch_bytes += len(row["content"]) + _RECORD_OVERHEAD_BYTES
            if batch_bytes >= size_bytes:
                yield ObjectBatch(offsets, rows, self.split.path, np.array(offsets))
                offsets = []
                rows = []
                batch_bytes = 0
        self.check_length()
        if rows:
            yield ObjectBatch(offsets, rows, self.split.path, np.array(offsets))

    def _read_records(self) -> Iterator[tuple[int, WarcRecord, bytes]]:
        """Yield the offset of each record, the record, and its complete content block."""
        stream: Any = self._stream
        offset = 0
        block = None
        try:
            for record in ArchiveIterator(
                stream, parse_http=False, stream_detect=False, max_header_len=_MAX_HEADER_BYTES
            ):
                offset = record.stream_pos
                length = record.content_length
                if not length and not (record.headers.get("Content-Length") or "").isdecimal():
                    self._reject_file("a record has no valid Content-Length header", offset)
                if length > MAX_RECORD_BYTES:
                    self._reject_file(f"a record's Content-Length of {length:,} {_SIZE_LIMIT_MESSAGE}", offset)
                block = record.reader.read()
                if len(block) != length:
                    self._reject_file(f"a record ends after {len(block):,} of its {length:,} bytes", offset)
                yield offset, record, block
        except OSError as error:
            self._reject_file(f"{error}{'' if block is None else ', after the record at this offset'}", offset)
        if block is None:
            self._reject_file("the file has no record", 0)
        expected_tail = (_TERMINATOR + block[-_COMPARED_BYTES:])[-_COMPARED_BYTES:] + _TERMINATOR
        _, matched_tail, remainder = self._stream.tail.rpartition(expected_tail)
        if not matched_tail or remainder.strip() or self._stream.error:
            self._reject_file("the last record does not end with two CRLFs", offset)

    def _reject_file(self, reason: str, offset: int) -> NoReturn:
        """Raise `InputError` for `reason` at `offset`, unless the file system or the codec has a better explanation."""
        if self._stream.error is not None:
            raise self._stream.error from None
        self.check_for_corruption()
        if not offset:
            open_decompressed(self.split.path, self._conf).close()  # Names another format, such as gzip.
        raise InputError(
            f"the file is not WARC, or is truncated or corrupt: {reason}", self.split.path, offset
        ) from None

    def _build_row(self, offset: int, record: WarcRecord, block: bytes) -> dict[str, Any] | None:
        """Return the dict for `record`, whose content is `block`, or None for a skipped bad record."""
        header_map = record.headers
        headers = _convert_headers(header_map.to_tuples())
        url = headers.get("WARC-Target-URI") or header_map.get("WARC-Target-URI")  # Slower, but ignores case.
        header_text = "".join(headers.values())
        if "\n" in header_text:
            self._reject_file("a header line ends with LF, not CRLF", offset)
        if "\ufffd" in header_text:  # FastWARC replaces invalid UTF-8.
            text = self.decode_record(
                b"\n".join(map(b":".join, header_map.items_bytes())), offset, "utf-8", self._errors
            )
            if text is None:
                return None
            headers = _convert_headers(tuple(line.partition(":")[::2] for line in text.split("\n")))
            url = url and (header_map.get_bytes(b"WARC-Target-URI") or b"").decode(errors=self._errors)
        if url and url[0] == "<" and url[-1] == ">":  # WARC 1.0's grammar has these brackets, and Wget writes them.
            url = url[1:-1]
        http_status, http_headers, content = _parse_http(block) if record.is_http else (None, None, block)
        if len(content) > MAX_RECORD_BYTES:
            self.set_aside(InputError(f"once decoded, an HTTP body {_SIZE_LIMIT_MESSAGE}", offset=offset), block)
            return None
        return {
            "type": headers.get("WARC-Type") or header_map.get("WARC-Type"),
            "url": url,
            "headers": headers,
            "http_status": http_status,
            "http_headers": http_headers,
            "content": content,
        }


def _convert_headers(fields: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Return `fields` as a dict in file order, which FastWARC's own dict lacks. Repeated names' values are joined.

    >>> _convert_headers((("Vary", "Accept"), ("Age", "1"), ("Vary", "Cookie")))
    {'Vary': 'Accept, Cookie', 'Age': '1'}
    """
    headers = dict(fields)
    if len(headers) == len(fields):
        return headers
    values_by_name: dict[str, list[str]] = {name: [] for name in headers}
    for name, value in fields:
        values_by_name[name].append(value)
    return {name: ", ".join(values) for name, values in values_by_name.items()}


def _parse_http(block: bytes) -> tuple[int | None, dict[str, str] | None, bytes]:
    """Return the status, headers and body of the HTTP message `block`, or (None, None, `block`) if it has no head.

    FastWARC would lose the start of the body if the head is missing, or if its lines end in LF. Servers also mislabel
    bodies, so one that cannot be decoded is returned as stored.
    """
    match = _HTTP_HEAD.match(block, 0, _MAX_HEADER_BYTES)
    if match is None:
        return None, None, block
    status, head = match.groups()
    text = head.decode("latin-1")
    if "\n " in text or "\n\t" in text:
        text = _LINE_FOLD.sub(" ", text)
    headers = _convert_headers(_HTTP_FIELD.findall(text))
    body = block[match.end() :]
    lowercase_text = text.lower()
    if "transfer-encoding" in lowercase_text or "content-encoding" in lowercase_text:
        body = _decode_body(headers, body)
    return int(status) if status else None, headers, body


def _decode_body(headers: dict[str, str], body: bytes) -> bytes:
    """Return `body` without the encodings in `headers` that it really has, up to one byte over a record's limit."""
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if name.lower().endswith("-encoding"))
    message = f"HTTP/1.1 200 OK\r\n{fields}\r\n".encode("latin-1") + body
    for encodings in _DECODING_ORDER:
        record = WarcRecord()
        record.is_http = True
        record.set_bytes_content(message)
        with suppress(OSError):
            record.parse_http(encodings, _MAX_HEADER_BYTES)
            return record.reader.read(MAX_RECORD_BYTES + 1)
    return body
