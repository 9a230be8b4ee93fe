"""Compiled code follows what a program does outside the record: monkeypatches, attributes and settings."""

import json
import threading
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, wraps

import pytest

from jit_harness import assert_compiled_equal, run_function
from mapfold.jit import rules
from mapfold.jit.bindings import ConstantBindings
from mapfold.jit.runner import FunctionHistory
from mapfold.records.batch import Batch


@wraps(json.loads)
def parse_exact_json(text):
    return json.JSONDecoder(parse_float=Decimal).decode(text)


@pytest.mark.parametrize("replacement", [parse_exact_json, partial(json.loads, parse_float=Decimal)])
def test_a_rule_does_not_apply_to_a_replacement_that_was_installed_before_the_import(replacement, monkeypatch):
    assert rules.get_rules(json.loads)
    monkeypatch.setitem(rules._RULES, replacement, rules.get_rules(json.loads))
    assert not rules.get_rules(replacement)


class Scorer:
    def get_score(self):
        return 1


def test_an_attribute_of_an_instance_in_a_table_shadows_its_method():
    scorers = [Scorer(), Scorer()]
    scorers[1].get_score = lambda: 2
    assert_compiled_equal(lambda _, index: [(index, scorers[index].get_score())], [0, 1], deoptimized_count=1)


class ThreadState(threading.local):
    factor = 1


def test_a_thread_local_attribute_is_not_read_from_its_class():
    state = ThreadState()
    state.factor = 2
    assert_compiled_equal(lambda _, flag: [(flag, state.factor if flag else 0)], [0, 1], deoptimized_count=1)


@dataclass
class Tagger:
    tag: str
    offset: int

    def __call__(self, index, value):
        yield self.tag.upper(), value + self.offset


def test_tasks_whose_attributes_differ_share_their_machine_code():
    histories = [assert_compiled_equal(tagger, [1], deoptimized_count=0) for tagger in (Tagger("a", 1), Tagger("é", 2))]
    assert len({history.variants[0].translation.source for history in histories}) == 1


def test_a_reassigned_integer_may_have_too_many_digits_for_repr():
    variables = {"limit": 10**5000}
    bindings = ConstantBindings()
    bindings.bind_name(variables, "limit", partial(variables.get, "limit"))
    variables["limit"] += 1
    assert bindings.find_change() == "`limit` was reassigned"


@pytest.mark.slow
def test_a_variable_that_the_sink_changes_reaches_compiled_code(monkeypatch):
    version = 0

    def emit_version(index, value):
        yield value, version

    def split_and_change_version(batch, limit_bytes):
        nonlocal version
        version = max(version, int(len(batch) > 256))  # The self-check's batches are smaller.
        return [(0, batch)]

    monkeypatch.setattr(Batch, "split_by_size", split_and_change_version)
    batch = Batch.from_columns(list(range(20_000)), [0] * 20_000)
    assert run_function(emit_version, [batch], FunctionHistory()).pairs[-1] == "(0, 1)"


@pytest.mark.slow
def test_a_keyword_of_a_partial_can_change():
    add_offset = partial(lambda value, offset: value + offset, offset=1)

    def emit_sum(index, value):
        if value:
            add_offset.keywords["offset"] = 5
        yield index, add_offset(value)

    outcome = run_function(emit_sum, [Batch.from_columns([0, 1, 2], [0, 1, 0])], FunctionHistory())
    assert outcome.pairs == ["(0, 1)", "(1, 6)", "(2, 5)"]
