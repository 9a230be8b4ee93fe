"""Run the variations of a check, and derive its findings.

Each step of a chain is varied in isolation, on the baseline output of the previous step. If the step's output changes,
the remaining steps run on it, since a later step may cancel the difference, as a reducer does for partial sums.
"""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mapfold.check import diagnosis
from mapfold.check.comparison import FloatTolerance, InexactNumber, find_differences, iter_atoms
from mapfold.check.report import CheckFinding, CheckReport, FindingKind, KeyDifference
from mapfold.check.sample import InputSample
from mapfold.check.sampler import sample_inputs, sample_pairs
from mapfold.check.trial_runner import (
    OutputsByName,
    Pairs,
    TrialResult,
    copy_conf_with,
    drop_declared_classes,
    make_map_only,
    open_trial_directory,
    run_trial,
)
from mapfold.conf import settings
from mapfold.conf.settings.check import COMBINE_PASSES, SAMPLE_RECORDS
from mapfold.counters import MAPFOLD
from mapfold.errors import JobFailed, JobKilled
from mapfold.history.redaction import SecretRedactor
from mapfold.plan.graph import JobGraph, JobRequest
from mapfold.records.pickling import dumps
from mapfold.task.combiner import GROUP_SIZE_COUNTER_NAMES
from mapfold.task.operators import find_mutable_state, resolve_shuffle_operators

logger = logging.getLogger(__name__)

_MAX_COMBINER_PASSES = 3
_MAX_EXAMPLES = 5
# A repeated run starts in a later clock tick than the first, which exposes a timestamp in integer seconds.
CLOCK_TICK_S = 1.0
# Between identical runs, only a salted key can change a float sum. A wider tolerance would hide a timestamp.
_REPEAT_TOLERANCE = FloatTolerance(1e-12)

_TrialOutcome = TrialResult | JobFailed


class TrialVariation(NamedTuple):
    """The parameters of one trial: the `combiner_pass_count`, and whether it `has_small_splits` or `uses_jit`."""

    combiner_pass_count: int
    has_small_splits: bool = False
    uses_jit: bool = False

    def format_description(self, has_combiner: bool) -> str:
        if self.uses_jit:
            return "the JIT"
        split_description = "small splits" if self.has_small_splits else "large splits"
        if not has_combiner:
            return split_description
        descriptions = {0: "no combiner pass", 1: "one combiner pass"}
        pass_description = descriptions.get(self.combiner_pass_count, f"{self.combiner_pass_count} combiner passes")
        return f"{pass_description} on {split_description}"


class _OutputChange(NamedTuple):
    """A trial's effect on the chain's final output: the `differences` by key, or the `error` if the chain failed."""

    differences: list[KeyDifference]
    error: str | None = None


def check_determinism(graph: JobGraph) -> CheckReport:
    """Check the chain `graph` on a sample of its inputs. Raise `JobFailed` if the baseline run fails."""
    jobs = [*(drop_declared_classes(step.job) for step in graph.steps[:-1]), graph.steps[-1].job]
    confs = [job.conf for job in jobs]
    locations = graph.list_locations()
    redactor = SecretRedactor(confs, locations)
    with open_trial_directory(confs, locations) as check_directory:
        try:
            samples = sample_inputs(jobs[0], list(graph.iter_external_inputs()), check_directory)
            return _redact_report(_check_chain(jobs, samples, check_directory), redactor)
        except JobFailed as error:  # Omit the error's job id and hints, which refer to deleted files.
            raise type(error)(f"on the sample, {error.args[0]}", redactor.redact_failure(error.failure)) from None


def _check_chain(jobs: Sequence[JobRequest], samples: list[InputSample], check_directory: Path) -> CheckReport:
    steps = [_StepChecker(jobs, 0, samples, check_directory)]
    while len(steps) < len(jobs):
        steps.append(steps[-1].run_next_step(steps[-1].baseline_result.outputs))
    for step in reversed(steps):  # A step is evaluated through the later steps, which must be deterministic.
        step.check_variations(steps[-1].baseline_result.outputs)
        if step.index and any(finding.kind == "nondeterminism" for finding in step.findings):
            step.add_note("the previous steps were not checked")
            break
    return CheckReport(
        records=sum(segment.record_count for sample in samples for segment in sample.segments),
        whole_input=all(sample.is_full_input for sample in samples),
        findings=[finding for step in steps for finding in step.findings],
        notes=[note for step in steps for note in step.notes],
    )


