"""Install the previous release of Mapfold, which is a baseline, from the repository's history."""

import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from harness.inputs import BENCHMARK_DIRECTORY, CACHE_DIRECTORY

RELEASE_COMMIT = "f7514c6"


def install_release() -> Path:
    """Install `RELEASE_COMMIT` in a cached virtual environment, if that is missing, and return its interpreter.

    The environment imports its libraries from this interpreter's, so that only Mapfold differs between the two.
    """
    directory = CACHE_DIRECTORY / f"release-{RELEASE_COMMIT}-{sys.implementation.cache_tag}"
    python_path = directory / "bin/python"
    marker_path = directory / "installed"
    if not marker_path.exists():
        venv.create(directory, clear=True, symlinks=True, with_pip=True)
        with tempfile.TemporaryDirectory() as temporary_directory:
            archive_path = Path(temporary_directory, "mapfold.tar")
            archive_command = ["git", "archive", "--prefix=mapfold/", f"--output={archive_path}", RELEASE_COMMIT]
            subprocess.run(archive_command, cwd=BENCHMARK_DIRECTORY.parent, check=True)
            subprocess.run([python_path, "-m", "pip", "install", "--quiet", "--no-deps", archive_path], check=True)
        marker_path.touch()
    [site_directory] = site.getsitepackages([str(directory)])
    Path(site_directory, "libraries.pth").write_text("\n".join(site.getsitepackages()))
    return python_path
