"""Persist the state of a step that is not in its event log, for a resumed run or a rerun to read."""

import hashlib
import os
import pickle
from collections.abc import Sequence
from pathlib import Path

from mapfold.ids import AttemptId, TaskId
from mapfold.records.scratch_files import annotate_scratch_errors
from mapfold.shuffle.run_metadata import KeyRange
from mapfold.task.spec import RUNS_FILE, TaskOutput, get_attempt_directory

_MAP_INPUTS_FILE = "map-inputs.pickle"
_INPUT_FINGERPRINTS_FILE = "input-fingerprints.pickle"
_KEY_RANGES_FILE = "ranges.pickle"
_TASK_OUTPUT_FILE = "output.pickle"


class StepCheckpoint:
    """Stores a step's map inputs, reduce key ranges and successful task outputs as files in its job `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def save_map_inputs(self, map_inputs: list[bytes], input_order: list[int]) -> None:
        """Save the pickled `MapInput` of each task index, and the task indices in `input_order`."""
        self._write_pickle(self.directory / _MAP_INPUTS_FILE, (map_inputs, input_order))

    def load_map_inputs(self) -> tuple[list[bytes], list[int]]:
        """Return the arguments of `save_map_inputs`."""
        map_inputs, input_order = pickle.loads((self.directory / _MAP_INPUTS_FILE).read_bytes())
        return map_inputs, input_order

    def save_input_versions(self, version: str, non_file_version: str) -> None:
        """Save the `version` and the `non_file_version` of the step's `PlannedInputs`."""
        self._write_pickle(self.directory / _INPUT_FINGERPRINTS_FILE, (version, non_file_version))

    def load_input_versions(self) -> tuple[str, str]:
        """Return the arguments of `save_input_versions`."""
        version, non_file_version = pickle.loads((self.directory / _INPUT_FINGERPRINTS_FILE).read_bytes())
        return version, non_file_version

    def save_plan(self, digest: str, key_ranges: list[KeyRange]) -> None:
        """Save the reduce tasks' `key_ranges`, which were computed from the map output with this `digest`."""
        self._write_pickle(self.directory / _KEY_RANGES_FILE, (digest, key_ranges))

    def load_plan(self) -> tuple[str, list[KeyRange]]:
        """Return the arguments of `save_plan`, or empty values if no plan was saved."""
        path = self.directory / _KEY_RANGES_FILE
        if not path.exists():
            return "", []
        digest, key_ranges = pickle.loads(path.read_bytes())
        return digest, key_ranges

    def save_runs(self, map_outputs: Sequence[TaskOutput]) -> str:
        """List the sorted runs of `map_outputs` in the file that reducers read, and return their combined digest."""
        runs = [run for task_output in map_outputs for run in task_output.runs]
        self._write_pickle(self.directory / RUNS_FILE, runs)
        return hashlib.sha256(b"runs" + b"".join(run.digest for run in runs)).hexdigest()[:32]

    def save_output(self, attempt: AttemptId, task_output: TaskOutput) -> None:
        self._write_pickle(get_attempt_directory(self.directory, attempt) / _TASK_OUTPUT_FILE, task_output)

    def load_output(self, attempt: AttemptId) -> TaskOutput:
        """Return the output of `attempt` with current paths, since a resume moves the attempt directory."""
        attempt_directory = get_attempt_directory(self.directory, attempt)
        task_output: TaskOutput = pickle.loads((attempt_directory / _TASK_OUTPUT_FILE).read_bytes())
        return task_output._replace(runs=[run.with_directory(attempt_directory) for run in task_output.runs])

    def load_task_input(self, task: TaskId) -> bytes:
        """Return the pickled `MapInput` or `KeyRange` of `task`. Raise `IndexError` if the task does not exist."""
        if task.task_type == "map":
            map_inputs, _ = self.load_map_inputs()
            return map_inputs[task.index]
        _, key_ranges = self.load_plan()
        return pickle.dumps(key_ranges[task.index])

    def _write_pickle(self, path: Path, value: object) -> None:
        """Atomically replace `path` with the pickled `value`."""
        partial_path = path.with_suffix(".partial")
        with annotate_scratch_errors(self.directory):
            partial_path.write_bytes(pickle.dumps(value))
            os.replace(partial_path, path)
