"""Hadoop's `KeyFieldBasedComparator` and `KeyFieldBasedPartitioner`, as batch functions."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.conf.settings import key_fields as settings
from mapfold.conf.settings.core import COMPARATOR, PARTITIONER
from mapfold.conf.settings.key_fields import KeySpec
from mapfold.conf.settings.streaming import MAP_KEY_FIELDS
from mapfold.errors import RowError, truncated_repr
from mapfold.kernels.buffers import IntArray, unpack_binary
from mapfold.kernels.key_spans import FieldSpan, compute_string_hashes, encode_decimals, find_span_ranges
from mapfold.kernels.ranges import copy_ranges
from mapfold.records.columns import to_list
from mapfold.records.keys import Descending
from mapfold.shuffle.hash_partition import hash_ranges, hashes_to_partitions
from mapfold.udf.base import BatchFunction, batch

logger = logging.getLogger("mapfold")


def make_sort_key(conf: Mapping[str, str]) -> BatchFunction:
    """Create a `sort_key` from the comparator options in `conf`.

    Keys that are equal in the selected fields form one group. A missing field sorts first.
    """
    specs = settings.COMPARATOR_OPTIONS.get_value(conf) or [KeySpec()]
    return batch(partial(_extract_sort_fields, specs, settings.FIELD_SEPARATOR.get_value(conf)))


def make_partitioner(conf: Mapping[str, str]) -> BatchFunction:
    """Create a `partitioner` that hashes the fields that `conf` selects, as Hadoop does."""
    field_count = settings.PARTITION_FIELDS.get_value(conf)
    if field_count is None:
        specs = settings.PARTITIONER_OPTIONS.get_value(conf) or ()
    else:
        specs = (KeySpec(last_field=field_count),) if field_count else ()
    return batch(partial(_compute_partitions, specs, settings.FIELD_SEPARATOR.get_value(conf)))


def warn_of_missing_key_fields(conf: Mapping[str, str], key_field_count: int, separator: bytes) -> None:
    """Warn of `-k` options that select no part of a key made of `key_field_count` fields of a line.

    Hadoop runs such a job, with keys that all compare equal, so this is not an error.
    """
    if settings.FIELD_SEPARATOR.get_value(conf) != separator:
        return  # The key's own separator may divide it into any number of fields.
    for class_setting, options_setting in [
        (COMPARATOR, settings.COMPARATOR_OPTIONS),
        (PARTITIONER, settings.PARTITIONER_OPTIONS),
    ]:
        if "keyfield" not in conf.get(class_setting.name, "").lower():
            continue
        field_number = max((spec.first_field for spec in options_setting.get_value(conf) or ()), default=0)
        if field_number > key_field_count:
            logger.warning(
                "mapfold: warning: %s=%s selects field %d, but a key ends after field %d of the mapper's line, so "
                "that field is empty in every key. Set %s=%d",
                options_setting.name,
                conf[options_setting.name],
                field_number,
                key_field_count,
                MAP_KEY_FIELDS.name,
                field_number,
            )


def _extract_sort_fields(specs: Sequence[KeySpec], separator: bytes, keys: pa.Array) -> tuple[Any, ...]:
    offsets, data = unpack_binary(_as_binary(keys))
    fields: list[Any] = []
    for spec in specs:
        starts, stops = find_span_ranges(offsets, data, separator, _get_span(spec))
        present_mask = starts < offsets[1:]
        is_numeric = "n" in spec.flags
        first_column, *other_columns = (
            encode_decimals(data, starts, stops) if is_numeric else [copy_ranges(data, starts, stops)]
        )
        field = (first_column if present_mask.all() else pc.if_else(present_mask, first_column, None), *other_columns)
        fields += map(Descending, field) if "r" in spec.flags else field
    return tuple(fields)


def _compute_partitions(specs: Sequence[KeySpec], separator: bytes, keys: pa.Array, partition_count: int) -> IntArray:
    keys = _as_binary(keys)
    if not specs:
        return hashes_to_partitions(compute_string_hashes(keys), partition_count)
    offsets, data = unpack_binary(keys)
    hashes = np.zeros(len(keys), np.uint32)
    for spec in specs:
        starts, stops = find_span_ranges(offsets, data, separator, _get_span(spec))
        hashes = hash_ranges(data.view(np.int8), starts, stops, hashes)
    return hashes_to_partitions(hashes, partition_count)


def _as_binary(keys: pa.Array) -> pa.BinaryArray:
    """Return the bytes of `keys`. A None key becomes empty."""
    if keys.type not in (pa.string(), pa.binary()):  # Text with surrogates, or another type.
        objects = to_list(keys)
        for row_index, key in enumerate(objects):
            if not isinstance(key, str | bytes | None):
                raise RowError(
                    f"key fields need str or bytes keys, not {truncated_repr(key)} ({type(key).__name__})", row_index
                )
        encoded_keys = [key.encode(errors="surrogateescape") if isinstance(key, str) else key for key in objects]
        keys = pa.array(encoded_keys, pa.binary())
    return keys.view(pa.binary()).fill_null(b"")


def _get_span(spec: KeySpec) -> FieldSpan:
    return FieldSpan(spec.first_field, spec.first_byte, spec.last_field, spec.last_byte)
