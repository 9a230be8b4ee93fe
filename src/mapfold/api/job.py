"""`Job` and `Chain`: the definition of a job, and the calls that run it.

This module loads neither NumPy nor Arrow, so that a run can start its workers first. See `load_driver`.
"""

from __future__ import annotations  # `inspect.signature` must not evaluate the names that are imported for typing.

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal

from mapfold.api.driver_loader import load_driver
from mapfold.api.graph_runner import build_job_requests, run_graph, validate_graph
from mapfold.api.script_main import argument_parser, overrides_of, run_check, run_command, run_preview
from mapfold.backends.local.pool_cache import warm_workers
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration, build_job_configuration
from mapfold.conf.validation import validate_settings
from mapfold.display.view import DEFAULT_ROW_COUNT, is_interactive
from mapfold.driver.console import print_stderr
from mapfold.driver.signals import exit_on_signals
from mapfold.errors import ArgumentTypeError, ValidationError
from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.base import KeyFunction, MapperCode, PartitionerCode, ReducerCode, UserCode
from mapfold.udf.validation import validate_user_code

if TYPE_CHECKING:
    from mapfold.check.report import CheckReport
    from mapfold.commit.base import OverwriteMode
    from mapfold.driver.handle import JobHandle
    from mapfold.driver.map_planner import Input
    from mapfold.driver.result import Result
    from mapfold.formats.input import InputFormat
    from mapfold.formats.output import OutputFormat
    from mapfold.plan.graph import JobGraph
    from mapfold.preview.report import Preview

type Location = str | os.PathLike[str]
type Inputs = Location | Input | Result | Iterable[Any]


_PREVIEW_RECORD_COUNT = 200


