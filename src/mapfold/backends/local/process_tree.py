"""Kill a process and its descendants. The watchdog runs this file by path, so it must not import Mapfold."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import psutil

if sys.platform == "linux":
    import resource

# Linux has not enforced RLIMIT_LOCKS since 2.4.25, so its value can tag a process. Unlike a parent, a session or an
# environment variable, a limit survives double forks, `setsid` and `env -i`.
_RLIMIT_LOCKS = 10
_PID_BITS = 22
_MAX_SCANS = 100


def tag_descendants(pid: int) -> None:
    """Tag the worker `pid`, so that `kill_group` finds every process that the worker starts later."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            _, hard_limit = resource.prlimit(pid, _RLIMIT_LOCKS)
            resource.prlimit(pid, _RLIMIT_LOCKS, (_compute_tag(pid), hard_limit))


def _compute_tag(pid: int) -> int:
    """Return the tag of the worker `pid`. The tag includes the PID namespace, since containers reuse pids."""
    return os.stat("/proc/self/ns/pid").st_ino << _PID_BITS | pid


def _find_tagged_processes(worker_pid: int) -> Iterator[int]:
    """Yield the pids that have the tag of `worker_pid`, except that worker and this process."""
    if sys.platform != "linux":
        return
    tag = _compute_tag(worker_pid)
    for pid in set(psutil.pids()) - {os.getpid(), worker_pid}:
        with suppress(OSError):
            if resource.prlimit(pid, _RLIMIT_LOCKS)[0] == tag:
                yield pid


def _kill_process(pid: int) -> None:
    with suppress(psutil.Error):
        psutil.Process(pid).kill()


def kill_until_none_remain(find_pids: Callable[[], Iterable[int]]) -> None:
    """Kill the processes that `find_pids` returns, and repeat until there is no new pid.

    One scan is not enough, because a process may fork between the listing and the signal.
    """
    killed_pids: set[int] = set()
    for _ in range(_MAX_SCANS):
        previous_count = len(killed_pids)
        for pid in find_pids():
            _kill_process(pid)
            killed_pids.add(pid)
        if len(killed_pids) == previous_count:
            return


def kill_descendants(pid: int) -> None:
    """Kill the processes that currently descend from `pid`."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def kill_group(pid: int) -> None:
    """Kill the process group of the worker `pid`, and the tagged descendants that have left the group."""
    with suppress(OSError):
        kill_until_none_remain(lambda: _find_tagged_processes(pid))
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def kill_tree(pid: int) -> None:
    """Kill the descendants and the process group of `pid`, and then `pid` itself, which may be this process."""
    kill_descendants(pid)
    kill_group(pid)
    _kill_process(pid)
