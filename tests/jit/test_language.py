"""Compiled statements and expressions do what the interpreter does."""

import enum
import functools
import itertools
import logging
import re
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from heapq import heappop, heappush

import pytest

from jit_harness import assert_compiled_equal, assert_reducer_equal, compare_runs
from mapfold.records.batch import ObjectBatch

LINES = ["a b c", "", "12 7 x", "é ß 東京 3.5", "the The the,1", " 9223372036854775807 "]
ROWS = [{"id": 1, "name": "x", "score": None}, {"id": None, "name": "y z", "score": 1.5}]
GROUPS = {"a": [3, 1, 2], "b": [5], "c": [-(2**62), 0]}
DETAILS = {"a": {"weight": 1, "tags": ["x", "y"]}, "the": {"weight": 2.5, "tags": []}}
LARGE_TABLE = {str(number): (number, f"v{number}") for number in range(5000)}
logger = logging.getLogger("mapfold_test_quiet")
logger.setLevel(logging.WARNING)
Point = namedtuple("Point", "x y")


@dataclass
class PageView:
    time: int
    page: str = "/"

    @property
    def title(self):
        return self.page.upper()


class Parity(enum.Enum):
    EVEN = 0
    ODD = 1


class WordFilter:
    min_length = 3

    def __init__(self):
        self.names = {"a", "b"}

    def __call__(self, index, line):
        return [(word, index) for word in line.split() if self.is_accepted(word)]

    def is_accepted(self, word):
        return word in self.names or len(word) >= self.min_length


def change_variable_types(index, line):
    previous, current = 0, 1
    total = 0
    longest_word = None
    for word in line.split():
        previous, current = current, previous + len(word)
        total += len(word) / 2 if "a" in word else 1
        if longest_word is None or len(word) > len(longest_word):
            longest_word = word
    yield longest_word, (previous, current, total, line or None, 0 < index <= 3 != len(line))


def jump_between_loops(index, line):
    for word in line.split():
        for character in word:
            if character == "h":
                continue
            if character == "e":
                break
            if character == "7":
                return
        else:
            yield word, 0
            continue
        yield word, 1
    while index > 1:
        index //= 2
    else:
        yield "end", index


def iter_spellings(line):
    for word in line.split():
        if word == "x":
            return
        yield word
        yield word.upper()


def fuse_generators(index, line):
    for word in iter_spellings(line):
        if word == "B":
            break
        yield word, 1
    yield from ((word, 2) for word in iter_spellings(line) if word)


def share_containers(index, line):
    items = []
    alias = items
    heap = []
    for word in line.split():
        alias.append(word)
        heappush(heap, (len(word), word))
    items.append(None)
    yield heappop(heap) if heap else None, alias


def call_closures(index, line):
    total = 0

    def add_product(number, factor=2):
        nonlocal total
        total += number * factor
        return total

    first_field, *other_fields = line.split(",")
    yield add_product(index), [add_product(len(field), factor=3) for field in other_fields]
    yield first_field, functools.reduce(lambda left, right: left + right, line.split(), "")
    for initial, words in itertools.groupby(line.split(), key=lambda word: word[0]):
        yield initial, len(list(words))


def read_tables(index, line):
    for word in line.split():
        if word in DETAILS:
            yield DETAILS[word]["weight"], DETAILS[word]
        entry = LARGE_TABLE.get(word)
        if entry:
            yield entry[1], entry[0]


def create_records(index, line):
    page_view = PageView(index, line)
    point = Point(index, y=line)
    x, y = point
    parity = Parity.ODD if index % 2 else Parity.EVEN
    logger.debug("line %d", index)
    yield (page_view.title, parity.name, x, y, point[1]), (PageView(3), point)


def match_words(index, line):
    match line.split():
        case ["a" | "12", second_word, _] if index:
            yield second_word, 1
        case [first_word, *other_words]:
            yield first_word, len(other_words)
        case _:
            yield bool(re.match("^$", line, re.I | re.M)), 0


def read_row(index, row):
    if row["id"] is not None and "name" in row:
        yield row["name"], (row["id"] + 1, row.get("score"), row.get("absent", 3))
    yield index, row


