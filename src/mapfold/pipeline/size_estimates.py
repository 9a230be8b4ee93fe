"""Estimate the size of a node's elements from the sizes of its sources. An estimate affects only speed."""

import math
from collections.abc import Sequence, Sized
from functools import cached_property

from mapfold.codecs.registry import find_codec_for_path
from mapfold.conf.configuration import Configuration, build_job_configuration
from mapfold.driver.map_planner import Input
from mapfold.driver.result import Result
from mapfold.fs.listing import list_input_files
from mapfold.pipeline.configuration import get_overrides
from mapfold.pipeline.logical import Items, Limit, Node, Persist, Read, Sample, Source
from mapfold.pipeline.sources import create_inputs, has_file_format
from mapfold.pipeline.traversal import sort_topologically

_ELEMENT_BYTES = 100
_COMPRESSION_RATIO = 4


class SizeEstimator:
    """Estimates the nodes under `roots`. It lists no files until the first request."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self._roots = roots

    def estimate_bytes(self, node: Node) -> float:
        """Return the size of the elements of `node`, or infinity if it is unknown."""
        return self._sizes[node]

    @cached_property
    def _sizes(self) -> dict[Node, float]:
        sizes: dict[Node, float] = {}
        for node in sort_topologically(self._roots):
            sizes[node] = _estimate_node(node, sum((sizes[source] for source in node.inputs), 0.0))
        return sizes


def _estimate_node(node: Node, input_bytes: float) -> float:
    match node:
        case Read() | Items():
            return sum(_estimate_input(source_input, node) for source_input in create_inputs(node))
        case Persist() if node.result is not None:
            return _estimate_result(node.result)
        case Limit():
            return min(input_bytes, node.count * _ELEMENT_BYTES)
        case Sample() if node.fraction:
            return input_bytes * node.fraction
        case _:
            return input_bytes


def _estimate_input(source_input: Input, source: Source) -> float:
    if isinstance(source_input.pairs, Result):
        return _estimate_result(source_input.pairs)
    if source_input.locations is None:
        items = source_input.pairs if source_input.values is None else source_input.values
        return len(items) * _ELEMENT_BYTES if isinstance(items, Sized) else math.inf
    if not has_file_format(source_input):
        return math.inf
    return _estimate_files(source_input.locations, build_job_configuration(source.conf, get_overrides()))


def _estimate_result(result: Result) -> float:
    return math.inf if result._stored_output is None else sum(result._stored_output.part_sizes.values())


def _estimate_files(locations: Sequence[object], conf: Configuration) -> float:
    try:
        files = list_input_files(locations, conf, is_partitioned=True)
    except OSError:
        return math.inf  # The format lists them again at submission, and reports the error.
    return sum(file.length * (_COMPRESSION_RATIO if _is_compressed(file.path) else 1) for file in files)


def _is_compressed(path: str) -> bool:
    return path.endswith(".parquet") or find_codec_for_path(path) is not None
