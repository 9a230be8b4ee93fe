"""A process that outlives a killed driver and kills its workers.

A worker exits when its pipe closes, but it cannot while it is stopped or inside C code that holds the GIL.
This file runs as a script. To start quickly, it defers most imports until the driver has died.
"""

import os
import sys
import threading

_POLL_INTERVAL_S = 0.5


def main() -> None:
    """Wait for the driver to die, then kill its workers and delete the cleanup directory.

    The arguments are the cleanup directory (or an empty string), followed by the import path.
    """
    cleanup_directory, *import_path = sys.argv[1:]
    if cleanup_directory and hasattr(os, "fork") and os.fork():  # Ray kills the children of a worker that exits.
        return
    driver_pid = os.getppid()
    worker_pids: set[int] = set()
    reader_thread = threading.Thread(target=_read_worker_pids, args=(worker_pids,), daemon=True)
    reader_thread.start()
    # The parent pid is checked too, because a fork of the driver may keep the pipe open.
    while reader_thread.is_alive() and (cleanup_directory or os.getppid() == driver_pid):
        reader_thread.join(_POLL_INTERVAL_S)
    from runpy import run_path  # Importing `process_tree` would import the `mapfold` package first.

    sys.path[:] = import_path
    kill_tree = run_path(os.path.join(os.path.dirname(__file__), "process_tree.py"))["kill_tree"]
    for pid in list(worker_pids):
        kill_tree(pid)
    if cleanup_directory:
        from shutil import rmtree

        rmtree(cleanup_directory, ignore_errors=True)


def _read_worker_pids(worker_pids: set[int]) -> None:
    """Update `worker_pids` from stdin, where each pid arrives twice: at the worker's start and at its exit."""
    for line in open(0, "rb", buffering=0):  # noqa: SIM115
        worker_pids.symmetric_difference_update([int(line)])


if __name__ == "__main__":
    main()
