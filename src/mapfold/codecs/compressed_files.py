"""Open and create files that may be compressed. The extension selects the codec; the magic number only checks it."""

import io
from collections.abc import Buffer, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from mapfold.codecs.base import DEFAULT_WINDOW_LIMIT_BYTES, Codec, CountingReader, DecompressionError, WindowLimitError
from mapfold.codecs.bzip2_blocks import BitWindow, BlockDecoder, BlockPosition
from mapfold.codecs.encodings import check_encoding
from mapfold.codecs.registry import INPUT_CODECS, find_codec_for_path, get_output_codec
from mapfold.codecs.signatures import HEAD_BYTES, LZ4_FRAME_MAGIC, TAR, BinaryFormat, detect_binary_format
from mapfold.codecs.stream_codecs import decode_frames
from mapfold.conf import settings
from mapfold.conf.resources import compute_worker_budget
from mapfold.errors import InputError
from mapfold.fs.registry import open_file
from mapfold.fs.write_behind import create_part

_DAMAGE_CAUSES = "is truncated, corrupt or past a limit, or has trailing data"


def is_compressed(path: str) -> bool:
    """Return whether the extension of `path` belongs to a codec."""
    return find_codec_for_path(path) is not None


def open_content(path: str, conf: Mapping[str, str]) -> IO[bytes]:
    """Open `path` for reading its decompressed content, in any format.

    The result is seekable only if the file is uncompressed. Reading corrupt data raises `InputError`.
    """
    file = open_file(path, conf)
    codec = find_codec_for_path(path)
    if codec is None:
        return file
    source = CountingReader(file, _get_window_limit_bytes(codec, conf))
    return _DecompressingReader(file, source, ChunkReader(_iter_content(file, source, codec, path)))


