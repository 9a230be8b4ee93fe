"""Read the umask of this process."""

import os
import threading
from contextlib import suppress

_umask_lock = threading.Lock()


def get_umask() -> int:
    """Return the umask of this process."""
    # Except on Linux, a read changes the umask briefly, which affects files that other threads create.
    with suppress(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return int(status.read().split(b"\nUmask:")[1].split()[0], 8)
    with _umask_lock:
        umask = os.umask(0o077)
        os.umask(umask)
    return umask
