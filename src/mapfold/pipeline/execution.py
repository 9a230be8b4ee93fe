"""Plan a set of sinks, and run or explain the plan."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mapfold.api.driver_loader import load_driver
from mapfold.api.graph_runner import run_graph, validate_graph
from mapfold.backends.local.pool_cache import warm_workers
from mapfold.conf.configuration import Configuration, build_job_configuration
from mapfold.conf.validation import validate_settings
from mapfold.errors import ValidationError
from mapfold.pipeline.configuration import get_overrides, merge_configurations
from mapfold.pipeline.logical import Items, Node, Persist, Read, Sink
from mapfold.pipeline.traversal import sort_topologically

if TYPE_CHECKING:
    from mapfold.driver.result import Result
    from mapfold.pipeline.physical import Stage
    from mapfold.plan.graph import JobGraph


def run_sinks(sinks: Sequence[Sink], conf: Configuration, resume: bool = False) -> list[Result]:
    """Compute `sinks` together with the settings `conf`, and return the result of each."""
    spooling_nodes = [node for node in sort_topologically(sinks) if _is_spooling_node(node)]
    if not spooling_nodes:
        return _run_plan(sinks, conf, resume)
    # An iterator is stored by a run of its own, so that it is not lost if a user's function then fails.
    with warm_workers():
        for node in spooling_nodes:
            _consume_items(node.inputs[0])
            _run_plan([Sink((node,))], conf, resume=False)
        return _run_plan(sinks, conf, resume)


def _is_spooling_node(node: Node) -> bool:
    return isinstance(node, Persist) and any(
        isinstance(source, Items) and source.is_single_use for source in node.inputs
    )


def _consume_items(source: Node) -> None:
    assert isinstance(source, Items)
    if source.is_consumed:
        raise ValidationError("a failed run has consumed part of this dataset's iterator. Create the dataset again")
    source.is_consumed = True


def _run_plan(sinks: Sequence[Sink], conf: Configuration, resume: bool) -> list[Result]:
    optimized_sinks, stages, graph = _compile_plan(sinks, conf)
    results = run_graph(graph, resume=resume)
    # The user's nodes come last, and so replace the optimizer's copies of them.
    nodes = [*sort_topologically(optimized_sinks), *sort_topologically(sinks)]
    persisted_nodes = {node.identity: node for node in nodes if isinstance(node, Persist)}
    for index, stage in enumerate(stages):
        if stage.persist is not None and index in results:  # A step is skipped if only reused steps need it.
            persisted_nodes[stage.persist.identity].store_result(results[index])
    step_indices: dict[Node | None, int] = {stage.sink: index for index, stage in enumerate(stages)}
    return [results[step_indices[sink]] for sink in optimized_sinks]


def _compile_plan(sinks: Sequence[Sink], conf: Configuration) -> tuple[list[Node], list[Stage], JobGraph]:
    """Return the optimized `sinks`, their stages and their graph. The workers start before the planner loads Arrow."""
    conf = merge_configurations([get_overrides(), conf])
    job_conf = build_job_configuration(conf, Configuration())
    validate_settings(job_conf)
    with load_driver(job_conf, [node.locations for node in sort_topologically(sinks) if isinstance(node, Read)]):
        from mapfold.pipeline.lowering import lower_stages
        from mapfold.pipeline.optimizer import optimize_plan
        from mapfold.pipeline.planner import plan_stages

        optimized_sinks = optimize_plan(sinks, conf)
        stages = plan_stages(optimized_sinks, conf)
        return optimized_sinks, stages, lower_stages(stages, conf)


def validate_sink(sink: Sink) -> None:
    """Raise the error with which a run of `sink` would be rejected, if any. Run nothing."""
    validate_graph(_compile_plan([sink], Configuration())[-1])


def iter_elements(node: Node, conf: Configuration) -> Iterator[Any]:
    """Compute `node` with the settings `conf` unless it is persisted, and return an iterator over its elements."""
    result = node.result if isinstance(node, Persist) else None
    if result is None:
        [result] = run_sinks([Sink((node,))], conf)
    return result.read() if node.has_pairs else (value for _, value in result.read())


def explain_node(node: Node, conf: Configuration) -> str:
    """Describe the jobs that would compute `node` with the settings `conf`."""
    from mapfold.pipeline.explain import explain_stages
    from mapfold.pipeline.optimizer import optimize_plan
    from mapfold.pipeline.planner import plan_stages

    conf = merge_configurations([get_overrides(), conf])
    return explain_stages(plan_stages(optimize_plan([Sink((node,))], conf), conf))
