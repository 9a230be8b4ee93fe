"""Helpers for the tests of SequenceFiles and MapFiles."""

import json
from contextlib import closing

from mapfold import Batch, Configuration, Split
from mapfold.formats.hadoop.sequence_input import SequenceFileInputFormat
from mapfold.formats.hadoop.sequence_output import SequenceFileOutputFormat
from repository_paths import GOLDEN_DIRECTORY

GOLDEN_FILES = GOLDEN_DIRECTORY / "files"
GOLDEN_LISTING = json.loads((GOLDEN_FILES / "listing.json").read_text())
COMPRESSION_TYPES = ["NONE", "RECORD", "BLOCK"]


def make_compression_conf(compression_type, codec="deflate", block_bytes=1_000_000):
    """Return the settings that select `compression_type`, `codec` and a block size of `block_bytes`."""
    prefix = "mapreduce.output.fileoutputformat.compress"
    return {
        prefix: True,
        f"{prefix}.type": compression_type,
        f"{prefix}.codec": codec,
        "io.seqfile.compress.blocksize": block_bytes,
    }


def write_sequence_file(path, pairs, conf=None, output_format=None, batch_rows=1000):
    """Write `pairs` to `path` in batches of `batch_rows`, and return `path`."""
    with closing((output_format or SequenceFileOutputFormat()).writer(path, Configuration(conf))) as writer:
        for start in range(0, len(pairs), batch_rows):
            writer.write_batch(Batch.from_columns(*map(list, zip(*pairs[start : start + batch_rows], strict=True))))
    return path


def read_sequence_file(path, start=0, end=None, conf=None, batch_bytes=1 << 20):
    """Return the records of the split of `path` from `start` to `end`."""
    split = Split(str(path), start, (path.stat().st_size if end is None else end) - start)
    with closing(SequenceFileInputFormat().reader(split, Configuration(conf))) as reader:
        return [pair for batch in reader.batches(batch_bytes) for pair in batch]
