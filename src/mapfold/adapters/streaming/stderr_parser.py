"""Parse a program's stderr into counter updates, status updates and log text."""

import os
import re
import sys
from collections import Counter

from mapfold.conf.settings.streaming import REPORTER_PREFIX
from mapfold.task.context import Context

_TAIL_BYTES = 8000
_TAIL_LINES = 40
_MAX_LINE_BYTES = 1 << 20
_COUNTER_REPORT = re.compile(r"counter:\s*([^,]*),([^,]*),([-+]?[0-9]{1,19}),*\s*")
_STATUS_PREFIX = b"status:"


def count_complete_line_bytes(data: bytes) -> int:
    """Return the length of the lines of `data` that end in LF, CR or CRLF. A final CR may be half of a CRLF."""
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1


class StderrParser:
    """Applies `reporter:` lines to `context`, and copies all other text to `sys.stderr`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._prefix = os.fsencode(REPORTER_PREFIX.get_value(context.conf))
        self._report_pattern = re.compile(rb"(?<![^\r\n])%s([^\r\n]*)(?:\r\n?|\n)" % re.escape(self._prefix))
        self._partial_line = b""
        self._tail = b""

    def parse_chunk(self, data: bytes) -> None:
        """Process the lines that `data` completes, and buffer the remainder."""
        text = self._partial_line + data
        if len(self._partial_line) > _MAX_LINE_BYTES:
            text += b"\n"
        line_bytes = count_complete_line_bytes(text)
        self._partial_line = text[line_bytes:]
        text = text[:line_bytes]
        if self._prefix in text:
            text = self._apply_reports(text)
        if text:
            self._tail = (self._tail + text)[-_TAIL_BYTES:]
            sys.stderr.write(text.decode(errors="backslashreplace"))

    def finish(self) -> None:
        """Process a final line that has no terminator."""
        if self._partial_line:
            line = self._partial_line
            self._partial_line = b""
            self.parse_chunk(line + b"\n")

    def get_tail(self) -> list[str]:
        """Return the last lines of log text."""
        lines = self._tail.decode(errors="backslashreplace").splitlines()
        if len(self._tail) == _TAIL_BYTES:
            del lines[0]  # A truncated line could contain part of a password, which redaction would not recognize.
        return lines[-_TAIL_LINES:]

    def _apply_reports(self, text: bytes) -> bytes:
        """Apply the reports in `text`. Return its other lines, followed by a warning for each malformed report."""
        fragments = self._report_pattern.split(text)
        reports = fragments[1::2]
        log_text = b"".join(fragments[0::2])
        warnings = []
        for report, repeat_count in Counter(reports).items():  # Many programs send the same line for each record.
            match = _COUNTER_REPORT.fullmatch(report.decode(errors="replace"))
            if match:
                self._context.counter(match[1], match[2]).increment(int(match[3]) * repeat_count)
            elif not report.startswith(_STATUS_PREFIX):
                warnings.append(b"mapfold: warning: cannot parse %s%s\n" % (self._prefix, report))
        status = next((report for report in reversed(reports) if report.startswith(_STATUS_PREFIX)), None)
        if status:
            self._context.set_status(status.removeprefix(_STATUS_PREFIX).decode(errors="replace").strip())
        return log_text + b"".join(warnings)
