"""Random programs have the same effects with and without the JIT, and the fuzzer reports those that do not."""

from contextlib import closing

import pytest
from fuzz import check_programs
from program_checker import IsolatedChecker
from program_minimizer import minimize_program
from random_program import RandomProgram


@pytest.fixture
def checker(tmp_path):
    with closing(IsolatedChecker(str(tmp_path))) as unoptimized_checker:
        yield unoptimized_checker


@pytest.mark.parametrize("indices", [range(10), pytest.param(range(10, 50), marks=pytest.mark.slow)], ids=str)
def test_compiled_programs_have_the_effects_of_interpreted_ones(checker, indices):
    summary = check_programs(checker, 0, indices)
    assert not summary.failure_counts
    assert summary.compiled_record_count > summary.record_count / 2


@pytest.mark.slow
def test_the_checker_reports_a_crash_and_then_a_difference(checker):
    crashing_program = RandomProgram("import os, signal\nos.kill(os.getpid(), signal.SIGKILL)", [[(0, 0)]])
    assert checker.check_program(crashing_program).failure == "crash with exit code -9"
    source = "import os\nsalt = os.urandom(8)\nfunction = lambda key, value: [(key, salt)]"
    assert checker.check_program(RandomProgram(source, [[(0, 0)]])).failure == "different pairs"


@pytest.mark.slow
def test_a_result_that_depends_on_the_address_of_a_nan_is_not_a_difference(checker):
    program = RandomProgram("function = lambda key, value: [(key, min({value, 1}))]", [[(0, float("nan"))]])
    assert [checker.check_program(program).failure for _ in range(10)] == [None] * 10


def test_the_minimizer_keeps_only_what_the_failure_needs():
    def has_failure(program):
        return "value // 0" in program.source and any((2, 5) in batch for batch in program.batches)

    source = "def function(key, value):\n    total = 0\n    if key:\n        yield key, abs(value // 0) + total"
    program = minimize_program(RandomProgram(source, [[(1, 4)], [(2, 5), (3, 6)]]), has_failure)
    assert program == RandomProgram("def function(key, value):\n    value // 0", [[(2, 5)]])
