"""Record the version of each input file together with the splits that were planned from it."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from mapfold.formats.input import Split
from mapfold.fs.versions import FileVersion, record_versions

_TIMESTAMP_RESOLUTION_NS = 2 * 10**9


def plan_versioned_splits(
    plan_splits: Callable[[], list[Split]], conf: Mapping[str, str]
) -> tuple[list[Split], dict[str, FileVersion]]:
    """Return the splits of `plan_splits`, and the version of each file that they name."""
    start_time_ns = time.time_ns() - _TIMESTAMP_RESOLUTION_NS
    splits = plan_splits()
    versions = record_versions(_list_files(splits), conf, is_input=True)
    end_offsets = defaultdict(set)
    for split in splits:
        end_offsets[split.path].add(split.start + split.length)
    may_have_changed = any(
        version.length not in end_offsets[path] and not 0 < version.changed_ns < start_time_ns
        for path, version in versions.items()
    )
    if may_have_changed:
        # The splits may be those of an older version. After the versions are recorded, the maps detect any change.
        for split in splits:
            split.release()
        splits = plan_splits()
        new_paths = [path for path in _list_files(splits) if path not in versions]
        versions |= record_versions(new_paths, conf, is_input=True)
    return splits, versions


def select_versions(splits: Sequence[Split], versions: Mapping[str, FileVersion]) -> dict[str, FileVersion]:
    """Return the entries of `versions` for the files that `splits` name."""
    return {path: versions[path] for split in splits for path in split.files() if path in versions}


def _list_files(splits: Sequence[Split]) -> list[str]:
    paths = (path for split in splits for path in split.files())
    return [path for path in paths if os.path.isabs(path) or path.startswith(("s3://", "s3a://", "hdfs://"))]
