"""The mappers and reducers of Hadoop's library, which Streaming accepts by class name."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from mapfold import reducers
from mapfold.adapters.streaming.aggregate import AggregateCombiner, AggregateReducer
from mapfold.conf.settings import streaming as settings
from mapfold.conf.settings.base import Setting
from mapfold.conf.settings.streaming import FieldSelection
from mapfold.errors import ValidationError
from mapfold.formats.text.value_formatting import format_as_java
from mapfold.hadoop.java_regex import compile_java_regex
from mapfold.hadoop.mappers import make_regex_mapper, tokenize_lines
from mapfold.task.values import Values
from mapfold.udf.base import MapperCode, ReducerCode, batch

_PACKAGE = "org.apache.hadoop.mapred.lib."


def resolve_library_mapper(class_name: str, conf: Mapping[str, str], ignores_key: bool) -> MapperCode | None:
    """Return the implementation of the Java mapper `class_name`. None is the identity."""
    factories: dict[str, Callable[[], MapperCode | None]] = {
        "IdentityMapper": lambda: None,
        "InverseMapper": lambda: batch(_swap_columns),
        "TokenCountMapper": lambda: tokenize_lines,
        "RegexMapper": lambda: _build_regex_mapper(conf),
        "FieldSelectionMapReduce": lambda: partial(
            _map_fields, _build_field_selector(settings.MAP_SELECTION, conf), ignores_key
        ),
    }
    return _call_factory(factories, class_name, "-mapper")


def resolve_library_reducer(class_name: str, conf: Mapping[str, str], flag: str) -> ReducerCode | None:
    """Return the implementation of the Java reducer `class_name`. None is the identity. An error names `flag`."""
    factories: dict[str, Callable[[], ReducerCode | None]] = {
        "IdentityReducer": lambda: None,
        "LongSumReducer": lambda: reducers.sum,
        "FieldSelectionMapReduce": lambda: partial(
            _reduce_fields, _build_field_selector(settings.REDUCE_SELECTION, conf)
        ),
        "aggregate.ValueAggregatorCombiner": AggregateCombiner,
        "aggregate.ValueAggregatorReducer": AggregateReducer,
    }
    return _call_factory(factories, class_name, flag)


def _call_factory[T](factories: Mapping[str, Callable[[], T]], class_name: str, flag: str) -> T:
    factory = factories.get(class_name.removeprefix(_PACKAGE))
    if factory is None:
        raise ValidationError(
            f"{flag}: the Java class {class_name} is not supported. "
            f"The built-in classes are {_PACKAGE}{', '.join(factories)}"
        )
    return factory()


def _swap_columns(keys: pa.Array, values: pa.Array) -> tuple[pa.Array, pa.Array]:
    return values, keys


def _build_regex_mapper(conf: Mapping[str, str]) -> MapperCode:
    regex = settings.REGEX.get_value(conf)
    if regex is None:
        raise ValidationError(f"RegexMapper needs the setting {settings.REGEX.name}")
    try:
        pattern = compile_java_regex(regex)
    except re.error as error:
        raise ValidationError(f"bad setting {settings.REGEX.name}={regex!r}: {error.msg}") from None
    group = settings.REGEX_GROUP.get_value(conf)
    if group > pattern.groups:
        raise ValidationError(f"the regular expression {regex!r} has no group {group}")
    return make_regex_mapper(pattern, group)


class _FieldSelector:
    """Builds a key and a value from the fields of a text, as `FieldSelectionMapReduce` does."""

    def __init__(self, selection: FieldSelection, separator: str) -> None:
        self.selection = selection
        self.separator = separator

    def select_fields(self, text: str) -> tuple[str | None, str | None]:
        """Return the key and the value of `text`. Each is None if its selection is empty."""
        key_indices, value_indices, tail_start = self.selection
        fields = text.split(self.separator)
        while text and fields and not fields[-1]:  # Java's `split` drops trailing empty fields.
            fields.pop()
        key_fields = [fields[index] if index < len(fields) else "" for index in key_indices]
        value_fields = [fields[index] if index < len(fields) else "" for index in value_indices]
        if tail_start is not None:
            value_fields += fields[tail_start:]
        key = self.separator.join(key_fields) if key_indices else None
        value = self.separator.join(value_fields) if value_indices or tail_start is not None else None
        return key, value


def _build_field_selector(setting: Setting[FieldSelection | None], conf: Mapping[str, str]) -> _FieldSelector:
    """Build the selector that the required `setting` specifies. Hadoop's default would drop all the data."""
    selection = setting.get_value(conf)
    separator = settings.SELECTION_SEPARATOR.get_value(conf)
    if selection is None or not separator:
        raise ValidationError(f"FieldSelectionMapReduce needs the setting {setting.name}, and a separator")
    return _FieldSelector(selection, separator)


def _map_fields(selector: _FieldSelector, ignores_key: bool, key: Any, value: Any) -> Iterator[tuple[str, str]]:
    """Select the fields of one record. As in Hadoop, `key` and `value` are concatenated without a separator."""
    key, value = selector.select_fields(f"{'' if ignores_key else format_as_java(key)!s}{format_as_java(value)!s}")
    yield (value or "", "") if key is None else (key, value or "")


def _reduce_fields(selector: _FieldSelector, _: Any, values: Values) -> Iterator[tuple[str | None, str | None]]:
    for key, value in values.items():
        yield selector.select_fields(f"{key}{selector.separator}{value}")
