"""Broadcast the small side of a join, if no consumer can observe that the result is not in key order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any

from mapfold.pipeline.logical import (
    KEY_PRESERVING_KINDS,
    Aggregate,
    BroadcastJoin,
    Count,
    Join,
    Keyed,
    Node,
    Reduce,
    Transform,
    Union,
    has_lazy_values,
)
from mapfold.pipeline.size_estimates import SizeEstimator
from mapfold.pipeline.traversal import find_consumers, rewrite_plan, sort_topologically
from mapfold.task.fusion.steps import Step, StepKind

# The join's key is available only within one fused function, whose loops cannot be nested more deeply.
_MAX_TAGGED_STEP_COUNT = 16
# Every worker loads the small side, so the other side must be this many times larger unless the cost is negligible.
_MIN_SIZE_RATIO = 5
_NEGLIGIBLE_BYTES = 1 << 20


class ObservedOrder(IntEnum):
    """How much of the order of a node's elements can affect a result."""

    NONE = 0
    WITHIN_KEY = 1
    TOTAL = 2


def choose_join_strategies(roots: Sequence[Node], estimator: SizeEstimator, limit_bytes: int) -> list[Node]:
    """Return `roots` with a `BroadcastJoin` for each eligible join that has a side of at most `limit_bytes`."""
    consumers = find_consumers(roots)
    observed_orders = _find_observed_orders(roots)
    restoring_nodes: set[Node] = set()

    def is_small_side(side: Node, other_side: Node) -> bool:
        size_bytes = estimator.estimate_bytes(side)
        min_ratio = _MIN_SIZE_RATIO if size_bytes > _NEGLIGIBLE_BYTES else 1
        return size_bytes <= limit_bytes and size_bytes * min_ratio < estimator.estimate_bytes(other_side)

    def choose_strategy(node: Node, updated_node: Node) -> Node:
        if node in restoring_nodes and isinstance(updated_node, Reduce):
            return replace(updated_node, restores_join_order=True)
        if not limit_bytes or not isinstance(node, Join) or all(side.is_sorted for side in updated_node.inputs):
            return updated_node
        left, right = node.inputs
        observed_order = observed_orders[node]
        restoring_node = _find_restoring_node(node, consumers) if observed_order is ObservedOrder.TOTAL else None
        if observed_order is ObservedOrder.TOTAL and restoring_node is None:
            return updated_node
        if node.how in ("inner", "left", "semi", "anti") and is_small_side(right, left):
            if restoring_node is not None:
                restoring_nodes.add(restoring_node)
            return BroadcastJoin(updated_node.inputs, node.how)
        # Streaming the right side also reorders the pairs within a key.
        if observed_order is ObservedOrder.NONE and node.how in ("inner", "right") and is_small_side(left, right):
            swapped_join = BroadcastJoin(updated_node.inputs[::-1], "inner" if node.how == "inner" else "left")
            return Transform((swapped_join,), Step(StepKind.MAP_VALUES, _swap_sides, label="join"))
        return updated_node

    return rewrite_plan(roots, choose_strategy)


def _swap_sides(sides: tuple[Any, Any]) -> tuple[Any, Any]:
    return sides[1], sides[0]


def _find_observed_orders(roots: Sequence[Node]) -> dict[Node, ObservedOrder]:
    """Return, for each node under `roots`, the most that any of its consumers observes."""
    orders: dict[Node, ObservedOrder] = defaultdict(lambda: ObservedOrder.NONE)
    for node in reversed(sort_topologically(roots)):
        for input_index, source in enumerate(node.inputs):
            orders[source] = max(orders[source], _get_input_order(node, input_index, orders[node]))
    return orders


def _get_input_order(node: Node, input_index: int, output_order: ObservedOrder) -> ObservedOrder:
    """Return the order that `node` needs of input `input_index`, if its consumers observe `output_order`."""
    match node:
        case Count():
            return ObservedOrder.NONE
        case Aggregate() if node.aggregator.is_commutative:
            return ObservedOrder.NONE
        case Union():
            return output_order
        case Transform() if node.step.kind in KEY_PRESERVING_KINDS:
            return output_order
        case Transform() if output_order is ObservedOrder.NONE and node.step.kind is not StepKind.MAP_BATCHES:
            return ObservedOrder.NONE
        case BroadcastJoin() if input_index == 0:
            return output_order
        case Join() | BroadcastJoin() if not has_lazy_values(node):
            return min(output_order, ObservedOrder.WITHIN_KEY)
        case Keyed():
            return ObservedOrder.WITHIN_KEY
        case _:
            return ObservedOrder.TOTAL


def _find_restoring_node(join: Join, consumers: Mapping[Node, Sequence[Node]]) -> Reduce | None:
    """Return the `Reduce` that alone consumes `join`, through element-wise steps only, or None.

    It can order each key's values by the key of `join`. The maps still combine the values that share both keys.
    """
    node: Node = join
    for _ in range(_MAX_TAGGED_STEP_COUNT):
        if len(consumers[node]) != 1:
            break
        [node] = consumers[node]
        if isinstance(node, Reduce):
            return node
        if not isinstance(node, Transform) or node.step.kind is StepKind.MAP_BATCHES:
            break
    return None
