"""Plan the maps of a changed set of input files around the finished maps of a previous run.

Split sizes and the packing of small files depend on all files, so a fresh plan would match few of the finished maps.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from mapfold.formats.input import Split
from mapfold.formats.tables.partitions import get_partition
from mapfold.formats.text.combine_input import CombinedSplit, combine_splits, get_file_splits
from mapfold.task.spec import MapInput

# A source index and a path.
type _FileKey = tuple[int, str]


class ReplannedMap(NamedTuple):
    """The `map_input` of a map, and the task index of the finished map that has read exactly its splits, if any."""

    map_input: MapInput
    previous_index: int | None


class _FileSplit(NamedTuple):
    """A `split` of one file of the source at `source_index`. Adjacent ones with an equal `group` can share a map."""

    source_index: int
    split: Split
    group: tuple[int, int] = (0, 0)

    @property
    def file_key(self) -> _FileKey:
        return self.source_index, self.split.path


def replan_maps(
    planned_inputs: Sequence[MapInput], previous_inputs: Sequence[MapInput], finished_inputs: Mapping[int, MapInput]
) -> list[ReplannedMap]:
    """Return maps that read the records of `planned_inputs` in the same order, with as many finished maps as possible.

    Args:
        planned_inputs: The maps of a fresh run, in input order.
        previous_inputs: All maps of the previous run, in input order.
        finished_inputs: The finished maps of the previous run whose files are unchanged, by task index.
    """
    finished_splits = {index: _flatten_maps([map_input]) for index, map_input in finished_inputs.items()}
    finished_keys = {item.file_key for items in finished_splits.values() for item in items}
    file_splits = _restore_splits(_flatten_maps(planned_inputs), _flatten_maps(previous_inputs), finished_keys)
    previous_indices = _match_finished_maps(file_splits, finished_splits)
    versions = {path: version for item in planned_inputs for path, version in item.versions.items()}
    combining_sources = {item.source_index for item in planned_inputs if isinstance(item.splits[0], CombinedSplit)}
    maps = []
    for (previous_index, _), pairs in groupby(
        zip(previous_indices, file_splits, strict=True),
        lambda pair: (pair[0], pair[1].group if pair[0] is None else None),
    ):
        members = [item for _, item in pairs]
        source_index = members[0].source_index
        splits = [item.split for item in members]
        map_versions = {path: versions[path] for split in splits for path in split.files() if path in versions}
        if source_index in combining_sources:
            splits = [combine_splits(splits)]
        maps.append(ReplannedMap(MapInput(source_index, splits, map_versions), previous_index))
    return maps


def _flatten_maps(map_inputs: Sequence[MapInput]) -> list[_FileSplit]:
    return [
        _FileSplit(map_input.source_index, file_split, (map_index, 0))
        for map_index, map_input in enumerate(map_inputs)
        for split in map_input.splits
        for file_split in get_file_splits(split)
    ]


def _restore_splits(
    planned_splits: list[_FileSplit], previous_splits: list[_FileSplit], file_keys: Collection[_FileKey]
) -> list[_FileSplit]:
    """Return `planned_splits` with the split boundaries that the files `file_keys` have in `previous_splits`."""
    # A file that is listed twice keeps its planned splits.
    start_counts = Counter(item.file_key for item in (*planned_splits, *previous_splits) if not item.split.start)
    splits_by_file: dict[_FileKey, list[Split]] = defaultdict(list)
    for item in previous_splits:
        if item.file_key in file_keys and start_counts[item.file_key] == 2:
            splits_by_file[item.file_key].append(item.split)
    file_splits: list[_FileSplit] = []
    for file_key, item_iterator in groupby(planned_splits, lambda item: item.file_key):
        items = list(item_iterator)
        old_splits = splits_by_file.get(file_key, [])
        new_splits = [item.split for item in items]
        if old_splits and old_splits != new_splits and _have_same_records(old_splits, new_splits):
            map_index, _ = items[0].group
            items = [_FileSplit(file_key[0], split, (map_index, index)) for index, split in enumerate(old_splits)]
        file_splits += items
    return file_splits


def _have_same_records(old_splits: Sequence[Split], new_splits: Sequence[Split]) -> bool:
    """Return whether `old_splits` and `new_splits` divide the same file, and differ only in their boundaries."""
    # The fields of a user's subclass may depend on other files, as the inferred type of a partition column does.
    has_known_fields = all(type(split).__module__.startswith("mapfold.") for split in (*old_splits, *new_splits))
    return (
        has_known_fields
        and set(map(type, old_splits)) <= set(map(type, new_splits))  # Only planned classes are shipped with the job.
        and get_partition(old_splits[0]) == get_partition(new_splits[0])
        and old_splits[0].start == new_splits[0].start
        and sum(split.length for split in old_splits) == sum(split.length for split in new_splits)
    )


def _match_finished_maps(
    file_splits: list[_FileSplit], finished_splits: Mapping[int, list[_FileSplit]]
) -> list[int | None]:
    """Return the index of the finished map that has read each of `file_splits`. A map's splits must be adjacent."""
    start_indices = defaultdict(list)
    for index, item in enumerate(file_splits):
        start_indices[item.file_key, item.split.start].append(index)
    task_indices: list[int | None] = [None] * len(file_splits)
    for task_index, items in finished_splits.items():
        expected_splits = [(item.source_index, item.split) for item in items]
        for start_index in start_indices[items[0].file_key, items[0].split.start]:
            window = slice(start_index, start_index + len(items))
            is_match = [(item.source_index, item.split) for item in file_splits[window]] == expected_splits
            if is_match and all(index is None for index in task_indices[window]):
                task_indices[window] = [task_index] * len(items)
                break
    return task_indices
