"""A reducer that only reads the environment or the configuration runs in parallel, and one that writes does not."""

import json
import os
import sys
from os import environ

import pytest

from mapfold import context
from mapfold.udf.statefulness import find_function_state


def read_through_alias(key, values):
    variables = os.environ
    yield variables[key], variables.get("HOME")


def read_through_local_import(key, values):
    from os import environ as variables

    yield key, variables["HOME"]


def write_through_alias(key, values):
    variables = os.environ
    other_alias = variables
    other_alias[key] = "seen"


def write_imported_name(key, values):
    environ[key or "previous"] = "seen"


def append_with_conditional_key(key, values):
    os.environ["A" if key else "B"] += "x"


def write_conf_with_conditional_key(key, values):
    context().conf[key or "previous"] = "seen"


@pytest.mark.parametrize(
    "reducer",
    [
        read_through_alias,
        read_through_local_import,
        lambda key, values: [(environ.get("HOME"), environ[key])],
        lambda key, values: [(dict(os.environ), {**os.environ})],
        lambda key, values: [(os.environ[key or "HOME"], os.environ["A" if key else "B"])],
        lambda key, values: [(len(sys.argv), key.format_map(os.environ))],
        lambda key, values: [(key, context().conf[key or "name"])],
        lambda key, values: [(key, json.dumps(values[0].__dict__))],
    ],
)
def test_a_reducer_that_only_reads_has_no_state(reducer):
    assert find_function_state(reducer) is None


@pytest.mark.parametrize(
    "reducer",
    [
        write_through_alias,
        write_imported_name,
        append_with_conditional_key,
        write_conf_with_conditional_key,
        lambda key, values: [(key, len(os.environ.pop(key)))],
        lambda key, values: [(key, len(key.modify(os.environ)))],
    ],
)
def test_a_reducer_that_may_write_has_state(reducer):
    assert find_function_state(reducer)
