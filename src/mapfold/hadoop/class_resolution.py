"""Resolve the names of Hadoop's partitioners and comparators to functions."""

import os
import re
from collections.abc import Container
from contextlib import closing
from typing import Any

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.errors import ValidationError
from mapfold.formats import registry
from mapfold.formats.input import Split, as_reader
from mapfold.fs.paths import resolve_path
from mapfold.fs.registry import open_file
from mapfold.records.keys import Descending
from mapfold.udf.base import BatchFunction, PartitionerCode, UserCode, batch
from mapfold.udf.partitioners import HashPartitioner, TotalOrderPartitioner


def resolve_classes(code: UserCode, conf: Configuration, overrides: Container[str]) -> UserCode:
    """Return `code` with the names of its comparator and its partitioner replaced by their implementations.

    A setting of `conf` applies if the job's argument is unset, or if the setting's name is in `overrides`.
    """
    sort_key = settings.COMPARATOR.resolve_with_argument(code.sort_key, conf, overrides)
    partitioner = settings.PARTITIONER.resolve_with_argument(code.partitioner, conf, overrides)
    group_comparator = settings.GROUP_COMPARATOR.get_value(conf)
    if group_comparator and group_comparator != sort_key:
        raise ValidationError(
            f"the setting {settings.GROUP_COMPARATOR.name} is not supported; pass a group_key to the job"
        )
    if isinstance(sort_key, str):
        sort_key = _resolve_comparator(sort_key, conf)
        if partitioner is None and code.group_key is None:
            partitioner = "hash"  # In Hadoop, a comparator does not affect partitioning.
    if isinstance(partitioner, str):
        partitioner = _resolve_partitioner(partitioner, conf)
    reducer_count = settings.REDUCES.get_value(conf)
    split_points = partitioner.cuts if isinstance(partitioner, TotalOrderPartitioner) else None
    if split_points is not None and reducer_count not in (0, len(split_points) + 1):
        raise ValidationError(
            f"{len(split_points)} split points of a total order need {len(split_points) + 1} reducers, "
            f"not {reducer_count or 'unset'}"
        )
    return code._replace(sort_key=sort_key, partitioner=partitioner)


def _strip_hadoop_package(class_name: str) -> str:
    return re.sub(r"^org\.apache\.hadoop\.([a-z]+\.)+", "", class_name)


def _resolve_comparator(name: str, conf: Configuration) -> BatchFunction | None:
    """Return the sort key that implements the comparator `name`, or None for the natural order."""
    simple_name = _strip_hadoop_package(name)
    if simple_name in ("keyfield", "KeyFieldBasedComparator"):
        from mapfold.hadoop.key_fields import make_sort_key

        return make_sort_key(conf)
    if simple_name in ("descending", "LongWritable$DecreasingComparator"):
        return batch(Descending)
    if re.fullmatch(r"(Text|(Int|Long|Float|Double|Boolean|Bytes|Null)Writable)\$Comparator", simple_name):
        return None
    raise ValidationError(f"the comparator {name} is not built in; use keyfield, descending or a sort_key function")


def _resolve_partitioner(name: str, conf: Configuration) -> PartitionerCode:
    match _strip_hadoop_package(name):
        case "hash" | "HashPartitioner":
            return HashPartitioner()
        case "keyfield" | "KeyFieldBasedPartitioner":
            from mapfold.hadoop.key_fields import make_partitioner

            return make_partitioner(conf)
        case "total-order" | "TotalOrderPartitioner":
            path = settings.PARTITION_FILE.get_value(conf)
            return TotalOrderPartitioner(None if path is None else _read_split_points(path, conf))
    raise ValidationError(f"the partitioner {name} is not built in; use hash, keyfield or total-order")


def _read_split_points(path: str, conf: Configuration) -> list[Any]:
    """Read the keys of the SequenceFile at `path`."""
    path = resolve_path(path, conf)
    with open_file(path, conf) as file:
        split = Split(path, 0, file.seek(0, os.SEEK_END))
    with closing(as_reader(registry.resolve_input_format("sequencefile").reader(split, conf))) as reader:
        return [key for key, _ in reader]
