"""Load the committers that Mapfold 0.1 pickled (run record version 1), to roll back and remove their output.

Those pickles name modules and attributes that no longer exist. The built-in committers are therefore read as plain
attribute dictionaries, and replaced with current committers for the same staging directory.
"""

import marshal
import shutil
from collections.abc import Mapping
from pathlib import Path
from pickle import Unpickler
from typing import IO, Any, NamedTuple

from mapfold.commit.base import Committer
from mapfold.commit.file_committer import FileCommitter
from mapfold.conf.configuration import Configuration


class _LegacyObjectState:
    """Receives the attributes of an instance of any 0.1 class that has no current equivalent."""

    def __new__(cls, *args: object) -> _LegacyObjectState:  # A named tuple passes its fields.
        return super().__new__(cls)


class _LegacyEntry(NamedTuple):
    """A property of a 0.1 `Configuration`: its `raw_value`, its `source` location and its precedence `layer`."""

    raw_value: str
    source: str
    layer: str


class _LegacyConfiguration(Configuration):
    """A `Configuration` that is restored from the 0.1 state, with the variable values that the driver had."""

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        properties = {}
        for name, entry in state["_entries"].items():
            properties[name] = entry.raw_value
            for variable, value in state["_pinned"].items():
                if value is not None:
                    properties[name] = properties[name].replace(f"${{{variable}}}", value)
        Configuration.__init__(self, properties)


class _LegacyTableCommitter(Committer):
    """The 0.1 committer of a SQL table. Its load was one transaction, so only its staging directory remains."""

    _staging: Path

    def abort_job(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)


_REPLACEMENTS: dict[tuple[str, str], object] = {
    ("mapfold.conf.configuration", "Configuration"): _LegacyConfiguration,
    ("mapfold.conf.configuration", "_Entry"): _LegacyEntry,
    ("mapfold.formats.sql.output", "_TableCommitter"): _LegacyTableCommitter,
    # A user's committer that was defined in a script needs its base class and its code objects.
    ("mapfold.formats.committer", "Committer"): Committer,
    ("mapfold.shipping.pickler", "_code"): marshal.loads,
}


class _LegacyUnpickler(Unpickler):
    """Unpickles 0.1 objects without importing any module of Mapfold by its 0.1 name."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("mapfold."):
            return _REPLACEMENTS.get((module, name), _LegacyObjectState)
        return super().find_class(module, name)

    def persistent_load(self, persistent_id: Any) -> Any:
        return persistent_id  # Sets were pickled as their own persistent ids.


def load_legacy_committer(file: IO[bytes]) -> Committer:
    """Read a 0.1 committer from `file`. The result supports only `suspend_job` and `abort_job`."""
    committer: Committer = _LegacyUnpickler(file).load()
    state = getattr(committer, "__dict__", {})
    if not {"staging", "_job_id", "_replaced"} <= state.keys():  # Not a `FileCommitter`.
        return committer
    return FileCommitter(state["location"], state["_job_id"], state["overwrite"], conf=state["_conf"])
