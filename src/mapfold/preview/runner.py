"""Run each stage of a job on a small sample, in a real worker, so that the driver's objects stay unchanged.

Each stage is a separate trial on the output of the previous one. The user's mapper and reducer therefore run once.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mapfold.backends.local.pool_cache import warm_workers
from mapfold.check.sample import InputSample
from mapfold.check.sampler import sample_inputs, sample_pairs
from mapfold.check.trial_runner import (
    Pairs,
    copy_conf_with,
    drop_declared_classes,
    make_map_only,
    open_trial_directory,
    run_trial,
)
from mapfold.conf import settings
from mapfold.conf.settings.check import COMBINE_PASSES, SAMPLE_RECORDS
from mapfold.counters import CounterValues, merge_counters
from mapfold.driver.map_planner import Input
from mapfold.errors import JobFailed, JobKilled
from mapfold.plan.graph import JobGraph, JobRequest
from mapfold.preview.report import SHOWN_VALUE_COUNT, GroupSample, Preview, PreviewStep
from mapfold.task.operators import resolve_shuffle_operators
from mapfold.task.values import Values
from mapfold.udf.base import UserCode

_MAX_STAGE_PAIRS = 20_000  # A mapper may generate any number of pairs from one record.


def build_preview(graph: JobGraph, record_count: int, row_count: int) -> Preview:
    """Run the chain `graph` on up to `record_count` input records. The preview displays `row_count` rows."""
    jobs = [*(drop_declared_classes(step.job) for step in graph.steps[:-1]), graph.steps[-1].job]
    with warm_workers(), open_trial_directory(graph.confs, graph.list_locations()) as directory:
        runner = _PreviewRunner(directory)
        try:
            runner.run_chain(jobs, list(graph.iter_external_inputs()), record_count)
        except JobKilled:
            raise
        except JobFailed as error:
            runner.steps[-1].failure = error.failure
    return Preview(runner.steps, merge_counters(runner.counter_sets), runner.is_full_input, row_count)


class _PreviewRunner:
    """Runs trials in `directory`, and records each stage in `steps` as it completes."""

    def __init__(self, directory: Path) -> None:
        self.steps: list[PreviewStep] = []
        self.counter_sets: list[CounterValues] = []
        self.is_full_input = False
        self._directory = directory

    def run_chain(self, jobs: Sequence[JobRequest], inputs: Sequence[Input], record_count: int) -> None:
        pairs: Pairs = []
        for index, job in enumerate(jobs):
            is_map_only = settings.REDUCES.get_value(job.conf) == 0
            self.steps.append(PreviewStep(settings.JOB_NAME.get_value(job.conf) or "job", is_map_only))
            samples = [sample_pairs([pairs], None)] if index else self._sample_inputs(job, inputs, record_count)
            pairs = self._run_stages(self.steps[-1], job, samples)

    def _sample_inputs(self, job: JobRequest, inputs: Sequence[Input], record_count: int) -> list[InputSample]:
        conf = copy_conf_with(job.conf, {SAMPLE_RECORDS.name: record_count})
        samples = sample_inputs(job._replace(conf=conf), inputs, self._directory)
        self.is_full_input = all(sample.is_full_input for sample in samples)
        return samples

    def _run_stages(self, step: PreviewStep, job: JobRequest, samples: Sequence[InputSample]) -> Pairs:
        """Fill in the stages of `step` by running `job` on `samples`, and return the job's output."""
        batches = (batch for sample in samples for segment in sample.segments for batch in segment.batches)
        step.records = [pair for batch in batches for pair in batch]
        map_job = job if step.is_map_only else make_map_only(job._replace(code=UserCode(job.code.mapper)))
        step.map_output = self._run_stage(step, map_job, samples)
        if step.is_map_only:
            return step.map_output
        reduce_job = _remove_map_phase(job)
        map_output = [sample_pairs([step.map_output], None)]
        group_job = drop_declared_classes(reduce_job._replace(code=reduce_job.code._replace(reducer=_sample_group)))
        groups = run_trial(group_job, [map_output[0].to_large_splits()], self._directory).outputs[None]
        step.groups = [(key, GroupSample(*fields)) for key, fields in groups]
        step.results = self._run_stage(step, reduce_job, map_output)
        return step.results

    def _run_stage(self, step: PreviewStep, job: JobRequest, samples: Sequence[InputSample]) -> Pairs:
        """Run `job` on `samples`, add its named outputs to `step`, and return its main output."""
        inputs = [sample.to_large_splits() for sample in samples]
        outputs, counters = run_trial(job, inputs, self._directory, row_limit=_MAX_STAGE_PAIRS)
        self.counter_sets.append(counters)
        self.is_full_input &= len(outputs[None]) < _MAX_STAGE_PAIRS
        for name, pairs in outputs.items():
            if name is not None:
                step.named_outputs.setdefault(name, []).extend(pairs)
        return outputs[None]


def _remove_map_phase(job: JobRequest) -> JobRequest:
    """Return the job that reduces the map output of `job` in one task, after exactly one pass of its combiner."""
    has_combiner = resolve_shuffle_operators(job.code).has_user_combiner
    code = job.code._replace(mapper=None, combiner=job.code.combiner if has_combiner else None, partitioner=None)
    conf = copy_conf_with(job.conf, {settings.REDUCES.name: 1, COMBINE_PASSES.name: 1})
    return job._replace(code=code, conf=conf)


def _sample_group(key: Any, values: Values) -> Iterator[tuple[Any, tuple[int, list[Any]]]]:
    yield key, (len(values), values[:SHOWN_VALUE_COUNT])
