"""Look up codecs by short name, Hadoop class name or file extension."""

import lzma
from collections.abc import Mapping
from functools import partial

from mapfold.codecs import block_codecs, stream_codecs
from mapfold.codecs.base import Codec
from mapfold.conf.settings.text import CODEC, COMPRESS, parse_codec_name

CODECS = (
    Codec(
        "gzip", ".gz", stream_codecs.create_gzip_compressor, stream_codecs.decode_gzip, *stream_codecs.GZIP_FAST_PATHS
    ),
    Codec(
        "deflate",
        ".deflate",
        stream_codecs.create_deflate_compressor,
        stream_codecs.decode_deflate,
        *stream_codecs.DEFLATE_FAST_PATHS,
    ),
    Codec("bzip2", ".bz2", stream_codecs.create_bzip2_compressor, stream_codecs.decode_bzip2),
    Codec("zstd", ".zst", stream_codecs.create_zstd_compressor, stream_codecs.decode_zstd),
    Codec("snappy", ".snappy", partial(block_codecs.BlockCompressor, "snappy"), block_codecs.decode_snappy),
    Codec("lz4", ".lz4", partial(block_codecs.BlockCompressor, "lz4_raw"), block_codecs.decode_lz4),
)
# Hadoop has no xz codec, so xz is for input only.
INPUT_CODECS = (*CODECS, Codec("xz", ".xz", lzma.LZMACompressor, stream_codecs.decode_xz))
_CODECS_BY_NAME = {codec.name: codec for codec in CODECS}
_CODECS_BY_EXTENSION = {codec.extension[1:]: codec for codec in INPUT_CODECS}


def get_codec(name: str) -> Codec:
    """Return the codec with the short name or Hadoop class name `name`. Raise `ValueError` if there is none."""
    return _CODECS_BY_NAME[parse_codec_name(name)]


def find_codec_for_path(path: str) -> Codec | None:
    """Return the codec for the extension of `path`, ignoring case, or None if there is none."""
    return _CODECS_BY_EXTENSION.get(path.rpartition(".")[2].lower())


def get_output_codec(conf: Mapping[str, str]) -> Codec | None:
    """Return the output codec that `conf` selects, or None if output compression is off."""
    return get_codec(CODEC.get_value(conf)) if COMPRESS.get_value(conf) else None
