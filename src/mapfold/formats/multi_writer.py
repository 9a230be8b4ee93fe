"""Write to many output files while limiting the number of open writers."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from mapfold.commit.output_names import OutputNameRegistry
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import get_scratch_parent
from mapfold.errors import RowError, truncated_repr
from mapfold.formats.output import RecordWriter
from mapfold.records.batch import Batch
from mapfold.records.batch_file import BatchFile

logger = logging.getLogger(__name__)

MAX_OPEN_WRITERS = 16
MAX_OUTPUT_COUNT = 100_000
_MAX_NAME_BYTES = 200  # The task number and an extension must also fit in a file name.


def validate_output_name(name: object) -> str:
    """Return `name`, which must be a relative path inside the output with no hidden segment, or raise `RowError`."""
    if not isinstance(name, str) or not all(map(_is_valid_segment, name.split("/"))):
        raise RowError(
            f"{truncated_repr(name)} cannot name an output. Each path segment must be 1 to {_MAX_NAME_BYTES} bytes, "
            "have no backslash, and not start with . or _"
        )
    return name


def _is_valid_segment(segment: str) -> bool:
    forbidden_characters = set('\\\0<>:"|?*' if os.name == "nt" else "\\\0")
    return (
        0 < len(segment.encode(errors="replace")) <= _MAX_NAME_BYTES
        and segment[0] not in "._"
        and forbidden_characters.isdisjoint(segment)
    )


class MultiFileWriter:
    """Routes batches to one writer per name, which `create_writer` returns.

    The first `MAX_OPEN_WRITERS` names are written directly. Batches for other names are spilled to a scratch file, and
    written by `close`. Names are relative to `directory`, and two that its file system treats as equal are rejected.
    """

    def __init__(
        self, create_writer: Callable[[str], RecordWriter], conf: Configuration, directory: Path | None = None
    ) -> None:
        self._create_writer = create_writer
        self._scratch_directory = Path(get_scratch_parent(conf))
        self._writers: dict[str, RecordWriter] = {}
        self._spilled_indices_by_name: dict[str, list[int]] = {}
        self._spill_file: BatchFile | None = None
        self._exit_stack = ExitStack()
        self._name_registry = OutputNameRegistry(directory or self._scratch_directory)

    def reserve_name(self, name: str) -> None:
        """Reject later names that collide with `name`, which another writer uses in the same directory."""
        self._name_registry.add(name)

    def write(self, name: str, batch: Batch) -> None:
        """Append `batch` to the output called `name`."""
        if name not in self._writers and name not in self._spilled_indices_by_name:
            self._name_registry.add(name)
            if len(self._writers) < MAX_OPEN_WRITERS:
                self._writers[name] = self._exit_stack.enter_context(closing(self._create_writer(name)))
        if name in self._writers:
            self._writers[name].write_batch(batch)
        else:
            self._spill_batch(name, batch)

    def close(self) -> None:
        """Write the spilled batches, one output at a time, and close all writers."""
        with self._exit_stack:
            if self._spill_file is None:
                return
            for name, batch_indices in self._spilled_indices_by_name.items():
                with closing(self._create_writer(name)) as writer:
                    for index in batch_indices:
                        writer.write_batch(self._spill_file.read_batch(index))

    def _spill_batch(self, name: str, batch: Batch) -> None:
        batch_indices = self._spilled_indices_by_name.setdefault(name, [])
        if len(self._writers) + len(self._spilled_indices_by_name) > MAX_OUTPUT_COUNT:
            raise RowError(f"a task writes to more than {MAX_OUTPUT_COUNT:,} outputs")
        if self._spill_file is None:
            logger.debug("more than %d outputs: spilling the batches of further outputs", MAX_OPEN_WRITERS)
            self._spill_file = self._exit_stack.enter_context(BatchFile.create_temporary(self._scratch_directory))
        batch_indices.append(self._spill_file.append_batch(batch))
