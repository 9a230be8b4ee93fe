"""Run one job of a check on the real engine, with its scratch files and history in a temporary directory."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import get_scratch_parent
from mapfold.counters import CounterValues
from mapfold.driver.handle import JobHandle
from mapfold.driver.map_planner import Input
from mapfold.driver.signals import exit_on_signals
from mapfold.history.orphans import create_temporary_directory, remove_orphaned_directories
from mapfold.history.redaction import redact_exceptions
from mapfold.plan.graph import JobGraph, JobRequest, StepInput, StepSpec
from mapfold.records.scratch_files import CorruptBlockError, annotate_scratch_errors

Pairs = list[tuple[Any, Any]]
# Pairs by output name. The main output's name is None.
OutputsByName = dict[str | None, Pairs]

_DECLARED_CLASS = re.compile(r"mapreduce\.(job|map)\.output\.(key|value)\.class")
_PART_FILE_NAME = re.compile(r"(.+)-[mr]-\d+")


class TrialResult(NamedTuple):
    """The `outputs` and `counters` of one run on the sample."""

    outputs: OutputsByName
    counters: CounterValues


def copy_conf_with(conf: Configuration, changes: Mapping[str, object]) -> Configuration:
    conf_copy = Configuration(conf)
    for name, value in changes.items():
        conf_copy[name] = value
    return conf_copy


def drop_declared_classes(job: JobRequest) -> JobRequest:
    """Return `job` without its declared key and value classes, which apply only to the chain's output."""
    conf = Configuration(job.conf)
    for name in list(filter(_DECLARED_CLASS.fullmatch, conf)):
        del conf[name]
    return job._replace(conf=conf)


def make_map_only(job: JobRequest) -> JobRequest:
    return drop_declared_classes(job._replace(conf=copy_conf_with(job.conf, {settings.REDUCES.name: 0})))


@contextmanager
def open_trial_directory(confs: Sequence[Configuration], locations: Iterable[object]) -> Iterator[Path]:
    """Yield a temporary directory for trials, and redact the secrets of `confs` and `locations` from exceptions."""
    remove_orphaned_directories(confs[0])
    scratch_parent = Path(get_scratch_parent(confs[0]))
    with exit_on_signals(), redact_exceptions(confs, locations):
        with annotate_scratch_errors(scratch_parent):
            scratch_parent.mkdir(parents=True, exist_ok=True)
            temporary_directory = create_temporary_directory("check", scratch_parent)
        with temporary_directory:
            yield Path(temporary_directory.name)


def make_trial_settings(check_directory: Path, uses_jit: bool = False) -> dict[str, object]:
    """Return the settings of a quiet local run without retries, whose files are all in `check_directory`."""
    return {
        settings.FRAMEWORK.name: "local",  # The sample is small, and in the driver's memory.
        settings.LOCAL_DIR.name: check_directory,
        settings.HISTORY_DIR.name: check_directory / "history",
        settings.QUIET.name: True,
        settings.jit.MODE.name: "on" if uses_jit else "off",
        settings.MAP_ATTEMPTS.name: 1,
        settings.REDUCE_ATTEMPTS.name: 1,
    }


def run_trial(
    job: JobRequest,
    inputs: Sequence[Input],
    check_directory: Path,
    uses_jit: bool = False,
    row_limit: int | None = None,
) -> TrialResult:
    """Run `job` on `inputs`. Raise `JobFailed` at the first failure, since a retry could hide an intermittent one."""
    conf = copy_conf_with(job.conf, make_trial_settings(check_directory, uses_jit))
    step = StepSpec(job._replace(conf=conf), list(map(StepInput, inputs)), row_limit=row_limit)
    result = JobHandle(JobGraph([step])).wait()
    outputs: OutputsByName = {None: list(result.read())}
    for output_directory in check_directory.glob(f"*/{result.steps[0].job_id}-output"):
        matches = (
            _PART_FILE_NAME.fullmatch(path.relative_to(output_directory).as_posix())
            for path in output_directory.rglob("*")
        )
        for name in sorted({match[1] for match in matches if match} - {settings.BASENAME.get_value(conf)}):
            with suppress(CorruptBlockError, ValueError):  # A side file that is named like a part file.
                outputs[name] = list(result.read(name))
    return TrialResult(outputs, result.counters)