class Chain:
    """Jobs that run in sequence, each on the output pairs of the previous one. `Job.then` creates a chain.

    Args:
        jobs: The jobs, in execution order.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = tuple(jobs)

    def then(self, following: Chain) -> Chain:
        """Append a job or a chain, which receives this one's output pairs with their types.

        Args:
            following: The job or chain to run next.

        Returns:
            A new chain. The operands are not modified.

        Raises:
            TypeError: `following` is neither a job nor a chain.
            ValueError: This chain has an `output_format`, or `following` has an `input_format`.

        Example:
            >>> from mapfold import reducers
            >>> chain = Job(reducer=reducers.sum).then(Job(mapper=lambda word, count: [(count, word)]))
            >>> len(chain.jobs)
            2
        """
        if not isinstance(following, Chain):
            raise ArgumentTypeError(f"then() takes a Job or a chain, not {following!r}")
        if self.jobs[-1].output_format is not None or following.jobs[0].input_format is not None:
            raise ValidationError(
                "only the first job of a chain has an input_format, and only the last an output_format"
            )
        return Chain([*self.jobs, *following.jobs])

    def run(
        self, inputs: Inputs, output: Location | None = None, *, overwrite: OverwriteMode = False, resume: bool = False
    ) -> Result:
        """Run the job or chain, and wait for it to finish.

        Args:
            inputs: A path, glob, comma-separated list, `Input` or previous `Result`, or a list of these.
            output: The directory to create. If None, the output pairs are retained for `result.read()`.
            overwrite: Replace `output` if it is a finished job's output. `"partitions"` replaces only the partitions
                that the job writes.
            resume: Reuse the finished steps and tasks of a failed run to the same output.

        Returns:
            The result, with the counters and access to the output pairs.

        Raises:
            JobFailed: A task failed on its last attempt, or the job was killed. No output is committed.
            FileNotFoundError: An input does not exist.
            FileExistsError: `output` exists and cannot be replaced.
            ValueError: A setting or an argument is invalid.

        Example:
            >>> from mapfold import Input, reducers
            >>> job = Job(reducer=reducers.sum)
            >>> list(job.run(Input(pairs=[("a", 1), ("b", 5), ("a", 2)])).read())
            [('a', 3), ('b', 5)]
        """
        return _run_chain(self._build_graph(inputs, output, overwrite), resume)

    def submit(
        self, inputs: Inputs, output: Location | None = None, *, overwrite: OverwriteMode = False, resume: bool = False
    ) -> JobHandle:
        """Start the job or chain, and return without waiting for it.

        Args:
            inputs: As for `run`.
            output: As for `run`.
            overwrite: As for `run`.
            resume: As for `run`.

        Returns:
            A handle that reports progress, and waits for or kills the job.

        Raises:
            OSError: An input is missing, or `output` cannot be created.
            ValueError: A setting or an argument is invalid.

        Example:
            >>> handle = Job().submit("books", "sorted")  # doctest: +SKIP
            >>> result = handle.wait()  # doctest: +SKIP
        """
        return _submit_chain(self._build_graph(inputs, output, overwrite), resume)

    def check(self, inputs: Inputs) -> CheckReport:
        """Test on a sample that the output depends on neither the split size, the combiner passes nor the run.

        The sample runs with zero, one and three combiner passes, at two split sizes, and twice without variation.
        No output is written.

        Args:
            inputs: As for `run`.

        Returns:
            A report, which is true if no variation changed the output.

        Raises:
            JobFailed: The job fails on the sample in every variation.
            OSError: An input is missing or unreadable.
            ValueError: A setting or an argument is invalid.

        Example:
            >>> from mapfold import reducers
            >>> assert Job(reducer=reducers.count).check("books")  # doctest: +SKIP
        """
        return _check_chain(self._build_graph(inputs))

    def preview(
        self, inputs: Inputs, *, records: int = _PREVIEW_RECORD_COUNT, rows: int = DEFAULT_ROW_COUNT
    ) -> Preview:
        """Run a small sample, and show its input records, map output, groups and results side by side.

        No output is written. A failure is shown beside its record, and is not raised.

        Args:
            inputs: As for `run`.
            records: The maximum number of input records in the sample.
            rows: The number of rows to show for each stage.

        Returns:
            The preview, which a notebook or an interactive prompt displays. In a script, it is also printed on stderr.

        Raises:
            OSError: An input is missing.
            ValueError: A setting or an argument is invalid.

        Example:
            >>> Job(mapper=lambda offset, line: [(len(line), line)]).preview("books")  # doctest: +SKIP
        """
        for name, count in ("records", records), ("rows", rows):
            if not isinstance(count, int) or count < 1:
                raise ValidationError(f"{name}= must be a positive integer, not {count!r}")
        graph = self._build_graph(inputs, overrides=Configuration({settings.WORKERS.name: 1}))
        preview = _preview_chain(graph, records, rows)
        if not is_interactive() and not settings.QUIET.get_value(graph.confs[0]):
            print_stderr(str(preview))
        return preview

    def main(
        self,
        args: Sequence[str] | Namespace | None = None,
        *,
        inputs: Callable[[list[str], Configuration], Inputs] | None = None,
    ) -> Result:
        """Run as the command `[-D NAME=VALUE]... IN... OUT [--overwrite] [--resume] [--check] [--preview] [--json]`.

        `--help` prints the script's docstring.

        Args:
            args: The command-line arguments, or a namespace from `argument_parser()`. By default, `sys.argv[1:]`.
            inputs: A function `inputs(paths, conf)` that receives IN and the settings of the options, and returns the
                job's inputs. It may run other jobs first.

        Returns:
            The result, if the job succeeded.

        Raises:
            SystemExit: The job was rejected, failed or was interrupted, or `--check` or `--preview` has finished.

        Example:
            >>> if __name__ == "__main__":
            ...     Job().main()  # doctest: +SKIP
        """
        parser = argument_parser(description=sys.modules["__main__"].__doc__)
        options = args if isinstance(args, Namespace) else parser.parse_intermixed_args(args)

        def build_graph(output: str | None, overwrite: OverwriteMode) -> JobGraph:
            job_inputs = options.inputs
            if inputs is not None:
                # A dry run rejects OUT before the other jobs run, and while an IN inside OUT is still detectable.
                _validate_locations(
                    self._build_graph(options.inputs, output, overwrite, overrides_of(options)), options.resume
                )
                job_inputs = inputs(options.inputs, overrides_of(options))
            return self._build_graph(job_inputs, output, overwrite, overrides_of(options))

        # A signal must unwind the stack between the jobs too, so that their results are deleted.
        with exit_on_signals(), warm_workers() if inputs else nullcontext():
            if options.check:
                run_check(lambda: _check_chain(build_graph(None, False)), options.json)
            if getattr(options, "mapfold_preview", False):  # The script's own `--preview` may have replaced it.
                run_preview(lambda: _preview_chain(build_graph(None, False)), options.json)
            return run_command(
                lambda: _run_chain(build_graph(options.output, options.overwrite), options.resume), options.json
            )

    def _build_graph(
        self,
        inputs: Inputs,
        output: Location | None = None,
        overwrite: OverwriteMode = False,
        overrides: Configuration | None = None,
    ) -> JobGraph:
        """Validate the arguments of a run, and apply the command line's `overrides` to each job."""
        job_requests = build_job_requests(self.jobs, inputs, overrides)
        with load_driver(job_requests[0].conf, inputs):  # The prespawned workers exit if an argument is invalid.
            from mapfold.api.run_request import build_chain

            return build_chain(job_requests, inputs, output, overwrite)


def _submit_chain(graph: JobGraph, resume: bool) -> JobHandle:
    from mapfold.driver.handle import JobHandle

    return JobHandle(graph, resume)


