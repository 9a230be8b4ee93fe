"""Divide a logical plan into stages. This is the fusion rule: steps accumulate until a stage boundary needs records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mapfold.conf.configuration import Configuration
from mapfold.jit.proofs.binary_folds import find_binary_fold
from mapfold.pipeline import logical
from mapfold.pipeline.configuration import has_conflicting_properties
from mapfold.pipeline.operators import PriorityAssigner, PrioritySampler, RecordCounter
from mapfold.pipeline.outputs import ElementConverter, PartitionKeyExtractor, create_element_converter
from mapfold.pipeline.physical import Branch, BroadcastLookup, PendingShuffle, Stage
from mapfold.pipeline.traversal import sort_topologically
from mapfold.task.fusion.operators import fuse_steps
from mapfold.task.fusion.steps import Layout, Step, StepChain, StepKind
from mapfold.task.output_combiner import OutputCombiner
from mapfold.udf.operator import Operator

# Each broadcast join holds a table, and each operator adds frames to the task's stack.
_MAX_BROADCAST_COUNT = 4
_MAX_BATCH_STEP_COUNT = 12

# The elements of a node: those of each branch in turn.
type Stream = tuple[Branch, ...]


def get_layout(node: logical.Node) -> Layout:
    """Return the layout in which the elements of `node` are stored."""
    return Layout.PAIR if node.has_pairs else Layout.VALUE


def plan_stages(sinks: Sequence[logical.Node], conf: Configuration) -> list[Stage]:
    """Return the stages that compute `sinks` with the settings `conf`, in topological order."""
    planner = _Planner(conf)
    streams: dict[logical.Node, Stream] = {}
    for node in sort_topologically(sinks):
        streams[node] = planner.plan_node(node, [streams[source] for source in node.inputs])
    return planner.stages


def _discard_element(element: Any) -> None:
    return None


class _Planner:
    """Accumulates the `stages` of a run with the settings `conf`."""

    def __init__(self, conf: Configuration) -> None:
        self.stages: list[Stage] = []
        self._conf = conf

    def plan_node(self, node: logical.Node, inputs: Sequence[Stream]) -> Stream:
        """Return the stream of `node`, given the streams of its `inputs`."""
        match node:
            case logical.Source():
                return (Branch(node, get_layout(node)),)
            case logical.Transform():
                return tuple(self._append_step(branch, node.step) for branch in inputs[0])
            case logical.Union():
                return tuple(branch for stream in inputs for branch in stream)
            case logical.Sample():
                return self._plan_indexed(inputs[0], PrioritySampler(node.fraction, node.seed), Layout.VALUE)
            case logical.KeyByPriority():
                return self._plan_indexed(inputs[0], PriorityAssigner(node.seed), Layout.PAIR)
            case logical.Apply():
                return self._plan_jobs(node, inputs[0])
            case logical.Keyed():
                return self._plan_shuffle(node, inputs)
            case logical.BroadcastJoin():
                return self._plan_broadcast_join(node, *inputs)
            case logical.Persist() if node.result is not None:
                return (Branch(node, get_layout(node)),)
            case logical.Materialize():
                return self._plan_materialization(node, inputs[0])
            case logical.Sink():
                self._plan_sink(node, inputs[0]).sink = node
                return ()
        raise AssertionError(f"no plan for {node!r}")

    def _append_step(self, branch: Branch, step: Step) -> Branch:
        if step.kind is StepKind.MAP_BATCHES:
            batch_step_count = sum(other.kind is StepKind.MAP_BATCHES for other in branch.steps)
            if batch_step_count == _MAX_BATCH_STEP_COUNT:
                branch = self._store_stream([branch], Layout.VALUE, step.name)
        return replace(branch, steps=(*branch.steps, step))

    def _plan_indexed(self, stream: Stream, operator: Operator, layout: Layout) -> Stream:
        """Apply `operator` to the (index, element) records of `stream`. Only stored records have known indices."""
        branch = self._store_stream(stream, Layout.VALUE, operator.name)
        return (replace(branch, with_indices=True).append_operation(operator, layout),)

    def _plan_jobs(self, node: logical.Apply, stream: Stream) -> Stream:
        for job in node.jobs.jobs:
            branches = [branch.fuse_steps(Layout.PAIR, "apply") for branch in stream]
            if job.code.mapper is not None:  # It may have state, and so must be the only operator of its task.
                branches = [
                    self._store_stream([branch], Layout.PAIR, "apply") if branch.operations else branch
                    for branch in branches
                ]
            self.stages.append(Stage(self._to_map_inputs(branches), job=job))
            stream = (Branch(self.stages[-1], Layout.PAIR),)
        return stream

    def _plan_shuffle(self, node: logical.Keyed, inputs: Sequence[Stream]) -> Stream:
        is_tagged = isinstance(node, logical.Reduce) and node.restores_join_order
        layout = Layout.TAGGED_PAIR if is_tagged else Layout.PAIR
        sides: list[Stream] = []
        for source, stream in zip(node.inputs, inputs, strict=True):
            if node.merges_inputs and source.is_sorted:
                sides.append((replace(self._store_stream(stream, layout, node.name, is_sorted=True), is_merged=True),))
            else:
                branches = [_combine_output(branch.fuse_steps(layout, node.name), node) for branch in stream]
                sides.append(self._to_map_inputs(branches))
        shuffle = PendingShuffle(node, tuple(branch for side in sides for branch in side), len(sides[0]))
        if isinstance(node, logical.Reduce):
            return (Branch(shuffle, Layout.PAIR, steps=(node.step,), has_groups=True),)
        return (Branch(shuffle, Layout.PAIR, has_groups=logical.has_lazy_values(node)),)

    def _plan_broadcast_join(self, node: logical.BroadcastJoin, streamed_side: Stream, small_side: Stream) -> Stream:
        side = self._store_stream(small_side, Layout.PAIR, "join").get_stored_origin()
        assert side is not None
        if isinstance(side, Stage) and side.row_limit is not None:  # A side input is entire files.
            side = self._add_stage([Branch(side, Layout.PAIR)])
        branches = []
        for branch in streamed_side:
            broadcast_count = sum(isinstance(operation, BroadcastLookup) for operation in branch.operations)
            if broadcast_count == _MAX_BROADCAST_COUNT:
                branch = self._store_stream([branch], Layout.PAIR, "join")
            lookup = BroadcastLookup(node.how, side)
            branches.append(branch.fuse_steps(Layout.PAIR, "join").append_operation(lookup, Layout.PAIR))
        return tuple(branches)

    def _plan_materialization(self, node: logical.Materialize, stream: Stream) -> Stream:
        layout = get_layout(node)
        if not isinstance(node, logical.Limit | logical.Persist):
            return (self._store_stream(stream, layout, "a shared step", node.is_sorted),)
        stage = self._add_stage([branch.fuse_steps(layout, "store") for branch in stream])
        if isinstance(node, logical.Limit):
            stage.row_limit = node.count
        else:
            stage.persist = node
            stage.is_sorted = node.is_sorted
        return (Branch(stage, layout),)

    def _plan_sink(self, node: logical.Sink, stream: Stream) -> Stage:
        if isinstance(node, logical.Count):
            return self._add_stage(list(map(_count_elements, stream)))
        if isinstance(node, logical.Write):
            converter = create_element_converter(node, self._conf)
            branches = [_convert_elements(branch, converter) for branch in stream]
            if node.partition_by:
                extractor = PartitionKeyExtractor(node.partition_by, converter.has_columns)
                branches = [branch.append_operation(extractor, Layout.PAIR) for branch in branches]
            return self._add_stage(branches)
        if isinstance(node, logical.Tabulate):
            return self._add_stage([_convert_elements(branch, ElementConverter(has_columns=True)) for branch in stream])
        branches = [branch.fuse_steps(get_layout(node.inputs[0]), "collect") for branch in stream]
        origin = branches[0].get_stored_origin()
        return origin if len(branches) == 1 and isinstance(origin, Stage) else self._add_stage(branches)

    def _store_stream(self, stream: Sequence[Branch], layout: Layout, consumer: str, is_sorted: bool = False) -> Branch:
        """Return a branch that is exactly the stored records of `stream`, in `layout` for `consumer`."""
        branches = [branch.fuse_steps(layout, consumer) for branch in stream]
        if len(branches) == 1 and branches[0].get_stored_origin() is not None:
            return branches[0]
        stage = self._add_stage(branches)
        stage.is_sorted = is_sorted
        return Branch(stage, layout)

    def _add_stage(self, branches: Sequence[Branch]) -> Stage:
        """Add a stage that outputs the records of `branches`, which have no unfused steps."""
        origin = branches[0].origin
        if len(branches) > 1:
            stage = Stage(self._to_map_inputs(branches))
        elif isinstance(origin, PendingShuffle):
            stage = Stage(origin.inputs, origin, branches[0].operations)
        else:
            stage = Stage(tuple(branches))
        self.stages.append(stage)
        return stage

    def _to_map_inputs(self, branches: Sequence[Branch]) -> Stream:
        """Return `branches` as the inputs of one job. Each that needs a job of its own is stored first."""
        return tuple(
            Branch(self._add_stage([branch]), branch.layout) if self._needs_own_job(branch) else branch
            for branch in branches
        )

    def _needs_own_job(self, branch: Branch) -> bool:
        if isinstance(branch.origin, logical.Source):
            return has_conflicting_properties(branch.origin.conf, self._conf)
        return isinstance(branch.origin, PendingShuffle)


def _combine_output(branch: Branch, consumer: logical.Keyed) -> Branch:
    """Return `branch`, combined before it is stored if it follows a join or a grouping and `consumer` only folds it.

    A user's function is left to the job of `consumer`, so that correcting it does not rerun the job of `branch`.
    """
    if not (isinstance(branch.origin, PendingShuffle) and isinstance(branch.origin.node, logical.Join | logical.Group)):
        return branch
    match consumer:
        case logical.Aggregate(aggregator=aggregator) if aggregator.is_combiner:
            return branch.append_operation(OutputCombiner(aggregator), Layout.PAIR)
        case logical.Reduce(step=step, restores_join_order=False) if find_binary_fold(step.function):
            combiner = fuse_steps(StepChain((step,), Layout.PAIR, Layout.PAIR))
            return branch.append_operation(OutputCombiner(combiner), Layout.PAIR)
    return branch


def _count_elements(branch: Branch) -> Branch:
    """Return `branch` with partial counts as its elements."""
    if branch.steps or branch.has_groups:  # The elements need not be encoded.
        discard_step = Step(StepKind.MAP, _discard_element, label="count")
        branch = replace(branch, steps=(*branch.steps, discard_step)).fuse_steps(Layout.VALUE, "count")
    return branch.append_operation(RecordCounter(), Layout.VALUE)


def _convert_elements(branch: Branch, converter: ElementConverter) -> Branch:
    """Return `branch` with the records that an output format takes. Those of known pairs need no `converter`."""
    has_pairs = branch.layout is Layout.PAIR
    for step in branch.steps:
        has_pairs = logical.yields_pairs(step, has_pairs)
    if has_pairs:
        return branch.fuse_steps(Layout.PAIR, "write")
    return branch.fuse_steps(Layout.VALUE, "write").append_operation(converter, Layout.PAIR)
