"""Compute a node that has several consumers once."""

from collections.abc import Sequence

from mapfold.pipeline.logical import (
    SHARED_SORT_NAME,
    Apply,
    Group,
    Join,
    Materialize,
    Node,
    Persist,
    SortByKey,
    Source,
    store_elements,
)
from mapfold.pipeline.sources import create_inputs, has_file_format
from mapfold.pipeline.traversal import find_consumers, rewrite_plan


def share_steps(roots: Sequence[Node]) -> list[Node]:
    """Return `roots` with a `Materialize` for each node that several others consume.

    Files and memory are read again instead, which is as cheap, and keeps a record's file and offset for errors.
    """
    consumers = find_consumers(roots)

    def share_node(node: Node, updated_node: Node) -> Node:
        node_consumers = consumers[node]
        # Each of these consumers would shuffle all of the pairs, and one sort lets them merge instead.
        if not node.is_sorted and node_consumers and all(map(_shuffles_every_pair, node_consumers)):
            if isinstance(node, Persist) and node.result is not None:
                return node.get_sorted_copy()
            if len(node_consumers) > 1:
                return Materialize((SortByKey((updated_node,), SHARED_SORT_NAME),))
        if len(node_consumers) < 2 or isinstance(node, Materialize | Apply) or _is_repeatable_source(node):
            return updated_node
        return store_elements(updated_node, _materialize_node)

    return rewrite_plan(roots, share_node)


def _shuffles_every_pair(node: Node) -> bool:
    return isinstance(node, Join) or (isinstance(node, Group) and not node.sort_values)


def _is_repeatable_source(node: Node) -> bool:
    """Return whether `node` is a source that yields the same records on each read, unlike a database."""
    return isinstance(node, Source) and all(
        source_input.locations is None or has_file_format(source_input) for source_input in create_inputs(node)
    )


def _materialize_node(node: Node) -> Node:
    return node if isinstance(node, Materialize) else Materialize((node,))
