"""The `srun` process whose tasks are the agents. Outside an allocation, it also submits a job and waits for it."""

import os
import re
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, NamedTuple, cast

from mapfold.backends.local.process_tree import kill_tree
from mapfold.conf.parsers import parse_ranges

# An agent's first line of output is one of these, followed by the name of its node.
STARTED_MESSAGE = "mapfold: started on "
UNSHARED_MESSAGE = "mapfold: the staging directory is missing on "

_GREETING_PATTERN = re.compile(rf" *([0-9]+): ({STARTED_MESSAGE}|{UNSHARED_MESSAGE})(\S+)")
_TASK_EXIT_PATTERN = re.compile(r"srun: error: (\S+): tasks? ([0-9,-]+): (.+)")
_NODE_FAILURE_PATTERN = re.compile(r"srun: error: Node failure on (\S+)")
_QUEUED_PATTERN = re.compile(r"srun: job ([0-9]+) queued")
_IGNORED_LINE_PREFIXES = STARTED_MESSAGE, "srun: job ", "srun: cluster configuration lacks support for cpu binding"
# These variables describe the resources and the streams of an enclosing job or step. srun would apply them as options.
_IGNORED_VARIABLE_PREFIXES = (
    *("SLURM_CPU_BIND", "SLURM_CPUS_PER_TASK", "SLURM_DISTRIBUTION", "SLURM_MEM_BIND", "SLURM_NPROCS", "SLURM_NTASKS"),
    *("SLURM_TRES_PER_TASK", "SRUN_CPUS_PER_TASK", "SRUN_ERROR", "SRUN_OUTPUT", "SLURM_STDERRMODE", "SLURM_STDOUTMODE"),
    *("SLURM_CPUS_PER_GPU", "SLURM_GPUS_PER_TASK", "SLURM_JOB_NUM_NODES", "SLURM_NNODES"),
    "SLURM_MEM_PER_",  # A step that requests memory per CPU cannot share it with a step that runs the driver.
    "SLURM_JOBID",  # The old name of SLURM_JOB_ID, which a user unsets to submit a new job.
)
_FIXED_OPTIONS = (
    *("--label", "--input=all", "--export=ALL", "--mpi=none", "--cpu-bind=none"),
    *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),  # The other agents continue when a node or a task is lost.
)
_EXIT_TIMEOUT_S = 5
_MAX_ERROR_LINES = 8


class StepCallbacks(NamedTuple):
    """The functions that a `JobStep` calls on its thread. An agent's name is its task's rank.

    Attributes:
        on_queue: Receives the id of a submitted job that waits for resources.
        on_agent_exit: Receives an agent's name, the cause of its exit, and whether its task may have caused that.
        on_unshared_directory: Receives the name of a node that does not have the staging directory.
        on_exit: Receives the last messages of srun and its tasks.
    """

    on_queue: Callable[[str], None]
    on_agent_exit: Callable[[str, str, bool], None]
    on_unshared_directory: Callable[[str], None]
    on_exit: Callable[[list[str]], None]


class JobStep:
    """Runs `command` as the tasks that srun's `options` describe, and reports their events to `callbacks`.

    srun forwards its input to all tasks. An agent exits when it reads an exit code there, or the end of the input,
    which follows the death of this process.
    """

    def __init__(self, options: Sequence[str], command: Sequence[str], callbacks: StepCallbacks) -> None:
        self._callbacks = callbacks
        self._nodes_by_agent: dict[str, str] = {}
        self._process = subprocess.Popen(
            ["srun", *options, *_FIXED_OPTIONS, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLE_PREFIXES)},
            errors="replace",
            start_new_session=True,  # Only the driver must receive Ctrl-C.
        )
        self._reader_thread = threading.Thread(target=self._parse_output, name="mapfold-slurm", daemon=True)
        self._reader_thread.start()

    def close(self, has_succeeded: bool) -> None:
        """End the step and any job that it submitted. Slurm records it as completed only if it `has_succeeded`."""
        if self._nodes_by_agent:  # Unlike a cancellation, this lets the agents delete their files on the nodes.
            self._close_input("0\n" if has_succeeded else "1\n")
            self._reader_thread.join(_EXIT_TIMEOUT_S)
        self._process.terminate()  # srun then cancels its step and its job, also a pending one.
        self._reader_thread.join(_EXIT_TIMEOUT_S)
        if self._reader_thread.is_alive():  # srun is waiting for a node that does not respond.
            kill_tree(self._process.pid)
            self._reader_thread.join()
        self._close_input("")

    def _close_input(self, text: str) -> None:
        """Write `text` to srun's input and close that, unless it is closed."""
        with suppress(OSError, ValueError), cast(IO[str], self._process.stdin) as stdin:
            stdin.write(text)

    def _parse_output(self) -> None:
        error_lines: deque[str] = deque(maxlen=_MAX_ERROR_LINES)
        with cast(IO[str], self._process.stdout) as output:
            for line in map(str.rstrip, output):
                self._report_event(line)
                text = re.sub(r"^ *[0-9]+: ", "", line)  # Many tasks print the same text after their rank.
                if text and text not in error_lines and not text.startswith(_IGNORED_LINE_PREFIXES):
                    error_lines.append(text)
        self._process.wait()
        self._callbacks.on_exit(list(error_lines))

    def _report_event(self, line: str) -> None:
        """Invoke the callback for `line` of srun's output, if it has one."""
        callbacks = self._callbacks
        queued_match = _QUEUED_PATTERN.match(line)
        greeting_match = _GREETING_PATTERN.fullmatch(line)
        exit_match = _TASK_EXIT_PATTERN.fullmatch(line)
        failure_match = _NODE_FAILURE_PATTERN.match(line)
        if queued_match:
            callbacks.on_queue(queued_match[1])
        elif greeting_match and greeting_match[2] == STARTED_MESSAGE:
            self._nodes_by_agent[greeting_match[1]] = greeting_match[3]
        elif greeting_match:
            callbacks.on_unshared_directory(greeting_match[3])
        elif exit_match:
            for rank in (rank for ranks in parse_ranges(exit_match[2]) for rank in ranks):
                callbacks.on_agent_exit(str(rank), f"on the node {exit_match[1]}: {exit_match[3]}", True)
        elif failure_match:
            for agent, node in self._nodes_by_agent.items():
                if node == failure_match[1]:
                    callbacks.on_agent_exit(agent, f"the node {node} has failed", False)
