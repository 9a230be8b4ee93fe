"""Encoded values round-trip as pickled values do, and the common containers and classes are not pickled."""

import enum
import pickle
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapfold.errors import RowError
from mapfold.records.collector import Collector
from mapfold.records.column_types import OBJECT_TYPE
from mapfold.records.columns import make_value_column, to_column, to_list
from mapfold.records.pickling import register_classes
from mapfold.records.transactions import TransactionManager
from strategies import VALUE_STRATEGIES

Color = enum.Enum("Color", "RED")
Point = namedtuple("Point", "x y")


class SingleFieldTuple(NamedTuple):
    item: object


@dataclass(frozen=True)
class FrozenItem:
    item: object


@dataclass(frozen=True, slots=True)
class SlottedItem:
    item: object


@dataclass
class CustomStateItem:
    item: object

    def __getstate__(self):
        return {"item": "replaced"}


class ShadowedAttributeItem:
    """The class has a property with the name of an entry in `__dict__`."""

    def __init__(self, item):
        vars(self)["item"] = item

    @property
    def item(self):
        return vars(self)["item"]

    def __repr__(self):
        return f"ShadowedAttributeItem({self.item!r})"


@dataclass(slots=True)
class MutableSlottedItem:
    item: object


class SlottedSubclass(SlottedItem):
    """An instance has both a slot and a `__dict__`."""


WRAPPERS = [
    SingleFieldTuple,
    FrozenItem,
    SlottedItem,
    CustomStateItem,
    ShadowedAttributeItem,
    SlottedSubclass,
    lambda item: Point(item, 1),
]
VALUES = st.recursive(
    st.one_of(*VALUE_STRATEGIES, st.sampled_from([Color.RED, "\udc80", Counter("a"), datetime(1, 1, 1, fold=1)])),
    lambda items: st.one_of(
        st.lists(items, max_size=3),
        st.lists(items, max_size=3).map(tuple),
        st.dictionaries(st.text(max_size=1) | st.integers(), items, max_size=2),
        st.sets(st.integers(0, 99)) | st.frozensets(st.text(max_size=1)),
        st.builds(lambda wrap_item, item: wrap_item(item), st.sampled_from(WRAPPERS), items),
    ),
    max_leaves=5,
)


def convert_with_column(values):
    return to_list(to_column(values))


def convert_with_collector(values, transactions=None):
    batches = []
    collector = Collector(batches.append, 1 << 16)
    collector.transactions = transactions
    for value in values:
        collector.write(0, value)
    collector.flush()
    return [value for batch in batches for _, value in batch]


def convert_with_snapshots(values):
    return convert_with_collector(values, TransactionManager())


parametrize_conversions = pytest.mark.parametrize(
    "convert_values", [convert_with_column, convert_with_collector, convert_with_snapshots]
)


@parametrize_conversions
@settings(max_examples=30)
@given(st.lists(VALUES, max_size=4))
def test_values_equal_their_pickled_copies(convert_values, values):
    assert repr(convert_values(values * 2)) == repr(pickle.loads(pickle.dumps(values * 2)))


@parametrize_conversions
@pytest.mark.parametrize("shared_item", [[1], {"a": 1}, {1}, FrozenItem(1), Counter("a")], ids=repr)
@pytest.mark.parametrize("padding_count", [0, 200])
def test_a_shared_object_stays_shared(convert_values, shared_item, padding_count):
    padding = [[] for _ in range(padding_count)]
    _, (first_item, _, [second_item]) = convert_values([shared_item, (shared_item, padding, [shared_item])])
    assert first_item is second_item
    assert first_item == shared_item


@parametrize_conversions
def test_cycles_and_deep_nesting_are_restored(convert_values):
    cycle = FrozenItem([])
    cycle.item.append((cycle,))
    nested_values = [()]
    for _ in range(40):
        nested_values.append((nested_values[-1],))
    cycle_copy, *nested_copies = convert_values([cycle, *nested_values])
    assert cycle_copy.item[0][0] is cycle_copy
    assert nested_copies == nested_values


@parametrize_conversions
def test_instances_of_one_class_may_differ_in_their_attributes(convert_values):
    items = [FrozenItem(number) for number in range(4)]
    vars(items[1])["other"] = 1
    vars(items[2]).clear()
    vars(items[3])["other"] = vars(items[3]).pop("item")
    *item_copies, _, empty_copy = convert_values([*items, MutableSlottedItem(1), object.__new__(MutableSlottedItem)])
    assert list(map(vars, item_copies)) == list(map(vars, items))
    assert not hasattr(empty_copy, "item")


def test_containers_and_plain_instances_are_not_pickled(monkeypatch):
    values = [("left", 1), ("right", "a", 1.5), [{1: {2}}], Point(date.min, None), FrozenItem([1]), SlottedItem(b"")]
    monkeypatch.setattr("mapfold.records.value_encoder.dumps", None)
    with register_classes({}):
        assert convert_with_collector(values) == values


def test_only_the_field_without_a_native_type_is_pickled():
    assert to_column([(1, Decimal(2)), (3, 2**70)]).type == pa.struct({"0": pa.int64(), "1": OBJECT_TYPE})


def test_a_repeated_string_in_a_list_is_stored_once():
    assert to_column([["a" * 1000] * 10_000]).nbytes < 50_000


@parametrize_conversions
@pytest.mark.parametrize(
    "large_value", ["a" * 5000, ("a" * 3000, "a" * 3000), bytearray(5000)], ids=["str", "tuple", "pickle"]
)
def test_a_value_over_the_size_limit_raises(convert_values, large_value, monkeypatch):
    for module in "kernels.column_builder", "records.value_encoder":
        monkeypatch.setattr(f"mapfold.{module}.MAX_RECORD_BYTES", 4096)
    with pytest.raises(RowError, match="over the limit"):
        convert_values([1, large_value])


@parametrize_conversions
@pytest.mark.parametrize("large_item", ["a" * 5000, b"a" * 5000, ("a" * 200,) * 40], ids=["str", "bytes", "tuple"])
def test_copies_of_a_large_item_do_not_count_against_the_size_limit(convert_values, large_item, monkeypatch):
    for module in "kernels.column_builder", "records.value_encoder":
        monkeypatch.setattr(f"mapfold.{module}.MAX_RECORD_BYTES", 100_000)
    values = [[large_item] * 40, dict.fromkeys(range(40), large_item), [(large_item, 1) for _ in range(40)]]
    assert convert_values(values) == values


def test_a_tuple_or_a_dict_that_repeats_a_large_string_is_a_struct():
    text = "a" * 5000
    assert make_value_column([(text, text)]).type == pa.struct({"0": pa.string(), "1": pa.string()})
    assert make_value_column([{"a": text, "b": text}]).type == pa.struct({"a": pa.string(), "b": pa.string()})
