"""The results of a successful run and of its steps."""

from __future__ import annotations  # `inspect.signature` must not evaluate the names that are imported for typing.

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mapfold.counters import CounterValues
from mapfold.display.view import Displayable, View
from mapfold.driver.result_view import build_result_view
from mapfold.stats import CompilationNote, FunctionTime

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow as pa

    from mapfold.driver.stored_output import StoredOutput
    from mapfold.formats.output import OutputFormat


@dataclass(frozen=True)
class StepResult:
    """The statistics of one job of a run.

    Attributes:
        job_id: The job's id, for the `mapfold job` commands.
        name: The job's name.
        counters: The sums over its successful attempts, as `{group: {name: value}}`.
        maps: The number of map tasks.
        reduces: The number of reduce tasks.
        reused_maps: The number of map tasks that were recovered from a previous run.
        reused_reduces: The number of reduce tasks that were recovered from a previous run.
        failed_attempts: The number of attempts that failed, timed out or lost their output.
        seconds: The elapsed time.
        note: The reason that the job ran only one reduce task, if parallelism was limited.
        profile: The functions of the profiled tasks, by descending total time.
        event_log: The path of the event log, or None if the history directory was not writable.
        compilation: For each function that the JIT considered, the outcome and any reason against compiling.
    """

    job_id: str
    name: str
    counters: CounterValues
    maps: int
    reduces: int
    reused_maps: int
    reused_reduces: int
    failed_attempts: int
    seconds: float
    note: str | None
    profile: list[FunctionTime]
    event_log: Path | None
    compilation: list[CompilationNote] = field(default_factory=list)


@dataclass(frozen=True)
class Result(Displayable):
    """The result of a successful job or chain, which can be the input of another run.

    Attributes:
        output: The output location, or None if the run had none.
        counters: The sums over all steps, as `{group: {name: value}}`.
        steps: The statistics of each step.
        seconds: The elapsed time since submission.
    """

    output: str | None
    counters: CounterValues
    steps: list[StepResult]
    seconds: float
    _read_pairs: Callable[[str | None], Iterable[tuple[Any, Any]]] = field(repr=False)
    _read_bad_records: Callable[[str], Iterable[dict[str, Any]]] = field(repr=False)
    _stored_output: StoredOutput | None = field(default=None, repr=False)
    _read_tables: Callable[[str | None], Iterable[pa.RecordBatchReader]] | None = field(default=None, repr=False)
    _output_format: OutputFormat | None = field(default=None, repr=False)

    def read(self, name: str | None = None) -> Iterator[tuple[Any, Any]]:
        """Read the output lazily, in order.

        If the run had no output location, keys and values have their original types, and are stored for the lifetime
        of this result. Otherwise they have the types of the output format: text yields strings.

        Args:
            name: The named output to read, or None for the main output.

        Yields:
            Each (key, value) pair.

        Raises:
            InputError: A part file was deleted or overwritten after the job finished.
        """
        yield from self._read_pairs(name)

    def to_arrow(self, name: str | None = None) -> pa.Table:
        """Read the output into an Arrow table, with the columns that Parquet output would have.

        The values have the types that `read` yields: text and CSV give strings.

        Args:
            name: The named output to read, or None for the main output.

        Returns:
            A row for each pair, in order.

        Raises:
            InputError: A part file was deleted or overwritten after the job finished.
            ValueError: The pairs differ in their columns, or a column has no Arrow type.

        Example:
            >>> from mapfold import Input, Job
            >>> Job().run(Input(pairs=[("a", 1)])).to_arrow().to_pylist()  # doctest: +SKIP
            [{'key': 'a', 'value': 1}]
        """
        from mapfold.formats.tables.dataframe_output import collect_table

        return collect_table(self._iter_tables(name))

    def to_pandas(self, name: str | None = None) -> pandas.DataFrame:
        """Read the output into a pandas DataFrame, with the columns of `to_arrow`.

        Args:
            name: The named output to read, or None for the main output.

        Returns:
            A row for each pair. An integer column that contains None has a nullable dtype.
        """
        from mapfold.formats.tables.dataframe_output import convert_to_pandas

        return convert_to_pandas(self.to_arrow(name))

    def to_polars(self, name: str | None = None) -> polars.DataFrame:
        """Read the output into a Polars DataFrame, with the columns of `to_arrow`.

        Args:
            name: The named output to read, or None for the main output.

        Returns:
            A row for each pair.
        """
        from mapfold.formats.tables.dataframe_output import import_dataframe_library

        frame: polars.DataFrame = import_dataframe_library("polars").from_arrow(self.to_arrow(name), rechunk=False)
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows of `to_arrow` as a new Arrow stream, in bounded memory, cast to any `requested_schema`."""
        from mapfold.formats.tables.dataframe_output import open_stream

        return open_stream(lambda: self._iter_tables(None)).__arrow_c_stream__(requested_schema)

    def _iter_tables(self, name: str | None) -> Iterable[pa.RecordBatchReader]:
        if self._read_tables is not None:
            return self._read_tables(name)
        from mapfold.conf.configuration import Configuration
        from mapfold.formats.input import batch_pairs
        from mapfold.formats.tables.record_batches import convert_pairs

        return convert_pairs(batch_pairs(self.read(name), 1 << 20), Configuration())

    def bad_records(self) -> Iterator[dict[str, Any]]:
        """Read the bad records that the run skipped.

        Yields:
            A dict for each record, with the keys `file`, `offset`, `error` and `record`.
        """
        from mapfold.formats.bad_record_files import DIRECTORY

        yield from self._read_bad_records(DIRECTORY)

    def bad_files(self) -> Iterator[dict[str, Any]]:
        """Read the list of the unreadable input files that the run skipped.

        Yields:
            A dict for each file, with the keys `file`, `offset` and `error`.
        """
        from mapfold.formats.bad_record_files import BAD_FILES_DIRECTORY

        yield from self._read_bad_records(BAD_FILES_DIRECTORY)

    def _build_view(self) -> View:
        return build_result_view(self)
