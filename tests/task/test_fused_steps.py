"""Fused steps give the result of plain Python, compiled or not, and their errors name the user's function."""

import operator

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mapfold
from helpers import run_on_pairs
from mapfold import Dataset, Job, JobFailed, reducers
from mapfold.counters import BAD_RECORDS, MAPFOLD, TASK
from mapfold.task.fusion.operators import chain_operators, fuse_steps
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind
from mapfold.udf.fingerprint import compute_fingerprint

pytestmark = pytest.mark.usefixtures("inline_backend")

LINES = ["a bb a", "", "ccc bb", "a"]
WORDS = " ".join(LINES).split()


def create_operator(*steps, source=Layout.VALUE, target=Layout.VALUE):
    """Return the operator for `steps`, each of which is a kind or a tuple of the fields of `Step`."""
    steps = [(step,) if isinstance(step, str) else step for step in steps]
    return fuse_steps(StepChain(tuple(Step(StepKind(kind), *fields) for kind, *fields in steps), source, target))


def map_elements(elements, *steps, conf=None):
    result = run_on_pairs(list(enumerate(elements)), conf=conf, mapper=create_operator(*steps), reducers=0)
    return [value for _, value in result.read()]


def count_words(**job):
    mapper = create_operator(("flat_map", str.split), ("map", lambda word: (word, 1)), target=Layout.PAIR)
    return list(run_on_pairs(list(enumerate(LINES)), mapper=mapper, **job).read())


def get_failure(write_file, lines, mapper):
    path = write_file("".join(f"{line}\n" for line in lines), "lines.txt")
    with pytest.raises(JobFailed) as error_info:
        Job(mapper=mapper, reducers=0, conf={"mapreduce.map.maxattempts": 1}).run(path)
    return error_info.value.failure


def test_each_kind_of_step_runs_in_order():
    steps = [("flat_map", str.split), ("filter", lambda word: word != "bb"), ("key_by", len), ("map_values", str.upper)]
    pairs = [(len(word), word.upper()) for word in WORDS if word != "bb"]
    assert map_elements(LINES, *steps) == pairs
    assert map_elements(LINES, *steps, "keys") == [key for key, _ in pairs]
    assert map_elements(LINES, *steps, ("map", lambda pair: pair[::-1]), "values") == [key for key, _ in pairs]


def test_more_flat_maps_than_python_can_nest():
    assert map_elements([1, 2], *[("flat_map", lambda number: [number + 1])] * 45) == [46, 47]


def test_steps_follow_each_kind_of_reducer():
    format_pair = ("map", lambda pair: f"{pair[0]}={pair[1]}")
    downstream = create_operator(format_pair, source=Layout.PAIR)
    fold = ("reduce_by_key", operator.add)
    combiner = create_operator(fold, source=Layout.PAIR, target=Layout.PAIR)
    expected_pairs = [(None, "a=3"), (None, "bb=2"), (None, "ccc=1")]
    assert count_words(reducer=create_operator(("map_values", len), format_pair, source=Layout.PAIR)) == expected_pairs
    assert (
        count_words(combiner=combiner, reducer=create_operator(fold, format_pair, source=Layout.PAIR)) == expected_pairs
    )
    assert count_words(reducer=chain_operators(reducers.count, downstream)) == expected_pairs
    assert count_words(reducer=chain_operators(None, downstream)) == [(None, f"{word}=1") for word in sorted(WORDS)]


def test_map_batches_takes_lists_or_arrays():
    steps = [("flat_map", str.split), ("map_batches", lambda words: ["".join(words)], None, 4), ("map", str.upper)]
    assert map_elements(LINES, *steps) == ["ABBACCC", "BBA"]
    assert map_elements(WORDS, ("map_batches", mapfold.batch(pc.utf8_length))) == list(map(len, WORDS))
    assert map_elements([1, 2], ("map_batches", lambda numbers: pa.table({"n": numbers}))) == [{"n": 1}, {"n": 2}]


