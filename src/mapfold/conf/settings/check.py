"""Checking a job."""

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting

SAMPLE_RECORDS = Setting(
    "mapfold.check.records", parsers.require_minimum(1), 10_000, "The maximum number of records that `--check` samples."
)
SAMPLE_BYTES = Setting(
    "mapfold.check.bytes",
    parsers.require_minimum(1, parsers.parse_size),
    16 << 20,
    "The maximum size of the sample of `--check`.",
)
COMBINE_PASSES = Setting[int | None](
    "mapfold.combine.passes",
    parsers.require_minimum(0),
    None,
    "The exact number of times that each map task runs the combiner on each key. By default it runs where it is "
    "effective, or once in Streaming.",
)