def extend_row(index, row):
    row["index"] = index
    yield index, {**row, "name": None}


def read_group(key, values):
    yield key, (len(values), values[0], values[-1], max(values), values[:2])
    remaining_values = iter(values)
    first_value = next(remaining_values)
    for value in remaining_values:
        yield key, value - first_value
    yield next(values.items())
    yield key, values


def mark_slow_cases(*functions):
    return [pytest.param(function, marks=pytest.mark.slow) for function in functions]


@pytest.mark.parametrize(
    "mapper",
    [
        change_variable_types,
        jump_between_loops,
        *mark_slow_cases(fuse_generators, share_containers, call_closures, read_tables, create_records, match_words),
        *mark_slow_cases(WordFilter(), lambda index, line: [(line[:1], index)] if line else None),
    ],
)
def test_a_mapper_of_lines_compiles_entirely(mapper):
    assert_compiled_equal(mapper, LINES, deoptimized_count=0)


@pytest.mark.parametrize("mapper", [read_row, *mark_slow_cases(extend_row)])
def test_a_mapper_of_rows_compiles_entirely(mapper):
    assert_compiled_equal(mapper, ROWS, deoptimized_count=0)


def summarize_page_views(key, page_views):
    for page_view in page_views:
        yield page_view.title, page_view
    yield key, page_views


@pytest.mark.parametrize(
    ("reducer", "values"),
    [
        (summarize_page_views, [PageView(1), PageView(2.5, "é")]),
        pytest.param(lambda key, values: [(key, sum(values))], [1, 2.5, True], marks=pytest.mark.slow),
        pytest.param(
            lambda key, lists: [(len(items), items) for items in lists], [[], [(1, None)]], marks=pytest.mark.slow
        ),
    ],
)
def test_a_reducer_reads_instances_lists_and_mixed_values(reducer, values):
    assert_reducer_equal(reducer, {"a": values}, deoptimized_count=0)


def test_a_reducer_reads_its_values_as_a_sequence():
    assert_reducer_equal(read_group, GROUPS, deoptimized_count=0)


def test_a_variable_that_may_be_unassigned_raises_as_in_the_interpreter():
    def emit_last_word(index, line):
        for word in line.split():
            last_word = word
        yield last_word, index

    assert_compiled_equal(emit_last_word, LINES, deoptimized_count=1)


def test_a_shadowed_builtin_is_the_object_that_its_name_holds():
    def int(text):
        return len(text)

    assert_compiled_equal(lambda index, line: [(int(line), 0)], ["12", "7"], deoptimized_count=0)


COUNTS = defaultdict(int)
SEEN_LINES = []


def append_to_global(index, line):
    alias = SEEN_LINES
    alias.append(line)
    yield line, 1


def append_to_nested_global(index, line):
    DETAILS["a"]["tags"].extend(())
    yield line, 1


def print_line(index, line):
    print(line)
    yield line, 1


def consume_generator_twice(index, line):
    words = (word for word in line.split())
    yield sum(1 for _ in words), sum(1 for _ in words)


@pytest.mark.parametrize(
    ("mapper", "line_offset", "construct"),
    [
        (append_to_global, 2, "a list that outlives the record"),
        (append_to_nested_global, 1, "a list that outlives the record"),
        (print_line, 1, "a call of `print`"),
        (consume_generator_twice, 2, "an iterator that is consumed more than once"),
    ],
)
def test_a_function_that_is_not_compiled_names_the_line_and_the_construct(mapper, line_offset, construct):
    history = compare_runs(mapper, [ObjectBatch([0], ["a b"])])
    assert history.failure.startswith(f"{__file__}:{mapper.__code__.co_firstlineno + line_offset}: {construct}")


@pytest.mark.slow
def test_a_missing_key_of_a_global_defaultdict_is_inserted_by_the_interpreter():
    history = assert_compiled_equal(lambda index, word: [(word, COUNTS[word])], ["a", "b", "a"])
    assert (history.compiled_record_count, history.deoptimized_record_count) == (1, 2)
