"""Decode input bytes according to `mapfold.input.encoding` and `mapfold.input.errors`."""

import codecs
from collections.abc import Iterator
from typing import IO

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.errors import InputError


def get_input_encoding(conf: Configuration) -> str:
    return settings.ENCODING.get_value(conf).removesuffix("-sig")  # A BOM is always dropped.


def can_scan_as_bytes(conf: Configuration) -> bool:
    """Return whether terminators can be found before decoding. This is false for UTF-16, or for `|` in GBK."""
    encoding = get_input_encoding(conf)
    if encoding == "utf-8":
        return True
    is_stateful = encoding.startswith(("iso2022", "hz", "utf-7"))
    return "\r\n".encode(encoding) == b"\r\n" and not is_stateful and not settings.DELIMITER.get_value(conf)


def make_decode_error(error: UnicodeError, encoding: str, offset: int) -> InputError:
    """Return an `InputError` that describes `error`, which occurred at `offset` when decoding from `encoding`."""
    cause = error.object[error.start : error.end] if isinstance(error, UnicodeDecodeError) else error
    return InputError(
        f"the input is not valid {encoding} ({cause!r}). Name its encoding with {settings.ENCODING.name}, "
        f"or set {settings.ERRORS.name} to replace or surrogateescape",
        offset=offset,
    )


def transcode_to_utf8(file: IO[bytes], encoding: str, errors: str) -> Iterator[bytes]:
    """Yield the content of `file` as UTF-8 chunks, decoding it from `encoding` with the error handler `errors`."""
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    offset = 0
    while True:
        data = file.read(1 << 16)
        offset += len(data)
        try:
            yield decoder.decode(data, not data).encode(errors="surrogateescape")
        except UnicodeError as error:
            undecoded_bytes = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else len(data)
            raise make_decode_error(error, encoding, offset - undecoded_bytes) from None
        if not data:
            return
