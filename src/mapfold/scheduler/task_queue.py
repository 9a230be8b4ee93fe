"""The order in which the pending tasks of a phase are launched."""

from collections import deque
from collections.abc import Iterable

from mapfold.ids import TaskId


class TaskQueue:
    """The pending tasks of `groups`, each of which is a sequence of tasks.

    A slot continues with the group of the task that it has just run. The cluster's only free worker is then the one
    that ran that task, so a merge group's output is mostly on the node that merges it.

    >>> first, second, third, fourth = (TaskId("map", index) for index in range(4))
    >>> queue = TaskQueue([[first, second], [third, fourth]])
    >>> queue.pop_task().index, queue.pop_task().index
    (0, 2)
    >>> queue.continue_group(third)
    >>> queue.pop_task().index, queue.pop_task().index, len(queue)
    (3, 1, 0)
    """

    def __init__(self, groups: Iterable[Iterable[TaskId]] = ()) -> None:
        self._groups = [group for group in map(deque, groups) if group]
        self._preferred_groups = deque(self._groups)
        self._groups_by_launched_task: dict[TaskId, deque[TaskId]] = {}
        self._priority_tasks: deque[TaskId] = deque()
        self._promoted_tasks: set[TaskId] = set()  # They remain in their groups, which skip them.
        self._task_count = sum(map(len, self._groups))

    def __len__(self) -> int:
        return self._task_count

    def pop_task(self) -> TaskId:
        """Remove and return a retried or promoted task, or else the next of a group."""
        self._task_count -= 1
        if self._priority_tasks:  # First, so that a job with a permanent error fails fast.
            return self._priority_tasks.pop()
        task = self._pop_group_task()
        while task in self._promoted_tasks:
            self._promoted_tasks.remove(task)
            self.continue_group(task)
            task = self._pop_group_task()
        return task

    def promote_task(self, task: TaskId) -> None:
        """Move `task`, which has never been launched, ahead of all but the retried tasks."""
        if task not in self._promoted_tasks:
            self._promoted_tasks.add(task)
            self._priority_tasks.appendleft(task)

    def _pop_group_task(self) -> TaskId:
        """Remove and return the next task of a preferred group, or else of the longest group."""
        while self._preferred_groups and not self._preferred_groups[0]:
            self._preferred_groups.popleft()
        group = self._preferred_groups.popleft() if self._preferred_groups else max(self._groups, key=len)
        task = group.popleft()
        self._groups_by_launched_task[task] = group
        return task

    def retry_task(self, task: TaskId) -> None:
        self._priority_tasks.append(task)
        self._task_count += 1

    def continue_group(self, finished_task: TaskId) -> None:
        """Prefer the group of `finished_task` for the next launch."""
        group = self._groups_by_launched_task.pop(finished_task, None)
        if group:
            self._preferred_groups.appendleft(group)
