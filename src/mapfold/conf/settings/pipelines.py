"""Pipelines."""

from mapfold.conf import parsers
from mapfold.conf.settings.base import Setting

BROADCAST_BYTES = Setting(
    "mapfold.join.broadcast.bytes",
    parsers.parse_size,
    32 << 20,
    "The largest estimated size of a side that `Dataset.join` broadcasts by itself, such as `64m`, or 0 for none. "
    "The result is the same.",
)
