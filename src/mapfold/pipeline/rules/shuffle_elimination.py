"""Never shuffle twice on the same key."""

from collections.abc import Sequence
from dataclasses import replace

from mapfold.pipeline.logical import Group, Keyed, Node, SortByKey
from mapfold.pipeline.traversal import rewrite_plan


def eliminate_shuffles(roots: Sequence[Node]) -> list[Node]:
    """Return `roots` without the sorts of sorted pairs, and with the other keyed nodes merging their sorted inputs."""

    def eliminate_shuffle(node: Node, updated_node: Node) -> Node:
        if not isinstance(updated_node, Keyed) or not any(source.is_sorted for source in updated_node.inputs):
            return updated_node
        if isinstance(updated_node, SortByKey):
            return updated_node if updated_node.descending else updated_node.inputs[0]
        if isinstance(updated_node, Group) and updated_node.sort_values:
            return updated_node
        return replace(updated_node, merges_inputs=True)

    return rewrite_plan(roots, eliminate_shuffle)
