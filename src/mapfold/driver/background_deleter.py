"""Delete the files of finished steps while the next steps run."""

import threading
from collections.abc import Callable


class BackgroundDeleter:
    """Runs deletions on other threads if `is_enabled`, since a file system can take milliseconds for each file."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._threads: list[threading.Thread] = []

    def start_deletion(self, delete_files: Callable[[], object]) -> None:
        """Call `delete_files`, which must not raise."""
        if not self._is_enabled:
            delete_files()
            return
        # Not a `ThreadPoolExecutor`, which rejects work once the main thread has exited.
        thread = threading.Thread(target=delete_files, name="mapfold-deleter")
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def wait_for_deletions(self) -> None:
        while self._threads:
            self._threads.pop().join()
