"""Random chains of fused steps give the result of plain Python: on columns, compiled, partly compiled or interpreted.

`python tests/jit/fuzzing/test_random_chains.py COUNT` checks more of them.
"""

import math
import operator
import sys
from datetime import date
from random import Random

import pyarrow as pa
import pytest

from mapfold import Job
from mapfold.task.fusion.operators import fuse_steps
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind

ROWS = [
    {"id": index - 3, "name": name, "size": None if index % 4 == 3 else index / 2, "day": date(2026, 1, index + 1)}
    for index, name in enumerate(["a b", "", "é 12 c", "Z", "b a b", "7", "x y z w", " "])
]
# For each type of element: the kind of each step that accepts it, the step's function, and the type of its output.
STEPS = {
    "row": [
        ("filter", lambda row: row["size"] is not None, "row"),
        ("filter", lambda row: row["id"] % 3, "row"),
        ("filter", lambda row: row.setdefault("seen", True), "row"),
        ("key_by", operator.itemgetter("name"), "text_row"),
        ("key_by", lambda row: row["name"].lower(), "text_row"),
        ("map", lambda row: {"id": row["id"], "name": row["name"], "size": row["size"]}, "row"),
        ("map", lambda row: {**row, "id": row["id"] * 2**61}, "row"),
        ("map", lambda row: (row["name"], row["id"]), "text_int"),
        ("map", lambda row: row.get("name"), "text"),
        ("flat_map", lambda row: [row, dict(row)], "row"),
    ],
    "text_row": [
        ("values", None, "row"),
        ("keys", None, "text"),
        ("filter", lambda pair: pair[0] > "a", "text_row"),
        ("map_values", lambda row: row["id"], "text_int"),
        ("map_values", lambda row: row | {"name": "n"}, "text_row"),
    ],
    "text_int": [
        ("values", None, "int"),
        ("keys", None, "text"),
        ("map_values", abs, "text_int"),
        ("map", lambda pair: {"id": pair[1], "name": pair[0], "size": None}, "row"),
        ("map", lambda pair: tuple(item for item in pair), "text_int"),
    ],
    "text": [
        ("flat_map", str.split, "text"),
        ("filter", str.strip, "text"),
        ("map", lambda text: "-".join(tuple(text.split())), "text"),
        ("map", lambda text: pa.scalar(text).as_py(), "text"),
        ("map", lambda text: (text, 1), "text_int"),
        ("map_batches", lambda texts: map(str.upper, texts), "text"),
        ("map", len, "int"),
    ],
    "int": [
        ("key_by", str, "text_int"),
        ("flat_map", lambda number: range(number % 3), "int"),
        ("map", lambda number: round(math.dist((number, 1), (0.5, 3))), "int"),
        ("map", lambda number: pa.scalar(number % 5).as_py(), "int"),
    ],
}
PLAIN_STEPS = {
    "map": lambda function, element: [function(element)],
    "flat_map": lambda function, element: function(element),
    "filter": lambda function, element: [element] if function(element) else [],
    "key_by": lambda function, element: [(function(element), element)],
    "map_values": lambda function, pair: [(pair[0], function(pair[1]))],
    "keys": lambda function, pair: [pair[0]],
    "values": lambda function, pair: [pair[1]],
    "map_batches": lambda function, element: function([element]),
}


def check_chain(seed, jit_mode):
    generator = Random(seed)
    element_type = "row"
    elements = list(map(dict, ROWS))
    steps = []
    for _ in range(generator.randint(1, 6)):
        kind, function, element_type = generator.choice(STEPS[element_type])
        steps.append(Step(StepKind(kind), function))
        elements = [result for element in elements for result in PLAIN_STEPS[kind](function, element)]
    is_keyed = "_" in element_type
    mapper = fuse_steps(StepChain(tuple(steps), Layout.VALUE, Layout.PAIR if is_keyed else Layout.VALUE))
    job = Job(mapper=mapper, reducers=0, conf={"mapfold.jit": jit_mode, "mapfold.workers": 1})
    expected_pairs = elements if is_keyed else [(None, element) for element in elements]
    assert repr(list(job.run(pa.Table.from_pylist(ROWS)).read())) == repr(expected_pairs), seed


@pytest.mark.usefixtures("inline_backend")
@pytest.mark.parametrize(("jit_mode", "chain_count"), [("off", 20), pytest.param("on", 8, marks=pytest.mark.slow)])
def test_random_chains_equal_plain_python(jit_mode, chain_count):
    for seed in range(chain_count):
        check_chain(seed, jit_mode)


if __name__ == "__main__":
    for chain_seed in range(int(sys.argv[1])):
        check_chain(chain_seed, "on")
