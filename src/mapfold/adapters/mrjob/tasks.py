"""The operators that run one step of an mrjob job."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
from mrjob.job import MRJob

from mapfold.adapters.mrjob.combiner import MrjobCombiner
from mapfold.adapters.mrjob.line_formats import join_key_and_value, split_key_fields
from mapfold.adapters.mrjob.overlay import DirectoryOverlay
from mapfold.adapters.mrjob.private_api import StepDescription
from mapfold.adapters.mrjob.script_loader import MrjobScript
from mapfold.adapters.mrjob.substep import Substep, SubstepType
from mapfold.adapters.mrjob.task_environment import ReporterStream, build_mrjob_environment, get_local_copy
from mapfold.adapters.streaming.pipe_operators import iter_group_batches
from mapfold.records.batch import Batch, as_batch
from mapfold.shuffle.grouping import GroupBatch
from mapfold.task.context import OperatorContext
from mapfold.task.input_iterator import InputIterator, RecordBatch
from mapfold.udf.operator import Operator, OutputSink


class MrjobStep(NamedTuple):
    """The parameters with which a task runs one step.

    Attributes:
        script: The script that defines the job.
        job_class: The module name and the qualified name of the job's class.
        version: A fingerprint of the script's other dependencies, which a resumed run compares.
        step_index: The step's index in the job.
        description: mrjob's description of the step.
        arguments: The command-line arguments of each job instance.
        import_path: Additional entries of `sys.path`.
        key_field_count: The number of tab-separated fields in a shuffle key.
        sort_values: The job's SORT_VALUES.
    """

    script: MrjobScript
    job_class: tuple[str, str]
    version: str
    step_index: int
    description: StepDescription
    arguments: list[str]
    import_path: list[str]
    key_field_count: int
    sort_values: bool

    def has_substep(self, substep_type: SubstepType) -> bool:
        return substep_type in self.description

    @contextmanager
    def enter_task_environment(self, context: OperatorContext) -> Iterator[Callable[[SubstepType], Substep]]:
        """Set up the process for the attempt of `context`, and yield a factory of this step's substeps."""
        os.environ.update(build_mrjob_environment(context))  # The worker restores `os.environ` afterwards.
        overlay = DirectoryOverlay(context.scratch_directory / "overlay")
        stderr = ReporterStream(context)
        with overlay.activate(), self.script.install_main_module() as main_module, stderr.redirect_stderr():
            sys.path[:0] = map(os.path.abspath, self.import_path)
            load_job_class = cache(partial(self.script.load_job_class, overlay, main_module, *self.job_class))

            def create_job(substep_type: SubstepType) -> MRJob:
                argv = [f"--step-num={self.step_index}", f"--{substep_type}", *self.arguments]
                path = context.input_file
                if substep_type is SubstepType.MAPPER and self.description.get("input_manifest") and path:
                    argv += [get_local_copy(path, context), path]
                return load_job_class()(argv)

            def create_substep(substep_type: SubstepType) -> Substep:
                return Substep(substep_type, self.description[substep_type], create_job, context, stderr)

            yield create_substep


class StepMapper(Operator):
    """Runs the mapper and the combiner of `step`."""

    def __init__(self, step: MrjobStep) -> None:
        self._step = step

    def run(self, batches: InputIterator[RecordBatch], emit: OutputSink, context: OperatorContext) -> None:
        step = self._step
        input_batches: Iterator[Batch] = map(as_batch, batches)
        write_lines = self._write_shuffle_pairs if step.has_substep(SubstepType.REDUCER) else _write_output_lines
        sink = partial(write_lines, context)
        if not step.has_substep(SubstepType.MAPPER):
            for batch in input_batches:
                sink(split_key_fields(batch.values))
            return
        # The split is known only after the first read.
        input_batches = chain(list(islice(input_batches, 1)), input_batches)
        line_batches = (
            replace(split_key_fields(batch.values), file=batch.file, offsets=batch.offsets) for batch in input_batches
        )
        with step.enter_task_environment(context) as create_substep:
            mapper = create_substep(SubstepType.MAPPER)
            if step.has_substep(SubstepType.COMBINER):
                combiner = MrjobCombiner(create_substep(SubstepType.COMBINER), sink, context, step.sort_values)
                mapper.run(line_batches, combiner.add_batch, accepts_unencoded=True)
                combiner.close()
            else:
                mapper.run(line_batches, sink)
            for _ in input_batches:  # Read the remaining input, so that a corrupt file is detected.
                pass

    def _write_shuffle_pairs(self, context: OperatorContext, lines: Batch) -> None:
        if self._step.key_field_count > 1:
            lines = split_key_fields(join_key_and_value(lines), self._step.key_field_count)
        context.write_batch(lines.keys.view(pa.string()), lines.values)  # A string key is its own sort encoding.


class StepReducer(Operator):
    """Runs the reducer of `step`."""

    def __init__(self, step: MrjobStep) -> None:
        self._step = step

    def run(self, batches: InputIterator[GroupBatch], emit: OutputSink, context: OperatorContext) -> None:
        line_batches = self._iter_line_batches(batches, context.job.budget.batch_bytes)
        with self._step.enter_task_environment(context) as create_substep:
            create_substep(SubstepType.REDUCER).run(line_batches, partial(_write_output_lines, context))

    def _iter_line_batches(self, group_batches: Iterable[GroupBatch], batch_bytes: int) -> Iterator[Batch]:
        for groups in group_batches:
            for batch in iter_group_batches(groups):
                for _, batch_slice in batch.split_by_size(batch_bytes):
                    lines = Batch(batch_slice.keys.view(pa.binary()), batch_slice.values)
                    yield split_key_fields(join_key_and_value(lines)) if self._step.key_field_count > 1 else lines


def _write_output_lines(context: OperatorContext, lines: Batch) -> None:
    context.write_batch(None, join_key_and_value(lines))
