"""Apply the rules to a logical plan."""

from collections.abc import Sequence
from dataclasses import replace

from mapfold.conf.configuration import Configuration
from mapfold.conf.settings import pipelines
from mapfold.pipeline.logical import Node
from mapfold.pipeline.rules.join_strategy import choose_join_strategies
from mapfold.pipeline.rules.shared_steps import share_steps
from mapfold.pipeline.rules.shuffle_elimination import eliminate_shuffles
from mapfold.pipeline.size_estimates import SizeEstimator
from mapfold.pipeline.traversal import rewrite_plan


def optimize_plan(roots: Sequence[Node], conf: Configuration) -> list[Node]:
    """Return the roots of a faster plan with the same results as `roots`.

    The choice of joins comes first, because it determines which nodes are sorted.
    """
    roots = rewrite_plan(roots, _bind_variables)
    roots = choose_join_strategies(roots, SizeEstimator(roots), pipelines.BROADCAST_BYTES.get_value(conf))
    return eliminate_shuffles(share_steps(roots))


def _bind_variables(node: Node, updated_node: Node) -> Node:
    """Return `updated_node` with functions whose variables have the values that they had at the user's call."""
    if node.code_field and node.variables and node.variables.is_outdated:
        return replace(updated_node, **{node.code_field: node.variables.bind_code()})
    return updated_node
