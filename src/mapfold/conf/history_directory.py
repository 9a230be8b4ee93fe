"""Locate the history directory, which stores event logs, run records and SQL commit records."""

import os
from collections.abc import Mapping
from pathlib import Path

from mapfold.conf import settings

# The retention period of run records and commit records: a commit record must last while its run can be resumed.
MAX_AGE_S = 30 * 86_400


def get_history_directory(conf: Mapping[str, str]) -> Path:
    """Return the absolute path of the history directory that `conf` selects."""
    state_directory = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    if os.path.expanduser(state_directory).startswith("~"):
        state_directory = os.devnull  # The user has no home directory. Writes fail, so the run keeps no history.
    directory = settings.HISTORY_DIR.get_value(conf) or os.path.join(state_directory, "mapfold", "history")
    return Path(os.path.abspath(os.path.expanduser(directory)))
