"""Describe the stages of a plan as text."""

from collections.abc import Iterator, Sequence

from mapfold.pipeline import logical
from mapfold.pipeline.lowering import get_stage_name
from mapfold.pipeline.physical import Branch, BroadcastLookup, Operation, PendingShuffle, Stage
from mapfold.pipeline.sources import create_inputs
from mapfold.secret_patterns import mask_secrets
from mapfold.task.fusion.explain import describe_compilation
from mapfold.task.fusion.operators import fuse_steps
from mapfold.task.fusion.steps import StepChain


def explain_stages(stages: Sequence[Stage]) -> str:
    """Return a paragraph for each of `stages`: its inputs, its operations and its output."""
    job_names = {stage: f"job {number}" for number, stage in enumerate(stages, 1)}
    return mask_secrets("\n".join(line for stage in stages for line in _describe_stage(stage, job_names)))


def _describe_stage(stage: Stage, job_names: dict[Stage, str]) -> Iterator[str]:
    yield f"{job_names[stage]}: {'apply' if stage.job else get_stage_name(stage)}"
    for branch in stage.inputs:
        yield f"  {'merge' if branch.is_merged else 'read'} {_describe_origin(branch, job_names)}"
        yield from _describe_operations(branch.operations, job_names)
    if stage.shuffle is not None:
        yield f"  {_describe_shuffle(stage.shuffle)}"
        yield from _describe_operations(stage.reduce_operations, job_names)
    if stage.row_limit is not None:
        yield f"  stop after {stage.row_limit} elements"
    if stage.persist is not None:
        yield "  persist" if stage.persist.path is None else f"  persist in {stage.persist.path}, unless it is current"
    if isinstance(stage.sink, logical.Write):
        yield f"  write {stage.sink.path}"


def _describe_origin(branch: Branch, job_names: dict[Stage, str]) -> str:
    if not isinstance(branch.origin, logical.Source):
        return _describe_stored_origin(branch.origin, job_names)
    descriptions = []
    for source_input in create_inputs(branch.origin):
        if source_input.locations is None:
            descriptions.append("memory" if source_input.pairs is None else "pairs")
        else:
            format_name = source_input.format if isinstance(source_input.format, str) else "a format object"
            descriptions.append(f"{', '.join(map(str, source_input.locations))} as {format_name}")
    return "; ".join(descriptions)


def _describe_stored_origin(origin: object, job_names: dict[Stage, str]) -> str:
    return job_names[origin] if isinstance(origin, Stage) else "a persisted dataset"


def _describe_shuffle(shuffle: PendingShuffle) -> str:
    node = shuffle.node
    name = node.name
    if isinstance(node, logical.Join) and node.how != "cogroup":
        name = f"{node.how} join"
    if isinstance(node, logical.Aggregate):
        name = f"{name}({node.aggregator!r})"
    return f"{name}, on sorted input" if all(branch.is_merged for branch in shuffle.inputs) else f"shuffle for {name}"


def _describe_operations(operations: Sequence[Operation], job_names: dict[Stage, str]) -> Iterator[str]:
    for operation in operations:
        if isinstance(operation, BroadcastLookup):
            yield f"    broadcast {operation.how} join with {_describe_stored_origin(operation.side, job_names)}"
        elif not isinstance(operation, StepChain):
            yield f"    {operation.name}"
        elif operation.steps:
            prefix = "fused " if len(operation.steps) > 1 else ""
            yield f"    {prefix}{operation.name}: {describe_compilation(fuse_steps(operation))}"
