"""Convert jobs to the steps of a `JobGraph`, and run a graph. Like `job`, this module imports the driver lazily."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mapfold.api.driver_loader import load_driver
from mapfold.conf.configuration import Configuration
from mapfold.driver.signals import exit_on_signals

if TYPE_CHECKING:
    from mapfold.api.job import Job
    from mapfold.driver.result import Result
    from mapfold.plan.graph import JobGraph, JobRequest


def build_job_requests(
    jobs: Sequence[Job], inputs: object = (), overrides: Configuration | None = None
) -> list[JobRequest]:
    """Validate `jobs` for one run, with the command line's `overrides`, and start workers for `inputs`."""
    overrides = Configuration() if overrides is None else overrides
    confs = [job._build_configuration(overrides) for job in jobs]
    with load_driver(confs[0], inputs):
        from mapfold.api.run_request import build_job_request

        return [build_job_request(job, conf, overrides) for job, conf in zip(jobs, confs, strict=True)]


def validate_graph(graph: JobGraph, resume: bool = False) -> None:
    """Raise if `graph` would be rejected at submission, and run nothing."""
    from mapfold.driver.submission import RunSubmission

    RunSubmission(graph, resume, is_remote=False).discard()


def run_graph(graph: JobGraph, resume: bool = False) -> dict[int, Result]:
    """Run `graph`, and return the result of each step that has one, by index. `resume` is as for `Job.run`."""
    from mapfold.driver.handle import JobHandle

    with exit_on_signals():
        return JobHandle(graph, resume)._wait_for_results()
