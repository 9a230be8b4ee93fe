"""The calls that run a dataset."""

from __future__ import annotations  # `inspect.signature` must not evaluate the names that are imported for typing.

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from mapfold.conf.configuration import Configuration
from mapfold.display.view import DEFAULT_ROW_COUNT, Displayable, Section, View, show_view, tabulate_elements
from mapfold.errors import ArgumentTypeError, ValidationError, truncated_repr
from mapfold.pipeline import logical
from mapfold.pipeline.arguments import validate_integer, validate_path
from mapfold.pipeline.configuration import merge_configurations
from mapfold.pipeline.execution import explain_node, iter_elements, run_sinks
from mapfold.pipeline.traversal import sort_topologically
from mapfold.task.fusion.steps import StepKind

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow as pa

    from mapfold.api.job import Location
    from mapfold.commit.base import OverwriteMode
    from mapfold.driver.result import Result
    from mapfold.pipeline.dataset import Dataset

_ONE_TO_ONE_KINDS = StepKind.MAP, StepKind.KEY_BY, StepKind.MAP_VALUES, StepKind.KEYS, StepKind.VALUES
_WRITE_OPTION_NAMES = "format", "overwrite", "resume", "partition_by", "max_file_size", "compression"


class _DatasetActions(Displayable):
    """The part of `Dataset` that computes the plan `node` with the settings `conf`."""

    def __init__(self, node: logical.Node, conf: Configuration) -> None:
        if not isinstance(node, logical.Node):
            raise ArgumentTypeError("create a Dataset with Dataset.read, Dataset.from_items or Dataset.from_arrow")
        self._node = node
        self._conf = conf

    def __repr__(self) -> str:
        return f"<Dataset of {len(sort_topologically([self._node]))} operators>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError("a task cannot use a Dataset. Join with it, or refer to the result of its collect()")

    def __iter__(self) -> Iterator[Any]:
        """Run the dataset, and iterate over its elements from disk."""
        return iter_elements(self._node, self._conf)

    def collect(self) -> list[Any]:
        """Run the dataset, and return its elements. A `Values` becomes a list."""
        return list(self)

    def take(self, n: int) -> list[Any]:
        """Return the first `n` elements, and read no more input than they need."""
        return list(iter_elements(logical.Limit((self._node,), validate_integer("n", n, minimum=0)), self._conf))

    def count(self) -> int:
        """Run the dataset, and return the number of its elements."""
        return sum(partial_count for _, partial_count in self._run_sink(logical.Count).read())

    def to_arrow(self) -> pa.Table:
        """Run the dataset, and return an Arrow table with the columns of its Parquet output."""
        return self._run_sink(logical.Tabulate).to_arrow()

    def to_pandas(self) -> pandas.DataFrame:
        """Run the dataset, and return a pandas DataFrame with the columns of `to_arrow`."""
        return self._run_sink(logical.Tabulate).to_pandas()

    def to_polars(self) -> polars.DataFrame:
        """Run the dataset, and return a Polars DataFrame with the columns of `to_arrow`."""
        return self._run_sink(logical.Tabulate).to_polars()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows of `to_arrow` as an Arrow stream in bounded memory, cast to any `requested_schema`."""
        return self._run_sink(logical.Tabulate).__arrow_c_stream__(requested_schema)

    def write(
        self,
        path: Location,
        format: object = "text",
        overwrite: OverwriteMode = False,
        resume: bool = False,
        partition_by: str | Sequence[str] | None = None,
        max_file_size: int | str | None = None,
        *,
        compression: str | None = None,
    ) -> Result:
        """Run the dataset, and commit its elements to the directory `path`.

        A 2-tuple is written as a job's key and value are, and any other element as a value without a key. In a table,
        a dict is a row, and an element without fields fills the column `value`.

        Args:
            path: The directory to create.
            format: An `OutputFormat` or its name.
            overwrite: Replace `path` if it is a finished job's output. "partitions" replaces only those written.
            resume: Reuse the finished steps and tasks of a failed run to the same output.
            partition_by: The columns whose values name `column=value` subdirectories.
            max_file_size: The size limit of each file, in bytes or as in "256m".
            compression: The name of a codec.

        Returns:
            The result, with the counters of all steps.

        Raises:
            JobFailed: A task failed on its last attempt. No output is committed.
            FileNotFoundError: An input does not exist.
            FileExistsError: `path` exists and cannot be replaced.
        """
        sink = self._create_sink(path, format, overwrite, resume, partition_by, max_file_size, compression)
        return run_sinks([sink], self._conf, resume)[0]

    def explain(self) -> str:
        """Describe the jobs that would run, with the steps that are fused, broadcast and compiled. Run nothing."""
        return explain_node(self._node, self._conf)

    def show(self, n: int = DEFAULT_ROW_COUNT) -> None:
        """Display the first `n` elements as a table, in a notebook or on stdout."""
        show_view(_create_view(self.take(n)))

    def _build_view(self) -> View:
        return self._view

    @cached_property
    def _view(self) -> View:
        """The first elements if they are cheap to compute, and otherwise the plan. IPython requests it twice."""
        node = self._node
        while isinstance(node, logical.Transform) and node.step.kind in _ONE_TO_ONE_KINDS:
            [node] = node.inputs
        if node.inputs:
            return View("Dataset", "not computed: call show() for its first elements", details=self.explain())
        quiet_conf = merge_configurations([Configuration({"mapfold.quiet": True}), self._conf])
        return _create_view(list(iter_elements(logical.Limit((self._node,), DEFAULT_ROW_COUNT), quiet_conf)))

    def _run_sink(self, sink_class: type[logical.Sink]) -> Result:
        return run_sinks([sink_class((self._node,))], self._conf)[0]

    def _create_sink(
        self,
        path: Location,
        format: object = "text",
        overwrite: OverwriteMode = False,
        resume: bool = False,
        partition_by: str | Sequence[str] | None = None,
        max_file_size: int | str | None = None,
        compression: str | None = None,
    ) -> logical.Write:
        names = (partition_by,) if isinstance(partition_by, str) else partition_by or ()
        is_name_list = isinstance(names, Sequence) and all(isinstance(name, str) for name in names)
        if not is_name_list or len(set(names)) < len(names):
            raise ArgumentTypeError(f"partition_by takes distinct column names, not {truncated_repr(partition_by)}")
        path = validate_path("write", path)
        return logical.Write((self._node,), path, format, overwrite, resume, tuple(names), max_file_size, compression)


def _create_view(elements: Sequence[Any]) -> View:
    return View("Dataset", f"first {len(elements)} elements", [Section([tabulate_elements(elements)])])


def write_all(
    outputs: Mapping[Location, Dataset | tuple[Dataset, Mapping[str, Any]]], **options: Any
) -> dict[Location, Result]:
    """Write several datasets in one run, which computes their common steps once and commits the outputs at its end.

    Args:
        outputs: For each path, a dataset, or a dataset and a dict of keyword arguments of `Dataset.write`.
        **options: The keyword arguments of `Dataset.write` that apply to every output that does not set them.

    Returns:
        The result for each path.

    Example:
        >>> write_all({"errors": errors, "totals": (totals, {"format": "csv"})}, overwrite=True)  # doctest: +SKIP
    """
    if not isinstance(outputs, Mapping) or not outputs:
        raise ArgumentTypeError(f"write_all takes a non-empty dict from path to dataset, not {truncated_repr(outputs)}")
    sinks = []
    confs = []
    for path, output in outputs.items():
        match output:
            case _DatasetActions():
                dataset = output
                own_options: Mapping[str, Any] = {}
            case (_DatasetActions(), Mapping()):
                dataset, own_options = output
            case _:
                raise ArgumentTypeError(f"{path} needs a Dataset or (dataset, options), not {truncated_repr(output)}")
        output_options = {**options, **own_options}
        unknown_names = output_options.keys() - set(_WRITE_OPTION_NAMES)
        if unknown_names:
            raise ValidationError(
                f"the options of write are {', '.join(_WRITE_OPTION_NAMES)}, not {min(unknown_names)}"
            )
        sinks.append(dataset._create_sink(path, **output_options))
        confs.append(dataset._conf)
    results = run_sinks(sinks, merge_configurations(confs), resume=any(sink.resume for sink in sinks))
    return dict(zip(outputs, results, strict=True))
