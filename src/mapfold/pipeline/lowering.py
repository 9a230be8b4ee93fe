"""Convert stages to the `JobGraph` that the driver runs."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from mapfold.api.graph_runner import build_job_requests
from mapfold.api.job import Job
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.streaming import MAPS_IN_ORDER
from mapfold.driver.map_planner import Input
from mapfold.pipeline import logical
from mapfold.pipeline.configuration import get_overrides, merge_configurations, select_shared_settings
from mapfold.pipeline.outputs import create_output_format
from mapfold.pipeline.physical import Branch, BroadcastLookup, Operation, PendingShuffle, Stage
from mapfold.pipeline.sources import create_inputs
from mapfold.plan.graph import JobGraph, JobRequest, StepInput, StepSpec
from mapfold.records.keys import Descending
from mapfold.task.fusion.operators import chain_operators, fuse_steps
from mapfold.task.fusion.steps import Layout, StepChain
from mapfold.task.joins import BroadcastJoin, ShuffleJoin
from mapfold.udf.base import UserCode
from mapfold.udf.operator import Operator


def lower_stages(stages: Sequence[Stage], conf: Configuration) -> JobGraph:
    """Return the graph with one step for each of `stages`, which run with the settings `conf`."""
    stage_indices = {stage: index for index, stage in enumerate(stages)}
    steps = [_StepBuilder(stage_indices).build_step(stage, conf) for stage in stages]
    return JobGraph(steps, supports_resume=any(step.output is not None for step in steps))


def get_stage_name(stage: Stage) -> str:
    """Return the name of the job of `stage`: its shuffle, or else its first and last calls."""
    if stage.shuffle is not None:
        return stage.shuffle.node.name
    chains = [operation for operation in stage.inputs[0].operations if isinstance(operation, StepChain)]
    names = [step.name for chain in chains for step in chain.steps] or ["map"]
    return names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"


def _drop_join_key(tagged_key: tuple[Any, Any]) -> Any:
    return tagged_key[0]


def _reverse_key(key: Any) -> Descending:
    return Descending(key)


class _StepBuilder:
    """Builds one step of a graph, in which each stage has its index in `stage_indices`."""

    def __init__(self, stage_indices: dict[Stage, int]) -> None:
        self._stage_indices = stage_indices
        self._side_input_names: dict[Stage | logical.Persist, str] = {}

    def build_step(self, stage: Stage, run_conf: Configuration) -> StepSpec:
        inputs = [step_input for branch in stage.inputs for step_input in self._build_inputs(branch)]
        origin = stage.inputs[0].origin
        if len(stage.inputs) == 1 and isinstance(origin, logical.Source):
            run_conf = merge_configurations([get_overrides(), select_shared_settings(origin.conf), run_conf])
        request = _build_user_request(stage.job, run_conf) if stage.job else self._build_request(stage, run_conf)
        write = stage.sink if isinstance(stage.sink, logical.Write) else None
        return StepSpec(
            request._replace(output_format=create_output_format(write)) if write else request,
            inputs,
            side_inputs={name: self._get_stored_source(side) for side, name in self._side_input_names.items()},
            output=write.path if write else None,
            overwrite=write.overwrite if write else False,
            is_sorted=stage.is_sorted,
            is_retained=write is None and (stage.sink or stage.persist) is not None,
            persist_path=stage.persist.path if stage.persist else None,
            row_limit=stage.row_limit,
            hashes_memory_inputs=True,
        )

    def _build_request(self, stage: Stage, conf: Configuration) -> JobRequest:
        # A fixed reducer count would order the output by hash, so the settings cannot choose it.
        job = Job(reducers="auto" if stage.shuffle else 0, conf=conf)
        job.conf.setdefault(settings.JOB_NAME.name, get_stage_name(stage))
        job.conf[MAPS_IN_ORDER.name] = True
        [request] = build_job_requests([job])
        if stage.shuffle is None:
            return request._replace(code=UserCode())
        return request._replace(code=self._build_shuffle_code(stage.shuffle, stage.reduce_operations))

    def _build_shuffle_code(self, shuffle: PendingShuffle, operations: Sequence[Operation]) -> UserCode:
        """Return the code that runs `shuffle`, and then `operations` in its reduce tasks."""
        operators = list(map(self._build_operator, operations))
        match shuffle.node:
            case logical.Join(how=how):
                left_count = sum(map(_count_inputs, shuffle.inputs[: shuffle.left_count]))
                return UserCode(
                    reducer=ShuffleJoin(how, left_count, chain_operators(*operators) if operators else None)
                )
            case logical.Aggregate(aggregator=aggregator):
                return UserCode(reducer=chain_operators(aggregator, *operators))
            case logical.Group(sort_values=sort_values):
                return UserCode(reducer=chain_operators(*operators), sort_values=sort_values)
            case logical.Reduce(step=step, restores_join_order=restores_join_order):
                return UserCode(
                    combiner=fuse_steps(StepChain((step,), Layout.PAIR, Layout.PAIR)),
                    reducer=chain_operators(*operators),
                    group_key=_drop_join_key if restores_join_order else None,
                )
            case logical.SortByKey(descending=descending):
                return UserCode(
                    reducer=chain_operators(None, *operators), sort_key=_reverse_key if descending else None
                )
        raise AssertionError(f"no code for {shuffle.node!r}")

    def _build_inputs(self, branch: Branch) -> Iterator[StepInput]:
        operators = list(map(self._build_operator, branch.operations))
        mapper = chain_operators(*operators) if operators else None
        if isinstance(branch.origin, logical.Source):
            conf = merge_configurations([get_overrides(), branch.origin.conf])
            for source_input in create_inputs(branch.origin):
                yield StepInput(source_input, mapper, conf)
        else:
            assert not isinstance(branch.origin, PendingShuffle)
            yield StepInput(self._get_stored_source(branch.origin), mapper, with_indices=branch.with_indices)

    def _get_stored_source(self, origin: Stage | logical.Persist) -> int | Input:
        return self._stage_indices[origin] if isinstance(origin, Stage) else Input(origin.result)

    def _build_operator(self, operation: Operation) -> Operator:
        if isinstance(operation, BroadcastLookup):
            # The name is part of the step's resume key, so it must not depend on the rest of the plan.
            name = self._side_input_names.setdefault(operation.side, f"side-{len(self._side_input_names)}")
            return BroadcastJoin(operation.how, side_input=name)
        return fuse_steps(operation) if isinstance(operation, StepChain) else operation


def _count_inputs(branch: Branch) -> int:
    return len(create_inputs(branch.origin)) if isinstance(branch.origin, logical.Source) else 1


def _build_user_request(job: Job, run_conf: Configuration) -> JobRequest:
    configured_job = copy(job)
    configured_job.conf = merge_configurations([job.conf, run_conf])
    [request] = build_job_requests([configured_job], overrides=get_overrides())
    return request
