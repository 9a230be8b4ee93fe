"""`Dataset`: the calls that build a logical plan.

This module loads neither NumPy nor Arrow, so that a run can start its workers first.
"""

from __future__ import annotations  # `inspect.signature` must not evaluate the names that are imported for typing.

import os
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from io import IOBase
from numbers import Real
from typing import TYPE_CHECKING, Any

from mapfold.api.job import Chain
from mapfold.errors import ArgumentTypeError, ValidationError, truncated_repr
from mapfold.pipeline import logical
from mapfold.pipeline.actions import _DatasetActions
from mapfold.pipeline.arguments import (
    create_configuration,
    validate_function,
    validate_integer,
    validate_pairs,
    validate_path,
)
from mapfold.pipeline.configuration import merge_configurations, select_shared_settings
from mapfold.pipeline.element_functions import compute_identity, keep_element, keep_first
from mapfold.pipeline.script_main import run_script
from mapfold.pipeline.variable_snapshot import VariableSnapshot
from mapfold.task.fusion.steps import Step, StepKind
from mapfold.udf.aggregator_base import Aggregator

if TYPE_CHECKING:
    from mapfold.api.job import Inputs, Location
    from mapfold.driver.result import Result
    from mapfold.shuffle.joined_rows import JoinType

type ElementFunction = Callable[[Any], Any]
type Settings = Mapping[str, object] | None

_JOIN_TYPES = "inner", "left", "right", "full", "semi", "anti"


