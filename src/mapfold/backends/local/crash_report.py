"""Describe the death of a worker, with the Python stack that `faulthandler` prints when native code crashes."""

import os
import re
import signal
from typing import NamedTuple

from mapfold.conf import settings
from mapfold.errors import Failure

_CRASH_SIGNAL_NAMES = "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT"
_STACK_HEADER_PATTERN = re.compile(r"(Current thread 0x\w+|Stack)\b.*\(most recent call first\):")
_FRAME_PATTERN = re.compile(r'  File "(.*)", line (\S+) in (.*)')
_KERNEL_CALL_FILE = os.path.join("mapfold", "native", "entry_points.py")
_MAX_FRAME_COUNT = 100


class _StackFrame(NamedTuple):
    """The `file_path`, `line_number` and `function_name` of one stack frame that `faulthandler` prints."""

    file_path: str
    line_number: str
    function_name: str

    def __str__(self) -> str:
        return f'File "{self.file_path}", line {self.line_number}, in {self.function_name}'


class CrashReport:
    """Collects the stack of the crashing thread from the lines of a worker's stderr."""

    def __init__(self) -> None:
        self._frames: list[_StackFrame] = []  # Innermost first.
        self._is_reading_stack = False

    def add_line(self, line: str) -> None:
        if _STACK_HEADER_PATTERN.match(line):
            self._frames = []
            self._is_reading_stack = True
        elif self._is_reading_stack:
            match = _FRAME_PATTERN.match(line)
            if match is not None:
                self._frames.append(_StackFrame(*match.groups()))
            self._is_reading_stack = match is not None and len(self._frames) < _MAX_FRAME_COUNT

    def make_failure(self, exit_code: int) -> Failure:
        """Return the failure of an attempt whose worker exited with `exit_code`, which is negative for a signal."""
        if exit_code >= 0:
            return Failure(f"its worker process exited with code {exit_code}")
        signal_number = -exit_code
        message = f"its worker process was killed by signal {signal_number} ({signal.strsignal(signal_number)})"
        if signal_number == signal.SIGKILL:
            setting_names = f"{settings.MEMORY.name} or {settings.WORKERS.name}"
            return Failure(f"{message}, possibly because it ran out of memory. Lower {setting_names}")
        if not self._frames or signal_number not in (getattr(signal, name, None) for name in _CRASH_SIGNAL_NAMES):
            return Failure(message)
        stack_lines = [f"  {frame}" for frame in reversed(self._frames)]
        traceback = "\n".join(["Stack of the crashed thread (most recent call last):", *stack_lines])
        return Failure(f"{message} {self._describe_crash_site()}", traceback=traceback)

    def _describe_crash_site(self) -> str:
        innermost_frame, *outer_frames = self._frames
        if innermost_frame.file_path.endswith(_KERNEL_CALL_FILE) and outer_frames:
            caller = outer_frames[0]
            return (
                f"in a kernel that {caller.function_name} called ({caller.file_path}:{caller.line_number}). "
                "Run the job with MAPFOLD_KERNEL_CHECKS=1 in the workers' environment to locate an invalid index"
            )
        location = f"{innermost_frame.file_path}:{innermost_frame.line_number}"
        return f"in native code that {innermost_frame.function_name} called ({location})"
