"""`-reducer aggregate`: the prefix of each key names the function that aggregates its values."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold import reducers
from mapfold.adapters.streaming.line_protocol import as_bytes
from mapfold.adapters.streaming.pipe_operators import iter_group_batches
from mapfold.errors import NonRetryableError, truncated_repr
from mapfold.formats.text.value_formatting import format_java_double
from mapfold.kernels.buffers import IntArray, unpack_binary
from mapfold.records.columns import to_column, to_list
from mapfold.shuffle.grouping import GroupBatch
from mapfold.task.context import OperatorContext
from mapfold.task.input_iterator import InputIterator
from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.operator import Operator, OutputSink

_LONG = re.compile(rb"[-+]?[0-9]{1,100}")
_DOUBLE = re.compile(rb"\s*([-+]?(?:NaN|Infinity|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?))[dDfF]?\s*")


class _GroupedTexts(NamedTuple):
    """`texts[i]` belongs to the group `group_indices[i]`. The indices ascend from 0 without gaps."""

    group_indices: IntArray
    texts: pa.BinaryArray

    @property
    def group_offsets(self) -> IntArray:
        return np.append(0, np.bincount(self.group_indices).cumsum())


class _NumberFormatError(Exception):
    """`text` is not a valid number. `expected_type` describes the required number."""

    def __init__(self, text: bytes, expected_type: str) -> None:
        super().__init__(text, expected_type)
        self.text = text
        self.expected_type = expected_type


def _parse_long(text: bytes) -> int:
    if not _LONG.fullmatch(text):
        raise _NumberFormatError(text, "an integer")
    return int(text)


def _parse_double(text: bytes) -> float:
    match = _DOUBLE.fullmatch(text)
    if not match:
        raise _NumberFormatError(text, "a number")
    return float(match[1])


def _fold_numbers(data_type: pa.DataType, aggregator: Aggregator, values: _GroupedTexts) -> _GroupedTexts:
    """Parse `values` as `data_type`, which is int64 or float64, and fold each group with `aggregator`."""
    numbers = None
    if unpack_binary(values.texts)[1].max(initial=0) <= ord("9"):  # With letters, Arrow accepts more than Java does.
        with suppress(pa.ArrowInvalid):
            numbers = values.texts.view(pa.string()).cast(data_type)
    if numbers is None:
        parse_number = _parse_long if data_type == pa.int64() else _parse_double
        numbers = to_column([parse_number(text) for text in values.texts.to_pylist()])
    group_count = int(values.group_indices[-1]) + 1
    return _GroupedTexts(np.arange(group_count), as_bytes(aggregator.fold(numbers, values.group_indices, group_count)))


def _find_distinct_texts(values: _GroupedTexts) -> tuple[_GroupedTexts, IntArray]:
    """Return the sorted distinct texts of each group, and for each row of `values` its row among them."""
    encoded_texts = values.texts.dictionary_encode()
    sorted_indices = pc.sort_indices(encoded_texts.dictionary).to_numpy()
    dictionary_size = len(sorted_indices)
    ranks = sorted_indices.argsort().take(encoded_texts.indices.to_numpy())
    codes, rows = np.unique(values.group_indices.astype(np.int64) * dictionary_size + ranks, return_inverse=True)
    texts = encoded_texts.dictionary.take(sorted_indices.take(codes % dictionary_size))
    return _GroupedTexts(codes // dictionary_size, texts), rows


def _fold_distinct_texts(values: _GroupedTexts) -> _GroupedTexts:
    return _find_distinct_texts(values)[0]


def _fold_extremum(is_maximum: bool, values: _GroupedTexts) -> _GroupedTexts:
    distinct_texts = _fold_distinct_texts(values)
    rows = distinct_texts.group_offsets[1:] - 1 if is_maximum else distinct_texts.group_offsets[:-1]
    return _GroupedTexts(distinct_texts.group_indices[rows], distinct_texts.texts.take(rows))


def _split_histogram_entries(texts: pa.BinaryArray) -> tuple[pa.BinaryArray, pa.BinaryArray]:
    """Split each of `texts` at its last tab into an item and a count. Without a tab, the count is 1."""
    fields = pc.split_pattern(texts, b"\t", max_splits=1, reverse=True)
    offsets = fields.offsets.to_numpy()
    counts = pc.if_else(np.diff(offsets) > 1, fields.values.take(offsets[1:] - 1), b"1")
    return fields.values.take(offsets[:-1]), counts


def _fold_histogram(values: _GroupedTexts) -> _GroupedTexts:
    items, counts = _split_histogram_entries(values.texts)
    distinct_texts, rows = _find_distinct_texts(_GroupedTexts(values.group_indices, items))
    sorted_indices = rows.argsort()
    totals = _fold_numbers(pa.int64(), reducers.sum, _GroupedTexts(rows[sorted_indices], counts.take(sorted_indices)))
    return _GroupedTexts(
        distinct_texts.group_indices, pc.binary_join_element_wise(distinct_texts.texts, totals.texts, b"\t")
    )


def _summarize_histogram(values: _GroupedTexts) -> pa.Array:
    """Format each group's item count, and the minimum, median, maximum, mean and standard deviation of its counts."""
    _, count_texts = _split_histogram_entries(values.texts)
    all_counts = list(map(int, count_texts.to_pylist()))
    summaries = []
    for start, stop in pairwise(values.group_offsets.tolist()):
        counts = sorted(all_counts[start:stop])
        mean = sum(counts) / len(counts)
        squared_error = 0.0
        for count in counts:  # `sum` compensates for rounding, which Java does not.
            squared_error += (count - mean) * (count - mean)
        integers = len(counts), counts[0], counts[len(counts) // 2], counts[-1]
        floats = mean, math.sqrt(squared_error / len(counts))
        summaries.append("\t".join([*map(str, integers), *map(format_java_double, floats)]))
    return pa.array(summaries)


class _ValueAggregator(NamedTuple):
    """One of Hadoop's value aggregators. `fold` also accepts its own results. `finish` returns one value per group."""

    name: str
    fold: Callable[[_GroupedTexts], _GroupedTexts]
    finish: Callable[[_GroupedTexts], pa.Array] = lambda values: values.texts


_AGGREGATORS = [
    _ValueAggregator("LongValueSum", partial(_fold_numbers, pa.int64(), reducers.sum)),
    _ValueAggregator("LongValueMax", partial(_fold_numbers, pa.int64(), reducers.max)),
    _ValueAggregator("LongValueMin", partial(_fold_numbers, pa.int64(), reducers.min)),
    _ValueAggregator("DoubleValueSum", partial(_fold_numbers, pa.float64(), reducers.sum)),
    _ValueAggregator("StringValueMax", partial(_fold_extremum, True)),
    _ValueAggregator("StringValueMin", partial(_fold_extremum, False)),
    _ValueAggregator("UniqValueCount", _fold_distinct_texts, lambda values: pa.array(np.diff(values.group_offsets))),
    _ValueAggregator("ValueHistogram", _fold_histogram, _summarize_histogram),
]
_AGGREGATORS_BY_NAME = {aggregator.name.lower().encode(): aggregator for aggregator in _AGGREGATORS}


def _fold_groups(groups: GroupBatch) -> Iterator[tuple[_ValueAggregator, IntArray, _GroupedTexts]]:
    """Yield each aggregator that the keys of `groups` name, with the rows of its keys and its partial results."""
    keys = as_bytes(groups.keys)
    fields = pc.split_pattern(keys, b":", max_splits=1)
    names = pc.if_else(np.diff(fields.offsets) > 1, pc.list_element(fields, 0), b"").dictionary_encode()
    for name_index, name in enumerate(names.dictionary.to_pylist()):
        key_mask = names.indices.to_numpy() == name_index
        key_rows = np.flatnonzero(key_mask)
        aggregator = _AGGREGATORS_BY_NAME.get(name.lower())
        if aggregator is None:
            valid_names = ", ".join(aggregator.name for aggregator in _AGGREGATORS)
            key = _format_key(keys, key_rows.item(0))
            raise NonRetryableError(f"the key {key} must start with an aggregator and a colon: {valid_names}")
        partial_results = None
        for batch in iter_group_batches(groups):  # There are several batches only if there is a single group.
            group_sizes = np.diff(groups.offsets) if len(groups) > 1 else np.array([len(batch)])
            texts = as_bytes(batch.values).filter(key_mask.repeat(group_sizes))
            values = _GroupedTexts(np.arange(len(key_rows)).repeat(group_sizes[key_rows]), texts)
            if partial_results is not None:
                group_indices = np.append(partial_results.group_indices, values.group_indices)
                values = _GroupedTexts(group_indices, pa.concat_arrays([partial_results.texts, texts]))
            try:
                partial_results = aggregator.fold(values)
            except _NumberFormatError as error:
                invalid_mask = pc.or_(pc.equal(texts, error.text), pc.ends_with(texts, b"\t" + error.text))
                key = _format_key(keys, key_rows[values.group_indices[pc.index(invalid_mask, True).as_py()]])
                value = truncated_repr(error.text.decode(errors="backslashreplace"))
                raise NonRetryableError(
                    f"the key {key} has the value {value}, which is not {error.expected_type}"
                ) from None
        assert partial_results is not None
        yield aggregator, key_rows, partial_results


def _format_key(keys: pa.BinaryArray, row: int) -> str:
    return truncated_repr(to_list(keys[row : row + 1].view(pa.string()))[0])


class AggregateCombiner(Operator):
    """Hadoop's `ValueAggregatorCombiner`: emits partial results under their original keys."""

    def run(self, batches: InputIterator[GroupBatch], emit: OutputSink, context: OperatorContext) -> None:
        for groups in batches:
            for _, key_rows, values in _fold_groups(groups):
                context.write_batch(groups.keys.take(key_rows[values.group_indices]), values.texts.view(pa.string()))


class AggregateReducer(Operator):
    """Hadoop's `ValueAggregatorReducer`: emits each key without its prefix, with its final result."""

    def run(self, batches: InputIterator[GroupBatch], emit: OutputSink, context: OperatorContext) -> None:
        for groups in batches:
            results = [(rows, as_bytes(aggregator.finish(values))) for aggregator, rows, values in _fold_groups(groups)]
            sorted_indices = np.concatenate([rows for rows, _ in results]).argsort()
            texts = pa.concat_arrays([texts for _, texts in results]).take(sorted_indices)
            keys = pc.list_element(pc.split_pattern(as_bytes(groups.keys), b":", max_splits=1), 1)
            context.write_batch(keys.view(pa.string()), texts.view(pa.string()))
