"""Reject output names that would merge different keys, or that the file system treats as equal."""

import json
import os
import re
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from mapfold.errors import NonRetryableError
from mapfold.fs.paths import parse_url
from mapfold.fs.registry import open_file

_MANIFEST_PREFIX = ".mapfold-keys-1-"
# The group is the part's directory. A part may itself be a directory, as a MapFile is.
PART_PATH_PATTERN = re.compile(r"(?s)(.*)/.*?-[mr]-\d{5,}.*")


class KeyCollisionError(NonRetryableError):
    """Two different keys have the same directory name."""


class OutputNameRegistry:
    """The relative paths that are written under `directory`, whose file system may ignore case or normalization."""

    def __init__(self, directory: str | Path) -> None:
        self._directory = directory
        self._variants: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, path: str) -> None:
        """Record `path`. Raise `NonRetryableError` if one of its segments collides with a recorded segment."""
        prefix = ""
        for name in path.split("/"):
            variants = self._variants[prefix, _fold_name(name)]
            if name not in variants:
                for other_name in sorted(variants):
                    if is_same_name(self._directory, other_name, name):
                        raise NonRetryableError(
                            f"the output names {prefix + other_name!a} and {prefix + name!a} are the same to the "
                            "file system, which ignores case or Unicode normalization. Choose distinct names (with "
                            "`folder=` for an output by key), or write to a case-sensitive file system"
                        )
                variants.add(name)
            prefix += name + "/"


def _fold_name(name: str) -> str:
    """Return `name` without the differences that a file system may ignore. Windows drops final dots and spaces."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).upper().casefold()).rstrip(". ")


def is_same_name(directory: str | Path, first_name: str, second_name: str) -> bool:
    """Return whether the file system of `directory` resolves `first_name` and `second_name` to one entry."""
    with tempfile.TemporaryDirectory(prefix=".mapfold-probe-", dir=directory) as probe_directory:
        os.mkdir(os.path.join(probe_directory, first_name))
        return os.path.lexists(os.path.join(probe_directory, second_name))


class DirectoryKeyTypes:
    """Records the key type of each directory, which the name does not show: `1` and `"1"` have the same text."""

    def __init__(self) -> None:
        self._type_names: dict[str, str] = {}

    def add(self, directory: str, type_name: str) -> None:
        """Record the key type `type_name` for `directory`. Raise `KeyCollisionError` if another type is recorded."""
        previous_type_name = self._type_names.setdefault(directory, type_name)
        if previous_type_name != type_name:
            raise KeyCollisionError(
                f"keys of the types {' and '.join(sorted([previous_type_name, type_name]))} would share the "
                f"directory {directory!r}. Convert the keys to one type, or pass a function as `folder=`"
            )

    def write_manifest(self, part_path: Path) -> None:
        """Save the types beside `part_path`, for `check_output_names` to compare with those of other tasks."""
        if self._type_names:
            part_path.with_name(_MANIFEST_PREFIX + part_path.name).write_text(json.dumps(self._type_names))


def check_output_names(files: Mapping[str, str], conf: Mapping[str, str]) -> dict[str, str]:
    """Compare the names that all tasks wrote, and return `files` without the tasks' manifests.

    `files` maps each name in the output to its staged path. Raises `NonRetryableError` if two names collide.
    """
    output_files = {}
    key_types: dict[str, DirectoryKeyTypes] = defaultdict(DirectoryKeyTypes)
    for name, path in files.items():
        if not name.rpartition("/")[2].startswith(_MANIFEST_PREFIX):
            output_files[name] = path
            continue
        output_name = name.rsplit("-", 2)[0]  # Without the task type and number.
        with open_file(path, conf) as manifest:
            for directory, type_name in json.load(manifest).items():
                key_types[output_name].add(directory, type_name)
    first_path = next(iter(output_files.values()), None)
    if first_path and not parse_url(first_path):  # Remote file systems compare names exactly.
        registry = OutputNameRegistry(os.path.dirname(first_path))
        for name in output_files:
            registry.add(name)
    return output_files