class Dataset(_DatasetActions):
    """A lazy, immutable sequence of Python values, which runs as a graph of MapReduce jobs.

    Create one with `read`, `from_items` or `from_arrow`. The keyed operations take 2-tuples. Their results are in key
    order, and the values of a key are in input order.

    Example:
        >>> from mapfold import reducers
        >>> words = Dataset.from_items(["to be or", "not to be"]).flat_map(str.split)
        >>> words.map(lambda word: (word, 1)).aggregate_by_key(reducers.sum).collect()
        [('be', 2), ('not', 1), ('or', 1), ('to', 2)]
    """

    @classmethod
    def read(
        cls,
        paths: Inputs,
        format: object = "text",
        conf: Settings = None,
        *,
        with_keys: bool = False,
        partitions: Mapping[str, object] | str | None = None,
    ) -> Dataset:
        """Create a dataset of the values of an input's records, such as lines or rows.

        Args:
            paths: A path, glob, comma-separated list, `Input` or `Result`, or a list of these.
            format: An `InputFormat` or its name.
            conf: Settings. Those of input formats apply to this input, and the others to each run that reads it.
            with_keys: Give each record as `(key, value)`.
            partitions: The `column=value` directories to read, as for `Input`.
        """
        if isinstance(paths, Mapping | IOBase):
            raise ArgumentTypeError(f"read takes paths, not a {type(paths).__name__}. Use from_items, or a file's name")
        if isinstance(paths, _DatasetActions):
            raise ArgumentTypeError("read takes paths, and this is already a Dataset")
        is_single = isinstance(paths, str | bytes | os.PathLike) or _is_table(paths)
        locations = tuple(paths) if isinstance(paths, Iterable) and not is_single else (paths,)
        if not locations:
            raise ValidationError("the list of paths is empty")
        source = logical.Read((), create_configuration(conf), locations, format, with_keys, partitions)
        return cls(source, select_shared_settings(source.conf))

    @classmethod
    def from_items(cls, iterable: Iterable[Any], conf: Settings = None) -> Dataset:
        """Create a dataset of the items of `iterable`, with the settings `conf`. The first run stores an iterator."""
        if not isinstance(iterable, Iterable) and not _is_table(iterable):
            raise ArgumentTypeError(f"from_items takes an iterable, not {truncated_repr(iterable)}")
        if isinstance(iterable, _DatasetActions):
            raise ArgumentTypeError("from_items takes an iterable, and this is already a Dataset")
        return cls._from_memory(iterable, conf)

    @classmethod
    def from_arrow(cls, table: Any, conf: Settings = None) -> Dataset:
        """Create a dataset of a dict for each row of `table`, which has `__arrow_c_stream__`, with settings `conf`."""
        if not _is_table(table):
            raise ArgumentTypeError(f"from_arrow takes a table with __arrow_c_stream__, not a {type(table).__name__}")
        return cls._from_memory(table, conf)

    @classmethod
    def _from_memory(cls, items: Any, conf: Settings) -> Dataset:
        # A later change to a list or a DataFrame must not change the dataset.
        if _is_table(items):
            items = copy(items) if hasattr(items, "__copy__") else items
        elif isinstance(items, Collection) and not isinstance(items, range):
            items = tuple(items)
        source = logical.Items((), create_configuration(conf), items)
        return cls(logical.Persist((source,), None) if source.is_single_use else source, source.conf)

    @classmethod
    def main(
        cls, build: Callable[[list[str]], Dataset], args: Sequence[str] | Namespace | None = None, **options: Any
    ) -> Result:
        """Run as the command `[-D NAME=VALUE]... IN... OUT [--overwrite] [--resume] [--json]`.

        Args:
            build: A function that receives IN, and returns the dataset to write to OUT. It may run other datasets,
                which also get the settings of the command line.
            args: The command-line arguments, or a namespace from `argument_parser()`. By default, `sys.argv[1:]`.
            **options: The keyword arguments of `write`, such as `format`.

        Raises:
            SystemExit: The pipeline was rejected, failed or was interrupted.
        """
        validate_function("main", build)
        return run_script(build, args, options)

    def map(self, f: ElementFunction) -> Dataset:
        """Replace each element with `f(element)`."""
        return self._append_step(StepKind.MAP, f)

    def flat_map(self, f: Callable[[Any], Iterable[Any]]) -> Dataset:
        """Replace each element with the items that `f(element)` yields or returns."""
        return self._append_step(StepKind.FLAT_MAP, f)

    def filter(self, f: ElementFunction) -> Dataset:
        """Keep the elements for which `f(element)` is true."""
        return self._append_step(StepKind.FILTER, f)

    def key_by(self, f: ElementFunction) -> Dataset:
        """Replace each element with `(f(element), element)`."""
        return self._append_step(StepKind.KEY_BY, f)

    def map_values(self, f: ElementFunction) -> Dataset:
        """Replace each `(key, value)` with `(key, f(value))`. A later step on the same key needs no shuffle."""
        return self._append_step(StepKind.MAP_VALUES, f)

    def keys(self) -> Dataset:
        """Replace each pair with its key."""
        return self._derive_dataset(logical.Transform((self._node,), Step(StepKind.KEYS)))

    def values(self) -> Dataset:
        """Replace each pair with its value."""
        return self._derive_dataset(logical.Transform((self._node,), Step(StepKind.VALUES)))

    def map_batches(self, f: ElementFunction, *, batch_size: int | None = None) -> Dataset:
        """Replace each batch of consecutive elements with the items that `f(batch)` yields or returns.

        Args:
            f: A function of a list, or of an Arrow array if `mapfold.batch` decorates it.
            batch_size: The maximum number of elements in a batch. By default only memory limits it.
        """
        validate_function("map_batches", f)
        batch_size = None if batch_size is None else validate_integer("batch_size", batch_size, minimum=1)
        step = Step(StepKind.MAP_BATCHES, f, batch_size=batch_size)
        return self._derive_dataset(logical.Transform((self._node,), step))

    def reduce_by_key(self, f: Callable[[Any, Any], Any]) -> Dataset:
        """Fold each key's values in input order with the associative `f(left, right)`, giving `(key, result)`."""
        validate_function("reduce_by_key", f, argument_count=2)
        return self._derive_dataset(logical.Reduce((self._node,), "reduce_by_key", Step(StepKind.REDUCE_BY_KEY, f)))

    def aggregate_by_key(self, aggregator: Aggregator) -> Dataset:
        """Apply `aggregator`, one of `mapfold.reducers`, to each key's values, giving `(key, result)`."""
        if not isinstance(aggregator, Aggregator):
            raise ArgumentTypeError(
                f"aggregate_by_key takes one of mapfold.reducers, such as reducers.sum or reducers.top(3), "
                f"not {truncated_repr(aggregator)}. For a function of two values, use reduce_by_key"
            )
        return self._derive_dataset(logical.Aggregate((self._node,), "aggregate_by_key", aggregator))

    def group_by_key(self, sort_values: ElementFunction | bool | None = None) -> Dataset:
        """Give `(key, values)` for each key. `values` is a `Values`, so a group may exceed memory.

        Args:
            sort_values: True or a key function, to sort each key's values. Otherwise they are in input order.
        """
        if not isinstance(sort_values, bool | None):
            validate_function("sort_values", sort_values)
        return self._derive_dataset(logical.Group((self._node,), "group_by_key", sort_values or False))

    def join(self, other: Dataset, how: JoinType = "inner", *, broadcast: bool = False) -> Dataset:
        """Give `(key, (left, right))` for each value of this dataset with each value of `other` that has its key.

        Args:
            other: The right side.
            how: "inner"; "left", "right" or "full", which give None for an absent side; or "semi" or "anti", which
                give the pairs of this dataset that have, or do not have, a match.
            broadcast: Give the result in this dataset's order instead of key order, with no shuffle: each worker loads
                `other`. Without it, a small side is broadcast only where that cannot change a result.
        """
        if how not in _JOIN_TYPES:
            raise ValidationError(f"how must be one of {', '.join(_JOIN_TYPES)}, not {truncated_repr(how)}")
        inputs = self._get_operands("join", other)
        if not broadcast:
            return self._derive_dataset(logical.Join(inputs, "join", how), other)
        if how == "right" or how == "full":
            raise ValidationError(f"a {how} join cannot be broadcast, because no task sees all of the left side")
        return self._derive_dataset(logical.BroadcastJoin(inputs, how), other)

    def cogroup(self, other: Dataset) -> Dataset:
        """Give `(key, (values, other_values))`, as `Values`, for each key of this dataset or of `other`."""
        return self._derive_dataset(logical.Join(self._get_operands("cogroup", other), "cogroup", "cogroup"), other)

    def union(self, other: Dataset) -> Dataset:
        """Give the elements of this dataset, and then those of `other`."""
        return self._derive_dataset(logical.Union(self._get_operands("union", other)), other)

    def distinct(self, key: ElementFunction | None = None) -> Dataset:
        """Keep the first element with each `key(element)`, in key order. By default the key is the element."""
        pairs = self._append_step(StepKind.KEY_BY, compute_identity if key is None else key, label="distinct")
        step = Step(StepKind.REDUCE_BY_KEY, keep_first, label="distinct")
        return self._derive_dataset(logical.Reduce((pairs._node,), "distinct", step)).values()

    def sort(self, key: ElementFunction | None = None, descending: bool = False) -> Dataset:
        """Sort by `key(element)`, or by the elements. Equal ones keep their order, also if `descending`."""
        pairs = self._append_step(StepKind.KEY_BY, keep_element if key is None else key, label="sort")
        return self._derive_dataset(logical.SortByKey((pairs._node,), "sort", bool(descending))).values()

    def shuffle(self, seed: int) -> Dataset:
        """Permute the elements at random. The permutation depends only on `seed` and the number of elements."""
        pairs = logical.KeyByPriority((self._node,), validate_integer("seed", seed))
        return self._derive_dataset(logical.SortByKey((pairs,), "shuffle")).values()

    def sample(self, fraction: float, seed: int) -> Dataset:
        """Keep each element with probability `fraction`. The choice depends only on `seed` and the element's index."""
        if not isinstance(fraction, Real) or not 0 <= float(fraction) <= 1:
            raise ValidationError(f"fraction must be a number from 0 to 1, not {truncated_repr(fraction)}")
        return self._derive_dataset(logical.Sample((self._node,), float(fraction), validate_integer("seed", seed)))

    def limit(self, n: int) -> Dataset:
        """Keep the first `n` elements."""
        return self._derive_dataset(logical.Limit((self._node,), validate_integer("n", n, minimum=0)))

    def apply(self, job: Chain) -> Dataset:
        """Run `job`, a `Job` or a chain without formats, on this dataset's pairs, and give its output pairs."""
        if not isinstance(job, Chain):
            raise ArgumentTypeError(f"apply takes a Job or a chain, not {truncated_repr(job)}")
        if job.jobs[0].input_format or job.jobs[-1].output_format or any(member.outputs for member in job.jobs):
            raise ValidationError("the job of apply cannot have formats or named outputs. Use Dataset.read and write")
        return self._derive_dataset(logical.Apply((self._node,), job))

    def persist(self, path: Location | None = None) -> Dataset:
        """Return a dataset that stores these elements when it first runs, and reads them from then on.

        Args:
            path: A directory from which a later process reuses the elements, if the code and the inputs are unchanged.
                Otherwise they are stored in scratch space for the lifetime of the returned dataset.
        """
        if path is None:
            return self._derive_dataset(logical.store_elements(self._node, _persist_node))
        directory = validate_path("persist", path)
        if len(self._node.inputs) > 1:  # A directory stores one dataset, and a cogroup has two inputs.
            return self._derive_dataset(logical.Persist((self._node,), directory))
        return self._derive_dataset(
            logical.store_elements(self._node, lambda node: logical.Persist((node,), directory))
        )

    def _append_step(self, kind: StepKind, function: ElementFunction, label: str | None = None) -> Dataset:
        validate_function(label or kind, function)
        return self._derive_dataset(logical.Transform((self._node,), Step(kind, function, label)))

    def _get_operands(self, call_name: str, other: Dataset) -> tuple[logical.Node, logical.Node]:
        if not isinstance(other, Dataset):
            raise ArgumentTypeError(f"{call_name} takes a Dataset, not a {type(other).__name__}")
        return self._node, other._node

    def _derive_dataset(self, node: logical.Node, other: Dataset | None = None) -> Dataset:
        """Return the dataset of `node`, with the settings of this dataset and of the `other` operand."""
        validate_pairs(node)
        if node.code_field and node.variables is None:
            node.variables = VariableSnapshot(getattr(node, node.code_field))
        return Dataset(node, self._conf if other is None else merge_configurations([self._conf, other._conf]))


def _persist_node(node: logical.Node) -> logical.Node:
    return node if isinstance(node, logical.Persist) else logical.Persist((node,), None)


def _is_table(source: object) -> bool:
    return hasattr(type(source), "__arrow_c_stream__")
