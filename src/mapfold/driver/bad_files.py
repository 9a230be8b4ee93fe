"""Exclude unreadable input files from a step's maps, and list them for `_bad_files/`."""

import json
import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from mapfold.conf import settings
from mapfold.errors import Failure, InputError, ValidationError
from mapfold.formats.input import Split
from mapfold.fs.listing import exclude_files
from mapfold.history.redaction import SecretRedactor
from mapfold.records.pickling import dumps
from mapfold.task.bad_files import describe_unreadable_file
from mapfold.task.spec import BadFile, MapInput


def mark_bad_files(map_input: MapInput, bad_files: Mapping[str, BadFile]) -> MapInput:
    """Return `map_input` with those of `bad_files` that it reads."""
    marked_files = {path: bad_files[path] for path in map_input.list_files() if path in bad_files}
    # An empty dict for each map would waste the driver's memory.
    return map_input if marked_files == map_input.bad_files else map_input._replace(bad_files=marked_files)


def plan_readable_splits(
    plan_splits: Callable[[], list[Split]], bad_files: dict[str, BadFile], conf: Mapping[str, str]
) -> list[Split]:
    """Call `plan_splits` without the files that it cannot read, which are added to `bad_files`.

    Each bad file gets an empty split, so that it has a version and a map that counts it.
    """
    while True:
        try:
            with exclude_files(bad_files):
                return [*plan_splits(), *map(Split, bad_files)]
        except (InputError, PermissionError, ValidationError) as error:
            cause = error.__cause__ if isinstance(error, ValidationError) and error.__cause__ else error
            unreadable_file = describe_unreadable_file(cause)
            # An error that recurs is not about an input file. It may name a directory.
            if unreadable_file is None or unreadable_file[0] in bad_files:
                raise
            if len(bad_files) >= settings.BAD_FILES_MAX.get_value(conf):
                raise
            path, bad_file = unreadable_file
            bad_files[path] = bad_file


class BadFileTracker:
    """Marks bad files in `map_inputs`, the pickled `MapInput` of each task index, up to the limit in `conf`."""

    def __init__(self, map_inputs: list[bytes], conf: Mapping[str, str]) -> None:
        self.max_file_count = settings.BAD_FILES_MAX.get_value(conf)
        self._map_inputs = map_inputs

    @cached_property
    def bad_files(self) -> dict[str, BadFile]:
        """The files that the maps skip, by path."""
        return {path: file for item in map(pickle.loads, self._map_inputs) for path, file in item.bad_files.items()}

    @cached_property
    def _task_indices_by_path(self) -> dict[str, list[int]]:
        task_indices = defaultdict(list)
        for task_index, map_input in enumerate(map(pickle.loads, self._map_inputs)):
            for path in map_input.list_files():
                task_indices[path].append(task_index)
        return task_indices

    def skip_file(self, task_index: int, failure: Failure) -> tuple[int, ...]:
        """Mark the file of `failure`, which the map at `task_index` reported, and return the maps that read the file.

        The result is empty if the limit allows no further file.
        """
        assert failure.bad_file_index is not None
        if len(self.bad_files) >= self.max_file_count:
            return ()
        path = pickle.loads(self._map_inputs[task_index]).list_files()[failure.bad_file_index]
        self.bad_files[path] = BadFile(failure.offset, failure.error)
        task_indices = self._task_indices_by_path[path]
        for index in task_indices:
            self._map_inputs[index] = dumps(mark_bad_files(pickle.loads(self._map_inputs[index]), self.bad_files))
        return tuple(task_indices)

    def save_list(self, path: Path, redactor: SecretRedactor) -> None:
        """Write the bad files to `path` as JSON Lines. Raise if a resumed run has lowered the limit below them."""
        if len(self.bad_files) > self.max_file_count:
            raise InputError(describe_exceeded_limit(self.max_file_count), min(self.bad_files))
        entries: Sequence[dict[str, object]] = [
            {"file": file_path, "offset": bad_file.offset, "error": redactor.redact_text(bad_file.error)}
            for file_path, bad_file in sorted(self.bad_files.items())
        ]
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"".join(json.dumps(entry).encode() + b"\n" for entry in entries))


def describe_exceeded_limit(max_file_count: int) -> str:
    return f"The number of unreadable files exceeds {settings.BAD_FILES_MAX.name} ({max_file_count})."
