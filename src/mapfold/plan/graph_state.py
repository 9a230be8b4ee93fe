"""Decide which steps of a graph run, and which stored outputs can be deleted. This module uses no I/O."""

from collections.abc import Collection

from mapfold.plan.graph import JobGraph


class GraphState:
    """The state of each step of `graph`, by index.

    A step need not be deterministic. So if one runs again, so does every step that was computed from its previous
    output, and no result mixes two versions of the same data.

    Attributes:
        pending: The steps that must run, and have not started.
        running: The steps that have started, and have not committed.
        finished: The steps that have committed, in this run or in a previous one.
        stored: The finished steps whose output has not been deleted.
    """

    def __init__(self, graph: JobGraph, finished: Collection[int] = (), stored: Collection[int] = ()) -> None:
        self.pending: set[int] = set()
        self.running: set[int] = set()
        self.finished = set(finished)
        self.stored = set(stored)
        self._graph = graph
        self._ready: list[int] = []  # In descending order.
        self._schedule_steps([index for index in range(len(graph.steps)) if graph.has_result(index)])

    @property
    def has_ready_step(self) -> bool:
        """Whether all inputs of a pending step are stored."""
        return bool(self._ready)

    def start_step(self) -> int:
        """Mark the ready step with the lowest index as running, and return that index."""
        index = self._ready.pop()
        self.pending.remove(index)
        self.running.add(index)
        return index

    def finish_step(self, index: int) -> list[int]:
        """Mark the step at `index` as finished, and return the steps whose output must now be deleted."""
        self.running.remove(index)
        self.finished.add(index)
        self.stored.add(index)
        self._ready += filter(self._is_ready, self._graph.consumers[index])
        self._ready.sort(reverse=True)
        return self.release_outputs([*self._graph.steps[index].producers, index])

    def release_outputs(self, indices: Collection[int]) -> list[int]:
        """Return the stored steps among `indices` that nothing will read, and mark their output as deleted."""
        released_indices = [index for index in indices if index in self.stored and not self._is_referenced(index)]
        self.stored.difference_update(released_indices)
        return released_indices

    def invalidate_outputs(self, indices: Collection[int]) -> list[int]:
        """Schedule the steps at `indices` again, and return all finished or running steps that must restart."""
        started_indices = self.finished | self.running
        self.stored.difference_update(indices)
        self._schedule_steps(indices)
        return sorted(started_indices & self.pending)

    def _schedule_steps(self, indices: Collection[int]) -> None:
        """Make pending the steps at `indices` that are not stored, and the steps that they need or invalidate."""
        graph = self._graph
        stack = [index for index in indices if index not in self.stored]
        while stack:
            index = stack.pop()
            if index in self.pending:
                continue
            self.pending.add(index)
            for indices_in_state in self.running, self.finished, self.stored:
                indices_in_state.discard(index)
            stack += [producer for producer in graph.steps[index].producers if producer not in self.stored]
            stack += filter(self._is_invalidated_by_input, graph.consumers[index])
        self._ready = sorted(filter(self._is_ready, self.pending), reverse=True)

    def _is_invalidated_by_input(self, index: int) -> bool:
        is_persisted = index in self.stored and self._graph.steps[index].persist_path is not None
        return (index in self.running or index in self.finished) and not is_persisted

    def _is_ready(self, index: int) -> bool:
        return index in self.pending and self.stored.issuperset(self._graph.steps[index].producers)

    def _is_referenced(self, index: int) -> bool:
        graph = self._graph
        if graph.has_result(index) or graph.steps[index].persist_path is not None:
            return True
        return any(consumer in self.pending or consumer in self.running for consumer in graph.consumers[index])
