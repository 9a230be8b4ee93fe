"""The result of `job.check()`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

FindingKind = Literal["nondeterminism", "task-state", "combiner", "jit"]


@dataclass(frozen=True)
class KeyDifference:
    """A key whose values differ between two runs.

    Attributes:
        key: The key's repr, with the name of its output if that is a named output.
        expected: The key's values in the baseline, as text.
        got: The key's values in the variation, as text.
    """

    key: str
    expected: str
    got: str


@dataclass(frozen=True)
class CheckFinding:
    """A variation of one step that changed the final output, or made the job fail.

    Attributes:
        kind: "nondeterminism", "task-state", "combiner" or "jit".
        step: The step's number in the chain, from 1.
        job: The step's name.
        baseline: A description of the run that the variation is compared with.
        variation: A description of the variation.
        cause: The likely cause, and the suggested fix.
        differing_keys: The number of keys whose values differ.
        examples: Up to five of those keys.
        error: The failure, if the variation failed.
    """

    kind: FindingKind
    step: int
    job: str
    baseline: str
    variation: str
    cause: str
    differing_keys: int
    examples: list[KeyDifference]
    error: str | None = None

    def format_lines(self) -> Iterator[str]:
        """Yield the lines that describe this finding in the printed report."""
        key_count_text = _format_quantity(self.differing_keys, "key")
        effect = "made the job fail" if self.error else f"changed the answer for {key_count_text}"
        yield f"{self.job}: {self.variation} {effect}"
        yield from (f"  {line}" for line in (self.error or "").splitlines())
        for example in self.examples:
            yield f"  {example.key}: {example.got} instead of {example.expected}"
        yield f"  compared with: {self.baseline}"
        yield f"  likely cause: {self.cause}"


@dataclass(frozen=True)
class CheckReport:
    """The result of `job.check()`. The report is true if no variation changed the output, and has a `str()` form.

    Attributes:
        records: The number of records in the sample.
        whole_input: Whether the sample is the entire input.
        findings: The variations that changed the output or failed.
        notes: The properties that the sample could not test, and any difference that was attributed to float rounding.
    """

    records: int
    whole_input: bool
    findings: list[CheckFinding]
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether there are no findings."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        status = "check passed: one answer" if self.ok else "check failed"
        record_count_text = _format_quantity(self.records, "record")
        sample_description = (
            f"the whole input ({record_count_text})" if self.whole_input else f"a sample of {record_count_text}"
        )
        finding_lines = [line for finding in self.findings for line in finding.format_lines()]
        return "\n".join(
            [f"{status} on {sample_description}", *finding_lines, *(f"note: {note}" for note in self.notes)]
        )


def _format_quantity(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
