from collections import OrderedDict
from enum import IntEnum

from mrjob.job import MRJob

Level = IntEnum("Level", "LOW HIGH")
KEYS = [
    9,
    10,
    100,
    1,
    1.0,
    True,
    None,
    "",
    "é",
    "\ud800",
    "a\tb",
    (1, "a"),
    [1, "a"],
    {"b": 1},
    -0.0,
    2**70,
    Level.HIGH,
]
VALUES = [(1, (2,)), {1: 2, None: 3}, float("nan"), 1e22, -(2**64), "x" * 300, OrderedDict(z=1, a=2), False, 7, "\n"]


class JsonTypesJob(MRJob):
    """Keys sort by their JSON encoding, and the reducer receives values after a JSON round trip."""

    def mapper(self, _, line):
        shared_list = []
        for word_index, word in enumerate(line.split()):
            shared_list.append(word_index)
            yield KEYS[len(word) * len(line) % len(KEYS)], VALUES[len(line) % len(VALUES)]
            yield "shared_list", shared_list

    def reducer(self, key, values):
        yield repr(key), [repr(next(values)), *map(repr, values)]


if __name__ == "__main__":
    JsonTypesJob.run()
