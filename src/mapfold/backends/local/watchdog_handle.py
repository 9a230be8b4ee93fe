"""The handle to the watchdog process."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from mapfold.backends.local import watchdog


class WatchdogHandle:
    """Starts the process that kills the workers, and deletes `cleanup_directory`, if this process is killed."""

    def __init__(self, import_path: list[str], cleanup_directory: Path | None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", watchdog.__file__, cleanup_directory or "", *import_path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # A signal to the driver's process group must not reach the watchdog.
        )
        self._pid_pipe = cast(IO[bytes], self._process.stdin)

    def toggle_worker(self, pid: int) -> None:
        """Register the worker `pid`, or unregister a worker that is already registered."""
        with suppress(OSError, ValueError):  # A job can run without its watchdog.
            self._pid_pipe.write(b"%d\n" % pid)

    def close(self) -> None:
        with self._process:
            self._process.kill()
