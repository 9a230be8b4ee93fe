"""Store the output of a step in a directory, with a manifest by which a later process decides to reuse it."""

import logging
import os
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

import msgspec

from mapfold.commit.base import stage_task_files
from mapfold.conf.configuration import Configuration
from mapfold.conf.secrets import mask_url_password
from mapfold.driver.dependencies import describe_first_change
from mapfold.driver.step import RunStep
from mapfold.driver.stored_output import StoredOutput, has_parts
from mapfold.formats import bad_record_files
from mapfold.fs.listing import SUCCESS_MARKER
from mapfold.fs.paths import get_base_name, join_path, parse_url
from mapfold.fs.registry import get_file_system, open_file
from mapfold.records.pickling import get_class_name
from mapfold.records.scratch_files import annotate_scratch_errors

logger = logging.getLogger(__name__)

MANIFEST_FILE = "_mapfold_manifest.json"
_DEPENDENCIES_FILE = "_mapfold_dependencies.pickle"
_FORMAT_VERSION = 1
# The attempt name under which the committer receives the two files.
_PSEUDO_ATTEMPT_NAME = "manifest"


class PersistManifest(msgspec.Struct, frozen=True):
    """The description of a persisted directory. Every version has the first three fields.

    Attributes:
        format: Identifies the directory as Mapfold's, which may be replaced.
        version: The format version of the directory.
        part_sizes: The size of each part file by name, in order.
        key: The fingerprint of the code and the inputs, or None if an input has no version.
        origin_job_id: The id of the job that computed the parts.
        classes: The token and the name of each class that is pickled by value.
    """

    format: Literal["mapfold-persisted"]
    version: int
    part_sizes: dict[str, int]
    key: str | None = None
    origin_job_id: str = ""
    classes: list[tuple[str, str]] = []


def read_manifest(directory: str, conf: Configuration) -> PersistManifest | None:
    """Return the manifest in `directory`, or None if that is absent or empty. Raise if it has any other content."""
    file_system = get_file_system(directory, conf)
    status = file_system.stat(directory)
    if status is None:
        return None
    names = (
        {get_base_name(entry.path) for entry in file_system.list_directory(directory)} if status.is_directory else {""}
    )
    if not names:
        if not parse_url(directory):
            os.rmdir(directory)  # The commit creates the directory.
        return None
    with suppress(OSError, msgspec.DecodeError), open_file(join_path(directory, MANIFEST_FILE), conf) as file:
        manifest = msgspec.json.decode(file.read(), type=PersistManifest)
        own_names = {
            MANIFEST_FILE,
            _DEPENDENCIES_FILE,
            SUCCESS_MARKER,
            bad_record_files.DIRECTORY,
            bad_record_files.BAD_FILES_DIRECTORY,
        }
        if names <= own_names | manifest.part_sizes.keys():
            return manifest
    raise FileExistsError(
        f"{directory} already exists with content that persist() did not write, so it is never replaced. "
        "Choose another path"
    )


def load_persisted_output(manifest: PersistManifest, lineage: Sequence[RunStep]) -> StoredOutput | None:
    """Return the output of the last step of `lineage`, unless anything differs from `manifest`."""
    step = lineage[-1]
    conf = step.spec.conf
    is_match = manifest.version == _FORMAT_VERSION and step.key is not None and manifest.key == step.key
    if not is_match or not has_parts(step.output, manifest.part_sizes | {SUCCESS_MARKER: 0}, conf):
        return None
    try:
        with open_file(join_path(step.output, _DEPENDENCIES_FILE), conf) as file:
            dependencies = pickle.loads(file.read())
    except Exception as error:  # A corrupt pickle can raise any exception.
        logger.debug("cannot load the dependencies in %s: %s", step.output, type(error).__name__)
        return None
    code = [(ancestor.spec.sources, ancestor.spec.code) for ancestor in lineage]
    change = describe_first_change(dependencies, step.spec, code)
    if change is not None:
        logger.warning("mapfold: warning: %s", mask_url_password(f"{step.output} is computed again: {change}"))
        return None
    return step.make_stored_output(manifest.part_sizes, manifest.origin_job_id, dependencies)


def stage_manifest(step: RunStep, output: StoredOutput, classes: Mapping[str, type]) -> None:
    """Commit the manifest of `output`, whose values may have these `classes`, as one more task of `step`."""
    read_manifest(step.output, step.spec.conf)  # Files may have been added since the submission.
    class_names = [(token, get_class_name(cls)) for token, cls in classes.items()]
    manifest = PersistManifest(
        "mapfold-persisted", _FORMAT_VERSION, dict(output.part_sizes), output.key, output.origin_job_id, class_names
    )
    task_directory = step.directory / _PSEUDO_ATTEMPT_NAME
    with annotate_scratch_errors(step.paths.scratch_directory):
        task_directory.mkdir()
        (task_directory / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
        (task_directory / _DEPENDENCIES_FILE).write_bytes(pickle.dumps(output.dependencies))
    stage_task_files(task_directory, step.spec.committer, _PSEUDO_ATTEMPT_NAME)
    step.spec.committer.commit_task(_PSEUDO_ATTEMPT_NAME)
