"""Traverse and rewrite a logical plan. No function here is recursive, so a plan can have any depth."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from mapfold.pipeline.logical import Node


def sort_topologically(roots: Sequence[Node]) -> list[Node]:
    """Return each node that `roots` depend on once, after all of its inputs."""
    sorted_nodes: list[Node] = []
    visited_nodes: set[Node] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            sorted_nodes.append(node)
        elif node not in visited_nodes:
            visited_nodes.add(node)
            stack.append((node, True))
            stack += [(source, False) for source in reversed(node.inputs)]
    return sorted_nodes


def find_consumers(roots: Sequence[Node]) -> dict[Node, list[Node]]:
    """Return the consumers of each node under `roots`. One that has the node as both inputs is listed twice."""
    consumers: dict[Node, list[Node]] = defaultdict(list)
    for node in sort_topologically(roots):
        for source in node.inputs:
            consumers[source].append(node)
    return consumers


def rewrite_plan(roots: Sequence[Node], rewrite_node: Callable[[Node, Node], Node]) -> list[Node]:
    """Return the roots of a plan in which each node is replaced with `rewrite_node(node, updated_node)`.

    `updated_node` is `node` with the replacements of its inputs.
    """
    replacements: dict[Node, Node] = {}
    for node in sort_topologically(roots):
        inputs = tuple(replacements[source] for source in node.inputs)
        replacements[node] = rewrite_node(node, node if inputs == node.inputs else replace(node, inputs=inputs))
    return [replacements[root] for root in roots]
