"""Generate the workloads' inputs, and cache them in the temporary directory."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.typical_data import TYPICAL_DATASETS
from harness.workloads import WORKLOADS

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent.parent
CACHE_DIRECTORY = Path(tempfile.gettempdir(), "mapfold-workloads")


def generate_input(dataset: str, megabytes: float, seed: int) -> Path:
    """Return the path of `dataset`, a name in generate_data.py or typical_data.py with an optional suffix."""
    dataset, _, suffix = dataset.partition(".")
    path = CACHE_DIRECTORY / f"{dataset}-{megabytes:g}-{seed}.{suffix or 'txt'}"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        partial_path = path.with_name(f"partial-{os.getpid()}-{path.name}")
        if dataset in TYPICAL_DATASETS:
            TYPICAL_DATASETS[dataset](partial_path, megabytes, seed)
        else:
            script = BENCHMARK_DIRECTORY / "harness/generate_data.py"
            subprocess.run([sys.executable, script, dataset, str(megabytes), partial_path, str(seed)], check=True)
        partial_path.rename(path)
    return path


def warm_page_cache(path: Path) -> Path:
    """Read `path` into the page cache, so that the order of the engines does not matter."""
    with open(path, "rb") as file:
        while file.read(1 << 24):
            pass
    return path


def prepare_inputs(workload_name: str, megabytes: float, seed: int) -> list:
    """Return the inputs of the workload `workload_name`, with the large one last."""
    workload = WORKLOADS[workload_name]
    if not workload.dataset:
        return [str(int(megabytes * 1e4))]
    input_path = warm_page_cache(generate_input(workload.dataset, megabytes, seed))
    return [generate_input(workload.lookup_dataset, 3, seed), input_path] if workload.lookup_dataset else [input_path]


def split_into_files(input_path: Path, file_count: int) -> Path:
    directory = input_path.with_name(f"{input_path.stem}-in-{file_count}")
    if not directory.exists():
        partial_path = Path(tempfile.mkdtemp(dir=CACHE_DIRECTORY))
        with input_path.open("rb") as file:
            for file_index in range(file_count):
                (partial_path / f"{file_index:06}.txt").write_bytes(
                    file.read(input_path.stat().st_size // file_count + 1) + file.readline()
                )
        partial_path.rename(directory)
    return directory