def _run_chain(graph: JobGraph, resume: bool) -> Result:
    [result] = run_graph(graph, resume).values()
    return result


def _validate_locations(graph: JobGraph, resume: bool) -> None:
    """Raise if the chain `graph`, with its input paths read as text, would be rejected at submission."""
    for job_input in graph.iter_external_inputs():
        job_input.format = "text"
    validate_graph(graph, resume)


def _check_chain(graph: JobGraph) -> CheckReport:
    from mapfold.check.checker import check_determinism

    return check_determinism(graph)


def _preview_chain(
    graph: JobGraph, record_count: int = _PREVIEW_RECORD_COUNT, row_count: int = DEFAULT_ROW_COUNT
) -> Preview:
    from mapfold.preview.runner import build_preview

    return build_preview(graph, record_count, row_count)


class Job(Chain):
    """A MapReduce job. An instance stores no run state, and so can run any number of times.

    Args:
        mapper: `mapper(key, value)`, a `Mapper`, or a `batch` function. By default, the identity.
        combiner: Like `reducer`, but runs on the map side, any number of times.
        reducer: `reducer(key, values)`, a `Reducer`, a `batch` function, or one of `mapfold.reducers`.
        reducers: The number of partitions, as in Hadoop; 0 for a map-only job. If unset, the output is totally
            ordered. "auto" does the same, and also runs a reducer that may be stateful in parallel.
        input_format: An `InputFormat` or its name.
        output_format: An `OutputFormat` or its name.
        outputs: The formats of the named outputs (`context.output(name)`) that differ from `output_format`.
        partitioner: `partitioner(key, count)`, which returns a partition number, or a name. Applies when `reducers` is
            above 1.
        sort_key: A key function that orders the keys. Without `group_key`, keys that are equal under it form one group.
        group_key: A key function that groups the keys. The reducer receives its result as the key.
        sort_values: True or a key function, to sort each key's values. Otherwise they are in input order.
        name: The job's name in the progress display and the history.
        conf: Properties. The other arguments override them, and `-D` overrides both.

    Raises:
        TypeError: A function has the wrong signature, or an argument has the wrong type.
        ValueError: `reducers` is neither a non-negative integer nor "auto".

    Example:
        >>> from mapfold import reducers
        >>> def tokenize_line(offset, line):
        ...     for word in line.split():
        ...         yield word, 1
        >>> job = Job(mapper=tokenize_line, reducer=reducers.sum)
        >>> result = job.run("books", "counts")  # doctest: +SKIP
    """

    def __init__(
        self,
        *,
        mapper: MapperCode | None = None,
        combiner: ReducerCode | None = None,
        reducer: ReducerCode | None = None,
        reducers: int | Literal["auto"] | None = None,
        input_format: InputFormat | type[InputFormat] | str | None = None,
        output_format: OutputFormat | type[OutputFormat] | str | None = None,
        outputs: Mapping[str, OutputFormat | str] | None = None,
        partitioner: PartitionerCode | str | None = None,
        sort_key: KeyFunction | str | None = None,
        group_key: KeyFunction | None = None,
        sort_values: KeyFunction | bool = False,
        name: str | None = None,
        conf: Mapping[str, object] | None = None,
    ) -> None:
        self.code = UserCode(mapper, combiner, reducer, partitioner, sort_key, group_key, sort_values or False)
        validate_user_code(self.code)
        if callable(reducers) or isinstance(reducers, Aggregator):
            raise ArgumentTypeError("reducers= is the number of partitions; did you mean reducer=?")
        if isinstance(conf, str | os.PathLike):
            raise ArgumentTypeError(
                "conf= is a dict or a Configuration. To read an XML file, use Configuration.add_resource"
            )
        self.input_format = input_format
        self.output_format = output_format
        self.outputs = dict(outputs or {})
        self.conf = Configuration(conf)
        if reducers is not None:
            self.conf[settings.REDUCES.name] = reducers
            settings.REDUCES.get_value(self.conf)  # Parsing validates the value.
        if name is not None:
            self.conf[settings.JOB_NAME.name] = name

    @property
    def jobs(self) -> tuple[Job, ...]:  # type: ignore[override]
        """The job itself, as a chain of one."""
        return (self,)

    def _build_configuration(self, overrides: Configuration) -> Configuration:
        """Build and validate the configuration of a run of this job, with `overrides` applied."""
        conf = build_job_configuration(self.conf, overrides)
        validate_settings(conf)
        if settings.JOB_NAME.name not in conf:
            function = self.code.mapper or self.code.reducer
            conf[settings.JOB_NAME.name] = getattr(function, "__name__", type(function).__name__) if function else "job"
        return conf
