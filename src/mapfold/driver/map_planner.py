"""Convert a job's inputs to the splits of each map task."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.partition_conditions import format_conditions
from mapfold.conf.resources import MIB, get_worker_count
from mapfold.conf.settings.datasets import INPUT_PARTITIONS
from mapfold.driver.bad_files import mark_bad_files, plan_readable_splits
from mapfold.driver.input_versions import plan_versioned_splits, select_versions
from mapfold.driver.result import Result
from mapfold.errors import ArgumentTypeError, ValidationError
from mapfold.formats import registry
from mapfold.formats.input import FileInputFormat, Split
from mapfold.formats.intermediate import IntermediateInputFormat
from mapfold.formats.memory_input import TableInputFormat, stage_records, stage_table
from mapfold.fs.versions import FileVersion
from mapfold.records.dataframes import is_columnar, is_table_input, iter_pairs, iter_values
from mapfold.task.operators import find_mutable_state
from mapfold.task.spec import BadFile, InputSource, MapInput
from mapfold.udf.base import MapperCode

logger = logging.getLogger(__name__)

# With this many maps, a few slow files still balance across the workers.
_MAPS_PER_WORKER = 8
_MAX_COMBINED_SPLIT_BYTES = 128 * MIB


class Input:
    """An input with its own format or mapper, or an input from memory.

    Pass exactly one of `location`, `pairs` and `values`.

    Args:
        location: Anything that `run` accepts as its inputs: paths, a table, or a previous run's `Result`.
        pairs: An iterable of (key, value) tuples, a mapping, a two-column table or a pandas Series. The pairs are read
            at submission.
        values: An iterable of values, whose keys are 0, 1, 2 and so on. A pandas, Polars or Arrow table yields each
            row as a dict.
        format: The input format of `location`. The default is the job's `input_format`.
        mapper: The mapper for this input. The default is the job's `mapper`.
        partitions: The `name=value` directories of `location` to read: a dict from column to a value or a list of
            values, or conditions such as `"day >= 2026-01-01"`. The default is `mapfold.input.partitions`.

    Raises:
        TypeError: There is not exactly one of `location`, `pairs` and `values`, or `format` or `partitions` has
            no path to apply to.

    >>> list(Input(values=["a", "b"]).iter_records())
    [(0, 'a'), (1, 'b')]
    """

    def __init__(
        self,
        location: Any = None,
        *,
        pairs: Iterable[tuple[Any, Any]] | Mapping[Any, Any] | Result | None = None,
        values: Iterable[Any] | None = None,
        format: object = None,
        mapper: MapperCode | None = None,
        partitions: Mapping[str, Any] | str | None = None,
    ) -> None:
        if isinstance(location, Result) and pairs is None:
            pairs = location
            location = None
        self.is_table = values is None and is_table_input(location)
        if self.is_table:
            values = location
            location = None
        source_count = sum(argument is not None for argument in (location, pairs, values))
        if source_count != 1 or (location is None and (format or partitions)):
            raise ArgumentTypeError(
                "Input takes exactly one of location, pairs= and values=, "
                "and format= only with a location that is a path, as it does partitions="
            )
        self.locations = None if location is None else as_list(location)
        self.pairs = pairs
        self.values = values
        self.format = format
        self.mapper = mapper
        self.partitions = None if partitions is None else format_conditions(partitions)

    def iter_records(self) -> Iterable[tuple[Any, Any]]:
        """Return the (key, value) records of an input from memory."""
        if self.pairs is None:
            return enumerate(() if self.values is None else iter_values(self.values))
        if isinstance(self.pairs, Result):
            return self.pairs.read()
        return iter_pairs(self.pairs)


def as_list(inputs: object) -> list[Any]:
    """Convert `inputs`, which is one input or an iterable of them, to a non-empty list. A table becomes an `Input`."""
    is_single = isinstance(inputs, str | bytes | os.PathLike) or is_table_input(inputs)
    items = list(inputs) if isinstance(inputs, Iterable) and not is_single else [inputs]
    if not items:
        raise ValidationError("the list of inputs is empty")
    return [part for item in items for part in _expand_input(item)]


def _expand_input(item: object) -> list[object]:
    """Return `item` with a separate `Input` for each table, also for one in the locations of an `Input`."""
    if is_table_input(item):
        return [Input(item)]
    if not isinstance(item, Input) or not any(isinstance(location, Input) for location in item.locations or ()):
        return [item]
    parts: list[object] = []
    for location in item.locations or ():
        part = copy(location if isinstance(location, Input) else item)
        part.mapper = part.mapper or item.mapper
        if not isinstance(location, Input):
            part.locations = [location]
        parts.append(part)
    return parts


def plan_maps(
    inputs: Sequence[object],
    default_format: object,
    default_mapper: MapperCode | None,
    conf: Configuration,
    staging_directory: Path,
) -> tuple[list[InputSource], list[MapInput]]:
    """Return the format and mapper of each of `inputs`, and the input of each map task, in input order.

    Records from memory are stored in `staging_directory`.
    """
    sources: list[InputSource] = []
    map_inputs: list[MapInput] = []
    for index, job_input in enumerate(normalize_inputs(inputs)):
        mapper = job_input.mapper or default_mapper
        versions: dict[str, FileVersion] = {}
        bad_files: dict[str, BadFile] = {}
        if is_columnar(job_input.values):
            source = InputSource(TableInputFormat() if job_input.is_table else IntermediateInputFormat(), mapper)
            splits = stage_table(job_input.values, staging_directory / str(index), conf)
        elif job_input.locations is None:
            source = InputSource(IntermediateInputFormat(), mapper)
            splits = stage_records(job_input.iter_records(), staging_directory / str(index), conf)
        else:
            source = InputSource(registry.resolve_input_format(job_input.format or default_format), mapper)
            compute_splits = partial(
                _compute_splits, source, job_input.locations, _select_partitions(job_input, source, conf)
            )
            splits, versions = plan_versioned_splits(
                partial(plan_readable_splits, compute_splits, bad_files, conf), conf
            )
        sources.append(source)
        for group in combine_small_splits(splits, source, conf):
            map_inputs.append(mark_bad_files(MapInput(index, group, select_versions(group, versions)), bad_files))
    return sources, map_inputs


def combine_small_splits(splits: Sequence[Split], source: InputSource, conf: Configuration) -> Iterator[list[Split]]:
    """Group the `splits` of small files into one map task each, if that cannot change the output.

    Grouping would change the part files of a map-only job, and could change the output of a stateful mapper, such as
    one that reads `input_file` in `setup`.
    """
    target_map_count = _MAPS_PER_WORKER * get_worker_count(conf)
    max_group_size = math.ceil(len(splits) / target_map_count)
    is_observable = settings.REDUCES.get_value(conf) == 0 or not isinstance(source.format, FileInputFormat)
    if max_group_size > 1 and (is_observable or find_mutable_state(source.mapper)):
        max_group_size = 1
    limit_bytes = min(
        _MAX_COMBINED_SPLIT_BYTES,
        settings.SPLIT_MAX.get_value(conf) or _MAX_COMBINED_SPLIT_BYTES,
        sum(split.length for split in splits) // target_map_count,
    )
    logger.debug("%d splits, at most %d per map task", len(splits), max_group_size)
    group: list[Split] = []
    group_bytes = 0
    for split in splits:
        if group and (len(group) == max_group_size or split.start or group_bytes > limit_bytes):
            yield group
            group = []
            group_bytes = 0
        group.append(split)
        group_bytes += split.length
    if group:
        yield group


def normalize_inputs(inputs: Sequence[object]) -> Iterator[Input]:
    """Yield each `Input` in `inputs`, and one `Input` for each sequence of adjacent locations."""
    for is_input, items in groupby(inputs, lambda item: isinstance(item, Input)):
        if is_input:
            yield from (item for item in items if isinstance(item, Input))
        else:
            yield Input(list(items))


def _select_partitions(job_input: Input, source: InputSource, conf: Configuration) -> Configuration:
    """Return `conf` with the partitions that `job_input` selects, which the format of `source` must support."""
    if job_input.partitions is None:
        return conf
    if not isinstance(source.format, FileInputFormat):
        raise ValidationError(f"partitions= selects directories, but {type(source.format).__name__} reads no files")
    input_conf = Configuration(conf)
    input_conf[INPUT_PARTITIONS.name] = job_input.partitions
    return input_conf


def _compute_splits(source: InputSource, locations: list[Any], conf: Configuration) -> list[Split]:
    if isinstance(source.format, FileInputFormat) and any(
        isinstance(location, tuple | dict | int) for location in locations
    ):
        raise ArgumentTypeError(
            "inputs are paths. For records in memory, use mapfold.Input(pairs=...) or Input(values=...)"
        )
    splits = list(source.format.splits(locations, conf))
    if not all(isinstance(split, Split) for split in splits):
        raise ArgumentTypeError(f"{type(source.format).__name__}.splits must return mapfold.Split objects")
    return splits
