"""Resolve and start a program as Hadoop does, and kill it with all of its descendants."""

import errno
import os
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE, Popen

import psutil

from mapfold.backends.local.process_tree import kill_descendants, kill_until_none_remain
from mapfold.errors import NonRetryableError

_TAG_VARIABLE = "MAPFOLD_PROGRAM"
_SHEBANG_AFTER_BOM = BOM_UTF8 + b"#!"
_SHELL = "/bin/sh"


class ChildProcess:
    """A running program, with pipes for stdin, stdout and stderr.

    The program stays in its worker's process group, and is killed with the worker. An environment variable
    identifies its descendants, including orphans.
    """

    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self._tag = os.urandom(8).hex()
        self._previous_pids = set(psutil.pids())
        self._search_path = env.get("PATH", os.defpath)
        self._is_closed = False
        # Hadoop searches its own PATH, regardless of the PATH in `env`.
        self._path = _find_executable(argv[0], os.pathsep.join([*os.get_exec_path(), self._search_path]))
        try:
            self.process = _start_process(self._path, argv[1:], {**env, _TAG_VARIABLE: self._tag})
        except OSError as error:
            if error.errno not in (errno.ENOEXEC, errno.ENOENT, errno.EACCES):
                raise
            raise NonRetryableError(
                f"cannot start the program {argv[0]}: {self.diagnose_shebang() or error.strerror}"
            ) from None

    def diagnose_shebang(self) -> str | None:
        """Return a description of the defect in the program's `#!` line, or None if there is none."""
        if _read_first_line(self._path).startswith(_SHEBANG_AFTER_BOM):
            return "a byte order mark precedes its #! line. Save the file as UTF-8 without the mark"
        shebang = _parse_shebang(self._path)
        if not shebang:
            return None
        if shebang[-1].endswith("\r"):
            return "its #! line ends in CRLF. Save the file with Unix line endings"
        uses_env = os.path.basename(shebang[0]) == "env" and not shebang[-1].startswith("-")
        interpreter = shebang[-1] if uses_env else shebang[0]
        if not shutil.which(interpreter, path=self._search_path):
            return f"its #! line names the interpreter {interpreter}, which is not installed"
        return None

    def has_open_file_in(self, directory: str) -> bool:
        """Return whether a descendant of the program has a file below `directory` open."""
        prefix = os.path.join(os.path.realpath(directory), "")
        for process in self._iter_tagged_processes():
            with suppress(psutil.Error):
                if any(file.path.startswith(prefix) for file in process.open_files()):
                    return True
        return False

    def close(self) -> None:
        """Kill the program and its descendants, if they are still running."""
        if self._is_closed:
            return
        self._is_closed = True
        if self.process.returncode is None:
            kill_descendants(self.process.pid)
            self.process.kill()
        kill_until_none_remain(lambda: (process.pid for process in self._iter_tagged_processes()))
        self.process.wait()

    def _iter_tagged_processes(self) -> Iterator[psutil.Process]:
        for pid in set(psutil.pids()) - self._previous_pids:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get(_TAG_VARIABLE) == self._tag:
                    yield process


def _start_process(path: str, arguments: Sequence[str], env: Mapping[str, str]) -> Popen[bytes]:
    def spawn_process(interpreter: Sequence[str]) -> Popen[bytes]:
        return Popen([*interpreter, path, *arguments], bufsize=0, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env)

    if not os.access(path, os.X_OK):  # Hadoop would change the file's mode. This runs its interpreter instead.
        default_interpreter = [_SHELL] if _is_shell_script(path) else []
        return spawn_process(_parse_shebang(path) or default_interpreter)
    try:
        return spawn_process([])
    except OSError as error:
        if error.errno == errno.ENOEXEC and _is_shell_script(path):
            return spawn_process([_SHELL])  # A shell and Java have the same fallback.
        raise


def _is_shell_script(path: str) -> bool:
    """Return whether the shell can run the file at `path`, which has no valid `#!` line."""
    first_line = _read_first_line(path)
    return b"\0" not in first_line and not first_line.startswith(_SHEBANG_AFTER_BOM)


def _find_executable(name: str, search_path: str) -> str:
    """Return the path of the program `name`. The working directory has precedence over `search_path`."""
    is_local_file = os.path.isfile(name)
    if is_local_file and (os.access(name, os.X_OK) or _parse_shebang(name)):
        return os.path.abspath(name)
    path = shutil.which(name, path=search_path)
    if path:
        return path
    if is_local_file:
        return os.path.abspath(name)
    reason = (
        "there is no such file" if os.path.isabs(name) else "the file is neither in the working directory nor on PATH"
    )
    raise NonRetryableError(f"cannot start the program {name}: {reason}. Ship a script with -files")


def _read_first_line(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.readline(4096)
    return b""


def _parse_shebang(path: str) -> list[str]:
    """Return the interpreter and the optional argument in the `#!` line of `path`, or [] without such a line."""
    first_line = _read_first_line(path)
    if not first_line.startswith(b"#!"):
        return []
    command = os.fsdecode(first_line[2:]).replace("\t", " ").strip(" \n")
    return [token.lstrip(" ") for token in command.split(" ", 1) if token]
