"""Values that are pickled round-trip as they do with standard `pickle`."""

import enum
import gc
import pickle
import sys
import weakref
from collections import namedtuple
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pytest

from helpers import run_and_read
from mapfold.records.pickling import dumps, register_classes


def test_mixed_instances_of_shipped_classes_round_trip():
    Point = namedtuple("Point", "x y")
    Color = enum.Enum("Color", "RED")

    @dataclass
    class GraphNode:
        item: object
        links: list = field(default_factory=list, repr=False)

    def emit_nodes(key, value):
        for item in [
            "GraphNode",
            "links",
            Point(1, "x"),
            Color.RED,
            np.ones((200, 200)).T,
            1,
            lambda: 2,
            Point(3, 4),
        ] * 2:
            node = GraphNode(item)
            node.links = [node, item]
            yield 0, node

    def unpack_nodes(key, nodes):
        for node in nodes:
            assert type(node) is GraphNode and node.links[0] is node and node.links[1] is node.item
            item = node.item
            if callable(item):
                item = item()
            elif isinstance(item, np.ndarray):
                item = item.sum()
            yield key, item

    expected = ["GraphNode", "links", Point(1, "x"), Color.RED, np.float64(40_000), 1, 2, Point(3, 4)] * 2
    actual = [
        item for _, item in run_and_read([(0, 0)], mapper=emit_nodes, reducer=unpack_nodes, conf={"mapfold.workers": 1})
    ]
    assert [(type(item), item) for item in actual] == [(type(item), item) for item in expected]


@dataclass(frozen=True)
class FrozenRecord:
    item: object = None


@dataclass(slots=True)
class SlottedRecord:
    item: object


@dataclass
class CustomStateRecord:
    item: object

    def __getstate__(self):
        return {"item": "forgotten"}


@dataclass
class PartiallySlottedRecord(SlottedRecord):
    second_item: object


class ListSubclass(list):
    pass


Pair = namedtuple("Pair", "item second_item", defaults=[0])


@pytest.mark.parametrize("is_registered", [False, True])
@pytest.mark.parametrize(
    "create_value",
    [
        FrozenRecord,
        SlottedRecord,
        CustomStateRecord,
        Pair,
        ValueError,
        lambda item: PartiallySlottedRecord(item, 1),
        lambda item: ListSubclass([item]),
    ],
)
def test_every_value_of_a_type_round_trips_as_with_standard_pickle(create_value, is_registered, monkeypatch):
    monkeypatch.setattr("mapfold.records.pickling._ValueSerializer.tokens_by_class", {})
    values = [
        create_value(item)
        for item in (1, ["a", "a"], "FrozenRecord Pair", create_value(2), b"x" * 100_000, datetime(2020, 1, 1))
    ]
    with register_classes({"token": type(values[0])} if is_registered else {}):
        actual = [pickle.loads(dumps(value)) for value in values]
    expected = pickle.loads(pickle.dumps(values))
    assert [(type(value), repr(value)) for value in actual] == [(type(value), repr(value)) for value in expected]


class CustomNewArgsPair(Pair):
    __slots__ = ()

    def __new__(cls, item, second_item):
        return super().__new__(cls, 2 * item, second_item)

    def __getnewargs__(self):
        return self.item // 2, self.second_item


def test_custom_getnewargs_is_used_even_if_the_first_value_is_unaffected():
    values = [CustomNewArgsPair(number, 0) for number in range(3)]
    with register_classes({}):
        assert [pickle.loads(dumps(value)) for value in values] == values


def test_classes_that_are_defined_for_each_record_are_not_retained(monkeypatch):
    monkeypatch.setattr("mapfold.records.pickling._MAX_CLOUDPICKLE_TYPES", 3)
    live_classes = weakref.WeakSet()
    with register_classes({}):
        for _ in range(10):
            value_class = type("Temporary", (), {})
            live_classes.add(value_class)
            dumps(value_class())
        gc.collect()
        assert len(live_classes) <= 4


def test_a_module_pickled_by_value_is_not_imported_to_pickle_its_objects(write_file, monkeypatch):
    monkeypatch.syspath_prepend(write_file("", "shipped_module.py").parent)
    value_class = type("Item", (), {"__module__": "shipped_module"})
    with register_classes({"item": value_class}):
        assert [type(pickle.loads(dumps(value))[0]) for value in ([1], [value_class()])] == [int, value_class]
    assert "shipped_module" not in sys.modules


def test_cyclic_values_and_functions_round_trip_repeatedly():
    with register_classes({}):
        for number in range(3):
            value = FrozenRecord([])
            value.item.append(value)
            value_copy = pickle.loads(dumps(value))
            assert value_copy.item[0] is value_copy
            assert pickle.loads(dumps(lambda number=number: number))() == number
