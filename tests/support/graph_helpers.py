"""Build the steps of a `JobGraph` in tests."""

from mapfold import Job
from mapfold.api.graph_runner import build_job_requests
from mapfold.plan.graph import StepInput, StepSpec


def make_step(job, *sources, **options):
    """Return a step of `job` with `options`. Each of `sources` is a `StepInput`, a step's index or an `Input`."""
    [request] = build_job_requests([job or Job(reducers=0)])
    return StepSpec(request, [item if isinstance(item, StepInput) else StepInput(item) for item in sources], **options)


def list_executed_steps(result):
    """Return the names of the steps of `result` that ran a task."""
    return [step.name for step in result.steps if step.reused_maps + step.reused_reduces < step.maps + step.reduces]