def open_bzip2_at_block(path: str, block: BlockPosition, conf: Mapping[str, str]) -> IO[bytes]:
    """Open the bzip2 file `path` like `open_content`, positioned at the content of `block`."""
    file = open_file(path, conf)
    source = CountingReader(file, position=file.seek(block.bit_offset // 8))
    chunks = BlockDecoder(BitWindow(source), block.bit_offset, block.stream_crc).decode_remainder()

    def iter_chunks() -> Iterator[bytes]:
        offset = block.content_offset
        try:
            for chunk in chunks:
                offset += len(chunk)
                yield chunk
        except DecompressionError as error:
            raise InputError(_describe_damage("bzip2", _DAMAGE_CAUSES, source, error), path, offset) from None

    return _DecompressingReader(file, source, ChunkReader(iter_chunks(), block.content_offset))


def open_decompressed(path: str, conf: Mapping[str, str]) -> IO[bytes]:
    """Open `path` like `open_content`, but raise `InputError` unless its head is text in the configured encoding."""
    file = open_content(path, conf)
    try:
        head = file.peek()[:HEAD_BYTES] if isinstance(file, _DecompressingReader) else _read_head(file)
        binary_format = detect_binary_format(file, head, path)
        if binary_format and is_compressed(path):
            hint = binary_format.hint if binary_format is TAR else "Decompress the file first"
            raise InputError(f"once decompressed, the file is {binary_format.name}, not text. {hint}", path, 0)
        if binary_format:
            name, hint = _detect_compressed_format(file, binary_format)
            raise InputError(f"the file is {name}, not text. {hint}", path, 0)
        check_encoding(head, path, conf)
    except BaseException:
        file.close()
        raise
    return file


def get_stored_position(file: IO[bytes]) -> int:
    """Return the read position of `file`, which this module opened, in bytes of the file on disk."""
    return file.source.position if isinstance(file, _DecompressingReader) else file.tell()


def create_compressed(path: Path, conf: Mapping[str, str]) -> IO[bytes]:
    """Create the part file `path`. If `conf` enables output compression, append the codec's extension."""
    codec = get_output_codec(conf)
    if codec is None:
        return create_part(path)
    return io.BufferedWriter(_CompressingWriter(create_part(Path(f"{path}{codec.extension}")), codec))


def _read_head(file: IO[bytes]) -> bytes:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head


def _get_window_limit_bytes(codec: Codec, conf: Mapping[str, str]) -> int:
    if codec.name not in ("zstd", "xz"):  # The other codecs have windows of a fixed, small size.
        return DEFAULT_WINDOW_LIMIT_BYTES
    return max(DEFAULT_WINDOW_LIMIT_BYTES, compute_worker_budget(conf).worker_memory_bytes)


def _detect_compressed_format(file: IO[bytes], outer_format: BinaryFormat) -> BinaryFormat:
    """Return the format inside a compressed `file` if that is binary too, since renaming a `.tgz` would not help."""
    codec = next((codec for codec in INPUT_CODECS if codec.name == outer_format.name), None)
    if codec is None:
        return outer_format
    with suppress(InputError):
        content = io.BufferedReader(ChunkReader(_iter_content(file, CountingReader(file), codec, "")))
        inner_format = detect_binary_format(content, content.peek()[:HEAD_BYTES], "")
        if inner_format:
            hint = inner_format.hint if inner_format is TAR else "Decompress the file first"
            return BinaryFormat(f"{inner_format.name}, compressed with {codec.name}", hint)
    return outer_format


class ChunkReader(io.RawIOBase):
    """Adapts an iterator of byte chunks to a raw binary file, in which the first chunk is at `position`."""

    def __init__(self, chunks: Iterator[bytes], position: int = 0) -> None:
        self._chunks = chunks
        self._current_chunk = io.BytesIO()
        self._position = position

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        byte_count = self._current_chunk.readinto(buffer)
        while not byte_count:
            chunk = next(self._chunks, None)
            if chunk is None:
                break
            self._current_chunk = io.BytesIO(chunk)
            byte_count = self._current_chunk.readinto(buffer)
        self._position += byte_count
        return byte_count


class _DecompressingReader(io.BufferedReader):
    """Buffers `content`, which is decompressed from `file` through `source`. `close` also closes `file`."""

    def __init__(self, file: IO[bytes], source: CountingReader, content: ChunkReader) -> None:
        self._file = file
        self.source = source
        super().__init__(content)

    def close(self) -> None:
        self._file.close()
        super().close()


def _iter_content(file: IO[bytes], source: CountingReader, codec: Codec, path: str) -> Iterator[bytes]:
    """Yield the decompressed chunks of `file`, read through `source`. Raise `InputError` with the likely cause."""
    head = _read_head(file)
    if not head:
        raise InputError(f"the file is empty, and so truncated: even empty {codec.name} data has a header", path, 0)
    is_lz4_frame = codec.name == "lz4" and head.startswith(LZ4_FRAME_MAGIC)  # Written by the lz4 command-line tool.
    offset = 0
    try:
        for chunk in decode_frames(pa.PythonFile(source, "r"), "lz4") if is_lz4_frame else codec.decode_streams(source):
            offset += len(chunk)
            yield chunk
    except WindowLimitError as error:
        message = f"{error}. Raise {settings.MEMORY.name}, lower {settings.WORKERS.name}, or recompress the file"
        raise InputError(message, path, offset) from None
    except DecompressionError as error:
        file.seek(0)
        actual_format = detect_binary_format(file, head, path)
        if actual_format and actual_format.name != codec.name:
            name, hint = _detect_compressed_format(file, actual_format)
            message = f"the file is named {codec.extension} but is {name}. {hint}"
        else:
            causes = _DAMAGE_CAUSES
            if not actual_format and not offset:
                causes = f"is corrupt, or is not {codec.name} and should not be named {codec.extension}"
            message = _describe_damage(codec.name, causes, source, error)
        raise InputError(message, path, offset) from None


def _describe_damage(codec_name: str, causes: str, source: CountingReader, error: DecompressionError) -> str:
    return f"the {codec_name} file {causes} (within its first {source.position:,} bytes: {error})"


class _CompressingWriter(io.RawIOBase):
    """A raw writer that compresses its data with `codec` into `file`. `close` also closes `file`."""

    def __init__(self, file: IO[bytes], codec: Codec) -> None:
        self._file = file
        self._compressor = codec.create_compressor()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(self._compressor.compress(data))
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._file:
                self._file.write(self._compressor.flush())
