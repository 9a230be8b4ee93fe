"""A format's `compression` argument overrides the job's compression settings."""

from functools import partial

import pyarrow.parquet as pq
import pytest

import mapfold
from mapfold import Input, Job

FORMATS = {
    "text": mapfold.TextOutputFormat,
    "fixed": partial(mapfold.FixedLengthOutputFormat, 2),
    "csv": mapfold.CsvOutputFormat,
    "jsonl": mapfold.JsonLinesOutputFormat,
    "parquet": mapfold.ParquetOutputFormat,
    "sequencefile": mapfold.SequenceFileOutputFormat,
    "mapfile": mapfold.MapFileOutputFormat,
}
GZIP_SETTINGS = {
    "mapreduce.output.fileoutputformat.compress": True,
    "mapreduce.output.fileoutputformat.compress.codec": "gzip",
}


def is_gzip(part):
    if part.suffix == ".parquet":
        return pq.read_metadata(part).row_group(0).column(0).compression == "GZIP"
    content = (part / "data" if part.is_dir() else part).read_bytes()
    return b"GzipCodec" in content if content.startswith(b"SEQ") else content.startswith(b"\x1f\x8b")


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("compression", "conf"), [("gzip", {}), ("none", GZIP_SETTINGS)])
def test_the_compression_argument_overrides_the_settings(inline_backend, tmp_path, name, compression, conf):
    pair = (b"a", b"b") if name == "fixed" else ("a", "b")
    job = Job(output_format=FORMATS[name](compression=compression), conf=conf)
    result = job.run(Input(pairs=[pair]), tmp_path / "out")
    [part] = (tmp_path / "out").glob("part-*")
    assert is_gzip(part) == (compression == "gzip")
    assert list(result.read()) == [(None, b"ab") if name == "fixed" else pair]


def test_unknown_codec_is_rejected_by_constructor():
    with pytest.raises(ValueError, match=r"compression='zip'.*gzip"):
        mapfold.CsvOutputFormat(compression="zip")
