"""Tar bundles, which transfer several scratch files between the driver and a node as one blob."""

import sys
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from mapfold.commit.base import DriverForwardingCommitter
from mapfold.records.scratch_files import annotate_scratch_errors
from mapfold.shipping.archives import extract_archive
from mapfold.shipping.distributed_cache import CACHE_DIRECTORY_NAME
from mapfold.task.spec import BAD_RECORDS_FILE, JOB_FILE, SIDE_INPUTS_DIRECTORY

# The entries of a job directory that the driver sends to a node.
JOB_BUNDLE_FILES = JOB_FILE, CACHE_DIRECTORY_NAME, SIDE_INPUTS_DIRECTORY
# The entries of an attempt directory that a node sends to the driver.
RESULT_BUNDLE_FILES = DriverForwardingCommitter.DIRECTORY_NAME, BAD_RECORDS_FILE


def create_tar_bundle(directory: Path, names: Iterable[str]) -> Path | None:
    """Archive those `names` that exist in `directory` to a new file there. Return its path, or None if none exists."""
    existing_names = [name for name in names if (directory / name).exists()]
    if not existing_names:
        return None
    bundle_path = directory / "bundle.tar"
    with annotate_scratch_errors(directory), tarfile.open(bundle_path, "w") as archive:
        for name in existing_names:
            archive.add(directory / name, name)
    return bundle_path


def extract_tar_bundle(bundle: IO[bytes], directory: Path) -> None:
    """Create `directory`, extract `bundle` into it, and close `bundle`."""
    with bundle, annotate_scratch_errors(directory.parent):
        extract_archive(bundle, directory, sys.maxsize)
