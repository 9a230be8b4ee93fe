"""Minimized programs on which compiled code has differed from the interpreter, or the compiler has failed."""

from textwrap import indent

import pytest
from program_checker import check_program
from random_program import RandomProgram

LINES = [[(1, "a b c"), (2, "1 2 3")], [(0, ""), (3, "x"), (-1, "é 5 é")]]
# The body of each mapper, and its input.
CASES = {
    "a list type that contains itself": (
        "numbers = [key, 1]\nreturn [(0, numbers), (0, list(itertools.pairwise(numbers)))]",
        LINES,
    ),
    "a tuple type that doubles in a loop": ("tree = key\nfor _ in value:\n    tree = tree, tree\nyield 0, tree", LINES),
    "an unused generator over an optional value": ("unused = (item for item in value or None)\nyield 0, 0", LINES),
    "a dict that grows before its iterator runs": (
        "table = {key: 1}\nkeys = map(str, table)\ntable[7] = 2\nyield 0, list(keys)",
        LINES,
    ),
    "a JSON type that only an earlier pass has seen": (
        "yield 0, list(zip(heapq.nsmallest(3, [1, json.loads(value)['count']])))",
        [[(0, '{"count": []}'), (1, '{"count": 2}')]],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("body", "batches"), CASES.values(), ids=CASES)
def test_a_program_that_has_failed_now_has_the_effects_of_the_interpreter(body, batches):
    source = f"from program_prelude import *\ndef function(key, value):\n{indent(body, '    ')}\n"
    check_result = check_program(RandomProgram(source, batches))
    assert check_result.failure is None, check_result.detail
