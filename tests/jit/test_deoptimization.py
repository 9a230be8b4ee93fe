"""A record that leaves compiled code is rolled back, and the interpreter takes over after too many rollbacks."""

import linecache
import logging

import pytest

from jit_harness import assert_batches_equal, assert_compiled_equal, compare_runs, run_function
from mapfold.jit import rules
from mapfold.jit.runner import FunctionHistory
from mapfold.jit.self_check import MismatchError
from mapfold.jit.source import find_function_node
from mapfold.records.batch import Batch


def create_batch(values):
    return Batch.from_columns(list(range(len(values))), values)


def double_number(index, text, context):
    context.write("before", index)
    context.counter("records", "begun").increment()
    context.counter("initials", text[:1]).increment(len(text))
    context.write("after", int(text) * 2)


def test_the_pairs_and_counters_of_a_deoptimized_record_are_not_duplicated():
    texts = ["1", "x", str(2**62), "4"]
    assert_compiled_equal(double_number, texts, deoptimized_count=2, has_context=True)


def test_a_record_whose_output_exceeds_a_batch_is_complete():
    assert_compiled_equal(double_number, ["1"] * 100, has_context=True, batch_bytes=1)


def test_a_function_that_deoptimizes_too_often_is_left_to_the_interpreter():
    history = compare_runs(double_number, [create_batch(["1", "x"] * 2000)], has_context=True)
    assert history.failure.startswith("too many records deoptimized")
    assert history.deoptimized_record_count < 1100


def test_changes_that_the_interpreter_makes_to_globals_reach_compiled_code():
    seen_words = {"a"}
    factor = 1

    def look_up_word(index, word):
        nonlocal factor
        if word == "add":
            seen_words.add("b")
        if word == "scale":
            factor = 10
        yield word in seen_words, factor

    outcome = run_function(look_up_word, [create_batch(["b", "add", "b", "scale", "b"])], FunctionHistory())
    assert outcome.pairs == ["(False, 1)", "(False, 1)", "(True, 1)", "(False, 10)", "(True, 10)"]


@pytest.mark.slow
def test_a_function_that_loads_a_table_on_its_first_call_is_compiled():
    table = None

    def look_up_word(index, word):
        nonlocal table
        if table is None:
            table = {"a": 1}
        yield word, table[word]

    history = FunctionHistory()
    assert run_function(look_up_word, [create_batch(["a"] * 3)], history).pairs == ["('a', 1)"] * 3
    assert history.compiled_record_count == 2


def add_one(index, value):
    yield index, value + 1


@pytest.mark.slow
def test_each_type_of_input_has_its_own_code():
    batches = [create_batch(values) for values in ([1], [1.5], [2, None], [3])]
    history = assert_batches_equal(add_one, batches, deoptimized_count=1)
    assert len(history.variants) == 2


@pytest.fixture
def faulty_abs_rule(monkeypatch):
    monkeypatch.setitem(rules._RULES, abs, [return_argument])


def return_argument(emitter, call):
    return call.arguments[0]


def emit_magnitude(index, value):
    yield index, abs(value)


def test_code_that_differs_from_the_interpreter_fails_a_test(faulty_abs_rule):
    with pytest.raises(MismatchError, match=r"wrote \(0, -1\) where the interpreter wrote \(0, 1\)"):
        compare_runs(emit_magnitude, [create_batch([-1])])


def test_code_that_differs_from_the_interpreter_is_discarded_with_a_warning(faulty_abs_rule, monkeypatch, caplog):
    monkeypatch.setattr("mapfold.jit.runner.CHECKS_VARIABLE", "MAPFOLD_UNSET_VARIABLE")
    with caplog.at_level(logging.WARNING):
        history = compare_runs(emit_magnitude, [create_batch([-1])])
    assert history.compiled_record_count == 0
    assert "runs in the interpreter after an error in the compiler" in caplog.text


def test_source_that_has_changed_is_not_trusted(write_file):
    path = write_file("def emit_one(key, value):\n    yield key, 1\n", "module.py")
    namespace = {}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    path.write_text("def emit_one(key, value):\n    yield key, 2\n")
    assert find_function_node(namespace["emit_one"]) is None


def test_a_notebook_cell_whose_statements_were_compiled_separately_is_trusted(monkeypatch):
    lines = ["import math\n", "def emit_root(key, value):\n", "    yield key, math.sqrt(value)\n"]
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, lines, "<cell 1>"))
    namespace = {}
    exec(compile("\n" + "".join(lines[1:]), "<cell 1>", "exec"), namespace)
    assert find_function_node(namespace["emit_root"]).name == "emit_root"
