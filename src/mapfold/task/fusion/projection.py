"""Run a chain whose output is made of its input's columns, without converting those columns to objects and back.

Steps that only rearrange fields run on whole columns. A `filter`, or a final `key_by` that computes its key, still runs
for each row, but only to select the rows and the keys: the values are then gathered from the columns.
"""

from typing import Any, NamedTuple

import pyarrow as pa

from mapfold.records.batch import Batch
from mapfold.records.column_types import is_dict_type, is_tuple_type, make_tuple_column
from mapfold.task.fusion.column_expressions import (
    NotColumnarError,
    apply_function,
    get_tuple_fields,
    is_read_only,
    require_utf8,
)
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind

_KEY_TYPES = (
    pa.null(),
    pa.bool_(),
    pa.int64(),
    pa.float64(),
    pa.string(),
    pa.binary(),
    pa.date32(),
    pa.timestamp("us"),
)


class Projection(NamedTuple):
    """The output of a chain for every row of a batch, as if no row were filtered.

    Attributes:
        keys: The output keys, or None if `selector` computes them.
        selector: A chain that writes one pair, with the value None, for each row to keep. None keeps all rows.
    """

    keys: pa.Array | None
    values: pa.Array
    selector: StepChain | None


def project_batch(chain: StepChain, batch: Batch) -> Projection | None:
    """Return the projection of `batch` by `chain`, or None if the chain must run as a record function."""
    try:
        projection = _project_columns(chain, batch)
    except NotColumnarError:
        return None
    # Other values are as fast to write as to gather.
    return projection if projection.selector is None or _contains_rows(projection.values.type) else None


def _project_columns(chain: StepChain, batch: Batch) -> Projection:
    elements = batch.values if chain.input_layout is Layout.VALUE else make_tuple_column([batch.keys, batch.values])
    selector = None
    for step_count, step in enumerate(chain.steps, 1):
        try:
            elements = _apply_step(step, elements)
        except NotColumnarError:
            is_output_key = step_count == len(chain.steps) and chain.output_layout is Layout.PAIR
            is_selector = step.kind is StepKind.FILTER or (step.kind is StepKind.KEY_BY and is_output_key)
            if not (is_selector and is_read_only(step.function, elements)):
                raise
            if step.kind is StepKind.KEY_BY:
                return Projection(None, elements, chain._replace(steps=(*chain.steps, _DISCARD_VALUE)))
            selector = StepChain((*chain.steps[:step_count], _DISCARD_ELEMENT), chain.input_layout, Layout.VALUE)
    if chain.output_layout is Layout.VALUE:
        return Projection(pa.nulls(len(batch)), elements, selector)
    keys, values = get_tuple_fields(elements, 2)
    if chain.output_layout is Layout.TAGGED_PAIR:
        keys = make_tuple_column([keys, batch.keys])
    _require_plain_keys(keys)
    return Projection(keys, values, selector)


def _apply_step(step: Step, elements: pa.Array) -> pa.Array:
    match step.kind:
        case StepKind.MAP:
            return apply_function(step.function, elements)
        case StepKind.KEY_BY:
            return make_tuple_column([apply_function(step.function, elements), elements])
        case StepKind.MAP_VALUES:
            keys, values = get_tuple_fields(elements, 2)
            return make_tuple_column([keys, apply_function(step.function, values)])
        case StepKind.KEYS | StepKind.VALUES:
            return get_tuple_fields(elements, 2)[step.kind is StepKind.VALUES]
    raise NotColumnarError


def _require_plain_keys(keys: pa.Array) -> None:
    """Raise `NotColumnarError` unless a collector would produce the same column from the objects of `keys`."""
    if is_tuple_type(keys.type):
        for field in get_tuple_fields(keys):
            _require_plain_keys(field)
    elif keys.type not in _KEY_TYPES:
        raise NotColumnarError
    require_utf8(keys)


def _contains_rows(data_type: pa.DataType) -> bool:
    if is_tuple_type(data_type):
        return any(_contains_rows(field.type) for field in data_type)
    return is_dict_type(data_type)


def _discard(element: Any) -> None:
    return None


_DISCARD_VALUE = Step(StepKind.MAP_VALUES, _discard, label="")
_DISCARD_ELEMENT = Step(StepKind.MAP, _discard, label="")
