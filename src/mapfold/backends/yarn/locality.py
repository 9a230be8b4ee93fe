"""The placement of map tasks on the nodes that store their HDFS blocks."""

import pickle
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing

from msgspec.structs import replace

from mapfold import counters
from mapfold.backends.cluster.messages import AttemptRequest
from mapfold.backends.pool.policy import PlacementPolicy
from mapfold.formats.input import Split
from mapfold.formats.text.combine_input import CombinedSplit
from mapfold.fs.block_locations import DEFAULT_RACK, BlockLocator, is_hdfs_url
from mapfold.ids import AttemptId, QualifiedAttemptId
from mapfold.scheduler.events import AttemptSucceeded
from mapfold.task.spec import MapInput


class MapLocations:
    """The hosts that store the input of each map of one job, by task index.

    Attributes:
        hosts_by_map: Has each map that reads from HDFS, once its blocks have been looked up.
        racks_by_host: The rack of each host in `hosts_by_map`.
        started_maps: The maps that the driver has launched, or that `take_local_map` has returned.
        is_released: Whether the job has ended, which stops the look-up.
    """

    def __init__(self) -> None:
        self.hosts_by_map: dict[int, tuple[str, ...]] = {}
        self.racks_by_host: dict[str, str] = {}
        self.started_maps: set[int] = set()
        self.is_released = False
        self._maps_by_host: defaultdict[str, deque[int]] = defaultdict(deque)

    def add_map(self, index: int, hosts: tuple[str, ...]) -> None:
        self.hosts_by_map[index] = hosts
        for host in hosts:
            self._maps_by_host[host].append(index)

    def take_local_map(self, host: str) -> int | None:
        """Return the first map that has not started and whose input is on `host`, if any."""
        indices = self._maps_by_host[host]
        while indices:
            index = indices.popleft()
            if index not in self.started_maps:
                self.started_maps.add(index)
                return index
        return None

    def get_counter_name(self, index: int, host: str) -> str:
        """Return Hadoop's counter for running the map `index` on `host`."""
        hosts = self.hosts_by_map[index]
        if host in hosts:
            return "DATA_LOCAL_MAPS"
        rack = self.racks_by_host.get(host, DEFAULT_RACK)
        return "RACK_LOCAL_MAPS" if rack in map(self.racks_by_host.get, hosts) else "OTHER_LOCAL_MAPS"


class BlockPlacementPolicy(PlacementPolicy):
    """Prefers the hosts of a map's blocks, and tells the scheduler which map suits the slot that has become free.

    Attributes:
        locations_by_job: The locations of each running job's maps, by job id.
    """

    def __init__(self) -> None:
        self.locations_by_job: dict[str, MapLocations] = {}

    def locate_maps(self, job_id: str, map_inputs: Mapping[int, bytes], conf: Mapping[str, str]) -> None:
        """Look up the pickled `map_inputs` of the job `job_id` on another thread. No task waits for the result."""
        locations = self.locations_by_job[job_id] = MapLocations()
        arguments = locations, map_inputs, conf
        threading.Thread(target=_look_up_maps, args=arguments, name="mapfold-yarn", daemon=True).start()

    def release_job(self, job_id: str) -> None:
        locations = self.locations_by_job.pop(job_id, None)
        if locations:
            locations.is_released = True

    def record_launch(self, attempt: AttemptId) -> None:
        locations, index = self._find_map(attempt)
        locations.started_maps.add(index)

    def get_preferred_hosts(self, request: AttemptRequest) -> Collection[str]:
        locations, index = self._find_map(request.attempt)
        return () if request.merged_outputs else locations.hosts_by_map.get(index, ())

    def annotate_success(self, success: AttemptSucceeded, host: str) -> AttemptSucceeded:
        locations, index = self._find_map(success.attempt)
        if index in locations.hosts_by_map:
            locality_counters = {counters.JOB: {locations.get_counter_name(index, host): 1}}
            success = replace(success, counters=counters.merge_counters([success.counters, locality_counters]))
        return replace(success, next_map_index=locations.take_local_map(host))

    def _find_map(self, attempt: AttemptId) -> tuple[MapLocations, int]:
        """Return the locations of the job of `attempt`, which are empty for a reduce, and the task's index."""
        assert isinstance(attempt, QualifiedAttemptId)
        locations = self.locations_by_job.get(attempt.job_id) if attempt.task.task_type == "map" else None
        return locations or MapLocations(), attempt.task.index


def _look_up_maps(locations: MapLocations, map_inputs: Mapping[int, bytes], conf: Mapping[str, str]) -> None:
    """Add each of the pickled `map_inputs` that reads from HDFS to `locations`."""
    with closing(BlockLocator(conf)) as locator:
        for index, pickled_input in map_inputs.items():
            if locations.is_released:
                return
            map_input: MapInput = pickle.loads(pickled_input)
            splits = [split for split in _flatten_splits(map_input.splits) if is_hdfs_url(split.path)]
            if splits:
                locations.add_map(index, _select_hosts(locator, splits, locations.racks_by_host))


def _flatten_splits(splits: Iterable[Split]) -> list[Split]:
    return [part for split in splits for part in (split.splits if isinstance(split, CombinedSplit) else [split])]


def _select_hosts(locator: BlockLocator, splits: Sequence[Split], racks_by_host: dict[str, str]) -> tuple[str, ...]:
    """Return the hosts that store the most bytes of `splits`, and add their racks to `racks_by_host`."""
    bytes_by_host: Counter[str] = Counter()
    for split in splits:
        end_offset = split.start + split.length
        for block in locator.list_blocks(split.path, split.start, end_offset):
            racks_by_host.update(block.racks_by_host)
            overlap_bytes = min(end_offset, block.end_offset) - max(split.start, block.start_offset)
            bytes_by_host.update(dict.fromkeys(block.racks_by_host, overlap_bytes))
    max_bytes = max(bytes_by_host.values(), default=0)
    return tuple(host for host, size_bytes in bytes_by_host.items() if 2 * size_bytes > max_bytes)
