"""The jobs in tests/golden produce the output that real Hadoop produced."""

import shutil

import pytest

import golden_runner
from repository_paths import GOLDEN_DIRECTORY

JOBS_DIRECTORY = GOLDEN_DIRECTORY / "jobs"
# Each case starts a command, so the default run includes only one case in this many.
DEFAULT_CASE_STRIDE = 18
CASES = [
    pytest.param(path.name, marks=pytest.mark.slow if index % DEFAULT_CASE_STRIDE else ())
    for index, path in enumerate(sorted(JOBS_DIRECTORY.iterdir()))
]


@pytest.mark.parametrize("name", CASES)
def test_output_matches_hadoop(name, tmp_path):
    golden_runner.check_case(name, shutil.copytree(JOBS_DIRECTORY / name, tmp_path / "case"))
