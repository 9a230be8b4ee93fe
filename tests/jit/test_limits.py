"""Compiled code gives up on what would take too long, and is checked before it is relied on."""

import linecache
import re

import pytest

from jit_harness import assert_compiled_equal, compare_runs, run_function
from mapfold.jit import rules
from mapfold.jit.executor import NativeExecutor
from mapfold.jit.runner import FunctionHistory
from mapfold.jit.self_check import MismatchError
from mapfold.records.batch import Batch

ADDRESS_PATTERN = re.compile(r"\w+@\w")


def create_batch(values):
    return Batch.from_columns(list(range(len(values))), values)


def compute_checksum(index, iteration_count):
    checksum = 1
    for number in range(iteration_count):
        checksum = (checksum * checksum + number) % 1_000_003
    yield index, checksum


@pytest.mark.slow
def test_the_record_loop_releases_the_gil_between_slow_records_that_follow_fast_ones(monkeypatch):
    stop_rows = set()
    monkeypatch.setattr(NativeExecutor, "_apply_increments", lambda self: stop_rows.add(self._collector.record_count))
    run_function(compute_checksum, [create_batch([0] * 300 + [15_000_000] * 3)], FunctionHistory())
    assert {301, 302} <= stop_rows


@pytest.mark.slow
def test_a_search_that_backtracks_a_little_at_many_offsets_deoptimizes():
    def find_address(index, text):
        yield index, bool(ADDRESS_PATTERN.search(text))

    assert_compiled_equal(find_address, ["a@b", "a" * 4000], deoptimized_count=1)


def test_a_long_elif_chain_is_declined_without_an_error(monkeypatch):
    lines = ["def emit_rank(index, value):\n", "    if value < 0: yield index, None\n"]
    lines += [f"    elif value == {rank}: yield index, {rank}\n" for rank in range(110)]
    monkeypatch.setitem(linecache.cache, "<ranks>", (0, None, lines, "<ranks>"))
    namespace = {}
    exec(compile("".join(lines), "<ranks>", "exec"), namespace)
    history = compare_runs(namespace["emit_rank"], [create_batch([1, 2])])
    assert history.failure.endswith("too large with its helpers")
    assert history.compilation_count == 1


def test_code_is_checked_later_if_the_first_records_all_deoptimize(monkeypatch):
    def emit_magnitude(index, value):
        yield index, abs(10 // value)

    monkeypatch.setitem(rules._RULES, abs, [lambda emitter, call: call.arguments[0]])
    with pytest.raises(MismatchError):
        run_function(emit_magnitude, [create_batch([0] * 300 + [-1])], FunctionHistory())
