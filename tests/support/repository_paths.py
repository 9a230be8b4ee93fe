"""Directories of the repository that tests read."""

from pathlib import Path

ROOT_DIRECTORY = Path(__file__).resolve().parents[2]
GOLDEN_DIRECTORY = ROOT_DIRECTORY / "tests/golden"
DATA_DIRECTORY = ROOT_DIRECTORY / "tests/data"
SUPPORT_DIRECTORY = ROOT_DIRECTORY / "tests/support"
