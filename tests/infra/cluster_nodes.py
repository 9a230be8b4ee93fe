"""A node of a test cluster: a process tree with directories that no other node can access."""

import json
import os
import shlex
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from servers import wait_for_server

# Arguments of `unshare`, before a command. The shell reaps orphans, and its exit kills all its descendants.
PID_NAMESPACE_ARGUMENTS = ["--pid", "--mount-proc", "--kill-child", "sh", "-c", 'trap : INT; "$@"; exit $?', "sh"]


def get_nodes_directory():
    return Path(os.environ["MAPFOLD_TEST_NODES"])


def prepare_nodes(root_directory):
    """Create the shared directories in `root_directory`, and save the nodes' environment before any test runs."""
    for name in "nodes", "private", "shared":
        (root_directory / name).mkdir()
        os.environ[f"MAPFOLD_TEST_{name.upper()}"] = str(root_directory / name)
    inherited_variables = {
        name: os.environ[name] for name in ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH") if name in os.environ
    }
    (root_directory / "environment.json").write_text(
        json.dumps(inherited_variables | {"TMPDIR": str(root_directory / "tmp")})
    )


def start_node(name, argv, variables, ready_text, private_directories=(), has_pid_namespace=True):
    """Start `argv` as the node `name`, and return a function that waits for `ready_text` in its log.

    `variables` are added to its environment. `tmp`, `private` and `private_directories`, in the clusters' root,
    are bind mounts with separate content on each node. Only a node with `has_pid_namespace` can be killed.
    """
    root_directory = get_nodes_directory().parent
    node_directory = get_nodes_directory() / name
    mounts = []
    for directory in "tmp", "private", *private_directories:
        (root_directory / directory).mkdir(exist_ok=True)
        (node_directory / directory).mkdir(parents=True)
        mounts.append(f"mount --bind {shlex.quote(f'nodes/{name}/{directory}')} {directory}")
    script = " && ".join([*mounts, "mount -t tmpfs none nodes", "cd tmp", 'exec "$@"'])
    with open(node_directory / "log", "wb") as log:
        process = subprocess.Popen(
            [
                "unshare",
                *(PID_NAMESPACE_ARGUMENTS if has_pid_namespace else ["--mount"]),
                "sh",
                "-c",
                script,
                "sh",
                *map(str, argv),
            ],
            cwd=root_directory,
            env=json.loads((root_directory / "environment.json").read_text()) | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # The node must not receive Ctrl-C.
        )
    if has_pid_namespace:
        (node_directory / "pid").write_text(str(process.pid))
    return partial(
        wait_for_server,
        lambda: ready_text.encode() in (node_directory / "log").read_bytes(),
        process,
        node_directory / "log",
    )


def list_killable_nodes():
    return sorted(path.parent.name for path in get_nodes_directory().glob("*/pid"))


def kill_node(name):
    """Kill all processes of the node `name`, as a power failure would. Its directories remain."""
    path = get_nodes_directory() / name / "pid"
    kill_pid_namespace(int(path.read_text()))
    path.unlink()


def kill_pid_namespace(unshare_pid):
    """Kill the PID namespace that the process `unshare_pid` created, and wait until all its processes have exited."""
    shells = psutil.Process(unshare_pid).children()
    for shell in shells:
        with suppress(psutil.NoSuchProcess):
            shell.kill()
    psutil.wait_procs(shells)
