"""A failure's message names the operator that raised it."""

import pytest

from helpers import SINGLE_ATTEMPT, tokenize_line
from mapfold import Job, JobFailed


def divide_by_zero(key, values):
    yield key, 1 / 0


def test_a_reducer_failure_does_not_name_the_mapper(inline_backend, write_file):
    with pytest.raises(JobFailed, match=r"^divide_by_zero failed in reduce 0"):
        Job(mapper=tokenize_line, reducer=divide_by_zero, conf=SINGLE_ATTEMPT).run(write_file("a"))


def test_a_reducer_failure_keeps_an_explicit_job_name(inline_backend, write_file):
    with pytest.raises(JobFailed, match=r"^nightly failed in reduce 0"):
        Job(name="nightly", mapper=tokenize_line, reducer=divide_by_zero, conf=SINGLE_ATTEMPT).run(write_file("a"))


def test_a_combiner_failure_names_the_combiner(inline_backend, write_file):
    with pytest.raises(JobFailed, match=r"stage: +combiner"):
        Job(mapper=tokenize_line, combiner=divide_by_zero, conf=SINGLE_ATTEMPT).run(write_file("a a a"))