def _wait_for_next_tick(timestamp: float) -> None:
    """Sleep until the clock is in a later tick than `timestamp`."""
    next_tick = (timestamp // CLOCK_TICK_S + 1) * CLOCK_TICK_S
    time.sleep(min(max(next_tick - time.time(), 0), CLOCK_TICK_S))


def _redact_report(report: CheckReport, redactor: SecretRedactor) -> CheckReport:
    redact_text = redactor.redact_text
    findings = [
        replace(
            finding,
            job=redact_text(finding.job),
            cause=redact_text(finding.cause),
            error=finding.error and redact_text(finding.error),
            examples=[
                KeyDifference(redact_text(example.key), redact_text(example.expected), redact_text(example.got))
                for example in finding.examples
            ],
        )
        for finding in report.findings
    ]
    return replace(report, findings=findings, notes=list(map(redact_text, report.notes)))


class _StepChecker:
    """Checks the job at `index` in `jobs`. The constructor runs the baseline, and may raise `JobFailed`.

    Attributes:
        findings: The variations that changed the final output.
        notes: The limitations of the check, for the report.
        baseline_result: The result that each variation is compared with.
    """

    def __init__(
        self, jobs: Sequence[JobRequest], index: int, samples: list[InputSample], check_directory: Path
    ) -> None:
        self.index = index
        self.findings: list[CheckFinding] = []
        self.notes: list[str] = []
        self._jobs = jobs
        self._job = jobs[index]
        self._samples = samples
        self._check_directory = check_directory
        self._is_map_only = settings.REDUCES.get_value(self._job.conf) == 0
        self._has_combiner = resolve_shuffle_operators(self._job.code).has_user_combiner and not self._is_map_only
        job_name = settings.JOB_NAME.get_value(self._job.conf) or "job"
        self._title = f"step {index + 1} ({job_name})" if len(jobs) > 1 else job_name
        self._cached_trials: dict[TrialVariation, _TrialOutcome] = {}
        self._rounding_example: KeyDifference | None = None
        self._baseline_variation = TrialVariation(0)
        if self._has_combiner and isinstance(self._get_trial(self._baseline_variation), JobFailed):
            self._baseline_variation = TrialVariation(1)  # The reducer may accept only the combiner's output type.
        baseline_outcome = self._get_trial(self._baseline_variation)
        if isinstance(baseline_outcome, JobFailed):
            raise baseline_outcome
        self.baseline_result = baseline_outcome
        self._baseline_time = time.time()

    def run_next_step(self, outputs: OutputsByName) -> _StepChecker:
        """Run the next job's baseline on this step's `outputs`, and return that job's checker."""
        sample = sample_pairs([outputs[None]], self._jobs[self.index + 1].code.mapper)
        return _StepChecker(self._jobs, self.index + 1, [sample], self._check_directory)

    def add_note(self, text: str) -> None:
        self.notes.append(f"{self._title}: {text}")

    def check_variations(self, final_outputs: OutputsByName) -> None:
        """Run the variations, and record findings and notes. `final_outputs` is the chain's baseline output."""
        changes = self._find_output_changes(final_outputs)
        # The repeat runs last, so that any change that elapsed time caused in a variation recurs in the repeat.
        _wait_for_next_tick(self._baseline_time)
        repeat_outcome = self._run_variation(self._baseline_variation)
        repeat_change = self._compare_final_outputs(repeat_outcome, final_outputs, _REPEAT_TOLERANCE)
        if repeat_change:
            default_name = "reducer" if self._job.code.reducer else "mapper or a key function"
            cause = self._diagnose_nondeterminism(default_name)
            self._add_finding("nondeterminism", "running the step a second time", repeat_change, cause)
            return
        for kind, (variation, change) in changes.items():
            # If the baseline is already random without affecting the final output, as with salted keys, then a random
            # variation is no evidence.
            is_nondeterministic = False
            if not self._has_different_outcome(self.baseline_result, repeat_outcome):
                second_outcome = self._run_variation(variation)
                is_nondeterministic = self._has_different_outcome(self._get_trial(variation), second_outcome)
            self._diagnose_change(kind, variation, change, is_nondeterministic)
        if not self.findings:
            for text in self._describe_coverage_gaps():
                self.add_note(text)

    def _find_output_changes(
        self, final_outputs: OutputsByName
    ) -> dict[FindingKind, tuple[TrialVariation, _OutputChange]]:
        """Return, for each kind of finding, one variation that changes `final_outputs`."""
        changes: dict[FindingKind, tuple[TrialVariation, _OutputChange]] = {}
        small_split_variation = self._baseline_variation._replace(has_small_splits=True)
        split_change = self._compare_final_outputs(self._get_trial(small_split_variation), final_outputs)
        if split_change:
            changes["combiner" if small_split_variation.combiner_pass_count else "task-state"] = (
                small_split_variation,
                split_change,
            )
        if settings.jit.MODE.get_value(self._job.conf) != "off":
            jit_variation = self._baseline_variation._replace(uses_jit=True)
            jit_change = self._compare_final_outputs(self._get_trial(jit_variation), final_outputs, _REPEAT_TOLERANCE)
            if jit_change:
                changes["jit"] = jit_variation, jit_change
        if not self._has_combiner:
            return changes
        variations = [TrialVariation(0), TrialVariation(1), TrialVariation(_MAX_COMBINER_PASSES)]
        if not split_change:  # Otherwise a change on small splits could not be attributed to the combiner.
            variations.append(TrialVariation(1, has_small_splits=True))
        for variation in variations:
            change = self._compare_final_outputs(self._get_trial(variation), final_outputs)
            if change:
                changes["combiner"] = variation, change
                break
        return changes

    def _diagnose_change(
        self, kind: FindingKind, variation: TrialVariation, change: _OutputChange, is_nondeterministic: bool
    ) -> None:
        """Record a finding for the `change` that `variation` caused, with its likely cause."""
        code = self._job.code
        if is_nondeterministic:
            kind = "nondeterminism"
            cause = self._diagnose_nondeterminism(
                "combiner" if variation.combiner_pass_count else "mapper or the reducer"
            )
        elif kind == "jit":
            cause = diagnosis.JIT_CAUSE
        elif kind == "task-state":
            cause = diagnosis.TASK_STATE_CAUSE
        elif code.reducer is None:
            cause = diagnosis.NO_REDUCER_CAUSE
        else:
            job_without_reducer = drop_declared_classes(self._job._replace(code=code._replace(reducer=None)))
            combiner_output = self._run_partial_job(job_without_reducer, combiner_pass_count=1)
            cause = diagnosis.diagnose_combiner(self._map_output, combiner_output, self.baseline_result.outputs[None])
        if kind == "combiner" and code.sort_values:
            cause += ". Under sort_values a real run skips the combiner, so you can also remove the combiner"
        self._add_finding(kind, f"running with {variation.format_description(self._has_combiner)}", change, cause)

    def _add_finding(self, kind: FindingKind, variation_text: str, change: _OutputChange, cause: str) -> None:
        self.findings.append(
            CheckFinding(
                kind=kind,
                step=self.index + 1,
                job=self._title,
                baseline=self._baseline_variation.format_description(self._has_combiner),
                variation=variation_text,
                cause=cause,
                differing_keys=len(change.differences),
                examples=change.differences[:_MAX_EXAMPLES],
                error=change.error,
            )
        )

    def _describe_coverage_gaps(self) -> Iterator[str]:
        """Yield a note for each property that the sample could not test, and for a tolerated rounding difference."""
        hint = f"Supply more input, or increase {SAMPLE_RECORDS.name}"
        if not any(self.baseline_result.outputs.values()):
            yield f"the step wrote no output, so there was nothing to compare. {hint}"
        single_pass_outcome = self._get_trial(TrialVariation(1)) if self._has_combiner else None
        if isinstance(single_pass_outcome, TrialResult):
            counters = single_pass_outcome.counters.get(MAPFOLD, {})
            if not counters.get(GROUP_SIZE_COUNTER_NAMES[2]):
                yield f"the combiner was not tested: no key had two values. {hint}"
            elif not counters.get(GROUP_SIZE_COUNTER_NAMES[3]):
                yield f"the combiner received no key with three values, so an average of averages is undetected. {hint}"
        unsplittable_samples = [
            sample for sample in self._samples if not any(segment.is_splittable for segment in sample.segments)
        ]
        if any(find_mutable_state(sample.mapper) for sample in unsplittable_samples):
            yield "the split size was not tested: no run would divide the input's splits"
        example = self._rounding_example
        if example:
            yield f"attributed to float rounding: {example.key} has {example.got} instead of {example.expected}"

    def _compare_final_outputs(
        self, outcome: _TrialOutcome, final_outputs: OutputsByName, tolerance: FloatTolerance | None = None
    ) -> _OutputChange | None:
        """Run the rest of the chain on `outcome`, and return the change from `final_outputs`, if any."""
        if isinstance(outcome, JobFailed):
            return _OutputChange([], str(outcome.failure))
        if not self._find_differences(self.baseline_result.outputs, outcome.outputs, tolerance):
            return None
        step = self
        outputs = outcome.outputs
        try:
            while step.index + 1 < len(self._jobs):
                step = step.run_next_step(outputs)
                outputs = step.baseline_result.outputs
        except JobKilled:
            raise
        except JobFailed as error:
            return _OutputChange([], str(error.failure))
        differences = self._find_differences(final_outputs, outputs, tolerance)
        return _OutputChange(differences) if differences else None

    def _find_differences(
        self, expected_outputs: OutputsByName, actual_outputs: OutputsByName, tolerance: FloatTolerance | None
    ) -> list[KeyDifference]:
        """Compare `expected_outputs` with `actual_outputs` within `tolerance`.

        If `tolerance` is None, allow for float rounding, and record an example of a rounding difference.
        """
        if dumps(expected_outputs) == dumps(actual_outputs):
            return []
        if tolerance is not None:
            return find_differences(expected_outputs, actual_outputs, tolerance)
        exact_differences = find_differences(expected_outputs, actual_outputs, FloatTolerance())
        if not exact_differences:
            return []
        differences = find_differences(expected_outputs, actual_outputs, self._rounding_tolerance)
        if not differences:
            self._rounding_example = exact_differences[0]
        return differences

    def _has_different_outcome(self, first_outcome: _TrialOutcome, second_outcome: _TrialOutcome) -> bool:
        if isinstance(first_outcome, TrialResult) and isinstance(second_outcome, TrialResult):
            return bool(self._find_differences(first_outcome.outputs, second_outcome.outputs, _REPEAT_TOLERANCE))
        return type(first_outcome) is not type(second_outcome)

    @cached_property
    def _rounding_tolerance(self) -> FloatTolerance:
        """The error of a sum that should be 0 is proportional to its terms, so the map output sets the scale."""
        atoms = (atom for _, value in self._map_output for atom in iter_atoms(value))
        magnitudes = [abs(atom.value) for atom in atoms if type(atom) is InexactNumber and math.isfinite(atom.value)]
        return FloatTolerance(1e-8, min(1e-10 * max(magnitudes, default=0), 1e-5), allows_last_digit=bool(magnitudes))

    @cached_property
    def _map_output(self) -> Pairs:
        return self._run_partial_job(make_map_only(self._job))

    def _diagnose_nondeterminism(self, default_name: str) -> str:
        """Return a cause that names the mapper if its output changes between runs, and otherwise `default_name`."""
        if self._is_map_only:
            return diagnosis.describe_nondeterminism("mapper")
        first_output = self._map_output
        _wait_for_next_tick(time.time())
        second_output = self._run_partial_job(make_map_only(self._job))
        differences = self._find_differences({None: first_output}, {None: second_output}, _REPEAT_TOLERANCE)
        return diagnosis.describe_nondeterminism("mapper" if differences else default_name)

    def _run_partial_job(self, job: JobRequest, combiner_pass_count: int = 0) -> Pairs:
        """Return the main output of `job`, which is this step without its later phases, or no pairs on a failure."""
        outcome = self._run_variation(TrialVariation(combiner_pass_count), job)
        return outcome.outputs[None] if isinstance(outcome, TrialResult) else []

    def _get_trial(self, variation: TrialVariation) -> _TrialOutcome:
        """Return the outcome of `variation`, which runs only on the first call."""
        if variation not in self._cached_trials:
            self._cached_trials[variation] = self._run_variation(variation)
        return self._cached_trials[variation]

    def _run_variation(self, variation: TrialVariation, job: JobRequest | None = None) -> _TrialOutcome:
        """Run `job`, by default this step's, on the sample under `variation`."""
        logger.debug("step %d: running %s", self.index + 1, variation)
        job = job or self._job
        inputs = [
            sample.to_small_splits() if variation.has_small_splits else sample.to_large_splits()
            for sample in self._samples
        ]
        conf = copy_conf_with(job.conf, {COMBINE_PASSES.name: variation.combiner_pass_count})
        try:
            return run_trial(job._replace(conf=conf), inputs, self._check_directory, variation.uses_jit)
        except JobKilled:
            raise
        except JobFailed as error:
            return error