def test_a_bad_element_is_skipped_in_any_segment_of_a_chain():
    steps = [("map", int), ("map_batches", lambda numbers: [6 // number for number in numbers]), ("map", chr)]
    mapper = create_operator(*steps)
    pairs = list(enumerate(["1", "x", "0", "-1", "2"]))
    result = run_on_pairs(pairs, conf={"mapfold.bad.records.max": 3}, mapper=mapper, reducers=0)
    assert [value for _, value in result.read()] == ["\6", "\3"]
    assert result.counters[MAPFOLD][BAD_RECORDS] == 3


def invert_number(text):
    return 1 / int(text)


@pytest.mark.parametrize("boundary", [[], [("map_values", str)]])
def test_an_error_names_the_function_its_element_and_the_offset(write_file, boundary):
    head = create_operator(("flat_map", str.split), ("key_by", len), *boundary, "values")
    tail = ("map", invert_number)
    mapper = (
        chain_operators(head, create_operator(tail)) if boundary else create_operator(("flat_map", str.split), tail)
    )
    failure = get_failure(write_file, ["1 2", "3 0"], mapper)
    assert f"map(invert_number) at {__file__}:{invert_number.__code__.co_firstlineno}\n  element: '0'" in failure.error
    assert (failure.file.endswith("lines.txt"), failure.offset) == (True, 4)
    assert failure.traceback.count('File "') == 1


def test_an_error_in_a_builtin_has_no_generated_frames(write_file):
    failure = get_failure(write_file, ["x"], create_operator(("map", int)))
    assert "map(int)\n  element: 'x'" in failure.error
    assert failure.traceback is None


def test_an_element_that_is_not_a_pair_names_its_producer(write_file):
    mapper = create_operator(("map", str.split), ("filter", len), ("map_values", int))
    failure = get_failure(write_file, ["a 1"], mapper)
    assert (
        failure.error == "TypeError: map_values(int) needs (key, value) tuples, but map(str.split) produced ['a', '1']"
    )


def test_an_error_in_a_batch_names_its_step():
    words = Dataset.from_items(["a b"]).flat_map(str.split)
    with pytest.raises(JobFailed, match=r"not 2\n  step:   map_batches\(len\)") as error_info:
        words.map_batches(len).collect()
    assert error_info.value.failure.traceback is None


def test_the_fingerprint_depends_only_on_the_steps():
    operators = [create_operator(("map", invert_number), ("key_by", operator.itemgetter(index))) for index in (0, 0, 1)]
    assert operators[0].function is not None
    first, second, third = map(compute_fingerprint, operators)
    assert first == second != third


def parse_element(line):
    # A generator cannot be encoded, so this record must deoptimize and pass through all steps at once.
    return (character for character in line) if line == "lazy" else line.upper()


@pytest.mark.slow
def test_the_steps_before_an_uncompilable_one_are_compiled(monkeypatch):
    monkeypatch.setattr("mapfold.jit.runner._TOLERATED_DEOPTIMIZATION_COUNT", 2)
    lines = ["a", ""] * 20 + ["lazy", "c"]
    steps = [
        ("filter", len),
        ("map", parse_element),
        ("map", lambda text: pa.array(text).to_pylist()),
        ("map", "".join),
    ]
    result = run_on_pairs(
        list(enumerate(lines)), conf={"mapfold.jit": "on"}, mapper=create_operator(*steps), reducers=0
    )
    assert [value for _, value in result.read()] == ["A"] * 20 + ["lazy", "C"]
    assert result.counters[TASK]["MAP_INPUT_RECORDS"] == len(lines)
    notes = {note.name: note.is_compiled for note in result.steps[0].compilation}
    assert notes["filter(len).map(parse_element)"]
    assert not notes["map(<lambda>).map(str.join)"]


@pytest.mark.parametrize("value", [1, "x"])
def test_a_grouping_combines_its_output_for_the_next_job(value):
    groups = Dataset.from_items([(index, index % 3) for index in range(30)]).group_by_key()
    pairs = groups.flat_map(lambda pair: [(key, value * pair[0]) for key in pair[1]])
    totals = pairs.reduce_by_key(operator.add)
    assert "combine with reduce_by_key(add)" in totals.explain()
    assert totals.collect() == [(key, value * sum(range(key, 30, 3))) for key in range(3)]
    assert pairs.aggregate_by_key(reducers.max).collect() == [(key, value * (27 + key)) for key in range(3)]
